//! Direct and tunnelled peers side by side, with real packets across a router.

use std::net::UdpSocket;
use std::time::Duration;

use lab::*;

use crate::support::*;

/// n1 and n2 share a subnet, and n3 is behind the router.
fn rig() -> Rig<3> {
    Rig::new([Near(1), Near(2), Far(3)]).strict().with_pods()
}

/// Waits for the device that each end routes the other's pods through, and then for packets both ways.
#[track_caller]
fn expect(rig: &Rig<3>, a: usize, b: usize, v6: bool, path: Option<&str>) {
    for (from, to) in [(a, b), (b, a)] {
        let cidr = if v6 { format!("fd00:244:0:{}::/64", to + 1) } else { format!("10.244.{}.0/24", to + 1) };
        match path {
            Some("tunnel") => {
                wait_route(&rig.hosts[from], &cidr, "dev", if v6 { "kube-vxlan6" } else { "kube-vxlan4" })
            }
            Some(_) => wait_route(&rig.hosts[from], &cidr, "dev", "eth0"),
            None => wait_no_route(&rig.hosts[from], &cidr),
        }
    }
    for (from, to) in [(a, b), (b, a)].into_iter().filter(|_| path.is_some()) {
        let target = if v6 { &rig.pods[to].ip6 } else { &rig.pods[to].ip };
        let payload = match (path == Some("tunnel"), v6) {
            (true, false) => 1450 - 28,
            (true, true) => 1430 - 48,
            (false, false) => 1500 - 28,
            (false, true) => 1500 - 48,
        };
        rig.pods[from].sh("ip route flush cache; ip -6 route flush cache");
        wait_ping(&rig.pods[from], &format!("-M do -s {payload} {target}"));
        wait_ping(&rig.hosts[from], target);
    }
}

#[test]
fn every_mode_carries_full_size_packets_in_every_family() {
    sealed(|| {
        let rig = &rig();
        for (ranges, families) in [(DUAL, &[false, true][..]), (V4, &[false]), (V6, &[true])] {
            for (modes, near, far) in [
                (["auto"; 3], Some("direct"), Some("tunnel")),
                (["vxlan"; 3], Some("tunnel"), Some("tunnel")),
                (["direct"; 3], Some("direct"), None),
                (["auto", "vxlan", "direct"], Some("tunnel"), None),
                (["off"; 3], None, None),
            ] {
                let flags = modes.map(|mode| format!("--routing {mode}"));
                let _agents = rig.start(ranges, flags.each_ref().map(String::as_str));
                for &v6 in families {
                    expect(rig, 0, 1, v6, near);
                    expect(rig, 0, 2, v6, far);
                }
                if modes == ["off"; 3] {
                    for host in &rig.hosts {
                        wait("the tunnel to go", || !host.sh("ip link").contains("vxlan"));
                    }
                }
            }
            rig.cluster.kubectl("delete nodes --all");
        }
    })
}

#[test]
fn the_tunnel_heals_follows_changes_and_survives_restarts() {
    sealed(|| {
        let rig = &rig();
        let [first, second, third] = rig.start(DUAL, ["--vxlan-checksum-offload=false", "", ""]);
        let [n1, _, n3] = &rig.hosts;
        for v6 in [false, true] {
            expect(rig, 0, 1, v6, Some("direct"));
            expect(rig, 0, 2, v6, Some("tunnel"));
        }
        pods_see_a_source_that_their_host_routes_back(rig);

        let mut first = Some(first);
        let kernel = n1.monitor("route link address neigh");
        without_loss(&rig.pods[0], &["10.244.2.2", "10.244.3.2", "fd00:244:0:3::2"], || {
            first.take().unwrap().stop();
            n1.run_agent(&format!("run --once {} --vxlan-checksum-offload=false", standalone(n1, DUAL))).success();
        });
        // The kernel's own work on link-local addresses and on other links' neighbours goes on meanwhile.
        let ours = kernel.events().into_iter().filter(|line| {
            line.contains("proto 107") || line.contains("kube-vxlan") && !line.contains("fe80") && !line.contains("ff0")
        });
        assert_eq!(Vec::from_iter(ours), [""; 0]);
        let first = join(n1, DUAL, "--vxlan-checksum-offload=false");
        heals_whatever_is_done_to_it(rig);

        n3.sh("ip addr del 198.51.100.13/24 dev eth0; ip addr add 198.51.100.23/24 dev eth0; ip route add default via 198.51.100.1");
        wait("the new endpoint", || n1.sh("bridge fdb show dev kube-vxlan4").contains("198.51.100.23"));
        expect(rig, 0, 2, false, Some("tunnel"));

        // After a reboot with the API server down, the stored list brings the tunnel back.
        rig.cluster.freeze_apiserver();
        first.stop();
        n1.sh(
            "ip link del kube-vxlan4; ip link del kube-vxlan6; ip route flush proto 107; ip -6 route flush proto 107",
        );
        let first = join(n1, DUAL, "");
        [false, true].into_iter().for_each(|v6| expect(rig, 0, 2, v6, Some("tunnel")));
        rig.cluster.thaw_apiserver();

        // This address has the tunnel MAC of n3's range, and is planned as a region of its own.
        rig.cluster.add_peer("twin", &["fd00:244:0:2::100:0"], &["fd00:244:0:9::/64"]);
        first.wait_for_log("Node twin");
        assert!(rig.pods[0].ping(&rig.pods[2].ip6));

        drop((second, third));
        rig.cluster.delete("/api/v1/nodes/n3");
        wait_eq("what is left in the tunnel", "", || {
            n1.sh(
                "for d in kube-vxlan4 kube-vxlan6; do ip neigh show dev $d nud permanent; bridge fdb show dev $d; done",
            )
        });
    })
}

