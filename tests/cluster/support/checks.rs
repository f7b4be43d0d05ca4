//! What Nodes and the kernel show.

use lab::*;

pub const DEGRADED: &str = "PodNetworkDegraded";
pub const UNINITIALIZED: &str = "node.cloudprovider.kubernetes.io/uninitialized";

#[track_caller]
pub fn wait_condition(cluster: &Cluster, node: &str, kind: &str, status: &str) {
    wait_eq(&format!("{kind} of {node}"), status, || cluster.condition(node, kind)["status"].clone());
}

/// Waits until [`DEGRADED`] has this reason, and returns its message.
#[track_caller]
pub fn wait_reason(cluster: &Cluster, node: &str, reason: &str) -> String {
    let mut found = Value::Null;
    wait_eq(&format!("{DEGRADED} of {node}"), reason, || {
        found = cluster.condition(node, DEGRADED);
        found["reason"].clone()
    });
    found["message"].as_str().unwrap().to_owned()
}

/// Whether the Node has an Event with this reason, whose message holds these facts.
pub fn has_event(cluster: &Cluster, node: &str, reason: &str, facts: &[&str]) -> bool {
    let holds_facts = |event: &Value| facts.iter().all(|fact| event["message"].as_str().unwrap().contains(fact));
    cluster.events(node).iter().any(|event| event["reason"] == reason && holds_facts(event))
}

#[track_caller]
pub fn wait_event(cluster: &Cluster, node: &str, reason: &str, facts: &[&str]) {
    wait(&format!("the Event {reason} of {node}, with {facts:?}"), || has_event(cluster, node, reason, facts));
}

pub fn has_taint(node: &Value) -> bool {
    node["spec"]["taints"].as_array().into_iter().flatten().any(|taint| taint["key"] == UNINITIALIZED)
}

/// Addresses as "Type address", joined by commas.
pub fn listed(addresses: &Value) -> String {
    let entry = |entry: &Value| format!("{} {}", entry["type"].as_str().unwrap(), entry["address"].as_str().unwrap());
    addresses.as_array().into_iter().flatten().map(entry).collect::<Vec<_>>().join(", ")
}

#[track_caller]
pub fn wait_route(host: &Host, cidr: &str, field: &str, value: &str) {
    wait_eq(&format!("{field} of {}'s route to {cidr}", host.name), value, || host.route(cidr)[field].clone());
}

#[track_caller]
pub fn wait_no_route(host: &Host, cidr: &str) {
    wait_eq(&format!("{}'s route to {cidr}", host.name), Value::Null, || host.route(cidr));
}

/// A program that the agent was just starting holds its sockets, and so its shields, for a moment after its end.
#[track_caller]
pub fn wait_no_shields(host: &Host) {
    wait("the shields to go", || !host.sh("nft list tables").contains("-shield"));
}

/// For the facts in a message, such as an address, a flag or a command. Never for its sentence.
#[track_caller]
pub fn assert_mentions(text: &str, parts: &[&str]) {
    parts.iter().for_each(|part| assert!(text.contains(part), "{part:?} is not in:\n{text}"));
}

/// The first command that a message gives between backticks.
#[track_caller]
pub fn command_in(message: &str) -> &str {
    message.split('`').nth(1).unwrap_or_else(|| panic!("no command in: {message}"))
}

/// Whether the Node tells its peers how to reach it.
pub fn is_advertised(cluster: &Cluster, node: &str) -> bool {
    cluster.node(node)["metadata"]["annotations"]["kube-node-agent/network"].is_string()
}

/// The messages of the warnings with this reason that `status` shows for the Node.
pub fn warnings(cluster: &Cluster, node: &str, reason: &str) -> String {
    let printed = run(&format!("'{}' status -o json --kubeconfig {}", agent_binary(), cluster.admin_kubeconfig)).json();
    let lines = printed["nodes"].as_array().unwrap().iter().filter(|line| line["node"] == node);
    let found = lines.flat_map(|line| line["warnings"].as_array().unwrap()).filter(|it| it["reason"] == reason);
    found.map(|warning| warning["message"].as_str().unwrap()).collect()
}

/// Whether `now` has every field and item of `released`, with its value.
pub fn holds(now: &Value, released: &Value) -> bool {
    match (now, released) {
        (Value::Object(now), Value::Object(released)) => {
            released.iter().all(|(key, old)| now.get(key).is_some_and(|new| holds(new, old)))
        }
        (Value::Array(now), Value::Array(released)) => released.iter().all(|old| now.iter().any(|new| holds(new, old))),
        _ => now == released,
    }
}

#[track_caller]
pub fn assert_holds(now: &Value, released: &Value) {
    assert!(holds(now, released), "something of\n{released:#}\nis missing from\n{now:#}");
}
