//! All that this host's faults are judged from.

use ipnet::IpNet;

use super::firewall::Firewall;
use super::pods::Pods;
use crate::base::ip::Family;

#[derive(Default, PartialEq)]
pub struct HostFacts {
    pub firewall: Firewall,
    pub pods: Pods,
    /// A peer's range to or from which pods' packets are routed otherwise than probes.
    pub detour: Option<IpNet>,
    pub not_forwarding: Vec<Family>,
    /// Of the links that pod traffic arrives on, those whose own IPv4 setting is off.
    pub links_not_forwarding: Vec<String>,
    /// The families in which traffic between pods on one bridge meets the forward chains too.
    pub bridge_filtered: Vec<Family>,
    pub ignoring_echoes: Vec<Family>,
    pub lacks_nat: bool,
}
