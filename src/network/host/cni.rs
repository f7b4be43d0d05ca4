//! The CNI file. Pure.

use std::path::{Path, PathBuf};

use ipnet::IpNet;
use serde_json::{Value, json};

pub const FILE: &str = "10-kube-node-agent.conflist";
pub const BRIDGE: &str = "cni0";

pub fn path(directory: &Path) -> PathBuf {
    directory.join(FILE)
}

/// The network and bridge have flannel's names, so that running pods keep their address leases in a migration.
pub fn contents(pod_cidrs: &[IpNet], mtu: u32) -> Vec<u8> {
    let ranges: Vec<Value> = pod_cidrs.iter().map(|cidr| json!([{"subnet": cidr}])).collect();
    let file = json!({
        "cniVersion": "1.0.0",
        "name": "cbr0",
        "plugins": [
            {
                "type": "bridge",
                "bridge": BRIDGE,
                "isDefaultGateway": true,
                // Lets the bridge follow a Node that was registered again with another pod CIDR.
                "forceAddress": true,
                "hairpinMode": true,
                "ipMasq": false,
                "mtu": mtu,
                "ipam": {"type": "host-local", "ranges": ranges},
            },
            {"type": "portmap", "capabilities": {"portMappings": true}},
        ],
    });
    format!("{file:#}\n").into_bytes()
}
