//! Reports what is wrong with the Node: on the health board while it lasts, and in one Event.

use std::collections::BTreeMap;

use super::agent_info::Warning;
use super::change::Problem;
use super::events::{Event, Queue};
use crate::health::{Health, Severity};

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub enum Topic {
    Addresses,
    NeedsOperator(Problem),
    HeldBack { field: String },
    PossibleDuplicate { field: String },
}

impl Topic {
    fn health_subject(&self) -> Option<String> {
        match self {
            // The address task has put this one on the board already.
            Topic::Addresses => None,
            Topic::NeedsOperator(problem) => Some(problem.reason().to_owned()),
            Topic::HeldBack { field } => Some(format!("the Node's {field}")),
            Topic::PossibleDuplicate { field } => Some(format!("the uniqueness of the Node's {field}")),
        }
    }

    fn event_reason(&self) -> &'static str {
        match self {
            Topic::Addresses => "AddressProblem",
            Topic::NeedsOperator(problem) => problem.reason(),
            Topic::HeldBack { .. } | Topic::PossibleDuplicate { .. } => "UpdateHeldBack",
        }
    }
}

/// The message for each topic.
pub type Problems = BTreeMap<Topic, String>;

#[derive(Default)]
pub struct Reporter {
    /// Absent until the first report.
    reported: Option<Problems>,
}

impl Reporter {
    pub fn warnings(&self) -> Option<Vec<Warning>> {
        let reported = self.reported.as_ref()?;
        Some(reported.iter().map(|(topic, message)| Warning::new(topic.event_reason(), message)).collect())
    }

    /// `problems` are all that there are now.
    pub fn report(&mut self, problems: Problems, health: &Health, events: &mut Queue) {
        let reported = self.reported.take().unwrap_or_default();
        for (topic, message) in &problems {
            if let Some(subject) = topic.health_subject() {
                let severity =
                    if matches!(topic, Topic::PossibleDuplicate { .. }) { Severity::Fault } else { Severity::Unmet };
                health.raise(&subject, severity, message);
            }
            if reported.get(topic) != Some(message) {
                events.push(Event::warning(topic.event_reason(), message));
            }
        }
        for topic in reported.keys() {
            if !problems.contains_key(topic)
                && let Some(subject) = topic.health_subject()
            {
                health.clear(&subject);
            }
        }
        self.reported = Some(problems);
    }
}
