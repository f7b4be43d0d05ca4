use super::*;
use crate::base::ip::Family;
use crate::base::ip::Family::{V4, V6};
use crate::cni::{CniDirectory, Pod, Pods};
use crate::config::{AcceptForwarding, NetworkConfig};
use crate::faults::detours::{Detour, Traffic};
use crate::faults::facts::PluginFiles;
use crate::faults::{CheckResult, HostFault, Topic};
use crate::firewall::simulator::Firewall;
use crate::firewall::testing::firewall;
use crate::network::testing::{config, report};
use crate::network::{Report, Synced, UplinkMtu};

fn reasons(config: &NetworkConfig, report: &Report, facts: &HostFacts) -> String {
    crate::base::text::join(diagnose(config, report, facts).faults.iter().map(HostFault::reason), " ")
}

fn behind(family: Family, rules: &str) -> HostFacts {
    HostFacts { firewall: firewall(family, rules), ..HostFacts::default() }
}

const ONLY_THE_TUNNEL: &str = "-P FORWARD DROP; -A FORWARD -i kube-vxlan4 -j ACCEPT; -A FORWARD -o kube-vxlan4 -j ACCEPT; \
     -A FORWARD -i kna+ -o kna+ -j ACCEPT";

#[test]
fn only_a_certain_drop_of_traffic_in_use_is_a_fault() {
    let (pods, tunnel) = ("FirewallDropsPods", "FirewallDropsTunnel");
    for (family, rules, expected) in [
        (V4, "-P FORWARD ACCEPT", ""),
        (V4, "-P FORWARD DROP", pods),
        (V6, "-P FORWARD DROP", pods),
        (V4, "-P FORWARD DROP; -A FORWARD -i kna+ -j ACCEPT", pods),
        (V4, "-P FORWARD DROP; -A FORWARD -o kna+ -j ACCEPT", pods),
        (V4, "-P FORWARD ACCEPT; -A FORWARD -p udp -j DROP", pods),
        (V4, "-P PREROUTING ACCEPT; -A PREROUTING -i kna+ -j DROP", pods),
        (V4, "-P POSTROUTING ACCEPT; -A POSTROUTING -o kna+ -j DROP", pods),
        (V4, "-P FORWARD DROP; -A FORWARD -s 10.244.0.0/16 -j ACCEPT", ""),
        (V4, "-P FORWARD DROP; -A FORWARD -p tcp -j ACCEPT; -A FORWARD -p udp -j ACCEPT", ""),
        (V4, "-P FORWARD DROP; -A FORWARD -m set --match-set pods src -j ACCEPT", ""),
        (V4, "-P FORWARD ACCEPT; -A FORWARD -d 10.244.1.7/32 -j DROP", ""),
        (V4, "-P FORWARD ACCEPT; -A FORWARD -d 10.244.2.0/24 -j DROP", pods),
        (V4, "-P FORWARD ACCEPT; -A FORWARD -d 10.244.9.0/24 -j DROP", ""),
        (V4, ONLY_THE_TUNNEL, ""),
        (V4, "-P INPUT DROP", tunnel),
        (V4, "-P OUTPUT ACCEPT; -A OUTPUT -p udp -m udp --dport 8473 -j DROP", tunnel),
        (V4, "-P INPUT DROP; -A INPUT -s 198.51.100.0/24 -p udp -m udp --dport 8473 -j ACCEPT", ""),
        (V6, "-P INPUT DROP", ""),
        (V4, "-P INPUT DROP; -P FORWARD DROP", "FirewallDropsPods FirewallDropsTunnel"),
    ] {
        assert_eq!(reasons(&config(), &report(), &behind(family, rules)), expected, "{family} {rules}");
    }
}

#[test]
fn a_rule_for_the_mark_helps_only_the_packets_that_bear_it() {
    let both = "FirewallDropsPods FirewallDropsTunnel";
    let rules = "-P FORWARD DROP\n-P INPUT DROP\n-A FORWARD -m mark --mark 0x10/0x10 -j ACCEPT\n\
                 -A INPUT -m mark --mark 0x10/0x10 -j ACCEPT";
    for (table, accept_forwarding, has_marking_table, expected) in [
        ("filter", AcceptForwarding::Marked, true, ""),
        ("filter", AcceptForwarding::Marked, false, both),
        ("filter", AcceptForwarding::Off, true, both),
        ("mangle", AcceptForwarding::Marked, true, both),
    ] {
        let tables = crate::firewall::simulator::parse_iptables(&format!("*{table}\n{rules}"), "iptables", V4);
        let tables = tables.into_iter().map(Into::into).collect();
        let facts = HostFacts {
            firewall: Firewall { tables, has_marking_table, ..Firewall::default() },
            ..HostFacts::default()
        };
        let config = NetworkConfig { accept_forwarding, ..config() };
        assert_eq!(reasons(&config, &report(), &facts), expected, "{table} {accept_forwarding:?} {has_marking_table}");
        assert!(diagnose(&config, &report(), &facts).drops_probes);
    }
}

