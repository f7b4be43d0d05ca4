//! Defers a write that may duplicate another Node's value, that is refused, or that another writer keeps undoing. Pure.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::Instant;

use super::change::Change;
use super::duplicates::PossibleDuplicate;
use crate::api;
use crate::base::retry::{Backoff, jittered};

const CONTEST_WINDOW: Duration = Duration::from_secs(60);
/// A server error does not mean that the write is wrong, so it is retried sooner than a refusal.
const AFTER_SERVER_ERROR: Duration = Duration::from_secs(5);
/// Each check for a duplicate lists all Nodes.
const LONGEST_DUPLICATE_RECHECK: Duration = Duration::from_secs(30);
const WRITES_PER_WINDOW: u32 = 6;
const EVENTS_PER_WINDOW: u32 = 2;

/// Why a change may not be written, and until when.
#[derive(Clone)]
pub struct Deferral {
    pub message: String,
    pub until: Instant,
    pub cause: Cause,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Cause {
    Refused,
    ServerError,
    /// Another Node has the value, or that could not be checked.
    PossibleDuplicate,
    /// Another writer keeps undoing the write.
    Contested,
}

struct History {
    change: Change,
    window_ends: Instant,
    writes_in_window: u32,
    /// The last refusal, unless a write has succeeded since.
    refusal: Option<Deferral>,
    backoff: Backoff,
}

impl History {
    fn new(change: &Change, now: Instant) -> History {
        let backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(300));
        History { change: change.clone(), window_ends: now, writes_in_window: 0, refusal: None, backoff }
    }

    fn is_contested(&self, now: Instant) -> bool {
        self.writes_in_window >= WRITES_PER_WINDOW && now < self.window_ends
    }
}

/// Only a field's latest value has a history: a new one is tried at once.
#[derive(Default)]
pub struct HoldDown {
    by_field: BTreeMap<String, History>,
}

impl HoldDown {
    fn history(&self, change: &Change) -> Option<&History> {
        self.by_field.get(&change.field()).filter(|history| history.change == *change)
    }

    fn history_mut(&mut self, change: &Change, now: Instant) -> &mut History {
        let history = self.by_field.entry(change.field()).or_insert_with(|| History::new(change, now));
        if history.change != *change {
            *history = History::new(change, now);
        }
        history
    }

    /// Returns whether to send an Event for the write. One that another writer keeps undoing gets only the first few.
    pub fn note_written(&mut self, change: &Change, now: Instant) -> bool {
        let history = self.history_mut(change, now);
        if history.window_ends <= now {
            history.window_ends = now + CONTEST_WINDOW;
            history.writes_in_window = 0;
        }
        history.writes_in_window += 1;
        history.refusal = None;
        history.backoff.reset();
        history.writes_in_window <= EVENTS_PER_WINDOW
    }

    pub fn note_refused(&mut self, change: &Change, error: &api::Error, node: &str, now: Instant) {
        let history = self.history_mut(change, now);
        let (cause, delay) = match (error, history.backoff.delay()) {
            (api::Error::Refused { code: 500.., .. }, delay) => {
                (Cause::ServerError, delay.min(jittered(AFTER_SERVER_ERROR, 1.0)))
            }
            (_, delay) => (Cause::Refused, delay),
        };
        let message = format!("cannot {change}: {}", error.advise(&remedy(change, node)));
        history.refusal = Some(Deferral { message, until: now + delay, cause });
    }

    pub fn note_possible_duplicate(&mut self, PossibleDuplicate { change, message }: PossibleDuplicate, now: Instant) {
        let history = self.history_mut(&change, now);
        let until = now + history.backoff.delay().min(LONGEST_DUPLICATE_RECHECK);
        history.refusal = Some(Deferral { message, until, cause: Cause::PossibleDuplicate });
    }

    pub fn deferral(&self, change: &Change, now: Instant) -> Option<Deferral> {
        let history = self.history(change)?;
        if let Some(refusal) = history.refusal.as_ref().filter(|refusal| now < refusal.until) {
            return Some(refusal.clone());
        }
        if history.is_contested(now) {
            let message = format!(
                "another writer keeps overwriting the Node's {}, so the agent is backing off; \
                 `kubectl get node --show-managed-fields -o yaml` names it. Stop one of the two",
                change.field()
            );
            return Some(Deferral { message, until: history.window_ends, cause: Cause::Contested });
        }
        None
    }

    /// The changes that another writer keeps undoing.
    pub fn contested(&self, now: Instant) -> impl Iterator<Item = &Change> {
        self.by_field.values().filter(move |history| history.is_contested(now)).map(|history| &history.change)
    }

    pub fn was_refused(&self, change: &Change) -> bool {
        self.refusal(change).is_some()
    }

    pub fn met_server_error(&self, change: &Change) -> bool {
        self.refusal(change).is_some_and(|refusal| refusal.cause == Cause::ServerError)
    }

    fn refusal(&self, change: &Change) -> Option<&Deferral> {
        self.history(change)?.refusal.as_ref()
    }
}

/// For a change that we have no right to make.
fn remedy(change: &Change, node: &str) -> String {
    match change {
        Change::Label(key, Some(value)) => {
            format!("an administrator can run `kubectl label node {node} {key}={value}`")
        }
        Change::RemoveTaint if crate::base::pod::is_in_pod() => {
            "the DaemonSet's pod may not change taints. Run the kubelet without --cloud-provider=external, or install \
             the package"
                .to_owned()
        }
        Change::RemoveTaint => {
            "a node identity may not change taints. Give the agent its own identity from rbac.yaml, \
                              or let it create the Node with --register"
                .to_owned()
        }
        _ => "give the agent this Node's identity, or its own from rbac.yaml".to_owned(),
    }
}
