//! The CNI file. Pure.

use std::path::{Path, PathBuf};

use ipnet::IpNet;
use serde_json::{Value, json};

use crate::base::device::POD_BRIDGE;

pub const FILE: &str = "10-kube-node-agent.conflist";
pub const NETWORK: &str = "cbr0";
/// The file needs nothing that came later, and plugins before 1.0 refuse 1.0.0.
pub const VERSION: &str = "0.3.1";

pub fn path(directory: &Path) -> PathBuf {
    directory.join(FILE)
}

/// host-local gives out neither a range's first address nor the gateway's, and refuses a range with no other.
pub fn has_room_for_a_pod(pod_cidr: IpNet) -> bool {
    pod_cidr.max_prefix_len() - pod_cidr.prefix_len() >= 2
}

/// The network and bridge have flannel's names, so that running pods keep their address leases in a migration.
pub fn contents(pod_cidrs: &[IpNet], mtu: u32) -> Vec<u8> {
    let ranges: Vec<Value> = pod_cidrs.iter().map(|cidr| json!([{"subnet": cidr}])).collect();
    let file = json!({
        "cniVersion": VERSION,
        "name": NETWORK,
        "plugins": [
            {
                "type": "bridge",
                "bridge": POD_BRIDGE,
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
