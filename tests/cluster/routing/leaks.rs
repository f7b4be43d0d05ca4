//! What must not leave the host, or enter it, by the routing tables.

use std::net::UdpSocket;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use lab::*;

use crate::support::*;

const WIDER: &str = "--cluster-cidr 10.244.0.0/15,fd00:244::/47";
const FLUSH: &str = "ip route flush proto 107; ip -6 route flush proto 107";

/// Counts the packets for these ranges that hosts hand to the router.
struct Gateway<'a>(&'a Host);

impl Gateway<'_> {
    fn watching<'a>(network: &'a Network, ipv4: &str, ipv6: &str) -> Gateway<'a> {
        network.router.sh(&format!(
            "nft 'table inet tap; delete table inet tap; table inet tap {{ counter seen {{}}
                  chain in {{ type filter hook prerouting priority -500
                             ip daddr {{ {ipv4} }} counter name seen; ip6 daddr {{ {ipv6} }} counter name seen; }}; }}'"
        ));
        Gateway(&network.router)
    }

    /// Since it was last asked.
    fn seen(&self) -> u64 {
        take_count(self.0, "tap")
    }

    /// How many of the datagrams that each sender sends to each target come here.
    fn gets(&self, senders: &[&Host], targets: &[&str]) -> u64 {
        for sender in senders {
            // These wait for the neighbours, and then follow the datagrams.
            let settle = || [&self.0.ip, &self.0.ip6].map(|address| wait_ping(sender, address));
            settle();
            sender.inside(|| send(targets));
            settle();
        }
        self.seen()
    }
}

fn take_count(host: &Host, table: &str) -> u64 {
    let counter: Value = host.sh(&format!("nft -j reset counter inet {table} seen")).parse().unwrap();
    counter["nftables"][1]["counter"]["packets"].as_u64().unwrap()
}

fn send(targets: &[&str]) {
    let socket = UdpSocket::bind("[::]:0").unwrap();
    socket.set_nonblocking(true).unwrap();
    for target in targets {
        socket.send_to(b"secret", (*target, 9)).ok();
    }
}

/// Each sender sends to each target a few hundred times a second while `body` runs.
fn while_sending(senders: &[&Host], targets: &[&str], body: impl FnOnce()) {
    struct Stop<'a>(&'a AtomicBool);
    impl Drop for Stop<'_> {
        fn drop(&mut self) {
            self.0.store(true, Ordering::Relaxed);
        }
    }
    let stopped = AtomicBool::new(false);
    let keep_sending = || {
        while !stopped.load(Ordering::Relaxed) {
            send(targets);
            thread::sleep(std::time::Duration::from_millis(2));
        }
    };
    thread::scope(|scope| {
        let _stop = Stop(&stopped);
        for sender in senders {
            scope.spawn(move || sender.inside(keep_sending));
        }
        body();
    });
}

fn ranges_of(n: u8) -> [String; 2] {
    [format!("10.244.{n}.0/24"), format!("fd00:244:0:{n}::/64")]
}

/// n2 is on-link, n3 is behind the tunnel, and n4 is skipped, as it offers none.
fn add_peers(cluster: &Cluster, n1: &Host) {
    let tunnel = json!({"version": 1, "routing": "auto", "prefixes": [], "vni": 107, "port": 8473});
    for (n, addresses) in [
        (4, ["198.51.100.14", "2001:db8:1::14"]),
        (3, ["198.51.100.13", "2001:db8:1::13"]),
        (2, ["192.0.2.12", "2001:db8::12"]),
    ] {
        let mut node = peer(&format!("n{n}"), &addresses, &ranges_of(n).each_ref().map(String::as_str));
        if n == 3 {
            node["metadata"]["annotations"] = json!({"kube-node-agent/network": tunnel.to_string()});
        }
        cluster.create("/api/v1/nodes", &node);
    }
    wait_eq("the number of our routes", 6, || n1.agent_routes().len());
}

fn delete_peers(cluster: &Cluster, n1: &Host) {
    [4, 3, 2].iter().for_each(|n| cluster.delete(&format!("/api/v1/nodes/n{n}")));
    wait_eq("the number of our routes", 2, || n1.agent_routes().len());
}

