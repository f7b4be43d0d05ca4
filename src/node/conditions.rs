//! The conditions that the agent reports. Their reasons are upstream's, which tools match on. Pure.

use std::collections::BTreeMap;
use std::time::Duration;

use k8s_openapi::api::core::v1::{Node, NodeCondition};
use tokio::time::Instant;

use crate::cloud::Notice;
use crate::host::resources::{Resources, Supply};
use crate::network::Availability;

/// The kubelet's default hard eviction thresholds.
pub const MEMORY_RESERVE: u64 = 100 << 20;
pub const DISK_RESERVE_DIVISOR: u64 = 10;
/// Also used for process IDs, for which the kubelet has no default.
const INODE_RESERVE_DIVISOR: u64 = 20;
/// The kubelet's pressure transition period.
const CALM_BEFORE_CLEARING: Duration = Duration::from_secs(300);

pub const INTERRUPTION: &str = "InterruptionNotice";

#[derive(Clone, Debug, PartialEq)]
pub struct Condition {
    pub kind: &'static str,
    pub holds: bool,
    pub reason: &'static str,
    pub message: String,
}

impl Condition {
    fn new(kind: &'static str, holds: bool, reason: &'static str, message: impl Into<String>) -> Condition {
        Condition { kind, holds, reason, message: message.into() }
    }

    pub fn status(&self) -> &'static str {
        if self.holds { "True" } else { "False" }
    }

    pub fn is_bad_news(&self) -> bool {
        self.holds != (self.kind == "Ready")
    }

    pub fn is_on(&self, node: &Node) -> bool {
        find(node, self.kind).is_some_and(|found| {
            found.status == self.status()
                && found.reason.as_deref() == Some(self.reason)
                && found.message.as_deref() == Some(&self.message)
        })
    }
}

pub fn find<'a>(node: &'a Node, kind: &str) -> Option<&'a NodeCondition> {
    node.status.as_ref()?.conditions.as_ref()?.iter().find(|condition| condition.type_ == kind)
}

/// When each kind of pressure was last seen.
#[derive(Default)]
pub struct Pressure(BTreeMap<&'static str, Instant>);

impl Pressure {
    /// The three pressure conditions and Ready. One whose reading failed is left as it is.
    pub fn conditions(&mut self, resources: &Resources, now: Instant) -> Vec<Condition> {
        let below = |supply: Option<Supply>, divisor| supply.map(|supply| supply.free < supply.total / divisor);
        let inodes_low = below(resources.inodes, INODE_RESERVE_DIVISOR) == Some(true);
        let readings = [
            (
                "MemoryPressure",
                resources.memory.map(|memory| memory.free < MEMORY_RESERVE),
                ("KubeletHasInsufficientMemory", "less than 100Mi of memory is available"),
                ("KubeletHasSufficientMemory", "the host has sufficient memory available"),
            ),
            (
                "DiskPressure",
                below(resources.disk, DISK_RESERVE_DIVISOR).map(|low| low || inodes_low),
                (
                    "KubeletHasDiskPressure",
                    "the state directory's disk has less than 10% of its space or 5% of its inodes free",
                ),
                ("KubeletHasNoDiskPressure", "the host has no disk pressure"),
            ),
            (
                "PIDPressure",
                below(resources.pids, INODE_RESERVE_DIVISOR),
                ("KubeletHasInsufficientPID", "less than 5% of process IDs are free"),
                ("KubeletHasSufficientPID", "the host has sufficient PID available"),
            ),
        ];
        let mut conditions = Vec::new();
        for (kind, low, pressed, calm) in readings {
            let Some(low) = low else { continue };
            self.0.extend(low.then_some((kind, now)));
            let holds = self.0.get(kind).is_some_and(|seen| now - *seen < CALM_BEFORE_CLEARING);
            let (reason, message) = if holds { pressed } else { calm };
            conditions.push(Condition::new(kind, holds, reason, message));
        }
        conditions.push(match resources.cpus.and(resources.memory) {
            Some(_) => Condition::new("Ready", true, "KubeletReady", "kube-node-agent is posting ready status"),
            None => Condition::new("Ready", false, "KubeletNotReady", "the host's memory or CPU count cannot be read"),
        });
        conditions
    }
}

pub fn network(availability: &Availability) -> Option<Condition> {
    let kind = "NetworkUnavailable";
    match availability {
        Availability::Pending(_) => None,
        Availability::Available => {
            Some(Condition::new(kind, false, "RouteCreated", "kube-node-agent has installed pod routes"))
        }
        Availability::Fault(fault) => Some(Condition::new(kind, true, "NoRouteCreated", fault)),
    }
}

pub fn interruption(notices: &[Notice]) -> Condition {
    match notices.first() {
        Some(first) => Condition::new(
            INTERRUPTION,
            true,
            first.reason,
            crate::base::text::join(notices.iter().map(|n| &n.message), "; "),
        ),
        None => Condition::new(INTERRUPTION, false, "NoInterruptionNotice", "the cloud has announced no interruption"),
    }
}
