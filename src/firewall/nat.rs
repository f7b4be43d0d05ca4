//! The agent's NAT table: it masquerades pod traffic that leaves the cluster range, drops what escapes NAT, and exempts
//! the tunnel from conntrack. Pure.

use std::net::IpAddr;

use ipnet::IpNet;

use crate::base::ip::Family;
use crate::config::NetworkConfig;
use crate::netlink::conntrack::Flow;
use crate::nftables::script::{as_nft_prints, chain, for_each_pod_link, for_each_range, nft_keyword};

pub const TABLE: &str = "kube-node-agent";
/// The first byte of every VXLAN header.
const VXLAN_FLAGS: u64 = 0x08;

pub fn translates(config: &NetworkConfig, family: Family) -> bool {
    let is_whole_family = |range: &IpNet| Family::of_net(*range) == family && range.prefix_len() == 0;
    config.masquerade && !config.masquerade_except.iter().any(is_whole_family)
}

/// The table as `nft list` prints it. Only parsed values go in, never outside text. `untracked` are this host's
/// addresses at which the tunnel's packets are to skip connection tracking.
pub fn table(config: &NetworkConfig, pod_cidrs: &[IpNet], untracked: &[IpAddr]) -> String {
    let translated: Vec<IpNet> =
        pod_cidrs.iter().copied().filter(|cidr| translates(config, Family::of_net(*cidr))).collect();
    let mut chains = String::new();
    if !translated.is_empty() {
        let hook = "type nat hook postrouting priority srcnat; policy accept;";
        chains +=
            &chain("postrouting", &format!("{hook}\n{}", leaving(config, &translated, "masquerade fully-random")));
        // Most packets stay in the cluster, and each rule that they pass costs time.
        let mut forward = "type filter hook forward priority filter; policy accept;\n".to_owned();
        forward += &for_each_range(&config.cluster_cidrs, |ip, range| format!("{ip} daddr {range} accept\n"));
        forward += ESCAPED_NAT;
        chains += &chain("forward", &(forward + &stranded(config, &translated, "goto untranslated")));
    }
    // This has rules even if nothing is translated, as a table with none cannot replace its earlier shield.
    let drops = leaving(config, &translated, "drop") + &stranded(config, &translated, "drop");
    chains += &chain("untranslated", &drops);
    if !untracked.is_empty() {
        chains += &chain("prerouting", &untrack_tunnel(config, "prerouting", "daddr", untracked));
        chains += &chain("output", &untrack_tunnel(config, "output", "saddr", untracked));
    }
    format!("table inet {TABLE} {{\n{chains}}}\n")
}

/// The `notrack` chains need no shield, since the tunnel also works when it is tracked.
pub fn is_shielded(chain: &str) -> bool {
    !["prerouting", "output"].contains(&chain)
}

/// The kernel decides on NAT at a connection's first packet. These rules find the packets that would leave
/// untranslated: those of no connection, such as a late FIN, and those of a connection that began while the table was
/// missing.
const ESCAPED_NAT: &str = "ct state invalid,untracked goto untranslated
ct direction reply accept
ct status snat accept
ct status confirmed goto untranslated
";

/// Rules that do `action` with the packets that must not show a pod's address.
fn leaving(config: &NetworkConfig, pod_cidrs: &[IpNet], action: &str) -> String {
    let mut rules = for_each_pod_link(|link| format!("oifname {link} return\n"));
    for pods in pod_cidrs {
        let family = Family::of_net(*pods);
        let ip = nft_keyword(family);
        let multicast = multicast(family);
        let exempt = config.cluster_cidrs.iter().chain(&config.masquerade_except);
        for range in exempt.filter(|range| Family::of_net(**range) == family) {
            rules += &format!("{ip} daddr {} return\n", as_nft_prints(*range));
        }
        rules += &format!("{ip} saddr {} {ip} daddr != {multicast} {action}\n", as_nft_prints(*pods));
    }
    rules
}

fn multicast(family: Family) -> &'static str {
    match family {
        Family::V4 => "224.0.0.0/4",
        Family::V6 => "ff00::/8",
    }
}

/// Rules that do `action` with the packets of pods that still run in an earlier pod CIDR.
fn stranded(config: &NetworkConfig, pod_cidrs: &[IpNet], action: &str) -> String {
    let mut rules = String::new();
    for pods in pod_cidrs {
        let family = Family::of_net(*pods);
        let (ip, pods, multicast) = (nft_keyword(family), as_nft_prints(*pods), multicast(family));
        for cluster in family.nets_in(&config.cluster_cidrs) {
            rules += &for_each_pod_link(|link| {
                format!("iifname {link} {ip} saddr {cluster} {ip} daddr != {multicast} {ip} saddr != {pods} {action}\n")
            });
        }
    }
    rules
}

