//! Direct routes to peers.

use lab::*;

use crate::support::*;

fn row(host: &Host, flags: &str, node: &str) -> Value {
    let report = host.run_agent(&format!("routes -o json {flags}")).json();
    report["peers"].as_array().unwrap().iter().find(|row| row["node"] == node).cloned().unwrap_or_default()
}

#[test]
fn hosts_reach_the_ranges_that_the_controller_manager_gave_out() {
    sealed(|| {
        let Rig { cluster, hosts, .. } = &Rig::new([Near(1), Near(2)]);
        cluster.start_controllers("10.244.0.0/16,fd00:244::/48", "");
        let _agents = hosts.each_ref().map(|host| host.start_agent(&format!("run --mode standalone {DUAL}")));
        for (host, other) in [(&hosts[0], &hosts[1]), (&hosts[1], &hosts[0])] {
            wait_condition(cluster, &host.name, "NetworkUnavailable", "False");
            for cidr in
                cluster.node(&host.name)["spec"]["podCIDRs"].as_array().unwrap().iter().map(|it| it.as_str().unwrap())
            {
                assert_eq!(host.route(cidr)["type"], "7", "our own range is unreachable");
                let address = cidr.replace(".0/24", ".9").replace("::/64", "::9");
                host.sh(&format!("ip addr add {address} dev lo"));
                wait_ping(other, &address);
            }
            assert_eq!(host.sh("cat /proc/sys/net/ipv4/ip_forward /proc/sys/net/ipv6/conf/all/forwarding"), "0\n0\n");
            assert!(!host.sh("ip link").contains("vxlan"), "a tunnel was made with no need for one");
        }
    })
}

/// A dual-stack agent on n1 that has routes to its own ranges and to those of the Nodes nN in `peers`.
fn routed_host(peers: &[u8]) -> (Rig<1>, Process) {
    let rig = Rig::new([Near(1)]);
    let Rig { cluster, hosts: [n1], .. } = &rig;
    for n in peers {
        cluster.add_peer(
            &format!("n{n}"),
            &[&format!("192.0.2.1{n}"), &format!("2001:db8::1{n}")],
            &[&format!("10.244.{n}.0/24"), &format!("fd00:244:0:{n}::/64")],
        );
    }
    let agent = join(n1, DUAL, "");
    wait_condition(cluster, "n1", "NetworkUnavailable", "False");
    assert_eq!(n1.agent_routes().len(), 2 + 2 * peers.len());
    (rig, agent)
}

#[test]
fn routes_of_departed_peers_are_pruned_and_a_restart_changes_no_other() {
    sealed(|| {
        let (Rig { cluster, hosts: [n1], .. }, agent) = &routed_host(&[2, 3, 4]);
        cluster.delete("/api/v1/nodes/n4");
        wait_no_route(n1, "fd00:244:0:4::/64");
        agent.wait_for_line(&["fd00:244:0:4::/64", "Node n4"]);

        // A restart changes nothing; one after a peer left and our range changed removes just what is stale.
        let kernel = n1.monitor("route");
        agent.stop();
        n1.run_agent(&format!("run --once {}", standalone(n1, DUAL))).success();
        assert_eq!(kernel.events(), [""; 0]);
        cluster.delete("/api/v1/nodes/n3");
        n1.sh("ip route add unreachable 10.9.0.0/24 proto 107; ip route del 10.244.2.0/24");
        let shown = n1.run_agent(&format!("routes {DUAL}")).success();
        assert_mentions(&shown, &["10.9.0.0/24", "stale", "via 192.0.2.12 dev eth0"]);
        let _agent = join(n1, DUAL, "");
        wait_eq("the number of our routes", 4, || n1.agent_routes().len());
        wait_route(n1, "10.244.2.0/24", "gateway", "192.0.2.12");
        wait_no_route(n1, "10.244.3.0/24");
    })
}

