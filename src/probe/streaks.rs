//! Tells a path that is broken from a lost packet or a peer that restarts. Pure.

use std::rc::Rc;
use std::time::Duration;

use ipnet::IpNet;
use tokio::time::Instant;

use super::outcome::{Outcome, ProbeFailure, Probed};
use super::sample::MAX_SUSPECTS;
use crate::faults::HostFault;
use crate::peers::ProbeReason;

const MIN_ROUNDS: u32 = 3;
/// Longer than an agent takes to start after a boot, and than a Node's new address takes to reach its peers.
const GRACE: Duration = Duration::from_secs(15);
/// Lets a peer whose own firewall is the cause say so first.
const GRACE_FOR_CALLS: Duration = Duration::from_secs(25);
/// After the API server's restart, kube-proxy may wait this long before it asks for the Service's endpoints again.
const GRACE_FOR_SERVICES: Duration = Duration::from_secs(45);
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

/// The first to fail comes first. Dead agents come last, or a few of them would hide every broken path.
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
        self.0.sort_by_key(|it| (it.failure == ProbeFailure::StandInSilent, it.since, it.node.clone(), it.pod_cidr));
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

    /// Those that have failed often enough for a trace to be worth its cost.
    pub fn lasting(&self) -> impl Iterator<Item = &Streak> {
        self.0.iter().filter(|streak| streak.rounds >= MIN_ROUNDS)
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
        let grace = match failure.kind() {
            ProbeReason::PeerUnreachable | ProbeReason::AgentSilent => GRACE_FOR_SILENT_HOST,
            ProbeReason::PodTrafficFiltered | ProbeReason::PacketLoss => GRACE_FOR_CALLS,
            _ => GRACE,
        };
        let has_lasted = now - self.same_reason_since >= grace || now - self.since >= GRACE_FOR_SILENT_HOST + GRACE;
        if self.rounds >= MIN_ROUNDS && has_lasted {
            self.confirmed = true;
        }
    }
}

/// The faults that the stand-in's checks of its own Node have shown in every round since some moment.
#[derive(Default)]
pub struct OwnStreaks(Vec<OwnStreak>);

struct OwnStreak {
    fault: HostFault,
    since: Instant,
    rounds: u32,
    confirmed: bool,
}

impl OwnStreaks {
    pub fn note_round(&mut self, faults: Vec<HostFault>, started: Instant, now: Instant) {
        let extended = |fault: HostFault| {
            let known = self.0.iter().find(|streak| streak.fault == fault);
            let (since, rounds) = known.map_or((started, 1), |streak| (streak.since, streak.rounds + 1));
            let grace = if let HostFault::ServicesUnreachable(_) = fault { GRACE_FOR_SERVICES } else { GRACE };
            OwnStreak { fault, since, rounds, confirmed: rounds >= MIN_ROUNDS && now - since >= grace }
        };
        self.0 = faults.into_iter().map(extended).collect();
    }

    pub fn first_confirmed(&self) -> Option<&HostFault> {
        self.0.iter().find(|streak| streak.confirmed).map(|streak| &streak.fault)
    }

    pub fn lasting(&self) -> impl Iterator<Item = &HostFault> {
        self.0.iter().filter(|streak| streak.rounds >= MIN_ROUNDS).map(|streak| &streak.fault)
    }

    pub fn has_unconfirmed(&self) -> bool {
        self.0.iter().any(|streak| !streak.confirmed)
    }
}
