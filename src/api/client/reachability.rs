//! What past requests have shown of the server: whether it answers, and whether each side accepts the other's
//! credentials. Pure.

use std::time::Duration;

use tokio::time::Instant;

/// A server that is starting refuses everything until it has loaded its RBAC rules.
const STARTING: Duration = Duration::from_secs(5);

/// A run of 500s has ended after this long without one, which is longer than any pause before a retry.
const END_OF_SERVER_ERRORS: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Reachability {
    is_unreachable: bool,
    /// When the server first answered after it had been unreachable.
    came_back_at: Option<Instant>,
    /// Since when the server has refused our credentials, or we its certificate.
    rejected_since: Option<Instant>,
    last_server_error: Option<Instant>,
}

impl Reachability {
    pub fn note_unreachable(&mut self) {
        self.is_unreachable = true;
    }

    pub fn note_answer(&mut self, now: Instant) {
        if std::mem::take(&mut self.is_unreachable) {
            self.came_back_at = Some(now);
        }
    }

    pub fn note_rejected(&mut self, now: Instant) {
        self.rejected_since.get_or_insert(now);
    }

    pub fn note_accepted(&mut self) {
        self.rejected_since = None;
    }

    pub fn rejected_since(&self) -> Option<Instant> {
        self.rejected_since
    }

    /// Says whether this 500 begins a run of them.
    pub fn note_server_error(&mut self, now: Instant) -> bool {
        self.last_server_error.replace(now).is_none_or(|last| now - last >= END_OF_SERVER_ERRORS)
    }

    pub fn may_be_starting(&self, now: Instant) -> bool {
        !self.is_unreachable && self.came_back_at.is_some_and(|at| now - at < STARTING)
    }
}
