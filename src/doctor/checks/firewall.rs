//! The commands that make a firewall admit what it drops. Those of ufw and firewalld also store the change.

use ipnet::IpNet;

use crate::base::device::POD_LINK_PREFIX;
use crate::base::ip::Family;
use crate::config::NetworkConfig;
use crate::doctor::remedy::{note, quote};
use crate::faults::{Blocked, DroppingRule, Findings, HostFault, Manager};
use crate::firewall::simulator::Hook;
use crate::nftables::script::nft_keyword;

/// firewalld's policy that lets others reach the pods.
const POLICY: &str = "kube-node-agent";

pub fn admit(traffic: Blocked, rule: &DroppingRule, findings: &Findings, config: &NetworkConfig) -> String {
    let mut lines = match rule.manager {
        Some(Manager::Ufw) => with_ufw(traffic, rule, config),
        Some(Manager::Firewalld { .. }) => return with_firewalld(findings, config).join("\n"),
        None => by_hand(traffic, rule),
    };
    if matches!(traffic, Blocked::Pods(_)) && rule.hook == Hook::Forward && !config.accept_forwarding.is_on() {
        lines.insert(0, note("Set acceptForwarding: auto to have the service do this, or:"));
    }
    lines.join("\n")
}

fn is_outbound(rule: &DroppingRule) -> bool {
    matches!(rule.hook, Hook::Output | Hook::Postrouting)
}

/// `prepend` puts a rule before any that denies.
fn with_ufw(traffic: Blocked, rule: &DroppingRule, config: &NetworkConfig) -> Vec<String> {
    let for_each_range = |command: &str| -> Vec<String> {
        config.cluster_cidrs.iter().map(|range| format!("ufw {command} {range}")).collect()
    };
    let direction = if is_outbound(rule) { "out" } else { "in" };
    match traffic {
        Blocked::Pods(_) => ["route prepend allow from", "route prepend allow to"].map(for_each_range).concat(),
        Blocked::HostAndPods(_) if is_outbound(rule) => for_each_range("prepend allow out to"),
        Blocked::HostAndPods(_) | Blocked::PodsToServices(_) => for_each_range("prepend allow in from"),
        Blocked::PodsToApi(range, port) => {
            vec![format!("ufw prepend allow in proto tcp from {range} to any port {port}")]
        }
        Blocked::Wireguard(_, port) if is_outbound(rule) => {
            vec![format!("ufw prepend allow out proto udp from any port {port}")]
        }
        Blocked::Vxlan(_, port) | Blocked::Wireguard(_, port) => {
            vec![format!("ufw prepend allow {direction} proto udp to any port {port}")]
        }
    }
}

/// One remedy for all that firewalld drops, as each reload interrupts the tunnel.
fn with_firewalld(findings: &Findings, config: &NetworkConfig) -> Vec<String> {
    let mut lines: Vec<String> = Vec::new();
    for fault in &findings.faults {
        let HostFault::FirewallDrops { traffic, rule } = fault else { continue };
        if let Some(Manager::Firewalld { .. }) = rule.manager {
            let new = firewalld_changes(*traffic, rule, &config.cluster_cidrs).into_iter();
            let new =
                Vec::from_iter(new.map(|it| format!("firewall-cmd --permanent {it}")).filter(|it| !lines.contains(it)));
            lines.extend(new);
        }
    }
    lines.push("firewall-cmd --reload".to_owned());
    lines
}

