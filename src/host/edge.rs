//! All that the set-up for pods asks of the kernel. Tests of the loop put a scripted host in its place.

use std::collections::BTreeSet;
use std::path::PathBuf;

use ipnet::IpNet;

use crate::base::ip::Family;
use crate::cni::{bridge_filter, file, leases};
use crate::config::NetworkConfig;
use crate::firewall::nat;
use crate::netlink::{self, conntrack};
use crate::network::{Report, forwarding};

pub trait Host {
    fn switch_on_forwarding(&mut self, family: Family, advertised_links: &BTreeSet<String>) -> Result<(), String>;

    /// Does nothing where pods are on no bridge.
    fn switch_on_bridge_filter(&mut self, config: &NetworkConfig, family: Family) -> Result<(), String>;

    async fn release_stale_leases(&mut self, pod_cidrs: &[IpNet]) -> Result<(), String>;

    /// Lets the flows that began without NAT begin again.
    async fn restart_stuck_flows(&mut self, config: &NetworkConfig, report: &Report) -> Result<usize, netlink::Error>;

    /// A place for the CNI file's contents that a boot empties.
    fn cni_target(&self) -> Result<PathBuf, String>;
}

pub struct ThisHost;

impl Host for ThisHost {
    fn switch_on_forwarding(&mut self, family: Family, advertised_links: &BTreeSet<String>) -> Result<(), String> {
        forwarding::switch_on(family, advertised_links)
    }

    fn switch_on_bridge_filter(&mut self, config: &NetworkConfig, family: Family) -> Result<(), String> {
        if bridge_filter::is_needed(config) { bridge_filter::switch_on(family) } else { Ok(()) }
    }

    async fn release_stale_leases(&mut self, pod_cidrs: &[IpNet]) -> Result<(), String> {
        leases::release_stale(pod_cidrs).await
    }

    async fn restart_stuck_flows(&mut self, config: &NetworkConfig, report: &Report) -> Result<usize, netlink::Error> {
        conntrack::forget_flows(|flow| nat::is_stuck(config, &report.pod_cidrs, &report.local.addresses, flow)).await
    }

    fn cni_target(&self) -> Result<PathBuf, String> {
        file::volatile_target()
    }
}
