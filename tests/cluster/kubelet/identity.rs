//! Kubelet mode against a real API server: what the agent may write, and in which order.
//! The Nodes are created here as a kubelet would create them.

use std::os::unix::net::UnixDatagram;
use std::time::Duration;

use lab::*;

use crate::cloud::{aws, gce};
use crate::support::*;
use lab::metadata::{Fault, Mock};

const PROVIDED_IP: &str = "alpha.kubernetes.io/provided-node-ip";
const ZONE: &str = "topology.kubernetes.io/zone";

/// As a kubelet with `--cloud-provider=external` and a taint of its own does.
fn create_node(cluster: &Cluster, name: &str, annotations: Value) -> Value {
    let taints = [UNINITIALIZED, "dedicated"].map(|key| json!({"key": key, "value": "true", "effect": "NoSchedule"}));
    let status = json!({
        "addresses": [{"type": "Hostname", "address": name}],
        "conditions": [{"type": "Ready", "status": "False", "reason": "KubeletNotReady"}],
        "capacity": {"pods": "17"},
    });
    let metadata = json!({"name": name, "annotations": annotations, "labels": {"node-role.kubernetes.io/worker": ""}});
    cluster.create("/api/v1/nodes", &json!({"metadata": metadata, "spec": {"taints": taints}, "status": status}))
}

fn start(host: &Host, kubeconfig: &str, flags: &str) -> Process {
    host.start_agent(&format!("run --mode kubelet --node-name {} --kubeconfig {kubeconfig} {flags}", host.name))
}

/// A control-plane kubelet needs its address, and perhaps a started agent, before there is an API server.
fn nothing_waits_for_the_api_server(cluster: &Cluster, host: &Host) -> Process {
    let flags = format!("--kubeconfig {} --cloud-provider none", own_kubeconfig(cluster, &host.name));
    assert_eq!(host.run_agent(&format!("addresses -o node-ip {flags}")).success().trim(), host.ip);
    let systemd = UnixDatagram::bind(format!("{DIR}/notify")).unwrap();
    systemd.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
    let agent =
        host.start("agent", &format!("NOTIFY_SOCKET={DIR}/notify '{}' run --mode kubelet {flags}", agent_binary()));
    let mut buffer = [0; 4096];
    wait("READY=1", || {
        let length = systemd.recv(&mut buffer).unwrap();
        String::from_utf8_lossy(&buffer[..length]).contains("READY=1")
    });
    std::thread::spawn(move || while systemd.recv(&mut buffer).is_ok() {});
    agent
}

