//! The manual's three set-ups as an operator meets them, from a fresh host through address changes and reboots.

use std::thread;

use lab::*;

use crate::support::*;

const CONFIG: &str = "/etc/kube-node-agent/config.yaml";
/// `RestartSec` of the kubelet's unit.
const KUBELET_RESTART: u64 = 10;
const PATH_UNIT: &str = "kube-node-agent-kubelet.path";

fn finding(worker: &Worker, name: &str) -> Value {
    let report: Value = worker.run("kube-node-agent doctor -o json").stdout.parse().unwrap();
    report["checks"].as_array().unwrap().iter().find(|check| check["name"] == name).unwrap().clone()
}

#[track_caller]
fn assert_doctor_fails(worker: &Worker, name: &str, detail: &str, remedy: &str) {
    let found = finding(worker, name);
    assert_eq!(found["status"], "fail", "{found}");
    assert_mentions(found["detail"].as_str().unwrap(), &[detail]);
    assert_mentions(found["remedy"].as_str().unwrap(), &[remedy]);
}

/// As on many virtual machines, the default route leaves by an address that the cluster cannot reach.
fn add_nat_uplink(host: &Host, route_to_other_subnet: &str) {
    host.add_nic("nat", &["10.0.2.15/24"]);
    host.sh(&format!("ip route replace default via 10.0.2.2; ip route add {route_to_other_subnet}"));
}

/// On n1, as DHCP would.
fn adding(address: &str) -> String {
    format!("ip address add {address}/24 dev eth0; ip route add 198.51.100.0/24 via 192.0.2.1")
}

fn replacing(old: &str, new: &str) -> String {
    format!("ip address del {old}/24 dev eth0; {}", adding(new))
}

fn kubeadm_init_passes_its_preflight(worker: &Worker) {
    worker.init_preflight("10.96.0.0/16").success();
    worker.init_preflight("10.96.0.0/16,fd00:96::/112").success();
}

fn join<'a>(cluster: &'a Cluster, host: &'a Host, set_up: SetUp, added_flag: &str) -> Worker<'a> {
    let (name, worker) = (&host.name, Worker::boot(cluster, host));
    if set_up == SetUp::Kubeadm {
        assert_mentions(&worker.init_preflight("10.96.0.0/16").stderr, &["ip_forward"]);
        worker.sh(&format!("echo 'providerID: metal://{{nodeName}}' > {CONFIG}"));
    }
    worker.follow(set_up);
    if set_up != SetUp::OwnIdentity {
        assert_doctor_fails(&worker, "credentials", "kubelet.conf", "kubeadm join");
    }
    if set_up == SetUp::RegisterFirst {
        assert_eq!(finding(&worker, "cni-file")["status"], "skip");
    }
    if set_up == SetUp::Kubeadm {
        kubeadm_init_passes_its_preflight(&worker);
    }
    worker.join();
    wait_condition(cluster, name, "Ready", "True");
    wait(&format!("{set_up:?}: the taint to go"), || !has_taint(&cluster.node(name)));
    wait_eq("the providerID", format!("metal://{name}"), || cluster.node(name)["spec"]["providerID"].take());
    let node = cluster.node(name);
    assert_eq!(node["status"]["capacity"]["pods"], "17", "KUBELET_EXTRA_ARGS still counts");
    assert_eq!(cluster.addresses(name, "InternalIP"), [&*host.ip]);
    assert!(worker.kubelet_arguments().contains(added_flag));
    worker
}

/// Nor does the Node notice that the agent has stopped.
fn the_kubelet_starts_though_the_agent_cannot(worker: &Worker, added_flag: &str) {
    worker.sh(&format!("echo 'mistyped: true' >> {CONFIG}; systemctl stop kube-node-agent; systemctl restart kubelet"));
    wait("the kubelet to start again", || worker.kubelet_arguments().contains(added_flag));
    worker.sh(&format!("grep cbr0 {CNI_FILE}; sed -i /mistyped/d {CONFIG}; systemctl start kube-node-agent"));
}

