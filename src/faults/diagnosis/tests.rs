use super::*;
use crate::base::ip::Family;
use crate::base::ip::Family::{V4, V6};
use crate::cni::{CniDirectory, Pod, Pods};
use crate::config::NetworkConfig;
use crate::faults::HostFault;
use crate::faults::detours::{Detour, Traffic};
use crate::faults::facts::PluginFiles;
use crate::firewall::testing::firewall;
use crate::network::testing::{config, report};
use crate::network::{Report, Synced, UplinkMtu};

fn reasons(config: &NetworkConfig, report: &Report, facts: &HostFacts) -> String {
    crate::base::text::join(diagnose(config, report, facts).faults.iter().map(HostFault::reason), " ")
}

fn behind(family: Family, rules: &str) -> HostFacts {
    HostFacts { firewall: firewall(family, rules), ..HostFacts::default() }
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

#[test]
fn a_node_that_lacks_one_familys_pod_cidr_gets_one_finding() {
    let mut report = report();
    report.pod_cidrs.truncate(1);
    report.local.pod_cidrs = report.pod_cidrs.clone();
    let facts = HostFacts { not_forwarding: vec![V6], ..HostFacts::default() };
    assert_eq!(Vec::from_iter(diagnose(&config(), &report, &facts).all()), [&HostFault::PodCidrMissing(V6)]);
}