#[test]
fn a_firewall_is_judged_by_the_links_that_pods_are_known_to_use() {
    let only_peers = ONLY_THE_TUNNEL.rsplit_once(';').unwrap().0;
    assert_eq!(reasons(&config(), &report(), &behind(V4, only_peers)), "FirewallDropsPods");

    let mut facts = behind(V4, "-P FORWARD DROP; -A FORWARD -i kna+ -j ACCEPT; -A FORWARD -o kna+ -j ACCEPT");
    assert_eq!(reasons(&config(), &report(), &facts), "");
    facts.pods.attached = Some(vec![Pod { link: "cni0".into(), ..pod("10.244.1.2", "") }]);
    assert_eq!(reasons(&config(), &report(), &facts), "FirewallDropsPods");

    let alone = Report { underlays: Vec::new(), ..report() };
    assert_eq!(reasons(&config(), &alone, &behind(V4, ONLY_THE_TUNNEL)), "");
    assert_eq!(reasons(&config(), &alone, &behind(V4, "-P FORWARD DROP")), "FirewallDropsPods");

    let other_bridge = behind(V4, "-P FORWARD DROP; -A FORWARD -i cbr0 -j ACCEPT; -A FORWARD -o cbr0 -j ACCEPT");
    assert_eq!(reasons(&config(), &report(), &other_bridge), "FirewallDropsPods");
    assert_eq!(reasons(&NetworkConfig { cni_conf_dir: None, ..config() }, &report(), &other_bridge), "");
    assert_eq!(reasons(&NetworkConfig { hosts_pods: false, ..config() }, &report(), &other_bridge), "");
}

#[test]
fn in_a_vrf_the_tunnel_arrives_on_its_device_and_leaves_by_both() {
    let mut report = report();
    report.underlays[0].vrf = Some("red".into());
    for (rules, expected) in [
        ("-P INPUT DROP; -A INPUT -i red -j ACCEPT", ""),
        ("-P INPUT DROP; -A INPUT -i eth0 -j ACCEPT", "FirewallDropsTunnel"),
        ("-P OUTPUT DROP; -A OUTPUT -o red -j ACCEPT", "FirewallDropsTunnel"),
        ("-P OUTPUT DROP; -A OUTPUT -o eth0 -j ACCEPT", "FirewallDropsTunnel"),
        ("-P OUTPUT DROP; -A OUTPUT -o eth0 -j ACCEPT; -A OUTPUT -o red -j ACCEPT", ""),
    ] {
        assert_eq!(reasons(&config(), &report, &behind(V4, rules)), expected, "{rules}");
    }
}

#[test]
fn probes_are_dropped_only_if_no_rule_may_let_them_pass() {
    for (family, rules, expected) in [
        (V4, "-P INPUT ACCEPT; -P FORWARD DROP", false),
        (V4, "-P INPUT DROP", true),
        (V4, "-P INPUT DROP; -A INPUT -p icmp -j ACCEPT", false),
        (V4, "-P INPUT DROP; -A INPUT -p icmp -m icmp --icmp-type 8 -m limit --limit 5/s -j ACCEPT", false),
        (V4, "-P INPUT DROP; -A INPUT -p icmp -m icmp --icmp-type 8/0 -j ACCEPT", false),
        (V4, "-P INPUT DROP; -A INPUT -p icmp -m icmp --icmp-type 3 -j ACCEPT", true),
        (V4, "-P INPUT DROP; -A INPUT -i eth0 -p icmp -j ACCEPT", true),
        (V4, "-P INPUT DROP; -A INPUT -s 10.244.0.0/16 -j ACCEPT", false),
        (V4, "-P INPUT ACCEPT; -A INPUT -p icmp -m icmp --icmp-type 8 -j DROP", true),
        (V4, "-P OUTPUT DROP; -A OUTPUT -m conntrack --ctstate RELATED,ESTABLISHED -j ACCEPT", false),
        (V4, "-P OUTPUT ACCEPT; -A OUTPUT -p icmp -j DROP", true),
        (V6, "-P INPUT DROP; -A INPUT -p ipv6-icmp -m icmp6 --icmpv6-type 135 -j ACCEPT", true),
        (V6, "-P INPUT DROP; -A INPUT -p ipv6-icmp -m icmp6 --icmpv6-type 128 -j ACCEPT", false),
    ] {
        assert_eq!(diagnose(&config(), &report(), &behind(family, rules)).drops_probes, expected, "{family} {rules}");
    }
    let ignoring = HostFacts { ignoring_echoes: vec![V6], ..HostFacts::default() };
    let findings = diagnose(&config(), &report(), &ignoring);
    assert_eq!((findings.drops_probes, findings.all().count()), (true, 0));
}

