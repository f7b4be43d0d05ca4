//! The Node and its Lease in standalone mode.

use lab::*;

use crate::support::*;

const NODE: &str = "/api/v1/nodes/n1";

/// Adds or replaces one condition, as another writer would.
fn set_condition(cluster: &Cluster, kind: &str, status: &str) {
    let patch = json!({"status": {"conditions": [{"type": kind, "status": status, "reason": "Other"}]}});
    cluster.kubectl(&format!("patch node n1 --subresource status -p '{patch}'"));
}

/// Runs `scenario` with a control plane and the host n1, which has credentials and no Node yet.
fn with_a_host(scenario: impl FnOnce(&Cluster, &Host)) {
    sealed(|| {
        let Rig { cluster, hosts: [n1], .. } = &Rig::new([Near(1)]);
        scenario(cluster, n1);
    })
}

#[test]
fn a_host_registers_and_keeps_its_node_as_configured() {
    with_a_host(|cluster, n1| {
        registers_what_the_node_command_prints(cluster, n1);
        labels_follow_the_configuration(cluster, n1);
        write_once_fields_are_reported_and_left(cluster, n1);
    })
}

fn registers_what_the_node_command_prints(cluster: &Cluster, n1: &Host) {
    let flags = format!(
        "{} --provider-id metal://{{machineID}} --register-with-taints edge=yes:NoExecute --node-labels a=1,b=2,node-role.kubernetes.io/edge=",
        standalone(n1, V4)
    );
    let printed = n1.run_agent(&format!("node -o json {flags}")).json();
    assert_mentions(&n1.run_agent(&format!("node {flags}")).success(), &["kind: Node", "name: n1"]);
    assert_eq!(cluster.node("n1"), Value::Null);

    let agent = n1.start_agent(&format!("run {flags}"));
    wait_event(cluster, "n1", "UpdateHeldBack", &["403", "kubectl label node n1 node-role"]);
    wait_condition(cluster, "n1", "NetworkUnavailable", "False");
    let node = cluster.node("n1");
    for field in [
        "/spec/providerID",
        "/spec/podCIDRs",
        "/status/addresses",
        "/status/capacity",
        "/status/allocatable",
        "/status/nodeInfo",
        "/metadata/annotations/kube-node-agent~1network",
    ] {
        assert_eq!(node.pointer(field), Some(printed.pointer(field).unwrap()), "{field}");
    }
    let machine_id = n1.sh("cat /etc/machine-id").trim().to_owned();
    assert_eq!(node["spec"]["providerID"], format!("metal://{machine_id}"));
    assert_mentions(&node["spec"]["taints"].to_string(), &["kube-node-agent/standalone", "NoExecute"]);
    let (labels, status) = (&node["metadata"]["labels"], &node["status"]);
    assert_eq!(
        (&labels["a"], &labels["kubernetes.io/hostname"], &labels["kubernetes.io/os"]),
        (&json!("1"), &json!("n1"), &Value::Null)
    );
    assert_eq!(labels["node.kubernetes.io/exclude-from-external-load-balancers"], "true");
    assert_eq!(
        (&status["capacity"]["pods"], &status["capacity"]["cpu"]),
        (&json!("0"), &json!(sh("getconf _NPROCESSORS_ONLN").trim()))
    );
    assert_eq!(
        (&status["nodeInfo"]["machineID"], &status["nodeInfo"]["kernelVersion"]),
        (&json!(machine_id), &json!(sh("uname -r").trim()))
    );
    let version = format!(
        "{}+kube-node-agent.{}",
        cluster.get("/version")["gitVersion"].as_str().unwrap(),
        env!("CARGO_PKG_VERSION")
    );
    assert_eq!(status["nodeInfo"]["kubeletVersion"], version);
    for (kind, status) in
        [("Ready", "True"), ("MemoryPressure", "False"), ("DiskPressure", "False"), ("PIDPressure", "False")]
    {
        assert_eq!(cluster.condition("n1", kind)["status"], status);
    }
    wait_event(cluster, "n1", "NodeReady", &[]);
    wait_eq("the Lease's owner", node["metadata"]["uid"].clone(), || {
        cluster.lease("n1")["metadata"]["ownerReferences"][0]["uid"].clone()
    });
    let lease = &cluster.lease("n1")["spec"];
    assert_eq!((&lease["holderIdentity"], &lease["leaseDurationSeconds"]), (&json!("n1"), &json!(40)));
    assert_eq!(agent.stop(), 0);
}

