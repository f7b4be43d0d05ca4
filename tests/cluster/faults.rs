//! Faults of one host that break its pods' traffic: the service and `doctor` name each, and let it go again.

use std::collections::BTreeSet;

use lab::*;

use crate::support::*;

/// n1, which is to be broken, with a tunnel to n2. Each has a pod.
struct Site<'a> {
    cluster: &'a Cluster,
    n1: &'a Host,
    p1: &'a Pod,
    p2: &'a Pod,
    settings: String,
}

fn with_site(scenario: impl FnOnce(&Site)) {
    sealed(|| {
        let Rig { cluster, hosts: [n1, n2], .. } = &Rig::new([Near(1), Far(2)]);
        let (p1, p2) = (&pod_on(n1), &pod_on(n2));
        let _peer = join_for_pods(n2, "");
        scenario(&Site {
            cluster,
            n1,
            p1,
            p2,
            settings: pod_settings(n1, "--accept-forwarding=false --probe-interval 1s"),
        });
    })
}

impl Site<'_> {
    /// Each case has an agent of its own, so that none is slowed by the rate limit that an earlier one used up.
    fn start_agent(&self) -> Process {
        let agent = self.n1.start_agent(&format!("run {}", self.settings));
        wait("pods to reach each other", || self.pods_talk());
        wait("the service to be ready", || doctor(self.n1, &self.settings).has_passed("service"));
        agent
    }

    fn pods_talk(&self) -> bool {
        let reaches = |from: &Pod, to: &Pod| from.ping(&to.ip) && from.ping(&to.ip6);
        reaches(self.p1, self.p2) && reaches(self.p2, self.p1)
    }

    /// An event from nftables spares the wait for the agent's next look.
    fn prompt(&self) {
        self.n1.sh("nft add table inet prompt; nft delete table inet prompt");
    }

    fn wait_no_fault(&self, reason: &str) {
        wait(&format!("{reason} to end"), || self.cluster.condition("n1", DEGRADED)["reason"] != reason);
    }

    /// `fact` is what both the condition and `doctor` must name. `mend` is doctor's remedy unless one is given.
    fn breaks_and_mends(&self, fault: &str, [check, reason, fact]: [&str; 3], mend: Option<&str>) {
        let _agent = self.start_agent();
        self.n1.sh(fault);
        self.prompt();
        assert!(!self.pods_talk(), "{fault}");
        assert_mentions(&wait_reason(self.cluster, "n1", reason), &[fact]);
        let findings = doctor(self.n1, &self.settings);
        findings.fails(check, fact);
        self.n1.sh(mend.unwrap_or(findings.fails_for(check, reason)));
        self.prompt();
        wait("the remedy to let packets through", || self.pods_talk());
        self.wait_no_fault(reason);
        doctor(self.n1, &self.settings).passes(check);
    }
}

fn nft_chain(hook: &str, rule: &str) -> String {
    format!(
        "nft 'add table inet f; add chain inet f {hook}s {{ type filter hook {hook} priority 0; }}; add rule inet f {hook}s {rule}'"
    )
}

#[test]
fn a_firewall_that_drops_pod_traffic_or_the_tunnel_is_named() {
    with_site(|site| {
        let pods = |fact| ["firewall", "FirewallDropsPods", fact];
        let tunnel = |fact| ["tunnel-port", "FirewallDropsTunnel", fact];
        for (fault, expected) in [
            ("iptables-nft -P FORWARD DROP", pods("FORWARD of iptables-nft")),
            ("ip6tables-legacy -P FORWARD DROP", pods("FORWARD of ip6tables-legacy")),
            (&nft_chain("forward", "ip saddr 10.244.2.0/24 ct state new drop"), pods("inet f")),
            ("iptables-nft -t raw -A PREROUTING -i kna+ -j DROP", pods("PREROUTING of iptables-nft")),
            (&nft_chain("input", "udp dport 8473 drop"), tunnel("8473")),
            ("ip6tables-nft -A OUTPUT -p udp -j DROP", tunnel("OUTPUT of ip6tables-nft")),
        ] {
            site.breaks_and_mends(fault, expected, None);
        }
        site.n1.sh("nft flush ruleset");
        firewalls_that_admit_pods_raise_nothing(site);
    })
}

