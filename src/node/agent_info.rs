//! Which agent runs on a Node, recorded there for `status`.

use serde::{Deserialize, Serialize};

pub const ANNOTATION: &str = "kube-node-agent/agent";
const VERSION: u32 = 1;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AgentRecord {
    version: u32,
    pub release: String,
    /// Text, so that a later release's modes can be shown too.
    pub mode: String,
}

impl AgentRecord {
    pub const KUBELET: &str = "kubelet";
    pub const STANDALONE: &str = "standalone";

    pub fn of_this_release(mode: &str) -> AgentRecord {
        AgentRecord { version: VERSION, release: env!("CARGO_PKG_VERSION").to_owned(), mode: mode.to_owned() }
    }

    /// Any version will do that has these fields, since they are only shown.
    pub fn parse(text: &str) -> Option<AgentRecord> {
        serde_json::from_str(text).ok()
    }

    pub fn to_text(&self) -> String {
        serde_json::to_string(self).unwrap_or_default()
    }
}
