//! All that the host task asks of this machine, apart from its own tables. Tests put a scripted host in its place.

use std::collections::BTreeSet;
use std::path::PathBuf;

use ipnet::IpNet;

use crate::base::ip::Family;
use crate::cni::{bridge_filter, file, leases};
use crate::config::NetworkConfig;
use crate::faults::{HostFacts, Observer};
use crate::firewall::nat;
use crate::firewall::openings::{self, Edit, Tables};
use crate::firewall::simulator::{Firewall, FirewallReader};
use crate::netlink::{self, conntrack};
use crate::network::{Report, forwarding};

pub trait Host: Tables {
    async fn observe(&mut self, config: &NetworkConfig, report: &Report, firewall: Firewall) -> HostFacts;

    /// Has the next observation read anew what is otherwise read only now and then.
    fn expire(&mut self, what: Expire);

    fn switch_on_forwarding(&mut self, family: Family, advertised_links: &BTreeSet<String>) -> Result<(), String>;

    /// Does nothing where pods are on no bridge.
    fn switch_on_bridge_filter(&mut self, config: &NetworkConfig, family: Family) -> Result<(), String>;

    async fn release_stale_leases(&mut self, pod_cidrs: &[IpNet]) -> Result<(), String>;

    /// Lets the flows that began without NAT begin again.
    async fn restart_stuck_flows(&mut self, config: &NetworkConfig, report: &Report) -> Result<usize, netlink::Error>;

    /// A place for the CNI file's contents that a boot empties.
    fn cni_target(&self) -> Result<PathBuf, String>;
}

#[derive(Clone, Copy)]
pub enum Expire {
    Pods,
    Everything,
}

pub struct ThisHost {
    firewall: FirewallReader,
    observer: Observer,
}

impl ThisHost {
    pub fn open(config: &NetworkConfig) -> ThisHost {
        ThisHost { firewall: FirewallReader::open(config), observer: Observer::open() }
    }
}

impl Tables for ThisHost {
    async fn read(&mut self) -> Firewall {
        self.firewall.read().await
    }

    async fn apply(&mut self, edit: &Edit) -> Result<String, String> {
        openings::apply(edit).await
    }

    async fn changed(&mut self) {
        self.firewall.changed().await;
    }
}

impl Host for ThisHost {
    async fn observe(&mut self, config: &NetworkConfig, report: &Report, firewall: Firewall) -> HostFacts {
        self.observer.observe(config, report, firewall).await
    }

    fn expire(&mut self, what: Expire) {
        match what {
            Expire::Pods => self.observer.expire_pods(),
            Expire::Everything => self.observer.expire_all(),
        }
    }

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
