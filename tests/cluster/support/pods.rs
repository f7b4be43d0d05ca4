//! What a host holds for its pods.

use lab::*;

pub const LEASES: &str = "/var/lib/cni/networks/cbr0";
/// The far end of the stand-in pod's veth. `ip` prints this name for both ends.
pub const STAND_IN_LINK: &str = "kna-stand-in";
/// Lists the files of a directory that are not the stand-in pod's leases.
pub const OF_PODS: &str = "grep -sL '^kube-node-agent' *";

/// The addresses that have a lease, but for the stand-in pod's, sorted as text.
pub fn leases(host: &Host) -> Vec<String> {
    let names = host.run(&format!("cd {LEASES}; LC_ALL=C {OF_PODS}")).stdout;
    names.lines().filter(|name| name.parse::<std::net::IpAddr>().is_ok()).map(String::from).collect()
}

/// The pods' links, leases, stored hostPorts and rules for hostPorts, one a line.
pub fn traces_of_pods(host: &Host) -> String {
    let script = format!(
        "ip -brief link | grep ^kna | grep -v {STAND_IN_LINK} || true
         [ -d {LEASES} ] && cd {LEASES} && {OF_PODS} | grep -v -e lock -e last_reserved || true
         nft list table inet kube-node-agent-pods | grep -E 'dnat ip6? to' || true"
    );
    host.sh(&script)
}

/// A hostPort for a pod's manifest, which leads to [`PORT`](super::PORT).
pub fn host_port(protocol: &str, port: u16) -> Value {
    json!({"protocol": protocol, "hostPort": port, "containerPort": super::PORT})
}