fn the_node_follows_a_changed_address(cluster: &Cluster, worker: &Worker, far: &Worker) {
    worker.runtime.run_pod("p1", "exec /busybox sleep 3600");
    far.runtime.run_pod("p2", "exec /busybox sleep 3600");
    let ping = format!("ping -c 1 -W 1 {}", worker.runtime.wait_for_pod("p1"));
    far.runtime.wait_for_pod("p2");
    let wait_for_the_tunnel = || wait("an answer through the tunnel", || far.runtime.exec("p2", &ping).ok());
    wait_for_the_tunnel();
    let container = || worker.runtime.pod_status("p1")["containerStatuses"][0]["containerID"].take();
    let (first_container, first_kubelet) = (container(), worker.kubelet_pid());

    let flap = [replacing("192.0.2.11", "192.0.2.21"), replacing("192.0.2.21", "192.0.2.11")].join("; sleep 0.5; ");
    worker.host.sh(&flap);
    outlasts(ADDRESS_HOLD_DOWN + KUBELET_SETTLE, "the kubelet, after a flap", || worker.kubelet_pid() == first_kubelet);

    // The new lease is late, and the NAT uplink must not take the Node meanwhile.
    let fallbacks = || worker.sh("journalctl -u kube-node-agent").matches("10.0.2.15").count();
    let before_the_loss = fallbacks();
    worker.host.sh("ip address del 192.0.2.11/24 dev eth0");
    wait("the agent to fall back", || fallbacks() > before_the_loss);
    outlasts(KUBELET_SETTLE + KUBELET_RETRY, "the kubelet, with no way to the cluster", || {
        worker.kubelet_pid() == first_kubelet
    });
    worker.host.sh(&adding("192.0.2.21"));
    wait_eq("the Node's address", ["192.0.2.21"], || cluster.addresses("n1", "InternalIP"));
    wait_for_the_tunnel();
    assert_eq!(finding(worker, "node")["status"], "pass");

    worker.sh(&format!("systemctl mask --now {PATH_UNIT}"));
    worker.host.sh(&replacing("192.0.2.21", "192.0.2.11"));
    assert_doctor_fails(worker, "node", "192.0.2.21", "systemctl restart kubelet");
    worker.sh(&format!("systemctl unmask {PATH_UNIT}; systemctl restart kube-node-agent"));
    wait_eq("the Node's address", ["192.0.2.11"], || cluster.addresses("n1", "InternalIP"));
    wait_for_the_tunnel();
    assert_eq!(container(), first_container);
    assert_eq!(worker.runtime.pod_status("p1")["phase"], "Running");
}

fn an_operators_node_ip_restarts_nothing(worker: &Worker) {
    worker.sh("echo KUBELET_EXTRA_ARGS=--node-ip=192.0.2.11 > /etc/default/kubelet; systemctl restart kubelet");
    let kubelet = worker.kubelet_pid();
    worker.host.sh(&replacing("192.0.2.11", "192.0.2.21"));
    wait("the verdict", || worker.sh("journalctl -u kube-node-agent-kubelet").contains("--node-ip"));
    assert_doctor_fails(worker, "node", "192.0.2.11", "--node-ip=192.0.2.21");
    assert_eq!(worker.kubelet_pid(), kubelet);
    worker.host.sh(&replacing("192.0.2.21", "192.0.2.11"));
}

fn after_a_boot_without_the_agent_the_node_takes_no_pods(cluster: &Cluster, worker: &mut Worker) {
    // containerd must not fall back on this one.
    let other = json!({"cniVersion": "1.0.0", "name": "other", "plugins": [{"type": "bridge"}]});
    worker.sh(&format!("echo '{other}' > /etc/cni/net.d/87-other.conflist; echo 'mistyped: true' >> {CONFIG}"));
    worker.reboot();
    wait("the kubelet to miss the network", || {
        cluster.condition("n1", "Ready")["message"].as_str().unwrap().contains("NetworkPluginNotReady")
    });
    wait("the taint", || cluster.node("n1")["spec"]["taints"].to_string().contains("node.kubernetes.io/not-ready"));
    worker.sh(&format!("sed -i /mistyped/d {CONFIG}"));
    assert_doctor_fails(worker, "cni-file", "10-kube-node-agent.conflist", "systemctl restart kube-node-agent");
    worker.sh("systemctl restart kube-node-agent");
    wait_condition(cluster, "n1", "Ready", "True");
}

