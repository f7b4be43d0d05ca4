//! Why a request failed, sorted by what the caller should do about it.

use std::path::PathBuf;
use std::time::Duration;

/// No message quotes a file or a plugin's output, since those hold secrets.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum CredentialsError {
    /// The server was reached, and answered 401.
    #[error(
        "the API server rejects the credentials in {kubeconfig} (status 401); they may have expired, so replace them"
    )]
    Rejected { kubeconfig: PathBuf },
    /// This process may not read the kubeconfig, or a file that it names.
    #[error("{0}")]
    PermissionDenied(String),
    /// A file is missing, malformed or incomplete.
    #[error("{0}")]
    Unusable(String),
    #[error("the credentials in {kubeconfig} cannot be used: {why}")]
    PluginFailed { kubeconfig: PathBuf, why: String },
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Credentials(#[from] CredentialsError),
    #[error("cannot reach the API server at {server}: {cause}; check the network and the kubeconfig")]
    Unreachable { server: String, cause: String },
    #[error(
        "the API server at {server} took a request and gave no answer in {} s; it, etcd or an admission webhook may be \
         stalled, or the connection lost",
        deadline.as_secs()
    )]
    Unanswered { server: String, deadline: Duration },
    #[error("the API server is overloaded or starting (status {code})")]
    Unavailable { code: u16, retry_after: Option<Duration> },
    /// The server's own words, which for a 403 name the missing right.
    #[error("{message} (status {code})")]
    Refused { code: u16, message: String },
    #[error("the API server's reply cannot be read: {0}")]
    Garbled(String),
    #[error("the request was cancelled because the agent reconnected to the API server")]
    Interrupted,
}

impl Error {
    pub fn code(&self) -> Option<u16> {
        if let Error::Refused { code, .. } = self { Some(*code) } else { None }
    }

    /// Whether the failure is of the connection or the server, and not of this request. The client puts those on the
    /// health board, so callers need not.
    pub fn is_general(&self) -> bool {
        !matches!(self, Error::Refused { .. } | Error::Garbled(_))
    }

    /// Whether the server or the path to it failed. A new connection may reach another backend, and succeed.
    pub fn is_server_fault(&self) -> bool {
        matches!(
            self,
            Error::Unreachable { .. }
                | Error::Unanswered { .. }
                | Error::Unavailable { code: 500.., .. }
                | Error::Refused { code: 500.., .. }
        )
    }

    /// Whether the object is gone or has changed since it was read, so that the caller should read it again.
    pub fn is_stale_write(&self) -> bool {
        matches!(self, Error::Refused { code: 404 | 409, .. })
    }

    /// The error as text, with `remedy` if it is a missing right.
    pub fn advise(&self, remedy: &str) -> String {
        if self.code() == Some(403) { format!("{self}; {remedy}") } else { self.to_string() }
    }

    pub fn metric(&self) -> Option<&'static str> {
        match self {
            Error::Credentials(_) => Some("credentials"),
            Error::Unreachable { .. } | Error::Unanswered { .. } => Some("unreachable"),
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
