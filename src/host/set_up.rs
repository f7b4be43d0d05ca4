//! Keeps in place what pods on this host need: the guard, forwarding, NAT, the pods' table, the plugin and the CNI file,
//! in that order.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use super::flannel;
use super::installed::Installed;
use super::machine::Host;
use super::pods::PodUpkeep;
use crate::base::ip::Family;
use crate::base::store;
use crate::cni::{self, file};
use crate::config::{Encrypt, NetworkConfig};
use crate::firewall::nat;
use crate::firewall::simulator::{Firewall, untracked_addresses};
use crate::health::{Health, Readiness, Severity};
use crate::network::Report;
use crate::nftables::{ManagedTable, OwnTables, Reconciled, nft};
use crate::wireguard::guard::{self, Guard};

const NAT: &str = "NAT";

/// One thing that is set up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Step {
    Guard,
    Forwarding,
    Nat,
    PodFilter,
    Plugin,
    CniFile,
}

pub struct SetUp<T> {
    config: NetworkConfig,
    state_dir: PathBuf,
    tables: T,
    health: Rc<Health>,
    readiness: Readiness,
    nat_table: ManagedTable,
    guard_table: ManagedTable,
    /// As it is stored.
    guard: Option<Guard>,
    pub pods: PodUpkeep,
    /// The steps that failed when they were last tried.
    failed: BTreeSet<Step>,
}

impl<T: OwnTables> SetUp<T> {
    pub fn new(config: NetworkConfig, state_dir: &Path, tables: T, health: Rc<Health>) -> SetUp<T> {
        let readiness = Readiness::new(health.clone(), "the set-up for pods");
        SetUp {
            config,
            state_dir: state_dir.to_owned(),
            tables,
            health,
            readiness,
            nat_table: ManagedTable::new(nat::TABLE, "--masquerade is on", nat::is_shielded),
            guard_table: ManagedTable::new(guard::TABLE, "--encrypt is require", |_| true),
            guard: None,
            pods: PodUpkeep::new(),
            failed: BTreeSet::new(),
        }
    }

    pub fn failed(&self) -> &BTreeSet<Step> {
        &self.failed
    }

    /// Takes over from the last run.
    pub async fn start(&mut self) {
        if self.config.encrypt == Encrypt::Require {
            self.guard = store::load(&self.state_dir).await;
        }
        self.record_installed().await;
    }

    /// Returns when another program may have changed one of the tables. The next pass then reads them.
    pub async fn tables_touched(&mut self) {
        let tables = [&mut self.nat_table, &mut self.guard_table, &mut self.pods.table];
        let touched = self.tables.touched(&tables.each_ref().map(|table| table.name())).await;
        tables.into_iter().filter(|table| touched.contains(&table.name())).for_each(ManagedTable::invalidate);
    }

    /// Says whether pods may be served: the guard is in place, or none is wanted.
    pub async fn keep_guard(&mut self, report: Option<&Report>) -> bool {
        if self.config.encrypt != Encrypt::Require {
            return true;
        }
        let Some(wanted) = Guard::decide(&self.config, report, self.guard.as_ref()) else { return false };
        let kept = self.guard_table.keep(&mut self.tables, wanted.table(), String::new, |_| false, &self.health).await;
        let kept = kept.map_err(|error| format!("cannot refuse plain pod traffic for --encrypt require: {error}"));
        wanted.back_up(&self.health).await;
        if self.guard.as_ref() != Some(&wanted) {
            let saved = store::save(&self.state_dir, &wanted).await;
            let saved =
                saved.map_err(|why| format!("a boot would accept plain pod traffic until the agent runs: {why}"));
            if self.health.track("the stored guard", Severity::Unmet, saved).is_some() {
                self.guard = Some(wanted);
            }
        }
        self.note(Step::Guard, kept.map(drop))
    }

    /// Does all that comes after the guard, once the Node has a pod CIDR.
    pub async fn serve_pods(&mut self, host: &mut impl Host, report: Option<&Report>, firewall: &Firewall) {
        if !self.config.hosts_pods {
            self.readiness.clear();
        } else if let Some(report) = report.filter(|report| !report.pod_cidrs.is_empty()) {
            self.readiness.clone().supervised(self.provide(host, report, firewall)).await;
        }
    }

