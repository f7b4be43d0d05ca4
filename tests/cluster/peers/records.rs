//! Peers from records. n1 and n2 share a link, and n3 is behind the router.

use lab::*;

use crate::support::*;

fn rig() -> Rig<3> {
    Rig::new([Near(1), Near(2), Far(3)])
}

fn start(host: &Host) -> Process {
    join(host, DUAL, &format!("{METRICS} --probe-interval 1s"))
}

/// It takes one agent's turn to ask, which comes within two minutes.
fn wait_for_records(rig: &Rig<3>, on: bool) {
    for host in &rig.hosts {
        let what = format!("records to be {on} on {}", host.name);
        wait_within(150, &what, || reads_records(host) == on && rig.cluster.is_labelled(&host.name) == on);
    }
}

fn reads_records(host: &Host) -> bool {
    metric(host, "reads_records") == Some(1.0)
}

#[track_caller]
fn wait_reading_records(host: &Host) {
    wait(&format!("{} to read records", host.name), || reads_records(host));
}

fn lists_of_all_nodes(cluster: &Cluster, user: &str) -> usize {
    let requests = cluster.requests_by(user);
    let uris = requests.iter().map(|request| request["requestURI"].as_str().unwrap());
    uris.filter(|uri| uri.starts_with("/api/v1/nodes") && uri.ends_with("limit=64") && !uri.contains("Selector"))
        .count()
}

/// A Node with no host, whose agent has announced itself.
fn add_announced(cluster: &Cluster, name: &str, ip: &str, cidr: &str) -> Value {
    let mut node = peer(name, &[ip], &[cidr]);
    let announcement = r#"{"version":1,"routing":"auto","prefixes":["192.0.2.0/24"],"vni":107,"port":8473}"#;
    node["metadata"]["annotations"] = json!({"kube-node-agent/network": announcement});
    cluster.create("/api/v1/nodes", &node)
}

#[test]
fn records_go_on_and_off_under_a_ping_beside_nodes_that_have_none() {
    sealed(|| {
        let rig @ Rig { cluster, hosts: [n1, ..], pods, .. } = &rig().with_pods().with_pod_mtu();
        cluster.start_controllers("", "--controllers=garbagecollector --controllers=namespace");
        add_announced(cluster, "announced", "192.0.2.21", "10.244.21.0/24");
        cluster.add_peer("no-agent", &["192.0.2.22"], &["10.244.22.0/24"]);
        let proxy = Proxy::start(cluster);
        proxy.enroll(cluster, n1);
        let agents = rig.hosts.each_ref().map(start);
        let [p1, p2, p3] = [0, 1, 2].map(|index| &pods[index]);
        wait_eq("all routes", 8, || n1.agent_routes().len());
        let routes = n1.monitor("route");

        without_loss(p1, &[&p2.ip, &p2.ip6, &p3.ip, &p3.ip6], || {
            cluster.apply_records();
            wait_for_records(rig, true);
            let node = cluster.node("n2");
            assert_eq!(cluster.record_of("n2")["metadata"]["ownerReferences"][0]["uid"], node["metadata"]["uid"]);
            assert_eq!(cluster.record_of("n2")["metadata"]["managedFields"], Value::Null);
            assert_mentions(&node["metadata"]["annotations"]["kube-node-agent/owned"].to_string(), &[RECORD_LABEL]);

            // A labelled Node's status is large, and must not reach n1. The other's does, and comes after it.
            let received = || proxy.exchanges().iter().map(|exchange| exchange.bytes).sum::<usize>();
            let (before, record) = (received(), cluster.record_of("n2"));
            let images = json!({"status": {"images": [{"names": ["x".repeat(200_000)]}]}});
            cluster.patch("/api/v1/nodes/n2/status", &images);
            cluster.add_peer("later", &["192.0.2.23"], &["10.244.23.0/24"]);
            wait_route(n1, "10.244.23.0/24", "gateway", "192.0.2.23");
            assert!(received() - before < 100_000, "{}", received() - before);
            cluster.delete("/api/v1/nodes/later");
            wait_no_route(n1, "10.244.23.0/24");

            agents[1].stop();
            let restarted = start(&rig.hosts[1]);
            wait_reading_records(&rig.hosts[1]);
            wait_ping(p2, &p1.ip);
            assert_eq!((cluster.record_of("n2"), restarted.count_in_log("label")), (record, 0));

            cluster.kubectl(&format!("delete -f '{RECORDS_MANIFEST}'"));
            wait_for_records(rig, false);
            for agent in [&agents[0], &restarted] {
                assert_eq!(agent.count_in_log("WARN") - agent.count_in_log("skipped"), 0, "{}", agent.log());
            }
        });
        let changes = routes.events().into_iter().filter(|it| it.contains("proto 107") && !it.contains("10.244.23."));
        assert_eq!(Vec::from_iter(changes), [""; 0]);
    })
}

