//! Whether a standalone Node is this machine's to write. Pure.
//!
//! A cloned VM has its original's name, credentials and even memory, so only the Lease tells the two apart. Each
//! renewal is conditional on the Lease's resource version, and an agent that finds a renewal that it did not send stops
//! writing the Node. Renewal times are compared only for equality, so clocks need not agree.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use crate::base::store::Stored;

/// A live holder renews within 10.4 s, and tries again within 7 s of an outage's end.
const ONE_MISSED_RENEWAL: Duration = Duration::from_secs(13);
/// A holder that was seen alive keeps the Node through a restart or a quick reboot.
pub const LEASE_DURATION: Duration = Duration::from_secs(40);
/// How many unanswered renewals are remembered. The Lease is read after each, so few can still be in flight.
const UNANSWERED_KEPT: usize = 4;

/// A Lease's `renewTime`, in microseconds.
pub type Renewal = i64;

/// The Lease as the server showed it. The default is for one that does not exist.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Observation {
    /// Its resource version, on which the next renewal is conditional.
    pub version: Option<String>,
    pub renewal: Option<Renewal>,
}

/// What the Node object suggests about who owns it. A hint can spare the wait for a missed renewal.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum OwnerHint {
    /// This agent has just registered it, or the control plane has set its Ready condition to Unknown.
    Free,
    /// It has this boot's ID and this host's address.
    Restart,
    Unknown,
}

/// The renewals that were ours when the agent stopped. A Lease that still shows one has had no other holder since.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct LastRenewals {
    renewals: Vec<Renewal>,
}

impl Stored for LastRenewals {
    const FILE: &'static str = "lease.json";
    const VERSION: u32 = 1;
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Phase {
    /// The Lease has not been read yet.
    Unread,
    /// This agent renews the Lease.
    Holding,
    /// The last renewal may be our own, from before a crash or a reboot.
    Unsure,
    /// We held the Lease, and then found one renewal by another machine, which may be gone by now.
    Displaced,
    /// Another machine renewed the Lease while we watched it.
    Yielded,
}

pub struct LeaseState {
    phase: Phase,
    last: Observation,
    unanswered: Vec<Renewal>,
    /// Since when every read has shown the same renewal.
    quiet_since: Option<Instant>,
    last_renewals: Option<LastRenewals>,
}

impl LeaseState {
    pub fn new(last_renewals: Option<LastRenewals>) -> LeaseState {
        LeaseState {
            phase: Phase::Unread,
            last: Observation::default(),
            unanswered: Vec::new(),
            quiet_since: None,
            last_renewals,
        }
    }

    pub fn phase(&self) -> Phase {
        self.phase
    }

    pub fn version(&self) -> Option<&str> {
        self.last.version.as_deref()
    }

    pub fn observe(&mut self, found: Observation, hint: OwnerHint, now: Instant) {
        let is_foreign = found.renewal.is_some_and(|renewal| !self.known_renewals().contains(&renewal));
        self.phase = match self.phase {
            Phase::Unread => self.first_phase(&found),
            Phase::Holding if is_foreign => Phase::Displaced,
            Phase::Unsure | Phase::Displaced if is_foreign => Phase::Yielded,
            unchanged => unchanged,
        };
        self.last = found;
        if is_foreign || self.quiet_since.is_none() {
            self.quiet_since = Some(now);
        }
        let is_presumed_ours = match hint {
            OwnerHint::Free => self.phase == Phase::Unsure,
            OwnerHint::Restart => self.phase == Phase::Unsure && self.last_renewals.is_none(),
            OwnerHint::Unknown => false,
        };
        if is_presumed_ours || self.free_at().is_some_and(|free_at| free_at <= now) {
            self.phase = Phase::Holding;
        }
    }

