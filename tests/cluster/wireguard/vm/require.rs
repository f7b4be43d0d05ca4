//! What `require` holds against, and keys. n1 and n2 require encryption. n4 is on their link, and never encrypts.

use crate::wireguard::vm::*;

const REQUIRE: &str = "--encrypt require";
const KEY_FILE: &str = "/var/lib/kube-node-agent/wireguard.json";
/// Counts the stranger's pings that get as far as the host or its pod.
const COUNTER: &str = "nft 'table inet lab { counter got {}
    chain input { type filter hook input priority 0; meta length 333 counter name got; }
    chain forward { type filter hook forward priority 0; meta length 333 counter name got; }; }'";

#[test]
fn nothing_passes_in_plain_whatever_is_broken() {
    sealed_for(1200, || {
        let Rig { network, cluster, hosts: [mut vm1, vm2], .. } =
            Rig::of_guests(Network::new(), |network, n| prepare(network.vm(n)));
        let stranger = Stranger::new(&network, &cluster);
        let capture = Capture::start();
        let n2 = Member::start(&vm2, REQUIRE);
        n2.start_pod();

        vm1.hide_module("wireguard");
        vm1.sh(COUNTER);
        let n1 = Member::start(&vm1, "--encrypt prefer");
        n1.start_pod();
        prefer_without_wireguard_says_so_and_goes_on(&cluster, &n1, &stranger);

        n1.restart(REQUIRE);
        wait_condition(&cluster, "n1", "NetworkUnavailable", "True");
        assert_mentions(&cluster.condition("n1", "NetworkUnavailable")["message"].to_string(), &["modprobe wireguard"]);
        n1.vm.sh("until nft list table inet kube-node-agent-guard; do sleep 0.2; done");
        nothing_in_plain("with no module", &n1, &n2, &stranger, &capture);
        vm1.restore_module("wireguard");
        n1.wait_to_reach(&n2);
        assert_eq!(capture.secrets_during(|| n2.wait_to_reach(&n1)), 0);
        nothing_in_plain("at work", &n1, &n2, &stranger, &capture);
        for outside in ["192.0.2.1", "2001:db8::1"] {
            wait(&format!("the pod to reach {outside} through NAT"), || n1.pod_pings(outside));
        }
        the_stranger_is_named(&cluster, &n1);
        copies_take_nothing(&cluster, &n1, &n2);
        it_heals(&n1, &n2);

        n1.end(Signal::SIGKILL);
        vm1.sh("nft list table inet kube-node-agent-guard > /run/guard; nft delete table inet kube-node-agent-guard");
        n1.wait_to_reach(&n2);
        assert!(stranger.gets_in(&n1) <= 2, "with no table, only the two for the host's own addresses may get in");
        vm1.sh("nft -f /run/guard");
        vm1.sh("ip link del kube-wg");
        nothing_in_plain("with no agent and no device", &n1, &n2, &stranger, &capture);
        vm1.sh("ip route flush proto 107; ip -6 route flush proto 107");
        nothing_in_plain("with no route either", &n1, &n2, &stranger, &capture);

        let key = announcement(&cluster, "n1")["wireguard"]["key"].take();
        assert_eq!(vm1.sh(&format!("stat -c %a {KEY_FILE}")), "600\n");
        drop(n1);
        cluster.stop_apiserver();
        vm1.reboot(&format!("'{}' load-guard", agent_binary()));
        let vm1 = prepare(vm1);
        vm1.sh(COUNTER);
        let n1 = Member { vm: &vm1, ranges: (DUAL, 244), flags: Default::default(), agent: Default::default() };
        nothing_in_plain("during a boot", &n1, &n2, &stranger, &capture);
        n1.restart(REQUIRE);
        n1.start_pod();
        n2.wait_to_reach(&n1);
        assert_eq!(vm1.sh("wg show kube-wg public-key").trim(), key);

        cluster.start_apiserver();
        vm1.sh(&format!("rm {KEY_FILE}"));
        n1.restart(REQUIRE);
        wait("another key", || announcement(&cluster, "n1")["wireguard"]["key"] != key);
        n2.wait_to_reach(&n1);
        assert_eq!(vm2.sh("wg show kube-wg peers"), vm1.sh("wg show kube-wg public-key"));

        n1.end(Signal::SIGTERM);
        n1.command("cleanup").success();
        assert_eq!(
            vm1.sh(
                "ip -br link show type wireguard; ip route show proto 107; ip rule | grep 'proto 107' || true; nft list tables"
            ),
            "table inet lab\n"
        );
        assert_eq!(vm1.sh("ls /var/lib/kube-node-agent"), "kubeconfig\n");
    })
}

