//! Notices a kubelet that writes the addresses again, as one does without `--cloud-provider=external`. Pure.
//!
//! The Node does not show its kubelet's flags, but a kubelet with that flag does not change addresses that are set.

use k8s_openapi::api::core::v1::Node;

use super::conditions::ConditionKind;
use super::ownership::Ownership;
use super::wanted::{is_uninitialized, provided_node_ip};
use crate::peers::node_addresses;

/// One overwrite is not enough: an external kubelet may have read the Node while it had no addresses.
const OVERWRITE_THRESHOLD: u32 = 2;

#[derive(Default)]
pub struct KubeletWatch {
    overwrites: u32,
}

impl KubeletWatch {
    pub fn note_update(&mut self, before: &Node, after: Option<&Node>) {
        match after {
            Some(after) if after.metadata.uid == before.metadata.uid && may_be_given_back(after) => {
                if is_kubelets_overwrite(before, after) {
                    self.overwrites += 1;
                }
            }
            _ => self.overwrites = 0,
        }
    }

    pub fn wants_addresses_back(&self) -> bool {
        self.overwrites >= OVERWRITE_THRESHOLD
    }
}

/// Only an external kubelet sets the taint, or passes on its `--node-ip`.
fn may_be_given_back(node: &Node) -> bool {
    Ownership::of(node).addresses && !is_uninitialized(node) && provided_node_ip(node, false).is_none()
}

/// A kubelet renews its heartbeat with each write, and by itself knows only two kinds of address.
fn is_kubelets_overwrite(before: &Node, after: &Node) -> bool {
    let heartbeat = |node| ConditionKind::Ready.find(node).and_then(|ready| ready.last_heartbeat_time.as_ref());
    let (old, new): (Vec<_>, Vec<_>) = (node_addresses(before).collect(), node_addresses(after).collect());
    let is_kubelets_list = !new.is_empty() && new.iter().all(|(kind, _)| matches!(*kind, "InternalIP" | "Hostname"));
    !old.is_empty() && old != new && is_kubelets_list && heartbeat(before) != heartbeat(after)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::node::wanted::UNINITIALIZED;

    fn node(addresses: &[&str], second: usize) -> Value {
        let entries = addresses.iter().map(|entry| entry.split_once(' ').unwrap());
        let addresses: Vec<Value> = entries.map(|(kind, text)| json!({"type": kind, "address": text})).collect();
        let heartbeat = format!("2026-01-01T00:00:{second:02}Z");
        json!({
            "metadata": {"uid": "a", "annotations": {"kube-node-agent/owned": r#"{"version":1,"addresses":true}"#}},
            "status": {
                "addresses": addresses,
                "conditions": [{"type": "Ready", "status": "True", "lastHeartbeatTime": heartbeat}],
            },
        })
    }

    /// Whether the addresses go back after another writer has so many times replaced ours by `edit` of the kubelet's.
    fn gives_back(times: usize, edit: fn(&mut Value)) -> bool {
        let mut watch = KubeletWatch::default();
        for _ in 0..times {
            let ours = node(&["InternalIP 192.0.2.11", "ExternalIP 203.0.113.7", "Hostname n1"], 0);
            let mut theirs = node(&["InternalIP 192.0.2.11", "Hostname n1"], 10);
            edit(&mut theirs);
            let [ours, theirs]: [Node; 2] = [ours, theirs].map(|node| serde_json::from_value(node).unwrap());
            watch.note_update(&ours, Some(&theirs));
        }
        watch.wants_addresses_back()
    }

    #[test]
    fn addresses_go_back_only_to_a_kubelet_that_keeps_writing_them() {
        assert!(gives_back(2, |_| {}));
        assert!(!gives_back(1, |_| {}));
        let others: [fn(&mut Value); 6] = [
            |node| node["status"]["conditions"][0]["lastHeartbeatTime"] = json!("2026-01-01T00:00:00Z"),
            |node| node["status"]["addresses"][1]["type"] = json!("InternalDNS"),
            |node| node["status"]["addresses"] = json!([]),
            |node| node["spec"]["taints"] = json!([{"key": UNINITIALIZED, "effect": "NoSchedule"}]),
            |node| node["metadata"]["annotations"]["alpha.kubernetes.io/provided-node-ip"] = json!("192.0.2.11"),
            |node| node["metadata"]["uid"] = json!("b"),
        ];
        for (index, edit) in others.into_iter().enumerate() {
            assert!(!gives_back(5, edit), "{index}");
        }
    }
}