#[test]
fn a_record_that_is_wrong_gives_way_to_its_node() {
    sealed(|| {
        let rig @ Rig { cluster, hosts: [n1, n2, n3], .. } = &rig();
        rig.on_all("echo 1 | tee /proc/sys/net/ipv4/ip_forward /proc/sys/net/ipv6/conf/all/forwarding");
        cluster.apply_records();
        let [mut first, second, third] = rig.hosts.each_ref().map(start);
        wait_for_records(rig, true);
        let path = format!("{RECORDS}/n2");
        let true_data = cluster.record_of("n2")["data"].take();
        let say = |from: &str, to: &str| {
            let mut data = true_data.clone();
            data["node"] = json!(data["node"].as_str().unwrap().replace(from, to));
            cluster.patch(&path, &json!({"data": data}));
        };
        let reads_of_n2 = || {
            let requests = cluster.requests_by("system:node:n1");
            requests.iter().filter(|it| it["requestURI"].to_string().contains("metadata.name%3Dn2")).count()
        };

        // Its own agent mends it.
        say("192.0.2.12", "192.0.2.99");
        wait_eq("the record", true_data.clone(), || cluster.record_of("n2")["data"].take());
        cluster.delete(&path);
        wait_eq("the record", true_data.clone(), || cluster.record_of("n2")["data"].take());
        wait_route(n1, "10.244.2.0/24", "gateway", &n2.ip);

        second.stop();
        let routes = n1.monitor("route");
        for (from, to) in [
            ("192.0.2.12", "192.0.2.99"),
            ("10.244.2.", "10.244.3."),
            ("10.244.2.", "10.244.7."),
            ("{", "}"),
            (":1,", ":2,"),
        ] {
            let before = reads_of_n2();
            say(from, to);
            wait("the Node to be read", || reads_of_n2() > before);
        }
        first.wait_for_line(&["WARN", "record", "Node n2"]);
        cluster.delete(&path);
        first.stop();
        first = start(n1);
        wait_reading_records(n1);
        wait_ping(n1, "10.244.3.0");
        assert_eq!(Vec::from_iter(routes.events().into_iter().filter(|it| it.contains("proto 107"))), [""; 0]);

        // The label is left, and the Node moves while no agent rewrites its record. Only a probe can tell.
        let second = start(n2);
        wait_eq("the record", true_data.clone(), || cluster.record_of("n2")["data"].take());
        second.stop();
        cluster.patch("/api/v1/nodes/n2/status", &json!({"status": peer("n2", &["192.0.2.97"], &[])["status"]}));
        n2.sh("ip link set eth0 down");
        wait_route(n1, "10.244.2.0/24", "gateway", "192.0.2.97");

        // A Node that has lost its label is watched again.
        cluster.patch("/api/v1/nodes/n2", &json!({"metadata": {"labels": {RECORD_LABEL: null}}}));
        cluster.patch("/api/v1/nodes/n2/status", &json!({"status": peer("n2", &["192.0.2.98"], &[])["status"]}));
        wait_route(n1, "10.244.2.0/24", "gateway", "192.0.2.98");

        // No garbage collector runs here, so this record outlives its Node.
        third.stop();
        n3.sh("ip link set eth0 down");
        cluster.delete("/api/v1/nodes/n3");
        wait_no_route(n1, "10.244.3.0/24");
        first.wait_for_line(&["WARN", "record", "Node n3"]);
    })
}

