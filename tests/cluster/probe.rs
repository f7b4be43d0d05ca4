//! Probes, and what the agent says when the network is broken. Every fault is checked with pods' own packets too.

use lab::*;

use crate::support::*;

const OFTEN: &str = "--probe-interval 500ms";
const POD_CIDRS: [&str; 4] = ["10.244.2.0/24", "fd00:244:0:2::/64", "10.244.3.0/24", "fd00:244:0:3::/64"];

/// n1 and n2 share a subnet, and n3 is behind the router.
fn rig() -> Rig<3> {
    Rig::new([Near(1), Near(2), Far(3)]).strict().with_pods()
}

fn probe(host: &Host, arguments: &str) -> Output {
    host.run_agent(&format!("probe -o json {} {arguments}", standalone(host, DUAL)))
}

fn line(output: &Output, cidr: &str) -> Value {
    output.json()["peers"].as_array().unwrap().iter().find(|line| line["podCIDR"] == cidr).unwrap().clone()
}

/// None while the service has no list of peers, as `probe` then prints no JSON.
fn peers(output: &Output) -> Vec<Value> {
    output.stdout.parse::<Value>().unwrap_or_default()["peers"].as_array().cloned().unwrap_or_default()
}

fn passing(output: &Output) -> usize {
    peers(output).iter().filter(|line| line["state"] == "ok").count()
}

/// Returns the condition's message.
#[track_caller]
fn wait_verdict(cluster: &Cluster, node: &str, status: &str, reason: &str) -> String {
    let message = wait_reason(cluster, node, reason);
    assert_eq!(cluster.condition(node, DEGRADED)["status"], status);
    message
}

#[track_caller]
fn wait_all_well(rig: &Rig<3>) {
    for host in &rig.hosts {
        wait_verdict(&rig.cluster, &host.name, "False", "ProbesPass");
    }
    wait("every probe to pass", || {
        let output = probe(&rig.hosts[0], "");
        output.ok() && passing(&output) == POD_CIDRS.len()
    });
}

fn status(rig: &Rig<3>) -> Output {
    rig.network.router.run_agent(&format!("status --kubeconfig {}", rig.cluster.admin_kubeconfig))
}

/// A script that adds one rule in a table of its own, which `mend` removes.
fn rule(family: &str, hook: &str, rule: &str) -> String {
    format!("nft 'table {family} fault {{ chain c {{ type filter hook {hook} priority 0; {rule}; }}; }}'")
}

fn mend(rig: &Rig<3>) {
    let script = "for family in inet bridge; do nft delete table $family fault 2>/dev/null || true; done";
    sh(script);
    for host in rig.hosts.iter().chain([&rig.network.router]) {
        host.sh(script);
    }
}

/// Whether n1's pod exchanges full-size packets with the pod in this range.
fn pods_talk(rig: &Rig<3>, cidr: &str) -> bool {
    let target = cidr.replace(".0/24", ".2").replace("::/64", "::2");
    rig.pods[0].ping(&format!("-M do -s {} {target}", if cidr.contains(':') { 1430 - 48 } else { 1430 - 28 }))
}