    /// Posts how a step went, and says whether it succeeded.
    fn note(&mut self, step: Step, outcome: Result<(), String>) -> bool {
        let (subject, severity) = match step {
            Step::Guard => ("the guard of --encrypt require", Severity::Fault),
            Step::Forwarding => ("forwarding", Severity::Fault),
            Step::PodFilter => ("the pods' table", Severity::Fault),
            Step::Plugin => ("the CNI plugin", Severity::Fault),
            Step::Nat => (NAT, Severity::Fault),
            Step::CniFile => ("the CNI file", Severity::Fault),
        };
        if outcome.is_ok() {
            self.failed.remove(&step);
        } else {
            self.failed.insert(step);
        }
        self.health.track(subject, severity, outcome).is_some()
    }

    /// Also removes what an earlier run's settings have left.
    async fn record_installed(&mut self) {
        let before: Installed = store::load(&self.state_dir).await.unwrap_or_default();
        let cni_file = self.config.cni_conf_dir.as_deref().and_then(|dir| std::path::absolute(cni::path(dir)).ok());
        let cni_file = file::migrate(before.cni_file.clone(), cni_file, &self.health).await;
        let mut now = Installed {
            cni_file,
            masquerade: self.config.masquerade,
            accept_forwarding: self.config.accept_forwarding.is_on(),
            held_off: before.held_off.clone(),
        };
        if before.masquerade && !now.masquerade {
            match self.tables.remove(nat::TABLE).await {
                Ok(true) => tracing::info!("removed the NAT table, as --masquerade is off"),
                Ok(false) => {}
                Err(error) => {
                    self.health.raise(NAT, Severity::Warning, format!("cannot remove the NAT table: {error}"));
                    now.masquerade = true;
                }
            }
        }
        if now != before {
            let saved = store::save(&self.state_dir, &now).await;
            self.health.track("the list of installed files", Severity::Warning, saved);
        }
    }

    async fn provide(&mut self, host: &mut impl Host, report: &Report, firewall: &Firewall) {
        let mut families = report.pod_cidrs.iter().copied().map(Family::of_net);
        let forwarding = families.try_for_each(|it| host.switch_on_forwarding(it, &report.advertised_links));
        self.note(Step::Forwarding, forwarding);
        // Pods that started without NAT would show their addresses outside the cluster, and reach nothing there.
        let mut may_start = true;
        if self.config.masquerade {
            let kept = self.keep_nat(host, report, firewall).await;
            may_start &= self.note(Step::Nat, kept.map_err(|error| format!("cannot set up --masquerade: {error}")));
        }
        if let Some(directory) = self.config.cni_conf_dir.clone() {
            let kept = self.pods.keep(host, &mut self.tables, &self.config, &report.pod_cidrs, &self.health).await;
            may_start &= self.note(Step::PodFilter, kept);
            let installed = host.install_plugin(&self.config).await;
            let has_bandwidth = installed == Ok(true);
            may_start &= self.note(Step::Plugin, installed.map(drop));
            if may_start {
                let Some(mtu) = report.pod_mtu else { return };
                // The file comes first, as the one from before the boot may have another Node's pod CIDR.
                let kept = file::keep(&directory, &self.config, report, mtu, has_bandwidth).await;
                let admitted = if kept.is_ok() { host.admit_pods().await } else { kept };
                if self.note(Step::CniFile, admitted) && self.config.adopt_routes {
                    self.health.track("flannel's CNI file", Severity::Unmet, flannel::retire_file(&directory).await);
                }
            }
        }
        // What rests on a stored pod CIDR may have to be done again.
        if report.synced.has_own_node() {
            self.readiness.clear();
        }
    }

    async fn keep_nat(&mut self, host: &mut impl Host, report: &Report, firewall: &Firewall) -> Result<(), nft::Error> {
        let untracked = untracked_addresses(&self.config, &report.underlays, firewall);
        let wanted = nat::table(&self.config, &report.pod_cidrs, &untracked);
        let may_stay = |found: &str| {
            // A stored pod CIDR may be older than the table.
            let may_be_newer = !report.synced.has_own_node() && nat::is_for_other_pods(found, &report.pod_cidrs);
            // The table names the Node's addresses, which a first report may not know yet.
            may_be_newer || (report.local.has_node() && report.local.addresses.is_empty())
        };
        if self.nat_table.keep(&mut self.tables, wanted, String::new, may_stay, &self.health).await?
            == Reconciled::Written
        {
            match host.restart_stuck_flows(&self.config, report).await {
                Ok(0) => {}
                Ok(count) => tracing::info!("{count} flows from pods began without NAT, and now begin again with it"),
                Err(error) => tracing::warn!("flows from pods that began without NAT may stay cut off: {error}"),
            }
        }
        Ok(())
    }
}
