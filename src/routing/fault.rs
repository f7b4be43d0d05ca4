//! Failures of this host, as opposed to those of one peer's route. They set NetworkUnavailable.

use super::transport::vxlan;
use crate::base::device::Device;
use crate::network::NameTaken;
use crate::{netlink, wireguard};

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Fault {
    #[error("cannot read or write the routing table: {0}")]
    Netlink(#[from] netlink::Error),
    #[error("cannot install routes: {0}")]
    RoutesRefused(netlink::Error),
    #[error(transparent)]
    NameTaken(#[from] NameTaken),
    #[error("cannot set up the tunnel {device}: {error}{}", advice(*device, error))]
    DeviceRefused { device: Device, error: netlink::Error },
    #[error("another program keeps changing {0}; tell it to leave the device alone")]
    DeviceContested(Device),
}

impl Fault {
    /// Whether it leaves the plain routes working.
    pub fn is_of_wireguard(&self) -> bool {
        match self {
            Fault::NameTaken(NameTaken(device))
            | Fault::DeviceRefused { device, .. }
            | Fault::DeviceContested(device) => *device == Device::Wireguard,
            Fault::Netlink(_) | Fault::RoutesRefused(_) => false,
        }
    }
}

fn advice(device: Device, error: &netlink::Error) -> String {
    let remedy = if device == Device::Wireguard { wireguard::remedy(error) } else { vxlan::remedy(error) };
    remedy.map(|remedy| format!("; {remedy}")).unwrap_or_default()
}
