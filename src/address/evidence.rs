//! All that a selection is made from.

use std::net::IpAddr;

use super::host::Host;
use super::stored::StoredChoice;
use crate::base::node_address::NodeAddress;
use crate::config::AddressConfig;

#[derive(Clone, Copy)]
pub struct Evidence<'a> {
    pub host: &'a Host,
    pub config: &'a AddressConfig,
    /// The value of the kubelet's `provided-node-ip` annotation.
    pub provided: Option<&'a str>,
    /// Empty when there is no provider, or it lists no address.
    pub from_provider: &'a [NodeAddress],
    pub stored: &'a StoredChoice,
    /// The addresses that are published now.
    pub current: &'a [IpAddr],
}

impl Evidence<'_> {
    pub fn has_provider(&self) -> bool {
        !self.from_provider.is_empty()
    }

    pub fn provider_lists(&self, address: IpAddr) -> bool {
        self.from_provider.iter().any(|entry| entry.ip() == Some(address))
    }
}
