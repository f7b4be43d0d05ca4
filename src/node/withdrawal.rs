//! What `leave` removes from the Node. Pure.

use std::net::IpAddr;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;
use serde_json::{Value, json};

use super::conditions::{Condition, ConditionKind};
use super::identity::standalone_labels;
use super::ownership::{self, Ownership, check_ownership};
use super::{agent_info, writes};
use crate::base::ip;
use crate::config::{Config, Mode};
use crate::machine::Machine;
use crate::peers;
use crate::peers::node_addresses;

/// A node identity is only a name, which a clone or a host of the same name has too. `local` are this host's addresses.
pub fn describes_this_host(node: &Node, config: &Config, machine: &Machine, local: &[IpAddr]) -> bool {
    let published: Vec<IpAddr> = node_addresses(node).filter_map(|(_, text)| ip::parse_address(text)).collect();
    let is_here = published.is_empty() || published.iter().any(|address| local.contains(address));
    is_here && (!is_standalone(node, config) || check_ownership(node, machine, None).is_ok())
}

/// An agent that was run with flags has left no mode in the config file.
fn is_standalone(node: &Node, config: &Config) -> bool {
    match config.mode {
        Some(mode) => mode == Mode::Standalone,
        None => Ownership::of(node).machine.is_some(),
    }
}

/// A patch for the Node's status. A cordon stays, and so do `cordon` and `addresses` in the ownership annotation.
pub fn withdrawal(node: &Node, config: &Config, now: Timestamp) -> Value {
    let mut patch = json!({"metadata": {
        "uid": node.uid(),
        "annotations": {peers::ANNOTATION: null, agent_info::ANNOTATION: null},
    }});
    let is_standalone = is_standalone(node, config);

    let mut owned = Ownership::of(node);
    if !owned.is_newer() {
        // These keep pods and load balancers away for as long as the Node exists.
        let kept = if is_standalone { standalone_labels(&node.name_any()) } else { Default::default() };
        for key in owned.labels.extract_if(.., |key| !kept.contains_key(key)) {
            patch["metadata"]["labels"][key] = Value::Null;
        }
        let annotation = if owned.is_empty() { None } else { Some(owned.to_text()) };
        patch["metadata"]["annotations"][ownership::ANNOTATION] = json!(annotation);
    }

    let mut ours = vec![ConditionKind::PodNetworkDegraded, ConditionKind::InterruptionNotice];
    let is_anothers = !config.routes_peers() && ConditionKind::NetworkUnavailable.set_by_another(node).is_some();
    let has_routed = node.annotations().get(peers::ANNOTATION).is_some_and(|text| peers::announces_routing(text));
    if has_routed || (config.network.is_some() && !is_anothers) {
        ours.push(ConditionKind::NetworkUnavailable);
    }
    let mut conditions = Vec::from_iter(ours.iter().map(|kind| json!({"type": kind.name(), "$patch": "delete"})));
    if is_standalone {
        let left = Condition::new(ConditionKind::Ready, false, "KubeletNotReady", "this host has left the cluster");
        conditions.push(writes::condition(node, &left, now));
    }
    patch["status"] = json!({"conditions": conditions});
    patch
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::tests::parse;
    use crate::node::ownership;

    fn node(owned: Value) -> Node {
        let node = json!({
            "metadata": {"name": "n1", "uid": "u", "annotations": {ownership::ANNOTATION: owned.to_string()}},
            "status": {"addresses": [{"type": "InternalIP", "address": "192.0.2.11"}]},
        });
        serde_json::from_value(node).unwrap()
    }

    #[test]
    fn only_what_is_ours_is_withdrawn() {
        let labels = ["kubernetes.io/arch", "rack"];
        for (settings, owned, removed, annotation, conditions) in [
            ("mode: kubelet", json!({"labels": labels}), &labels[..], None, 2),
            (
                "mode: kubelet\nclusterCIDR: 10.244.0.0/16",
                json!({"addresses": true, "cordon": true}),
                &[],
                Some(r#"{"version":1,"addresses":true,"cordon":true}"#),
                3,
            ),
            (
                "mode: standalone",
                json!({"machine": "m", "labels": labels}),
                &labels[1..],
                Some(r#"{"version":1,"machine":"m","labels":["kubernetes.io/arch"]}"#),
                3,
            ),
        ] {
            let patch = withdrawal(&node(owned), &parse(settings).unwrap(), Timestamp::UNIX_EPOCH);
            let keys = patch["metadata"]["labels"].as_object().into_iter().flatten().map(|(key, _)| key.as_str());
            assert_eq!(Vec::from_iter(keys), removed, "{settings}");
            assert_eq!(patch["metadata"]["annotations"].get(ownership::ANNOTATION), Some(&json!(annotation)));
            assert_eq!(patch["status"]["conditions"].as_array().unwrap().len(), conditions, "{settings}");
        }
    }

    #[test]
    fn a_newer_ownership_annotation_is_left_alone() {
        let newer = node(json!({"version": 2, "labels": ["rack"]}));
        let patch = withdrawal(&newer, &parse("mode: kubelet").unwrap(), Timestamp::UNIX_EPOCH);
        assert_eq!(patch["metadata"]["annotations"].get(ownership::ANNOTATION), None);
        assert_eq!(patch["metadata"].get("labels"), None);
    }

    #[test]
    fn a_node_with_another_address_or_machine_is_not_this_hosts() {
        let machine = Machine { machine_id: "m".into(), ..Machine::default() };
        for (mode, recorded, local, expected) in [
            ("standalone", "m", "192.0.2.11", true),
            ("standalone", "m", "192.0.2.12", false),
            ("standalone", "other", "192.0.2.11", false),
            ("", "other", "192.0.2.11", false),
            ("", "m", "192.0.2.11", true),
            ("kubelet", "other", "192.0.2.11", true),
            ("kubelet", "m", "192.0.2.12", false),
        ] {
            let (node, config) = (node(json!({"machine": recorded})), parse(&format!("mode: {mode}")).unwrap());
            assert_eq!(describes_this_host(&node, &config, &machine, &[local.parse().unwrap()]), expected);
        }
    }
}
