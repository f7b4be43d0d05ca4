//! Confirms new faults with a second look, and posts them on the health board.

use std::collections::BTreeSet;
use std::rc::Rc;

use tokio::sync::watch;

use super::fault::{HostFault, Topic};
use super::findings::Findings;
use crate::base::publish;
use crate::base::text::join;
use crate::health::{Health, Severity};

pub struct Tracker {
    health: Rc<Health>,
    output: watch::Sender<Option<Findings>>,
    /// A look that found something new, which the next must find too.
    unconfirmed: Option<Findings>,
}

impl Tracker {
    pub fn new(health: Rc<Health>, output: watch::Sender<Option<Findings>>) -> Tracker {
        Tracker { health, output, unconfirmed: None }
    }

    pub fn awaits_second_look(&self) -> bool {
        self.unconfirmed.is_some()
    }

    pub fn note(&mut self, mut findings: Findings) {
        let posted = self.output.borrow().clone().unwrap_or_default();
        let is_among = |fault: &HostFault, known: &[HostFault]| known.iter().any(|it| it.reason() == fault.reason());
        let has_nothing_new = findings.faults.iter().all(|fault| is_among(fault, &posted.faults))
            && findings
                .warnings
                .iter()
                .all(|fault| is_among(fault, &posted.warnings) || is_among(fault, &posted.faults));
        match self.unconfirmed.take() {
            Some(first) => {
                findings.retain(|fault| {
                    first.all().any(|it| it == fault) || posted.all().any(|it| it.reason() == fault.reason())
                });
            }
            None if has_nothing_new => {}
            None => {
                self.unconfirmed = Some(findings);
                return;
            }
        }
        for topic in BTreeSet::from_iter(posted.all().chain(findings.all()).map(HostFault::topic)) {
            self.post(topic, &findings);
        }
        publish(&self.output, Some(findings));
    }

    fn post(&self, topic: Topic, findings: &Findings) {
        let subject = format!("the check {}", topic.name());
        let messages = join(findings.all().filter(|fault| fault.topic() == topic), ". Also, ");
        if messages.is_empty() {
            self.health.clear(&subject);
        } else if findings.faults.iter().any(|fault| fault.topic() == topic) {
            self.health.raise(&subject, Severity::Unmet, messages);
        } else {
            self.health.raise(&subject, Severity::Warning, messages);
        }
    }
}
