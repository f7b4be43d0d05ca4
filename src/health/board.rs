//! What the agent is waiting for and what is wrong. Logs, systemd's status line, `/readyz` and `--once`
//! all read this one board, and a message is logged only when it changes.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::time::Duration;

use tokio::sync::watch;
use tokio::task;
use tokio::time::Instant;

use super::metrics::Metrics;

/// Far above every deadline, so that only a loop that is really stuck passes it.
const STUCK_AFTER: Duration = Duration::from_secs(120);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Severity {
    /// Stops the agent from doing part of its job.
    Fault,
    /// Expected to pass by itself.
    Waiting,
    /// Work under way, not worth a log line.
    Starting,
    /// An optional part cannot be set up. The rest works, so the agent is still ready.
    Unmet,
    /// Worth an operator's attention, and no more.
    Warning,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Concern {
    pub severity: Severity,
    pub message: String,
}

/// A pass of a loop that has started and not ended.
struct Pass {
    task: Option<task::Id>,
    last_progress: Instant,
}

#[derive(Default)]
pub struct Health {
    concerns: watch::Sender<BTreeMap<String, Concern>>,
    passes: RefCell<BTreeMap<&'static str, Pass>>,
    pub metrics: Metrics,
    silent: bool,
}

impl Health {
    /// A board that keeps nothing, for commands that report failures themselves.
    pub fn silent() -> Health {
        Health { silent: true, ..Health::default() }
    }

    pub fn raise(&self, subject: &str, severity: Severity, message: impl ToString) {
        let concern = Concern { severity, message: message.to_string() };
        self.concerns.send_if_modified(|concerns| {
            if self.silent || concerns.get(subject) == Some(&concern) {
                return false;
            }
            match severity {
                Severity::Fault => tracing::error!("{}", concern.message),
                Severity::Unmet | Severity::Warning => tracing::warn!("{}", concern.message),
                Severity::Waiting => tracing::info!("{}", concern.message),
                Severity::Starting => tracing::debug!("{}", concern.message),
            }
            concerns.insert(subject.to_owned(), concern);
            true
        });
    }

    pub fn clear(&self, subject: &str) {
        self.concerns.send_if_modified(|concerns| {
            let cleared = concerns.remove(subject);
            if let Some(Concern { severity: Severity::Fault | Severity::Unmet | Severity::Warning, .. }) = cleared {
                tracing::info!("{subject}: in order again");
            }
            cleared.is_some()
        });
    }

    /// As [`Health::clear`], for work that has ended without finding that all is in order.
    pub fn withdraw(&self, subject: &str) {
        self.concerns.send_if_modified(|concerns| concerns.remove(subject).is_some());
    }

    /// Raises an error, or clears the subject on success.
    pub fn track<T>(&self, subject: &str, severity: Severity, result: Result<T, impl ToString>) -> Option<T> {
        match &result {
            Ok(_) => self.clear(subject),
            Err(error) => self.raise(subject, severity, error.to_string()),
        }
        result.ok()
    }

    /// For tests and [`super::Readiness`] only: no decision may rest on what the board says.
    pub(crate) fn has(&self, subject: &str) -> bool {
        self.concerns.borrow().contains_key(subject)
    }

    pub fn subscribe(&self) -> watch::Receiver<BTreeMap<String, Concern>> {
        self.concerns.subscribe()
    }

    /// The most severe first.
    pub fn concerns(&self) -> Vec<Concern> {
        let mut concerns: Vec<Concern> = self.concerns.borrow().values().cloned().collect();
        concerns.sort_by_key(|concern| concern.severity);
        concerns
    }

    /// The concerns that keep the agent unready, the most severe first.
    pub fn obstacles(&self) -> Vec<Concern> {
        self.concerns().into_iter().filter(|concern| concern.severity < Severity::Unmet).collect()
    }

    /// Runs one pass of a loop. The watchdog counts it as stuck if it stops making progress.
    pub async fn supervised<T>(&self, name: &'static str, pass: impl Future<Output = T>) -> T {
        self.passes.borrow_mut().insert(name, Pass { task: task::try_id(), last_progress: Instant::now() });
        let outcome = pass.await;
        self.passes.borrow_mut().remove(name);
        outcome
    }

    /// Restarts the watchdog's timer for the calling task, so that a pass with many slow requests is not taken for
    /// stuck.
    pub fn note_progress(&self) {
        for pass in self.passes.borrow_mut().values_mut().filter(|pass| pass.task == task::try_id()) {
            pass.last_progress = Instant::now();
        }
    }

    pub fn stuck_loop(&self, now: Instant) -> Option<&'static str> {
        self.passes.borrow().iter().find(|(_, pass)| now - pass.last_progress > STUCK_AFTER).map(|(name, _)| *name)
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn only_a_pass_that_never_ends_counts_as_stuck() {
        let health = Health::default();
        let much_later = Instant::now() + STUCK_AFTER * 2;
        health.supervised("lease", async {}).now_or_never();
        assert_eq!(health.stuck_loop(much_later), None);
        health.supervised("node", std::future::pending::<()>()).now_or_never();
        assert_eq!(health.stuck_loop(Instant::now()), None);
        assert_eq!(health.stuck_loop(much_later), Some("node"));
    }
}
