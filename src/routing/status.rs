//! The state of each peer's range, kept so that a problem is logged once, and for the metrics.

use std::collections::BTreeMap;
use std::rc::Rc;

use ipnet::IpNet;

use super::path::Reason;
use super::transport::Path;
use crate::base::prefix_map::{EVERYWHERE, PrefixMap};
use crate::base::text::join;
use crate::health::{Health, Severity};
use crate::netlink::Route;
use crate::peers::Peer;
use crate::wireguard::PlaintextCause;
use crate::wireguard::peers::RouteStates;

const SUBJECT: &str = "peers' routes";
const ENCRYPTION: &str = "peers' encryption";
const HINT: &str = "`kube-node-agent routes` says which and why";

/// Those that have a route come first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum State {
    Direct,
    Tunnel,
    Encrypted,
    /// The cloud has the route, and this host needs none.
    Cloud,
    /// Its announcement cannot be read, and the route from before stays.
    Held,
    Waiting,
    Skipped,
    Conflict,
    Failed,
}

impl State {
    pub const ALL: [State; 9] = [
        State::Direct,
        State::Tunnel,
        State::Encrypted,
        State::Cloud,
        State::Held,
        State::Waiting,
        State::Skipped,
        State::Conflict,
        State::Failed,
    ];

    pub fn of(path: Path) -> State {
        match path {
            Path::Direct(_) => State::Direct,
            Path::Vxlan(_) => State::Tunnel,
            Path::Wireguard => State::Encrypted,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            State::Direct => "direct",
            State::Tunnel => "tunnel",
            State::Encrypted => "encrypted",
            State::Cloud => "cloud",
            State::Held => "held",
            State::Waiting => "waiting",
            State::Skipped => "skipped",
            State::Conflict => "conflict",
            State::Failed => "failed",
        }
    }
}

/// What a plan made of one claim.
#[derive(Clone, Debug, PartialEq)]
pub struct RouteVerdict {
    pub node: Rc<str>,
    pub pod_cidr: IpNet,
    pub state: State,
    pub wanted: Option<Route>,
    pub reason: Option<Reason>,
    /// Why it is not encrypted, if its claim is valid and this host encrypts.
    pub exposure: Option<PlaintextCause>,
}

pub struct Status {
    node: Rc<str>,
    pub state: State,
    /// Boxed, as it is large and few have one.
    pub reason: Option<Box<Reason>>,
    pub exposure: Option<PlaintextCause>,
}

#[derive(Default)]
pub struct Statuses {
    by_pod_cidr: PrefixMap<Status>,
    counts: BTreeMap<State, i64>,
    exposures: BTreeMap<Option<PlaintextCause>, i64>,
}