/// In the manner of Docker with doctor's remedy, kube-proxy, ufw, a policy engine, and firewalld.
fn firewalls_that_admit_pods_raise_nothing(site: &Site) {
    let Site { n1, settings, .. } = site;
    let iptables =
        "*filter\n:INPUT DROP\n:FORWARD DROP\n:DOCKER-USER -\n:KUBE-FORWARD -\n:KUBE-SERVICES -\n:user-input -
-A INPUT -m conntrack --ctstate RELATED,ESTABLISHED -j ACCEPT
-A INPUT -m conntrack --ctstate INVALID -j DROP
-A INPUT -j user-input
-A user-input -s 198.51.100.12 -p udp --dport 8473 -j ACCEPT
-A FORWARD -j DOCKER-USER
-A FORWARD -i docker0 ! -o docker0 -j ACCEPT
-A FORWARD -j KUBE-FORWARD
-A FORWARD -m conntrack --ctstate NEW -j KUBE-SERVICES
-A FORWARD -s 10.244.0.0/16 -j ACCEPT
-A FORWARD -d 10.244.0.0/16 -j ACCEPT
-A KUBE-FORWARD -m conntrack --ctstate INVALID -j DROP
-A KUBE-FORWARD -m mark --mark 0x4000/0x4000 -j ACCEPT
-A KUBE-SERVICES -d 10.96.0.10 -p udp --dport 53 -j REJECT
COMMIT\n";
    let nftables = "table inet engine {
            chain judge { type filter hook forward priority -10; ip saddr 10.244.0.0/16 meta mark set 2; meta nfproto ipv6 meta mark set 2; }
            chain enforce { type filter hook forward priority -5; policy drop; meta mark 2 accept; ct state established accept; }
        }
        table inet zones {
            chain trusted { accept; }
            chain public { tcp dport 22 accept; reject; }
            chain zones { ip saddr 10.244.0.0/16 goto trusted; ip6 saddr fd00:244::/48 goto trusted; goto public; }
            chain forward {
                type filter hook forward priority 10
                ct state { established, related } accept; ct status dnat accept; jump zones; reject
            }
        }\n";
    n1.sh(&format!("iptables-nft-restore {}; nft -f {}", write("rules.v4", iptables), write("rules.nft", nftables)));

    // The agent's children are logged on their way to the real programs.
    let calls = write("calls", "");
    for name in ["nft", "iptables-nft"] {
        let real = sh(&format!("command -v {name}"));
        let script = format!("#!/bin/sh\necho {name} \"$@\" >> {calls}\nexec {} \"$@\"\n", real.trim());
        sh(&format!("chmod +x {}", write(&format!("bin/{name}"), script)));
    }
    let agent = n1.start("agent", &format!("PATH={DIR}/bin '{}' run {settings}", agent_binary()));
    wait("the tables to be listed", || read(&calls).contains("list table inet zones"));
    wait("pods to reach each other", || site.pods_talk());
    // The service looks at once for `doctor`.
    wait("the service to be ready", || doctor(n1, settings).has_passed("service"));
    assert_eq!(doctor(n1, settings).reasons().into_iter().find(|reason| reason.starts_with("Firewall")), None);

    let earlier = read(&calls);
    n1.sh("iptables-nft -A KUBE-SERVICES -d 10.96.0.11 -j REJECT; iptables-nft -t nat -N KUBE-SVC-A
           nft add table ip kube-proxy; nft flush chain inet zones trusted");
    assert_mentions(&wait_reason(site.cluster, "n1", "FirewallDropsPods"), &["inet zones"]);
    let later = read(&calls).split_off(earlier.len());
    assert!(later.contains("list table inet zones") && !later.contains("iptables-nft"), "{later}");
    agent.stop();
    n1.run_agent(&format!("run --once {settings}")).success();
}

