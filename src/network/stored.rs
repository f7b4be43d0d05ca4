//! The pod network's files in the state directory.

use std::net::IpAddr;
use std::path::PathBuf;
use std::rc::Rc;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::peer::Peer;
use crate::base::store::Stored;

/// The last complete peer list, for a boot while the API server is down.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LastKnown {
    /// Empty in routes-only mode.
    pub node: String,
    #[serde(rename = "podCIDRs")]
    pub pod_cidrs: Vec<IpNet>,
    pub kubelet_addresses: Option<Vec<IpAddr>>,
    pub peers: Vec<Rc<Peer>>,
}

impl Stored for LastKnown {
    const FILE: &'static str = "peers.json";
    const VERSION: u32 = 1;
}

/// What the agent has put on the host that carries no mark of its own, so that it can be found after the
/// settings have changed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Installed {
    pub cni_file: Option<PathBuf>,
    pub masquerade: bool,
}

impl Stored for Installed {
    const FILE: &'static str = "installed.json";
    const VERSION: u32 = 1;
}