fn once(n1: &Host, flags: &str) -> Output {
    n1.run_agent(&format!("run --once --mode standalone --provider-id none {flags}"))
}

fn labels_follow_the_configuration(cluster: &Cluster, n1: &Host) {
    cluster.kubectl("label node n1 c=3");
    let refused = once(n1, "--node-labels a=9,node-role.kubernetes.io/edge=,z=26");
    assert_eq!(refused.code, 1);
    assert_mentions(&refused.stderr, &["node-role.kubernetes.io/edge", "--cluster-cidr"]);
    let labels = cluster.node("n1")["metadata"]["labels"].clone();
    assert_eq!(["a", "b", "c", "z"].map(|key| labels[key].clone()), [json!("9"), Value::Null, json!("3"), json!("26")]);
    once(n1, "--node-labels c=3").success();
    once(n1, "").success();
    let labels = cluster.node("n1")["metadata"]["labels"].clone();
    assert_eq!(["a", "c"].map(|key| labels[key].clone()), [Value::Null, json!("3")]);
}

#[test]
fn addresses_are_replaced_whole_and_foreign_conditions_stay() {
    with_a_host(|cluster, n1| {
        once(n1, "").success();
        set_condition(cluster, "KernelDeadlock", "False");
        for (families, expected) in [
            ("ipv4,ipv6", vec!["192.0.2.11", "2001:db8::11"]),
            ("ipv6,ipv4", vec!["2001:db8::11", "192.0.2.11"]),
            ("ipv4", vec!["192.0.2.11"]),
        ] {
            once(n1, &format!("--ip-family {families}")).success();
            assert_eq!(cluster.addresses("n1", "InternalIP"), expected);
        }
        assert_eq!(cluster.condition("n1", "KernelDeadlock")["reason"], "Other");
        let version = cluster.node("n1")["metadata"]["resourceVersion"].clone();
        once(n1, "").success();
        assert_eq!(cluster.node("n1")["metadata"]["resourceVersion"], version, "a restart wrote to an unchanged Node");
    })
}

#[test]
fn pressure_comes_from_real_readings() {
    with_a_host(|cluster, n1| {
        once(n1, "").success();
        let ready_since = cluster.condition("n1", "Ready")["lastTransitionTime"].clone();
        n1.sh("mkdir /var/lib/small; mount -t tmpfs -o size=1m tmpfs /var/lib/small");
        let flags = format!(
            "run --mode standalone --provider-id none --kubeconfig {}/kubeconfig --state-dir /var/lib/small",
            n1.state_dir
        );
        let _agent = n1.start_agent(&flags);
        wait_eq("the capacity", "1Mi", || cluster.node("n1")["status"]["capacity"]["ephemeral-storage"].clone());
        n1.sh("head -c 950k /dev/zero > /var/lib/small/filler");
        wait_condition(cluster, "n1", "DiskPressure", "True");
        wait_event(cluster, "n1", "NodeHasDiskPressure", &[]);
        assert_eq!(cluster.condition("n1", "Ready")["lastTransitionTime"], ready_since);
    })
}

