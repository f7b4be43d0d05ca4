//! What the service tells a command, as two lines of JSON. Both ends are one release, so the format is free to change.

use std::net::IpAddr;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use crate::config::NetworkConfig;
use crate::faults::Findings;
use crate::network::Synced;
use crate::node::Warning;
use crate::peers::StoredPeers;
use crate::stand_in::{Absence, Profile};

/// Sent at once.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ServiceStatus {
    /// What stands between the service and readiness, the gravest first, as `/readyz` has it.
    pub obstacles: Vec<String>,
    /// Why the service leaves its Node to another machine, which takes longer to see than `doctor` has.
    pub clone_conflict: Option<String>,
    pub settings_warnings: Vec<Warning>,
}

/// The pod network as the service has it. Sent on request, since it takes a new look at the host.
#[derive(Serialize, Deserialize)]
pub struct Snapshot {
    pub config: NetworkConfig,
    /// Absent in routes-only mode.
    pub name: Option<String>,
    pub addresses: Vec<IpAddr>,
    pub server: Vec<IpAddr>,
    pub peers: StoredPeers,
    pub synced: Synced,
    pub is_drained: bool,
    /// A record holds no health, so with records a peer is assumed healthy until its probes fail.
    pub reads_records: bool,
    pub refused_routes: Vec<(IpNet, String)>,
    pub routing_fault: Option<String>,
    /// From a look that was taken for this request.
    pub findings: Findings,
    pub stand_in: Result<Profile, Absence>,
    pub expects_services: bool,
}
