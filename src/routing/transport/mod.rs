//! The transports that carry pod traffic to a peer, with their devices and overheads. Pure.

pub mod direct;
pub mod vxlan;

use crate::base::device::Device;
use crate::base::ip::Family;
use crate::config::NetworkConfig;
use crate::netlink::Write;
use crate::network::{self, NameTaken, View};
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

/// What a tunnel adds to a pod's packet. It counts even while no peer needs one, since running pods cannot be told later.
pub fn overhead(config: &NetworkConfig, family: Family) -> u32 {
    if !config.encrypt.is_off() {
        wireguard::overhead(family)
    } else if vxlan::is_allowed(config) {
        vxlan::overhead(family)
    } else {
        0
    }
}

/// The largest pod packet that fits through this family's uplink.
pub fn room(view: &View<'_>, family: Family) -> Option<u32> {
    Some(network::inner_mtu(view.uplink(family)?.mtu, overhead(view.config, family), family))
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
