//! When an unchanged status is reported again. Pure.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Node;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use tokio::time::Instant;

use super::host_status::READ_INTERVAL;
use crate::base::retry::jittered;
use crate::node::conditions::ConditionKind;

/// The kubelet's period for reporting an unchanged status.
const REPORT_INTERVAL: Duration = Duration::from_secs(300);
/// Of `lastHeartbeatTime`. A report within this time of the last would not show.
const RESOLUTION: Duration = Duration::from_secs(1);

pub struct Heartbeat {
    /// The condition whose `lastHeartbeatTime` shows that a report was stored.
    condition: ConditionKind,
    due_at: Instant,
}

impl Heartbeat {
    pub fn new(condition: ConditionKind, now: Instant) -> Heartbeat {
        Heartbeat { condition, due_at: now + jittered(REPORT_INTERVAL / 2, 1.0) }
    }

    pub fn is_due(&self, now: Instant) -> bool {
        self.due_at <= now
    }

    pub fn due_at(&self) -> Instant {
        self.due_at
    }

    /// Brings the next report forward if the last one, from an earlier run, is already old.
    pub fn catch_up(&mut self, node: &Node, now: Instant, clock: Timestamp) {
        let Some(Time(last)) = self.last_time(node) else { return };
        let age = Duration::try_from(clock.duration_since(*last)).unwrap_or_default();
        self.due_at = self.due_at.min(now + REPORT_INTERVAL.saturating_sub(age));
    }

    /// The next report is due early enough that the reading which follows it still falls within the interval.
    pub fn note_report(&mut self, now: Instant) {
        self.due_at = now + REPORT_INTERVAL - jittered(READ_INTERVAL, 1.0);
    }

    /// Any write of the status counts as a report. If a restore of etcd has undone one, the next is due at once.
    pub fn note_update(&mut self, before: &Node, after: Option<&Node>, now: Instant) {
        match (self.last_time(before), after.and_then(|node| self.last_time(node))) {
            (Some(before), Some(after)) if after < before => self.due_at = now + RESOLUTION,
            (before, after) if after != before => self.note_report(now),
            _ => {}
        }
    }

    fn last_time<'a>(&self, node: &'a Node) -> Option<&'a Time> {
        self.condition.find(node)?.last_heartbeat_time.as_ref()
    }
}
