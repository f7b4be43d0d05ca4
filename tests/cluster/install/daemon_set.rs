//! The DaemonSet, with the image that `make package` leaves.

use lab::*;

use super::*;

const IMAGE_NAME: &str = "localhost/kube-node-agent:1.0";
const DAEMON_SET: &str = "-n kube-system daemonset/kube-node-agent";
const RANGE: &str = "10.244.0.0/16";
const CONTROLLERS: &str = "--controllers=daemonset,garbagecollector,serviceaccount,root-ca-cert-publisher,namespace";

/// A kubeadm cluster with no pod network, whose runtimes have the image.
fn with_cluster(scenario: impl FnOnce(&Network, &Cluster, &mut [Worker; 2])) {
    assert!(is_root(), "this test needs root");
    sealed_for(600, || {
        let Rig { network, cluster, hosts, .. } = &Rig::stopped([Near(1), Far(2)]);
        cluster.start_apiserver_with("--enable-admission-plugins=ServiceAccount");
        cluster.init_with_kubeadm_for(RANGE, CONTROLLERS);
        cluster.start_scheduler();
        // Its ConfigMap stays. The lab has no image of kube-proxy, and starts the program instead.
        cluster.kubeadm_phase("addon kube-proxy");
        cluster.kubectl("-n kube-system delete daemonset kube-proxy");
        let packages = package("oci", "1.0");
        Worker::unpack_programs();
        let mut workers = hosts.each_ref().map(|host| Worker::boot(cluster, host));
        for_each(&workers, |worker| {
            worker.runtime.import_image(&format!("{packages}/*.oci.tar"));
            worker.host.sh("echo 1 > /proc/sys/net/ipv4/ip_forward");
            worker.join();
        });
        scenario(network, cluster, &mut workers);
    })
}

fn apply(cluster: &Cluster, flags: &str) {
    cluster
        .administer(&format!("kube-node-agent manifests daemonset --image {IMAGE_NAME} {flags} | kubectl apply -f -"));
}

fn wait_for_the_rollout(cluster: &Cluster) {
    cluster.kubectl(&format!("rollout status {DAEMON_SET} --timeout 150s"));
}

fn pod_log(worker: &Worker) -> String {
    worker.host.run("cat /var/log/pods/kube-system_kube-node-agent-*/agent/*.log").stdout
}

/// Shows what the pods have logged if the test fails.
struct PodLogs<'a>(&'a Host);

