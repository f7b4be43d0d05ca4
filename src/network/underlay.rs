//! The links and addresses that carry pod traffic to and from this host. Pure.

use std::collections::BTreeSet;
use std::net::IpAddr;

use super::view::View;
use crate::base::device::Device;
use crate::base::ip::Family;

/// What carries one family's pod traffic.
#[derive(Clone, Debug, PartialEq)]
pub struct Underlay {
    pub address: IpAddr,
    pub uplink: String,
    /// The links that our routes to peers lead through.
    pub peer_links: BTreeSet<String>,
    /// The address of one peer that is reached through the tunnel, if any is.
    pub tunnel_peer: Option<IpAddr>,
}

impl Underlay {
    /// Absent for a family that is not routed, or has no uplink.
    pub(super) fn of(view: &View<'_>, family: Family) -> Option<Underlay> {
        let kernel = view.kernel;
        view.cluster_cidr(family)?;
        let uplink = view.uplink(family)?;
        let mut exit = uplink.link;
        if exit.leads_nowhere() {
            let default = kernel.default_routes.iter().find(|route| Family::of_net(route.destination) == family);
            exit = default.and_then(|route| kernel.link_of(route)).unwrap_or(exit);
        }

        let mut used = BTreeSet::new();
        for route in kernel.routes.values() {
            if route.is_ours() && route.gateway.is_some() && Family::of_net(route.destination) == family {
                used.extend(route.link);
            }
        }
        let tunnel = kernel.link_named(Device::Vxlan(family)).filter(|link| used.contains(&link.index));
        let tunnel_peer = tunnel
            .and_then(|link| kernel.fdb.values().filter(|entry| entry.link == link.index).find_map(|it| it.remote));
        let peer_links = used.into_iter().map(|link| kernel.link_name(link)).collect();
        Some(Underlay { address: uplink.address, uplink: exit.name.clone(), peer_links, tunnel_peer })
    }
}
