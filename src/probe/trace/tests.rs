use super::journeys::{End, Journeys};
use super::*;
use crate::faults::{Blocked, HostFault, Manager};
use crate::netlink::{TraceEvent, TraceVerdict};
use crate::network::testing::config;
use crate::stand_in::packet::{Body, Datagram, ETHERNET_HEADER, Ports, RST, Segment};
use crate::stand_in::{Call, CallKind, Profile};

fn call(kind: CallKind, to: &str) -> Packet {
    Call::small(kind, to.parse().unwrap()).first_packet(Profile::example().addresses[0], 61_500, 1430)
}

/// Each step is a table, a chain, and `drop` or `return` if that is its rule's verdict, or `policy` for one that drops.
fn ends(steps: &str) -> Vec<End> {
    let (mut journeys, mut table_before) = (Journeys::new("own"), "");
    for step in steps.split("; ") {
        let words = Vec::from_iter(step.split(' '));
        let (rule, verdict) = match words.get(2).copied() {
            Some("drop") => (Some(7), TraceVerdict::Drop),
            Some("policy") => (None, TraceVerdict::Drop),
            Some("return") => (Some(7), TraceVerdict::Leave),
            _ => (None, TraceVerdict::Other),
        };
        let is_first = std::mem::replace(&mut table_before, words[0]) != words[0] || words[0] == "own";
        let frame = call(CallKind::Tcp, "10.244.2.254").to_frame();
        let headers = if is_first { frame[ETHERNET_HEADER..].to_vec() } else { Vec::new() };
        let named = || TraceEvent { table: words[0].into(), chain: words[1].into(), ..TraceEvent::default() };
        journeys.note((step != "lost").then(|| TraceEvent { rule, verdict, headers, ..named() }));
    }
    journeys.ended().into_iter().map(|journey| journey.end).collect()
}

#[test]
fn a_packet_ends_where_it_was_last_seen_unless_it_left_or_arrived() {
    for (steps, expected) in [
        ("own before_prerouting_0; own after_prerouting; own before_forward; own after_postrouting", None),
        ("own before_prerouting; own after_input", None),
        ("own before_prerouting; own after_prerouting", Some(End::Unrouted)),
        ("own before_prerouting; own before_forward; t c", Some(End::Taken(Hook::Forward))),
        ("own before_prerouting; lost", None),
        ("t c drop", None),
    ] {
        assert_eq!(ends(steps), Vec::from_iter(expected), "{steps}");
    }
}

#[test]
fn a_drop_is_put_down_to_its_chain_and_the_base_chain_that_led_there() {
    for (steps, expected) in [
        ("filter FORWARD; filter SITE drop", ("FORWARD", "SITE", false, false)),
        ("mangle early; filter FORWARD; filter ufw-after; filter FORWARD policy", ("FORWARD", "FORWARD", true, true)),
        ("t c return; t c policy", ("c", "c", false, false)),
    ] {
        let [End::Dropped(found)] = &ends(&format!("own before_forward; {steps}"))[..] else { panic!("{steps}") };
        assert_eq!((&*found.base_chain, &*found.chain, found.reaches_end, found.has_passed_ufw), expected, "{steps}");
    }
}

fn legacy_rule(counts: [u64; 4], hook: Hook, taken: u64) -> Option<DroppingRule> {
    let saved = |[input, forward, site, banned]: [u64; 4]| {
        let text = format!(
            "*filter\n:INPUT DROP [{input}:0]\n:FORWARD DROP [{forward}:0]\n:SITE - [0:0]\n[99:0] -A FORWARD -j SITE\n\
             [{site}:0] -A SITE -p tcp -j REJECT --reject-with tcp-reset\n[{banned}:0] -A BANS -s 203.0.113.9/32 -j DROP\n"
        );
        legacy::parse(&text, Family::V4)
    };
    legacy::culprit(&legacy::rises(&saved([5; 4]), saved(counts.map(|it| it + 5))), Family::V4, hook, taken)
}

