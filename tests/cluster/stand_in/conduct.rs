//! What the stand-in must not do to others.

use std::net::UdpSocket;

use lab::*;

use crate::support::*;

const STAND_IN_PORT: u16 = 10_107;
const STAND_IN: [&str; 2] = ["10.244.1.254", "fd00:244:0:1::fffe"];

fn offer(cluster: &Cluster) -> Value {
    let annotation = cluster.node("n1")["metadata"]["annotations"]["kube-node-agent/network"].take();
    annotation.as_str().map_or(Value::Null, |text| text.parse::<Value>().unwrap()["standIn"]["addresses"].take())
}

fn counted(listing: Output) -> u64 {
    listing.json()["nftables"][1]["counter"]["packets"].as_u64().unwrap()
}

#[test]
fn it_answers_no_stranger_reads_no_junk_and_leaves_nothing_open() {
    sealed(|| {
        let Rig { network, cluster, hosts: [n1], .. } = &Rig::new([Near(1)]);
        sh("nft 'table ip watch { counter calls {}; counter resets {}; chain in { type filter hook input priority 0
              tcp dport 6443 tcp flags == syn tcp option sack-perm missing counter name calls
              tcp dport 6443 tcp flags == rst counter name resets; }; }'");
        let agent = join_for_pods(n1, "--probe-interval 500ms");
        let pod = n1.cni_pod("p1");
        wait_eq("the announcement", json!(STAND_IN), || offer(cluster));

        let stranger = network.host(8);
        stranger
            .sh(&format!("ip route add 10.244.1.0/24 via {}; ip route add fd00:244:0:1::/64 via {}", n1.ip, n1.ip6));
        for caller in [&pod, &stranger] {
            caller.sh("echo 62000 63000 > /proc/sys/net/ipv4/ip_local_port_range");
        }
        for address in STAND_IN {
            wait(&format!("{address} to answer"), || connect(&pod, address, STAND_IN_PORT).is_some());
            assert!(connect(&stranger, address, STAND_IN_PORT).is_none(), "{address}");
        }
        wait_ping(&stranger, &pod.ip);

        // The agent cannot read now, so whatever the kernel let through would stay in its socket.
        agent.signal(Signal::SIGSTOP);
        let queued = || n1.sh("awk 'NR > 1 { sum += $7 } END { print sum }' /proc/net/packet").trim().parse::<u64>();
        let socket = pod.inside(|| UdpSocket::bind("[::]:65000").unwrap());
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let (address, port) = (STAND_IN[random.usize(..2)], [STAND_IN_PORT, random.u16(1..)][random.usize(..2)]);
            socket.send_to(&vec![random.u8(..); random.usize(..3000)], (address, port)).ok();
        }
        assert!(queued().unwrap() < 50_000, "{:?}", queued());
        agent.signal(Signal::SIGCONT);

        let count = |name: &str| counted(run(&format!("nft --json list counter ip watch {name}")));
        wait("calls to the API server", || count("calls") >= 10);
        agent.stop();
        assert!(count("resets") + 1 >= count("calls"));
        assert!(sh("ss -Htn state syn-recv").lines().count() <= 1);
        assert_eq!(agent.complaints(), [""; 0]);

        n1.run_agent("cleanup").success();
        assert!(!n1.sh("ip link").contains(STAND_IN_LINK));
    })
}

#[test]
fn it_withdraws_where_a_policy_engine_cuts_off_unknown_pods() {
    sealed(|| {
        let Rig { cluster, hosts: [n1, n2], .. } = &Rig::new([Near(1), Near(2)]);
        // As kube-router's default denial, with one pod that it knows.
        n1.sh("iptables -N KUBE-NWPLCY-TAIL; iptables -A FORWARD -j KUBE-NWPLCY-TAIL
               for side in -s -d; do
                 iptables -A KUBE-NWPLCY-TAIL $side 10.244.1.2 -j RETURN
                 iptables -A KUBE-NWPLCY-TAIL $side 10.244.1.0/24 -j REJECT
               done");
        let revisions = cluster.record("/api/v1/nodes?fieldSelector=metadata.name=n1");
        let flags = "--probe-interval 2s --accept-forwarding=false";
        let _agents = [n1, n2].map(|host| join_for_pods(host, flags));
        wait("n1 to do without", || {
            cluster.condition("n1", DEGRADED)["message"].to_string().contains("NetworkPolicy engine")
        });
        wait_eq("the announcement", Value::Null, || offer(cluster));
        wait_ping(&n1.cni_pod("p1"), &n2.cni_pod("p2").ip);
        wait_reason(cluster, "n2", "ProbesPass");
        assert_eq!(doctor(n1, &pod_settings(n1, flags)).skips("firewall", "NetworkPolicy").code, 0);
        assert!(!revisions.events().iter().any(|revision| revision.to_string().contains("FirewallDropsPods")));
    })
}

#[test]
fn it_gives_way_to_the_last_pod_and_comes_back() {
    sealed(|| {
        let Rig { cluster, hosts: [n1], .. } = &Rig::new([Near(1)]);
        let settings = format!("--mode standalone {V4} --pod-cidr 10.244.1.0/29 {FOR_PODS} {METRICS}");
        let _agent = n1.start_agent(&format!("run {settings}"));
        wait_eq("the announcement", json!(["10.244.1.6"]), || offer(cluster));
        let pods = ["a", "b", "c", "d", "e"].map(|name| n1.cni_pod(name));
        assert_eq!(pods[4].ip, "10.244.1.6");
        wait_ping(&pods[0], &pods[4].ip);
        wait_eq("the announcement", Value::Null, || offer(cluster));
        wait_eq("free addresses", Some(0.0), || metric(n1, "free_pod_addresses{family=\"IPv4\"}"));
        doctor(n1, &settings).skips("host-to-pod", "cannot spare an address");
        assert_mentions(&n1.run_agent(&format!("probe {settings}")).success(), &["cannot spare an address"]);
        assert_eq!(cluster.condition("n1", DEGRADED)["status"], "False");

        for pod in &pods[..3] {
            n1.cni("DEL", &pod.name, &n1.cni_config()).success();
        }
        wait_eq("the announcement", json!(["10.244.1.4"]), || offer(cluster));
        wait("its checks to pass", || doctor(n1, &settings).has_passed("host-to-pod"));
    })
}

#[test]
fn it_takes_no_address_of_a_pod_that_has_no_lease() {
    sealed(|| {
        let Rig { cluster, hosts: [n1], .. } = &Rig::new([Near(1)]);
        let pods = [n1.add_bridged_pod("old", &["10.244.1.254/24"]), n1.add_pod("routed", &["10.244.1.253"])];
        let _agent = join(n1, V4, FOR_PODS);
        wait_eq("the announcement", json!(["10.244.1.252"]), || offer(cluster));
        pods.iter().for_each(|pod| wait_ping(n1, &pod.ip));
    })
}