#[test]
fn probes_pass_before_any_pod_exists_and_skip_peers_that_cannot_answer() {
    sealed(|| {
        let Rig { network, cluster, hosts, .. } = &Rig::new([Near(1), Near(2), Far(3)]);
        let [n1, n2, _] = hosts;
        let agents = hosts.each_ref().map(|host| join(host, DUAL, &format!("{OFTEN} {METRICS}")));
        cluster.add_peer("bare", &["192.0.2.14"], &["10.244.4.0/24"]);
        for host in hosts {
            wait_verdict(cluster, &host.name, "False", "ProbesPass");
        }
        wait("every probe to pass", || passing(&probe(n1, "")) == 4);

        let all = probe(n1, "");
        assert!(all.ok(), "{all:?}");
        for (cidr, path) in POD_CIDRS.into_iter().zip(["direct", "direct", "tunnel", "tunnel"]) {
            let found = line(&all, cidr);
            assert_eq!(json!([found["path"], found["mtu"], found["reason"]]), json!([path, 1430, ""]));
            assert!(found["rttMs"].as_f64().unwrap() > 0.0);
        }
        assert_eq!(line(&all, "10.244.4.0/24")["state"], "skipped");
        assert_eq!(probe(n1, "N3").json()["peers"].as_array().unwrap().len(), 2);
        let unknown = probe(n1, "n9");
        assert!(unknown.code == 1 && unknown.stderr.contains("n9"), "{unknown:?}");
        let metrics = scrape(n1);
        assert!(metrics["probes_total{state=\"ok\"}"] > 0.0 && metrics["pod_network_degraded"] == 0.0);

        // A host with no Node sends from its own address.
        let n6 = network.host(6);
        let flags = format!("--mode routes-only {DUAL} --kubeconfig {}", cluster.admin_kubeconfig);
        n6.run_agent(&format!("run --once {flags}")).success();
        let outside = n6.run_agent(&format!("probe -o json {flags}"));
        assert_eq!(POD_CIDRS.map(|cidr| line(&outside, cidr)["state"].clone()), ["ok", "ok", "skipped", "skipped"]);

        let responders = || n2.sh("ip route show table local proto 107; ip -6 route show table local proto 107");
        let installed = responders();
        n2.sh("ip route flush table local proto 107; ip -6 route flush table local proto 107");
        wait_eq("the routes that answer probes", installed, responders);
        agents[1].stop();
        let command = format!("setpriv --bounding-set -net_raw {} run {}", agent_binary(), standalone(n2, DUAL));
        let powerless = n2.start("powerless", &command);
        assert_mentions(&wait_verdict(cluster, "n2", "Unknown", "CannotProbe"), &["CAP_NET_RAW"]);
        powerless.stop();
        n2.run_agent("cleanup").success();
        assert_eq!(responders(), "");
    })
}

