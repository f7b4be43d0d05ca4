//! No block twice, with two real controllers and a real etcd. The unit tests try random orders of the same faults.

use super::*;

const NODES: &str = "/api/v1/nodes";

fn add_node(cluster: &Cluster, name: &str, metadata: Value) {
    let mut node = json!({"metadata": metadata});
    node["metadata"]["name"] = json!(name);
    cluster.create(NODES, &node);
}

#[track_caller]
fn join_node(cluster: &Cluster, name: &str, metadata: Value) -> String {
    add_node(cluster, name, metadata);
    wait_for_pod_cidrs(cluster, name).join(",")
}

#[track_caller]
fn wait_until_each_has_its_own(cluster: &Cluster) {
    let nodes = wait_for("each Node's block", || {
        Some(cluster.list(NODES)).filter(|nodes| nodes.iter().all(|node| node["spec"]["podCIDR"].is_string()))
    });
    let blocks = Vec::from_iter(nodes.iter().map(|node| node["spec"]["podCIDR"].as_str().unwrap()));
    let nets = Vec::from_iter(blocks.iter().map(|block| block.parse::<ipnet::IpNet>().unwrap()));
    assert!(nets.iter().all(|net| nets.iter().filter(|other| other.contains(net)).count() == 1), "{blocks:?}");
}

#[test]
fn no_block_is_given_twice_through_pauses_kills_edits_and_a_restore() {
    sealed(|| {
        let Rig { cluster, hosts, .. } = &Rig::bare([Near(1), Near(2)]);
        let flags = format!("--kubeconfig {}", grant(cluster, ""));
        let start = |index: usize| start_controller(&hosts[index], "", &flags);
        let leader = || {
            wait_for("a leader", || {
                let holder = cluster.get(LEASE)["spec"]["holderIdentity"].take();
                hosts.iter().position(|host| holder.as_str().is_some_and(|it| it.starts_with(&host.name)))
            })
        };
        let burst = |prefix: &str| (0..30).for_each(|n| add_node(cluster, &format!("{prefix}{n}"), json!({})));
        cluster.share_settings("podRanges: [{cidr: 10.244.0.0/16}]");
        let mut controllers = [0, 1].map(start);
        join_node(cluster, "first", json!({}));

        // The leader is paused with blocks reserved, and wakes after another has given out blocks of another size.
        let paused = leader();
        controllers[paused].signal(Signal::SIGSTOP);
        burst("a");
        controllers[paused].signal(Signal::SIGCONT);
        controllers[paused].wait_for_line(&["Node a0 "]);
        controllers[paused].signal(Signal::SIGSTOP);
        cluster.share_settings("podRanges: [{cidr: 10.244.0.0/16, nodeMaskSize: 26}]");
        burst("b");
        wait_until_each_has_its_own(cluster);
        controllers[paused].signal(Signal::SIGCONT);
        wait_eq("the paused one to step down", Some(0.0), || metric(&hosts[paused], "controller_leads"));
        assert_eq!(leader(), 1 - paused);

        burst("c");
        controllers[1 - paused].kill();
        controllers[1 - paused] = start(1 - paused);
        wait_until_each_has_its_own(cluster);

        // The restore brings a Node back whose block has gone to another.
        cluster.share_settings("podRanges: [{cidr: 10.250.0.0/24}, {cidr: 10.244.0.0/16}]");
        wait("the new range", || status(cluster, "").stdout.contains("10.250.0.0/24"));
        assert_eq!(join_node(cluster, "old", json!({})), "10.250.0.0/24");
        cluster.back_up();
        cluster.delete("/api/v1/nodes/old");
        assert_eq!(join_node(cluster, "heir", json!({})), "10.250.0.0/24");
        cluster.delete("/api/v1/nodes/heir");
        cluster.stop_apiserver();
        cluster.restore();
        cluster.start_apiserver();
        burst("d");
        wait_until_each_has_its_own(cluster);
        assert_eq!(pod_cidrs(cluster, "old"), ["10.250.0.0/24"]);

        let last = leader();
        assert_eq!(controllers[last].stop(), 0);
        wait_within(10, "the other to take a Lease that was given up", || leader() != last);
    })
}

