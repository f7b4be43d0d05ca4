//! The three set-ups beside real kubelets, with real pods, and no other network plugin or cloud controller.

use lab::*;

use crate::cloud::gce;
use crate::support::*;
use lab::metadata::Mock;

const CLUSTER_CIDR: &str = "10.244.0.0/16";
const EXTERNAL: &str = "--cloud-provider=external";

/// Holds a worker's kubelet and its agent.
struct Running {
    kubelet: Process,
    agent: Process,
}

fn start_agent(host: &Host, flags: &str) -> Process {
    host.start_agent(&format!("run --mode kubelet --cluster-cidr {CLUSTER_CIDR} {flags}"))
}

fn metadata_file(host: &Host, zone: &str) -> String {
    let addresses =
        json!([{"type": "InternalIP", "address": host.ip}, {"type": "ExternalIP", "address": "203.0.113.7"}]);
    let facts = json!({"providerID": format!("metal://{}", host.name), "zone": zone, "addresses": addresses});
    format!(
        "--cloud-provider file --metadata-file {}",
        write(&format!("{}/metadata.json", host.dir), facts.to_string())
    )
}

fn with_the_kubelets_identity(host: &Host, kubelet: &Kubelet) -> Running {
    let flags = format!("--kubeconfig {} {}", kubelet.kubeconfig, metadata_file(host, "zone-a"));
    let agent = start_agent(host, &flags);
    let node_ip = host.run_agent(&format!("addresses -o node-ip {flags}")).success();
    Running { kubelet: kubelet.start(&format!("--node-ip={}", node_ip.trim())), agent }
}

fn with_an_identity_of_its_own(cluster: &Cluster, host: &Host, kubelet: &Kubelet) -> Running {
    let flags = format!("--kubeconfig {} {}", own_kubeconfig(cluster, &host.name), metadata_file(host, "zone-b"));
    Running { agent: start_agent(host, &flags), kubelet: kubelet.start(EXTERNAL) }
}

fn registering_first(cluster: &Cluster, host: &Host, kubelet: &Kubelet) -> Running {
    create_token(cluster);
    let bootstrap = token_kubeconfig(cluster);
    let mock = Mock::start(host, gce::cloud(&host.ip));
    mock.replace("gce-1", &host.name);
    let flags = format!("--register --bootstrap-kubeconfig {bootstrap} --node-labels pool=spot {}", mock.flags());
    let agent = start_agent(host, &flags);
    wait("the file that the kubelet's unit waits for", || host.run("test -e /var/lib/kube-node-agent/registered").ok());
    Running { agent, kubelet: kubelet.start(EXTERNAL) }
}

fn nodes_become_ready_and_untainted(cluster: &Cluster) {
    for (name, provider_id, addresses) in [
        // In the first set-up the addresses stay the kubelet's, so the file's ExternalIP is not among them.
        ("n1", "metal://n1", "InternalIP 192.0.2.11, Hostname n1"),
        ("n2", "metal://n2", "InternalIP 192.0.2.12, ExternalIP 203.0.113.7, Hostname n2"),
        (
            "n3",
            "gce://demo-proj/europe-west1-b/n3",
            "InternalIP 198.51.100.13, ExternalIP 203.0.113.7, InternalIP 2001:db8:0:1:0:2::, Hostname n3",
        ),
    ] {
        wait_eq(&format!("{name} to be ready"), "True", || cluster.condition(name, "Ready")["status"].take());
        wait_eq("its network", "False", || cluster.condition(name, "NetworkUnavailable")["status"].take());
        wait_eq("its taints", Value::Null, || cluster.node(name)["spec"]["taints"].take());
        let node = cluster.node(name);
        assert_eq!(node["spec"]["providerID"], provider_id);
        assert_eq!(listed(&node["status"]["addresses"]), addresses);
        assert_eq!(cluster.condition(name, "Ready")["reason"], "KubeletReady");
        assert!(node["status"]["nodeInfo"]["containerRuntimeVersion"].as_str().unwrap().starts_with("containerd"));
    }
    assert_eq!(cluster.node("n3")["metadata"]["labels"]["pool"], "spot");
}

fn pods_reach_each_other(cluster: &Cluster, n1: &Host, kubelets: &[Kubelet; 3]) {
    let pods = || kubelets.iter().zip(["p1", "p2", "p3"]);
    pods().for_each(|(kubelet, pod)| kubelet.run_pod(pod, "exec /busybox nc -ll -p 8080 -e /busybox hostname"));
    let ips: Vec<_> = pods().map(|(kubelet, pod)| kubelet.wait_for_pod(pod)).collect();
    for (kubelet, pod) in pods() {
        // The router knows no pod range, so its answer shows the masquerading.
        for target in ips.iter().map(String::as_str).chain(["192.0.2.1"]) {
            wait(&format!("{pod} to reach {target}"), || kubelet.exec(pod, &format!("ping -c 1 -W 1 {target}")).ok());
        }
    }
    let device = |node| n1.route(cluster.node(node)["spec"]["podCIDR"].as_str().unwrap())["dev"].take();
    assert_eq!([device("n2"), device("n3")], ["eth0", "kube-vxlan4"]);
    assert!(kubelets[0].exec("p1", &format!("ping -c 1 -W 5 -s 4000 {}", ips[2])).ok(), "full-size packets");
}