#[test]
fn in_legacy_iptables_the_counter_that_fits_the_hook_and_the_number_names_the_chain() {
    for (rises, hook, expected) in [
        ([8, 0, 8, 0], Hook::Forward, Some("SITE")),
        ([8, 9, 0, 500], Hook::Forward, Some("FORWARD")),
        ([40, 8, 0, 3], Hook::Input, Some("INPUT")),
        ([8, 0, 0, 0], Hook::Forward, None),
    ] {
        assert_eq!(legacy_rule(rises, hook, 8).map(|rule| rule.chain).as_deref(), expected, "{rises:?}");
    }
}

#[test]
fn a_dropped_packet_is_a_fault_only_if_pods_need_it() {
    let range = config().cluster_cidrs[0];
    let [to_peer, to_service] = [call(CallKind::Tcp, "10.244.2.254"), call(CallKind::Connect(443), "10.96.0.1")];
    let to_server = call(CallKind::Connect(6443), "192.0.2.2");
    let ports = |destination| Ports { source: 40_000, destination };
    let tunnelled = |port| Packet {
        source: [192, 0, 2, 12].into(),
        body: Body::Udp(Datagram { ports: ports(port), message: None }),
        ..to_server
    };
    let reset = Segment { ports: ports(9), sequence: 0, acknowledged: 0, flags: RST, length: 0 };
    let rule = legacy_rule([0, 0, 8, 0], Hook::Forward, 8).unwrap();
    for (first, last, hook, expected) in [
        (to_peer, None, Hook::Forward, Some(Blocked::Pods(range))),
        (to_peer, None, Hook::Input, Some(Blocked::HostAndPods(Family::V4))),
        (call(CallKind::Solicit, "10.244.1.1"), None, Hook::Prerouting, Some(Blocked::HostAndPods(Family::V4))),
        (to_service, Some(to_server), Hook::Input, Some(Blocked::PodsToApi(range, 6443))),
        (to_service, None, Hook::Prerouting, Some(Blocked::Pods(range))),
        (to_service, None, Hook::Input, Some(Blocked::PodsToServices(range))),
        (to_service, None, Hook::Forward, None),
        (tunnelled(8473), None, Hook::Input, Some(Blocked::Vxlan(Family::V4, 8473))),
        (tunnelled(51_873), None, Hook::Input, Some(Blocked::Wireguard(Family::V4, 51_873))),
        (call(CallKind::Echo, "10.244.2.254"), None, Hook::Forward, None),
        (Packet { body: Body::Tcp(reset), ..to_peer }, None, Hook::Forward, None),
    ] {
        let rule = DroppingRule { hook, ..rule.clone() };
        let loss = Loss { first, last: last.unwrap_or(first), cause: Cause::Rule(rule.clone()) };
        let expected = expected.map(|traffic| HostFault::FirewallDrops { traffic, rule: Box::new(rule) });
        assert_eq!(blame(&config(), Some(&Profile::example()), &[loss.clone(), loss]), Vec::from_iter(expected));
    }

    let locked = DroppingRule { manager: Some(Manager::Firewalld { owns_table: true }), ..rule.clone() };
    for (packet, cause, expected) in [
        (to_peer, Cause::Rule(locked), Some(HostFault::FirewalldLocked(Blocked::Pods(range)))),
        (to_peer, Cause::Rule(DroppingRule { table: "kube-node-agent-peers".into(), ..rule }), None),
        (to_peer, Cause::NoRoute, Some(HostFault::PodsNotForwarded(Family::V4))),
        (call(CallKind::Udp, "10.244.2.254"), Cause::NoRoute, None),
        (to_service, Cause::NoRoute, None),
    ] {
        let losses = [Loss { first: packet, last: packet, cause }];
        assert_eq!(blame(&config(), Some(&Profile::example()), &losses), Vec::from_iter(expected), "{losses:?}");
    }
}
