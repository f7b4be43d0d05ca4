//! The annotation that lists which of a Node's fields the agent owns. It survives the loss of the state directory.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;
use serde::{Deserialize, Serialize};

use super::standalone::VERSION_SUFFIX;
use crate::base::store::version_of;
use crate::machine::Machine;

pub const ANNOTATION: &str = "kube-node-agent/owned";
const VERSION: u32 = 1;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Ownership {
    version: u32,
    /// The machine whose agent registered this standalone Node.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub machine: Option<String>,
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub labels: BTreeSet<String>,
    /// Whether the kubelet has given up `status.addresses`.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub addresses: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub cordon: bool,
}

impl Ownership {
    /// An annotation that cannot be parsed counts as empty.
    pub fn of(node: &Node) -> Ownership {
        node.annotations().get(ANNOTATION).map(|text| Ownership::parse(text)).unwrap_or_default()
    }

    pub fn parse(text: &str) -> Ownership {
        serde_json::from_str(text)
            .unwrap_or_else(|_| Ownership { version: version_of(text.as_bytes()).unwrap_or(0), ..Ownership::default() })
    }

    /// A newer release's annotation must not be rewritten, since that would drop the fields that we do not know.
    pub fn is_newer(&self) -> bool {
        self.version > VERSION
    }

    pub fn is_empty(&self) -> bool {
        *self == Ownership { version: self.version, ..Ownership::default() }
    }

    pub fn to_text(&self) -> String {
        serde_json::to_string(&Ownership { version: VERSION, ..self.clone() }).unwrap_or_default()
    }
}

pub fn machine_key(machine: &Machine) -> &str {
    [&machine.machine_id, &machine.system_uuid].into_iter().find(|id| !id.is_empty()).unwrap_or(&machine.hostname)
}

/// Whether standalone mode may write this Node.
pub fn check_ownership(node: &Node, machine: &Machine, provider_id: Option<&str>) -> Result<(), String> {
    let name = node.name_any();
    let info = node.status.as_ref().and_then(|status| status.node_info.clone()).unwrap_or_default();
    if !info.container_runtime_version.is_empty() {
        return Err(format!("Node {name} belongs to a kubelet; use --mode kubelet beside it, or another --node-name"));
    }
    let ours = match Ownership::of(node).machine {
        Some(recorded) => recorded == machine_key(machine),
        None => info.kubelet_version.contains(VERSION_SUFFIX) && info.machine_id == machine_key(machine),
    };
    if ours {
        return Ok(());
    }
    let theirs = node.spec.as_ref().and_then(|spec| spec.provider_id.as_deref());
    let ids = match (theirs, provider_id) {
        (Some(theirs), Some(ours)) if theirs != ours => format!(" (its providerID is {theirs:?}, ours is {ours:?})"),
        _ => String::new(),
    };
    Err(format!(
        "Node {name} exists, and this machine's agent did not register it{ids}. If this machine replaces it, run \
         `kubectl delete node {name}`; beside a kubelet use --mode kubelet; otherwise set another --node-name"
    ))
}