#[test]
fn forwarding_and_unrouted_or_stranded_pods_are_named() {
    with_site(|site| {
        for link in ["knap1", "kube-vxlan4"] {
            let fault = format!("echo 0 > /proc/sys/net/ipv4/conf/{link}/forwarding");
            site.breaks_and_mends(&fault, ["forwarding", "ForwardingOff", link], None);
        }
        let locked = "cd /proc/sys/net/ipv4; mount --bind -o ro ip_forward ip_forward";
        let fault = format!("exec 3> /proc/sys/net/ipv4/ip_forward; {locked}; echo 0 >&3");
        let unlock = "umount /proc/sys/net/ipv4/ip_forward; echo 1 > /proc/sys/net/ipv4/ip_forward";
        site.breaks_and_mends(&fault, ["forwarding", "ForwardingOff", "ip_forward"], Some(unlock));

        let [remove, restore] = ["del", "add"].map(|verb| format!("ip route {verb} 10.244.1.2 dev knap1 proto 108"));
        site.breaks_and_mends(&remove, ["pods", "PodsUnrouted", "10.244.1.2"], Some(&restore));

        for (rule, range) in [
            ("ip rule VERB iif knap1 blackhole", "10.244.2.0/24"),
            ("ip -6 rule VERB iif kube-vxlan6 prohibit", "fd00:244:0:2::/64"),
        ] {
            site.breaks_and_mends(
                &rule.replace("VERB", "add"),
                ["pods", "Misrouted", range],
                Some(&rule.replace("VERB", "del")),
            );
        }

        nat_that_cannot_be_set_up(site);
        another_pod_cidr_strands_the_running_pods(site);
    })
}

fn nat_that_cannot_be_set_up(site: &Site) {
    let Site { n1, p1, settings, .. } = site;
    n1.sh("nft flush ruleset");
    let _agent = n1.start("agent", &format!("PATH={DIR}/bin '{}' run {settings}", agent_binary()));
    wait_reason(site.cluster, "n1", "NATMissing");
    assert!(!p1.ping("198.51.100.1"));
    sh(&format!("mkdir -p {DIR}/bin; ln -s $(command -v nft) {DIR}/bin"));
    site.wait_no_fault("NATMissing");
    assert!(p1.ping("198.51.100.1"));
}

fn another_pod_cidr_strands_the_running_pods(site: &Site) {
    let Site { cluster, n1, p1, p2, .. } = site;
    let settings = format!("--mode standalone {DUAL} {FOR_PODS}");
    let _agent = n1.start_agent(&format!("run {settings} --reregister"));
    wait("the service to be ready", || doctor(n1, &settings).has_passed("service"));
    let old = cluster.node("n1")["metadata"]["uid"].clone();
    cluster.delete("/api/v1/nodes/n1");
    wait("a new Node", || ![&old, &Value::Null].contains(&&cluster.node("n1")["metadata"]["uid"]));
    let ranges = ["10.244.7.0/24", "fd00:244:0:7::/64"];
    cluster.patch("/api/v1/nodes/n1", &json!({"spec": {"podCIDR": ranges[0], "podCIDRs": ranges}}));
    assert_mentions(&wait_reason(cluster, "n1", "PodsStranded"), &["10.244.1.2, fd00:244:0:1::2", "10.244.7.0/24"]);
    assert!(!p2.ping(&p1.ip));

    let new = n1.add_pod("new", &["10.244.7.2", "fd00:244:0:7::2"]);
    wait_ping(p2, &new.ip);
    assert_mentions(doctor(n1, &settings).fails_for("pods", "PodsStranded"), &["kubectl delete pod", "-e 10.244.1.2"]);
    // With other settings than the service's, `doctor` looks for itself.
    let without_privilege = "setpriv --bounding-set -net_admin --inh-caps -net_admin";
    doctor_under(n1, without_privilege, &format!("{settings} --mtu 1400")).skips("pods", "root");

    p1.sh("ip link del eth0");
    site.prompt();
    site.wait_no_fault("PodsStranded");
    doctor(n1, &settings).passes("pods");
}