#[test]
fn a_large_cluster_is_listed_once_and_routes_only_hosts_follow_with_or_without_the_right() {
    sealed(|| {
        let Rig { cluster, hosts: [with, without], .. } = &Rig::bare([Crowded(1), Crowded(2)]);
        cluster.administer("kube-node-agent manifests peers | kubectl apply -f -");
        cluster.kubectl("create clusterrolebinding lone --clusterrole kube-node-agent:peers --user lone");
        cluster.apply_records();
        cluster.add_crowd(0..100, 1);
        cluster.write_crowd_records(0..99);
        let start = |host: &Host, user, groups: &[&str], peers: usize| {
            host.sh("ip route flush proto 107");
            let flags =
                format!("--cluster-cidr {CROWD_CIDR} --kubeconfig {} {METRICS}", cluster.kubeconfig(user, groups));
            let agent = host.start_agent(&format!("run --mode routes-only {flags}"));
            wait_ready(host);
            let routes = host.agent_routes();
            assert_eq!(routes.iter().filter(|route| route["gateway"].is_string()).count(), peers);
            assert!(host.route("10.200.0.0/24").is_null());
            agent
        };
        let lists_of_all = || lists_of_all_nodes(cluster, "balancer");
        let lone = start(without, "lone", &[], 100);
        let start = |peers| start(with, "balancer", &["kube-node-agent:routes-only"], peers);
        let claim_a_free_range = |number| {
            let (name, address, _) = crowd_member(number);
            let said = json!({"version": 1, "podCIDRs": ["10.200.0.0/24"], "internalIPs": [address]});
            cluster.patch(&format!("{RECORDS}/{name}"), &json!({"data": {"node": said.to_string()}}));
        };
        claim_a_free_range(60);
        let agent = start(100);
        assert_eq!((reads_records(with), reads_records(without), lists_of_all()), (true, false, 1));
        assert_eq!(lone.count_in_log("WARN"), 0);

        // The stored list vouches for the records that have not changed. One is gone, and another has turned false.
        agent.stop();
        cluster.delete(&format!("{RECORDS}/peer-0"));
        cluster.delete(&format!("{RECORDS}/peer-60"));
        claim_a_free_range(61);
        let agent = start(100);
        assert_eq!((reads_records(with), lists_of_all()), (true, 1));

        // A labelled Node with no record is in neither watch.
        agent.stop();
        cluster.add_crowd(100..101, 1);
        cluster.patch("/api/v1/nodes/peer-100", &json!({"metadata": {"labels": {RECORD_LABEL: "true"}}}));
        let agent = start(101);
        assert_eq!((reads_records(with), lists_of_all()), (true, 2));

        // When records come on again, they are checked against the watch that they replace.
        cluster.switch_records(false);
        wait("a list of all Nodes", || lists_of_all() == 3);
        cluster.switch_records(true);
        wait("records to be read again", || {
            cluster.update_crowd_status(1);
            reads_records(with)
        });
        assert_eq!(lists_of_all(), 3);

        (1..50).for_each(|number| cluster.delete(&format!("{RECORDS}/peer-{number}")));
        wait("a watch on all Nodes", || !reads_records(with));
        agent.wait_for_log(" 32 ");
        cluster.delete("/api/v1/nodes/peer-1");
        for host in [with, without] {
            wait_eq("one route less", 100, || {
                host.agent_routes().iter().filter(|it| it["gateway"].is_string()).count()
            });
        }
    })
}

#[test]
fn an_agent_is_not_ready_while_news_waits_behind_a_slow_reading() {
    sealed(|| {
        let Rig { cluster, hosts: [n1], .. } = &Rig::new([Near(1)]);
        cluster.apply_records();
        let proxy = Proxy::start(cluster);
        proxy.enroll(cluster, n1);
        cluster.write_record(&add_announced(cluster, "a", "192.0.2.21", "10.244.21.0/24"));
        let _agent = start(n1);
        wait_reading_records(n1);

        wait_ready(n1);

        proxy.hold_lists(true);
        cluster.delete(&format!("{RECORDS}/a"));
        cluster.add_peer("later", &["192.0.2.23"], &["10.244.23.0/24"]);
        wait_eq("the status of /readyz", 503, || fetch(n1, "", "/readyz").0);

        proxy.hold_lists(false);
        wait_route(n1, "10.244.23.0/24", "gateway", "192.0.2.23");
        wait_ready(n1);
    })
}

