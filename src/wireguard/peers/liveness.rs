//! Which WireGuard peers answer, from the device's counters. Pure.
//!
//! A peer that gets data answers within 10 s, if only with an empty packet. Keepalives get no answer, so silence
//! alone means nothing.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::time::Duration;

use tokio::time::Instant;

use crate::base::key::PublicKey;
use crate::netlink::wireguard::{Handshake, Interface, PeerEntry};

/// The size of a handshake's first message. The keepalives between two readings add up to less.
const INITIATION_BYTES: u64 = 148;
/// The kernel repeats a handshake every 5 s.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(7);
/// The kernel waits 15 s on a silent session before it starts a handshake, and a peer sends a keepalive after 25 s.
const SESSION_TIMEOUT: Duration = Duration::from_secs(27);

#[derive(Default)]
pub struct Liveness(BTreeMap<PublicKey, History>);

#[derive(Clone, Copy, Default)]
struct History {
    bytes_received: u64,
    bytes_sent: u64,
    /// When the first unanswered packet was sent to it.
    unanswered_since: Option<Instant>,
    /// The same, for its present endpoint.
    tried_since: Option<Instant>,
    has_failed: bool,
    /// How many endpoints it was given since it last answered.
    tries: usize,
    /// Its endpoint, if that was last seen to be one that its Node published.
    published: Option<SocketAddr>,
}

impl Liveness {
    pub fn note_reading(&mut self, interface: &Interface, now: Instant) {
        self.0.retain(|key, _| interface.peers.contains_key(key));
        for (key, entry) in &interface.peers {
            let unread =
                History { bytes_received: entry.bytes_received, bytes_sent: entry.bytes_sent, ..History::default() };
            self.0.entry(*key).or_insert(unread).note(entry, now);
        }
    }

    pub fn note_published(&mut self, key: PublicKey, endpoint: Option<SocketAddr>) {
        self.0.entry(key).or_default().published = endpoint;
    }

    pub fn note_new_endpoint(&mut self, key: PublicKey) {
        let history = self.0.entry(key).or_default();
        (history.tried_since, history.has_failed) = (None, false);
        history.tries += 1;
    }

    pub fn tries(&self, key: PublicKey) -> usize {
        self.0.get(&key).map_or(0, |history| history.tries)
    }

    /// Whether its present endpoint has been tried for long enough, with no answer.
    pub fn has_failed(&self, key: PublicKey) -> bool {
        self.0.get(&key).is_some_and(|history| history.has_failed)
    }

    pub fn was_published(&self, key: PublicKey, endpoint: SocketAddr) -> bool {
        self.0.get(&key).is_some_and(|history| history.published == Some(endpoint))
    }

    /// Whether an answer is overdue, at whichever endpoints.
    pub fn is_unanswered(&self, key: PublicKey, now: Instant) -> bool {
        let since = self.0.get(&key).and_then(|history| history.unanswered_since);
        since.is_some_and(|since| now - since >= SESSION_TIMEOUT)
    }
}

impl History {
    fn note(&mut self, entry: &PeerEntry, now: Instant) {
        let has_session = entry.handshake == Handshake::Recent;
        let has_answered = entry.bytes_received != self.bytes_received;
        // A packet for which there is no route is not counted as sent.
        let is_contacted = entry.bytes_sent.saturating_sub(self.bytes_sent) >= INITIATION_BYTES
            || (entry.keepalive != 0 && !has_session);
        (self.bytes_received, self.bytes_sent) = (entry.bytes_received, entry.bytes_sent);
        self.has_failed = false;
        if has_answered {
            (self.unanswered_since, self.tried_since, self.tries) = (None, None, 0);
        } else if is_contacted {
            let unanswered_for = now - *self.unanswered_since.get_or_insert(now);
            let tried_for = now - *self.tried_since.get_or_insert(now);
            // A step of the clock makes a session that works look expired.
            let is_new = entry.handshake == Handshake::Never;
            self.has_failed = tried_for >= HANDSHAKE_TIMEOUT && (is_new || unanswered_for >= SESSION_TIMEOUT);
        }
    }
}