#[test]
fn a_rival_writer_is_reported_and_not_fought() {
    with_a_host(|cluster, n1| {
        once(n1, "").success();
        let agent = n1.start_agent("run --mode standalone --provider-id none --node-labels a=ours");
        wait("the agent to back off", || {
            cluster.patch(NODE, &json!({"metadata": {"labels": {"a": "theirs"}}}));
            has_event(cluster, "n1", "UpdateHeldBack", &["label a"])
        });
        assert_eq!(agent.count_in_log("a=ours"), 6);
        set_condition(cluster, "Ready", "False");
        wait_condition(cluster, "n1", "Ready", "True");
    })
}

#[test]
fn a_rival_for_the_addresses_costs_few_writes_and_does_not_reach_the_record() {
    with_a_host(|cluster, n1| {
        cluster.apply_records();
        let _agent = join(n1, V4, "--probe-interval 0");
        let record = || cluster.get("/api/v1/namespaces/kube-node-agent/configmaps/n1");
        wait("the record's label", || cluster.node("n1")["metadata"]["labels"]["kube-node-agent/record"] == "true");
        wait_event(cluster, "n1", "RouteCreated", &[]);
        let is_write = |request: &&Value| !["get", "list", "watch"].contains(&request["verb"].as_str().unwrap());
        let writes = || cluster.requests_by("system:node:n1").iter().filter(is_write).count();
        let (writes_before, record_before) = (writes(), record());

        let mut turns = 0;
        let mut overwrite = || {
            turns += 1;
            let theirs = json!({"type": "InternalIP", "address": format!("192.0.2.{}", 100 + turns % 100)});
            cluster.patch(&format!("{NODE}/status"), &json!({"status": {"addresses": [theirs]}}));
        };
        wait("the agent to back off", || {
            overwrite();
            has_event(cluster, "n1", "UpdateHeldBack", &["addresses"])
        });
        outlasts(HEARTBEAT, "at most 20 writes", || {
            overwrite();
            writes() - writes_before <= 20
        });
        assert_eq!(record(), record_before);
        set_condition(cluster, "Ready", "False");
        wait_condition(cluster, "n1", "Ready", "True");
    })
}

#[test]
fn with_routing_off_a_route_controllers_word_stands() {
    with_a_host(|cluster, n1| {
        let run_once = |ranges: &str| n1.run_agent(&format!("run --once --mode standalone --routing off {ranges}"));
        let (sound, unfit) = (format!("{V4} --pod-cidr 10.244.1.0/24"), "--cluster-cidr 10.9.0.0/16");
        let condition = || cluster.condition("n1", "NetworkUnavailable");
        run_once(&sound).success();
        assert_eq!(condition()["status"], "False");

        set_condition(cluster, "NetworkUnavailable", "True");
        let theirs = condition();
        run_once(&sound).success();
        assert_eq!(condition(), theirs);

        // A fault of this host still taints the Node, and only for as long as it lasts.
        set_condition(cluster, "NetworkUnavailable", "False");
        let faulty = n1.start_agent(&format!("run --mode standalone --routing off {unfit}"));
        wait_condition(cluster, "n1", "NetworkUnavailable", "True");
        faulty.stop();
        run_once(&sound).success();
        assert_eq!(condition()["status"], "False");

        set_condition(cluster, "NetworkUnavailable", "True");
        n1.run_agent(&format!("leave --mode standalone --routing off {V4}")).success();
        assert_eq!(cluster.condition("n1", "Ready")["status"], "False");
        assert_eq!(condition()["status"], "True");
    })
}

fn write_once_fields_are_reported_and_left(cluster: &Cluster, n1: &Host) {
    let before = cluster.node("n1");
    let output =
        n1.run_agent(&format!("run --once --mode standalone --provider-id test://new {V4} --pod-cidr 10.244.9.0/24"));
    assert_eq!(output.code, 1);
    assert_mentions(
        &output.stderr,
        &["test://new", "metal://", "10.244.9.0/24", "10.244.1.0/24", "kubectl delete node n1"],
    );
    assert!(has_event(cluster, "n1", "ProviderIDMismatch", &["test://new"]));
    assert_eq!(cluster.node("n1")["spec"], before["spec"]);

    cluster.delete(NODE);
    let inherited =
        cluster.create("/api/v1/nodes", &json!({"metadata": {"name": "n1"}, "spec": {"providerID": "test://old"}}));
    let output = n1.run_agent("run --mode standalone --provider-id test://new");
    assert_eq!(output.code, 78);
    assert_mentions(&output.stderr, &["--node-name", "test://old", "test://new", "kubectl delete node n1"]);
    assert_eq!(cluster.node("n1"), inherited);
}

