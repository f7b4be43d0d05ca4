//! The links and addresses that carry pod traffic to and from this host. Pure.

use std::collections::BTreeSet;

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
    if !view.routes_family(family) {
        return None;
    }
    let uplink = view.uplink(family)?;
    let exit = view.exit(&uplink);

    let first_behind = |link: u32| first_few(kernel.peer_ranges().get(&link)?, family).next();
    let tunnelled = kernel.link_named(Device::Vxlan(family)).and_then(|link| first_behind(link.index));
    let tunnel_peer = tunnelled.and_then(|range| vxlan::installed_remote(view, range));
    let used = kernel.peer_ranges().keys().copied().filter(|link| first_behind(*link).is_some());
    let peer_links = used.map(|link| kernel.link_name(link)).collect();
    Some(Underlay {
        address: uplink.address,
        uplink: exit.name.clone(),
        uplink_index: exit.index,
        vrf: uplink.vrf.map(|vrf| vrf.name.clone()),
        peer_links,
        tunnel_peer,
    })
}