fn pods_see_a_source_that_their_host_routes_back(rig: &Rig<3>) {
    for (target, source) in [("10.244.1.2:7000", "10.244.3.0"), ("[fd00:244:0:1::2]:7000", "fd00:244:0:3::")] {
        let pod = rig.pods[0].inside(|| UdpSocket::bind(target).unwrap());
        pod.set_read_timeout(Some(Duration::from_secs(30))).unwrap();
        let any = if target.starts_with('[') { "[::]:0" } else { "0.0.0.0:0" };
        rig.hosts[2].inside(|| UdpSocket::bind(any).unwrap().send_to(b"hello", target).unwrap());
        assert_eq!(pod.recv_from(&mut [0; 8]).unwrap().1.ip().to_string(), source);
    }
}

fn heals_whatever_is_done_to_it(rig: &Rig<3>) {
    let n1 = &rig.hosts[0];
    n1.sh("ip link add other type bridge");
    for (device, v) in [("kube-vxlan4", 4), ("kube-vxlan6", 6)] {
        let state = || {
            let script = format!(
                "ip -d link show dev {device} | grep -oE 'mtu [0-9]+|master|,UP|ether [^ ]+|id [0-9]+ local [^ ]+'; ip -br addr show dev {device} scope global
                 ip -{v} route show proto 107; ip neigh show dev {device} nud permanent; bridge fdb show dev {device}; ethtool -k {device} | grep ^tx-checksumming"
            );
            n1.run(&script).stdout
        };
        let healthy = state();
        assert_mentions(&healthy, &["tx-checksumming: off", "self permanent", "PERMANENT"]);
        let mac = format!("$(bridge fdb show dev {device} | cut -d' ' -f1)");
        let stranger = if v == 4 { "192.0.2.99" } else { "2001:db8::99" };
        for damage in [
            format!("ip -{v} route flush proto 107; ip addr flush dev {device}; ip link set {device} down"),
            format!("ip link del {device}"),
            format!("ip link set {device} mtu 1300"),
            format!("ip link set {device} address 02:00:00:00:00:99"),
            format!("ip link set {device} master other"),
            format!("ip link set {device} name renamed"),
            format!("ip addr add {stranger} dev {device}"),
            format!("ip neigh flush dev {device} nud permanent"),
            format!("ip neigh add {stranger} lladdr 02:00:00:00:00:99 dev {device}"),
            format!("bridge fdb del {mac} dev {device}"),
            format!("bridge fdb replace {mac} dev {device} dst {stranger}"),
            format!("bridge fdb append 00:00:00:00:00:00 dev {device} dst {stranger}"),
            format!("ethtool -K {device} tx on"),
        ] {
            n1.sh(&damage);
            wait_eq(&format!("{device} after `{damage}`"), healthy.clone(), state);
        }
        expect(rig, 0, 2, v == 6, Some("tunnel"));
    }
}

