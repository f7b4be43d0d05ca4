//! What all transports have in common.

use std::net::IpAddr;

use ipnet::IpNet;

use super::view::View;
use crate::base::device::Device;
use crate::base::ip::{self, Family};
use crate::netlink::{Link, Mac, Write};

/// Where a route to a peer's pod CIDR leads.
pub struct NextHop {
    pub link: u32,
    pub gateway: Option<IpAddr>,
    /// Whether the kernel must take the gateway for on-link, although no route says so.
    pub onlink: bool,
    /// The address that this host's own packets start from.
    pub source: Option<IpAddr>,
    /// What must be written before the route.
    pub writes: Vec<Write>,
}

#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
#[error("a device named {0} exists and is not the agent's; rename or delete it")]
pub struct NameTaken(pub Device);

/// What is left of a link's MTU inside an encapsulation, but no less than the family allows.
pub fn inner_mtu(link_mtu: u32, overhead: u32, family: Family) -> u32 {
    link_mtu.saturating_sub(overhead).max(least_mtu(family))
}

pub fn least_mtu(family: Family) -> u32 {
    match family {
        Family::V4 => 576,
        Family::V6 => 1280,
    }
}

/// The writes that correct a device without recreating it. `None` leaves a value as it is.
pub fn adjustments(
    view: &View<'_>,
    link: &Link,
    mac: Option<Mac>,
    mtu: Option<u32>,
    addresses: &[IpNet],
) -> Vec<Write> {
    let mut writes = Vec::new();
    let mac = mac.filter(|mac| link.mac != Some(*mac));
    let mtu = mtu.filter(|mtu| link.mtu != *mtu);
    if !link.enabled || link.controller.is_some() || mac.is_some() || mtu.is_some() {
        writes.push(Write::ConfigureLink { link: link.index, mac, mtu });
    }
    let held: Vec<IpNet> = view.kernel.addresses.iter().filter(|it| it.link == link.index).map(|it| it.net).collect();
    for net in held.iter().filter(|net| !addresses.contains(net) && ip::unfit_for_node(net.addr()).is_none()) {
        writes.push(Write::DeleteAddress { link: link.index, net: *net });
    }
    for net in addresses.iter().filter(|net| !held.contains(net)) {
        writes.push(Write::AddAddress { link: link.index, net: *net });
    }
    writes
}

/// Whether the write can break traffic that goes through the device.
pub fn is_disruptive(write: &Write) -> bool {
    matches!(write, Write::DeleteLink(_) | Write::DeleteAddress { .. } | Write::ConfigureLink { mac: Some(_), .. })
}

/// A write to a device, in the past tense.
pub fn describe(write: &Write) -> String {
    match write {
        Write::CreateVxlan { vxlan, mtu, .. } => {
            format!("created with VNI {}, UDP port {} and MTU {mtu}", vxlan.vni, vxlan.port)
        }
        Write::CreateWireguard { mtu, .. } => format!("created with MTU {mtu}"),
        Write::ConfigureLink { mtu: Some(mtu), .. } => format!("set the MTU to {mtu}"),
        Write::ConfigureLink { .. } => "set up".to_owned(),
        Write::AddAddress { net, .. } => format!("added address {net}"),
        Write::DeleteAddress { net, .. } => format!("removed address {net}"),
        _ => "deleted, as it no longer matches the settings or the Node's address".to_owned(),
    }
}
