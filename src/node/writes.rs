//! The bodies of requests that write the Node. Pure.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Node;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::ResourceExt;
use serde_json::{Value, json};

use super::agent_info;
use super::change::{self, Change, Stage, difference};
use super::conditions::Condition;
use super::ownership::{self, Ownership};
use super::wanted::{UNINITIALIZED, Wanted, node_taints};
use crate::peers;

/// The whole Node, for its creation: every change that an empty one would need, and the taints.
pub fn registration(wanted: &Wanted, now: Timestamp) -> Value {
    let blank = Node::default();
    let changes: Vec<Change> = difference(&blank, wanted).changes;
    let mut node = fields(&blank, wanted, &changes, now);
    node["apiVersion"] = json!("v1");
    node["kind"] = json!("Node");
    node["metadata"]["name"] = json!(wanted.name);
    if !wanted.taints.is_empty() {
        node["spec"]["taints"] = json!(wanted.taints);
    }
    node
}

/// A patch for changes of one stage.
pub fn patch(node: &Node, wanted: &Wanted, changes: &[Change], now: Timestamp) -> Value {
    let mut patch = fields(node, wanted, changes, now);
    // The server refuses to change a UID, so this cannot land on another Node of the same name.
    patch["metadata"]["uid"] = json!(node.uid());
    // These depend on what others have written: taints are replaced whole, and a cordon may be an operator's.
    if changes.iter().any(|change| change.stage() > Stage::Status) {
        patch["metadata"]["resourceVersion"] = json!(node.resource_version());
    }
    patch
}

fn fields(node: &Node, wanted: &Wanted, changes: &[Change], now: Timestamp) -> Value {
    let mut body = json!({});
    let mut owned = change::ownership(node, wanted);
    for change in changes {
        match change {
            Change::ProviderId(id) => body["spec"]["providerID"] = json!(id),
            Change::PodCidrs(cidrs) => {
                body["spec"]["podCIDR"] = json!(cidrs.first());
                body["spec"]["podCIDRs"] = json!(cidrs);
            }
            Change::Label(key, value) => {
                body["metadata"]["labels"][key] = json!(value);
                if value.is_some() {
                    owned.labels.insert(key.clone());
                } else {
                    owned.labels.remove(key);
                }
            }
            Change::Addresses(addresses) => body["status"]["addresses"] = json!(addresses),
            Change::Announcement(text) => body["metadata"]["annotations"][peers::ANNOTATION] = json!(text),
            Change::AgentInfo(text) => body["metadata"]["annotations"][agent_info::ANNOTATION] = json!(text),
            Change::Inventory(inventory) => {
                body["status"]["capacity"] = json!(inventory.capacity);
                body["status"]["allocatable"] = json!(inventory.allocatable);
                body["status"]["nodeInfo"] = json!(inventory.info);
            }
            Change::Cordon(cordon) => {
                body["spec"]["unschedulable"] = if *cordon { json!(true) } else { Value::Null };
                owned.cordon = *cordon;
            }
            Change::RemoveTaint => {
                let others = node_taints(node).iter().filter(|taint| taint.key != UNINITIALIZED);
                body["spec"]["taints"] = json!(others.collect::<Vec<_>>());
            }
            Change::Ownership | Change::Condition(_) | Change::Heartbeat => {}
        }
    }
    let conditions = conditions_to_send(node, wanted, changes, now);
    if !conditions.is_empty() {
        body["status"]["conditions"] = json!(conditions);
    }
    if owned != Ownership::of(node) {
        body["metadata"]["annotations"][ownership::ANNOTATION] = json!(owned.to_text());
    }
    body
}

/// Conditions merge by type, so other writers' stay. Any status write renews the heartbeat of our unchanged ones.
fn conditions_to_send(node: &Node, wanted: &Wanted, changes: &[Change], now: Timestamp) -> Vec<Value> {
    if !changes.iter().any(|change| change.stage() == Stage::Status) {
        return Vec::new();
    }
    let is_sent = |it: &&Condition| it.is_on(node) || changes.contains(&Change::Condition((*it).clone()));
    wanted.conditions.iter().filter(is_sent).map(|it| condition(node, it, now)).collect()
}

pub fn condition(node: &Node, wanted: &Condition, now: Timestamp) -> Value {
    let unchanged = wanted.kind.find(node).filter(|found| found.status == wanted.status());
    json!({
        "type": wanted.kind.name(),
        "status": wanted.status(),
        "reason": wanted.reason,
        "message": wanted.message,
        "lastHeartbeatTime": Time(now),
        "lastTransitionTime": unchanged.and_then(|found| found.last_transition_time.clone()).unwrap_or(Time(now)),
    })
}