#[test]
fn a_node_comes_back_and_stays_free_of_pods() {
    sealed(|| {
        let Rig { cluster, hosts: [n1], .. } = &Rig::new([Near(1)]);
        cluster.start_controllers(
            "10.244.0.0/16",
            "--controllers=daemonset --node-monitor-grace-period=13s --node-monitor-period=1s",
        );
        let agent = n1.start_agent(&format!("run --mode standalone {V4}"));
        wait_condition(cluster, "n1", "NetworkUnavailable", "False");
        assert_eq!(cluster.node("n1")["spec"]["providerID"], "kube-node-agent://n1");
        only_daemon_sets_with_no_os_selector_want_it(cluster);

        agent.signal(Signal::SIGSTOP);
        wait_condition(cluster, "n1", "Ready", "Unknown");
        agent.signal(Signal::SIGCONT);
        wait_condition(cluster, "n1", "Ready", "True");

        returns_with_a_new_uid_and_range(cluster, n1, || {
            agent.signal(Signal::SIGSTOP);
            cluster.delete(NODE);
            agent.signal(Signal::SIGCONT);
        });
        returns_with_a_new_uid_and_range(cluster, n1, || {
            cluster.patch(NODE, &json!({"metadata": {"finalizers": ["example.com/hold"]}}));
            cluster.delete(NODE);
            set_condition(cluster, "NetworkUnavailable", "True");
            wait_condition(cluster, "n1", "NetworkUnavailable", "False");
            cluster.patch(NODE, &json!({"metadata": {"finalizers": null}}));
        });

        agent.stop();
        let agent = n1.start_agent(&format!("run --mode standalone {V4} --reregister=false --node-labels seen=yes"));
        wait_eq("the label", "yes", || cluster.node("n1")["metadata"]["labels"]["seen"].clone());
        cluster.delete(NODE);
        agent.wait_for_line(&["ERROR", "--reregister"]);
        outlasts(HEARTBEAT, "the Node to stay away", || cluster.node("n1").is_null());

        agent.stop();
        let agent = n1.start_agent("run --mode kubelet");
        agent.wait_for_line(&["kubelet", "Node n1"]);
        outlasts(HEARTBEAT, "the Node to stay away", || cluster.node("n1").is_null());
    })
}

fn returns_with_a_new_uid_and_range(cluster: &Cluster, n1: &Host, delete: impl FnOnce()) {
    let old = cluster.node("n1");
    delete();
    let new = wait_for("a new Node with a range", || {
        Some(cluster.node("n1"))
            .filter(|node| node["metadata"]["uid"] != old["metadata"]["uid"] && node["spec"]["podCIDR"].is_string())
    });
    assert_ne!(new["spec"]["podCIDR"], old["spec"]["podCIDR"]);
    wait_eq("our routes", vec![new["spec"]["podCIDR"].clone()], || {
        Vec::from_iter(n1.agent_routes().iter().map(|route| route["dst"].clone()))
    });
    wait_eq("the Lease's owner", new["metadata"]["uid"].clone(), || {
        cluster.lease("n1")["metadata"]["ownerReferences"][0]["uid"].clone()
    });
}