#[test]
fn probe_names_the_cause_in_each_family_and_direction() {
    sealed(|| {
        let rig = rig();
        let _agents = rig.start(DUAL, ["--probe-interval 0"; 3]);
        let ([n1, n2, n3], router) = (&rig.hosts, &rig.network.router);
        wait("every probe to pass", || passing(&probe(n1, "")) == 4);
        wait_verdict(&rig.cluster, "n1", "Unknown", "ProbesOff");

        let [near4, near6, far4, far6] = POD_CIDRS;
        let routed = |text: &str| (Some(router), rule("inet", "forward", text));
        let switched = |text: &str| (None, rule("bridge", "forward", text));

        let reject = "ip saddr 10.244.1.0/24 reject";
        let faults: [(_, &[&str], _, _); _] = [
            (routed("ip daddr 198.51.100.13 udp dport 8473 drop"), &[far4], "TunnelBlocked", "8473"),
            (routed("ip6 daddr 2001:db8::11 udp dport 8473 drop"), &[far6], "TunnelBlocked", "8473"),
            (routed("udp dport 8473 reject"), &[far4, far6], "PeerTunnelDown", "8473"),
            (routed("ip saddr 198.51.100.13 ip daddr 192.0.2.11 drop"), &[far4], "PeerUnreachable", "198.51.100.13"),
            (
                routed("ip saddr 198.51.100.13 udp dport 8473 meta length > 1400 drop"),
                &[far4],
                "PathTooNarrow",
                "--mtu 1350",
            ),
            (
                routed("ip6 saddr 2001:db8::11 udp dport 8473 meta length > 1400 drop"),
                &[far6],
                "PathTooNarrow",
                "--mtu 1330",
            ),
            (switched("ip saddr 10.244.1.0/24 drop"), &[near4], "PodAddressesDropped", "--routing vxlan"),
            ((Some(n2), rule("inet", "prerouting", reject)), &[near4], "PodAddressesDropped", "--routing vxlan"),
            (switched("ip6 saddr fd00:244:0:2::/64 drop"), &[near6], "PodAddressesDropped", "--routing vxlan"),
            (switched("ip daddr 10.244.2.0/24 ip length > 1345 drop"), &[near4], "PathTooNarrow", "--mtu 1345"),
            (switched("ip daddr 10.244.2.0/24 ip length > 1234 drop"), &[near4], "PathTooNarrow", "1234"),
        ];
        for ((place, script), broken, code, fact) in faults {
            let state = if code == "PathTooNarrow" { "mtu" } else { "unreachable" };
            place.map_or_else(|| sh(&script), |host| host.sh(&script));
            let output = probe(n1, "");
            assert_eq!(output.code, 1, "{script}");
            for cidr in POD_CIDRS {
                let found = line(&output, cidr);
                if broken.contains(&cidr) {
                    assert!(
                        found["state"] == state && found["code"] == code && !pods_talk(&rig, cidr),
                        "{script}: {found}"
                    );
                    assert_mentions(found["reason"].as_str().unwrap(), &[fact]);
                } else {
                    assert!(found["state"] == "ok" && pods_talk(&rig, cidr), "{script}: {found}");
                }
            }
            mend(&rig);
        }

        for (change, cidr, cause) in [
            ("ip rule VERB to 10.244.3.0/24 blackhole", far4, "`ip rule`"),
            ("ip -6 rule VERB from fd00:244:0:1::/64 to fd00:244:0:2::/64 prohibit", near6, "`ip rule`"),
            ("ip route VERB blackhole 10.244.2.2/31", near4, "10.244.2.2/31"),
        ] {
            n1.sh(&change.replace("VERB", "add"));
            assert!(!pods_talk(&rig, cidr), "{change}");
            assert_mentions(&line(&probe(n1, ""), cidr).to_string(), &["unreachable", cause]);
            n1.sh(&change.replace("VERB", "del"));
        }

        // The pods are older than the agents, and have a larger MTU than new ones would get.
        sh(&rule("bridge", "forward", "ip length > 1440 drop"));
        assert!(!rig.pods[0].ping("-M do -s 1472 10.244.2.2"));
        assert_mentions(&line(&probe(n1, ""), near4).to_string(), &["\"mtu\":1440", "1500"]);
        mend(&rig);

        // A host that keeps pods away from itself cannot hear answers, which says nothing of the network.
        n1.sh(&rule("inet", "input", "ip saddr 10.244.0.0/16 drop"));
        let output = probe(n1, "");
        assert!(output.ok() && pods_talk(&rig, near4), "{output:?}");
        assert_eq!(POD_CIDRS.map(|cidr| line(&output, cidr)["state"].clone()), ["skipped", "ok", "skipped", "ok"]);
        mend(&rig);

        // Pods can talk although this host answers no echo, so nothing is broken.
        n3.sh("cd /proc/sys/net; echo 1 | tee ipv4/icmp_echo_ignore_all ipv6/icmp/echo_ignore_all");
        let output = probe(n1, "");
        assert!(output.ok() && pods_talk(&rig, far4), "{output:?}");
        assert_eq!(line(&output, far6)["mtu"], Value::Null);
    })
}