#[test]
fn another_daemons_ipv6_next_hop_outlives_ours() {
    sealed(|| {
        let (Rig { cluster, hosts: [n1], .. }, agent) = &routed_host(&[2]);
        let wanted = n1.agent_routes();

        // IPv6 merges another daemon's next hop into our route, and it must outlive ours.
        n1.sh("ip -6 route append fd00:244:0:2::/64 via 2001:db8::1 proto bird");
        agent.wait_for_line(&["WARN", "fd00:244:0:2::/64"]);
        let n2 = cluster.node("n2");
        cluster.delete("/api/v1/nodes/n2");
        wait_route(n1, "fd00:244:0:2::/64", "gateway", "2001:db8::1");
        n1.sh("ip -6 route del fd00:244:0:2::/64 proto bird");
        cluster
            .create("/api/v1/nodes", &json!({"metadata": {"name": "n2"}, "spec": n2["spec"], "status": n2["status"]}));
        wait_eq("the routes", wanted.clone(), || n1.agent_routes());
    })
}

#[test]
fn routes_heal_while_the_api_server_is_down() {
    sealed(|| {
        let (Rig { cluster, hosts: [n1], .. }, _agent) = &routed_host(&[2]);
        let wanted = n1.agent_routes();
        cluster.stop_apiserver();
        for damage in [
            "ip route flush proto 107; ip -6 route flush proto 107",
            "ip route replace 10.244.2.0/24 via 192.0.2.99 proto 107",
            "ip route add 10.244.77.0/24 via 192.0.2.99 proto 107",
            "ip link set eth0 down; ip link set eth0 up; ip addr add 2001:db8::11/64 dev eth0",
            "ip -4 addr flush dev eth0; ip addr add 192.0.2.11/24 dev eth0",
        ] {
            n1.sh(damage);
            wait_eq(&format!("the routes after `{damage}`"), wanted.clone(), || n1.agent_routes());
        }
    })
}

#[test]
fn the_stored_list_adds_routes_after_a_reboot_and_removes_none() {
    sealed(|| {
        let (Rig { cluster, hosts: [n1], .. }, agent) = &routed_host(&[2]);
        cluster.stop_apiserver();
        agent.stop();
        n1.sh("ip route flush proto 107; ip -6 route flush proto 107; ip route add 10.244.77.0/24 via 192.0.2.99 proto 107");
        let agent = join(n1, DUAL, "");
        wait_eq("the number of our routes", 5, || n1.agent_routes().len());
        agent.stop();
        let stored = format!("{}/peers.json", n1.state_dir);
        assert_mentions(&read(&stored), &["{\"version\":1,"]);
        write(&stored, &read(&stored)[..40]);
        let agent = join(n1, DUAL, "");
        agent.wait_for_line(&["WARN", "peers.json"]);
        agent.wait_for_line(&["ERROR", API_URL]);
        outlasts(API_RETRY, "the routes", || n1.agent_routes().len() == 5);
    })
}

#[test]
fn a_list_that_is_refused_is_not_an_empty_one() {
    sealed(|| {
        let (Rig { cluster, hosts: [n1], .. }, agent) = &routed_host(&[2]);
        agent.stop();
        n1.sh("rm /var/lib/kube-node-agent/peers.json; ip route add 10.244.77.0/24 via 192.0.2.99 proto 107");
        let binding = cluster.list("/apis/rbac.authorization.k8s.io/v1/clusterrolebindings").into_iter().find(|it| {
            it["subjects"][0]["name"] == "system:nodes"
                && !it["metadata"]["name"].as_str().unwrap().starts_with("system:")
        });
        cluster.kubectl(&format!("delete clusterrolebinding {}", binding.unwrap()["metadata"]["name"]));
        wait("the right to be gone", || {
            !cluster.try_kubectl("auth can-i list nodes --as system:node:n1 --as-group system:nodes").ok()
        });
        let agent = join(n1, DUAL, "--node-labels still=works");
        agent.wait_for_log("cannot list resource \"nodes\"");
        wait_eq("the label", "works", || cluster.node("n1")["metadata"]["labels"]["still"].clone());
        outlasts(API_RETRY, "the routes", || n1.agent_routes().len() == 5);
        assert_mentions(&n1.run_agent(&format!("routes {DUAL}")).stderr, &["403", "peers.yaml"]);
    })
}