fn services_answer_through_kube_proxy(cluster: &Cluster, n1: &Host, kubelet: &Kubelet) {
    let _proxy = n1.start("kube-proxy", &cluster.kube_proxy("nftables", CLUSTER_CIDR));
    for pod in ["p2", "p3"] {
        let spec = json!({"selector": {"app": pod}, "ports": [{"port": 80, "targetPort": 8080}]});
        let service =
            cluster.create("/api/v1/namespaces/default/services", &json!({"metadata": {"name": pod}, "spec": spec}));
        let ask = format!("nc -w 1 {} 80", service["spec"]["clusterIP"].as_str().unwrap());
        wait_eq("the Service, from a pod", pod, || kubelet.exec("p1", &ask).stdout.trim().to_owned());
        wait_eq("the Service, from the host", pod, || n1.run(&format!("busybox {ask}")).stdout.trim().to_owned());
    }
}

fn the_scheduler_follows_a_volumes_zone(cluster: &Cluster) {
    for (zone, node) in [("zone-b", "n2"), ("europe-west1-b", "n3"), ("zone-a", "n1")] {
        let (metadata, size) = (json!({"name": zone}), json!({"storage": "1Gi"}));
        let in_zone = json!({"key": "topology.kubernetes.io/zone", "operator": "In", "values": [zone]});
        let volume = json!({
            "capacity": size, "accessModes": ["ReadWriteOnce"], "local": {"path": "/mnt"},
            "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [in_zone]}]}},
        });
        cluster.create("/api/v1/persistentvolumes", &json!({"metadata": metadata, "spec": volume}));
        let claim = json!({"volumeName": zone, "accessModes": ["ReadWriteOnce"], "resources": {"requests": size}});
        cluster
            .create("/api/v1/namespaces/default/persistentvolumeclaims", &json!({"metadata": metadata, "spec": claim}));
        let pod = json!({
            "containers": [{"name": "main", "image": IMAGE, "imagePullPolicy": "Never"}],
            "volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": zone}}],
        });
        cluster.create("/api/v1/namespaces/default/pods", &json!({"metadata": metadata, "spec": pod}));
        let placed = || cluster.get(&format!("/api/v1/namespaces/default/pods/{zone}"))["spec"]["nodeName"].take();
        wait_eq(&format!("the Node of a pod with a volume in {zone}"), node, placed);
    }
}

fn a_kubelet_that_is_no_longer_external_gets_its_addresses_back(
    cluster: &Cluster,
    worker: &mut Running,
    kubelet: &Kubelet,
) {
    worker.kubelet.kill();
    worker.kubelet = kubelet.start("--node-status-update-frequency=1s");
    wait_event(cluster, "n2", "AddressesGivenBack", &[]);
    let addresses = || listed(&cluster.node("n2")["status"]["addresses"]);
    wait_eq("the kubelet's addresses", "InternalIP 192.0.2.12, Hostname n2", addresses);
    outlasts(HEARTBEAT, "the kubelet's addresses", || addresses() == "InternalIP 192.0.2.12, Hostname n2");
    assert!(!has_event(cluster, "n2", "UpdateHeldBack", &["addresses"]));
    assert_eq!(cluster.condition("n2", "NetworkUnavailable")["status"], "False");
}

fn dead_kubelets_show_as_dead(cluster: &Cluster, workers: &[Running; 3]) {
    workers.iter().for_each(|worker| worker.kubelet.kill());
    for name in ["n1", "n2", "n3"] {
        wait_eq(&format!("{name} to be missed"), "Unknown", || cluster.condition(name, "Ready")["status"].take());
    }
    outlasts(HEARTBEAT, "Unknown", || {
        ["n1", "n2", "n3"].iter().all(|name| cluster.condition(name, "Ready")["status"] == "Unknown")
    });
    assert!(workers.iter().all(|worker| worker.agent.is_running()));
}

#[test]
#[ignore = "needs root"]
fn three_set_ups_make_a_working_cluster() {
    sealed_as_root(|| {
        let Rig { cluster, hosts: [n1, n2, n3], .. } = &Rig::bare([Near(1), Near(2), Far(3)]);
        apply_manifests(cluster, &["rbac", "peers", "peers-for-all-nodes", "bootstrap"]);
        let flags = "--controllers=endpointslice,persistentvolume-binder --node-monitor-grace-period=20s --node-monitor-period=1s";
        cluster.start_controllers(CLUSTER_CIDR, flags);
        cluster.start_scheduler();
        let revisions = cluster.record("/api/v1/nodes");
        let kubelets = [n1, n2, n3].map(|host| Kubelet::install(cluster, host));
        let mut workers = [
            with_the_kubelets_identity(n1, &kubelets[0]),
            with_an_identity_of_its_own(cluster, n2, &kubelets[1]),
            registering_first(cluster, n3, &kubelets[2]),
        ];

        nodes_become_ready_and_untainted(cluster);
        let mut tainted: Vec<_> = revisions.events().into_iter().filter(|event| has_taint(&event["object"])).collect();
        tainted.dedup_by_key(|event| event["object"]["metadata"]["name"].clone());
        assert!(tainted.len() == 1 && tainted[0]["object"]["metadata"]["name"] == "n2", "only n2 starts uninitialized");
        pods_reach_each_other(cluster, n1, &kubelets);
        services_answer_through_kube_proxy(cluster, n1, &kubelets[0]);
        the_scheduler_follows_a_volumes_zone(cluster);
        a_kubelet_that_is_no_longer_external_gets_its_addresses_back(cluster, &mut workers[1], &kubelets[1]);
        dead_kubelets_show_as_dead(cluster, &workers);
    });
}
