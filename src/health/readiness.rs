//! A task's own line on the board.

use std::rc::Rc;

use super::board::{Health, Severity};

/// A task takes one when it is made, and the agent is not ready until the task has cleared it.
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

    /// Keeps the agent from being ready. A message that is there already says more, and stays.
    pub fn withhold(&self, message: &str) {
        if !self.health.has(self.subject) {
            self.raise(Severity::Starting, message);
        }
    }

    /// Runs one pass of the task under the eye of the watchdog.
    pub async fn supervised<T>(&self, pass: impl Future<Output = T>) -> T {
        self.health.supervised(self.subject, pass).await
    }
}
