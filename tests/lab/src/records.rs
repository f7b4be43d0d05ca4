//! The manifest for records, and records for Nodes that have no agent to write them.

use std::ops::Range;

use serde_json::{Value, json};

use crate::cluster::Cluster;
use crate::peers::in_parallel;
use crate::wait::wait;

pub const RECORDS: &str = "/api/v1/namespaces/kube-node-agent/configmaps";
pub const RECORD_LABEL: &str = "kube-node-agent/record";
pub const RECORDS_MANIFEST: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../packaging/kubernetes/records.yaml");
const SWITCH: &str = "records.kube-node-agent";

/// At random times an agent reads the cluster's settings and, while records are off, their switch.
pub fn is_a_poll(request: &Value) -> bool {
    request["verb"] == "get" && [SWITCH, "kube-node-agent"].iter().any(|name| request["objectRef"]["name"] == *name)
}

impl Cluster {
    /// Returns once the manifest's rights and its policy are in force.
    pub fn apply_records(&self) {
        self.kubectl(&format!("apply -f '{RECORDS_MANIFEST}'"));
        let other = "--as system:node:a --as-group system:nodes -n kube-node-agent create configmap b --dry-run=server";
        wait("the policy for records", || self.try_kubectl(other).stderr.contains("kube-node-agent-records"));
    }

    /// By the one object that agents go by, so that the records themselves stay.
    pub fn switch_records(&self, on: bool) {
        if on {
            self.create(RECORDS, &json!({"metadata": {"name": SWITCH}}));
        } else {
            self.delete(&format!("{RECORDS}/{SWITCH}"));
        }
    }

    pub fn record_of(&self, node: &str) -> Value {
        self.get(&format!("{RECORDS}/{node}"))
    }

    pub fn is_labelled(&self, node: &str) -> bool {
        self.node(node)["metadata"]["labels"][RECORD_LABEL] == "true"
    }

    /// Does for this Node what its agent would.
    pub fn write_record(&self, node: &Value) {
        let (metadata, name) = (&node["metadata"], node["metadata"]["name"].as_str().unwrap());
        let addresses = Vec::from_iter(node["status"]["addresses"].as_array().unwrap().iter().map(|it| &it["address"]));
        let said = json!({"version": 1, "podCIDRs": node["spec"]["podCIDRs"], "internalIPs": addresses});
        let owner = json!({"apiVersion": "v1", "kind": "Node", "name": name, "uid": metadata["uid"]});
        let record = json!({
            "metadata": {"name": name, "ownerReferences": [owner], "managedFields": [{}]},
            "data": {"node": said.to_string(), "network": metadata["annotations"]["kube-node-agent/network"]},
        });
        self.create(RECORDS, &record);
        assert_eq!(self.api("PUT", &format!("{RECORDS}/{name}"), &record).0, 200);
        self.patch(&format!("/api/v1/nodes/{name}"), &json!({"metadata": {"labels": {RECORD_LABEL: "true"}}}));
    }

    pub fn write_crowd_records(&self, numbers: Range<usize>) {
        in_parallel(numbers, |number| self.write_record(&self.node(&format!("peer-{number}"))));
    }
}
