use serde_json::json;

use super::packet::Payload;
use super::rules::Table;
use super::rules::Verdict::{Accepted, Dropped};
use super::{iptables, nft, *};
use crate::base::ip::Family;

fn from_a_pod(hook: Hook) -> Packet<'static> {
    let (source, destination) = ("10.244.1.0/24".parse().unwrap(), "10.244.0.0/16".parse().unwrap());
    Packet {
        hook,
        source,
        destination,
        from_link: Some("cni0"),
        to_link: Some("eth0"),
        payload: Payload::ANY_TCP,
        is_marked: false,
    }
}

fn verdicts(tables: Vec<Table>, packet: Packet<'_>) -> Vec<Verdict> {
    let firewall = Firewall { tables: tables.into_iter().map(Into::into).collect(), ..Firewall::default() };
    firewall.chain_results(&packet).into_iter().flat_map(|result| result.verdicts).collect()
}

/// A table with the base chain `chain` and a chain named SUB. Rules are separated by semicolons.
fn saved(chain: &str, policy: &str, rules: &str) -> Vec<Table> {
    let rules = rules.replace("; ", "\n");
    iptables::parse(&format!("*t\n:{chain} {policy} [0:0]\n:SUB - [0:0]\n{rules}\nCOMMIT\n"), "iptables", Family::V4)
}

#[test]
fn a_forwarded_packet_gets_the_verdict_that_iptables_gives_it() {
    for (policy, rules, expected) in [
        ("ACCEPT", "", &[Accepted][..]),
        ("DROP", "", &[Dropped]),
        ("ACCEPT", "-A FORWARD -j LOG; -A FORWARD -j REJECT --reject-with icmp-host-prohibited", &[Dropped]),
        ("ACCEPT", "-A FORWARD -j DROP; -A FORWARD -s 10.244.0.0/16 -j ACCEPT", &[Dropped]),
        ("DROP", "-A FORWARD -s 10.0.0.0/8 -m comment --comment \"not -j DROP\" -j ACCEPT", &[Accepted]),
        ("DROP", "-A FORWARD ! -s 10.0.0.0/8 -j ACCEPT", &[Dropped]),
        ("DROP", "-A FORWARD -i docker0 ! -o docker0 -j ACCEPT", &[Dropped]),
        ("DROP", "-A FORWARD -i cni+ -j ACCEPT", &[Accepted]),
        ("DROP", "-A FORWARD -p icmp -m icmp --icmp-type 8 -j ACCEPT", &[Dropped]),
        ("DROP", "-A FORWARD -m conntrack --ctstate RELATED,ESTABLISHED -j ACCEPT", &[Dropped]),
        ("DROP", "-A FORWARD -m mark --mark 0x4000/0x4000 -j ACCEPT", &[Dropped]),
        ("ACCEPT", "-A FORWARD -m conntrack --ctstate INVALID -j DROP", &[Accepted]),
        ("DROP", "-A FORWARD -j SUB; -A SUB -j ACCEPT", &[Accepted]),
        ("DROP", "-A FORWARD -j SUB; -A FORWARD -j ACCEPT; -A SUB -j RETURN; -A SUB -j DROP", &[Accepted]),
        ("DROP", "-A FORWARD -g SUB; -A FORWARD -j ACCEPT", &[Dropped]),
        ("DROP", "-A FORWARD -j SUB; -A SUB -j SUB; -A SUB -j SUB", &[Dropped]),
        ("DROP", "-A FORWARD -m set --match-set pods src -j ACCEPT", &[Accepted, Dropped]),
        ("DROP", "-A FORWARD -s 10.244.1.5/32 -j ACCEPT", &[Accepted, Dropped]),
        ("DROP", "-A FORWARD -p tcp -j ACCEPT", &[Accepted]),
        ("DROP", "-A FORWARD -p tcp -m tcp --dport 22 -j ACCEPT", &[Dropped]),
        ("DROP", "-A FORWARD -j NFQUEUE --queue-num 100", &[Accepted]),
        (
            "DROP",
            "-A FORWARD -j MARK --set-xmark 0x2/0x2; -A FORWARD -m mark --mark 0x2/0x2 -j ACCEPT",
            &[Accepted, Dropped],
        ),
        ("DROP", "-A FORWARD -i vpn0 -j MARK --set-xmark 0x2/0x2; -A FORWARD -m mark --mark 0x2 -j ACCEPT", &[Dropped]),
        (
            "DROP",
            "-A FORWARD -j CONNMARK --restore-mark; -A FORWARD -j KUBE-FORWARD; \
             -A KUBE-FORWARD -m mark --mark 0x4000/0x4000 -j ACCEPT",
            &[Dropped],
        ),
        ("ACCEPT", "-A FORWARD -m set --match-set banned src -j DROP", &[Accepted]),
    ] {
        assert_eq!(verdicts(saved("FORWARD", policy, rules), from_a_pod(Hook::Forward)), expected, "{policy} {rules}");
    }
}

