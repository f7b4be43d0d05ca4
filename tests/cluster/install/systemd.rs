//! The README's way: one command for the cluster, and `join` with no words on each host.

use lab::*;

use super::*;

/// n1 is set up before kubeadm has run anywhere, and n2 after its `kubeadm join`.
fn workers_become_ready(ranges: &str) {
    let Rig { network, cluster, hosts: hosts @ [n1, n2], .. } = &Rig::bare([Near(1), Far(2)]);
    Worker::unpack_programs();
    let workers @ [early, late] = &hosts.each_ref().map(|host| Worker::boot(cluster, host));
    early.follow(SetUp::Kubeadm);
    early.init_preflight("10.96.0.0/16,fd00:96::/112").success();
    cluster.init_with_kubeadm_for(ranges, "");
    n2.sh("cd /proc/sys/net; echo 1 | tee ipv4/ip_forward ipv6/conf/default/forwarding");
    for_each(workers, Worker::join);
    wait("n1 to ask for the manifests", || early.sh("journalctl -u kube-node-agent").contains("manifests"));
    assert_eq!(n1.agent_routes(), [""; 0]);

    cluster.administer(&example("README.md", "manifests"));
    let revisions = cluster.record("/api/v1/nodes?fieldSelector=metadata.name=n2");
    late.follow(SetUp::Kubeadm);
    // The kubelet may be restarting for its second address by now.
    let version = |node: &Value| node["metadata"]["resourceVersion"].as_str().unwrap().parse::<u64>().unwrap();
    let (at_return, ready) = (version(&cluster.node("n2")), json!([{"type": "Ready", "status": "True"}]));
    wait("n2 to have been Ready when join returned", || {
        let was_ready = |node: &Value| holds(&node["status"]["conditions"], &ready) && version(node) <= at_return;
        revisions.events().iter().any(|event| was_ready(&event["object"]))
    });
    wait_condition(cluster, "n1", "Ready", "True");
    for Worker { host, .. } in workers {
        let expected =
            Vec::from_iter(ranges.split(',').map(|it| if it.contains(':') { &*host.ip6 } else { &*host.ip }));
        wait_eq("the Node's addresses", expected, || cluster.addresses(&host.name, "InternalIP"));
    }
    let [p1, p2] = &start_pods(workers, "pod");
    wait_until_pods_talk([p1, p2]);
    let _proxies = start_kube_proxies(cluster, workers, ranges);
    wait_for_a_service(cluster, p1, p2);
    wait_for_a_service(cluster, p2, p1);
    // The router has no route to pods, so a reply takes NAT.
    wait_ping(p1, if p1.ip.is_empty() { &network.router.ip6 } else { &network.router.ip });
    for worker in workers {
        wait_reason(cluster, &worker.host.name, "ProbesPass");
        worker.sh("kube-node-agent doctor");
        assert_eq!(worker.sh("ls /etc/kube-node-agent /etc/sysctl.d | grep -v : || true").trim(), "");
    }
    without_loss(p1, &addresses(p2), || late.follow(SetUp::Kubeadm));

    // As after the package's removal with no `leave`.
    late.sh("mount --bind /dev/null /usr/bin/kube-node-agent; rm -f /var/lib/kubelet/node-ip.env; systemctl restart kubelet");
}

#[test]
#[ignore = "needs root"]
fn join_makes_workers_before_and_after_kubeadm_in_ipv4() {
    sealed_as_root(|| workers_become_ready("10.244.0.0/16"))
}

#[test]
#[ignore = "needs root"]
fn join_makes_workers_before_and_after_kubeadm_in_ipv6() {
    sealed_as_root(|| workers_become_ready("fd00:244::/48"))
}

#[test]
#[ignore = "needs root"]
fn join_makes_workers_before_and_after_kubeadm_in_both_families() {
    sealed_as_root(|| workers_become_ready(RANGES))
}