impl Drop for PodLogs<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", self.0.run("tail -n 40 /var/log/pods/kube-system_*/*/*.log").stdout);
        }
    }
}

#[test]
#[ignore = "needs root"]
fn one_apply_makes_a_pod_network_that_outlasts_updates_and_boots_and_uninstalls() {
    with_cluster(|network, cluster, workers| {
        let _logs = workers.each_ref().map(|worker| PodLogs(worker.host));
        let n1 = workers[0].host;
        assert_eq!(n1.sh("find /opt/cni /usr/lib/cni /etc/cni /var/lib/kube-node-agent -type f"), "");
        an_unconfined_pod_does_nothing(cluster, &workers[0]);
        apply(cluster, "");
        wait_for_the_rollout(cluster);
        ["n1", "n2"].iter().for_each(|node| wait_condition(cluster, node, "Ready", "True"));
        let [p1, p2] = &start_pods(workers, "pod");
        wait_until_pods_talk([p1, p2]);
        wait_ping(p1, &network.router.ip);
        the_token_is_confined(cluster, n1);

        let proxies = start_kube_proxies(cluster, workers, RANGE);
        wait_for_a_service(cluster, p1, p2);
        the_pod_opens_the_firewall_and_forwards_host_ports(&workers[0], &network.router);
        ["n1", "n2"].iter().for_each(|node| drop(wait_reason(cluster, node, "ProbesPass")));
        let own = &cluster.list("/api/v1/namespaces/kube-system/pods?fieldSelector=spec.nodeName%3Dn1")[0]["status"];
        let doctor = || workers[0].runtime.exec_program(own, "kube-node-agent doctor");
        wait_eq("what doctor fails on in the pod", "", || {
            Some(doctor()).filter(|it| !it.ok()).map(|it| format!("{it:?}")).unwrap_or_default()
        });
        without_loss(p1, &[&p2.ip, &network.router.ip], || {
            cluster.kubectl(&format!("rollout restart {DAEMON_SET}"));
            wait_for_the_rollout(cluster);
        });

        the_controller_runs_in_a_pod(cluster);

        drop(proxies);
        workers[0].reboot();
        let address = || workers[0].runtime.pod_status("pod-n1")["podIP"].as_str().unwrap_or_default().to_owned();
        wait_within(120, "the pod to be back after the boot", || p2.ping(&address()));
        assert_eq!(workers[0].run("systemctl is-active kube-node-agent").stdout, "inactive\n");
        the_uninstall_leaves_nothing(cluster, workers);
    })
}

fn an_unconfined_pod_does_nothing(cluster: &Cluster, worker: &Worker) {
    // As on a server whose admission plugin for policies is off.
    let manifest = cluster.administer(&format!("kube-node-agent manifests daemonset --image {IMAGE_NAME}"));
    let parts = manifest.split("\n---\n").filter(|part| !part.contains("kind: ValidatingAdmissionPolicyBinding"));
    cluster.kubectl(&format!("apply -f {}", write("unconfined.yaml", Vec::from_iter(parts).join("\n---\n"))));
    wait("the pod's refusal", || pod_log(worker).contains("confine"));
    assert_eq!(worker.host.agent_routes(), [""; 0]);
    assert!(!is_advertised(cluster, "n1"));
}

fn the_controller_runs_in_a_pod(cluster: &Cluster) {
    let manifest = format!("kube-node-agent manifests controller --image {IMAGE_NAME}");
    cluster.administer(&format!(
        "kubectl label node n2 node-role.kubernetes.io/control-plane=; {manifest} | kubectl apply -f -"
    ));
    cluster.kubectl("-n kube-system rollout status daemonset/kube-node-agent-controller --timeout 150s");
    let lease = cluster.get("/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/kube-node-agent-controller");
    assert!(lease["spec"]["holderIdentity"].as_str().unwrap().starts_with("n2_"), "{lease}");
    cluster.administer(&format!("{manifest} | kubectl delete -f -"));
}

fn the_token_is_confined(cluster: &Cluster, n1: &Host) {
    wait("both records", || cluster.is_labelled("n1") && cluster.is_labelled("n2"));
    let token = n1.sh("cat /var/lib/kubelet/pods/*/volumes/kubernetes.io~projected/kube-api-access-*/token");
    let kubeconfig = cluster.kubeconfig_with(json!({"token": token}));
    let kubectl = format!("'{}' --cache-dir={DIR}/kubectl --kubeconfig={kubeconfig}", program("kubectl"));
    let attempt = |command: &str| run(&format!("{kubectl} {command} --dry-run=server"));
    let replace_record = |node: &str| {
        let mut record = cluster.get(&format!("{RECORDS}/{node}"));
        (record["data"]["network"], record["metadata"]["resourceVersion"]) = (json!("{}"), Value::Null);
        format!("replace --validate=false -f {}", write(&format!("{node}.json"), record.to_string()))
    };
    let patch_settings = "-n kube-system patch configmap kube-node-agent --type merge -p {}";
    cluster.share_settings("");
    for (command, refusal) in [
        ("label node n2 a=1".to_owned(), "kube-node-agent-pod-nodes"),
        ("taint node n1 a=1:NoSchedule".to_owned(), "taint"),
        ("label node n1 node-role.kubernetes.io/control-plane=".to_owned(), "k8s.io"),
        ("delete node n1".to_owned(), "cannot delete"),
        (replace_record("n2"), "ValidatingAdmissionPolicy"),
        (patch_settings.to_owned(), "cannot patch"),
    ] {
        let output = attempt(&command);
        assert!(!output.ok() && output.stderr.contains(refusal), "{output:?}");
    }
    attempt("label node n1 a=1").success();
    attempt(&replace_record("n1")).success();
}

/// Both take the programs in the image.
fn the_pod_opens_the_firewall_and_forwards_host_ports(worker: &Worker, outside: &Host) {
    worker.host.sh("iptables-nft -P FORWARD DROP");
    worker.runtime.create_pod(&worker.runtime.manifest("server", &json!([host_port("TCP", 8090)])));
    tell_callers(&worker.runtime.enter_pod("server"));
    wait_answer(outside, &worker.host.ip, 8090);
    worker.runtime.delete_pod("server");
}

