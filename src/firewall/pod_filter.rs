//! The table for this host's pods: it lets each send only from its own addresses, and forwards their hostPorts. Pure.

use std::collections::BTreeSet;

use crate::base::device::POD_LINK_PREFIX;
use crate::base::ip::Family;
use crate::cni::host_ports::{Forward, HostPort};
use crate::nftables::script::{chain, nft_keyword};

pub const TABLE: &str = "kube-node-agent-pods";

/// The table as `nft list` prints it. Only parsed values go in, never outside text. NAT switches conntrack on, so its
/// chains exist only while there is a hostPort.
pub fn table(forwards: &[Forward]) -> String {
    // `rp_filter` would not do: IPv6 has none, and a loose setting for all links overrides a link's own.
    let mut sources = format!(
        "type filter hook prerouting priority raw; policy accept;\n\
         iifname \"{POD_LINK_PREFIX}*\" fib saddr . iif oif missing drop\n"
    );
    let mut chains = String::new();
    if !forwards.is_empty() {
        // Such a pod's link has `route_localnet`, which must not open the host's loopback addresses to it.
        sources += &format!("iifname \"{POD_LINK_PREFIX}*\" ip daddr 127.0.0.0/8 drop\n");
        chains = host_ports(forwards);
    }
    format!("table inet {TABLE} {{\n{}{chains}}}\n", chain("sources", &sources))
}

/// They come after kube-proxy's rules, so that a Service with the same address and port wins.
fn host_ports(forwards: &[Forward]) -> String {
    let arriving = "type nat hook prerouting priority dstnat + 1; policy accept;\n\
                    ip daddr 127.0.0.0/8 accept\nfib daddr type local goto host_ports\n";
    // IPv6 cannot route a packet from its loopback address.
    let local = "type nat hook output priority -99; policy accept;\n\
                 ip6 daddr ::1 accept\nfib daddr type local goto host_ports\n";

    // A pod cannot answer a packet from its own address, or from the host's loopback.
    let mut sources = format!(
        "type nat hook postrouting priority srcnat + 1; policy accept;\n\
         ct status dnat oifname \"{POD_LINK_PREFIX}*\" ip saddr 127.0.0.0/8 masquerade\n"
    );
    for pod in BTreeSet::from_iter(forwards.iter().map(|forward| forward.pod)) {
        let ip = nft_keyword(Family::of(pod));
        sources += &format!("ct status dnat {ip} saddr {pod} {ip} daddr {pod} masquerade\n");
    }
    chain("arriving", arriving)
        + &chain("local", local)
        + &chain("host_ports", &String::from_iter(forwards.iter().map(rule)))
        + &chain("hairpin", &sources)
}

fn rule(forward: &Forward) -> String {
    let Forward { port: HostPort { protocol, host_ip, host_port, container_port }, pod } = *forward;
    let ip = nft_keyword(Family::of(pod));
    let called = match host_ip {
        Some(address) => format!("{ip} daddr {address}"),
        None => format!("meta nfproto {}", if pod.is_ipv4() { "ipv4" } else { "ipv6" }),
    };
    let target = std::net::SocketAddr::new(pod, container_port);
    format!("{called} {} dport {host_port} dnat {ip} to {target}\n", protocol.name())
}
