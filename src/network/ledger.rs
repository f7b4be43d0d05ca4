//! Where each peer's range stands, kept so that a problem is logged once and the metrics add up.

use std::collections::BTreeMap;
use std::rc::Rc;

use ipnet::IpNet;

use super::net_map::NetMap;
use super::plan::{State, Verdict};
use crate::health::{Health, Severity};

const SUBJECT: &str = "peers' routes";
const HINT: &str = "`kube-node-agent routes` says which and why";
const LINES_AT_ONCE: usize = 50;

#[derive(PartialEq)]
struct Entry {
    node: Rc<str>,
    state: State,
    problem: Option<String>,
}

#[derive(Default)]
pub struct Ledger {
    entries: NetMap<Entry>,
    counts: BTreeMap<State, i64>,
}

impl Ledger {
    pub fn replace(&mut self, region: IpNet, verdicts: Vec<Verdict>, log: &mut Digest) {
        for Verdict { node, pod_cidr, state, problem, .. } in &verdicts {
            let known = |old: &Entry| old.node == *node && old.problem == *problem;
            if let Some(problem) = problem.as_ref().filter(|_| *state != State::Waiting)
                && !self.entries.at(*pod_cidr).iter().any(known)
            {
                log.warn(|| format!("Node {node}, pod CIDR {pod_cidr}: {problem}"));
            }
        }
        let old: Vec<(IpNet, State)> = self.entries.within(region).map(|(net, entry)| (net, entry.state)).collect();
        for (net, state) in old {
            self.entries.remove(net, |_| true);
            *self.counts.entry(state).or_default() -= 1;
        }
        for Verdict { node, pod_cidr, state, problem, .. } in verdicts {
            self.entries.insert(pod_cidr, Entry { node, state, problem });
            *self.counts.entry(state).or_default() += 1;
        }
    }

    /// The Node that a range was last routed to.
    pub fn holder(&self, cidr: IpNet) -> Option<&str> {
        self.entries.at(cidr).iter().min_by_key(|entry| entry.state).map(|entry| &*entry.node)
    }

    /// Peers that wait are news only once this host is otherwise `available`.
    pub fn publish(&self, health: &Health, available: bool) {
        let count = |state| self.counts.get(&state).copied().unwrap_or_default();
        State::ALL.into_iter().for_each(|state| health.metrics.set_peers(state.name(), count(state)));
        let unmet = count(State::Conflict) + count(State::Failed) > 0 || available && count(State::Waiting) > 0;
        match (unmet, count(State::Skipped) > 0) {
            (true, _) => {
                health.raise(SUBJECT, Severity::Unmet, format!("some peers' routes cannot be installed; {HINT}"))
            }
            (_, true) => health.raise(SUBJECT, Severity::Warning, format!("some peers are skipped; {HINT}")),
            _ => health.clear(SUBJECT),
        }
    }
}

/// Logs the first lines of one pass and counts the rest, so that a large cluster does not flood the journal.
#[derive(Default)]
pub struct Digest {
    changes: usize,
    problems: usize,
}

impl Digest {
    pub fn info(&mut self, line: impl FnOnce() -> String) {
        self.changes += 1;
        if self.changes <= LINES_AT_ONCE { tracing::info!("{}", line()) } else { tracing::debug!("{}", line()) }
    }

    fn warn(&mut self, line: impl FnOnce() -> String) {
        self.problems += 1;
        if self.problems <= LINES_AT_ONCE { tracing::warn!("{}", line()) } else { tracing::debug!("{}", line()) }
    }
}

impl Drop for Digest {
    fn drop(&mut self) {
        for (count, what) in [(self.changes, "route changes"), (self.problems, "peers with problems")] {
            if count > LINES_AT_ONCE {
                tracing::info!("and {} more {what}; `kube-node-agent routes` lists every peer", count - LINES_AT_ONCE);
            }
        }
    }
}
