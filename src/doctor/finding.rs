//! What a check says.

use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Pass,
    Fail,
    Skip,
}

#[derive(Debug, Serialize)]
pub struct Check {
    pub name: &'static str,
    pub status: Status,
    pub detail: String,
    /// Shell commands, one a line. Empty unless the check failed.
    pub remedy: String,
}

/// A fact, or why it could not be observed.
pub type Seen<T> = Result<T, String>;

#[derive(Debug, PartialEq)]
pub enum Finding {
    Pass(String),
    Fail { detail: String, remedy: String },
    Skip(String),
}

pub fn pass(detail: impl Into<String>) -> Finding {
    Finding::Pass(detail.into())
}

pub fn fail(detail: impl Into<String>, remedy: impl Into<String>) -> Finding {
    Finding::Fail { detail: detail.into(), remedy: remedy.into() }
}

pub fn skip(reason: impl Into<String>) -> Finding {
    Finding::Skip(reason.into())
}

/// Judges a fact, or skips for the reason that it is missing.
pub fn given<T>(fact: &Seen<T>, judge: impl FnOnce(&T) -> Finding) -> Finding {
    fact.as_ref().map_or_else(skip, judge)
}

/// One failure from several, each a detail and its remedy.
pub fn failures(found: impl IntoIterator<Item = (String, String)>) -> Option<Finding> {
    let mut details = Vec::new();
    let mut commands = Vec::new();
    for (detail, remedy) in found {
        if !details.contains(&detail) {
            details.push(detail);
        }
        if !commands.contains(&remedy) {
            commands.push(remedy);
        }
    }
    if details.is_empty() {
        return None;
    }
    Some(fail(details.join("; "), commands.join("\n")))
}

impl Finding {
    pub fn named(self, name: &'static str) -> Check {
        let (status, detail, remedy) = match self {
            Finding::Pass(detail) => (Status::Pass, detail, String::new()),
            Finding::Fail { detail, remedy } => (Status::Fail, detail, remedy),
            Finding::Skip(reason) => (Status::Skip, reason, String::new()),
        };
        Check { name, status, detail, remedy }
    }
}
