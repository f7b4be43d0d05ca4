//! Reads the surroundings of the pod network from the view. Pure.

use ipnet::IpNet;

use super::transport::{self, vxlan};
use crate::base::device::{Device, POD_BRIDGE};
use crate::base::ip::Family;
use crate::network::{NarrowUplink, Surroundings, UplinkMtu, View, least_mtu};

pub fn surroundings(view: &View<'_>) -> Surroundings {
    let uplinks = Family::BOTH.into_iter().filter_map(|family| {
        let uplink = view.uplink(family)?;
        Some(UplinkMtu { link: view.exit(&uplink).name.clone(), mtu: uplink.mtu, room: transport::room(view, family)? })
    });
    Surroundings {
        has_plain_peer: false,
        tightest_uplink: uplinks.min_by_key(|uplink| uplink.room),
        ipv6_floor: transport::ipv6_floor(view),
        narrow_uplink: narrow_uplink(view),
        overlapping: overlapping(view),
    }
}

/// Only while some peer is routed through the IPv6 tunnel.
fn narrow_uplink(view: &View<'_>) -> Option<NarrowUplink> {
    let tunnel = view.kernel.link_named(Device::Vxlan(Family::V6))?;
    let uplink = view.uplink(Family::V6)?;
    let needed = least_mtu(Family::V6) + vxlan::overhead(Family::V6);
    if !view.kernel.has_peer_routes(tunnel.index) || uplink.mtu >= needed {
        return None;
    }
    Some(NarrowUplink { link: view.exit(&uplink).name.clone(), mtu: uplink.mtu, needed })
}

fn overlapping(view: &View<'_>) -> Vec<(IpNet, String)> {
    let mut found = Vec::new();
    for range in &view.config.cluster_cidrs {
        for (net, link) in view.kernel.subnets_overlapping(*range) {
            let link = view.kernel.link_name(link);
            let is_for_own_pods = link == POD_BRIDGE || view.local.pod_cidrs.iter().any(|own| own.contains(&net));
            if !is_for_own_pods {
                found.push((net, link));
            }
        }
    }
    found
}
