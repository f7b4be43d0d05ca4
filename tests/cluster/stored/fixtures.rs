//! The release's files, and how to put them into a lab.

use lab::*;

/// Where `config.yaml` has the agent look for metadata.
pub const METADATA_FILE: &str = "/etc/metadata.yaml";

pub fn fixture(name: &str) -> String {
    let path = format!("{}/tests/fixtures/0.1.0/{name}", env!("CARGO_MANIFEST_DIR"));
    let text = std::fs::read_to_string(&path).unwrap_or_else(|error| panic!("{path}: {error}"));
    text.replace("{{BOOT_ID}}", read("/proc/sys/kernel/random/boot_id").trim())
}

pub fn json_fixture(name: &str) -> Value {
    fixture(name).parse().unwrap()
}

pub fn install_config(host: &Host) {
    write(&format!("{}/etc/kube-node-agent/config.yaml", host.dir), fixture("config.yaml"));
}

pub fn provide_metadata(host: &Host) {
    let metadata = json!({
        "providerID": "metal://7",
        "region": "north",
        "zone": "north-a",
        "instanceType": "small",
        "labels": {"row": "3"},
        "podCIDRs": ["10.244.1.0/24"],
    });
    write(&format!("{}{METADATA_FILE}", host.dir), metadata.to_string());
}

/// Creates the Nodes that the release saw, and returns them as the server has them now.
pub fn create_nodes(cluster: &Cluster, name: &str) -> Vec<Value> {
    let nodes = json_fixture(name);
    nodes.as_array().unwrap().iter().map(|node| cluster.create("/api/v1/nodes", node)).collect()
}
