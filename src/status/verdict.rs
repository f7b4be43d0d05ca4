//! The most important finding about a Node. It is ok only if its agent is alive and reports that its probes pass.

use std::net::IpAddr;

use ipnet::IpNet;
use jiff::{SignedDuration, Timestamp};
use serde::Serialize;

use super::observed::{Condition, ConditionStatus, Observed, SILENT_AFTER};
use crate::base::ip::Family;
use crate::config::Encrypt;
use crate::peers::{FaultLocation, PROBES_PASS};

/// A heartbeat further in the future than this comes from a wrong clock, so its age is unknown.
const SKEW_ALLOWED: SignedDuration = SignedDuration::from_mins(2);

/// In the order of a report: each kind of problem may be an effect of those above it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rank {
    HostFault,
    NotReady,
    NeedsAgent,
    Silent,
    Path,
    PeersFault,
    Unchecked,
    Ok,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    Problem,
    Unchecked,
    Ok,
}

impl Rank {
    pub fn state(self) -> State {
        match self {
            Rank::HostFault | Rank::NotReady | Rank::NeedsAgent | Rank::Silent | Rank::Path | Rank::PeersFault => {
                State::Problem
            }
            Rank::Unchecked => State::Unchecked,
            Rank::Ok => State::Ok,
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Verdict {
    pub rank: Rank,
    pub reason: String,
    pub message: String,
}

impl Verdict {
    fn new(rank: Rank, reason: &str, message: impl Into<String>) -> Verdict {
        Verdict { rank, reason: reason.to_owned(), message: message.into() }
    }

    /// With the condition's own reason and message.
    fn quoting(rank: Rank, condition: &Condition) -> Verdict {
        let reason = if condition.reason.is_empty() { "NoReason" } else { &condition.reason };
        Verdict::new(rank, reason, &condition.message)
    }
}

/// `cluster` is every Node, this one included.
pub fn judge(node: &Observed, cluster: &[Observed], now: Timestamp) -> Verdict {
    // What a host or an agent said before it fell silent may no longer hold, so silence comes first.
    if let Some(verdict) = lost_host(node).or_else(|| silent_agent(node, now)) {
        return verdict;
    }
    let reported = node.degraded.as_ref().map(reported);
    if let Some(fault) = &reported
        && fault.rank == Rank::HostFault
    {
        return fault.clone();
    }
    // It comes after this host's fault, which may be why its stand-in does not answer.
    if let Some(verdict) = silent_stand_in(node, cluster, now) {
        return verdict;
    }
    // A kubelet is not Ready while its pod network is missing, so the network's faults come before that.
    let cut_off = network_unavailable(node).or_else(|| needs_encryption(node, cluster));
    if let Some(verdict) = cut_off.or_else(|| needs_agent(node, cluster)).or_else(|| not_ready(node)) {
        return verdict;
    }
    match reported {
        Some(verdict) if verdict.rank == Rank::Ok => invalid_heartbeat(node, now).unwrap_or(verdict),
        Some(verdict) => verdict,
        None => unreported(node),
    }
}

/// The node controller sets Ready to Unknown when the Node's Lease runs out.
fn lost_host(node: &Observed) -> Option<Verdict> {
    if !node.is_lost() {
        return None;
    }
    Some(if node.is_standalone() {
        let message = "its agent no longer renews the Node's Lease; check the host, and kube-node-agent on it";
        Verdict::new(Rank::Silent, "AgentSilent", message)
    } else {
        Verdict::new(Rank::NotReady, "NotReady", "its kubelet is silent; check the host, and the kubelet on it")
    })
}

fn silent_agent(node: &Observed, now: Timestamp) -> Option<Verdict> {
    if now.duration_since(node.last_heartbeat()?) <= SILENT_AFTER {
        return None;
    }
    let minutes = SILENT_AFTER.as_mins();
    let message = format!("no heartbeat for over {minutes} minutes; run `systemctl status kube-node-agent` there");
    Some(Verdict::new(Rank::Silent, "AgentSilent", message))
}

/// Peers notice within a minute that an agent has stopped, while its own heartbeat is five minutes apart.
fn silent_stand_in(node: &Observed, cluster: &[Observed], now: Timestamp) -> Option<Verdict> {
    let witnesses = |name: &String| -> Vec<&Observed> {
        let names_it = |other: &&Observed| other.agent.as_ref().is_some_and(|it| it.silent_peers.contains(name));
        let is_alive = |other: &&Observed| lost_host(other).is_none() && silent_agent(other, now).is_none();
        cluster.iter().filter(names_it).filter(is_alive).collect()
    };
    let against_it = witnesses(&node.name);
    // A Node whose own pods are cut off hears no peer, and more Nodes miss that one.
    let is_credible = |witness: &&&Observed| witnesses(&witness.name).len() <= against_it.len();
    let witness = against_it.iter().filter(|_| node.has_stand_in).find(is_credible)?;
    let message = format!(
        "its host answers Node {}, but its stand-in pod does not; run `systemctl status kube-node-agent` there, and \
         if that runs, `kube-node-agent doctor`",
        witness.name
    );
    Some(Verdict::new(Rank::Silent, "AgentSilent", message))
}

fn reported(degraded: &Condition) -> Verdict {
    let rank = match (degraded.status, degraded.reason.as_str()) {
        (ConditionStatus::True, reason) => match FaultLocation::of(reason) {
            FaultLocation::Host => Rank::HostFault,
            FaultLocation::Path => Rank::Path,
            FaultLocation::Peer => Rank::PeersFault,
        },
        (ConditionStatus::False, PROBES_PASS) => Rank::Ok,
        (ConditionStatus::False | ConditionStatus::Unknown, _) => Rank::Unchecked,
    };
    Verdict::quoting(rank, degraded)
}

fn network_unavailable(node: &Observed) -> Option<Verdict> {
    let condition = node.network_unavailable.as_ref().filter(|condition| condition.status == ConditionStatus::True)?;
    Some(Verdict::new(Rank::HostFault, "NetworkUnavailable", &condition.message))
}

fn needs_encryption(node: &Observed, cluster: &[Observed]) -> Option<Verdict> {
    if !node.encrypt?.is_off() {
        let message = "its agent has --encrypt, but WireGuard is not up; run `kube-node-agent doctor` there";
        return if node.has_key { None } else { Some(Verdict::new(Rank::HostFault, "CannotEncrypt", message)) };
    }
    node.pod_cidrs.first()?;
    let other = cluster.iter().find(|other| other.encrypt == Some(Encrypt::Require))?;
    let remedy = match &node.agent {
        None => "run kube-node-agent on it, with --encrypt",
        Some(_) => "give its agent --encrypt",
    };
    let message = format!("its pods are cut off from Node {}, which requires encryption; {remedy}", other.name);
    Some(Verdict::new(Rank::NeedsAgent, "EncryptionNeeded", message))
}

/// Pods on a Node with no agent, or with one that routes nothing, are reached only by direct routes.
fn needs_agent(node: &Observed, cluster: &[Observed]) -> Option<Verdict> {
    if node.announces {
        return None;
    }
    let remedy = match node.agent {
        Some(_) => "give its agent --cluster-cidr, and a --routing other than off",
        None => "run kube-node-agent on it",
    };
    for cidr in &node.pod_cidrs {
        let Some(address) = Family::of_net(*cidr).address_in(&node.addresses) else { continue };
        if let Some(other) = cluster.iter().find(|other| is_off_link(address, &other.prefixes)) {
            let message = format!(
                "its pods are out of reach from Node {}, since {address} is not on-link there and this Node offers no \
                 tunnel; {remedy}",
                other.name
            );
            return Some(Verdict::new(Rank::NeedsAgent, "AgentNeeded", message));
        }
    }
    None
}

/// An agent that announces no prefix in the address's family does not route that family.
fn is_off_link(address: IpAddr, prefixes: &[IpNet]) -> bool {
    let routes_family = prefixes.iter().any(|prefix| Family::of_net(*prefix) == Family::of(address));
    routes_family && !prefixes.iter().any(|prefix| prefix.contains(&address))
}

fn not_ready(node: &Observed) -> Option<Verdict> {
    match &node.ready {
        Some(ready) if ready.status == ConditionStatus::True => None,
        Some(ready) => Some(Verdict::new(Rank::NotReady, "NotReady", &ready.message)),
        None => Some(Verdict::new(Rank::NotReady, "NotReady", "it has never reported whether it is Ready")),
    }
}

fn invalid_heartbeat(node: &Observed, now: Timestamp) -> Option<Verdict> {
    match node.last_heartbeat() {
        Some(time) if time.duration_since(now) <= SKEW_ALLOWED => None,
        Some(_) => {
            Some(Verdict::new(Rank::Unchecked, "ClockAhead", "its last heartbeat is in the future; set its clock"))
        }
        None => Some(Verdict::new(Rank::Unchecked, "NoHeartbeat", "its report does not say when it was made")),
    }
}

fn unreported(node: &Observed) -> Verdict {
    let (reason, message) = match &node.agent {
        None => ("NoAgent", "no agent has reported from this Node"),
        Some(_) => ("NoReport", "its agent has no --cluster-cidr or no pod CIDR, or has only just started"),
    };
    Verdict::new(Rank::Unchecked, reason, message)
}