const PEERS_PODS: [&str; 6] =
    ["10.244.2.2", "10.244.3.2", "10.244.4.2", "fd00:244:0:2::2", "fd00:244:0:3::2", "fd00:244:0:4::2"];
const UNKNOWN: [&str; 2] = ["10.244.99.2", "fd00:244:0:99::2"];

#[test]
fn nothing_for_the_cluster_range_reaches_the_gateway() {
    sealed(|| {
        let Rig { network, cluster, hosts: [n1], .. } = &Rig::new([Near(1)]);
        let gateway = Gateway::watching(network, "10.244.0.0/16", "fd00:244::/48");
        let start = |ranges: &str, flags: &str| join(n1, ranges, &format!("{FOR_PODS} {flags}"));
        let agent = start(DUAL, "");
        let pod = &n1.cni_pod("p1");
        let (senders, targets) = ([n1, pod], [&PEERS_PODS[..], &UNKNOWN].concat());
        let wait_fences = |expected: &[&str]| wait_eq("the fences", expected, || n1.fences());

        while_sending(&senders, &targets, || {
            for _ in 0..3 {
                add_peers(cluster, n1);
                n1.sh("ip link del kube-vxlan4; ip link del kube-vxlan6");
                wait_eq("the number of our routes", 6, || n1.agent_routes().len());
                delete_peers(cluster, n1);
            }
            agent.stop();
            let wider = start(WIDER, "--routing vxlan");
            wait_fences(&["10.244.0.0/15", "fd00:244::/47"]);
            wait("the fence to be stored", || read(&format!("{}/peers.json", n1.state_dir)).contains("10.244.0.0/15"));
            wider.stop();
        });
        assert_eq!(gateway.gets(&senders, &targets), 0);

        // A boot, with the API server down.
        cluster.freeze_apiserver();
        n1.sh(FLUSH);
        for (ranges, leaks) in [(format!("{WIDER} --routing direct"), 4), (WIDER.into(), 0), (WIDER.into(), 0)] {
            n1.run_agent(&format!("load-guard {ranges}")).success();
            assert_eq!(gateway.gets(&senders, &UNKNOWN), leaks);
        }
        n1.sh(FLUSH);
        let agent = start(DUAL, "");
        wait_fences(&["10.244.0.0/16", "fd00:244::/48"]);
        assert_eq!(gateway.gets(&senders, &targets), 0);
        cluster.thaw_apiserver();
        agent.stop();

        // Services inside the range, with rules in the place of kube-proxy's.
        let agent = start(DUAL, "--service-cidr 10.244.128.0/17,fd00:244:0:8000::/49");
        wait_fences(&["10.244.0.0/17", "fd00:244::/49"]);
        tell_callers(pod);
        n1.sh(&format!(
            "nft 'table inet services {{ chain out {{ type nat hook output priority -100
                  ip daddr 10.244.128.1 tcp dport {PORT} dnat ip to {}
                  ip6 daddr fd00:244:0:8000::1 tcp dport {PORT} dnat ip6 to {}; }}; }}'",
            pod.ip, pod.ip6
        ));
        wait_seen_as(n1, "10.244.128.1", &n1.ip);
        wait_seen_as(n1, "fd00:244:0:8000::1", &n1.ip6);
        assert_eq!(gateway.gets(&senders, &targets), 0);
        agent.stop();

        for routing in ["direct", "off"] {
            n1.run_agent(&format!("run --once {}", standalone(n1, DUAL))).success();
            wait_fences(&["10.244.0.0/16", "fd00:244::/48"]);
            let _agent = start(DUAL, &format!("--routing {routing}"));
            wait_fences(&[]);
            assert_eq!(gateway.gets(&senders, &UNKNOWN), 4, "the network may know the way");
        }

        // A range that holds this host, and so perhaps other machines.
        n1.add_addresses("eth0", &["10.244.0.11/24", "fd00:244::11/64"]);
        let agent = start(DUAL, "--node-ip 10.244.0.11,fd00:244::11");
        add_peers(cluster, n1);
        while_sending(&senders, &PEERS_PODS, || delete_peers(cluster, n1));
        assert_eq!((gateway.gets(&[n1], &PEERS_PODS), gateway.gets(&[n1], &UNKNOWN)), (0, 2));
        agent.stop();
        n1.run_agent("cleanup").success();
        assert_eq!(n1.fences(), [""; 0]);
    })
}