fn the_uninstall_leaves_nothing(cluster: &Cluster, workers: &[Worker; 2]) {
    workers.iter().for_each(|worker| worker.runtime.delete_pod(&format!("pod-{}", worker.host.name)));
    cluster.administer(&example("docs/upgrade.md", "manifests uninstall").replace("REF", IMAGE_NAME));
    for Worker { host, .. } in workers {
        let traces = "find /opt/cni /etc/cni /var/lib/kube-node-agent /var/lib/cni/networks ! -type d
                      (nft list ruleset; ip link; ip route show table all; ip rule) | grep -E 'kube-node|kna|kube-vx|proto 10[78]'";
        assert_eq!(host.run(traces).stdout, "", "on {}", host.name);
        let node = cluster.node(&host.name);
        let written = [&node["metadata"]["annotations"], &node["metadata"]["labels"], &node["status"]["conditions"]];
        assert!(!json!(written).to_string().contains("kube-node-agent"), "{written:?}");
        assert_eq!(cluster.condition(&host.name, DEGRADED), Value::Null);
    }
    let kinds = "daemonsets,serviceaccounts,clusterroles,clusterrolebindings,roles,validatingadmissionpolicies";
    let left = cluster.kubectl(&format!("get -A {kinds} -o name"));
    assert!(!left.contains("kube-node-agent"), "{left}");
}

#[test]
#[ignore = "needs root"]
fn moves_from_flannel_to_the_package_and_back_lose_no_ping() {
    with_cluster(|network, cluster, workers| {
        let _logs = workers.each_ref().map(|worker| PodLogs(worker.host));
        let workers = &*workers;
        lay_out_flannel(cluster, workers);
        let [old1, old2] = &start_pods(workers, "old");
        without_loss(old1, &[&old2.ip, &network.router.ip], || {
            apply(cluster, "--adopt-routes");
            wait_for_the_rollout(cluster);
            let [new1, new2] = &start_pods(workers, "new");
            assert!(workers[0].host.route(&new1.ip)["dev"].as_str().unwrap().starts_with("kna"));
            wait_until_pods_talk([new1, old2]);
            for Worker { host, .. } in workers {
                wait("flannel's device to go", || !host.run("ip link show flannel.1").ok());
                assert_eq!(host.sh("ls /etc/cni/net.d"), "10-flannel.conflist.off\n10-kube-node-agent.conflist\n");
            }
            without_loss(new1, &[&new2.ip], || move_to_the_package_and_back(cluster, workers));
        });
    })
}

fn lay_out_flannel(cluster: &Cluster, [a, b]: &[Worker; 2]) {
    let pod_cidr =
        |host: &Host| wait_for("a pod CIDR", || cluster.node(&host.name)["spec"]["podCIDR"].as_str().map(String::from));
    for (host, peer) in [(a.host, b.host), (b.host, a.host)] {
        host.install_cni_plugins("bridge host-local portmap loopback");
        add_flannel_device(host, &pod_cidr(host));
        add_flannel_route(host, peer, &pod_cidr(peer));
        // flannel's own plugin only hands on to `bridge`, with these settings.
        let ipam = json!({"type": "host-local", "ranges": [[{"subnet": pod_cidr(host)}]], "routes": [{"dst": RANGE}]});
        let bridge =
            json!({"type": "bridge", "isDefaultGateway": true, "hairpinMode": true, "mtu": 1450, "ipam": ipam});
        let file = json!({"name": "cbr0", "cniVersion": "0.3.1", "plugins": [bridge]});
        host.sh(&format!(
            "iptables -t nat -A POSTROUTING -s {RANGE} ! -d {RANGE} -j MASQUERADE
             echo '{file}' > /etc/cni/net.d/10-flannel.conflist"
        ));
        wait_condition(cluster, &host.name, "Ready", "True");
    }
}

fn move_to_the_package_and_back(cluster: &Cluster, workers: &[Worker; 2]) {
    assert_mentions(&workers[0].run("kube-node-agent join").stderr, &["DaemonSet"]);
    cluster.kubectl(&format!("delete {DAEMON_SET} --cascade=foreground"));
    cluster.administer(&example("README.md", "manifests"));
    for_each(workers, |worker| worker.follow(SetUp::Kubeadm));

    apply(cluster, "");
    for_each(workers, |worker| {
        wait("the pod to wait for the service", || pod_log(worker).contains("the pod waits"));
        worker.sh(&example("docs/upgrade.md", "disable --now"));
    });
    wait_for_the_rollout(cluster);
    ["n1", "n2"].iter().for_each(|node| drop(wait_reason(cluster, node, "ProbesPass")));
}
