//! All that this host's faults are judged from.

use std::collections::BTreeMap;

use super::detours::Detour;
use crate::base::ip::Family;
use crate::cni::Pods;
use crate::cni::bridge_filter::BridgeFilter;
use crate::cni::plugins::Plugins;
use crate::firewall::simulator::Firewall;

#[derive(Default, PartialEq)]
pub struct HostFacts {
    pub firewall: Firewall,
    pub pods: Pods,
    pub detours: Vec<Detour>,
    pub not_forwarding: Vec<Family>,
    /// Of the links that pod traffic arrives on, those whose own IPv4 setting is off.
    pub links_not_forwarding: Vec<String>,
    /// For each family, where pods are on a bridge.
    pub bridge_filter: BTreeMap<Family, BridgeFilter>,
    /// Absent unless the CNI file is ours.
    pub plugins: Option<Plugins>,
    pub ignoring_echoes: Vec<Family>,
    pub lacks_nat: bool,
    /// Absent unless there is a VXLAN device, and the kernel has answered.
    pub has_tunnel_filter: Option<bool>,
    /// Absent unless encryption is required, and the kernel has answered.
    pub has_guard: Option<bool>,
}
