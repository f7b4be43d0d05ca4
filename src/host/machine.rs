//! All that the host task asks of this machine, apart from its own tables. Tests put a scripted host in its place.

use std::collections::BTreeSet;
use std::path::Path;

use ipnet::IpNet;

use crate::base::disk;
use crate::base::ip::Family;
use crate::cni::install::{DEFAULT_DIRECTORY, Installer};
use crate::cni::{Sweep, boot};
use crate::config::NetworkConfig;
use crate::faults::{HostFacts, Observer};
use crate::firewall::nat;
use crate::firewall::openings::{self, Edit, Tables};
use crate::firewall::simulator::{Firewall, FirewallReader};
use crate::netlink::{self, conntrack};
use crate::network::{Report, forwarding};

pub trait Host: Tables {
    async fn observe(&mut self, config: &NetworkConfig, report: &Report, firewall: Firewall) -> HostFacts;

    /// Has the next observation read every pod, which is otherwise done only now and then.
    fn expire_pods(&mut self);

    fn switch_on_forwarding(&mut self, family: Family, advertised_links: &BTreeSet<String>) -> Result<(), String>;

    /// Says whether the plugin `bandwidth` is installed too.
    async fn install_plugin(&mut self, config: &NetworkConfig) -> Result<bool, String>;

    async fn begin_sweep(&mut self, pod_cidrs: &[IpNet]) -> Result<Sweep, String>;

    async fn redirect_flows(&mut self, sweep: &Sweep) -> Result<usize, netlink::Error>;

    async fn end_sweep(&mut self, sweep: Sweep, config: &NetworkConfig) -> Result<(), String>;

    /// Lets the flows that began without NAT begin again.
    async fn restart_stuck_flows(&mut self, config: &NetworkConfig, report: &Report) -> Result<usize, netlink::Error>;

    /// Lets the plugin start pods, until the next boot.
    async fn admit_pods(&mut self) -> Result<(), String>;
}

pub struct ThisHost {
    firewall: FirewallReader,
    observer: Observer,
    installer: Installer,
}

impl ThisHost {
    pub fn open(config: &NetworkConfig) -> ThisHost {
        ThisHost { firewall: FirewallReader::open(config), observer: Observer::open(), installer: Installer::default() }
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

    fn expire_pods(&mut self) {
        self.observer.expire_pods();
    }

    fn switch_on_forwarding(&mut self, family: Family, advertised_links: &BTreeSet<String>) -> Result<(), String> {
        forwarding::switch_on(family, advertised_links)
    }

    async fn install_plugin(&mut self, config: &NetworkConfig) -> Result<bool, String> {
        let (mut installer, directory) = (std::mem::take(&mut self.installer), config.cni_bin_dir.clone());
        let install = move || (installer.install(directory.as_deref()), installer);
        let installing = disk::run(Path::new(DEFAULT_DIRECTORY), install).await;
        let (outcome, installer) = installing.map_err(|error| format!("cannot install the CNI plugin: {error}"))?;
        self.installer = installer;
        outcome
    }

    async fn begin_sweep(&mut self, pod_cidrs: &[IpNet]) -> Result<Sweep, String> {
        Sweep::observe(pod_cidrs).await
    }

    async fn redirect_flows(&mut self, sweep: &Sweep) -> Result<usize, netlink::Error> {
        sweep.redirect_flows().await
    }

    async fn end_sweep(&mut self, sweep: Sweep, config: &NetworkConfig) -> Result<(), String> {
        sweep.apply(&config.cluster_cidrs).await
    }

    async fn restart_stuck_flows(&mut self, config: &NetworkConfig, report: &Report) -> Result<usize, netlink::Error> {
        conntrack::forget_flows(|flow| nat::is_stuck(config, &report.pod_cidrs, &report.local.addresses, flow)).await
    }

    async fn admit_pods(&mut self) -> Result<(), String> {
        boot::note_set_up().await
    }
}
