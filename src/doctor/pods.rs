//! This host's pods and what cuts them off, found as the service finds it.

use crate::base::ip::Family;
use crate::config::NetworkConfig;
use crate::network::host::{Findings, Observe, Observer, diagnose};
use crate::network::{Report, Underlay};

#[derive(Default)]
pub struct PodFacts {
    /// Absent if the pods cannot be read.
    pub count: Option<usize>,
    pub findings: Findings,
    pub bridge_filtered: Vec<Family>,
    pub underlays: Vec<Underlay>,
}

impl PodFacts {
    pub async fn observe(config: &NetworkConfig, report: &Report) -> PodFacts {
        let facts = Observer::open().observe(config, report).await;
        PodFacts {
            count: facts.pods.attached.as_ref().map(Vec::len),
            findings: diagnose(config, report, &facts),
            bridge_filtered: facts.bridge_filtered,
            underlays: report.underlays.clone(),
        }
    }
}
