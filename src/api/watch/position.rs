//! How far a watch has got, and how to detect that etcd was restored from a backup meanwhile. Pure.
//!
//! After a restore the server accepts a watch from any resource version, with no error. So after a break the watch
//! starts a few events early, and those must come again. If none has come since the list, the server's objects are
//! compared with the list instead.

use std::collections::VecDeque;

/// One is not enough: clients repeat the writes that a restore undid, and one of those may get its old version again.
const REPLAYED_EVENTS: usize = 3;

/// An object as one write left it.
#[derive(Clone, Debug, PartialEq)]
pub struct Change {
    pub name: String,
    pub version: String,
    /// Of its contents. A Node's include the times of its writes, so a repeated write has another.
    pub digest: u64,
}

/// A change that was delivered, and the resource version from which a watch would bring it first.
#[derive(Debug)]
struct PastEvent {
    from: String,
    change: Change,
}

#[derive(Debug)]
pub struct Position {
    /// The resource version up to which everything has been delivered.
    reached: String,
    last_events: VecDeque<PastEvent>,
    /// Of the list's objects, the one that was written last.
    newest: Option<Change>,
    interruption: Interruption,
}

/// The worst break since the position was last checked.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Interruption {
    None,
    /// A connection broke just now, and no request has failed.
    Connection,
    /// The server was away or silent, perhaps for long.
    Server,
}

/// What must be checked before the events of a new watch are trusted.
#[derive(Debug, PartialEq)]
pub enum Check {
    None,
    /// The first events must be these.
    Replay(Vec<Change>),
    /// The server must still hold the list's objects, of which this was the newest.
    Compare(Option<Change>),
    /// Only a new list will do.
    Relist,
}

/// Resource versions of one kind of object are ordered as numbers. False if either is not a number.
pub fn has_reached(version: &str, other: &str) -> bool {
    matches!((version.parse::<u128>(), other.parse::<u128>()), (Ok(version), Ok(other)) if version >= other)
}

impl Position {
    pub fn listed_at(version: String, newest: Option<Change>) -> Position {
        Position { reached: version, last_events: VecDeque::new(), newest, interruption: Interruption::None }
    }

    /// The resource version at which the next watch starts, and its check.
    pub fn start(&self) -> (String, Check) {
        let from = self.reached.clone();
        match (self.interruption, self.last_events.front()) {
            (Interruption::None, _) => (from, Check::None),
            (_, Some(first)) => {
                (first.from.clone(), Check::Replay(self.last_events.iter().map(|it| it.change.clone()).collect()))
            }
            (Interruption::Connection, None) => (from, Check::Compare(self.newest.clone())),
            (Interruption::Server, None) => (from, Check::Relist),
        }
    }

    pub fn note_break(&mut self, interruption: Interruption) {
        self.interruption = self.interruption.max(interruption);
    }

    pub fn note_compared(&mut self) {
        self.interruption = Interruption::None;
    }

    pub fn note_replayed(&mut self) {
        if let Some(last) = self.last_events.back() {
            self.reached = last.change.version.clone();
        }
        self.interruption = Interruption::None;
    }

    pub fn note_change(&mut self, change: Change) {
        let from = std::mem::replace(&mut self.reached, change.version.clone());
        if self.last_events.len() == REPLAYED_EVENTS {
            self.last_events.pop_front();
        }
        self.last_events.push_back(PastEvent { from, change });
    }

    pub fn note_bookmark(&mut self, version: String) {
        self.reached = version;
    }
}
