//! The result of one look at this host.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::detours::Detour;
use super::fault::{HostFault, Topic};
use crate::base::ip::Family;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Findings {
    /// These break pods' traffic, and make the Node's pod network degraded. The first cause comes first.
    pub faults: Vec<HostFault>,
    /// These may break some traffic or later pods, or may be intended.
    pub warnings: Vec<HostFault>,
    /// Missing things that the service has not yet tried to set up.
    pub pending: Vec<HostFault>,
    /// Each topic that applies to this host, and what there is to say of it if it has no fault.
    pub checked: BTreeMap<Topic, CheckResult>,
    /// No faults, but they may explain a probe that fails.
    pub suspect_rules: Vec<Detour>,
    /// This host does not answer echo requests to its pod range, so its silence says nothing of its pods.
    pub drops_probes: bool,
    /// The families in which this host's firewall drops its own probes, or the answers to them.
    pub cannot_probe: Vec<Family>,
    /// The largest MTU of a running pod, if that is more than new pods get.
    pub old_pod_mtu: Option<u32>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum CheckResult {
    /// With what was seen.
    Passed(String),
    /// With why it could not be judged.
    Unknown(String),
}

impl Findings {
    /// The faults, then the warnings.
    pub fn all(&self) -> impl Iterator<Item = &HostFault> {
        self.faults.iter().chain(&self.warnings)
    }

    pub fn retain(&mut self, keep: impl Fn(&HostFault) -> bool) {
        self.faults.retain(&keep);
        self.warnings.retain(&keep);
    }

    /// Adds the faults and the results of checks that probes have found.
    pub fn absorb(&mut self, probed: Findings) {
        self.faults.extend(probed.faults);
        self.checked.extend(probed.checked);
    }

    pub fn passed(&mut self, topic: Topic, seen: impl Into<String>) {
        self.checked.insert(topic, CheckResult::Passed(seen.into()));
    }

    pub fn unknown(&mut self, topic: Topic, why: impl Into<String>) {
        self.checked.insert(topic, CheckResult::Unknown(why.into()));
    }
}
