//! Faults of one host that break its pods' traffic: the service and `doctor` name each, and let it go again.

use lab::*;

use crate::doctor::cluster::{doctor, doctor_under};
use crate::support::*;
use crate::workload::FOR_PODS;

const IN_ORDER: &str = "in order again";

/// n1, which is to be broken, with a tunnel to n2. Each has a pod.
struct Site {
    cluster: Cluster,
    n1: Host,
    p1: Pod,
    p2: Pod,
    settings: String,
}

fn with_site(scenario: impl FnOnce(&Site)) {
    sealed(|| {
        let network = Network::new();
        let (n1, n2) = (network.host(1), network.far_host(2));
        let cluster = cluster_for(&network, &[&n1, &n2]);
        let (p1, p2) = (pod_on(&n1), pod_on(&n2));
        let _peer = join(&n2, DUAL, FOR_PODS);
        let settings = format!("{} {FOR_PODS} --accept-forwarding=false", standalone(&n1, DUAL));
        scenario(&Site { cluster, n1, p1, p2, settings });
    })
}

impl Site {
    /// Each case has an agent of its own, so that none is slowed by the rate limit that an earlier one used up.
    fn start_agent(&self) -> Process {
        let agent = self.n1.start_agent(&format!("run {}", self.settings));
        wait("pods to reach each other", || self.pods_talk());
        wait("the service to be ready", || doctor(&self.n1, &self.settings).has_passed("service"));
        agent
    }

    fn pods_talk(&self) -> bool {
        let reaches = |from: &Pod, to: &Pod| from.ping(&to.ip) && from.ping(&to.ip6);
        reaches(&self.p1, &self.p2) && reaches(&self.p2, &self.p1)
    }

    /// An event from nftables spares the wait for the agent's next look.
    fn prompt(&self) {
        self.n1.sh("nft add table inet prompt; nft delete table inet prompt");
    }

