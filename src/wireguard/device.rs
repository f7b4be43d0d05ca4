//! The WireGuard device. Pure.

use ipnet::IpNet;
use nix::errno::Errno;

use crate::base::device::Device;
use crate::base::ip::Family;
use crate::config::Encrypt;
use crate::netlink::wireguard::Change;
use crate::netlink::{self, Write};
use crate::network::{NameTaken, NextHop, View, adjustments, inner_mtu, is_disruptive, least_mtu};
use crate::peers::Offer;

const DEVICE: Device = Device::Wireguard;
/// The kernel's own choice, for a device that is made before there is an uplink.
const DEFAULT_MTU: u32 = 1420;

/// The outer IP, UDP and WireGuard headers and the tag, by the family of the endpoint.
pub fn overhead(family: Family) -> u32 {
    match family {
        Family::V4 => 60,
        Family::V6 => 80,
    }
}

/// Unlike VXLAN's, it is made before the Node has a pod CIDR, so that peers learn the key early.
pub fn device_writes(view: &View<'_>) -> Result<Vec<Write>, NameTaken> {
    if view.config.encrypt == Encrypt::Off {
        let unused = view.kernel.own_device(DEVICE).filter(|_| may_delete_device(view));
        return Ok(Vec::from_iter(unused.map(|link| Write::DeleteLink(link.index))));
    }
    let Some(link) = view.kernel.link_named(DEVICE) else {
        return Ok(vec![Write::CreateWireguard { name: DEVICE.name(), mtu: mtu(view).unwrap_or(DEFAULT_MTU) }]);
    };
    if link.kind != DEVICE.kind() {
        return Err(NameTaken(DEVICE));
    }
    let addresses: Vec<IpNet> = view.pod_cidrs().iter().map(|cidr| cidr.network().into()).collect();
    let mut writes = adjustments(view, link, None, mtu(view), &addresses);
    // A stored pod CIDR may be older than the device.
    if !view.synced.has_own_node() && writes.iter().any(is_disruptive) {
        writes.retain(|write| matches!(write, Write::ConfigureLink { .. }));
    }
    Ok(writes)
}

/// What gives the device its key and port, if it lacks them.
pub fn identity_change(view: &View<'_>) -> Option<Change> {
    let (key, port) = (view.key?, view.config.wireguard_port);
    let interface = &view.kernel.wireguard.as_ref()?.interface;
    if (interface.private_key, interface.port) == (Some(key), port) {
        return None;
    }
    Some(Change::SetIdentity { key, port })
}

/// The index of the device, if routes can lead through it.
pub fn ready(view: &View<'_>) -> Option<u32> {
    let link = view.kernel.own_device(DEVICE).filter(|link| link.enabled)?;
    let lacks_key = view.kernel.wireguard.as_ref().is_some_and(|mirror| mirror.interface.public_key.is_none());
    if view.is_drained || lacks_key || identity_change(view).is_some() { None } else { Some(link.index) }
}

/// Whether the device is left from an earlier setting, and carries no route any more.
pub fn may_delete_device(view: &View<'_>) -> bool {
    let is_unused = view.kernel.own_device(DEVICE).is_some_and(|link| !view.kernel.has_peer_routes(link.index));
    view.is_drained && view.may_remove() && is_unused
}

/// What peers need to reach the device, once it listens.
pub fn offer(view: &View<'_>) -> Option<Offer> {
    ready(view)?;
    let interface = &view.kernel.wireguard.as_ref()?.interface;
    Some(Offer { key: interface.public_key?, port: interface.port, external: view.config.external_ips.clone() })
}

/// The host's own packets start from its pod CIDR, so that peers admit them and answer through the tunnel.
pub fn next_hop(view: &View<'_>, family: Family) -> Option<NextHop> {
    let link = ready(view)?;
    let is_held = |address: &_| view.kernel.addresses.iter().any(|held| held.link == link && held.ip() == *address);
    let source = view.pod_cidr(family).map(|cidr| cidr.network()).filter(is_held);
    Some(NextHop { link, gateway: None, onlink: false, source, writes: Vec::new() })
}

/// Whether our route to `cidr` leads through the device.
pub fn leads_to(view: &View<'_>, cidr: IpNet) -> bool {
    let ranges = view.kernel.own_device(DEVICE).and_then(|link| view.kernel.peer_ranges().get(&link.index));
    ranges.is_some_and(|ranges| ranges.contains(&cidr))
}

pub fn remedy(error: &netlink::Error) -> Option<&'static str> {
    if error.is(Errno::EOPNOTSUPP) {
        Some(
            "this kernel has no WireGuard: install its wireguard module (part of Linux since 5.6) and run \
             `modprobe wireguard`, or use --encrypt off",
        )
    } else if error.is(Errno::EADDRINUSE) {
        Some("choose another --wireguard-port")
    } else {
        None
    }
}

/// `None` while there is no uplink. The kernel fragments the outer packets, so IPv6 can always have its minimum MTU.
fn mtu(view: &View<'_>) -> Option<u32> {
    let room = |family: Family| Some(inner_mtu(view.uplink(family)?.mtu, overhead(family), family));
    let fitting = view.config.mtu.or_else(|| Family::BOTH.into_iter().filter_map(room).min())?;
    Some(if view.routes_family(Family::V6) { fitting.max(least_mtu(Family::V6)) } else { fitting })
}
