use super::Change::{Append, InsertBefore, Move, Remove};
use super::*;
use crate::config::AcceptForwarding::{All, Marked, Off};
use crate::config::{Encrypt, Routing};
use crate::firewall::simulator::iptables;
use crate::firewall::testing::firewall;
use crate::network::testing::{config, report};

/// FROM, TO, MARKED and MARKED_IN stand for our rules.
fn with_ours(rules: &str) -> Firewall {
    let mut rules = rules.to_owned();
    for (word, rule) in [
        ("FROM", "FORWARD -s 10.244.0.0/16"),
        ("TO", "FORWARD -d 10.244.0.0/16"),
        ("NARROW", "FORWARD -s 10.244.0.0/17"),
        ("MARKED_IN", "INPUT -m mark --mark 0x10/0x10"),
        ("MARKED", "FORWARD -m mark --mark 0x10/0x10"),
    ] {
        rules = rules.replace(word, &format!("-A {rule} -m comment --comment kube-node-agent -j ACCEPT"));
    }
    Firewall { has_marking_table: true, ..firewall(Family::V4, &rules) }
}

fn changes_with(config: &NetworkConfig, report: &Report, firewall: &Firewall) -> Vec<Change> {
    edits(firewall, &requirements(config, report)).iter().map(|edit| edit.change).collect()
}

fn changes(accept_forwarding: AcceptForwarding, firewall: &Firewall) -> Vec<Change> {
    changes_with(&NetworkConfig { accept_forwarding, ..config() }, &report(), firewall)
}

#[test]
fn openings_stand_just_before_what_would_drop_pod_traffic() {
    for (rules, expected) in [
        ("-P FORWARD DROP", &[Append, Append][..]),
        ("-P FORWARD ACCEPT", &[Append, Append]),
        ("-P FORWARD DROP; FROM; TO", &[]),
        ("-P FORWARD DROP; FROM", &[Append]),
        ("-P FORWARD DROP; FROM; TO; FROM", &[Remove(1)]),
        ("-P FORWARD DROP; -A FORWARD -s 10.244.0.0/16 -j ACCEPT", &[Append, Append]),
        ("-P FORWARD ACCEPT; -A FORWARD; -A FORWARD -j LOG; -A FORWARD -j REJECT", &[InsertBefore(3); 2]),
        ("-P FORWARD ACCEPT; -N A; -A FORWARD -j A; -A A -i cni0 -j DROP", &[InsertBefore(1); 2]),
        ("-P FORWARD DROP; -N A; -A FORWARD -g A", &[InsertBefore(1); 2]),
        (
            "-P FORWARD ACCEPT; -A FORWARD -j DROP; FROM; TO",
            &[Move { from: 2, before: 1 }, Move { from: 3, before: 1 }],
        ),
        ("-P FORWARD ACCEPT; FROM; TO; -A FORWARD -j DROP", &[]),
        // A policy for one pod, and a Service with no endpoints, keep their effect.
        ("-P FORWARD DROP; -A FORWARD -d 10.244.1.7/32 -j REJECT", &[Append, Append]),
        ("-P FORWARD DROP; -A FORWARD -d 10.96.0.9/32 -j REJECT; FROM; TO", &[]),
        ("-P INPUT DROP", &[]),
    ] {
        assert_eq!(changes(All, &with_ours(rules)), expected, "{rules}");
    }
}

#[test]
fn the_mark_is_accepted_in_forward_and_input_chains_as_late_as_will_do() {
    for (rules, expected) in [
        ("-P FORWARD DROP; -P INPUT DROP; -P OUTPUT DROP", &[Append, Append][..]),
        ("-P FORWARD DROP; -P INPUT DROP; MARKED; MARKED_IN", &[]),
        ("-P INPUT ACCEPT; -A INPUT -s 203.0.113.9/32 -j DROP; -A INPUT -j REJECT", &[InsertBefore(2)]),
        ("-P INPUT ACCEPT; -A INPUT -j REJECT; MARKED_IN", &[Move { from: 2, before: 1 }]),
        ("-P FORWARD ACCEPT; -A FORWARD -i eth0 ! -s 10.244.0.0/16 -j DROP", &[InsertBefore(1)]),
        ("-P FORWARD DROP; -N A; MARKED; -A FORWARD -j A", &[]),
        ("-P FORWARD DROP; -N A; MARKED; -A FORWARD -j A; -A A -d 10.244.1.7/32 -j DROP", &[Append]),
        ("-P FORWARD DROP; MARKED; -A FORWARD -d 10.244.1.7/32 -j REJECT", &[Append]),
        ("-P FORWARD DROP; MARKED; -A FORWARD -d 10.244.1.7/32 -j REJECT; MARKED", &[Remove(1)]),
    ] {
        assert_eq!(changes(Marked, &with_ours(rules)), expected, "{rules}");
    }
}

#[test]
fn the_input_chain_has_a_rule_while_a_tunnel_may_be_used() {
    let firewall = with_ours("-P INPUT ACCEPT; MARKED_IN; -A INPUT -j REJECT");
    let marked = NetworkConfig { accept_forwarding: Marked, ..config() };
    assert_eq!(changes_with(&marked, &Report { underlays: Vec::new(), ..report() }, &firewall), []);
    for (encrypt, expected) in [(Encrypt::Off, &[Remove(1)][..]), (Encrypt::Require, &[])] {
        let config = NetworkConfig { routing: Routing::Direct, encrypt, ..marked.clone() };
        assert_eq!(changes_with(&config, &report(), &firewall), expected);
    }
}

#[test]
fn old_rules_go_only_when_their_successors_work() {
    for (setting, rules, expected) in [
        (Marked, "FROM; TO", &[Append][..]),
        (Marked, "FROM; TO; MARKED", &[Remove(1), Remove(2)]),
        (All, "MARKED", &[Append, Append]),
        (All, "MARKED; FROM; TO", &[Remove(1)]),
        (All, "NARROW", &[Append, Append]),
        (All, "NARROW; FROM; TO", &[Remove(1)]),
        (Off, "-A FORWARD -s 10.244.0.0/16 -j ACCEPT; FROM; TO; MARKED", &[Remove(2), Remove(3), Remove(4)]),
    ] {
        assert_eq!(changes(setting, &with_ours(&format!("-P FORWARD DROP; {rules}"))), expected, "{setting:?} {rules}");
    }
    let unmarked = Firewall { has_marking_table: false, ..with_ours("-P FORWARD DROP; FROM; TO; MARKED") };
    assert_eq!(changes(Marked, &unmarked), []);
}

#[test]
fn a_chain_gets_no_rule_that_it_does_not_need_or_cannot_use() {
    for (name, policy, is_owned, expected) in [
        ("security", "DROP", false, &[Append][..]),
        ("security", "ACCEPT", false, &[]),
        ("security", "DROP", true, &[]),
        ("mangle", "DROP", false, &[]),
    ] {
        let tables = iptables::parse(&format!("*{name}\n-P FORWARD {policy}"), "iptables", Family::V4);
        let tables = tables.into_iter().map(|table| Rc::new(Table { is_owned, ..table })).collect();
        assert_eq!(changes(Marked, &Firewall { tables, ..Firewall::default() }), expected, "{name} {policy}");
    }
}