/// Whether the table drops a flow's packets for ever: it began without NAT, and each packet refreshes its conntrack
/// entry. TCP is left out, since a connection cannot continue from another address and times out by itself.
pub fn is_stuck(config: &NetworkConfig, pod_cidrs: &[IpNet], own_addresses: &[IpAddr], flow: Flow) -> bool {
    let is_from_pod = pod_cidrs.iter().any(|cidr| cidr.contains(&flow.source));
    let is_exempt =
        config.cluster_cidrs.iter().chain(&config.masquerade_except).any(|it| it.contains(&flow.destination))
            || own_addresses.contains(&flow.destination)
            || flow.destination.is_multicast();
    is_from_pod && !is_exempt && !flow.is_tcp() && !flow.has_source_nat
}

/// The VXLAN header is matched too, since NAT may give a pod's connection the tunnel's port.
fn untrack_tunnel(config: &NetworkConfig, hook: &str, side: &str, addresses: &[IpAddr]) -> String {
    let header = VXLAN_FLAGS << 56 | u64::from(config.vni) << 8;
    let mut body = format!("type filter hook {hook} priority raw; policy accept;\n");
    for address in addresses {
        let ip = nft_keyword(Family::of(*address));
        body += &format!("{ip} {side} {address} udp dport {} @th,64,64 {header:#x} notrack\n", config.port);
    }
    body
}

/// Whether a listing has NAT for a pod CIDR that is not among these.
pub fn is_for_other_pods(listing: &str, pod_cidrs: &[IpNet]) -> bool {
    let is_known =
        |rule: &str| pod_cidrs.iter().any(|cidr| rule.contains(&format!(" saddr {} ", as_nft_prints(*cidr))));
    listing.lines().any(|rule| rule.contains("masquerade") && !is_known(rule))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::network::testing::{config, report};

    #[test]
    fn a_range_that_is_exempt_from_nat_is_exempt_from_the_drop_too() {
        for (except, exempt, translated) in [
            (&[][..], &["10.244.0.0/16", "fd00:244::/48"][..], &["10.244.1.0/24", "fd00:244:0:1::/64"][..]),
            (&["192.0.2.9/32", "::/0"], &["10.244.0.0/16", "192.0.2.9"], &["10.244.1.0/24"]),
            (&["0.0.0.0/0", "::/0"], &[], &[]),
        ] {
            let masquerade_except = except.iter().map(|range| range.parse().unwrap()).collect();
            let table = table(&NetworkConfig { masquerade_except, ..config() }, &report().pod_cidrs, &[]);
            let ranges = |action: &str| {
                let rules = table.lines().filter(|rule| rule.starts_with("ip") && rule.ends_with(action));
                Vec::from_iter(rules.map(|rule| rule.split(' ').nth(2).unwrap()))
            };
            assert!(table.contains(" return\n"), "it has no rule for its shield: {table}");
            assert_eq!(ranges("return"), [exempt, exempt].concat(), "{table}");
            assert_eq!([ranges("masquerade fully-random"), ranges("drop")], [translated; 2], "{table}");
        }
    }

    #[test]
    fn only_a_pods_untranslated_flow_to_the_outside_is_stuck() {
        let config = NetworkConfig { masquerade_except: vec!["172.16.0.0/12".parse().unwrap()], ..config() };
        let ip = |text: &str| text.parse::<IpAddr>().unwrap();
        let flow = Flow {
            source: ip("10.244.1.2"),
            destination: ip("203.0.113.1"),
            called: "203.0.113.1:53".parse().unwrap(),
            protocol: 17,
            has_source_nat: false,
        };
        let is_stuck = |flow| is_stuck(&config, &report().pod_cidrs, &[ip("192.0.2.11")], flow);
        assert!(is_stuck(flow));
        for destination in ["10.244.2.2", "172.16.0.1", "192.0.2.11", "224.0.0.251"] {
            assert!(!is_stuck(Flow { destination: ip(destination), ..flow }), "{destination}");
        }
        for other in [
            Flow { protocol: 6, ..flow },
            Flow { has_source_nat: true, ..flow },
            Flow { source: ip("192.0.2.11"), ..flow },
        ] {
            assert!(!is_stuck(other), "{other:?}");
        }
    }
}
