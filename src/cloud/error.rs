//! Why metadata gave no answer. No message quotes a reply, since replies carry tokens and user data.

use std::path::PathBuf;
use std::time::Duration;

use http::StatusCode;

const CHECK_SOURCE: &str = "check --cloud-provider and --metadata-url";

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Error {
    #[error("cannot fetch {url}: {cause}; {CHECK_SOURCE}, and that no firewall is in the way")]
    Unreachable { url: String, cause: String },
    #[error("{url} answered {status}; {}", remedy(*.status))]
    Refused { url: String, status: StatusCode, retry_after: Option<Duration> },
    #[error("the reply from {url} {fault}; {CHECK_SOURCE}, and that nothing intercepts the request")]
    Malformed { url: String, fault: String },
    #[error("in the metadata, {0}; {CHECK_SOURCE}")]
    Value(#[from] BadValue),
    #[error("the metadata lists no IP address; check that the instance has one of a family in --ip-family")]
    NoAddress,
    #[error("cannot use {}: {fault}; correct the file or {flag}", .path.display())]
    File { path: PathBuf, fault: String, flag: &'static str },
    #[error("cannot read this host's addresses, which complete the metadata: {0}; this usually passes")]
    LocalAddresses(String),
    #[error("{0}")]
    Setting(String),
}

impl Error {
    /// How long to wait before the next request, if the service throttled this one.
    pub fn retry_after(&self) -> Option<Duration> {
        match self {
            Error::Refused { retry_after, .. } => *retry_after,
            _ => None,
        }
    }
}

fn remedy(status: StatusCode) -> &'static str {
    match status.as_u16() {
        300..=399 => "redirects are never followed, so point --metadata-url at the service itself",
        401 | 403 => "check --cloud-provider, and that the metadata service is enabled for this instance",
        429 => "if this lasts, look for other programs on this host that poll the metadata service",
        410 | 500..=599 => "the fault is the service's and usually passes; if it lasts, ask the cloud's operator",
        _ => CHECK_SOURCE,
    }
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{field} is not {expected}")]
pub struct BadValue {
    field: String,
    expected: &'static str,
}

impl BadValue {
    pub(super) fn new(field: impl Into<String>, expected: &'static str) -> BadValue {
        BadValue { field: field.into(), expected }
    }
}

pub(super) fn require(holds: bool, field: &str, expected: &'static str) -> Result<(), BadValue> {
    if holds { Ok(()) } else { Err(BadValue::new(field, expected)) }
}
