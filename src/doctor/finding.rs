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
    /// The names under which `status` shows the faults that failed it.
    pub reasons: Vec<&'static str>,
}

/// A fact, or why it could not be observed.
pub type Observed<T> = Result<T, String>;

#[derive(Debug, PartialEq)]
pub enum Finding {
    Pass(String),
    Fail { detail: String, remedy: String, reasons: Vec<&'static str> },
    Skip(String),
}

pub fn pass(detail: impl Into<String>) -> Finding {
    Finding::Pass(detail.into())
}

pub fn fail(detail: impl Into<String>, remedy: impl Into<String>) -> Finding {
    Finding::Fail { detail: detail.into(), remedy: remedy.into(), reasons: Vec::new() }
}

pub fn skip(reason: impl Into<String>) -> Finding {
    Finding::Skip(reason.into())
}

/// Judges a fact, or skips for the reason that it is missing.
pub fn given<T>(fact: &Observed<T>, judge: impl FnOnce(&T) -> Finding) -> Finding {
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
    pub fn because(mut self, found: impl IntoIterator<Item = &'static str>) -> Finding {
        if let Finding::Fail { reasons, .. } = &mut self {
            reasons.extend(found);
            reasons.dedup();
        }
        self
    }

    pub fn named(self, name: &'static str) -> Check {
        let (status, detail, remedy, reasons) = match self {
            Finding::Pass(detail) => (Status::Pass, detail, String::new(), Vec::new()),
            Finding::Fail { detail, remedy, reasons } => (Status::Fail, detail, remedy, reasons),
            Finding::Skip(why) => (Status::Skip, why, String::new(), Vec::new()),
        };
        Check { name, status, detail, remedy, reasons }
    }
}

#[derive(Default)]
pub struct List(pub Vec<Check>);

impl List {
    pub fn add(&mut self, name: &'static str, applies: bool, check: impl FnOnce() -> Finding) {
        if applies {
            self.0.push(check().named(name));
        }
    }
}
