//! Keeps the pods' table and leases in step with the pods that the plugin has attached.

use std::time::Duration;

use ipnet::IpNet;
use tokio::time::Instant;

use super::machine::Host;
use crate::cni::Sweep;
use crate::cni::host_ports::{Forward, Protocol};
use crate::config::NetworkConfig;
use crate::firewall::pod_filter;
use crate::health::{Health, Severity};
use crate::nftables::{ManagedTable, OwnTables, Reconciled};

/// For pods that went without a DEL. The plugin asks for a sweep whenever a pod waits for one.
const SWEEP_INTERVAL: Duration = Duration::from_secs(30);

pub struct PodUpkeep {
    pub table: ManagedTable,
    /// Absent until the leases have been read.
    forwards: Option<Vec<Forward>>,
    /// Whether conntrack may hold flows that began under other rules.
    are_flows_stale: bool,
    sweep_at: Instant,
    /// Whether the last sweep that was asked for has put the hostPorts in order.
    outcome: Result<(), String>,
}

impl PodUpkeep {
    pub fn new() -> PodUpkeep {
        PodUpkeep {
            table: ManagedTable::new(
                pod_filter::TABLE,
                "it filters pods' sources and forwards their hostPorts",
                |_| true,
            ),
            forwards: None,
            are_flows_stale: false,
            sweep_at: Instant::now(),
            outcome: Ok(()),
        }
    }

    /// Has the next call of `keep` sweep.
    pub fn request_sweep(&mut self) {
        self.sweep_at = Instant::now();
        self.outcome = Err("kube-node-agent is still setting this host up for pods".to_owned());
    }

    pub fn outcome(&self) -> Result<(), String> {
        self.outcome.clone()
    }

    /// Reading conntrack is costly on a busy host, and TCP connections stay where they are.
    fn may_have_flows_to_move(&self) -> bool {
        self.forwards.as_ref().is_none_or(|forwards| forwards.iter().any(|it| it.port.protocol != Protocol::Tcp))
    }

    /// Fails only if the table is not in place.
    pub async fn keep(
        &mut self,
        host: &mut impl Host,
        tables: &mut impl OwnTables,
        config: &NetworkConfig,
        pod_cidrs: &[IpNet],
        health: &Health,
    ) -> Result<(), String> {
        let had_flows = self.may_have_flows_to_move();
        let sweep = if self.sweep_at <= Instant::now() { Some(host.begin_sweep(pod_cidrs).await) } else { None };
        if let Some(Ok(sweep)) = &sweep {
            self.are_flows_stale |= had_flows && self.forwards.as_ref() != Some(&sweep.forwards);
            self.forwards = Some(sweep.forwards.clone());
            for (family, count) in &sweep.free_addresses {
                health.metrics.set_free_pod_addresses(family.name(), *count);
            }
        }
        let wanted = pod_filter::table(self.forwards.as_deref().unwrap_or_default());
        // The last run's hostPorts stay until the leases have been read, unless the table has been emptied.
        let may_stay = |found: &str| self.forwards.is_none() && found.contains("drop");
        let kept = self.table.keep(tables, wanted, String::new, may_stay, health).await.map_err(|error| {
            let failure = format!("cannot filter the pods' sources or forward their hostPorts: {error}");
            self.outcome = Err(failure.clone());
            failure
        })?;
        self.are_flows_stale |= kept == Reconciled::Written && self.may_have_flows_to_move();
        if let Some(sweep) = sweep {
            self.sweep_at = Instant::now() + SWEEP_INTERVAL;
            let settled = self.settle_host_ports(host, sweep).await;
            self.outcome = settled.as_ref().map(drop).map_err(String::clone);
            let freed = async { host.end_sweep(settled?, config).await }.await;
            health.track("the pods' leases", Severity::Warning, freed);
        }
        Ok(())
    }

    /// Until this succeeds, a hostPort may lead to a pod that is gone, so its address must not be freed.
    async fn settle_host_ports(&mut self, host: &mut impl Host, sweep: Result<Sweep, String>) -> Result<Sweep, String> {
        let sweep = sweep?;
        if self.table.has_outdated_shield() {
            return Err(format!(
                "the shield of the nftables table inet {} still has earlier hostPorts",
                pod_filter::TABLE
            ));
        }
        if self.are_flows_stale {
            let redirected = host.redirect_flows(&sweep).await;
            redirected
                .map_err(|error| format!("cannot move UDP flows to the pods that have their hostPorts: {error}"))?;
            self.are_flows_stale = false;
        }
        Ok(sweep)
    }
}