impl Statuses {
    /// The verdict's reason, if it is worth a log line and has not had one.
    pub fn unlogged_reason<'a>(&self, verdict: &'a RouteVerdict) -> Option<&'a Reason> {
        let known = self.by_pod_cidr.at(verdict.pod_cidr);
        let is_known =
            known.iter().any(|old| old.node == verdict.node && old.reason.as_deref() == verdict.reason.as_ref());
        if is_known || verdict.state == State::Waiting { None } else { verdict.reason.as_ref() }
    }

    pub fn replace(&mut self, region: IpNet, verdicts: Vec<RouteVerdict>) {
        for old in self.by_pod_cidr.take_within(region) {
            *self.counts.entry(old.state).or_default() -= 1;
            *self.exposures.entry(old.exposure).or_default() -= 1;
        }
        for RouteVerdict { node, pod_cidr, state, reason, exposure, .. } in verdicts {
            self.by_pod_cidr.insert(pod_cidr, Status { node, state, reason: reason.map(Box::new), exposure });
            *self.counts.entry(state).or_default() += 1;
            *self.exposures.entry(exposure).or_default() += 1;
        }
    }

    /// The Node that a range was last routed to.
    pub fn holder(&self, cidr: IpNet) -> Option<&str> {
        self.by_pod_cidr.at(cidr).iter().min_by_key(|status| status.state).map(|status| &*status.node)
    }

    pub fn get(&self, node: &str, cidr: IpNet) -> Option<&Status> {
        self.by_pod_cidr.at(cidr).iter().find(|status| *status.node == *node)
    }

    /// The Nodes that have a range in this region and state.
    pub fn nodes_in(&self, region: IpNet, state: State) -> impl Iterator<Item = &str> {
        let statuses = self.by_pod_cidr.within(region).map(|(_, status)| status);
        statuses.filter(move |status| status.state == state).map(|status| &*status.node)
    }

    /// The ranges whose routes the kernel has refused, each with its error.
    pub fn refusals(&self) -> Vec<(IpNet, String)> {
        let statuses = EVERYWHERE.into_iter().flat_map(|family| self.by_pod_cidr.within(family));
        let failed = statuses.filter(|(_, status)| status.state == State::Failed);
        failed.map(|(cidr, status)| (cidr, join(&status.reason, ""))).collect()
    }

    pub fn count(&self, state: State) -> i64 {
        self.counts.get(&state).copied().unwrap_or_default()
    }

    /// For a host that encrypts. Under `require` such peers are skipped, and reported as that.
    pub fn publish_exposures(&self, health: &Health, sends_in_plain: bool) {
        let count = |exposure: PlaintextCause| self.exposures.get(&Some(exposure)).copied().unwrap_or_default();
        for (exposure, label) in PlaintextCause::COUNTED {
            health.metrics.set_unencrypted_peers(label, count(exposure));
        }
        if sends_in_plain && PlaintextCause::COUNTED.into_iter().any(|(exposure, _)| count(exposure) > 0) {
            health.raise(ENCRYPTION, Severity::Warning, format!("the traffic to some peers is not encrypted; {HINT}"));
        } else {
            health.clear(ENCRYPTION);
        }
    }

    /// Whether a peer has `encrypt` on and offers a key, and its traffic is still not encrypted.
    pub fn has_failed_encryption(&self) -> bool {
        let causes = [PlaintextCause::AwaitsHandshake, PlaintextCause::HasOurKey];
        causes.into_iter().any(|cause| self.exposures.get(&Some(cause)).is_some_and(|count| *count > 0))
    }

    /// Waiting peers are reported only once this host is otherwise available.
    pub fn publish(&self, health: &Health, host_is_available: bool) {
        for state in State::ALL {
            health.metrics.set_peers(state.name(), self.count(state));
        }
        let any = |state: State| self.count(state) > 0;
        if any(State::Conflict) || any(State::Failed) || (host_is_available && any(State::Waiting)) {
            health.raise(SUBJECT, Severity::Unmet, format!("some peers' routes cannot be installed; {HINT}"));
        } else if any(State::Skipped) {
            health.raise(SUBJECT, Severity::Warning, format!("some peers are skipped; {HINT}"));
        } else if any(State::Held) {
            health.raise(SUBJECT, Severity::Warning, format!("some peers' announcements cannot be read; {HINT}"));
        } else if !any(State::Waiting) {
            health.clear(SUBJECT);
        }
    }
}

impl RouteStates for Statuses {
    fn is_claim_valid(&self, node: &Peer, cidr: IpNet) -> bool {
        self.get(&node.name, cidr).is_some_and(|status| !status.reason.as_deref().is_some_and(Reason::voids_claim))
    }

    fn is_held(&self, cidr: IpNet) -> bool {
        self.by_pod_cidr.at(cidr).iter().any(|status| status.state == State::Held)
    }

    fn awaits_handshake(&self, node: &Peer, cidr: IpNet) -> bool {
        self.get(&node.name, cidr).is_some_and(|status| status.exposure == Some(PlaintextCause::AwaitsHandshake))
    }
}
