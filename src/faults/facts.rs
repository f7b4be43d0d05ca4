//! All that this host's faults are judged from. They are judged again only when a fact changes, so no fact is a counter.

use std::path::PathBuf;

use ipnet::IpNet;

use super::detours::Detour;
use crate::base::ip::Family;
use crate::cni::{CniDirectory, Pods};
use crate::config::NetworkConfig;
use crate::firewall::simulator::Firewall;
use crate::network::Report;

#[derive(Default, PartialEq)]
pub struct HostFacts {
    pub firewall: Firewall,
    pub pods: Pods,
    pub detours: Vec<Detour>,
    pub not_forwarding: Vec<Family>,
    /// The `accept_ra` settings under which IPv6 forwarding would cost the host its default route.
    pub accept_ra: Vec<String>,
    /// Of the links that pod traffic arrives on, those whose own IPv4 setting is off.
    pub links_not_forwarding: Vec<String>,
    /// Absent unless the CNI file is ours.
    pub plugin: Option<PluginFiles>,
    /// Absent unless the CNI file is ours. An error says why the directory cannot be read.
    pub cni_directory: Option<Result<CniDirectory, String>>,
    pub ignoring_echoes: Vec<Family>,
    /// Absent unless the agent is to translate, and the kernel has answered.
    pub has_nat: Option<bool>,
    /// Absent unless the CNI file is ours, and the kernel has answered.
    pub has_pod_filter: Option<bool>,
    /// Absent unless there is a VXLAN device, and the kernel has answered.
    pub has_tunnel_filter: Option<bool>,
    /// Absent unless encryption is required, and the kernel has answered.
    pub has_guard: Option<bool>,
}

#[derive(Clone, PartialEq)]
pub struct PluginFiles {
    /// The directories in which the runtime is taken to look.
    pub searched: Vec<PathBuf>,
    /// The copies of our plugin there.
    pub installed: Vec<PathBuf>,
}

/// What a check is given.
#[derive(Clone, Copy)]
pub struct Evidence<'a> {
    pub config: &'a NetworkConfig,
    pub report: &'a Report,
    pub facts: &'a HostFacts,
}

/// This Node's pod CIDRs. Until it has any, the cluster's ranges stand in, so that a host can be checked before it joins.
pub fn pod_ranges<'a>(config: &'a NetworkConfig, report: &'a Report) -> &'a [IpNet] {
    if report.pod_cidrs.is_empty() { &config.cluster_cidrs } else { &report.pod_cidrs }
}
