//! All that the set-up for pods asks of the kernel. Tests of the loop put a scripted host in its place.

use std::collections::BTreeSet;
use std::path::PathBuf;

use ipnet::IpNet;

use super::{bridge_filter, cni_file, forwarding, guard, leases, nat, nft};
use crate::base::ip::Family;
use crate::config::{Encrypt, NetworkConfig};
use crate::health::{Health, Severity};
use crate::netlink::{self, FirewallMonitor, conntrack};
use crate::network::report::Report;

pub trait Host {
    fn switch_on_forwarding(&mut self, family: Family, advertised_links: &BTreeSet<String>) -> Result<(), String>;

    /// Does nothing where pods are on no bridge.
    fn switch_on_bridge_filter(&mut self, config: &NetworkConfig, family: Family) -> Result<(), String>;

    async fn release_stale_leases(&mut self, pod_cidrs: &[IpNet]) -> Result<(), String>;

    async fn list_table(&mut self, name: &str) -> Result<Option<String>, nft::Error>;

    async fn replace_table(&mut self, name: &str, definition: &str) -> Result<(), nft::Error>;

    /// Lets the flows that began without NAT begin again.
    async fn restart_stuck_flows(&mut self, config: &NetworkConfig, report: &Report) -> Result<usize, netlink::Error>;

    /// Says whether there was a table to remove.
    async fn remove_table(&mut self, name: &str) -> Result<bool, nft::Error>;

    /// Returns when something may have changed one of our tables.
    async fn table_touched(&mut self);

    /// A place for the CNI file's contents that a boot empties.
    fn cni_target(&self) -> Result<PathBuf, String>;
}

pub struct ThisHost {
    monitor: Option<FirewallMonitor>,
}

impl ThisHost {
    pub fn open(config: &NetworkConfig, health: &Health) -> ThisHost {
        if !config.masquerade && config.encrypt != Encrypt::Require {
            return ThisHost { monitor: None };
        }
        let opened = FirewallMonitor::open().map_err(|error| {
            format!("cannot follow changes to nftables: {error}; a lost table may take five minutes to come back")
        });
        ThisHost { monitor: health.track("the watch on nftables", Severity::Warning, opened) }
    }
}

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

    async fn list_table(&mut self, name: &str) -> Result<Option<String>, nft::Error> {
        nft::list_table(name).await
    }

    async fn replace_table(&mut self, name: &str, definition: &str) -> Result<(), nft::Error> {
        nft::replace_table(name, definition).await
    }

    async fn restart_stuck_flows(&mut self, config: &NetworkConfig, report: &Report) -> Result<usize, netlink::Error> {
        conntrack::forget_flows(|flow| nat::is_stuck(config, &report.pod_cidrs, &report.local.addresses, flow)).await
    }

    async fn remove_table(&mut self, name: &str) -> Result<bool, nft::Error> {
        nft::remove_table(name).await
    }

    async fn table_touched(&mut self) {
        match &mut self.monitor {
            Some(monitor) => monitor.touched(&[nat::TABLE, guard::TABLE]).await,
            None => std::future::pending().await,
        }
    }

    fn cni_target(&self) -> Result<PathBuf, String> {
        cni_file::volatile_target()
    }
}
