//! The ways in which pod traffic can reach a peer. Each has its own device, overhead and entries, and this is all
//! that the planner and the router know of them. Pure.
//!
//! A new one is a module here, a variant of [`Path`] and, if it makes a link, a variant of [`Device`].

pub mod direct;
pub mod vxlan;

use std::net::IpAddr;

use ipnet::IpNet;

use crate::base::device::Device;
use crate::base::ip::Family;
use crate::config::NetworkConfig;
use crate::netlink::{self, Write};
use crate::network::{self, NameTaken, NextHop, View};
use crate::wireguard;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Path {
    Direct(direct::Path),
    Vxlan(vxlan::Path),
    /// The device finds the peer by the destination.
    Wireguard,
}

impl Path {
    /// The device that is made only once a path needs it.
    pub fn device(&self, family: Family) -> Option<Device> {
        match self {
            Path::Direct(_) | Path::Wireguard => None,
            Path::Vxlan(_) => Some(Device::Vxlan(family)),
        }
    }

    /// The link that it leads through, if that is ready.
    pub fn link(&self, view: &View<'_>, family: Family) -> Option<u32> {
        match self {
            Path::Direct(path) => Some(path.link),
            Path::Vxlan(_) => ready_link(view, Device::Vxlan(family)),
            Path::Wireguard => ready_link(view, Device::Wireguard),
        }
    }
}

/// Plans what the transports need beside routes, for one region.
pub struct Transports<'a> {
    view: View<'a>,
    vxlan: vxlan::Entries<'a>,
}

impl<'a> Transports<'a> {
    pub fn new(view: View<'a>, region: IpNet) -> Transports<'a> {
        Transports { view, vxlan: vxlan::Entries::new(view, region) }
    }

    /// `None` while the path's device is not ready.
    pub fn next_hop(&mut self, cidr: IpNet, path: Path) -> Option<NextHop> {
        match path {
            Path::Direct(path) => Some(path.next_hop()),
            Path::Vxlan(path) => self.vxlan.next_hop(cidr, path),
            Path::Wireguard => wireguard::next_hop(&self.view, Family::of_net(cidr)),
        }
    }

    /// Spares whatever serves this destination.
    pub fn hold(&mut self, cidr: IpNet) {
        self.vxlan.keep(cidr);
    }

    /// Removes what serves no destination that was routed or held.
    pub fn prune(self) -> Vec<Write> {
        self.vxlan.prune()
    }
}

/// Whether what is installed for `cidr` leads through a tunnel to the host at `address`.
pub fn has_tunnel_to(view: &View<'_>, cidr: IpNet, address: IpAddr) -> bool {
    vxlan::installed_remote(view, cidr) == Some(address)
}

/// Whether a peer that reads our announcement and sends by any transport in it will be heard.
pub fn is_listening(view: &View<'_>) -> bool {
    !vxlan::is_allowed(view.config) || vxlan::is_listening(view)
}

/// The writes that bring a device a step closer. A new dump must follow them.
pub fn device_writes(view: &View<'_>, device: Device, needed: bool) -> Result<Vec<Write>, NameTaken> {
    match device {
        Device::Vxlan(family) => vxlan::device_writes(view, family, needed),
        Device::Wireguard => wireguard::device_writes(view),
    }
}

/// The index of a device that routes can lead through.
pub fn ready_link(view: &View<'_>, device: Device) -> Option<u32> {
    match device {
        Device::Vxlan(family) => vxlan::ready(view, family).map(|tunnel| tunnel.link),
        Device::Wireguard => wireguard::ready(view),
    }
}

/// Whether a device is wanted even while no peer's path leads through it.
pub fn is_always_needed(config: &NetworkConfig, device: Device) -> bool {
    match device {
        Device::Vxlan(_) => vxlan::is_always_needed(config),
        Device::Wireguard => !config.encrypt.is_off(),
    }
}

/// Whether a device should offload checksums, if the agent sets that on it.
pub fn checksum_offload(config: &NetworkConfig, device: Device) -> Option<bool> {
    match device {
        Device::Vxlan(_) => Some(config.checksum_offload),
        Device::Wireguard => None,
    }
}

/// What to do when the kernel refuses to set a device up.
pub fn remedy(device: Device, error: &netlink::Error) -> Option<&'static str> {
    match device {
        Device::Vxlan(_) => vxlan::remedy(error),
        Device::Wireguard => wireguard::remedy(error),
    }
}

/// The largest pod packet that fits through this family's uplink. Room for a tunnel is left even while no peer
/// needs one, since running pods cannot be told later.
pub fn room(view: &View<'_>, family: Family) -> Option<u32> {
    let overhead = if !view.config.encrypt.is_off() {
        wireguard::overhead(family)
    } else if vxlan::is_allowed(view.config) {
        vxlan::overhead(family)
    } else {
        0
    };
    Some(network::inner_mtu(view.uplink(family)?.mtu, overhead, family))
}

/// The least MTU with which a pod starts, if pods have IPv6. It holds for their IPv4 too.
pub fn ipv6_floor(view: &View<'_>) -> Option<u32> {
    view.pod_cidr(Family::V6).map(|_| network::least_mtu(Family::V6))
}

/// Where this is more than IPv4's [`room`], this host tells a pod of each packet that is too large.
pub fn pod_mtu(view: &View<'_>) -> Option<u32> {
    let fitting = view.config.mtu.or_else(|| Family::BOTH.into_iter().filter_map(|family| room(view, family)).min())?;
    Some(fitting.max(ipv6_floor(view).unwrap_or(0)))
}