#[test]
fn a_bad_peer_is_named_and_costs_no_other_its_route() {
    sealed(|| {
        let Rig { cluster, hosts: [n1], .. } = &Rig::new([Near(1)]);
        n1.add_nic("docker0", &["10.244.200.1/22"]);
        n1.sh("ip route add 10.244.30.0/24 via 192.0.2.1 proto bird; ip address add 192.0.2.111/24 dev eth0");
        let add = |name: &str, ips: &[&str], cidr: &str, annotation: Option<String>| {
            let mut node = peer(name, ips, &[cidr]);
            annotation
                .into_iter()
                .for_each(|text| node["metadata"]["annotations"] = json!({"kube-node-agent/network": text}));
            cluster.create("/api/v1/nodes", &node);
        };
        add("a-first", &["192.0.2.12"], "10.244.2.0/24", None);
        let agent = join(n1, V4, "");
        wait_route(n1, "10.244.2.0/24", "gateway", "192.0.2.12");
        // Peers are routed before this Node has its range, which it would not take if a peer held it first.
        wait_route(n1, "10.244.1.0/24", "protocol", "107");
        wait_condition(cluster, "n1", "NetworkUnavailable", "False");
        let newer = json!({"version": 2, "routing": "teleport"}).to_string();
        let cases: [(_, &[&str], _, _, _); _] = [
            ("b-second", &["192.0.2.13"], "10.244.2.0/24", None, "Node a-first"),
            ("over-ours", &["192.0.2.14"], "10.244.0.0/23", None, "10.244.1.0/24"),
            ("over-lan", &["192.0.2.15"], "192.0.2.0/25", None, "--cluster-cidr"),
            ("everything", &["192.0.2.16"], "0.0.0.0/0", None, "--cluster-cidr"),
            ("over-docker", &["192.0.2.17"], "10.244.201.0/24", None, "10.244.200.0/22"),
            ("no-address", &[], "10.244.20.0/24", None, "InternalIP"),
            ("bad-address", &["not an ip\u{1b}[2J"], "10.244.21.0/24", None, "not an ip"),
            ("in-a-pod-range", &["10.244.2.9"], "10.244.22.0/24", None, "--cluster-cidr"),
            ("off-link", &["198.51.100.13"], "10.244.23.0/24", None, "on-link"),
            (
                "garbled",
                &["198.51.100.14"],
                "10.244.24.0/24",
                Some("{\"version\":1,".into()),
                "kube-node-agent/network",
            ),
            ("oversized", &["198.51.100.15"], "10.244.25.0/24", Some("x".repeat(100_000)), "limit"),
            ("newer", &["198.51.100.16"], "10.244.26.0/24", Some(newer.clone()), "version 2"),
            ("broadcast", &["192.0.2.255"], "10.244.27.0/24", None, "broadcast"),
            ("our-second", &["192.0.2.111"], "10.244.29.0/24", None, "192.0.2.111"),
        ];
        for (name, ips, cidr, annotation, why) in cases {
            add(name, ips, cidr, annotation);
            agent.wait_for_line(&["WARN", &format!("Node {name}"), why]);
        }
        add("newer-on-link", &["192.0.2.18"], "10.244.28.0/24", Some(newer));
        add("behind-bird", &["192.0.2.19"], "10.244.30.0/24", None);
        agent.wait_for_line(&["Node behind-bird", "proto bird", "--adopt-routes"]);
        let routed = || Vec::from_iter(n1.agent_routes().iter().map(|route| route["dst"].as_str().unwrap().to_owned()));
        assert_eq!(routed(), ["10.244.1.0/24", "10.244.2.0/24", "10.244.28.0/24"]);
        assert_eq!(cluster.condition("n1", "NetworkUnavailable")["status"], "False");
        assert_eq!((agent.count_in_log("Node b-second"), agent.count_in_log("\u{1b}")), (1, 0));
        assert_eq!(
            (&row(n1, V4, "off-link")["state"], &row(n1, V4, "behind-bird")["state"]),
            (&json!("skipped"), &json!("conflict"))
        );

        cluster.patch(
            "/api/v1/nodes/b-second/status",
            &json!({"status": {"conditions": [{"type": "Ready", "status": "True"}]}}),
        );
        // Once a later change has been applied, so has that one.
        cluster.delete("/api/v1/nodes/newer-on-link");
        wait_no_route(n1, "10.244.28.0/24");
        assert_eq!(n1.route("10.244.2.0/24")["gateway"], "192.0.2.12");
        cluster.delete("/api/v1/nodes/b-second");
        n1.sh("ip address del 192.0.2.111/24 dev eth0");
        wait_route(n1, "10.244.29.0/24", "gateway", "192.0.2.111");
        n1.sh("ip link set docker0 down");
        wait_route(n1, "10.244.201.0/24", "gateway", "192.0.2.17");

        // Another daemon's route stays, even when it has taken the place of ours.
        n1.sh("ip route replace 10.244.2.0/24 via 192.0.2.1 proto bird");
        agent.wait_for_line(&["WARN", "Node a-first", "proto bird"]);
        n1.sh("ip route del 10.244.2.0/24");
        wait_route(n1, "10.244.2.0/24", "protocol", "107");
        agent.stop();
        n1.run_agent("cleanup").success();
        assert_eq!((n1.agent_routes(), &n1.route("10.244.30.0/24")["gateway"]), (vec![], &json!("192.0.2.1")));
    })
}