/// A Node that does not encrypt, and whose host sends to n1 both directly and through VXLAN.
struct Stranger(Host);

impl Stranger {
    fn new(network: &Network, cluster: &Cluster) -> Stranger {
        let host = network.host(4);
        let mut node = peer("n4", &[&host.ip, &host.ip6], &["10.244.4.0/24", "fd00:244:0:4::/64"]);
        let plain =
            r#"{"version":1,"routing":"auto","prefixes":["192.0.2.0/24","2001:db8::/64"],"vni":107,"port":8473}"#;
        node["metadata"]["annotations"] = json!({"kube-node-agent/network": plain});
        node["status"]["conditions"] = json!([{"type": "Ready", "status": "True"}]);
        cluster.create("/api/v1/nodes", &node);
        host.add_addresses("lo", &["10.244.4.2", "fd00:244:0:4::2", "10.244.2.9", "fd00:244:0:2::9"]);
        host.sh(
            "ip route add 10.244.1.0/24 via 192.0.2.11; ip route add fd00:244:0:1::/64 via 2001:db8::11
             ip link add inject up type vxlan id 107 dstport 8473 remote 192.0.2.11
             ip route add 10.244.1.2 dev inject table 9; ip route add fd00:244:0:1::2 dev inject table 9
             for ip in 'ip -4' 'ip -6'; do $ip rule add fwmark 9 table 9; done
             for pod in 10.244.1.2 fd00:244:0:1::2; do ip neighbour add $pod lladdr 6a:00:0a:f4:01:00 dev inject; done",
        );
        Stranger(host)
    }

    /// How many of its pings n1 lets in: to the pod and to the host, from its own addresses and from n2's range.
    fn gets_in(&self, n1: &Member) -> u64 {
        n1.vm.sh("nft reset counter inet lab got");
        self.0.run(
            "send() { ping -n -c 1 -W 0.3 \"$@\" >/dev/null & }
             for mark in 0 9; do
                 for from in 10.244.4.2 10.244.2.9 192.0.2.14; do send -m $mark -s 305 -I $from 10.244.1.2; done
                 for from in fd00:244:0:4::2 fd00:244:0:2::9 2001:db8::14; do send -m $mark -s 285 -I $from fd00:244:0:1::2; done
             done
             send -s 305 -I 10.244.2.9 192.0.2.11; send -s 285 -I fd00:244:0:2::9 2001:db8::11; wait",
        );
        // This one comes last, and is no pod traffic.
        wait("an answer from the host", || self.0.ping("192.0.2.11"));
        let counter: Value = n1.vm.sh("nft -j list counter inet lab got").parse().unwrap();
        counter["nftables"][1]["counter"]["packets"].as_u64().unwrap()
    }
}

