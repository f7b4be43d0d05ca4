//! The conditions that the agent reports. Their reasons are upstream's, which tools match on. Pure.

use std::collections::BTreeMap;
use std::time::Duration;

use k8s_openapi::api::core::v1::{Node, NodeCondition};
use tokio::time::Instant;

use crate::base::text::join;
use crate::cloud::Notice;
use crate::machine::resources::{Capacity, Resources};
use crate::peers;
use crate::probe::Diagnosis;

/// The controller's name in a Node's `managedFields`.
pub const CONTROLLER: &str = "kube-node-agent-controller";
/// The kubelet's default hard eviction thresholds.
pub const MEMORY_RESERVE: u64 = 100 << 20;
pub const DISK_RESERVE_DIVISOR: u64 = 10;
/// Also used for process IDs, for which the kubelet has no default.
const INODE_RESERVE_DIVISOR: u64 = 20;
/// The kubelet's pressure transition period.
const PRESSURE_TRANSITION_PERIOD: Duration = Duration::from_secs(300);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ConditionKind {
    Ready,
    MemoryPressure,
    DiskPressure,
    PidPressure,
    NetworkUnavailable,
    PodNetworkDegraded,
    InterruptionNotice,
}

impl ConditionKind {
    /// The condition's `type`.
    pub fn name(self) -> &'static str {
        match self {
            ConditionKind::Ready => "Ready",
            ConditionKind::MemoryPressure => "MemoryPressure",
            ConditionKind::DiskPressure => "DiskPressure",
            ConditionKind::PidPressure => "PIDPressure",
            ConditionKind::NetworkUnavailable => peers::NETWORK_UNAVAILABLE,
            ConditionKind::PodNetworkDegraded => peers::DEGRADED,
            ConditionKind::InterruptionNotice => "InterruptionNotice",
        }
    }

    /// Whether a kubelet would report it, if there were one.
    pub fn is_kubelets(self) -> bool {
        matches!(self, Self::Ready | Self::MemoryPressure | Self::DiskPressure | Self::PidPressure)
    }

    pub fn find(self, node: &Node) -> Option<&NodeCondition> {
        node.status.as_ref()?.conditions.as_ref()?.iter().find(|condition| condition.type_ == self.name())
    }

    /// The Node's condition, if `managedFields` shows that another program set its status or its message.
    pub fn set_by_another(self, node: &Node) -> Option<&NodeCondition> {
        self.set_by(node, |manager| manager != Some(env!("CARGO_PKG_NAME")))
    }

    fn set_by(self, node: &Node, is_manager: impl Fn(Option<&str>) -> bool) -> Option<&NodeCondition> {
        let key = format!(r#"k:{{"type":"{}"}}"#, self.name());
        let mut writers = node.metadata.managed_fields.iter().flatten().filter(|entry| {
            let fields = entry.fields_v1.as_ref();
            let owned = fields.map(|fields| &fields.0["f:status"]["f:conditions"][&key]);
            owned.is_some_and(|owned| owned.get("f:status").or(owned.get("f:message")).is_some())
        });
        self.find(node).filter(|_| writers.any(|entry| is_manager(entry.manager.as_deref())))
    }
}

pub fn has_cloud_routes(node: &Node) -> bool {
    let condition = ConditionKind::NetworkUnavailable.set_by(node, |manager| manager == Some(CONTROLLER));
    condition.is_some_and(|it| it.status == "False")
}

#[derive(Clone, Debug, PartialEq)]
pub struct Condition {
    pub kind: ConditionKind,
    /// The condition's status. `None` is Unknown.
    pub holds: Option<bool>,
    pub reason: &'static str,
    pub message: String,
}

impl Condition {
    pub fn new(kind: ConditionKind, holds: bool, reason: &'static str, message: impl Into<String>) -> Condition {
        Condition { kind, holds: Some(holds), reason, message: message.into() }
    }

    pub fn status(&self) -> &'static str {
        match self.holds {
            Some(true) => "True",
            Some(false) => "False",
            None => "Unknown",
        }
    }

    pub fn is_unhealthy(&self) -> bool {
        self.holds == Some(self.kind != ConditionKind::Ready)
    }

    pub fn is_on(&self, node: &Node) -> bool {
        self.kind.find(node).is_some_and(|found| {
            found.status == self.status()
                && found.reason.as_deref() == Some(self.reason)
                && found.message.as_deref() == Some(&self.message)
        })
    }
}

