//! Reads the host's firewall, and keeps the rules of `--accept-forwarding` in it.

use std::rc::Rc;

use super::plan::{self, Edit};
use crate::config::{AcceptForwarding, NetworkConfig};
use crate::firewall::simulator::Firewall;
use crate::health::{Health, Readiness, Severity};
use crate::network::Report;

/// One round adds rules and one removes those that they replace. Two more allow for a race with the table's owner.
const MAX_ROUNDS: usize = 4;

/// The host's firewall. Tests put a scripted one in its place.
pub trait Tables {
    async fn read(&mut self) -> Firewall;

    async fn apply(&mut self, edit: &Edit) -> Result<String, String>;

    /// Returns when the kernel tells of a change that matters.
    async fn changed(&mut self);
}

pub struct Openings {
    config: NetworkConfig,
    health: Rc<Health>,
    readiness: Readiness,
    /// Whether the last pass left all the rules in place.
    is_converged: bool,
    /// The last report and reading that called for no edit, so that they are not walked again.
    last_converged: Option<(Option<Report>, Firewall)>,
}

impl Openings {
    pub fn new(config: NetworkConfig, health: Rc<Health>) -> Openings {
        let readiness = Readiness::new(health.clone(), "the host's firewall");
        Openings { config, health, readiness, is_converged: false, last_converged: None }
    }

    /// Whether to read the firewall again without an event: legacy iptables sends none, and a failure is retried.
    pub fn must_poll(&self, firewall: &Firewall) -> bool {
        self.config.accept_forwarding.is_on() && (firewall.has_legacy_tables() || !self.is_converged)
    }

    /// Applies the edits that are due. Returns the firewall as they leave it, so that a fault that has just been
    /// repaired is not reported.
    pub async fn settle(&mut self, tables: &mut impl Tables, report: Option<Report>) -> Firewall {
        let setting = self.config.accept_forwarding;
        let mut firewall = tables.read().await;
        if self.last_converged.as_ref().is_some_and(|known| known.0 == report && known.1 == firewall) {
            return firewall;
        }
        self.last_converged = None;
        let requirements = match &report {
            Some(report) => plan::requirements(&self.config, report),
            None if setting == AcceptForwarding::Off => Vec::new(),
            None => return firewall,
        };
        let mut failure = None;
        for _ in 0..MAX_ROUNDS {
            let edits = plan::edits(&firewall, &requirements);
            if edits.is_empty() {
                failure = None;
                self.last_converged = Some((report.clone(), firewall.clone()));
                break;
            }
            failure = self.apply(tables, &edits).await;
            firewall = tables.read().await;
        }
        // A failure makes the agent unready only if the operator asked for the rules. Otherwise any drop is reported as
        // a fault.
        let is_asked_for = setting == AcceptForwarding::All;
        if is_asked_for {
            failure =
                failure.or(firewall.gaps.first().map(|gap| format!("cannot tell where its rules are needed: {gap}")));
        }
        self.is_converged = failure.is_none();
        match failure {
            None => self.readiness.clear(),
            Some(why) if setting == AcceptForwarding::Off => self.readiness.raise(Severity::Warning, why),
            Some(why) => {
                let severity = if is_asked_for { Severity::Fault } else { Severity::Warning };
                let remedy = "`kube-node-agent doctor` prints what to add by hand";
                self.readiness.raise(severity, format!("--accept-forwarding {why}; {remedy}"));
            }
        }
        firewall
    }

    /// Returns the first failure.
    async fn apply(&self, tables: &mut impl Tables, edits: &[Edit]) -> Option<String> {
        let mut failure = None;
        for edit in edits {
            match tables.apply(edit).await {
                Ok(done) => {
                    tracing::info!("{done}");
                    if self.is_converged {
                        self.health.metrics.repairs.inc();
                    }
                }
                Err(why) => failure = failure.or(Some(why)),
            }
        }
        failure
    }
}

#[cfg(test)]
mod tests;
