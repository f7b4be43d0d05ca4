//! The network devices that the agent makes.

use std::fmt;

use super::ip::Family;

/// Made by the CNI plugin, under the name that our CNI file gives it.
pub const POD_BRIDGE: &str = "cni0";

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