fn with_no_cloud_in_so_many_words_the_taint_goes(cluster: &Cluster, host: &Host) {
    assert_eq!(cluster.node(&host.name), Value::Null, "the Node is the kubelet's to create");
    create_node(cluster, &host.name, json!({}));
    wait("the taint to go", || !has_taint(&cluster.node(&host.name)));
    assert_eq!(cluster.addresses(&host.name, "InternalIP"), [&*host.ip]);
    assert_eq!(cluster.node(&host.name)["spec"]["providerID"], Value::Null);
    let record = cluster.node(&host.name)["metadata"]["annotations"]["kube-node-agent/agent"].take();
    assert!(record.as_str().is_some_and(|text| text.contains(r#""mode":"kubelet""#)), "{record}");
}

fn without_a_provider_id_the_taint_stays(cluster: &Cluster, host: &Host) {
    create_node(cluster, &host.name, json!({}));
    let _agent = start(host, &own_kubeconfig(cluster, &host.name), "");
    wait_event(cluster, &host.name, "NoProviderID", &["--cloud-provider"]);
    assert!(has_taint(&cluster.node(&host.name)));
}

fn the_taint_goes_last(cluster: &Cluster, host: &Host) {
    let created = create_node(cluster, &host.name, json!({}));
    let revisions = cluster.record(&format!("/api/v1/nodes?fieldSelector=metadata.name={}", host.name));
    let mock = Mock::start(host, aws::cloud(&host.ip));
    mock.spoil(Fault::Status(500));
    let agent = start(host, &own_kubeconfig(cluster, &host.name), &mock.flags());
    agent.wait_for_line(&["ERROR", " 500 "]);
    wait("more attempts", || mock.count("") >= 3);
    let waiting = cluster.node(&host.name);
    assert_eq!(
        [&waiting["spec"], &waiting["status"]["addresses"]],
        [&created["spec"], &created["status"]["addresses"]]
    );

    mock.mend();
    let untainted =
        || revisions.events().into_iter().map(|mut event| event["object"].take()).find(|node| !has_taint(node));
    let node = wait_for("the taint to go", untainted);
    assert_eq!(node["spec"]["providerID"], "aws:///eu-west-1b/i-0aaaabbbbccccdddd");
    assert_eq!(node["metadata"]["labels"][ZONE], "eu-west-1b");
    assert!(listed(&node["status"]["addresses"]).starts_with(&format!("InternalIP {}, ExternalIP", host.ip)));
    assert_eq!(node["spec"]["taints"].as_array().unwrap()[..], created["spec"]["taints"].as_array().unwrap()[1..]);
    for field in ["conditions", "capacity", "nodeInfo"] {
        assert_eq!(node["status"][field], created["status"][field], "{field} is the kubelet's");
    }
    let requests = cluster.requests_by(&format!("kube-node-agent:{}", host.name));
    assert!(!requests.is_empty() && requests.iter().all(|request| request["objectRef"]["resource"] != "leases"));
}

fn a_node_identity_lands_all_but_the_taint(cluster: &Cluster, host: &Host) {
    create_node(cluster, &host.name, json!({}));
    let flags = format!("{} --node-labels a=1", Mock::start(host, gce::cloud(&host.ip)).flags());
    let agent = start(host, &cluster.node_kubeconfig(&host.name), &flags);
    agent.wait_for_log("rbac.yaml");
    wait_event(cluster, &host.name, "UpdateHeldBack", &["rbac.yaml"]);
    let node = cluster.node(&host.name);
    assert!(has_taint(&node));
    assert_eq!(node["spec"]["providerID"], "gce://demo-proj/europe-west1-b/gce-1");
    assert_eq!([&node["metadata"]["labels"][ZONE], &node["metadata"]["labels"]["a"]], ["europe-west1-b", "1"]);
    assert_eq!(cluster.addresses(&host.name, "InternalIP")[0], host.ip);
}

fn the_kubelets_node_ip_is_honoured(cluster: &Cluster, host: &Host) {
    let (name, pair) = (&host.name, format!("{},{}", host.ip6, host.ip));
    let annotate = |ips: &str| {
        cluster.patch(&format!("/api/v1/nodes/{name}"), &json!({"metadata": {"annotations": {PROVIDED_IP: ips}}}))
    };
    create_node(cluster, name, json!({PROVIDED_IP: pair}));
    let mock = Mock::start(host, gce::cloud(&host.ip));
    let flags = format!("{} --cloud-secondary-addresses", mock.flags());
    let _agent = start(host, &own_kubeconfig(cluster, name), &flags);
    // The cloud does not list the IPv6 address, but the host has it.
    wait_event(cluster, name, "AddressProblem", &[&host.ip6]);
    wait("the taint to go", || !has_taint(&cluster.node(name)));
    assert_eq!(cluster.addresses(name, "InternalIP"), [&*host.ip6, &*host.ip]);

    annotate("192.0.2.99");
    wait_event(cluster, name, "AddressProblem", &["192.0.2.99"]);
    assert_eq!(cluster.addresses(name, "InternalIP"), [&*host.ip6, &*host.ip]);
    annotate(&host.ip);
    wait_eq("the one address", [&*host.ip], || cluster.addresses(name, "InternalIP"));
}

fn pod_cidrs_come_from_the_cloud_unless_the_node_has_others(cluster: &Cluster, fresh: &Host, taken: &Host) {
    let _agents = [(fresh, Value::Null), (taken, json!(["10.244.9.0/24"]))].map(|(host, pod_cidrs)| {
        create_node(cluster, &host.name, json!({}));
        let spec = json!({"podCIDR": pod_cidrs[0], "podCIDRs": pod_cidrs});
        cluster.patch(&format!("/api/v1/nodes/{}", host.name), &json!({"spec": spec}));
        let cloud = Mock::start(host, gce::cloud(&host.ip)).flags();
        let network = "--pod-cidr cloud --cluster-cidr 10.244.0.0/16 --routing off --cni-conf-dir /etc/cni/net.d";
        start(host, &own_kubeconfig(cluster, &host.name), &format!("{cloud} {network}"))
    });
    wait_event(cluster, &taken.name, "PodCIDRMismatch", &["10.244.7.0/24"]);
    for (host, range) in [(fresh, "10.244.7.0/24"), (taken, "10.244.9.0/24")] {
        wait("the taint to go", || !has_taint(&cluster.node(&host.name)));
        assert_eq!(cluster.node(&host.name)["spec"]["podCIDRs"], json!([range]));
        wait("the CNI file", || {
            read(&format!("{}/etc/cni/net.d/10-kube-node-agent.conflist", host.dir)).contains(range)
        });
    }
}

/// An admission policy takes effect a moment after it is stored.
fn wait_for_the_policies(cluster: &Cluster) {
    let node =
        write("stranger.json", json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "x"}}).to_string());
    let create = format!(
        "--as kube-node-agent:own --as-group kube-node-agents create --validate=false --dry-run=server -f {node}"
    );
    wait("the policies to be in force", || cluster.try_kubectl(&create).stderr.contains("kube-node-agent-nodes"));
}

