//! One entry of a Node's `status.addresses`.

use std::fmt;
use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use super::ip;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum AddressType {
    InternalIP,
    ExternalIP,
    InternalDNS,
    ExternalDNS,
    Hostname,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NodeAddress {
    #[serde(rename = "type")]
    pub kind: AddressType,
    pub address: String,
}

impl NodeAddress {
    pub fn new(kind: AddressType, address: impl ToString) -> NodeAddress {
        NodeAddress { kind, address: address.to_string() }
    }

    pub fn ip(&self) -> Option<IpAddr> {
        match self.kind {
            AddressType::InternalIP | AddressType::ExternalIP => ip::parse_address(&self.address),
            AddressType::InternalDNS | AddressType::ExternalDNS | AddressType::Hostname => None,
        }
    }
}

impl fmt::Display for NodeAddress {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{:?} {}", self.kind, self.address)
    }
}
