//! Reads the host's firewall, and keeps the rules of `--accept-forwarding` in it.

use std::rc::Rc;

use super::plan::{self, Edit};
use crate::config::{AcceptForwarding, NetworkConfig};
use crate::firewall::simulator::Firewall;
use crate::health::{Health, Readiness, Severity};
use crate::network::Report;

/// One to add rules and one to remove those that they replace, and as many for a race with a table's owner.
const MOST_ROUNDS: usize = 4;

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
    is_settled: bool,
    /// The last report and reading that called for no edit, so that they are not walked again.
    in_order: Option<(Option<Report>, Firewall)>,
}

impl Openings {
    pub fn new(config: NetworkConfig, health: Rc<Health>) -> Openings {
        let readiness = Readiness::new(health.clone(), "the host's firewall");
        Openings { config, health, readiness, is_settled: false, in_order: None }
    }

    /// Whether to read the firewall again without an event: legacy iptables sends none, and a failure is retried.
    pub fn must_poll(&self, firewall: &Firewall) -> bool {
        self.config.accept_forwarding.is_on() && (firewall.has_legacy_tables() || !self.is_settled)
    }

    /// Returns the firewall as the edits leave it, so that no fault is found that has just been mended.
    pub async fn settle(&mut self, tables: &mut impl Tables, report: Option<Report>) -> Firewall {
        let setting = self.config.accept_forwarding;
        let mut firewall = tables.read().await;
        if self.in_order.as_ref().is_some_and(|known| known.0 == report && known.1 == firewall) {
            return firewall;
        }
        self.in_order = None;
        let needs = match &report {
            Some(report) => plan::needs(&self.config, report),
            None if setting == AcceptForwarding::Off => Vec::new(),
            None => return firewall,
        };
        let mut failure = None;
        for _ in 0..MOST_ROUNDS {
            let edits = plan::edits(&firewall, &needs);
            if edits.is_empty() {
                failure = None;
                self.in_order = Some((report.clone(), firewall.clone()));
                break;
            }
            failure = self.apply(tables, &edits).await;
            firewall = tables.read().await;
        }
        // A failure costs readiness only where the operator has asked for the rules. Otherwise a drop shows as a fault.
        let is_asked_for = setting == AcceptForwarding::All;
        if is_asked_for {
            failure =
                failure.or(firewall.gaps.first().map(|gap| format!("cannot tell where its rules are needed: {gap}")));
        }
        self.is_settled = failure.is_none();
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
                    if self.is_settled {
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
