//! A task's own entry on the health board.

use std::rc::Rc;

use super::board::{Health, Severity};

/// Each task makes one at its start, and the agent is not ready until the task has cleared it.
#[derive(Clone)]
pub struct Readiness {
    health: Rc<Health>,
    subject: &'static str,
}

impl Readiness {
    pub fn new(health: Rc<Health>, subject: &'static str) -> Readiness {
        health.raise(subject, Severity::Starting, format!("waiting for {subject}"));
        Readiness { health, subject }
    }

    pub fn raise(&self, severity: Severity, message: impl ToString) {
        self.health.raise(self.subject, severity, message);
    }

    pub fn clear(&self) {
        self.health.clear(self.subject);
    }

    /// Keeps the agent unready. An existing entry is more specific, so it is not replaced.
    pub fn hold_unready(&self, message: &str) {
        if !self.health.has(self.subject) {
            self.raise(Severity::Starting, message);
        }
    }

    /// Runs one pass of the task. The watchdog counts it as stuck if it stops making progress.
    pub async fn supervised<T>(&self, pass: impl Future<Output = T>) -> T {
        self.health.supervised(self.subject, pass).await
    }
}