/// n1 requires encryption, which no peer offers. The host n4 routes n1's pods directly.
#[derive(Clone, Copy)]
struct Guarded<'a> {
    n1: &'a Host,
    stranger: &'a Host,
}

impl<'a> Guarded<'a> {
    const STATE_DIR: &'static str = "/var/lib/elsewhere";
    const STORED: &'static str = "/var/lib/elsewhere/guard.json /var/lib/kube-node-agent/guard.json";
    const TRACES: &'static str = "for v in 4 6; do ip -$v rule | grep 107 || true; done; nft list tables | grep guard || true
                          find /var/lib/ -name guard.json; grep -v 0 /proc/sys/net/ipv4/conf/kna*/src_valid_mark || true";

    fn new(Rig { cluster, hosts: [n1, stranger], .. }: &'a Rig<2>) -> Self {
        cluster.add_peer("n4", &[&stranger.ip, &stranger.ip6], &["10.244.4.0/24", "fd00:244:0:4::/64"]);
        stranger.add_addresses("lo", &["10.244.4.2", "fd00:244:0:4::2"]);
        stranger.sh("ip route add 10.244.1.0/24 via 192.0.2.11; ip route add fd00:244:0:1::/64 via 2001:db8::11");
        Guarded { n1, stranger }
    }

    fn configure(&self, more: &str) {
        let settings = format!(
            "mode: standalone\nclusterCIDR: 10.244.0.0/16,fd00:244::/48\npodCIDR: 10.244.1.0/24,fd00:244:0:1::/64\n\
             cniConfDir: /etc/cni/net.d\nmasquerade: true\nkubeconfig: /var/lib/kube-node-agent/kubeconfig\n\
             stateDir: {}\n{more}\n",
            Guarded::STATE_DIR
        );
        write(&format!("{}/etc/kube-node-agent/config.yaml", self.n1.dir), settings);
    }

    fn start(&self, more: &str) -> Process {
        self.configure(more);
        self.n1.start_agent("run")
    }

    /// How many datagrams the pod gets, of two from the stranger's own addresses and two from its pod's.
    fn gets_in(&self, pod: &Pod) -> u64 {
        let settle = || [&self.n1.ip, &self.n1.ip6].map(|address| wait_ping(self.stranger, address));
        settle();
        self.stranger.inside(|| {
            for (source, target) in [
                ("192.0.2.14", &pod.ip),
                ("10.244.4.2", &pod.ip),
                ("2001:db8::14", &pod.ip6),
                ("fd00:244:0:4::2", &pod.ip6),
            ] {
                UdpSocket::bind((source, 0)).unwrap().send_to(b"secret", (target.as_str(), 9)).unwrap();
            }
        });
        settle();
        [&pod.ip, &pod.ip6].iter().for_each(|address| wait_ping(self.n1, address));
        take_count(pod, "tap")
    }

    /// What a boot takes away.
    fn forget(&self) {
        self.n1
            .sh(&format!("nft flush ruleset; {FLUSH}; ip -4 rule flush protocol 107; ip -6 rule flush protocol 107"));
    }
}

