//! The manual's steps to a second range, on a running kubeadm cluster whose range is full.

use super::*;

const OLD: &str = "10.244.0.0/23,fd00:244::/63";
const FIREWALL: &str = "nft 'table inet filter {
    chain forward { type filter hook forward priority 0; policy drop; }
    chain input { type filter hook input priority 0; udp dport 8473 drop; }; }'";

fn start_kube_proxy(cluster: &Cluster, worker: &Worker) -> Process {
    let config = cluster.get("/api/v1/namespaces/kube-system/configmaps/kube-proxy")["data"]["config.conf"].take();
    let mode = config.as_str().unwrap().lines().find_map(|line| line.strip_prefix("detectLocalMode: ")).unwrap();
    worker.host.start("kube-proxy", &format!("{} --detect-local-mode={mode}", cluster.kube_proxy("nftables", OLD)))
}

fn start_pod(worker: &Worker) -> Pod {
    let name = format!("pod-{}", worker.host.name);
    worker.runtime.create_pod(&worker.runtime.manifest(&name, &json!([])));
    let pod = worker.runtime.enter_pod(&name);
    tell_callers(&pod);
    pod
}

/// The lab has no image for its static pod, and runs the program beside the API server.
fn wait_for_the_controller_manager(cluster: &Cluster, flag: &str) {
    let pod = || cluster.get("/api/v1/namespaces/kube-system/pods/kube-controller-manager-n1");
    wait(flag, || pod()["spec"]["containers"][0]["command"].to_string().contains(flag));
}

#[test]
#[ignore = "needs root"]
fn a_full_cluster_gains_a_second_range_and_loses_no_ping() {
    sealed_as_root(|| {
        let Rig { network, cluster, hosts, .. } = &Rig::bare([Near(1), Far(2), Far(3)]);
        cluster.init_with_kubeadm_for(OLD, "");
        cluster.kubeadm_phase("addon kube-proxy");
        cluster.administer(&example("README.md", "manifests"));
        Worker::unpack_programs();
        let workers @ [n1, n2, n3] = &for_each(hosts, |host| Worker::boot(cluster, host))[..] else { unreachable!() };
        let join = |worker: &Worker| {
            worker.host.sh(FIREWALL);
            worker.follow(SetUp::Kubeadm);
            worker.join();
        };
        for_each(&workers[..2], join);
        let [p1, p2] = &for_each(&workers[..2], start_pod)[..] else { unreachable!() };
        let mut proxies = vec![start_kube_proxy(cluster, n1), start_kube_proxy(cluster, n2)];
        n1.sh(&format!("cp {DIR}/cluster/ca.key /etc/kubernetes/pki"));
        n1.sh(&format!("kubeadm init phase control-plane controller-manager --config {DIR}/cluster/kubeadm.yaml"));
        wait_for_the_controller_manager(cluster, "--allocate-node-cidrs=true");
        join(n3);
        wait_event(cluster, "n3", "CIDRNotAvailable", &[]);

        without_loss(p1, &[&p2.ip, &p2.ip6, &network.router.ip], || {
            run_the_service(cluster, n1);
            cluster.administer(&example(MANUAL, "detectLocalMode"));
            proxies.clear();
            proxies.extend(workers.iter().map(|worker| start_kube_proxy(cluster, worker)));
            cluster.share_settings(&example(MANUAL, "podRanges").replace("10.244.0.0/16,fd00:244::/48", OLD));
            wait_warning(cluster, &["kube-controller-manager-n1", "podSubnet"]);

            n1.sh(&example(MANUAL, "--allocate-node-cidrs=false"));
            wait_for_the_controller_manager(cluster, "--allocate-node-cidrs=false");
            cluster.stop_controllers();
            cluster.start_controllers("", &format!("--allocate-node-cidrs=false --cluster-cidr={OLD}"));
            assert_eq!(pod_cidrs(cluster, "n3"), [""; 0]);
            cluster.administer(&example(MANUAL, "podSubnet"));
            workers.iter().for_each(|worker| drop(worker.sh("systemctl kill --signal HUP kube-node-agent")));
            assert_eq!(wait_for_pod_cidrs(cluster, "n3"), ["10.99.0.0/24", "fd00:99::/64"]);
            wait_condition(cluster, "n3", "Ready", "True");
        });

        // n1 is behind the tunnel, and n2 on the same link. No pod's address is translated on the way.
        let p3 = &start_pod(n3);
        for (from, to) in [(p3, p1), (p1, p3), (p3, p2), (p2, p3)] {
            for (target, source) in both(to).into_iter().zip(both(from)) {
                wait_seen_as(from, target, source);
                let name = format!("{}-{}-{}", from.name, to.name, target.contains(':'));
                wait_seen_as(from, &cluster.add_service(&name, target, PORT).0, source);
            }
        }
        tell_callers(&network.router);
        wait_seen_as(p3, "198.51.100.1", &n3.host.ip);
        wait_seen_as(p3, "2001:db8:1::1", &n3.host.ip6);
        for worker in workers {
            assert_eq!(worker.host.fences(), ["10.99.0.0/16", "10.244.0.0/23", "fd00:99::/48", "fd00:244::/63"]);
            wait_reason(cluster, &worker.host.name, "ProbesPass");
        }
        n3.sh("kube-node-agent doctor");
        wait_eq("the controller's warnings", "[]", || controller_warnings(cluster));
    })
}

/// The lab's control plane is not on this host, so kubeadm is given its address.
fn run_the_service(cluster: &Cluster, worker: &Worker) {
    cluster.administer(&example(MANUAL, "manifests controller"));
    let config = format!("--config {DIR}/cluster/kubeadm.yaml --client-name");
    worker.sh(&example(MANUAL, "kubeadm kubeconfig user").replace("--client-name", &config));
    wait("a leader", || cluster.get(LEASE)["spec"]["holderIdentity"].is_string());

    worker.sh("systemd-analyze security --offline=true --threshold=11 kube-node-agent-controller.service");
    let process = worker.sh("cat /proc/$(systemctl show -P MainPID kube-node-agent-controller)/status");
    assert_mentions(&process, &["CapBnd:\t0000000000000000", "NoNewPrivs:\t1", "Seccomp:\t2"]);
    assert!(!process.contains("Uid:\t0"), "{process}");
}