/// A VXLAN device is there to receive, and `rp_filter` is off, so that only the guard stands in the way.
#[track_caller]
fn nothing_in_plain(when: &str, n1: &Member, n2: &Member, stranger: &Stranger, capture: &Capture) {
    n1.vm.sh("ip link add left up address 6a:00:0a:f4:01:00 type vxlan id 107 dstport 8473
         echo 0 | tee /proc/sys/net/ipv4/conf/all/rp_filter /proc/sys/net/ipv4/conf/eth0/rp_filter \
             /proc/sys/net/ipv4/conf/left/rp_filter");
    assert_eq!(stranger.gets_in(n1), 0, "{when}");
    n1.vm.sh("ip link del left; echo 1 | tee /proc/sys/net/ipv4/conf/all/rp_filter");
    let leaks = capture.secrets_during(|| {
        let targets = format!("{} 10.244.4.2 fd00:244:0:4::2", n2.pod().join(" "));
        let ping = format!("ping -n -c 1 -W 0.3 {} $to", secret_pattern());
        n1.vm.run(&format!("for to in {targets}; do {ping} || true; {IN_POD} {ping} || true; done"));
    });
    assert_eq!(leaks, 0, "{when}");
}

fn prefer_without_wireguard_says_so_and_goes_on(cluster: &Cluster, n1: &Member, stranger: &Stranger) {
    wait("the remedy", || n1.log().contains("modprobe wireguard"));
    wait("the stranger's pod", || n1.pod_pings("10.244.4.2") && n1.pod_pings("fd00:244:0:4::2"));
    assert_eq!(cluster.condition("n1", "NetworkUnavailable")["status"], "False");
    assert_eq!(status(cluster, "n1")["reason"], "CannotEncrypt");
    assert_mentions(&n1.check("wireguard")["remedy"].to_string(), &["modprobe wireguard"]);

    // Without the guard, each kind of packet does get in.
    n1.vm.sh("ip link add left up address 6a:00:0a:f4:01:00 type vxlan id 107 dstport 8473
              echo 0 | tee /proc/sys/net/ipv4/conf/*/rp_filter");
    wait("all of the stranger's pings to get in", || stranger.gets_in(n1) >= 14);
    n1.vm.sh(&format!("ip link del left; {STRICT}"));
}

fn the_stranger_is_named(cluster: &Cluster, n1: &Member) {
    let row = n1.row("routes", "n4");
    assert_eq!(row["state"], "skipped");
    assert_mentions(&row["reason"].to_string(), &["encrypt"]);
    assert_mentions(&n1.check("encryption")["detail"].to_string(), &["Node n4"]);
    assert_eq!(status(cluster, "n4")["reason"], "EncryptionNeeded");
    wait("n4 to be named", || wait_reason(cluster, "n1", "PeerNotRouted").contains("Node n4"));
}

/// n4 is older than n2, and so would win any contest.
fn copies_take_nothing(cluster: &Cluster, n1: &Member, n2: &Member) {
    let path = "/api/v1/nodes/n4";
    let before = cluster.get(path)["metadata"]["annotations"].take();
    let annotated = |value: &Value| json!({"kube-node-agent/network": value.to_string()});
    n1.without_loss(&[n2], || {
        let mut copy = announcement(cluster, "n2");
        cluster.patch(path, &json!({"metadata": {"annotations": annotated(&copy)}}));
        wait("n4's range", || n1.vm.sh("wg show kube-wg allowed-ips").contains("10.244.4.0/24"));
        assert_mentions(&n1.row("routes", "n4")["reason"].to_string(), &["key", "Node n2"]);
        wait("n2 to name the key", || n2.row("routes", "n4")["reason"].to_string().contains("key"));
        cluster.patch(path, &json!({"metadata": {"annotations": before}}));
        wait("n4's range to go", || !n1.vm.sh("wg show kube-wg allowed-ips").contains("10.244.4.0/24"));

        copy["wireguard"]["key"] = json!(sh("wg genkey | wg pubkey").trim());
        let mut thief = peer("thief", &["192.0.2.14"], &["10.244.2.0/25", "fd00:244:0:2::/64"]);
        thief["metadata"]["annotations"] = annotated(&copy);
        thief["status"]["conditions"] = json!([{"type": "Ready", "status": "True"}]);
        cluster.create("/api/v1/nodes", &thief);
        wait("the thief to be named", || n1.log().contains("Node thief"));
        assert_eq!(n1.vm.sh("wg show kube-wg peers"), n2.vm.sh("wg show kube-wg public-key"));
        cluster.delete("/api/v1/nodes/thief");
    });
}

fn it_heals(n1: &Member, n2: &Member) {
    let state = "wg show kube-wg dump | cut -f1-4 | tr ',\\t' '\\n' | sort; ip -br address show kube-wg; nft list table inet kube-node-agent-guard";
    let before = n1.vm.sh(state);
    for damage in [
        "ip link del kube-wg",
        "nft delete table inet kube-node-agent-guard; wg set kube-wg peer $(wg show kube-wg peers) remove",
        "wg genkey > /run/k; wg set kube-wg private-key /run/k listen-port 7 peer $(wg genkey | wg pubkey) allowed-ips 10.244.2.0/24",
    ] {
        n1.vm.sh(damage);
        wait_eq(&format!("the repair of: {damage}"), before.clone(), || n1.vm.run(state).stdout);
        n1.wait_to_reach(n2);
    }
}
