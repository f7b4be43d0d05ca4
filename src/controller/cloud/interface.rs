//! All that the controller asks of a cloud.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use ipnet::IpNet;

pub trait Cloud {
    /// The machine's ID, if the providerID is of this cloud and not of another region.
    fn machine_id<'a>(&self, provider_id: &'a str) -> Option<&'a str>;

    /// Those of the machines that the cloud lists, by ID. A reply is whole, or an error.
    async fn machines(&self, ids: &[&str]) -> Result<BTreeMap<String, Machine>, CloudError>;

    /// Every route of these tables. A table that is not listed is an error.
    async fn routes(&self, tables: &BTreeSet<String>) -> Result<Vec<Route>, CloudError>;

    async fn write(&self, write: &Write) -> Result<(), CloudError>;
}

#[derive(Clone, Debug, PartialEq)]
pub struct Machine {
    pub state: MachineState,
    /// The primary one.
    pub interface: Option<Interface>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum MachineState {
    /// Or on its way from one state to another.
    Running,
    Stopped,
    Terminated,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Interface {
    pub id: String,
    /// Whether the cloud drops its packets with other addresses than its own, as pods' are.
    pub checks_source: bool,
}

/// One that leads to neither a machine nor an interface leads to a gateway of some kind.
#[derive(Clone, Debug, PartialEq)]
pub struct Route {
    pub table: String,
    pub destination: IpNet,
    pub machine: Option<String>,
    pub interface: Option<String>,
    pub is_blackhole: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Write {
    StopSourceCheck { interface: String },
    Create { table: String, destination: IpNet, interface: String },
    Replace { table: String, destination: IpNet, interface: String },
    Delete { table: String, destination: IpNet },
}

/// As a verb phrase.
impl fmt::Display for Write {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Write::StopSourceCheck { interface } => write!(out, "switch off the source check of {interface}"),
            Write::Create { table, destination, interface } => {
                write!(out, "create the route {destination} to {interface} in {table}")
            }
            Write::Replace { table, destination, interface } => {
                write!(out, "move the route {destination} to {interface} in {table}")
            }
            Write::Delete { table, destination } => write!(out, "delete the route {destination} in {table}"),
        }
    }
}

/// The message holds no credential.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{message}")]
pub struct CloudError {
    pub failure: Failure,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Failure {
    Credentials,
    Throttled,
    /// No answer, or one that cannot be read.
    Unavailable,
    /// The table has no room for another route.
    Quota,
    /// The route was already there, or already gone, so the last read was out of date.
    Stale,
    Refused,
}

impl Failure {
    /// Whether any other request would fail too.
    pub fn is_general(self) -> bool {
        matches!(self, Failure::Credentials | Failure::Throttled | Failure::Unavailable)
    }

    pub fn metric(self) -> &'static str {
        match self {
            Failure::Credentials => "credentials",
            Failure::Throttled => "throttled",
            Failure::Unavailable => "unavailable",
            Failure::Quota => "quota",
            Failure::Stale | Failure::Refused => "refused",
        }
    }
}

impl CloudError {
    pub fn new(failure: Failure, message: impl ToString) -> CloudError {
        CloudError { failure, message: message.to_string() }
    }
}
