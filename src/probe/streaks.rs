//! Tells a path that is broken from a lost packet or a peer that restarts. Pure.

use std::rc::Rc;
use std::time::Duration;

use ipnet::IpNet;
use tokio::time::Instant;

use super::outcome::{Outcome, ProbeFailure, Probed};
use super::sample::MAX_SUSPECTS;

const MIN_ROUNDS: u32 = 3;
/// Longer than an agent takes to start after a boot, and than a Node's new address takes to reach its peers.
const GRACE: Duration = Duration::from_secs(15);
/// A host that is down stays Ready for 40 to 55 s. This is the longest wait that still reports within a minute.
const GRACE_FOR_SILENT_HOST: Duration = Duration::from_secs(45);

/// One pod CIDR that has failed every round since some moment.
pub struct Streak {
    pub node: Rc<str>,
    pub pod_cidr: Option<IpNet>,
    /// The latest.
    pub failure: ProbeFailure,
    since: Instant,
    /// Since when it has failed for the latest reason.
    same_reason_since: Instant,
    rounds: u32,
    pub confirmed: bool,
}

/// The first to fail comes first.
#[derive(Default)]
pub struct Streaks(Vec<Streak>);

impl Streaks {
    /// Whatever did not fail in this round, or was not in it, is forgotten.
    pub fn note_round(&mut self, round: &[Probed], started: Instant, now: Instant) {
        let mut previous = std::mem::take(&mut self.0);
        for Probed { node, pod_cidr, outcome, .. } in round {
            let Outcome::Failed(failure) = outcome else { continue };
            let known = previous.iter().position(|streak| streak.node == *node && streak.pod_cidr == *pod_cidr);
            let mut streak = match known {
                Some(position) => previous.remove(position),
                None => Streak::new(node.clone(), *pod_cidr, failure.clone(), started),
            };
            streak.extend(failure, started, now);
            self.0.push(streak);
        }
        self.0.sort_by(|a, b| (a.since, &a.node, a.pod_cidr).cmp(&(b.since, &b.node, b.pod_cidr)));
        // Only suspects are probed in every round. Other Nodes would come and go, and change the message each time.
        let suspects = self.suspects();
        self.0.retain(|streak| suspects.contains(&streak.node));
    }

    /// The Nodes that the next round must probe again.
    pub fn suspects(&self) -> Vec<Rc<str>> {
        let mut nodes: Vec<Rc<str>> = Vec::new();
        for streak in &self.0 {
            if nodes.len() < MAX_SUSPECTS && !nodes.contains(&streak.node) {
                nodes.push(streak.node.clone());
            }
        }
        nodes
    }

    pub fn confirmed(&self) -> impl Iterator<Item = &Streak> {
        self.0.iter().filter(|streak| streak.confirmed)
    }

    pub fn has_unconfirmed(&self) -> bool {
        self.0.iter().any(|streak| !streak.confirmed)
    }
}

impl Streak {
    fn new(node: Rc<str>, pod_cidr: Option<IpNet>, failure: ProbeFailure, since: Instant) -> Streak {
        Streak { node, pod_cidr, failure, since, same_reason_since: since, rounds: 0, confirmed: false }
    }

    fn extend(&mut self, failure: &ProbeFailure, started: Instant, now: Instant) {
        // A host that comes back from a reboot answers a little before its agent does.
        if failure.kind() != self.failure.kind() {
            self.same_reason_since = started;
        }
        self.failure = failure.clone();
        self.rounds += 1;
        let is_silent = matches!(failure.symptom(), ProbeFailure::HostSilent { .. } | ProbeFailure::NoEndpoint(_));
        let grace = if is_silent { GRACE_FOR_SILENT_HOST } else { GRACE };
        let has_lasted = now - self.same_reason_since >= grace || now - self.since >= GRACE_FOR_SILENT_HOST + GRACE;
        if self.rounds >= MIN_ROUNDS && has_lasted {
            self.confirmed = true;
        }
    }
}