    fn first_phase(&mut self, found: &Observation) -> Phase {
        let Some(renewal) = found.renewal else {
            // The Lease has no renewal to compare with the stored ones, so they are ignored.
            self.last_renewals = None;
            return Phase::Unsure;
        };
        let is_ours =
            self.last_renewals.as_ref().is_some_and(|last_renewals| last_renewals.renewals.contains(&renewal));
        if is_ours { Phase::Holding } else { Phase::Unsure }
    }

    fn known_renewals(&self) -> Vec<Renewal> {
        self.last.renewal.iter().chain(&self.unanswered).copied().collect()
    }

    /// When the Lease may be taken, if no one renews it first.
    pub fn free_at(&self) -> Option<Instant> {
        let wait = match self.phase {
            Phase::Unread | Phase::Holding => return None,
            Phase::Unsure | Phase::Displaced => ONE_MISSED_RENEWAL,
            Phase::Yielded => LEASE_DURATION,
        };
        Some(self.quiet_since? + wait)
    }

    /// Restarts the wait for a missed renewal: the outage may have kept the holder from renewing too.
    pub fn note_outage(&mut self) {
        self.quiet_since = None;
    }

    /// Call this before sending, since the server may store a renewal whose answer is lost.
    pub fn note_sending(&mut self, renewal: Renewal) {
        self.unanswered.insert(0, renewal);
        self.unanswered.truncate(UNANSWERED_KEPT);
    }

    pub fn note_renewed(&mut self, answer: Observation) {
        self.last = answer;
        self.unanswered.clear();
    }

    /// What to store on stopping. An empty list tells the next start that another machine had the Lease.
    pub fn last_renewals(&self) -> Option<LastRenewals> {
        match self.phase {
            Phase::Unread | Phase::Unsure => None,
            Phase::Holding => Some(LastRenewals { renewals: self.known_renewals() }),
            Phase::Displaced | Phase::Yielded => Some(LastRenewals::default()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::OwnerHint::*;
    use super::Phase::*;
    use super::*;

    fn renewed(renewal: Renewal) -> Observation {
        Observation { version: Some("1".to_owned()), renewal: Some(renewal) }
    }

    #[test]
    fn the_first_read_takes_the_lease_only_with_evidence() {
        for (stored, found, hint, expected) in [
            (None, renewed(1), Unknown, Unsure),
            (None, Observation::default(), Unknown, Unsure),
            (None, renewed(1), Restart, Holding),
            (None, renewed(1), Free, Holding),
            (Some(1), renewed(1), Unknown, Holding),
            (Some(1), renewed(2), Restart, Unsure),
            (Some(1), renewed(2), Free, Holding),
            (Some(1), Observation::default(), Restart, Holding),
        ] {
            let mut state = LeaseState::new(stored.map(|renewal| LastRenewals { renewals: vec![renewal] }));
            state.observe(found.clone(), hint, Instant::now());
            assert_eq!(state.phase(), expected, "{stored:?} {found:?} {hint:?}");
        }
    }

    #[test]
    fn only_renewals_that_were_seen_count_and_an_earlier_time_is_one_too() {
        let start = Instant::now();
        let mut state = LeaseState::new(None);
        for (seconds, renewal, hint, expected) in [
            (0, 900, Unknown, Unsure),
            (12, 900, Unknown, Unsure),
            (13, 900, Unknown, Holding),
            (20, 5, Restart, Displaced),
            (30, 4, Restart, Yielded),
            (69, 4, Free, Yielded),
            (70, 4, Unknown, Holding),
            (80, 3, Unknown, Displaced),
            (93, 3, Unknown, Holding),
        ] {
            state.observe(renewed(renewal), hint, start + Duration::from_secs(seconds));
            assert_eq!(state.phase(), expected, "at {seconds} s");
        }
    }

    #[test]
    fn a_renewal_whose_answer_was_lost_is_still_ours() {
        let mut state = LeaseState::new(None);
        state.observe(renewed(1), Free, Instant::now());
        state.note_sending(2);
        state.observe(renewed(2), Unknown, Instant::now());
        assert_eq!(state.phase(), Holding);
    }
}
