//! The controller's Prometheus metrics. The only label with values from the cluster is the pod range.

use std::cell::Cell;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::registry::Registry;

use super::metrics::Label;

type ByRange = Family<[(&'static str, String); 1], Gauge>;

#[derive(Default)]
pub struct ControllerMetrics {
    /// Absent in an agent.
    pub leads: Cell<Option<bool>>,
    blocks: ByRange,
    used_blocks: ByRange,
    spare_blocks: ByRange,
    pub waiting_nodes: Cell<Option<usize>>,
    cloud_requests: Family<Label, Counter>,
    routed_nodes: Family<Label, Gauge>,
    machines: Family<Label, Gauge>,
}

fn gauge(count: impl TryInto<i64>) -> i64 {
    count.try_into().unwrap_or(i64::MAX)
}

impl ControllerMetrics {
    pub fn set_range(&self, range: &str, blocks: u64, used: u64, spare: u64) {
        for (series, count) in [(&self.blocks, blocks), (&self.used_blocks, used), (&self.spare_blocks, spare)] {
            series.get_or_create(&[("range", range.to_owned())]).set(gauge(count));
        }
    }

    pub fn clear_ranges(&self) {
        [&self.blocks, &self.used_blocks, &self.spare_blocks].into_iter().for_each(ByRange::clear);
        self.waiting_nodes.set(None);
    }

    pub fn count_cloud_request(&self, outcome: &'static str) {
        self.cloud_requests.get_or_create(&[("outcome", outcome)]).inc();
    }

    pub fn set_routed_nodes(&self, state: &'static str, count: usize) {
        self.routed_nodes.get_or_create(&[("state", state)]).set(gauge(count));
    }

    pub fn set_machines(&self, state: &'static str, count: usize) {
        self.machines.get_or_create(&[("state", state)]).set(gauge(count));
    }

    pub fn clear_cloud(&self) {
        self.routed_nodes.clear();
        self.machines.clear();
    }

    pub(super) fn register(&self, registry: &mut Registry, leads: bool) {
        registry.register("controller_leads", "Whether this controller leads", ConstGauge::new(i64::from(leads)));
        registry.register("pod_range_blocks", "The blocks that a pod range has", self.blocks.clone());
        registry.register("pod_range_used_blocks", "Those of them that Nodes hold", self.used_blocks.clone());
        let help = "How many more Nodes of a pod range's kind can get a block, there or in another range";
        registry.register("pod_range_spare_blocks", help, self.spare_blocks.clone());
        if let Some(count) = self.waiting_nodes.get() {
            registry.register("nodes_without_pod_cidr", "Nodes that wait for a block", ConstGauge::new(gauge(count)));
        }
        registry.register("cloud_requests", "Requests to the cloud's API, by outcome", self.cloud_requests.clone());
        registry.register("cloud_routed_nodes", "Nodes by the state of their cloud routes", self.routed_nodes.clone());
        registry.register("cloud_machines", "Nodes by the state of their machine", self.machines.clone());
    }
}
