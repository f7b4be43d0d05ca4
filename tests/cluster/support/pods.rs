//! What a host holds for its pods.

use lab::*;

pub const LEASES: &str = "/var/lib/cni/networks/cbr0";

/// The addresses that have a lease, sorted as text.
pub fn leases(host: &Host) -> Vec<String> {
    let names = host.run(&format!("LC_ALL=C ls {LEASES}")).stdout;
    names.lines().filter(|name| name.parse::<std::net::IpAddr>().is_ok()).map(String::from).collect()
}

/// The pods' links, leases, stored hostPorts and rules for hostPorts, one a line.
pub fn traces_of_pods(host: &Host) -> String {
    let script = format!(
        "ls /sys/class/net | grep kna || true; ls {LEASES} | grep -v -e lock -e last_reserved || true
         nft list table inet kube-node-agent-pods | grep -E 'dnat ip6? to' || true"
    );
    host.sh(&script)
}

/// A hostPort for a pod's manifest, which leads to [`PORT`](super::PORT).
pub fn host_port(protocol: &str, port: u16) -> Value {
    json!({"protocol": protocol, "hostPort": port, "containerPort": super::PORT})
}