/// A static pod needs no API server, so its address shows that containerd has the network.
fn a_boot_without_the_api_server_works(cluster: &Cluster, worker: &mut Worker) {
    let pod_cidr = cluster.node("n1")["spec"]["podCIDR"].as_str().unwrap().to_owned();
    cluster.stop_apiserver();
    let spec = json!({"containers": [{"name": "main", "image": IMAGE, "imagePullPolicy": "Never"}]});
    let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "static"}, "spec": spec});
    // Or the kubelet might begin the pod before the boot.
    worker.sh(&format!("systemctl stop kubelet; echo '{pod}' > /etc/kubernetes/manifests/static.json"));
    let left_behind = pod_cidr.replace(".0/24", ".250");
    worker.sh(&format!("mkdir -p /var/lib/cni/networks/cbr0; echo gone > /var/lib/cni/networks/cbr0/{left_behind}"));
    worker.reboot();
    wait("a static pod on the pod network, and no lease from before the boot", || {
        let leased = worker.host.run("ls /var/lib/cni/networks/cbr0 | grep '^10[.]'").stdout;
        !leased.contains(".250") && leased.lines().any(|address| worker.host.ping(address))
    });
}

fn a_reset_machine_leaves_for_good(cluster: &Cluster, worker: Worker) {
    worker.reset();
    assert_mentions(&worker.sh("kube-node-agent leave"), &["kubectl delete node n3"]);
    assert_eq!(worker.sh("ls /var/lib/kube-node-agent"), "");
    cluster.delete("/api/v1/nodes/n3");
    worker.sh("systemctl start kubelet");
    outlasts(KUBELET_RESTART, "the Node to stay away", || cluster.node("n3").is_null());
    assert_eq!(worker.run("systemctl is-active kube-node-agent").stdout, "inactive\n");
}

fn the_agent_leaves_and_joins_beside_a_kubelet_that_stays(cluster: &Cluster, worker: Worker) {
    assert_mentions(&worker.sh("kube-node-agent leave"), &["/etc/kube-node-agent/kubeconfig"]);
    assert!(!is_advertised(cluster, "n2") && cluster.condition("n2", "PodNetworkDegraded").is_null());
    worker.sh("rm /etc/kube-node-agent/*; systemctl restart kubelet");
    assert_eq!(worker.run("systemctl is-active kube-node-agent").stdout, "inactive\n");

    let join = format!("kube-node-agent join {}", cluster.join_words(""));
    assert_mentions(&worker.run(&format!("{join} --mode standalone")).stderr, &["kubelet", "--mode"]);
    worker.sh(&format!("{join} --mode kubelet --cni-conf-dir /etc/cni/net.d"));
    assert!(is_advertised(cluster, "n2"));
    wait_condition(cluster, "n2", "Ready", "True");
}

#[test]
#[ignore = "needs root"]
fn machines_set_up_by_the_manual_join_follow_their_address_and_reboot() {
    sealed_as_root(|| {
        let Rig { cluster, hosts: [n1, n2, n3], .. } = &Rig::bare([Near(1), Far(2), Near(3)]);
        Worker::prepare(cluster);
        add_nat_uplink(n1, "198.51.100.0/24 via 192.0.2.1");
        add_nat_uplink(n2, "192.0.2.0/24 via 198.51.100.1");
        add_nat_uplink(n3, "198.51.100.0/24 via 192.0.2.1");
        let machines = [
            (n1, SetUp::Kubeadm, "--node-ip=192.0.2.11"),
            (n2, SetUp::OwnIdentity, "--cloud-provider=external"),
            (n3, SetUp::RegisterFirst, "--cloud-provider=external"),
        ];
        let [mut first, second, third] = thread::scope(|scope| {
            let joins = machines.map(|(host, set_up, added_flag)| {
                scope.spawn(move || {
                    let worker = join(cluster, host, set_up, added_flag);
                    the_kubelet_starts_though_the_agent_cannot(&worker, added_flag);
                    worker
                })
            });
            joins.map(|thread| thread.join().unwrap())
        });
        assert_eq!(cluster.node("n3")["metadata"]["labels"]["example.com/pool"], "spot");
        thread::scope(|scope| {
            scope.spawn(|| a_reset_machine_leaves_for_good(cluster, third));
            the_node_follows_a_changed_address(cluster, &first, &second);
        });
        the_agent_leaves_and_joins_beside_a_kubelet_that_stays(cluster, second);
        an_operators_node_ip_restarts_nothing(&first);
        after_a_boot_without_the_agent_the_node_takes_no_pods(cluster, &mut first);
        a_boot_without_the_api_server_works(cluster, &mut first);
        let said = first.sh("kube-node-agent leave");
        assert_mentions(&said, &["kubectl annotate node n1 kube-node-agent/network-", "20-node-ip.conf"]);
        first.sh("test -s /etc/kubernetes/kubelet.conf");
    });
}
