//! Keeps the pods' table and leases in step with the pods that the plugin has attached.

use std::time::Duration;

use ipnet::IpNet;
use tokio::time::Instant;

use super::machine::Host;
use crate::cni::host_ports::Forward;
use crate::config::NetworkConfig;
use crate::firewall::pod_filter;
use crate::health::{Health, Severity};
use crate::nftables::{ManagedTable, OwnTables, Reconciled};

/// The plugin asks for a sweep whenever a pod waits for one.
const SWEEP_INTERVAL: Duration = Duration::from_secs(30);

pub struct PodUpkeep {
    pub table: ManagedTable,
    /// Absent until the leases have been read.
    forwards: Option<Vec<Forward>>,
    sweep_at: Instant,
    /// How the last sweep that was asked for went.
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
            sweep_at: Instant::now(),
            outcome: Ok(()),
        }
    }

    /// Has the next call of `keep` sweep.
    pub fn request_sweep(&mut self) {
        self.sweep_at = Instant::now();
        self.outcome = Err("kube-node-agent has not set this host up for pods; its log says why".to_owned());
    }

    pub fn outcome(&self) -> Result<(), String> {
        self.outcome.clone()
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
        let sweep = if self.sweep_at <= Instant::now() { Some(host.begin_sweep(pod_cidrs).await) } else { None };
        if let Some(Ok(sweep)) = &sweep {
            self.forwards = Some(sweep.forwards.clone());
        }
        let wanted = pod_filter::table(self.forwards.as_deref().unwrap_or_default());
        let may_stay = |found: &str| self.forwards.is_none() && found.contains("drop");
        let kept = self.table.keep(tables, wanted, String::new, may_stay, health).await.map_err(|error| {
            let failure = format!("cannot filter the pods' sources or forward their hostPorts: {error}");
            self.outcome = Err(failure.clone());
            failure
        })?;
        if let Some(sweep) = sweep {
            self.sweep_at = Instant::now() + SWEEP_INTERVAL;
            self.outcome = async { host.end_sweep(sweep?, config, kept == Reconciled::Written).await }.await;
            health.track("the pods' leases", Severity::Warning, self.outcome.clone());
        }
        Ok(())
    }
}
