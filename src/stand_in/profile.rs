//! What the stand-in is, and whom it talks to.

use std::net::{IpAddr, SocketAddr};

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use crate::base::ip::Family;
use crate::network::least_mtu;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Profile {
    /// At most one in each family.
    pub addresses: Vec<IpAddr>,
    pub gateways: Vec<IpAddr>,
    /// The largest packet that should get from this host's pods to any peer.
    pub mtu: u16,
    /// It answers only these: the cluster's ranges, and this host.
    pub callers: Vec<IpNet>,
    /// The API server, as the kubeconfig names it.
    pub server: Vec<SocketAddr>,
    /// The Service `kubernetes`.
    pub service: Vec<SocketAddr>,
}

impl Profile {
    pub fn address(&self, family: Family) -> Option<IpAddr> {
        family.address_in(&self.addresses)
    }

    /// The size of a full packet to or from a stand-in that has named `theirs`.
    pub fn size(&self, family: Family, theirs: u16) -> u16 {
        self.mtu.min(theirs).max(least_mtu(family) as u16)
    }

    pub fn servers(&self) -> impl Iterator<Item = SocketAddr> {
        self.server.iter().chain(&self.service).copied()
    }

    #[cfg(any(test, fuzzing))]
    pub fn example() -> Profile {
        fn all<T: std::str::FromStr>(text: &str) -> Vec<T> {
            text.split(' ').filter_map(|word| word.parse().ok()).collect()
        }
        Profile {
            addresses: all("10.244.1.254 fd00:244:0:1::fffe"),
            gateways: all("10.244.1.1 fd00:244:0:1::1"),
            mtu: 1430,
            callers: all("10.244.0.0/16 fd00:244::/48 192.0.2.11/32"),
            server: all("192.0.2.2:6443"),
            service: all("10.96.0.1:443"),
        }
    }
}
