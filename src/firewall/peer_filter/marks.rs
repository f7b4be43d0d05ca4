//! The chains that mark what `--accept-forwarding auto` lets through. Others' chains cannot use our sets, so they get
//! one rule that accepts the mark. Pure.

use super::inputs::RuleInputs;
use crate::base::device::Device;
use crate::config::{NetworkConfig, Routing};
use crate::nftables::script::{chain, for_each_family, for_each_pod_link, for_each_range};

/// One bit of the packet mark. kube-proxy, portmap, Calico, Cilium, Tailscale and wg-quick leave it clear.
pub const ACCEPT_MARK: u32 = 0x10;
/// Kubernetes' default.
const NODE_PORTS: &str = "30000-32767";

/// The marks are also set with `--accept-forwarding true`, so that a change between that and `auto` loses no packet.
pub fn are_wanted(config: &NetworkConfig) -> bool {
    config.cni_conf_dir.is_some() && config.accept_forwarding.is_on()
}

/// The marking chains need no shield, since a flush also removes the rules that accept the mark.
pub fn is_shielded(chain: &str) -> bool {
    !chain.starts_with("mark_")
}

pub fn chains(inputs: &RuleInputs<'_>) -> String {
    let clear = format!("meta mark set meta mark & {:#010x}", !ACCEPT_MARK);
    // The mark is cleared after the firewall's chains, because NAT rules and a tunnel's routing also match on marks.
    let after = |name: &str| format!("{}{clear}\n", hook(name, "2147483000"));
    chain("mark_yes", &format!("{} accept\n", set_mark()))
        + &chain("mark_no", &format!("{clear} accept\n"))
        + &prerouting(inputs)
        + &forward(inputs)
        + &chain("mark_forward_end", &after("forward"))
        + &input(inputs.config)
        + &chain("mark_input_end", &after("input"))
}

fn hook(name: &str, priority: &str) -> String {
    format!("type filter hook {name} priority {priority}; policy accept;\n")
}

fn set_mark() -> String {
    format!("meta mark set meta mark | {ACCEPT_MARK:#010x}")
}

fn is_marked() -> String {
    format!("meta mark & {ACCEPT_MARK:#010x} == {ACCEPT_MARK:#010x}")
}

/// Marks a new connection by what later hooks cannot see: that it was made to one of this host's addresses, as to a
/// NodePort or a hostPort, or that it comes from a peer's pod and passes a reverse path check.
fn prerouting(inputs: &RuleInputs<'_>) -> String {
    let cluster = &inputs.config.cluster_cidrs;
    let mut before = hook("prerouting", "dstnat - 10");
    before += "ct state established,related accept\nct state new fib daddr type local goto mark_yes\n";
    before += &for_each_range(cluster, |ip, range| format!("{ip} saddr {range} goto mark_from_range\n"));
    let from_range = for_each_range(cluster, |ip, range| format!("{ip} daddr {range} goto mark_in_range\n"));
    let mut in_range = for_each_pod_link(|link| format!("iifname {link} accept\n"));
    in_range += &match inputs.config.routing {
        // Peers need not be known, so the whole range counts as their pods.
        Routing::Off => "goto mark_peers_pod\n".to_owned(),
        _ => inputs.if_peer_pod("saddr", "goto mark_peers_pod"),
    };
    // A peer may send unencrypted for a moment after our route to it has moved to WireGuard.
    let peers_pod = format!(
        "fib saddr . iif oif exists goto mark_yes\nfib saddr oifname \"{}\" goto mark_yes\n",
        Device::Wireguard
    );

    let after = format!("{}{} ct status dnat goto mark_translated\n", hook("prerouting", "dstnat + 10"), is_marked());
    let mut translated = for_each_range(cluster, |ip, range| format!("{ip} daddr {range} accept\n"));
    translated += &for_each_family(|ip, v| format!("{ip} daddr @peers{v} accept\n{ip} daddr @own{v} accept\n"));
    translated += "goto mark_no\n";
    chain("mark_before_dnat", &before)
        + &chain("mark_from_range", &from_range)
        + &chain("mark_in_range", &in_range)
        + &chain("mark_peers_pod", &peers_pod)
        + &chain("mark_after_dnat", &after)
        + &chain("mark_translated", &translated)
}

fn forward(inputs: &RuleInputs<'_>) -> String {
    let cluster = &inputs.config.cluster_cidrs;
    let is_marked = is_marked();
    let mut forward = hook("forward", "mangle + 10");
    // Most packets need only the first rule.
    forward += &for_each_range(cluster, |ip, range| {
        format!("{ip} saddr {range} ct state established,related {} accept\n", set_mark())
    });
    forward += "ct state established,related goto mark_established\n";
    forward +=
        &for_each_pod_link(|from| for_each_pod_link(|to| format!("iifname {from} oifname {to} goto mark_yes\n")));
    forward += &format!("{is_marked} ct status dnat accept\n");
    forward += &for_each_range(cluster, |ip, range| {
        for_each_pod_link(|link| format!("iifname {link} {ip} saddr {range} goto mark_from_pod\n"))
    });
    forward += &for_each_pod_link(|link| format!("oifname {link} goto mark_to_pod\n"));
    forward += "goto mark_no\n";

    let mut established = for_each_range(cluster, |ip, range| format!("{ip} daddr {range} goto mark_yes\n"));
    // A NodePort's backend may have its Node's own address.
    established += &for_each_family(|ip, v| {
        format!(
            "ct status dnat {ip} saddr @peers{v} goto mark_yes\nct status dnat {ip} daddr @peers{v} goto mark_yes\n"
        )
    });
    established += "goto mark_no\n";

    // Links are matched by index, so that no outside text goes into the script.
    let mut from_pod =
        String::from_iter(inputs.report.exit_bridges.iter().map(|link| format!("oif {link} goto mark_yes\n")));
    from_pod += "meta oifkind \"bridge\" goto mark_no\ngoto mark_yes\n";

    let mut to_pod =
        String::from_iter(inputs.tunnels().iter().map(|device| format!("iifname \"{device}\" goto mark_yes\n")));
    to_pod += &for_each_range(cluster, |ip, range| format!("{is_marked} {ip} saddr {range} accept\n"));
    to_pod += &for_each_family(|ip, v| format!("{ip} saddr @peers{v} goto mark_yes\n"));
    to_pod += "goto mark_no\n";

    chain("mark_forward", &forward)
        + &chain("mark_established", &established)
        + &chain("mark_from_pod", &from_pod)
        + &chain("mark_to_pod", &to_pod)
}

/// Both tunnels' ports are marked whatever the settings, as a device outlasts a change of them for a while.
fn input(config: &NetworkConfig) -> String {
    let NetworkConfig { port, wireguard_port, .. } = config;
    let mut input = hook("input", "mangle + 10");
    input += &format!("{} ct status dnat jump mark_node_port\n", is_marked());
    let node_port = ["tcp", "udp"].map(|it| format!("meta l4proto {it} ct original proto-dst {NODE_PORTS} accept\n"));
    input += &for_each_pod_link(|link| format!("iifname {link} goto mark_no\n"));
    input += &for_each_family(|ip, v| {
        format!(
            "udp dport {port} {ip} saddr @peers{v} goto mark_yes\n\
             udp dport {wireguard_port} {ip} saddr @peers{v} goto mark_yes\n\
             udp dport {wireguard_port} {ip} saddr @external{v} goto mark_yes\n"
        )
    });
    input += "goto mark_no\n";
    chain("mark_input", &input) + &chain("mark_node_port", &node_port.concat())
}