#[test]
fn require_never_fails_open() {
    const REQUIRE: &str = "encrypt: require";
    sealed(|| {
        let rig = Rig::new([Near(1), Near(4)]);
        let scene @ Guarded { n1, .. } = Guarded::new(&rig);
        let gateway = Gateway::watching(&rig.network, "10.244.4.0/24", "fd00:244:0:4::/64");
        let strict = |value: u8| n1.sh(&format!("echo {value} > /proc/sys/net/ipv4/conf/all/rp_filter"));
        let agent = scene.start(REQUIRE);
        let pod = &n1.cni_pod("p1");
        pod.sh("nft 'table inet tap { counter seen {}
                     chain in { type filter hook input priority 0; udp dport 9 counter name seen; }; }'");
        let is_closed = |when: &str| {
            let left = gateway.gets(&[n1], &PEERS_PODS);
            pod.inside(|| send(&PEERS_PODS));
            assert_eq!((scene.gets_in(pod), left + gateway.seen()), (0, 0), "{when}");
        };
        let outside = ["192.0.2.1", "2001:db8::1"];
        strict(1);
        outside.iter().for_each(|address| wait_ping(pod, address));
        strict(0);
        is_closed("at work");

        agent.stop();
        n1.sh("nft flush ruleset");
        is_closed("after a flush");
        n1.sh(FLUSH);
        is_closed("with no route either");
        scene.forget();
        assert_eq!((gateway.gets(&[n1], &PEERS_PODS), scene.gets_in(pod)), (2, 4), "with no guard");
        assert_eq!(gateway.seen(), 2, "the pod's answers");

        let stored = Guarded::STORED;
        let misspelt = format!("{REQUIRE}\nmasqerade: true");
        for (settings, damage) in [
            ("\"", "true".to_owned()),
            ("\"", "echo : [ > /etc/kube-node-agent/config.yaml".to_owned()),
            ("encrpyt: require", "rm /var/lib/kube-node-agent/guard.json".to_owned()),
            (REQUIRE, format!("truncate -s 0 {stored}")),
            (REQUIRE, format!("rm {stored}")),
            (&misspelt, "true".to_owned()),
        ] {
            scene.configure(settings);
            n1.sh(&damage);
            scene.forget();
            n1.run_agent("load-guard").success();
            is_closed(&format!("at a boot with `{settings}` after `{damage}`"));
        }
        scene.configure("encrpyt: require");
        assert!(!n1.run_agent("load-guard").ok(), "it passed with nothing loaded");

        let mut agent = scene.start(REQUIRE);
        strict(1);
        without_loss(pod, &outside, || {
            for (settings, is_guarded) in [("", false), (REQUIRE, true), ("", false)] {
                agent.stop();
                agent = scene.start(settings);
                wait("the guard to follow", || {
                    let traces = n1.sh(Guarded::TRACES);
                    if is_guarded { traces.contains("to fd00:244::/48 blackhole") } else { traces.is_empty() }
                });
            }
        });
        strict(0);
        agent.stop();

        // The host's own address is inside the cluster range.
        n1.add_addresses("eth0", &["10.244.0.11/24", "fd00:244::11/64"]);
        scene.stranger.add_addresses("eth0", &["10.244.0.14/24", "fd00:244::14/64"]);
        let agent = scene.start(&format!("{REQUIRE}\nnodeIP: 10.244.0.11,fd00:244::11"));
        wait("the guard", || n1.sh(Guarded::TRACES).contains("to fd00:244:0:1::/64 blackhole"));
        wait_eq("the fences", ["10.244.4.0/24", "fd00:244:0:4::/64"], || n1.fences());
        ["10.244.0.14", "fd00:244::14"].iter().for_each(|neighbour| wait_ping(n1, neighbour));
        is_closed("among hosts");
        agent.stop();
        n1.sh("nft flush ruleset");
        is_closed("among hosts, after a flush");

        n1.run_agent("cleanup").success();
        assert_eq!(n1.sh(Guarded::TRACES), "");
    })
}

#[test]
fn require_guards_every_range_of_the_cluster() {
    sealed(|| {
        let network = &Network::new();
        let (n1, stranger) = (&network.host(1), &network.host(4));
        n1.sh("echo 1 | tee /proc/sys/net/ipv4/ip_forward /proc/sys/net/ipv6/conf/all/forwarding");
        let pod = &n1.add_pod("p1", &["10.99.1.2", "fd00:99:0:1::2"]);
        stranger.sh("ip route add 10.99.1.0/24 via 192.0.2.11; ip route add fd00:99:0:1::/64 via 2001:db8::11");
        both(pod).into_iter().for_each(|address| wait_ping(stranger, address));
        let gateway = Gateway::watching(network, "10.244.0.0/16, 10.99.0.0/16", "fd00:244::/48, fd00:99::/48");
        let targets = ["10.244.2.2", "10.99.2.2", "fd00:244:0:2::2", "fd00:99:0:2::2"];
        assert_eq!(gateway.gets(&[n1], &targets), 4);

        n1.run_agent(&format!("load-guard --mode standalone --encrypt require {TWO_RANGES}")).success();
        for damage in ["true", "nft flush ruleset"] {
            n1.sh(damage);
            pod.inside(|| send(&targets));
            assert_eq!(gateway.gets(&[n1], &targets), 0, "after `{damage}`");
            assert!(
                both(pod).into_iter().all(|address| n1.ping(address) && !stranger.ping(address)),
                "after `{damage}`"
            );
        }
    })
}