#[test]
fn routes_only_mode_reads_and_never_writes() {
    sealed(|| {
        let Rig { cluster, hosts: [n1], .. } = &Rig::bare([Near(1)]);
        cluster.kubectl("create clusterrole reader --verb=list,watch --resource=nodes");
        cluster.kubectl("create clusterrolebinding reader --clusterrole=reader --user=reader");
        cluster.add_peer("near", &["192.0.2.12", "2001:db8::12"], &["10.244.2.0/24", "fd00:244:0:2::/64"]);
        let flags = format!(
            "--mode routes-only --cluster-cidr fd00:244::/48 --kubeconfig {}",
            cluster.kubeconfig("reader", &[])
        );
        let agent = n1.start_agent(&format!("run {flags}"));
        wait_route(n1, "fd00:244:0:2::/64", "gateway", "2001:db8::12");
        cluster.add_peer("far", &["2001:db8:1::13"], &["fd00:244:0:3::/64"]);
        agent.wait_for_line(&["WARN", "Node far", "on-link"]);
        assert_eq!((n1.agent_routes().len(), cluster.list("/api/v1/nodes").len()), (1, 2));
        assert_eq!(row(n1, &flags, "far")["state"], "skipped");
        for request in cluster.requests_by("reader") {
            let lists = ["list", "watch"].contains(&request["verb"].as_str().unwrap());
            assert!(lists || is_a_poll(&request), "{request}");
        }
    })
}

#[test]
fn a_datagram_of_any_size_arrives_by_a_direct_route() {
    sealed(|| {
        let Rig { hosts: [n1, n2], .. } = &Rig::new([Near(1), Near(2)]);
        let _agents = [n1, n2].map(|host| join(host, DUAL, FOR_PODS));
        let (p1, p2) = (n1.cni_pod("p1"), n2.cni_pod("p2"));
        wait("the routes", || reach_each_other(&p1, &p2));
        datagrams_of_any_size_arrive(&p1, &p2);
    })
}