fn only_daemon_sets_with_no_os_selector_want_it(cluster: &Cluster) {
    for (name, selector, wanted) in [("linux", json!({"kubernetes.io/os": "linux"}), 0), ("any", json!({}), 1)] {
        let pod = json!({"nodeSelector": selector, "tolerations": [{"operator": "Exists"}], "containers": [{"name": "c", "image": "i"}]});
        let spec = json!({"selector": {"matchLabels": {"app": name}}, "template": {"metadata": {"labels": {"app": name}}, "spec": pod}});
        let path = "/apis/apps/v1/namespaces/default/daemonsets";
        cluster.create(path, &json!({"metadata": {"name": name}, "spec": spec}));
        let status = wait_for("its status", || {
            Some(cluster.get(&format!("{path}/{name}"))["status"].clone())
                .filter(|status| status["observedGeneration"] == 1)
        });
        assert_eq!(status["desiredNumberScheduled"], wanted, "{name}");
    }
}

#[test]
fn the_service_waits_for_what_it_lacks_and_says_so_once() {
    sealed(|| {
        let Rig { cluster, hosts: [n1], .. } = &Rig::stopped([Near(1)]);
        n1.sh("ip addr flush dev eth0 scope global");
        let agent = join(n1, V4, "");
        let awaited = ["--bootstrap-kubeconfig", "`kube-node-agent addresses`", "Connection refused"];
        agent.wait_for_log(awaited[0]);
        agent.wait_for_log(awaited[1]);
        n1.sh("ip addr add 192.0.2.11/24 dev eth0");
        cluster.enroll(n1);
        agent.wait_for_log(awaited[2]);
        outlasts(API_RETRY, "one line for each", || awaited.iter().all(|text| agent.count_in_log(text) == 1));
        cluster.start_apiserver();
        wait_condition(cluster, "n1", "Ready", "True");

        assert_mentions(&agent.wait_for_log("cannot list resource \"nodes\""), &["403", "peers.yaml"]);
        assert_eq!(cluster.condition("n1", "NetworkUnavailable"), Value::Null);
        cluster.let_nodes_watch_nodes();
        wait_condition(cluster, "n1", "NetworkUnavailable", "False");

        agent.stop();
        let unfinished = n1.start_agent("run --once --mode standalone --node-ip 192.0.2.99");
        unfinished.wait_for_log("192.0.2.99");
        assert_eq!(unfinished.stop(), 1);

        let _agent = n1.start(
            "powerless",
            &format!("setpriv --bounding-set -net_admin --inh-caps -all {} run {}", agent_binary(), standalone(n1, V4)),
        );
        wait_condition(cluster, "n1", "NetworkUnavailable", "True");
        assert_mentions(&cluster.condition("n1", "NetworkUnavailable").to_string(), &["CAP_NET_ADMIN"]);
    })
}

#[test]
fn at_rest_it_renews_its_lease_and_does_nothing_else() {
    with_a_host(|cluster, n1| {
        let agent = join(n1, V4, "");
        wait_event(cluster, "n1", "RouteCreated", &[]);
        let renewed = || cluster.lease("n1")["spec"]["renewTime"].clone();
        let next_renewal = || {
            let before = renewed();
            wait("a renewal", || renewed() != before)
        };
        // Whatever was under way at the start has ended by the next renewal.
        next_renewal();
        let (log, node, seen) = (agent.log(), cluster.node("n1"), cluster.requests_by("system:node:n1").len());
        let kernel = n1.monitor("route");
        let waited = next_renewal() + next_renewal() + next_renewal();

        let mut requests = cluster.requests_by("system:node:n1").split_off(seen);
        requests.retain(|request| !is_a_poll(request) && request["verb"] != "watch");
        assert!(requests.iter().all(|request| request["objectRef"]["resource"] == "leases"), "{requests:#?}");
        assert_eq!(requests.len(), 3, "a renewal is one request: {requests:#?}");
        assert!(waited.as_secs() > FAULT_CHECK, "three renewals in {waited:?}");
        assert_eq!((agent.log(), cluster.node("n1"), kernel.events()), (log, node, vec![]));
    })
}
