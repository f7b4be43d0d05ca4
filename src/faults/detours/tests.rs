use super::detour::Traffic;
use super::lookups::{Egress, Packet, RangeFacts, diverting_rule, marked};
use crate::cni::Pods;
use crate::netlink::{Action, Route, RouteLookup, Rule};
use crate::network::testing::report;
use crate::routing::tests::{ip, net};

const ETH0: u32 = 2;
const MAIN_TABLE: u32 = 254;

fn lookup(table: u32, gateway: &str) -> Option<RouteLookup> {
    Some(RouteLookup { route: Route { link: Some(ETH0), gateway: Some(ip(gateway)), ..Route::default() }, table })
}

#[test]
fn the_rule_that_the_kernel_followed_is_named() {
    let rule = |priority, action| Rule { priority, action, ..Rule::default() };
    let rules = [
        Rule { mark: Some(7), ..rule(1, Action::LookUp(40)) },
        Rule { from: Some(net("198.51.100.11/32")), ..rule(2, Action::LookUp(40)) },
        Rule { in_link: Some("cni0".into()), ..rule(3, Action::Reject("prohibit")) },
        rule(4, Action::LookUp(52)),
        Rule { from: Some(net("192.0.2.11/32")), ..rule(5, Action::LookUp(40)) },
        Rule { inverted: true, mark: Some(51820), ..rule(6, Action::LookUp(51820)) },
        Rule { is_selective: true, ..rule(7, Action::LookUp(70)) },
    ];
    let hop = Egress::Hop { link: ETH0, gateway: Some(ip("192.0.2.12")) };
    for (ingress, egress, lookup, expected) in [
        (None, hop, lookup(MAIN_TABLE, "192.0.2.12"), None),
        (None, hop, lookup(MAIN_TABLE, "192.0.2.1"), None),
        (None, hop, lookup(40, "192.0.2.12"), None),
        (None, hop, lookup(40, "192.0.2.1"), Some(5)),
        (None, hop, lookup(51820, "192.0.2.1"), Some(6)),
        (None, hop, None, Some(4)),
        (Some((3, "cni0")), hop, None, Some(3)),
        (None, Egress::Nowhere, None, None),
        (None, Egress::Nowhere, lookup(52, "192.0.2.1"), Some(4)),
        (None, hop, lookup(70, "192.0.2.1"), Some(7)),
        (None, Egress::Uplink(ETH0), lookup(40, "192.0.2.1"), None),
        (None, Egress::Uplink(9), lookup(40, "192.0.2.1"), Some(5)),
        (None, Egress::Uplink(ETH0), None, None),
    ] {
        let (source, traffic) = (Some(ip("192.0.2.11")), Traffic::HostToPeer(net("10.244.2.0/24")));
        let packet =
            Packet { source, destination: ip("10.244.2.3"), ingress, mark: None, protocol: None, egress, traffic };
        let priority = diverting_rule(&packet, lookup, &rules).map(|rule| rule.priority);
        assert_eq!(priority, expected, "{packet:?} {lookup:?}");
    }
}

#[test]
fn a_mark_or_another_way_for_the_tunnel_is_only_a_suspect() {
    let (report, pods) = (report(), Pods::default());
    let facts = RangeFacts { cluster_cidr: net("10.244.0.0/16"), hosts_pods: true, report: &report, pods: &pods };
    let tunnelled = *facts.packets().last().unwrap();
    let elsewhere = Some(RouteLookup { route: Route { link: Some(9), ..Route::default() }, table: 40 });
    for (mark, action, lookup, expected) in [
        (None, Action::LookUp(40), elsewhere, false),
        (None, Action::Reject("prohibit"), None, true),
        (Some(7), Action::Reject("prohibit"), None, false),
    ] {
        let rules = [Rule { mark, action, ..Rule::default() }];
        let packet = marked(tunnelled, &rules).pop().unwrap_or(tunnelled);
        assert_eq!(facts.detour(&packet, lookup, &rules).map(|detour| detour.is_certain), Some(expected), "{rules:?}");
    }
}

#[test]
fn an_address_in_a_vrf_is_not_asked_about() {
    for (vrf, expected) in [(None, 2), (Some("red".to_owned()), 0)] {
        let mut report = report();
        report.underlays[0].vrf = vrf;
        let pods = Pods { attached: Some(Vec::new()) };
        let facts = RangeFacts { cluster_cidr: net("10.244.0.0/16"), hosts_pods: true, report: &report, pods: &pods };
        assert_eq!(facts.packets().iter().filter(|packet| packet.source == Some(ip("192.0.2.11"))).count(), expected);
    }
}
