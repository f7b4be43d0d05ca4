//! The Prometheus metrics. No label takes its values from the cluster.

use std::cell::Cell;
use std::fmt;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;
use tokio::time::Instant;

use super::controller_metrics::ControllerMetrics;

pub(super) type Label = [(&'static str, &'static str); 1];

pub struct Metrics {
    api_errors: Family<Label, Counter>,
    peers: Family<Label, Gauge>,
    unencrypted_peers: Family<Label, Gauge>,
    wireguard_peers: Family<Label, Gauge>,
    probes: Family<Label, Counter>,
    /// Absent while it is not known.
    pub pod_network_degraded: Cell<Option<bool>>,
    /// Absent unless it is degraded.
    pub degraded_reason: Cell<Option<&'static str>>,
    pub round_trips: Counter,
    pub lost_round_trips: Counter,
    free_pod_addresses: Family<Label, Gauge>,
    pub reads_records: Gauge,
    pub repairs: Counter,
    pub reconcile_seconds: Histogram,
    pub last_heartbeat: Cell<Option<Instant>>,
    pub last_metadata: Cell<Option<Instant>>,
    /// Unix time.
    pub certificate_expiry: Cell<Option<i64>>,
    pub controller: ControllerMetrics,
}

impl Default for Metrics {
    fn default() -> Metrics {
        let metrics = Metrics {
            api_errors: Family::default(),
            peers: Family::default(),
            unencrypted_peers: Family::default(),
            wireguard_peers: Family::default(),
            probes: Family::default(),
            pod_network_degraded: Cell::default(),
            degraded_reason: Cell::default(),
            round_trips: Counter::default(),
            lost_round_trips: Counter::default(),
            free_pod_addresses: Family::default(),
            reads_records: Gauge::default(),
            repairs: Counter::default(),
            reconcile_seconds: Histogram::new([0.0001, 0.0005, 0.002, 0.01, 0.05, 0.2, 1.0, 5.0]),
            last_heartbeat: Cell::default(),
            last_metadata: Cell::default(),
            certificate_expiry: Cell::default(),
            controller: ControllerMetrics::default(),
        };
        // A counter that appears with its first error would hide that error from `increase`.
        for kind in ["credentials", "unreachable", "unavailable", "refused", "garbled"] {
            drop(metrics.api_errors.get_or_create(&[("kind", kind)]));
        }
        metrics
    }
}

impl Metrics {
    pub fn count_api_error(&self, kind: &'static str) {
        self.api_errors.get_or_create(&[("kind", kind)]).inc();
    }

    pub fn count_probes(&self, state: &'static str, count: u64) {
        self.probes.get_or_create(&[("state", state)]).inc_by(count);
    }

    pub fn set_peers(&self, state: &'static str, count: i64) {
        self.peers.get_or_create(&[("state", state)]).set(count);
    }

    pub fn set_unencrypted_peers(&self, reason: &'static str, count: i64) {
        self.unencrypted_peers.get_or_create(&[("reason", reason)]).set(count);
    }

    pub fn set_wireguard_peers(&self, endpoint: &'static str, count: i64) {
        self.wireguard_peers.get_or_create(&[("endpoint", endpoint)]).set(count);
    }

    pub fn set_free_pod_addresses(&self, family: &'static str, count: u128) {
        self.free_pod_addresses.get_or_create(&[("family", family)]).set(count.try_into().unwrap_or(i64::MAX));
    }

    pub fn encode(&self, ready: bool) -> Result<String, fmt::Error> {
        let mut registry = Registry::with_prefix("kube_node_agent");
        let version = labelled_one("version", env!("CARGO_PKG_VERSION"));
        registry.register("build_info", "Always 1, with the agent's version", version);
        registry.register("ready", "Whether /readyz passes", ConstGauge::new(i64::from(ready)));
        registry.register("api_errors", "Failed requests to the API server", self.api_errors.clone());
        match self.controller.leads.get() {
            Some(leads) => self.controller.register(&mut registry, leads),
            None => self.register_agents(&mut registry),
        }
        if let Some(expiry) = self.certificate_expiry.get() {
            let help = "When the client certificate expires";
            registry.register("certificate_expiry_timestamp_seconds", help, ConstGauge::new(expiry));
        }
        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &registry)?;
        Ok(text)
    }

    fn register_agents(&self, registry: &mut Registry) {
        registry.register("peers", "Peers' pod CIDRs by state", self.peers.clone());
        let help = "Peers' pod CIDRs that are not encrypted despite --encrypt, by reason";
        registry.register("unencrypted_peers", help, self.unencrypted_peers.clone());
        registry.register("wireguard_peers", "WireGuard's peers by kind of endpoint", self.wireguard_peers.clone());
        registry.register("reads_records", "Whether peers are read from records", self.reads_records.clone());
        registry.register("repairs", "Writes that undid a change made by something else", self.repairs.clone());
        registry.register("reconcile_seconds", "Time for one pass over the routes", self.reconcile_seconds.clone());
        registry.register("probes", "Probes of a peer's pod CIDR, by outcome", self.probes.clone());
        if let Some(degraded) = self.pod_network_degraded.get() {
            let help = "Whether PodNetworkDegraded is True";
            registry.register("pod_network_degraded", help, ConstGauge::new(i64::from(degraded)));
        }
        if let Some(reason) = self.degraded_reason.get() {
            let help = "1, with the reason, while PodNetworkDegraded is True";
            registry.register("pod_network_degraded_reason", help, labelled_one("reason", reason));
        }
        let help = "Round trips from the stand-in pod to those of peers";
        registry.register("probe_round_trips", help, self.round_trips.clone());
        registry.register("probe_round_trips_lost", "Those of them that were lost", self.lost_round_trips.clone());
        let help = "How many more pods this Node's pod CIDR has room for";
        registry.register("free_pod_addresses", help, self.free_pod_addresses.clone());
        for (name, help, moment) in [
            ("heartbeat_age_seconds", "Time since the Lease was renewed", self.last_heartbeat.get()),
            ("metadata_age_seconds", "Time since cloud metadata was read", self.last_metadata.get()),
        ] {
            if let Some(moment) = moment {
                registry.register(name, help, ConstGauge::new(moment.elapsed().as_secs_f64()));
            }
        }
    }
}

fn labelled_one(name: &'static str, value: &'static str) -> Family<Label, Gauge> {
    let series = Family::<Label, Gauge>::default();
    series.get_or_create(&[(name, value)]).set(1);
    series
}
