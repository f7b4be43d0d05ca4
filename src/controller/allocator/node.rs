//! What the allocator keeps of a Node.

use std::collections::BTreeMap;

use ipnet::IpNet;
use jiff::Timestamp;

use crate::api::wire::{self, Object};
use crate::controller::cluster::NodeView;
use crate::node::UNINITIALIZED;
use crate::peers::Peer;
use crate::status::{Observed, SILENT_AFTER};

pub struct Node {
    pub peer: Peer,
    /// Present if it has no pod CIDR.
    pub request: Option<Box<Request>>,
    pub agent: Option<Agent>,
}

pub struct Request {
    pub version: String,
    pub labels: BTreeMap<String, String>,
    /// Whether the cloud's labels are still to come.
    pub is_uninitialized: bool,
}

/// One on a host that the control plane hears from.
pub struct Agent {
    /// `None` if it does not say what it routes.
    pub cluster_cidrs: Option<Vec<IpNet>>,
    /// When it counts as stopped, unless it reports again.
    pub silent_from: Timestamp,
}

impl NodeView for Node {
    const SUBJECT: &'static str = "the allocator's list of Nodes";

    fn of(node: &wire::Node) -> Node {
        let peer = Peer { announcement: None, ..Peer::from_node(node) };
        let request = peer.pod_cidrs.is_empty().then(|| Request {
            version: node.resource_version(),
            labels: node.labels(),
            is_uninitialized: node.has_taint(UNINITIALIZED),
        });
        let observed = Observed::from_node(node);
        let silent_from = observed.last_heartbeat().and_then(|time| time.checked_add(SILENT_AFTER).ok());
        let is_lost = observed.is_lost();
        let agent = observed.agent.filter(|_| !is_lost).map(|agent| Agent {
            cluster_cidrs: agent.cluster_cidrs,
            silent_from: silent_from.unwrap_or(Timestamp::MAX),
        });
        Node { peer, request: request.map(Box::new), agent }
    }
}
