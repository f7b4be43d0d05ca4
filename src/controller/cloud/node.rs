//! What the cloud's tasks keep of a Node.

use ipnet::IpNet;
use jiff::{SignedDuration, Timestamp};

use super::interface::Machine;
use crate::api::wire::{self, Object};
use crate::base::ip;
use crate::controller::cluster::NodeView;
use crate::node::{OWNERSHIP_ANNOTATION, Ownership};
use crate::peers::{self, NETWORK_UNAVAILABLE};

pub const SHUTDOWN_TAINT: &str = "node.cloudprovider.kubernetes.io/shutdown";
/// A cloud may take this long to list a new machine.
const NEW_FOR: SignedDuration = SignedDuration::from_mins(5);

#[derive(Clone, Debug, PartialEq)]
pub struct Node {
    pub name: String,
    pub version: String,
    pub subject: Subject,
    /// Unix time.
    pub created: i64,
    /// A control-plane or standalone Node, which is never deleted.
    pub is_protected: bool,
    /// Whether its agent routes to its peers, and so says itself whether its network is available.
    pub routes_itself: bool,
    pub has_shutdown_taint: bool,
    pub unavailable: Option<Condition>,
}

/// All that a finding about a Node rests on.
#[derive(Clone, Debug, PartialEq)]
pub struct Subject {
    pub uid: String,
    pub provider_id: String,
    pub pod_cidrs: Vec<IpNet>,
    pub readiness: Readiness,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Readiness {
    Ready,
    NotReady,
    /// The control plane has seen its Lease run out.
    Lost,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Condition {
    pub holds: bool,
    pub message: String,
    pub is_agents: bool,
}

impl Node {
    pub fn is_ready(&self) -> bool {
        self.subject.readiness == Readiness::Ready
    }

    pub fn is_new(&self, now: Timestamp) -> bool {
        now.as_second().saturating_sub(self.created) < NEW_FOR.as_secs()
    }
}

impl NodeView for Node {
    const SUBJECT: &'static str = "the list of Nodes for the cloud";

    fn of(node: &wire::Node) -> Node {
        let readiness = match node.condition("Ready").map(wire::Condition::status).as_deref() {
            Some("True") => Readiness::Ready,
            Some("Unknown") => Readiness::Lost,
            _ => Readiness::NotReady,
        };
        let has_role = |role: &str| node.has_label(&format!("node-role.kubernetes.io/{role}"));
        let is_standalone =
            node.annotation(OWNERSHIP_ANNOTATION).is_some_and(|it| Ownership::parse(&it).machine.is_some());
        Node {
            name: node.name().into_owned(),
            version: node.resource_version(),
            subject: Subject {
                uid: node.uid().into_owned(),
                provider_id: node.provider_id().into_owned(),
                pod_cidrs: node.pod_cidrs().filter_map(|text| ip::parse_net(&text)).collect(),
                readiness,
            },
            created: node.created(),
            is_protected: is_standalone || has_role("control-plane") || has_role("master"),
            routes_itself: node.annotation(peers::ANNOTATION).is_some_and(|text| peers::announces_routing(&text)),
            has_shutdown_taint: node.has_taint(SHUTDOWN_TAINT),
            unavailable: node.condition(NETWORK_UNAVAILABLE).map(|condition| Condition {
                holds: condition.status() == "True",
                message: condition.message().into_owned(),
                is_agents: node.is_reported_by_agent(NETWORK_UNAVAILABLE),
            }),
        }
    }
}

/// A Node, and what the cloud says of its machine.
#[derive(Clone, Copy)]
pub struct Located<'a> {
    pub node: &'a Node,
    /// `None` if the Node is not of this cloud and region.
    pub machine_id: Option<&'a str>,
    /// `None` if the cloud does not list it.
    pub machine: Option<&'a Machine>,
}
