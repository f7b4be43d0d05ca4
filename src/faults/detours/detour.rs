//! An `ip rule` that diverts pod traffic, and its remedy. Pure.

use std::fmt;
use std::net::IpAddr;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use crate::base::text::printable;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Detour {
    /// As `ip rule` prints it.
    pub rule: String,
    pub traffic: Traffic,
    pub cluster_cidr: IpNet,
    /// The kernel sends the packets elsewhere, as opposed to refusing them.
    pub has_route: bool,
    /// False if the rule matches only marked packets, or gives the tunnel's packets another route that may also work.
    /// It is then no fault, and is named only when probes fail.
    pub is_certain: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Traffic {
    HostToPeer(IpNet),
    /// This includes the answers to pods that call the Node's address.
    HostToOwnPods(IpNet),
    Forwarded(IpNet),
    /// The tunnel's own packets, to this host.
    Tunnel(IpAddr),
}

impl Detour {
    /// The peer's range that it was seen with.
    pub fn peer_range(&self) -> Option<IpNet> {
        match self.traffic {
            Traffic::HostToPeer(range) | Traffic::Forwarded(range) => Some(range),
            Traffic::HostToOwnPods(_) | Traffic::Tunnel(_) => None,
        }
    }

    /// The command that lets this traffic pass the rule. With no priority given, a new rule goes before all others.
    pub fn exemption(&self) -> String {
        let ip = if self.cluster_cidr.addr().is_ipv4() { "ip" } else { "ip -6" };
        match self.traffic {
            Traffic::Tunnel(peer) => format!("{ip} rule add to {peer} lookup main"),
            _ => format!("{ip} rule add to {} lookup main", self.cluster_cidr),
        }
    }
}

/// The cause and its remedy, on one line.
impl fmt::Display for Detour {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (rule, exemption) = (printable(&self.rule), self.exemption());
        if !self.is_certain {
            return write!(out, "the `ip rule` \"{rule}\" may be sending the packets astray; if so, run `{exemption}`");
        }
        match self.traffic {
            Traffic::HostToPeer(range) | Traffic::HostToOwnPods(range) => {
                write!(out, "the kernel does not send this host's packets to {range}")?;
            }
            Traffic::Forwarded(range) => write!(out, "the kernel does not forward pods' packets to or from {range}")?,
            Traffic::Tunnel(peer) => write!(out, "the kernel does not send the tunnel's packets to {peer}")?,
        }
        write!(
            out,
            " by the main table, because the `ip rule` \"{rule}\" comes first; run `{exemption}`, and keep that with \
             the host's network settings",
        )
    }
}