fn firewalld_changes(traffic: Blocked, rule: &DroppingRule, ranges: &[IpNet]) -> Vec<String> {
    // The chain of a zone has its name. Any other is taken for the default zone's.
    let zone = rule.chain.strip_prefix("filter_IN_").filter(|zone| !zone.starts_with("policy_"));
    let zone = zone.map(|zone| format!("--zone={} ", quote(zone.trim_end_matches("_deny")))).unwrap_or_default();
    match traffic {
        // The zone admits what pods send. The policy admits what hosts, such as the API server's, send to pods.
        Blocked::Pods(_) | Blocked::HostAndPods(_) | Blocked::PodsToServices(_) => {
            let sources = ranges.iter().map(|range| format!("--zone=trusted --add-source={range}"));
            let create =
                format!("--get-policies | grep -qw {POLICY} || firewall-cmd --permanent --new-policy={POLICY}");
            let settings = ["--add-ingress-zone=ANY", "--add-egress-zone=trusted", "--set-target=ACCEPT"];
            sources.chain([create]).chain(settings.map(|it| format!("--policy={POLICY} {it}"))).collect()
        }
        Blocked::PodsToApi(range, port) => {
            let family = Family::of_net(range).name().to_lowercase();
            let rich =
                format!("rule priority=-1 family={family} source address={range} port port={port} protocol=tcp accept");
            vec![format!("{zone}--add-rich-rule='{rich}'")]
        }
        Blocked::Vxlan(_, port) | Blocked::Wireguard(_, port) => vec![format!("{zone}--add-port={port}/udp")],
    }
}

/// The rule goes in the base chain that drops, as an accept in another table would not save the packet. It goes last
/// where that will do, so that network policies and kube-proxy still have their say.
fn by_hand(traffic: Blocked, rule: &DroppingRule) -> Vec<String> {
    let (table, chain) = (quote(&rule.table), quote(&rule.base_chain));
    let (flag, verb) = if rule.reaches_end { ("-A", "add") } else { ("-I", "insert") };
    let command = |[in_iptables, in_nft]: [String; 2]| match &rule.iptables {
        Some(program) => format!("{program} -t {table} {flag} {chain} {in_iptables} -j ACCEPT"),
        None => format!("nft {verb} rule {} {table} {chain} {in_nft} accept", rule.nft_family),
    };
    let commands = matches(traffic, rule).into_iter().map(command);
    commands.chain([note("Add the same to the rules that are loaded at boot.")]).collect()
}

/// What each new rule must match, in iptables' words and in nft's.
fn matches(traffic: Blocked, rule: &DroppingRule) -> Vec<[String; 2]> {
    let ip = |range: IpNet| nft_keyword(Family::of_net(range));
    match traffic {
        Blocked::Pods(range) => [("-s", "saddr"), ("-d", "daddr")]
            .map(|(flag, side)| [format!("{flag} {range}"), format!("{} {side} {range}", ip(range))])
            .into(),
        Blocked::PodsToServices(range) => vec![[format!("-s {range}"), format!("{} saddr {range}", ip(range))]],
        Blocked::HostAndPods(family) => between_host_and_pods(family, rule),
        Blocked::PodsToApi(range, port) => {
            vec![[format!("-s {range} -p tcp --dport {port}"), format!("{} saddr {range} tcp dport {port}", ip(range))]]
        }
        Blocked::Wireguard(_, port) if is_outbound(rule) => {
            vec![[format!("-p udp --sport {port}"), format!("udp sport {port}")]]
        }
        Blocked::Vxlan(_, port) | Blocked::Wireguard(_, port) => {
            vec![[format!("-p udp --dport {port}"), format!("udp dport {port}")]]
        }
    }
}

/// Pods gain no port of the host by these: only their answers and their neighbour discovery come in.
fn between_host_and_pods(family: Family, rule: &DroppingRule) -> Vec<[String; 2]> {
    let (flag, side) = if is_outbound(rule) { ("-o", "oifname") } else { ("-i", "iifname") };
    let on_link = |in_iptables: &str, in_nft: &str| {
        [format!("{flag} {POD_LINK_PREFIX}+{in_iptables}"), format!("{side} '\"{POD_LINK_PREFIX}*\"'{in_nft}")]
    };
    if rule.hook == Hook::Output || rule.nft_family == "arp" {
        return vec![on_link("", "")];
    }
    let answers = (rule.hook == Hook::Input)
        .then(|| on_link(" -m conntrack --ctstate ESTABLISHED,RELATED", " ct state established,related"));
    let discovery = match family {
        Family::V4 => (rule.nft_family == "netdev").then(|| on_link("", " meta protocol arp")),
        Family::V6 => Some(on_link(" -p ipv6-icmp", " meta l4proto ipv6-icmp")),
    };
    answers.into_iter().chain(discovery).collect()
}
