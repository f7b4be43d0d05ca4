//! The annotation that tells `status` which agent runs on a Node, and what it warns of.

use std::collections::BTreeMap;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

pub const ANNOTATION: &str = "kube-node-agent/agent";
const VERSION: u32 = 1;
/// With these, the annotation stays far below the limit on a Node's annotations.
const MAX_WARNINGS_PER_SOURCE: usize = 8;
const MESSAGE_LIMIT: usize = 400;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AgentInfo {
    version: u32,
    pub release: String,
    /// Text, so that a later release's modes can be shown too.
    pub mode: String,
    /// The ranges that it has in force, from which the controller may hand out blocks.
    #[serde(rename = "clusterCIDRs", default, skip_serializing_if = "Option::is_none")]
    pub cluster_cidrs: Option<Vec<IpNet>>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub warnings: Warnings,
    /// The Nodes whose stand-in pods have stopped answering this one's.
    #[serde(rename = "silentPeers", default, skip_serializing_if = "Vec::is_empty")]
    pub silent_peers: Vec<String>,
}

/// By the name of their source. A source that has not reported since a restart keeps those that it had.
pub type Warnings = BTreeMap<String, Vec<Warning>>;

/// Something that `doctor` fails on, and that is not known to break pods' traffic.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Warning {
    pub reason: String,
    pub message: String,
}

impl Warning {
    pub fn new(reason: &str, message: impl ToString) -> Warning {
        Warning { reason: reason.to_owned(), message: message.to_string().chars().take(MESSAGE_LIMIT).collect() }
    }
}

impl AgentInfo {
    pub const KUBELET: &str = "kubelet";
    pub const STANDALONE: &str = "standalone";

    /// `published` is the annotation that the Node has now. It stands for whatever has not been reported.
    pub fn of_this_release(
        mode: &str,
        cluster_cidrs: &[IpNet],
        reported: &Warnings,
        silent_peers: Option<&[String]>,
        published: Option<&str>,
    ) -> AgentInfo {
        let (mut warnings, silent_before) =
            published.and_then(AgentInfo::parse).map(|info| (info.warnings, info.silent_peers)).unwrap_or_default();
        let silent_peers = silent_peers.map_or(silent_before, <[String]>::to_vec);
        warnings.extend(reported.clone());
        warnings.retain(|_, found| {
            found.truncate(MAX_WARNINGS_PER_SOURCE);
            !found.is_empty()
        });
        AgentInfo {
            version: VERSION,
            release: env!("CARGO_PKG_VERSION").to_owned(),
            mode: mode.to_owned(),
            cluster_cidrs: Some(cluster_cidrs.to_vec()),
            warnings,
            silent_peers,
        }
    }

    /// Any version will do that has these fields, since they are only shown.
    pub fn parse(text: &str) -> Option<AgentInfo> {
        serde_json::from_str(text).ok()
    }

    pub fn to_text(&self) -> String {
        serde_json::to_string(self).unwrap_or_default()
    }
}
