//! Holds back a write that is in doubt, that the server refuses or that another writer keeps undoing. Pure.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::Instant;

use super::change::Change;
use super::holders::Doubt;
use crate::api;
use crate::base::retry::{Backoff, jittered};

const CONTEST_WINDOW: Duration = Duration::from_secs(60);
/// A server error says nothing against the write, so it does not earn the long backoff of a refusal.
const AFTER_SERVER_ERROR: Duration = Duration::from_secs(5);
/// Each look costs a list of all Nodes.
const LONGEST_DOUBT: Duration = Duration::from_secs(30);
const WRITES_PER_WINDOW: u32 = 6;
const NEWS_PER_WINDOW: u32 = 2;

/// Why a change may not be written, and until when.
#[derive(Clone)]
pub struct Hold {
    pub message: String,
    pub until: Instant,
    /// Another Node has the value, or may have.
    pub is_doubt: bool,
}

struct Refusal {
    hold: Hold,
    is_server_error: bool,
}

struct History {
    change: Change,
    window_ends: Instant,
    writes_in_window: u32,
    /// The last, unless a write has succeeded since.
    refusal: Option<Refusal>,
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

    /// Says whether the write is news. One that a rival keeps undoing is not.
    pub fn note_written(&mut self, change: &Change, now: Instant) -> bool {
        let history = self.history_mut(change, now);
        if history.window_ends <= now {
            history.window_ends = now + CONTEST_WINDOW;
            history.writes_in_window = 0;
        }
        history.writes_in_window += 1;
        history.refusal = None;
        history.backoff.reset();
        history.writes_in_window <= NEWS_PER_WINDOW
    }

    pub fn note_refused(&mut self, change: &Change, error: &api::Error, node: &str, now: Instant) {
        let history = self.history_mut(change, now);
        let is_server_error = matches!(error, api::Error::Refused { code: 500.., .. });
        let mut delay = history.backoff.delay();
        if is_server_error {
            delay = delay.min(jittered(AFTER_SERVER_ERROR, 1.0));
        }
        let message = format!("cannot {change}: {}", error.advise(&remedy(change, node)));
        history.refusal =
            Some(Refusal { hold: Hold { message, until: now + delay, is_doubt: false }, is_server_error });
    }

    pub fn note_doubt(&mut self, doubt: Doubt, now: Instant) {
        let history = self.history_mut(&doubt.change, now);
        let until = now + history.backoff.delay().min(LONGEST_DOUBT);
        history.refusal =
            Some(Refusal { hold: Hold { message: doubt.message, until, is_doubt: true }, is_server_error: false });
    }

    pub fn hold(&self, change: &Change, now: Instant) -> Option<Hold> {
        let history = self.history(change)?;
        if let Some(refusal) = &history.refusal
            && now < refusal.hold.until
        {
            return Some(refusal.hold.clone());
        }
        if history.is_contested(now) {
            let message = format!(
                "another writer keeps overwriting the Node's {}, so the agent is backing off; \
                 `kubectl get node --show-managed-fields -o yaml` names it. Stop one of the two",
                change.field()
            );
            return Some(Hold { message, until: history.window_ends, is_doubt: false });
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
        self.refusal(change).is_some_and(|refusal| refusal.is_server_error)
    }

    fn refusal(&self, change: &Change) -> Option<&Refusal> {
        self.history(change)?.refusal.as_ref()
    }
}

/// For a change that we have no right to make.
fn remedy(change: &Change, node: &str) -> String {
    match change {
        Change::Label(key, Some(value)) => {
            format!("an administrator can run `kubectl label node {node} {key}={value}`")
        }
        Change::LiftTaint => "a node identity may not change taints. Give the agent its own identity from rbac.yaml, \
                              or let it create the Node with --register"
            .to_owned(),
        _ => "give the agent this Node's identity, or its own from rbac.yaml".to_owned(),
    }
}
