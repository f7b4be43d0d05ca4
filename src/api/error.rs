//! Why a request failed, sorted by what the caller should do about it.

use std::time::Duration;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Credentials(String),
    #[error("cannot reach the API server at {server}: {cause}; check the network and the kubeconfig")]
    Unreachable { server: String, cause: String },
    #[error("the API server is overloaded or starting (status {code})")]
    Unavailable { code: u16, retry_after: Option<Duration> },
    /// The server's own words, which for a 403 name the missing right.
    #[error("{message} (status {code})")]
    Refused { code: u16, message: String },
    #[error("the API server's reply cannot be read: {0}")]
    Garbled(String),
    #[error("the connection was replaced")]
    Interrupted,
}

impl Error {
    pub fn code(&self) -> Option<u16> {
        if let Error::Refused { code, .. } = self { Some(*code) } else { None }
    }

    /// Whether every request would fail alike. The client reports those once, so callers need not.
    pub fn is_general(&self) -> bool {
        !matches!(self, Error::Refused { .. } | Error::Garbled(_))
    }

    /// The error as text, with `remedy` if it is a missing right.
    pub fn advise(&self, remedy: &str) -> String {
        if self.code() == Some(403) { format!("{self}; {remedy}") } else { self.to_string() }
    }

    pub fn metric(&self) -> Option<&'static str> {
        match self {
            Error::Credentials(_) => Some("credentials"),
            Error::Unreachable { .. } => Some("unreachable"),
            Error::Unavailable { .. } => Some("unavailable"),
            Error::Refused { code: 404 | 409, .. } | Error::Interrupted => None,
            Error::Refused { .. } => Some("refused"),
            Error::Garbled(_) => Some("garbled"),
        }
    }

    pub fn garbled(cause: impl ToString) -> Error {
        Error::Garbled(cause.to_string())
    }
}
