//! Whether a standalone Node is this machine's to write. Pure.
//!
//! A clone has all that its original has, down to the agent's memory, so no name or secret tells the two apart. Only
//! the Lease does: each renewal is conditional on the last, and whoever meets one that it did not send steps back.
//! Times of renewal are compared only for equality, so clocks need not agree.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use crate::base::store::Stored;

/// A live holder renews within 10.4 s, and tries again within 7 s of an outage's end.
const ONE_MISSED_RENEWAL: Duration = Duration::from_secs(13);
/// A holder that was seen alive keeps the Node through a restart or a quick reboot.
pub const LEASE_DURATION: Duration = Duration::from_secs(40);
/// The Lease is read after each renewal that got no answer, so few can be under way.
const UNANSWERED_KEPT: usize = 4;

/// A Lease's `renewTime`, in microseconds.
pub type Renewal = i64;

/// What a renewal must find on the server.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Version {
    #[default]
    Absent,
    Known(String),
    /// Anything, since we may not read the Lease.
    Unseen,
}

/// The Lease as the server showed it. The default is for one that does not exist.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Observation {
    pub version: Version,
    pub renewal: Option<Renewal>,
}

/// What the Node suggests, before the Lease has been watched.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum OwnerHint {
    /// This agent has just registered it, or the control plane has given its holder up.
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
    Unread,
    Holding,
    /// The last renewal may be our own, from before a crash or a reboot.
    Unsure,
    /// The last renewal is another's, who may be gone.
    Displaced,
    /// Another was seen to renew.
    Yielded,
}

pub struct LeaseState {
    phase: Phase,
    last: Observation,
    unanswered: Vec<Renewal>,
    /// Since when every look has shown the same renewal.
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

    pub fn version(&self) -> &Version {
        &self.last.version
    }

    pub fn observe(&mut self, found: Observation, hint: OwnerHint, now: Instant) {
        let is_news = found.renewal.is_some_and(|renewal| !self.known_renewals().contains(&renewal));
        self.phase = match self.phase {
            Phase::Unread => self.first_phase(&found),
            Phase::Holding if is_news => Phase::Displaced,
            Phase::Unsure | Phase::Displaced if is_news => Phase::Yielded,
            unchanged => unchanged,
        };
        self.last = found;
        if is_news || self.quiet_since.is_none() {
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
            // With nothing to compare it to, it speaks neither for us nor against.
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

    /// What keeps us from the server may keep the holder from it too, so that silence does not count.
    pub fn note_outage(&mut self) {
        self.quiet_since = None;
    }

    /// Takes the Lease unseen, unless there is already cause for doubt. Says whether it did.
    pub fn take_unseen(&mut self) -> bool {
        if !matches!(self.phase, Phase::Unread | Phase::Holding) {
            return false;
        }
        self.phase = Phase::Holding;
        self.last.version = Version::Unseen;
        true
    }

    /// To be called first, since a request may land without an answer.
    pub fn note_sending(&mut self, renewal: Renewal) {
        self.unanswered.insert(0, renewal);
        self.unanswered.truncate(UNANSWERED_KEPT);
    }

    pub fn note_renewed(&mut self, answer: Observation) {
        self.last = answer;
        self.unanswered.clear();
    }

    /// What the next start should know, if anything has been learnt.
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
        Observation { version: Version::Known("1".to_owned()), renewal: Some(renewal) }
    }

    #[test]
    fn the_first_look_settles_it_only_with_evidence() {
        for (parted_at, found, hint, expected) in [
            (None, renewed(1), Unknown, Unsure),
            (None, Observation::default(), Unknown, Unsure),
            (None, renewed(1), Restart, Holding),
            (None, renewed(1), Free, Holding),
            (Some(1), renewed(1), Unknown, Holding),
            (Some(1), renewed(2), Restart, Unsure),
            (Some(1), renewed(2), Free, Holding),
            (Some(1), Observation::default(), Restart, Holding),
        ] {
            let mut state = LeaseState::new(parted_at.map(|renewal| LastRenewals { renewals: vec![renewal] }));
            state.observe(found.clone(), hint, Instant::now());
            assert_eq!(state.phase(), expected, "{parted_at:?} {found:?} {hint:?}");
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