#[test]
fn awkward_networks_have_a_setting_that_suits_them() {
    sealed(|| {
        let rig = &rig();
        let [n1, n2, n3] = &rig.hosts;
        let router = &rig.network.router;

        // A fabric that drops pod addresses.
        sh(
            "nft 'table bridge fabric { chain out { type filter hook forward priority 0; ip saddr 10.244.0.0/16 drop; }; }'",
        );
        let agents = rig.start(V4, [""; 3]);
        expect(rig, 0, 2, false, Some("tunnel"));
        wait_route(n1, "10.244.2.0/24", "dev", "eth0");
        assert!(!rig.pods[0].ping("10.244.2.2"));
        drop(agents);
        let agents = rig.start(V4, ["--routing vxlan"; 3]);
        expect(rig, 0, 1, false, Some("tunnel"));
        sh("nft delete table bridge fabric");

        // A router that drops the tunnel's port. Each host may move to another in its own time.
        router.sh("nft 'table ip guard { chain out { type filter hook forward priority 0; udp dport 8473 drop; }; }'");
        assert!(!rig.pods[0].ping("10.244.3.2"));
        drop(agents);
        let agents = rig.start(V4, ["--vxlan-port 4790", "", "--vxlan-port 4791 --vxlan-vni 9"]);
        expect(rig, 0, 2, false, Some("tunnel"));

        // n1 sees n2 on its link, but n2 sends everything through the router: both must tunnel.
        expect(rig, 0, 1, false, Some("direct"));
        router.sh("nft flush ruleset");
        n2.sh("ip -4 addr flush dev eth0; ip addr add 192.0.2.12/32 dev eth0; ip route add default via 192.0.2.1 dev eth0 onlink");
        expect(rig, 0, 1, false, Some("tunnel"));

        let mtu = || n1.ip_json("link show type vxlan").first().map(|link| link["mtu"].clone());
        n1.sh("ip link set eth0 mtu 1480");
        wait_eq("the tunnel's MTU", Some(json!(1430)), mtu);
        n1.sh("ip link set eth0 mtu 1500");

        // A narrow hop that drops fragments and says nothing.
        router.sh("ip link set eth1 mtu 1400; nft 'table ip narrow { chain out { type filter hook forward priority 0; meta length > 1400 udp dport 4791 drop; }; }'");
        wait_eq("the tunnel's MTU", Some(json!(1450)), mtu);
        assert!(!n1.ping("-M do -s 1422 10.244.3.2"));
        drop(agents);
        let _agents = rig.start(V4, ["--mtu 1350 --cni-conf-dir /etc/cni/net.d"; 3]);
        wait_eq("the tunnel's MTU", Some(json!(1350)), mtu);
        wait_ping(n1, "-M do -s 1322 10.244.3.2");
        assert_mentions(&n1.run("ping -c1 -M do -s 1422 10.244.3.2 2>&1").stdout, &["mtu=1350"]);
        wait("the CNI file", || n3.run("grep '\"mtu\": 1350' /etc/cni/net.d/*").ok());
    })
}

#[test]
fn a_tunnel_that_cannot_be_made_leaves_direct_routes_working() {
    sealed(|| {
        let rig = &rig();
        let n1 = &rig.hosts[0];
        let squatter = n1.inside(|| UdpSocket::bind("0.0.0.0:8473").unwrap());
        let agents = rig.start(V4, [""; 3]);
        agents[0].wait_for_line(&["kube-vxlan4", "--vxlan-port"]);
        wait_condition(&rig.cluster, "n1", "NetworkUnavailable", "True");
        expect(rig, 0, 1, false, Some("direct"));
        let kernel = n1.monitor("link");
        outlasts(ROUTE_RETRY, "the device", || !kernel.events().iter().any(|event| event.contains("kube-vxlan4")));

        // With no peer that needs the tunnel, there is no fault.
        agents[2].stop();
        rig.cluster.delete("/api/v1/nodes/n3");
        // That takes up to two retries.
        wait_within(3 * ROUTE_RETRY, "the fault to end", || {
            rig.cluster.condition("n1", "NetworkUnavailable")["status"] == "False"
        });
        drop(squatter);
        let _third = join(&rig.hosts[2], V4, "");
        expect(rig, 0, 2, false, Some("tunnel"));
    })
}

#[test]
fn a_newer_announcement_holds_the_tunnel_and_is_named() {
    sealed(|| {
        let rig = &rig();
        let [first, _second, third] = rig.start(DUAL, [""; 3]);
        let n1 = &rig.hosts[0];
        let newer = json!({"version": 2, "routing": "teleport"}).to_string();
        without_loss(&rig.pods[0], &["10.244.3.2", "fd00:244:0:3::2"], || {
            third.stop();
            rig.cluster
                .patch("/api/v1/nodes/n3", &json!({"metadata": {"annotations": {"kube-node-agent/network": newer}}}));
            first.wait_for_line(&["Node n3", "version 2"]);
            first.stop();
            n1.run_agent(&format!("run --once {}", standalone(n1, DUAL))).success();
        });
        assert_mentions(&n1.run_agent(&format!("routes {DUAL}")).success(), &["held", "version 2"]);
        doctor(n1, &standalone(n1, DUAL)).fails("peers", "version 2");
    })
}