/// When each kind of pressure was last seen.
#[derive(Default)]
pub struct Pressure(BTreeMap<ConditionKind, Instant>);

impl Pressure {
    /// The three pressure conditions and Ready. One whose reading failed is left as it is.
    pub fn conditions(&mut self, resources: &Resources, now: Instant) -> Vec<Condition> {
        let mut conditions = Vec::new();
        if let Some(memory) = resources.memory {
            let is_low = memory.free < MEMORY_RESERVE;
            conditions.push(memory_pressure(self.holds(ConditionKind::MemoryPressure, is_low, now)));
        }
        if let Some(disk) = resources.disk {
            let few_inodes = resources.inodes.is_some_and(|inodes| is_below(inodes, INODE_RESERVE_DIVISOR));
            let is_low = is_below(disk, DISK_RESERVE_DIVISOR) || few_inodes;
            conditions.push(disk_pressure(self.holds(ConditionKind::DiskPressure, is_low, now)));
        }
        if let Some(pids) = resources.pids {
            let is_low = is_below(pids, INODE_RESERVE_DIVISOR);
            conditions.push(pid_pressure(self.holds(ConditionKind::PidPressure, is_low, now)));
        }
        conditions.push(ready(resources));
        conditions
    }

    /// Pressure starts with one low reading, and ends after a transition period without one.
    fn holds(&mut self, kind: ConditionKind, is_low: bool, now: Instant) -> bool {
        if is_low {
            self.0.insert(kind, now);
        }
        self.0.get(&kind).is_some_and(|seen| now - *seen < PRESSURE_TRANSITION_PERIOD)
    }
}

fn is_below(capacity: Capacity, reserve_divisor: u64) -> bool {
    capacity.free < capacity.total / reserve_divisor
}

fn memory_pressure(holds: bool) -> Condition {
    let kind = ConditionKind::MemoryPressure;
    if holds {
        Condition::new(kind, true, "KubeletHasInsufficientMemory", "less than 100Mi of memory is available")
    } else {
        Condition::new(kind, false, "KubeletHasSufficientMemory", "the host has sufficient memory available")
    }
}

fn disk_pressure(holds: bool) -> Condition {
    let kind = ConditionKind::DiskPressure;
    if holds {
        let message = "the state directory's disk has less than 10% of its space or 5% of its inodes free";
        Condition::new(kind, true, "KubeletHasDiskPressure", message)
    } else {
        Condition::new(kind, false, "KubeletHasNoDiskPressure", "the host has no disk pressure")
    }
}

fn pid_pressure(holds: bool) -> Condition {
    let kind = ConditionKind::PidPressure;
    if holds {
        Condition::new(kind, true, "KubeletHasInsufficientPID", "less than 5% of process IDs are free")
    } else {
        Condition::new(kind, false, "KubeletHasSufficientPID", "the host has sufficient PID available")
    }
}

fn ready(resources: &Resources) -> Condition {
    let kind = ConditionKind::Ready;
    if resources.cpus.is_some() && resources.memory.is_some() {
        Condition::new(kind, true, "KubeletReady", "kube-node-agent is posting ready status")
    } else {
        Condition::new(kind, false, "KubeletNotReady", "the host's memory or CPU count cannot be read")
    }
}

pub fn degraded(diagnosis: &Diagnosis) -> Condition {
    let holds = diagnosis.verdict.is_degraded();
    let kind = ConditionKind::PodNetworkDegraded;
    Condition { kind, holds, reason: diagnosis.reason, message: diagnosis.message.clone() }
}

pub fn interruption(notices: &[Notice]) -> Condition {
    let kind = ConditionKind::InterruptionNotice;
    match notices.first() {
        Some(first) => Condition::new(kind, true, first.reason, join(notices.iter().map(|it| &it.message), "; ")),
        None => Condition::new(kind, false, "NoInterruptionNotice", "the cloud has announced no interruption"),
    }
}
