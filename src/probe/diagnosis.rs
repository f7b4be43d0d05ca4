//! What this Node says of its pod network: the `PodNetworkDegraded` condition. Pure.
//!
//! No message holds a count or a time, so that an unchanged state is never written again.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::rc::Rc;

use super::outcome::{ProbeFailure, Probed, Skip};
use super::streaks::{OwnStreaks, Streak, Streaks};
use crate::base::ip::Family;
use crate::base::text::join;
use crate::config::NetworkConfig;
use crate::faults::{Findings, HostFault};
use crate::network::{Availability, Awaited, Report, Synced};
use crate::peers::{PROBES_PASS, ProbeReason};
use crate::stand_in::Absence;

const CANNOT_PROBE: &str = "CannotProbe";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ProbeVerdict {
    Working,
    Degraded,
    NotChecked,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Diagnosis {
    pub verdict: ProbeVerdict,
    pub reason: &'static str,
    pub message: String,
    /// The peers whose hosts answer, and whose stand-ins have stopped doing so. `status` shows that for them.
    pub silent_peers: BTreeSet<Rc<str>>,
}

/// What can be said before any packet is sent.
#[derive(Debug, PartialEq)]
pub enum Precheck {
    Unknown,
    /// As `Unknown` at first, but a fault if it lasts.
    Waiting(Awaited),
    Settled(Diagnosis),
    ToBeProbed,
}

impl ProbeVerdict {
    /// `None` if that is not known.
    pub fn is_degraded(self) -> Option<bool> {
        match self {
            ProbeVerdict::Working => Some(false),
            ProbeVerdict::Degraded => Some(true),
            ProbeVerdict::NotChecked => None,
        }
    }
}

impl Diagnosis {
    fn new(verdict: ProbeVerdict, reason: &'static str, message: impl ToString) -> Diagnosis {
        Diagnosis { verdict, reason, message: message.to_string(), silent_peers: BTreeSet::new() }
    }

    fn of_fault(fault: &HostFault) -> Diagnosis {
        Diagnosis::new(ProbeVerdict::Degraded, fault.reason(), fault)
    }

    pub fn waited_in_vain(awaited: Awaited) -> Diagnosis {
        let reason = match awaited {
            Awaited::PeerList => "NoPeerList",
            Awaited::PodCidr => "NoPodCIDR",
            Awaited::FreePodCidr(_) => "RangeFull",
            Awaited::Address => ProbeReason::NoUplink.name(),
        };
        Diagnosis::new(ProbeVerdict::Degraded, reason, awaited)
    }

    pub fn not_routing() -> Diagnosis {
        Diagnosis::new(ProbeVerdict::NotChecked, "NotRouting", "the agent routes no pod traffic, so it probes none")
    }

    pub fn probes_off() -> Diagnosis {
        Diagnosis::new(ProbeVerdict::NotChecked, "ProbesOff", "no peer is probed, as --probe-interval is 0")
    }

    pub fn cannot_probe(why: impl Display) -> Diagnosis {
        Diagnosis::new(ProbeVerdict::NotChecked, CANNOT_PROBE, format!("no peer is probed: {why}"))
    }
}

/// A fault of this host comes first, since probes would only show its effects.
pub fn before_probing(
    config: &NetworkConfig,
    report: &Report,
    findings: Option<&Findings>,
    absence: Option<&Absence>,
) -> Precheck {
    if let Availability::Fault(fault) = &report.availability {
        return Precheck::Settled(Diagnosis::new(ProbeVerdict::Degraded, "RoutingFault", fault));
    }
    if let Some(fault) = findings.and_then(|findings| findings.faults.first()) {
        return Precheck::Settled(Diagnosis::of_fault(fault));
    }
    // A stored list does not say who is Ready now, and without a pod CIDR there is no address to send from.
    match report.availability {
        _ if !report.synced.has_own_node() || findings.is_none() => Precheck::Unknown,
        _ if report.synced != Synced::Everything || report.awaits_peers => Precheck::Waiting(Awaited::PeerList),
        Availability::Pending(full @ Awaited::FreePodCidr(_)) => Precheck::Settled(Diagnosis::waited_in_vain(full)),
        Availability::Pending(Awaited::PodCidr) => Precheck::Waiting(Awaited::PodCidr),
        // Only an address can still be missing for the set-up, as any other obstacle is a fault.
        Availability::Available if absence == Some(&Absence::NotSetUp) => Precheck::Waiting(Awaited::Address),
        _ if !report.local.knows_peers(config.routing) && (absence.is_some() || config.probe_interval.is_zero()) => {
            Precheck::Settled(Diagnosis::not_routing())
        }
        _ if config.probe_interval.is_zero() => Precheck::Settled(Diagnosis::probes_off()),
        _ => Precheck::ToBeProbed,
    }
}

/// All that the rounds of probes have shown.
#[derive(Default)]
pub struct History {
    pub peers: Streaks,
    pub own: OwnStreaks,
    /// What the last trace has found, for as long as something fails.
    pub drops: Vec<HostFault>,
}

impl History {
    pub fn has_unconfirmed(&self) -> bool {
        self.drops.is_empty() && (self.peers.has_unconfirmed() || self.own.has_unconfirmed())
    }
}

/// `None` while a failure is unconfirmed, so that the condition stays as it is.
pub fn after_probing(
    knows_peers: bool,
    round: &[Probed],
    history: &History,
    findings: &Findings,
    absence: Option<&Absence>,
) -> Option<Diagnosis> {
    if let Some(fault) = history.drops.first().or(history.own.first_confirmed()) {
        return Some(Diagnosis::of_fault(fault));
    }
    let (silent, broken): (Vec<&Streak>, Vec<&Streak>) =
        history.peers.confirmed().partition(|streak| streak.failure == ProbeFailure::StandInSilent);
    let diagnosis = match of_broken_paths(&broken) {
        Some(degraded) => degraded,
        None if history.has_unconfirmed() => return None,
        None => without_failure(knows_peers, round, findings, absence),
    };
    Some(Diagnosis { silent_peers: silent.iter().map(|streak| streak.node.clone()).collect(), ..diagnosis })
}

fn without_failure(knows_peers: bool, round: &[Probed], findings: &Findings, absence: Option<&Absence>) -> Diagnosis {
    let was_probed = |family: &&Family| round.iter().any(|it| it.pod_cidr.map(Family::of_net) == Some(**family));
    let filtered = join(findings.cannot_probe.iter().filter(|family| !was_probed(family)), " or ");
    let working = |reason: &'static str, message: &str| Diagnosis::new(ProbeVerdict::Working, reason, message);
    match absence {
        Some(Absence::Failed(why)) => Diagnosis::new(ProbeVerdict::NotChecked, CANNOT_PROBE, why),
        _ if !knows_peers => Diagnosis::not_routing(),
        _ if !filtered.is_empty() => {
            let message = format!("no peer is probed in {filtered}: {}", Skip::FilteredHere);
            Diagnosis::new(ProbeVerdict::NotChecked, CANNOT_PROBE, message)
        }
        _ if round.is_empty() => working("NothingToProbe", "no fault is known, but no Ready peer can be probed"),
        Some(absence) => working(PROBES_PASS, &format!("echoes to the sampled peers pass; {absence}")),
        None => working(PROBES_PASS, "the stand-in pod's checks and the probes of the sampled peers pass"),
    }
}

fn of_broken_paths(broken: &[&Streak]) -> Option<Diagnosis> {
    let first = broken.iter().min_by_key(|streak| streak.failure.kind().location())?;
    let mut message = format!("Node {}, pod CIDR {}: {}", first.node, join(first.pod_cidr, ""), first.failure);
    let others: BTreeSet<&str> = broken.iter().map(|streak| &*streak.node).filter(|it| **it != *first.node).collect();
    if !others.is_empty() {
        message += &format!(". Probes of {} fail too; `kube-node-agent probe` lists all", join(others, " and "));
    }
    Some(Diagnosis::new(ProbeVerdict::Degraded, first.failure.reason(), message))
}
