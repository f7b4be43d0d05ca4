//! How far a watch has got, and how to tell that the server still has the same past. Pure.
//!
//! A server that was restored from a backup accepts a watch from a resource version that it has not reached, or has
//! since reached by other writes, and says nothing of what differs. So after a break the watch starts one change
//! early, and that change must come again. If none has come since the list, what the server holds is compared instead.

/// One change to a Node.
#[derive(Clone, Debug, PartialEq)]
pub struct Change {
    pub node: String,
    pub version: String,
}

/// The last change that was delivered, and the resource version from which a watch would bring it first.
#[derive(Clone, Debug, PartialEq)]
pub struct LastEvent {
    pub from: String,
    pub change: Change,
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

/// What speaks against going on from the position.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Interruption {
    None,
    /// A connection broke just now, and no request has failed.
    Connection,
    /// The server was away or silent, perhaps for long.
    Server,
}

/// How the next watch begins.
#[derive(Debug, PartialEq)]
pub enum Start {
    Continue {
        from: String,
    },
    Replay(LastEvent),
    /// Nothing has changed since the list. The server must have reached `from`, and still hold the list's objects.
    Compare {
        from: String,
        newest: Option<Change>,
    },
    /// Nothing has changed since the list, so only another list can settle the doubt.
    Unprovable {
        from: String,
    },
}

/// Resource versions of one kind of object are ordered as numbers. False for any that is none.
pub fn has_reached(version: &str, other: &str) -> bool {
    matches!((version.parse::<u128>(), other.parse::<u128>()), (Ok(version), Ok(other)) if version >= other)
}

impl Position {
    pub fn listed_at(version: String, newest: Option<Change>) -> Position {
        Position { reached: version, last_event: None, newest, interruption: Interruption::None }
    }

    pub fn start(&self) -> Start {
        let from = self.reached.clone();
        match (self.interruption, &self.last_event) {
            (Interruption::None, _) => Start::Continue { from },
            (_, Some(last_event)) => Start::Replay(last_event.clone()),
            (Interruption::Connection, None) => Start::Compare { from, newest: self.newest.clone() },
            (Interruption::Server, None) => Start::Unprovable { from },
        }
    }

    pub fn note_break(&mut self, interruption: Interruption) {
        self.interruption = self.interruption.max(interruption);
    }

    pub fn note_compared(&mut self) {
        self.interruption = Interruption::None;
    }

    pub fn note_replayed(&mut self, last_event: &LastEvent) {
        self.reached = last_event.change.version.clone();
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

impl Start {
    pub fn from(&self) -> &str {
        match self {
            Start::Continue { from }
            | Start::Compare { from, .. }
            | Start::Unprovable { from }
            | Start::Replay(LastEvent { from, .. }) => from,
        }
    }
}
