//! Reports what is wrong with the Node: on the health board while it lasts, and in one Event.

use std::collections::BTreeMap;

use super::agent_info::Warning;
use super::change::{Problem, Stage};
use super::events::{Event, Queue};
use crate::health::{Health, Severity};

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub enum Topic {
    Addresses,
    NeedsOperator(Problem),
    HeldBack { field: String, stage: Stage },
    PossibleDuplicate { field: String },
}

impl Topic {
    fn health_subject(&self) -> Option<String> {
        match self {
            // The address task has put this one on the board already.
            Topic::Addresses => None,
            Topic::NeedsOperator(problem) => Some(problem.reason().to_owned()),
            Topic::HeldBack { field, .. } => Some(format!("the Node's {field}")),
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
    /// `None` until the first report.
    pub fn warnings(&self) -> Option<Vec<Warning>> {
        let warning = |(topic, message): (&Topic, &String)| match topic {
            // Warnings are written with the status, so one about that write would only cause another.
            Topic::HeldBack { stage: Stage::Status, .. } => None,
            // The server's refusal may read differently each time.
            Topic::HeldBack { field, .. } => {
                let message = format!("a change to the Node's {field} is held back; its Events say why");
                Some(Warning::new(topic.event_reason(), message))
            }
            _ => Some(Warning::new(topic.event_reason(), message)),
        };
        Some(self.reported.as_ref()?.iter().filter_map(warning).collect())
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
