//! Failures, with the codes of the CNI specification.

use std::fmt::Display;

use serde_json::{Value, json};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Code {
    IncompatibleVersion = 1,
    UnknownContainer = 3,
    InvalidVariable = 4,
    Io = 5,
    Undecodable = 6,
    InvalidConfig = 7,
    TryAgainLater = 11,
    NotAvailable = 50,
    // The codes from 100 are each plugin's own.
    RangeFull = 100,
    InterfaceExists = 101,
    CheckFailed = 102,
}

impl Code {
    pub fn with(self, message: impl Into<String>) -> Error {
        Error { code: self, message: message.into() }
    }
}

#[derive(Debug)]
pub struct Error {
    pub code: Code,
    pub message: String,
}

impl Error {
    /// For a failure of the kernel or the disk. `task` follows "cannot".
    pub fn during<E: Display>(task: &str) -> impl Fn(E) -> Error + Copy {
        move |error| Code::Io.with(format!("cannot {task}: {error}"))
    }

    pub fn to_json(&self) -> Value {
        json!({"code": self.code as u32, "msg": self.message})
    }
}