#[test]
fn a_host_cannot_probe_if_it_drops_its_own_requests_or_their_answers() {
    for (rules, expected) in [
        ("-P INPUT DROP; -A INPUT -m conntrack --ctstate RELATED,ESTABLISHED -j ACCEPT", vec![]),
        ("-P INPUT ACCEPT; -A INPUT -s 10.244.0.0/16 -j DROP", vec![V4]),
        ("-P OUTPUT ACCEPT; -A OUTPUT -d 10.244.0.0/16 -j REJECT", vec![V4]),
    ] {
        assert_eq!(diagnose(&config(), &report(), &behind(V4, rules)).cannot_probe, expected, "{rules}");
    }
}

#[test]
fn a_detour_is_a_fault_unless_another_fault_explains_it() {
    let traffic = Traffic::Forwarded("10.244.2.0/24".parse().unwrap());
    let detour = Detour {
        rule: Default::default(),
        traffic,
        cluster_cidr: config().cluster_cidrs[0],
        has_route: false,
        is_certain: true,
    };
    let mut facts = HostFacts { detours: vec![detour.clone()], ..HostFacts::default() };
    assert_eq!(reasons(&config(), &report(), &facts), "Misrouted");
    facts.not_forwarding = vec![V4];
    assert_eq!(reasons(&config(), &report(), &facts), "ForwardingOff");

    let mut facts = with_pods(vec![pod("10.244.1.2", "10.244.1.2")]);
    facts.detours = vec![Detour { has_route: true, ..detour }];
    assert_eq!(reasons(&config(), &report(), &facts), "Misrouted");
}

fn pod(addresses: &str, unrouted: &str) -> Pod {
    let parse = |list: &str| list.split_whitespace().map(|address| address.parse().unwrap()).collect();
    Pod { link: "kna0".into(), link_index: 7, addresses: parse(addresses), mtu: 1280, unrouted: parse(unrouted) }
}

fn with_pods(pods: Vec<Pod>) -> HostFacts {
    HostFacts { pods: Pods { attached: Some(pods) }, ..HostFacts::default() }
}

#[test]
fn pods_are_judged_by_their_own_addresses() {
    for (pods, expected) in [
        (vec![pod("10.244.1.2 fd00:244:0:1::2", ""), pod("", "")], ""),
        (vec![pod("192.0.2.200 10.244.1.2", "")], ""),
        (vec![pod("10.244.1.2", ""), pod("10.244.7.2", "")], "PodsStranded"),
        (vec![pod("10.244.1.2 fd00:244:0:7::2", "")], "PodsStranded"),
        (vec![pod("10.244.1.2", "10.244.1.2")], "PodsUnrouted"),
        (vec![], ""),
    ] {
        assert_eq!(reasons(&config(), &report(), &with_pods(pods.clone())), expected, "{pods:?}");
    }
    let elsewhere = with_pods(vec![pod("10.244.7.2", "")]);
    assert_eq!(reasons(&config(), &Report { synced: Synced::Peers, ..report() }, &elsewhere), "");
    assert_eq!(reasons(&config(), &Report { pod_cidrs: Vec::new(), ..report() }, &elsewhere), "");
}

#[test]
fn forwarding_that_is_off_everywhere_is_one_fault() {
    let links = vec!["cni0".to_owned(), "eth0".to_owned()];
    let mut facts = HostFacts { links_not_forwarding: links.clone(), ..HostFacts::default() };
    assert_eq!(diagnose(&config(), &report(), &facts).faults, [HostFault::LinkForwardingOff { links }]);
    facts.not_forwarding = vec![V4];
    assert_eq!(
        diagnose(&config(), &report(), &facts).faults,
        [HostFault::ForwardingOff { family: V4, accept_ra: Vec::new() }]
    );
}

#[test]
fn a_message_is_one_short_line_whatever_the_host_holds() {
    let pods = (2..250).rev().map(|n| pod(&format!("10.244.7.{n}"), "")).collect();
    let stranded = diagnose(&config(), &report(), &with_pods(pods)).faults[0].to_string();
    assert!(stranded.contains("at 10.244.7.2, 10.244.7.3, 10.244.7.4, 10.244.7.5, 10.244.7.6 and 243 more,"));
    let odd = HostFault::CniFileShadowed("\n\u{1b}".repeat(8).into()).to_string();
    assert!(odd.len() < 300 && !odd.contains(char::is_control), "{odd}");
}

