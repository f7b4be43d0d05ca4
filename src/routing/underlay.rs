//! The links and addresses that carry pod traffic to and from this host. Pure.

use std::collections::{BTreeMap, BTreeSet};

use ipnet::IpNet;

use super::transport::vxlan;
use crate::base::device::Device;
use crate::base::ip::Family;
use crate::base::prefix_map::{ALL_IPV4, ALL_IPV6, span};
use crate::netlink::Route;
use crate::network::{Underlay, View};

/// Few, so that a report seldom changes when peers come and go.
const RANGES_PER_LINK: usize = 8;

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