/// Breaks the network under running agents, and returns what n1 said before it was mended again.
fn degraded_by(fault: impl FnOnce(&Rig<3>), cidr: &str, reason: &str) -> String {
    let rig = rig();
    let agents = rig.start(DUAL, [&format!("{OFTEN} {METRICS}"); 3]);
    let n1 = &rig.hosts[0];
    wait_all_well(&rig);
    assert!(status(&rig).ok());
    let (kernel, spec) = (n1.monitor("route"), rig.cluster.node("n1")["spec"].take());

    fault(&rig);
    assert!(!pods_talk(&rig, cidr));
    let message = wait_verdict(&rig.cluster, "n1", "True", reason);
    agents[0].wait_for_log(&message);
    assert_eq!((scrape(n1)["pod_network_degraded"], scrape(n1)["ready"]), (1.0, 1.0));
    let cause = line(&probe(n1, ""), cidr)["reason"].as_str().unwrap().to_owned();
    doctor(n1, &standalone(n1, DUAL)).passes("peers").fails("probes", &cause);
    let overview = status(&rig);
    assert!(overview.code == 1 && overview.stdout.contains(reason), "{overview:?}");

    mend(&rig);
    wait_all_well(&rig);
    assert!(pods_talk(&rig, cidr) && status(&rig).ok());
    let ours = |event: &Value| [reason, "ProbesPass"].contains(&event["reason"].as_str().unwrap());
    wait_eq("the Events", ["Normal", "Warning"], || {
        let events = rig.cluster.events("n1").into_iter().filter(ours);
        let mut kinds = Vec::from_iter(events.map(|event| event["type"].as_str().unwrap().to_owned()));
        kinds.sort();
        kinds
    });
    assert!(!kernel.events().iter().any(|event| event.contains("proto 107")), "a diagnosis moved a route");
    assert_eq!(rig.cluster.node("n1")["spec"], spec);
    message
}

#[test]
fn a_blocked_tunnel_port_is_reported_and_cleared() {
    sealed(|| {
        let block = |rig: &Rig<3>| _ = rig.network.router.sh(&rule("inet", "forward", "udp dport 8473 drop"));
        assert_mentions(&degraded_by(block, POD_CIDRS[2], "TunnelBlocked"), &["Node n3", "8473"]);
    })
}

#[test]
fn a_hop_that_drops_large_packets_is_reported_and_cleared() {
    sealed(|| {
        let narrow = rule("inet", "forward", "meta nfproto ipv4 udp dport 8473 meta length > 1400 drop");
        let message = degraded_by(|rig| _ = rig.network.router.sh(&narrow), POD_CIDRS[2], "PathTooNarrow");
        assert_mentions(&message, &["Node n3", "--mtu 1350"]);
    })
}

#[test]
fn a_network_that_drops_pod_addresses_is_reported_and_cleared() {
    sealed(|| {
        let filter = |_: &Rig<3>| _ = sh(&rule("bridge", "forward", "ip6 saddr fd00:244::/48 drop"));
        assert_mentions(&degraded_by(filter, POD_CIDRS[1], "PodAddressesDropped"), &["Node n2", "--routing vxlan"]);
    })
}

