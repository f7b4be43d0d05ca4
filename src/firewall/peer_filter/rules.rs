//! The table, as `nft list` prints it. Only parsed values go in, never outside text. Pure.

use super::inputs::RuleInputs;
use super::marks;
use super::members::{Element, SETS};
use crate::base::ip::Family;
use crate::base::text::join;
use crate::config::{AcceptForwarding, NetworkConfig, Routing};
use crate::firewall::nat;
use crate::nftables::script::{as_nft_prints, chain, for_each_family, for_each_pod_link, for_each_range, nft_keyword};
use crate::routing::transport::vxlan;

pub const TABLE: &str = "kube-node-agent-peers";

pub fn is_wanted(config: &NetworkConfig) -> bool {
    vxlan::is_allowed(config) || !config.encrypt.is_off() || marks::are_wanted(config)
}

/// A rule that uses conntrack switches it on, which can overload a busy host such as a load balancer. So those rules
/// are left out unless it is on already. Without conntrack there is no NAT, and they are not needed.
pub fn table(inputs: &RuleInputs<'_>, is_tracking: bool) -> String {
    let config = inputs.config;
    let is_tracking = is_tracking || config.masquerade || config.accept_forwarding == AcceptForwarding::Marked;
    let mut parts = String::from_iter(SETS.map(|(name, kind)| format!("set {name} {{\ntype {kind}\n}}\n")));
    parts += &tunnel_filter(config, is_tracking);
    if is_tracking {
        parts += &source_nat(inputs);
    }
    if marks::are_wanted(config) {
        parts += &marks::chains(inputs);
    }
    format!("table inet {TABLE} {{\n{parts}}}\n")
}

/// The commands that fill the sets.
pub fn elements(elements: impl Iterator<Item = Element>) -> String {
    let elements: Vec<Element> = elements.collect();
    let sets = elements.chunk_by(|a, b| a.set() == b.set());
    sets.map(|same| format!("add element inet {TABLE} {} {{ {} }}\n", same[0].set(), join(same, ", "))).collect()
}

/// VXLAN has no authentication, so its packets are filtered by source address. NAT would give a pod's forged VXLAN
/// packet the Node's address, so such a packet is dropped in postrouting, after any Service's DNAT.
///
/// Packets with another VNI on our port are another program's, and pass. A packet on its way to a peer is dropped only
/// if it has the VXLAN flags, since a peer can announce any address and port.
fn tunnel_filter(config: &NetworkConfig, is_tracking: bool) -> String {
    let NetworkConfig { port, vni, .. } = config;
    let input = format!("type filter hook input priority filter; policy accept;\nudp dport {port} goto arriving\n");
    let arriving = format!(
        "@th,96,24 != {vni:#x} accept\n{}drop\n",
        for_each_family(|ip, v| format!("{ip} daddr @own{v} goto only_from_peers\n"))
    );
    let postrouting = "type filter hook postrouting priority filter; policy accept;\n\
                       udp dport @ports @th,64,32 0x8000000 goto leaving\n";
    let from_no_pod = for_each_pod_link(|link| format!("iifname != {link} "));
    let leaving = for_each_family(|ip, v| {
        format!("{ip} saddr @own{v} {from_no_pod}accept\n{ip} daddr @peers{v} goto only_from_peers\n")
    });
    let only_from_peers = format!(
        "{}{}{}drop\n",
        for_each_pod_link(|link| format!("iifname {link} drop\n")),
        if is_tracking { "ct status dnat drop\n" } else { "" },
        for_each_family(|ip, v| format!("{ip} saddr @peers{v} accept\n"))
    );
    chain("input", &input)
        + &chain("arriving", &arriving)
        + &chain("postrouting", postrouting)
        + &chain("leaving", &leaving)
        + &chain("only_from_peers", &only_from_peers)
}

/// Runs after the NAT table and kube-proxy, and so translates only what they have not.
fn source_nat(inputs: &RuleInputs<'_>) -> String {
    let config = inputs.config;
    let mut hook = "type nat hook postrouting priority srcnat + 10; policy accept;\n".to_owned();
    hook.extend(inputs.tunnels().iter().map(|device| format!("oifname \"{device}\" goto entering_tunnel\n")));
    // With routing off, the agent does not know which addresses are pods'.
    for pods in inputs.report.pod_cidrs.iter().copied().filter(|_| config.routing != Routing::Off) {
        let family = Family::of_net(pods);
        for cluster in family.nets_in(&config.cluster_cidrs).filter(|_| nat::translates(config, family)) {
            let (ip, pods, cluster) = (nft_keyword(family), as_nft_prints(pods), as_nft_prints(cluster));
            hook += &format!("{ip} saddr {pods} {ip} daddr {cluster} {ip} daddr != {pods} goto within_range\n");
        }
    }
    chain("source", &hook)
        + &chain("entering_tunnel", &entering_tunnel(config))
        + &chain("within_range", &within_range(inputs))
}

/// Peers route only the cluster range back through a tunnel. A host's connection to a Service has the source that was
/// chosen for the Service's address, and kube-proxy replaces that only if it knows the range.
///
/// Without masquerading, a forwarded packet may be a reply that returns through another Node, so it keeps its source.
fn entering_tunnel(config: &NetworkConfig) -> String {
    let mut rules = for_each_family(|ip, v| format!("{ip} saddr @own{v} masquerade\n"));
    rules += &for_each_range(&config.cluster_cidrs, |ip, range| format!("{ip} saddr {range} return\n"));
    rules += "fib saddr type local masquerade\nct status dnat masquerade\n";
    rules += &for_each_range(&config.masquerade_except, |ip, range| format!("{ip} saddr {range} return\n"));
    for (family, name) in [(Family::V4, "ipv4"), (Family::V6, "ipv6")] {
        if nat::translates(config, family) {
            rules += &format!("meta nfproto {name} masquerade\n");
        }
    }
    rules
}

/// The NAT table exempts the whole cluster range, but a machine with an address in that range has no route back to
/// pods.
fn within_range(inputs: &RuleInputs<'_>) -> String {
    let config = inputs.config;
    let mut rules = inputs.if_peer_pod("daddr", "return");
    rules += &for_each_range(&config.masquerade_except, |ip, range| format!("{ip} daddr {range} return\n"));
    rules += &for_each_family(|ip, v| format!("{ip} daddr @peers{v} masquerade fully-random\n"));
    let shared = Vec::from_iter(config.cluster_cidrs.iter().copied().filter(|range| inputs.report.holds_host(*range)));
    rules + &for_each_range(&shared, |ip, range| format!("{ip} daddr {range} masquerade fully-random\n"))
}
