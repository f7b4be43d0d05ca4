//! How far a watch has got, and how to detect that etcd was restored from a backup meanwhile. Pure.
//!
//! After a restore the server accepts a watch from any resource version, with no error. So after a break the watch
//! starts one event early, and that event must come again. If none has come since the list, the server's objects are
//! compared with the list instead.

/// An object as one write left it.
#[derive(Clone, Debug, PartialEq)]
pub struct Change {
    pub name: String,
    pub version: String,
    /// Of its contents, which include the times of its writes. After a restore, clients repeat their lost writes, so
    /// the same object may well get the same version again.
    pub digest: u64,
}

/// The last change that was delivered, and the resource version from which a watch would bring it first.
#[derive(Debug)]
struct LastEvent {
    from: String,
    change: Change,
}

#[derive(Debug)]
pub struct Position {
    /// The resource version up to which everything has been delivered.
    reached: String,
    last_event: Option<LastEvent>,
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
    /// The first event must be this one.
    Replay(Change),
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
        Position { reached: version, last_event: None, newest, interruption: Interruption::None }
    }

    /// The resource version at which the next watch starts, and its check.
    pub fn start(&self) -> (String, Check) {
        let from = self.reached.clone();
        match (self.interruption, &self.last_event) {
            (Interruption::None, _) => (from, Check::None),
            (_, Some(last)) => (last.from.clone(), Check::Replay(last.change.clone())),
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

    pub fn note_replayed(&mut self, change: Change) {
        self.reached = change.version;
        self.interruption = Interruption::None;
    }

    pub fn note_change(&mut self, change: Change) {
        let from = std::mem::replace(&mut self.reached, change.version.clone());
        self.last_event = Some(LastEvent { from, change });
    }

    pub fn note_bookmark(&mut self, version: String) {
        self.reached = version;
    }
}
