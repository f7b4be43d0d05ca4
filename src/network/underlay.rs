//! The links and addresses that carry pod traffic to and from this host. Pure.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use ipnet::IpNet;

use super::view::View;
use crate::base::device::Device;
use crate::base::ip::Family;
use crate::base::prefix_map::{ALL_IPV4, ALL_IPV6, span};
use crate::netlink::Route;
use crate::routing::transport::vxlan;

/// Few, so that a report seldom changes when peers come and go.
const RANGES_PER_LINK: usize = 8;

/// What carries one family's pod traffic.
#[derive(Clone, Debug, PartialEq)]
pub struct Underlay {
    pub address: IpAddr,
    pub uplink: String,
    pub uplink_index: u32,
    pub vrf: Option<String>,
    /// The links that our routes to peers lead through, each with the first few ranges behind it.
    pub peer_links: BTreeMap<String, Vec<IpNet>>,
    /// The address of one peer that is reached through the tunnel, if any is.
    pub tunnel_peer: Option<IpAddr>,
}

impl Underlay {
    /// A sample of the peers' pod CIDRs, each with the link that it is behind.
    pub fn peer_ranges(&self) -> impl Iterator<Item = (IpNet, &str)> {
        self.peer_links.iter().flat_map(|(link, ranges)| ranges.iter().map(|range| (*range, link.as_str())))
    }

    /// Absent for a family that is not routed, or has no uplink.
    pub fn of(view: &View<'_>, family: Family) -> Option<Underlay> {
        let kernel = view.kernel;
        view.cluster_cidr(family)?;
        let uplink = view.uplink(family)?;
        let exit = view.exit(&uplink);

        let mut used: BTreeMap<u32, Vec<IpNet>> = BTreeMap::new();
        for (link, ranges) in kernel.peer_ranges() {
            let first: Vec<IpNet> = first_few(ranges, family).collect();
            if !first.is_empty() {
                used.insert(*link, first);
            }
        }
        let tunnelled = kernel.link_named(Device::Vxlan(family)).and_then(|link| used.get(&link.index)?.first());
        let tunnel_peer = tunnelled.and_then(|range| vxlan::installed_remote(view, *range));
        let peer_links = used.into_iter().map(|(link, ranges)| (kernel.link_name(link), ranges)).collect();
        Some(Underlay {
            address: uplink.address,
            uplink: exit.name.clone(),
            uplink_index: exit.index,
            vrf: uplink.vrf.map(|vrf| vrf.name.clone()),
            peer_links,
            tunnel_peer,
        })
    }
}

/// The first few of our routes to peers through each link, with its name. A routes-only host has these too.
pub fn sample_routes(view: &View<'_>) -> Vec<(Route, String)> {
    let mut sample = Vec::new();
    for (link, ranges) in view.kernel.peer_ranges() {
        for range in Family::BOTH.into_iter().flat_map(|family| first_few(ranges, family)) {
            let ours = view.kernel.routes.at(range).iter().find(|route| route.is_ours() && route.link == Some(*link));
            sample.extend(ours.map(|route| (*route, view.kernel.link_name(*link))));
        }
    }
    sample
}

fn first_few(ranges: &BTreeSet<IpNet>, family: Family) -> impl Iterator<Item = IpNet> {
    let region = if family == Family::V4 { ALL_IPV4 } else { ALL_IPV6 };
    ranges.range(span(region)).take(RANGES_PER_LINK).copied()
}
