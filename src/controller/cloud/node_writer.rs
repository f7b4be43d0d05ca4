//! Puts what the cloud has shown on the Nodes: the condition `NetworkUnavailable`, and the shutdown taint.

use std::fmt;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serde_json::json;

use super::machines::Fate;
use super::node::{Node, SHUTDOWN_TAINT, Subject};
use super::table_writer::Routing;
use crate::controller::cluster::{Cluster, Error};
use crate::peers::NETWORK_UNAVAILABLE;

pub const ROUTED: &str = "kube-node-agent's controller has created the cloud's routes";
const PENDING: &str = "kube-node-agent's controller has yet to create the cloud's routes";

/// What the last pass has found of one Node.
#[derive(Clone, Debug)]
pub struct Finding {
    pub subject: Subject,
    pub fate: Fate,
    pub routing: Option<Routing>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Change {
    Routing(Routing),
    ShutdownTaint(bool),
}

/// As a verb phrase.
impl fmt::Display for Change {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Change::Routing(Routing::Routed) => write!(out, "set {NETWORK_UNAVAILABLE} to False"),
            Change::Routing(routing) => write!(out, "set {NETWORK_UNAVAILABLE} to True: {}", message(routing)),
            Change::ShutdownTaint(true) => write!(out, "add the taint {SHUTDOWN_TAINT}, as its machine is stopped"),
            Change::ShutdownTaint(false) => write!(out, "remove the taint {SHUTDOWN_TAINT}"),
        }
    }
}

fn message(routing: &Routing) -> &str {
    match routing {
        Routing::Routed => ROUTED,
        Routing::Pending => PENDING,
        Routing::Failed { why, .. } => why,
    }
}

/// For a Node of this cloud. Pure.
pub fn changes(node: &Node, finding: Option<&Finding>, keeps_routes: bool, now: Timestamp) -> Vec<Change> {
    let finding = finding.filter(|finding| finding.subject == node.subject);
    let taint = match finding {
        _ if node.is_ready() => node.has_shutdown_taint.then_some(false),
        Some(Finding { fate: Fate::Stopped, .. }) => (!node.has_shutdown_taint).then_some(true),
        _ => None,
    };
    let found = finding.and_then(|finding| finding.routing.clone());
    let routing = if keeps_routes && !node.routes_itself { routing_to_report(node, found, now) } else { None };
    routing.map(Change::Routing).into_iter().chain(taint.map(Change::ShutdownTaint)).collect()
}

fn routing_to_report(node: &Node, found: Option<Routing>, now: Timestamp) -> Option<Routing> {
    let is_in_service = !node.is_new(now) && node.unavailable.as_ref().is_none_or(|condition| !condition.holds);
    match &node.unavailable {
        // One table that takes no routes must not make a whole cluster unavailable.
        _ if is_in_service && matches!(found, Some(Routing::Failed { has_route: true, .. })) => None,
        // The agent reports a fault of its host, which no route mends.
        Some(condition) if condition.is_agents && condition.holds => None,
        // A route that is missing from one read may still exist, so a Node is unavailable only once a write has failed.
        Some(condition) if !condition.is_agents => found.filter(|routing| match routing {
            // Another controller's condition is taken over, since agents probe their peers only under ours.
            Routing::Routed => condition.holds || condition.message != ROUTED,
            Routing::Pending => false,
            Routing::Failed { why, .. } => !condition.holds || condition.message != *why,
        }),
        // Wrong credentials must not make the Nodes of a running cluster unavailable.
        _ => found.filter(|it| *it != Routing::Pending).or_else(|| node.is_new(now).then_some(Routing::Pending)),
    }
}

pub async fn apply(cluster: &impl Cluster, node: &Node, change: &Change) -> Result<(), Error> {
    let patch = match change {
        Change::Routing(routing) => {
            let (holds, now) = (*routing != Routing::Routed, Time(cluster.now()));
            // The reasons are upstream's.
            let (status, reason) = if holds { ("True", "NoRouteCreated") } else { ("False", "RouteCreated") };
            let mut condition = json!({
                "type": NETWORK_UNAVAILABLE,
                "status": status,
                "reason": reason,
                "message": message(routing),
                "lastHeartbeatTime": now,
            });
            if node.unavailable.as_ref().is_none_or(|before| before.holds != holds) {
                condition["lastTransitionTime"] = json!(now);
            }
            json!({"status": {"conditions": [condition]}})
        }
        Change::ShutdownTaint(is_wanted) => {
            let mut taints = cluster.taints(&node.name).await?;
            taints.retain(|taint| taint["key"] != SHUTDOWN_TAINT);
            taints.extend(is_wanted.then(|| json!({"key": SHUTDOWN_TAINT, "effect": "NoSchedule"})));
            json!({"spec": {"taints": taints}})
        }
    };
    cluster.patch_node(&node.name, &node.version, patch).await?;
    match change {
        Change::Routing(Routing::Failed { why, .. }) => cluster.warn(&node.name, "FailedToCreateRoute", why).await,
        _ => tracing::info!("Node {}: {change}", node.name),
    }
    Ok(())
}