/// The reason of a problem, and those of the warnings.
fn reasons_in_status(cluster: &Cluster, host: &Host) -> BTreeSet<String> {
    let status = host.run_agent(&format!("status -o json --kubeconfig {}", cluster.admin_kubeconfig)).json();
    let node = status["nodes"].as_array().unwrap().iter().find(|node| node["node"] == host.name.as_str());
    let Some(node) = node else { return BTreeSet::new() };
    let problems = [node].into_iter().filter(|node| node["state"] == "problem");
    problems.chain(node["warnings"].as_array().unwrap()).map(|it| it["reason"].as_str().unwrap().to_owned()).collect()
}

#[test]
fn status_warns_of_all_else_that_doctor_finds_and_a_restart_keeps_the_warnings() {
    sealed(|| {
        let Rig { cluster, hosts: [n1, n2], .. } = &Rig::new([Near(1), Near(2)]);
        let _peer = join(n2, V4, "");
        n1.add_nic("docker0", &["10.244.7.1/24"]);
        n1.sh("mkdir -p /etc/cni/net.d; touch /etc/cni/net.d/05-other.conflist");
        let flags = "--cni-conf-dir /etc/cni/net.d --masquerade=false --accept-forwarding=false --mtu 1500";
        let settings = format!("{} {flags}", standalone(n1, V4));
        let agent = n1.start_agent(&format!("run {settings}"));
        let expected = ["MTUMismatch", "NetworkOverlaps", "OtherCNIFile"];
        let expected = BTreeSet::from(expected.map(str::to_owned));
        wait_eq("the warnings", expected.clone(), || reasons_in_status(cluster, n1));
        wait_reason(cluster, "n1", "ProbesPass");
        assert_eq!(doctor(n1, &settings).reasons(), expected);
        let table = n1.run_agent(&format!("status --kubeconfig {}", cluster.admin_kubeconfig)).success();
        assert_mentions(&table, &["warning NetworkOverlaps", "docker0", "Warnings: "]);

        agent.stop();
        assert_eq!(doctor(n1, &settings).reasons(), expected);
        let annotations = cluster.node("n1")["metadata"]["annotations"].clone();
        n1.run_agent(&format!("run --once {settings}")).success();
        assert_eq!(cluster.node("n1")["metadata"]["annotations"], annotations);

        n1.sh("ip link del docker0; rm /etc/cni/net.d/05-other.conflist");
        let _agent = n1.start_agent(&format!("run {} {FOR_PODS}", standalone(n1, V4)));
        wait_eq("the warnings", BTreeSet::<String>::new(), || reasons_in_status(cluster, n1));
    })
}

#[test]
fn status_warns_of_rights_that_no_policy_confines_and_of_a_node_that_differs() {
    sealed(|| {
        let Rig { cluster, hosts: [n1], .. } = &Rig::bare([Near(1)]);
        cluster.kubectl("create clusterrolebinding all --clusterrole=cluster-admin --group=kube-node-agents");
        cluster.create("/api/v1/nodes", &json!({"metadata": {"name": "n1"}, "spec": {"providerID": "metal://a"}}));
        let settings = format!("--mode kubelet --provider-id metal://b --kubeconfig {}", own_kubeconfig(cluster, "n1"));
        let _agent = n1.start_agent(&format!("run {settings}"));
        let reasons = || reasons_in_status(cluster, n1);
        wait_within(60, "both warnings", || {
            reasons().contains("Unconfined") && reasons().contains("ProviderIDMismatch")
        });
        doctor(n1, &settings).fails_for("confinement", "Unconfined");
    })
}
