//! This host's pods and what cuts them off, found as the service finds it.

use std::collections::BTreeMap;

use crate::base::ip::Family;
use crate::cni::bridge_filter::BridgeFilter;
use crate::cni::plugins::Plugins;
use crate::config::NetworkConfig;
use crate::faults::{Findings, Observer, diagnose};
use crate::firewall::simulator::Firewall;
use crate::network::{Report, Underlay};

#[derive(Default)]
pub struct PodFacts {
    /// Absent if the pods cannot be read.
    pub count: Option<usize>,
    pub findings: Findings,
    pub bridge_filter: BTreeMap<Family, BridgeFilter>,
    pub plugins: Plugins,
    pub has_guard: Option<bool>,
    pub has_tunnel_filter: Option<bool>,
    pub underlays: Vec<Underlay>,
}

impl PodFacts {
    pub async fn observe(config: &NetworkConfig, report: &Report, firewall: Firewall) -> PodFacts {
        let facts = Observer::open().observe(config, report, firewall).await;
        PodFacts {
            count: facts.pods.attached.as_ref().map(Vec::len),
            findings: diagnose(config, report, &facts),
            bridge_filter: facts.bridge_filter,
            plugins: facts.plugins.unwrap_or_default(),
            has_guard: facts.has_guard,
            has_tunnel_filter: facts.has_tunnel_filter,
            underlays: report.underlays.clone(),
        }
    }
}