#[test]
fn lost_packets_a_restart_and_a_node_that_is_down_raise_nothing() {
    sealed(|| {
        let rig = rig();
        let [_first, second, third] = rig.start(DUAL, [OFTEN; 3]);
        let [_, n2, n3] = &rig.hosts;
        wait_all_well(&rig);
        let revisions = rig.cluster.record("/api/v1/nodes?fieldSelector=metadata.name=n1");
        sh(&rule("bridge", "forward", "numgen random mod 100 < 5 drop"));

        second.kill();
        let down = json!({"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}});
        rig.cluster.patch("/api/v1/nodes/n2/status", &down);
        n2.sh("ip route flush table all proto 107");

        third.kill();
        n3.run_agent("cleanup").success();
        wait("a probe to fail", || !probe(&rig.hosts[0], "n3").ok());
        let _third = join(n3, DUAL, OFTEN);
        outlasts(PROBE_GRACE + 5, "the condition", || rig.cluster.condition("n1", DEGRADED)["status"] == "False");
        for revision in revisions.events() {
            let conditions = revision["object"]["status"]["conditions"].as_array().unwrap();
            assert!(conditions.iter().all(|it| it["type"] != DEGRADED || it["status"] != "True"), "{revision}");
        }
    })
}

#[test]
fn a_hosts_own_fault_is_named_there_and_is_an_effect_elsewhere() {
    sealed(|| {
        let rig = rig();
        let [_first, second, third] = rig.start(DUAL, [&format!("{OFTEN} {FOR_PODS} --accept-forwarding=false"); 3]);
        let [n1, n2, n3] = &rig.hosts;
        for host in [n2, n3] {
            host.sh(&format!("ip link set knap{} mtu 1430", &host.name[1..]));
        }
        wait_all_well(&rig);

        n2.sh("iptables -P FORWARD DROP");
        assert!(!pods_talk(&rig, POD_CIDRS[0]));
        assert_mentions(&wait_verdict(&rig.cluster, "n2", "True", "FirewallDropsPods"), &["FORWARD"]);
        assert_mentions(&probe(n2, "").stderr, &["FORWARD"]);
        wait("n1 to refer to n2", || line(&probe(n1, ""), POD_CIDRS[0]).to_string().contains("kube-node-agent status"));
        n2.sh("iptables -P FORWARD ACCEPT");
        wait_all_well(&rig);

        // The range is wrong in a way that still holds the host's own pod CIDR, and then in one that does not.
        second.stop();
        let narrow = "--mode standalone --cluster-cidr 10.244.2.0/24,fd00:244::/48";
        let second = n2.start_agent(&format!("run {narrow} {OFTEN}"));
        wait_verdict(&rig.cluster, "n2", "True", "ClusterCIDRMismatch");
        assert_mentions(&wait_verdict(&rig.cluster, "n1", "True", "PeerFault"), &["Node n2"]);
        let overview = status(&rig).stdout;
        assert!(overview.find("ClusterCIDRMismatch").unwrap() < overview.find("PeerFault").unwrap(), "{overview}");
        for settings in [narrow, "--mode standalone --cluster-cidr 10.9.0.0/16 --masquerade"] {
            let findings = doctor(n2, settings);
            let failed = Vec::from_iter(findings.checks.iter().filter(|check| check["status"] == "fail"));
            assert!(failed.len() == 1 && failed[0]["remedy"].to_string().contains("clusterCIDR"), "{failed:#?}");
        }
        second.stop();
        let _second = join(n2, DUAL, OFTEN);
        wait_all_well(&rig);

        third.stop();
        n3.sh("ip link del kube-vxlan4");
        let findings = doctor(n3, &standalone(n3, DUAL));
        findings.fails("service", "");
        findings.fails("peers", "");
        // Other packets draw nearly all of the refusals that n3's rate limit allows.
        let traffic = n1.start("traffic", "ping -q -i 0.005 -w 60 10.244.3.2");
        assert_eq!(line(&probe(n1, ""), POD_CIDRS[2])["code"], "PeerTunnelDown");
        drop(traffic);
        let _third = join(n3, DUAL, OFTEN);
        wait("doctor to pass", || doctor(n3, &standalone(n3, DUAL)).code == 0);
    })
}

#[test]
fn a_host_whose_firewall_drops_probes_is_skipped() {
    sealed(|| {
        let rig = rig();
        let strict = "policy drop; ct state established,related accept; udp dport 8473 accept; \
                      icmpv6 type { nd-neighbor-solicit, nd-neighbor-advert } accept";
        rig.hosts[2].sh(&rule("inet", "input", strict));
        let _agents = rig.start(DUAL, [OFTEN; 3]);
        wait("probes to skip n3", || {
            let found = peers(&probe(&rig.hosts[0], ""));
            let is_filtered = |line: &&Value| line["state"] == "skipped" && line["reason"].to_string().contains("ICMP");
            found.iter().filter(is_filtered).count() == 2
        });
        wait("pods to talk", || pods_talk(&rig, POD_CIDRS[2]) && pods_talk(&rig, POD_CIDRS[3]));
        for host in &rig.hosts {
            wait_verdict(&rig.cluster, &host.name, "False", "ProbesPass");
        }
    })
}