#[test]
fn ranges_are_chosen_counted_and_kept_through_bad_edits() {
    sealed(|| {
        let Rig { cluster, hosts: [host], .. } = &Rig::bare([Near(1)]);
        assert_eq!(status(cluster, "-o json").json()["controller"], Value::Null);
        let kubeconfig = grant(cluster, "");
        let flags = format!("--kubeconfig {kubeconfig}");
        assert_mentions(&controller_warnings(cluster), &["kube-node-agent-controller"]);
        // The first half of the second range is the Service range.
        let ranges = "podRanges:\r
  - {cidr: 10.250.0.0/26, nodeMaskSize: 26, nodeSelector: example.com/pool=edge}\r
  - {cidr: '10.96.0.0/15, FD00:244::/48', nodeMaskSize: '17, 64'}\r\n";
        cluster.share_settings(ranges);
        let edge = json!({"example.com/pool": "edge"});
        add_node(cluster, "edge", json!({"labels": edge, "finalizers": ["example.com/hold"]}));
        assert_mentions(
            &host.run_agent(&format!("controller --dry-run {flags}")).success(),
            &["edge", "10.250.0.0/26"],
        );
        assert!(cluster.requests_by(USER).iter().all(|request| request["verb"] == "get" || request["verb"] == "list"));

        let controller = start_controller(host, "", &flags);
        assert_eq!(wait_for_pod_cidrs(cluster, "edge"), ["10.250.0.0/26"]);
        cluster.patch("/api/v1/nodes/edge", &json!({"metadata": {"labels": null}}));
        cluster.delete("/api/v1/nodes/edge");
        assert_eq!(controller.stop(), 0);
        let controller = start_controller(host, "", &flags);
        assert_eq!(join_node(cluster, "a", json!({"labels": edge})), "10.97.0.0/17,fd00:244::/64");
        wait_eq("the spare blocks", Some(1.0), || metric(host, r#"pod_range_spare_blocks{range="10.250.0.0/26"}"#));
        join_node(cluster, "b", json!({}));
        add_node(cluster, "late", json!({"labels": edge}));
        wait_event(cluster, "late", "CIDRNotAvailable", &["podRanges"]);
        assert_mentions(&status(cluster, "").stdout, &["example.com/pool=edge: 1 of 1", "fd00:244::/48: 2 of 2"]);

        for (bad, facts) in [
            ("  - cidr: 10.250.0.0/16", ["10.250.0.0/26", "10.250.0.0/16"]),
            ("  - {cidr: 10.1.0.0/16, nodeSelector: 'a b'}", ["10.1.0.0/16", "nodeSelector"]),
        ] {
            cluster.share_settings(&format!("{ranges}{bad}"));
            wait_warning(cluster, &facts);
        }
        assert_eq!(metric(host, "nodes_without_pod_cidr"), Some(1.0));
        assert_eq!(controller.stop(), 0);
        let _controller = start_controller(host, "", &flags);
        cluster.patch("/api/v1/nodes/edge", &json!({"metadata": {"finalizers": null}}));
        assert_eq!(wait_for_pod_cidrs(cluster, "late"), ["10.250.0.0/26"]);
        its_rights_are_few(cluster, &kubeconfig);
    })
}

fn its_rights_are_few(cluster: &Cluster, kubeconfig: &str) {
    for (verb, group, resource, namespace) in [
        ("delete", "", "nodes", ""),
        ("patch", "", "nodes/status", ""),
        ("get", "", "secrets", "kube-system"),
        ("patch", "", "configmaps", "kube-system"),
        ("list", "", "pods", "default"),
        ("get", "coordination.k8s.io", "leases", "kube-node-lease"),
    ] {
        assert!(!may(cluster, verb, group, resource, namespace), "{verb} {resource}");
    }
    for patch in [
        json!({"metadata": {"labels": {"a": "b"}}}),
        json!({"spec": {"taints": [{"key": "a", "effect": "NoExecute"}]}}),
    ] {
        let patch = write("patch.json", patch.to_string());
        let path = format!("{API_URL}/api/v1/nodes/a");
        let config: Value = read(kubeconfig).parse().unwrap();
        let [certificate, key] =
            ["client-certificate", "client-key"].map(|it| config["users"][0]["user"][it].to_string());
        let reply = sh(&format!(
            "curl -s --cacert {} --cert {certificate} --key {key} -X PATCH -d @{patch} \
             -H 'Content-Type: application/merge-patch+json' {path}",
            cluster.ca_file
        ));
        assert_mentions(&reply, &["Forbidden", "ValidatingAdmissionPolicy"]);
    }
}
