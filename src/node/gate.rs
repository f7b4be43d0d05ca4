//! Holds back a write that the server refuses or that another writer keeps undoing. Pure.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::Instant;

use super::change::Change;
use crate::api;
use crate::base::retry::{Backoff, jittered};

const CONTEST_WINDOW: Duration = Duration::from_secs(60);
/// A server error says nothing against the write, so it does not earn the long backoff of a refusal.
const AFTER_SERVER_ERROR: Duration = Duration::from_secs(5);
const WRITES_PER_WINDOW: u32 = 6;

struct History {
    change: Change,
    window_ends: Instant,
    writes: u32,
    /// Why the server last refused it, and when it may be tried again.
    refusal: Option<(String, Instant)>,
    server_error: bool,
    backoff: Backoff,
}

/// Only a field's latest value has a history: a new one is tried at once.
#[derive(Default)]
pub struct Gate(BTreeMap<String, History>);

impl Gate {
    fn history(&mut self, change: &Change, now: Instant) -> &mut History {
        let fresh = || History {
            change: change.clone(),
            window_ends: now,
            writes: 0,
            refusal: None,
            server_error: false,
            backoff: Backoff::new(Duration::from_secs(1), Duration::from_secs(300)),
        };
        let history = self.0.entry(change.field()).or_insert_with(fresh);
        if history.change != *change {
            *history = fresh();
        }
        history
    }

    fn past(&self, change: &Change) -> Option<&History> {
        self.0.get(&change.field()).filter(|history| history.change == *change)
    }

    pub fn wrote(&mut self, change: &Change, now: Instant) {
        let history = self.history(change, now);
        if history.window_ends <= now {
            (history.window_ends, history.writes) = (now + CONTEST_WINDOW, 0);
        }
        history.writes += 1;
        history.refusal = None;
        history.backoff.reset();
    }

    pub fn refused(&mut self, change: &Change, error: &api::Error, node: &str, now: Instant) {
        let remedy = match change {
            _ if error.code() != Some(403) => String::new(),
            Change::Label(key, Some(value)) => {
                format!("; an administrator can run `kubectl label node {node} {key}={value}`")
            }
            Change::LiftTaint => {
                "; a node identity may not change taints. Give the agent its own identity from rbac.yaml, \
                                  or let it create the Node with --register"
                    .to_owned()
            }
            _ => "; give the agent this Node's identity, or its own from rbac.yaml".to_owned(),
        };
        let history = self.history(change, now);
        history.server_error = error.code() >= Some(500);
        let longest = if history.server_error { jittered(AFTER_SERVER_ERROR, 1.0) } else { Duration::MAX };
        history.refusal =
            Some((format!("cannot {change}: {error}{remedy}"), now + history.backoff.delay().min(longest)));
    }

    /// Why a change may not be written now, and until when.
    pub fn barrier(&self, change: &Change, now: Instant) -> Option<(String, Instant)> {
        let history = self.past(change)?;
        let contested = (history.writes >= WRITES_PER_WINDOW).then(|| {
            let why = format!(
                "another writer keeps overwriting the Node's {}, so the agent is backing off; \
                 `kubectl get node --show-managed-fields -o yaml` names it. Stop one of the two",
                change.field()
            );
            (why, history.window_ends)
        });
        history.refusal.clone().into_iter().chain(contested).find(|(_, until)| now < *until)
    }

    pub fn met_server_error(&self, change: &Change) -> bool {
        self.past(change).is_some_and(|history| history.refusal.is_some() && history.server_error)
    }

    pub fn was_refused(&self, change: &Change) -> bool {
        self.past(change).is_some_and(|history| history.refusal.is_some())
    }
}