#[test]
fn a_new_host_lists_all_nodes_once_and_not_among_the_heartbeats() {
    sealed(|| {
        let Rig { cluster, hosts: [host], .. } = &Rig::bare([Crowded(1)]);
        cluster.let_nodes_watch_nodes();
        cluster.apply_records();
        cluster.add_crowd(0..100, 1);
        cluster.write_crowd_records(0..100);
        cluster.enroll(host);
        let agent = host.start_agent(&format!("run --mode standalone --cluster-cidr {CROWD_CIDR} {METRICS}"));
        wait_reading_records(host);
        assert_eq!(lists_of_all_nodes(cluster, "system:node:n1"), 1);
        agent.stop();
        let _agent = host.start_agent(&format!("run --mode standalone --cluster-cidr {CROWD_CIDR} {METRICS}"));
        wait_reading_records(host);
        assert_eq!(lists_of_all_nodes(cluster, "system:node:n1"), 1);

        let level_of = |method: &str, path: &str| {
            let user = "--as system:node:n1 --as-group system:nodes";
            let log = cluster.try_kubectl(&format!("{user} -v 8 {method} {path}")).stderr;
            let levels = cluster.list("/apis/flowcontrol.apiserver.k8s.io/v1/prioritylevelconfigurations");
            let last = log.lines().rfind(|line| line.contains("Pf-Prioritylevel-Uid")).unwrap();
            levels.into_iter().find(|it| last.contains(it["metadata"]["uid"].as_str().unwrap())).unwrap()["metadata"]["name"].take()
        };
        assert_eq!(level_of("get --raw", "/api/v1/nodes?limit=1"), "workload-low");
        assert_eq!(level_of("get --raw", &format!("{RECORDS}?limit=1")), "workload-low");
        assert_eq!(level_of("get --raw", "/api/v1/nodes/n1"), "node-high");
        assert_eq!(level_of("patch node n1 --subresource status", "-p {}"), "node-high");
    })
}

#[test]
fn an_identity_writes_only_its_own_record_and_none_without_the_policy() {
    sealed(|| {
        let Rig { cluster, hosts: [host], .. } = &Rig::new([Near(4)]);
        cluster.apply_records();
        cluster.start_controllers("", "--controllers=garbagecollector");
        let nodes = ["a", "b"].map(|name| add_announced(cluster, name, "192.0.2.21", "10.244.21.0/24"));
        nodes.iter().for_each(|node| cluster.write_record(node));
        let owner = |node: &Value| json!([{"apiVersion": "v1", "kind": "Node", "name": node["metadata"]["name"], "uid": node["metadata"]["uid"]}]);
        let own = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a", "ownerReferences": owner(&nodes[0])}, "data": {"node": "{}"}});
        let changed = |pointer: &str, key: &str, value: Value| {
            let mut record = own.clone();
            record.pointer_mut(pointer).unwrap()[key] = value;
            record
        };
        for who in ["--as system:node:a --as-group system:nodes", "--as kube-node-agent:a --as-group kube-node-agents"]
        {
            let kubectl =
                |words: &str| cluster.try_kubectl(&format!("{who} -n kube-node-agent {words} --dry-run=server"));
            let send = |verb: &str, record: &Value| {
                kubectl(&format!("{verb} --validate=false -f {}", write("record.json", record.to_string())))
            };
            send("replace", &own).success();
            kubectl("delete configmap a").success();
            for (refused, why) in [
                (send("replace", &changed("/metadata", "name", json!("b"))), "own Node"),
                (send("create", &changed("/metadata", "name", json!("c"))), "own Node"),
                (kubectl("delete configmap b"), "own Node"),
                (kubectl("delete configmap records.kube-node-agent"), "own Node"),
                (send("replace", &changed("/metadata", "ownerReferences", owner(&nodes[1]))), "owned"),
                (send("replace", &changed("/metadata", "ownerReferences", json!([]))), "owned"),
                (send("replace", &changed("/metadata", "finalizers", json!(["a.b/c"]))), "1,024"),
                (send("replace", &changed("/data", "node", json!("x".repeat(1025)))), "1,024"),
                (send("replace", &changed("/data", "more", json!(""))), "1,024"),
            ] {
                assert_mentions(&refused.stderr, &[why]);
            }
        }
        cluster.delete("/api/v1/nodes/b");
        wait("the garbage collector", || cluster.record_of("b").is_null());

        cluster.kubectl("delete validatingadmissionpolicybinding kube-node-agent-records");
        let other = "--as system:node:a --as-group system:nodes -n kube-node-agent create configmap b --dry-run=server";
        wait("the policy to lapse", || cluster.try_kubectl(other).ok());
        let agent = join(host, V4, "");
        agent.wait_for_log("records.yaml");
        assert!(cluster.record_of("n4").is_null() && !cluster.is_labelled("n4"));
    })
}