fn the_policy_confines_an_agent_to_its_node(cluster: &Cluster) {
    let taints = create_node(cluster, "own", json!({}))["spec"]["taints"].take();
    create_node(cluster, "other", json!({}));
    // kubectl reads a status before it patches it, which the agent does not.
    cluster.kubectl("create clusterrole read-status --verb get --resource nodes/status");
    cluster.kubectl("create clusterrolebinding read-status --clusterrole read-status --user kube-node-agent:own");
    let attempt = |command: &str| {
        cluster.try_kubectl(&format!("--as kube-node-agent:own --as-group kube-node-agents {command} --dry-run=server"))
    };
    let patch = |target, patch: Value| format!("patch node {target} --type merge -p '{patch}'");
    let label = |target, key: &str, value: Value| patch(target, json!({"metadata": {"labels": {key: value}}}));
    let set_taints = |taints: Value| patch("own", json!({"spec": {"taints": taints}}));
    let create = |file, object: Value| format!("create --validate=false -f {}", write(file, object.to_string()));
    let event = |node| {
        let about = json!({"kind": "Node", "name": node});
        create(node, json!({"apiVersion": "v1", "kind": "Event", "metadata": {"name": "e"}, "involvedObject": about}))
    };
    let owner = json!({"apiVersion": "v1", "kind": "Namespace", "name": "gone", "uid": "1"});
    wait("the policies to be in force", || !attempt(&event("other")).ok());

    for (command, refusal) in [
        (label("other", "a", "1".into()), "kube-node-agent:NAME"),
        (label("other --subresource status", "a", "1".into()), "kube-node-agent:NAME"),
        (
            create("new", json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "new"}})),
            "kube-node-agent:NAME",
        ),
        (set_taints(json!([])), UNINITIALIZED),
        (set_taints(json!([taints[0], taints[1], taints[2], {"key": "a", "effect": "NoExecute"}])), UNINITIALIZED),
        (label("own", "node-role.kubernetes.io/control-plane", "".into()), "k8s.io"),
        (label("own", "node-role.kubernetes.io/worker", Value::Null), "k8s.io"),
        (label("own --subresource status", "node-restriction.kubernetes.io/a", "1".into()), "k8s.io"),
        (label("own", "k8s.io/a", "1".into()), "k8s.io"),
        (patch("own", json!({"metadata": {"ownerReferences": [owner]}})), "owner"),
        (event("other"), "kube-node-agent-events"),
        ("delete node own".into(), "cannot delete"),
    ] {
        let output = attempt(&command);
        assert!(!output.ok() && output.stderr.contains(refusal), "{output:?}");
    }
    let allowed = json!({ZONE: "a", "node.kubernetes.io/a": "1", "topology.k8s.aws/zone-id": "1", "notk8s.io/a": "1"});
    attempt(&patch("own", json!({"metadata": {"labels": allowed}}))).success();
    attempt(&set_taints(json!([taints[1], taints[2]]))).success();
    attempt(&event("own")).success();
}

fn the_roles_grant_no_more_than_they_say(cluster: &Cluster) {
    let may = |group: &str, verb: &str, resource: &str| {
        let asked = json!({"verb": verb, "resource": resource, "group": if resource == "leases" { "coordination.k8s.io" } else { "" }});
        let review = json!({"spec": {"user": "system:node:own", "groups": [group], "resourceAttributes": asked}});
        cluster.create("/apis/authorization.k8s.io/v1/subjectaccessreviews", &review)["status"]["allowed"] == true
    };
    assert!(["create", "update", "patch"].iter().all(|verb| !may("kube-node-agents", verb, "leases")));
    assert!(
        may("kube-node-agent:routes-only", "watch", "nodes") && !may("kube-node-agent:routes-only", "patch", "nodes")
    );
    assert!(!may("system:nodes", "list", "nodes"));
    apply_manifests(cluster, &["peers-for-all-nodes"]);
    wait("nodes to be let in", || may("system:nodes", "list", "nodes"));
}

#[test]
fn the_manifests_confine_an_agent_to_its_node() {
    sealed(|| {
        let Rig { cluster, .. } = &Rig::bare([]);
        apply_manifests(cluster, &["rbac", "peers"]);
        the_policy_confines_an_agent_to_its_node(cluster);
        the_roles_grant_no_more_than_they_say(cluster);
    })
}

#[test]
fn the_agent_initialises_its_node() {
    sealed(|| {
        let Rig { network, cluster, hosts: [early], .. } = &Rig::stopped([Near(1)]);
        let _early_agent = nothing_waits_for_the_api_server(cluster, early);
        cluster.start_apiserver();
        apply_manifests(cluster, &["rbac", "peers"]);

        wait_for_the_policies(cluster);
        with_no_cloud_in_so_many_words_the_taint_goes(cluster, early);
        without_a_provider_id_the_taint_stays(cluster, &network.host(2));
        the_taint_goes_last(cluster, &network.host(3));
        a_node_identity_lands_all_but_the_taint(cluster, &network.host(4));
        the_kubelets_node_ip_is_honoured(cluster, &network.host(5));
        pod_cidrs_come_from_the_cloud_unless_the_node_has_others(cluster, &network.host(6), &network.host(7));
    });
}