#[test]
fn what_pods_need_of_the_host_is_a_fault_when_it_is_missing() {
    for (pod_cidr, has_plugin, has_pod_filter, expected) in [
        ("10.244.1.0/30", true, true, ""),
        ("10.244.1.0/31", true, true, "PodCIDRTooSmall"),
        ("10.244.1.0/24", false, true, "CNIPluginsMissing"),
        ("10.244.1.0/24", true, false, "PodsUnfiltered"),
    ] {
        let report = Report { pod_cidrs: vec![pod_cidr.parse().unwrap()], ..report() };
        let installed = Vec::from_iter(has_plugin.then(|| "/opt/cni/bin/kube-node-agent".into()));
        let plugin = Some(PluginFiles { searched: vec!["/opt/cni/bin".into()], installed });
        let facts = HostFacts { plugin, has_pod_filter: Some(has_pod_filter), ..HostFacts::default() };
        assert_eq!(reasons(&config(), &report, &facts), expected, "{pod_cidr}");
    }
}

fn warnings(config: &NetworkConfig, report: &Report, facts: &HostFacts) -> String {
    crate::base::text::join(diagnose(config, report, facts).warnings.iter().map(HostFault::reason), " ")
}

#[test]
fn a_drop_on_a_path_that_is_not_yet_in_use_is_a_warning() {
    for (family, rules, expected) in [
        (V4, ONLY_THE_TUNNEL, "FirewallDropsPods"),
        (V6, "-P INPUT DROP", "FirewallDropsTunnel"),
        (V4, "-P FORWARD DROP", ""),
        (V4, "-P FORWARD ACCEPT", ""),
    ] {
        assert_eq!(warnings(&config(), &report(), &behind(family, rules)), expected, "{family} {rules}");
    }
    let doubtful = behind(V4, "-P FORWARD DROP; -A FORWARD -m set --match-set pods src -j ACCEPT");
    assert!(matches!(diagnose(&config(), &report(), &doubtful).checked[&Topic::Firewall], CheckResult::Unknown(_)));
}

#[test]
fn wireguards_closed_port_is_a_fault_until_there_is_a_handshake() {
    let config = NetworkConfig { encrypt: crate::config::Encrypt::Prefer, ..config() };
    let facts =
        behind(V4, &format!("-P INPUT ACCEPT; -A INPUT -p udp -m udp --dport {} -j DROP", config.wireguard_port));
    for (lacks_handshake, expected) in [(true, ["FirewallDropsTunnel", ""]), (false, ["", "FirewallDropsTunnel"])] {
        let mut report = report();
        report.surroundings.peer_addresses = vec![[192, 0, 2, 12].into()];
        report.surroundings.lacks_handshake = lacks_handshake;
        assert_eq!([reasons(&config, &report, &facts), warnings(&config, &report, &facts)], expected);
        assert!(diagnose(&config, &report, &facts).all().all(|fault| fault.topic() == Topic::WireguardPort));
    }
}

#[test]
fn the_mtu_must_fit_the_uplink_and_be_the_one_in_use() {
    for (wanted, written, expected) in
        [(1450, Some(1450), ""), (1451, None, "MTUMismatch"), (1400, Some(1450), "MTUMismatch")]
    {
        let mut report = Report { pod_mtu: Some(wanted), ..report() };
        report.surroundings.tightest_uplink = Some(UplinkMtu { link: "eth0".into(), mtu: 1500, room: 1450 });
        let mut facts = with_pods(vec![pod("10.244.1.2", "")]);
        facts.cni_directory = Some(Ok(CniDirectory { mtu: written, ..CniDirectory::default() }));
        assert_eq!(warnings(&config(), &report, &facts), expected, "{wanted} {written:?}");
    }
}

#[test]
fn another_cni_file_is_a_rival_if_it_sorts_first_or_crio_falls_back_on_it() {
    for (name, runtime_falls_back, expected) in [
        ("10-flannel.conflist", false, "OtherCNIFile"),
        ("00.json", false, "OtherCNIFile"),
        ("87-podman.conflist", false, ""),
        ("87-podman.conflist", true, "OtherCNIFile"),
    ] {
        let rivals = vec![std::path::Path::new("/etc/cni/net.d").join(name)];
        let directory = CniDirectory { rivals, mtu: Some(1450), runtime_falls_back };
        let facts = HostFacts { cni_directory: Some(Ok(directory)), ..HostFacts::default() };
        assert_eq!(warnings(&config(), &report(), &facts), expected, "{name}");
    }
}