    /// `mend` is doctor's remedy unless one is given.
    fn breaks_and_mends(&self, fault: &str, check: &str, words: &str, mend: Option<&str>) {
        let agent = self.start_agent();
        self.n1.sh(fault);
        self.prompt();
        assert!(!self.pods_talk(), "{fault}");
        agent.wait_for_log(words);
        let findings = doctor(&self.n1, &self.settings);
        let remedy = findings.fails(check, "");
        let cleared = agent.count_in_log(IN_ORDER);
        self.n1.sh(mend.unwrap_or(remedy));
        self.prompt();
        wait("the remedy to let packets through", || self.pods_talk());
        wait("the fault to be cleared", || agent.count_in_log(IN_ORDER) > cleared);
        doctor(&self.n1, &self.settings).passes(check);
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
        for (fault, check, words) in [
            ("iptables-nft -P FORWARD DROP", "firewall", "FORWARD of iptables-nft's table filter drops forwarded pod"),
            ("ip6tables-legacy -P FORWARD DROP", "firewall", "FORWARD of ip6tables-legacy's table filter drops"),
            (
                &nft_chain("forward", "ip saddr 10.244.2.0/24 ct state new drop"),
                "firewall",
                "nftables table inet f drops",
            ),
            ("iptables-nft -t raw -A PREROUTING -i cni0 -j DROP", "firewall", "PREROUTING of iptables-nft's table raw"),
            (&nft_chain("input", "udp dport 8473 drop"), "tunnel-port", "drops the IPv4 tunnel's UDP port 8473"),
            ("ip6tables-nft -A OUTPUT -p udp -j DROP", "tunnel-port", "drops the IPv6 tunnel's UDP port 8473"),
        ] {
            site.breaks_and_mends(fault, check, words, None);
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
            chain enforce { type filter hook forward priority -5; policy drop; meta mark 2 accept; }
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
    stays(3, "a quiet log", || agent.count_in_log(" drops ") == 0);

    let earlier = read(&calls);
    n1.sh("iptables-nft -A KUBE-SERVICES -d 10.96.0.11 -j REJECT; iptables-nft -t nat -N KUBE-SVC-A
           nft add table ip kube-proxy; nft flush chain inet zones trusted");
    agent.wait_for_log("chain forward of the nftables table inet zones drops");
    assert_eq!(read(&calls).strip_prefix(&earlier), Some("nft --json list table inet zones\n"));
    agent.stop();
    n1.run_agent(&format!("run --once {settings}")).success();
}

#[test]
fn forwarding_the_bridge_and_stranded_pods_are_named() {
    with_site(|site| {
        for link in ["cni0", "kube-vxlan4"] {
            let fault = format!("echo 0 > /proc/sys/net/ipv4/conf/{link}/forwarding");
            site.breaks_and_mends(&fault, "forwarding", &format!("IPv4 forwarding is off on {link},"), None);
        }
        let locked = "cd /proc/sys/net/ipv4; mount --bind -o ro ip_forward ip_forward";
        let fault = format!("exec 3> /proc/sys/net/ipv4/ip_forward; {locked}; echo 0 >&3");
        let unlock = "umount /proc/sys/net/ipv4/ip_forward; echo 1 > /proc/sys/net/ipv4/ip_forward";
        site.breaks_and_mends(&fault, "forwarding", "IPv4 forwarding is off, so pods", Some(unlock));

        site.n1.sh("echo 1 > /proc/sys/net/ipv6/conf/cni0/keep_addr_on_down");
        site.breaks_and_mends("ip link set cni0 down", "pods", "cni0 is down while pods are attached", None);
        let unrouted = "no route that leads to its pods at 10.244.1.2;";
        let [remove, restore] = ["del", "add"].map(|verb| format!("ip address {verb} 10.244.1.1/24 dev cni0"));
        site.breaks_and_mends(&remove, "pods", unrouted, Some(&restore));

        for (rule, range) in [
            ("ip rule VERB iif cni0 blackhole", "10.244.2.0/24"),
            ("ip -6 rule VERB iif kube-vxlan6 prohibit", "fd00:244:0:2::/64"),
        ] {
            let words = format!("does not forward pods' packets to or from {range}");
            site.breaks_and_mends(&rule.replace("VERB", "add"), "pods", &words, Some(&rule.replace("VERB", "del")));
        }

        nat_that_cannot_be_set_up(site);
        another_pod_cidr_strands_the_running_pods(site);
    })
}

fn nat_that_cannot_be_set_up(site: &Site) {
    let Site { n1, p1, settings, .. } = site;
    n1.sh("nft flush ruleset");
    let agent = n1.start("agent", &format!("PATH={DIR}/bin '{}' run {settings}", agent_binary()));
    agent.wait_for_log("the NAT that --masquerade asks for is not in place");
    assert!(!p1.ping("198.51.100.1"));
    sh(&format!("mkdir -p {DIR}/bin; ln -s $(command -v nft) {DIR}/bin"));
    agent.wait_for_log("the pods' way out of the cluster: in order again");
    assert!(p1.ping("198.51.100.1"));
}

fn another_pod_cidr_strands_the_running_pods(site: &Site) {
    let Site { cluster, n1, p1, p2, .. } = site;
    let settings = format!("--mode standalone {DUAL} {FOR_PODS}");
    let agent = n1.start_agent(&format!("run {settings} --reregister"));
    wait("the service to be ready", || doctor(n1, &settings).has_passed("service"));
    let old = cluster.node("n1")["metadata"]["uid"].clone();
    cluster.delete("/api/v1/nodes/n1");
    wait("a new Node", || ![&old, &Value::Null].contains(&&cluster.node("n1")["metadata"]["uid"]));
    let ranges = ["10.244.7.0/24", "fd00:244:0:7::/64"];
    cluster.patch("/api/v1/nodes/n1", &json!({"spec": {"podCIDR": ranges[0], "podCIDRs": ranges}}));
    let stranded = "stranded at 10.244.1.2, fd00:244:0:1::2, outside this Node's pod CIDR 10.244.7.0/24";
    assert_mentions(&agent.wait_for_log(stranded), &["delete those pods"]);
    assert!(!p2.ping(&p1.ip));

    // As the bridge plugin does for the first new pod, which leaves the old IPv6 address in place.
    n1.sh("ip address del 10.244.1.1/24 dev cni0");
    let new = n1.add_pod("new", &["10.244.7.2/24", "fd00:244:0:7::2/64"]);
    wait_ping(p2, &new.ip);
    assert_mentions(doctor(n1, &settings).fails("pods", stranded), &["kubectl delete pod", "-e 10.244.1.2"]);
    doctor_under(n1, "setpriv --bounding-set -net_admin --inh-caps -net_admin", &settings).skips("pods", "root");

    p1.sh("ip link del eth0");
    site.prompt();
    agent.wait_for_log("the pods' addresses: in order again");
    doctor(n1, &settings).passes("pods");
}
