//! What this Node says of its pod network: the `PodNetworkDegraded` condition. Pure.
//!
//! No message holds a count or a time, so that an unchanged state is never written again.

use std::collections::BTreeSet;
use std::fmt::Display;

use super::outcome::{Probed, Skip};
use super::streaks::Streaks;
use crate::base::text::join;
use crate::config::{NetworkConfig, Routing};
use crate::faults::Findings;
use crate::network::{Availability, Awaited, Report, Synced};
use crate::peers::PROBES_PASS;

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
}

/// What can be said before any packet is sent.
#[derive(Debug, PartialEq)]
pub enum Precheck {
    Unknown,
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
        Diagnosis { verdict, reason, message: message.to_string() }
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
pub fn before_probing(config: &NetworkConfig, report: &Report, findings: Option<&Findings>) -> Precheck {
    if let Availability::Fault(fault) = &report.availability {
        return Precheck::Settled(Diagnosis::new(ProbeVerdict::Degraded, "RoutingFault", fault));
    }
    if let Some(fault) = findings.and_then(|findings| findings.faults.first()) {
        return Precheck::Settled(Diagnosis::new(ProbeVerdict::Degraded, fault.reason(), fault));
    }
    // A stored list does not say who is Ready now, and without a pod CIDR there is no address to send from.
    let lacks_pod_cidr = report.availability == Availability::Pending(Awaited::PodCidr);
    if report.synced != Synced::Everything || lacks_pod_cidr || findings.is_none() {
        Precheck::Unknown
    } else if config.routing == Routing::Off {
        Precheck::Settled(Diagnosis::not_routing())
    } else if config.probe_interval.is_zero() {
        Precheck::Settled(Diagnosis::probes_off())
    } else {
        Precheck::ToBeProbed
    }
}

/// `None` while a failure is unconfirmed, so that the condition stays as it is.
pub fn after_probing(round: &[Probed], streaks: &Streaks, findings: &Findings) -> Option<Diagnosis> {
    if let Some(degraded) = from_streaks(streaks) {
        Some(degraded)
    } else if streaks.has_unconfirmed() {
        None
    } else if !findings.cannot_probe.is_empty() {
        let message = format!("no peer is probed in {}: {}", join(&findings.cannot_probe, " or "), Skip::FilteredHere);
        Some(Diagnosis::new(ProbeVerdict::NotChecked, CANNOT_PROBE, message))
    } else if round.is_empty() {
        Some(Diagnosis::new(
            ProbeVerdict::Working,
            "NothingToProbe",
            "no fault is known, but no Ready peer can be probed",
        ))
    } else {
        Some(Diagnosis::new(ProbeVerdict::Working, PROBES_PASS, "probes of the sampled peers pass"))
    }
}

fn from_streaks(streaks: &Streaks) -> Option<Diagnosis> {
    let first = streaks.confirmed().min_by_key(|streak| streak.failure.kind().location())?;
    let mut message = format!("Node {}, pod CIDR {}: {}", first.node, join(first.pod_cidr, ""), first.failure);
    let others: BTreeSet<&str> =
        streaks.confirmed().filter(|streak| streak.node != first.node).map(|streak| &*streak.node).collect();
    if !others.is_empty() {
        message += &format!(". Probes of {} fail too; `kube-node-agent probe` lists all", join(others, " and "));
    }
    Some(Diagnosis::new(ProbeVerdict::Degraded, first.failure.reason(), message))
}
