//! The network devices that the agent makes.

use std::collections::BTreeSet;
use std::fmt;

use super::ip::Family;

/// Begins the name of the host's end of each veth pair that our CNI plugin makes.
pub const POD_LINK_PREFIX: &str = "kna";
/// Holds the pods that flannel or an earlier release started.
pub const POD_BRIDGE: &str = "cni0";
/// The links that lead to pods, as nftables matches them.
pub const POD_LINKS: [&str; 2] = ["kna*", POD_BRIDGE];

/// The names of the links that our CNI plugin has made.
pub fn routed_pod_links() -> nix::Result<BTreeSet<String>> {
    let links = nix::net::if_::if_nameindex()?;
    let names = links.iter().filter_map(|link| link.name().to_str().ok().map(str::to_owned));
    Ok(names.filter(|name| name.starts_with(POD_LINK_PREFIX)).collect())
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Device {
    Vxlan(Family),
    Wireguard,
}

impl Device {
    pub const ALL: [Device; 3] = [Device::Vxlan(Family::V4), Device::Vxlan(Family::V6), Device::Wireguard];

    pub fn named(name: &str) -> Option<Device> {
        Device::ALL.into_iter().find(|device| device.name() == name)
    }

    pub fn name(self) -> &'static str {
        match self {
            Device::Vxlan(Family::V4) => "kube-vxlan4",
            Device::Vxlan(Family::V6) => "kube-vxlan6",
            Device::Wireguard => "kube-wg",
        }
    }

    /// The driver's name. A link with our name and another kind is someone else's.
    pub fn kind(self) -> &'static str {
        match self {
            Device::Vxlan(_) => "vxlan",
            Device::Wireguard => "wireguard",
        }
    }
}

impl fmt::Display for Device {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(self.name())
    }
}