#[test]
fn ports_match_in_lists_and_ranges() {
    let packet = Packet { payload: Payload::Udp(8473), ..from_a_pod(Hook::Input) };
    for (rules, expected) in [
        ("-A INPUT -p udp -m udp --dport 8473 -j ACCEPT", Accepted),
        ("-A INPUT -p udp -m udp --dport 8472 -j ACCEPT", Dropped),
        ("-A INPUT -p tcp -m tcp --dport 8473 -j ACCEPT", Dropped),
        ("-A INPUT -p udp -m multiport --dports 53,8000:9000 -j ACCEPT", Accepted),
        ("-A INPUT -m addrtype --dst-type BROADCAST -j ACCEPT", Dropped),
    ] {
        assert_eq!(verdicts(saved("INPUT", "DROP", rules), packet), [expected], "{rules}");
    }
}

#[test]
fn nft_rules_are_judged_with_their_sets_and_maps() {
    let is = |left, op, right| json!({"match": {"left": left, "op": op, "right": right}});
    let source = |protocol| json!({"payload": {"protocol": protocol, "field": "saddr"}});
    let range = json!({"prefix": {"addr": "10.244.0.0", "len": 16}});
    let by_state =
        |state| json!({"vmap": {"key": {"ct": {"key": "state"}}, "data": {"set": [[state, {"accept": null}]]}}});
    let accept = json!({"accept": null});
    for (statements, expected) in [
        (json!([{"counter": {}}]), &[Dropped][..]),
        (json!([is(source("ip"), "==", range.clone()), {"counter": {}}, accept]), &[Accepted]),
        (json!([is(source("ip"), "==", json!("@pods")), accept]), &[Accepted]),
        (json!([is(source("ip"), "!=", json!({"set": ["192.0.2.1", range]})), accept]), &[Dropped]),
        (json!([is(source("ip6"), "!=", json!("fd00::1")), accept]), &[Dropped]),
        (json!([is(json!({"&": [{"meta": {"key": "mark"}}, 16384]}), "!=", json!(0)), accept]), &[Dropped]),
        (json!([by_state("established")]), &[Dropped]),
        (json!([by_state("new")]), &[Accepted]),
        (json!([{"queue": {"num": 100}}]), &[Accepted]),
        (json!([{"mangle": {"key": {"meta": {"key": "mark"}}, "value": 2}}, accept]), &[Accepted]),
        (json!([{"xt": {"type": "match", "name": "conntrack"}}, accept]), &[Accepted, Dropped]),
    ] {
        let listing = json!({"nftables": [
            {"table": {"family": "inet", "name": "t"}},
            {"set": {"family": "inet", "table": "t", "name": "pods", "elem": [range]}},
            {"chain": {"family": "inet", "table": "t", "name": "c", "hook": "forward", "policy": "drop"}},
            {"rule": {"family": "inet", "table": "t", "chain": "c", "expr": statements}},
        ]});
        let tables = nft::parse(&listing.to_string(), nft::Detail::Full).unwrap();
        assert_eq!(verdicts(tables, from_a_pod(Hook::Forward)), expected, "{statements}");
    }
}
