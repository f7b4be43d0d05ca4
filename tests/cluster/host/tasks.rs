//! The manual's common tasks, step by step, with the real allocator and the real CNI plugins.

use lab::*;

use crate::support::*;

fn start_agents(hosts: [&Host; 2], ranges: &str, flags: &str) -> [Process; 2] {
    hosts.map(|host| host.start_agent(&format!("run --mode standalone --cluster-cidr {ranges} {FOR_PODS} {flags}")))
}

fn stop_agents(agents: [Process; 2]) {
    agents.iter().for_each(|agent| assert_eq!(agent.stop(), 0));
}

fn wait_for_cni_file(host: &Host, text: &str) {
    wait(&format!("{text} in the CNI file"), || host.run(&format!("cat {CNI_FILE}")).stdout.contains(text));
}

#[test]
fn the_mtu_the_range_and_the_families_change_as_the_manual_says() {
    sealed(|| {
        let Rig { cluster, hosts: [n1, n2], .. } = &Rig::new([Near(1), Far(2)]);
        let hosts = [n1, n2];
        let allocate_from = |ranges: &str| {
            cluster.stop_controllers();
            cluster.start_controllers(ranges, "");
        };
        allocate_from("10.244.0.0/16");
        let agents = start_agents(hosts, "10.244.0.0/16", "");
        let (p1, p2) = (n1.cni_pod("p1"), n2.cni_pod("p2"));

        // A narrower MTU, and a wider range.
        let mut restarted = None;
        without_loss(&p1, &[&p2.ip], || {
            stop_agents(agents);
            restarted = Some(start_agents(hosts, "10.244.0.0/15", "--mtu 1300"));
            hosts.iter().for_each(|host| wait_for_cni_file(host, "1300"));
            allocate_from("10.244.0.0/15");
            cluster.add_peer("beyond", &["192.0.2.99"], &["10.245.0.0/24"]);
            wait_route(n1, "10.245.0.0/24", "gateway", "192.0.2.99");
        });
        let mtu = |pod: &Pod| pod.ip_json("link show eth0")[0]["mtu"].clone();
        let recreated = n1.cni_pod("p3");
        assert_eq!([mtu(&p1), mtu(&recreated)], [1450, 1300]);
        recreated.sh("ip link delete eth0");
        cluster.delete("/api/v1/nodes/beyond");

        // Another family.
        let both = "10.244.0.0/15,fd00:244::/48";
        let mut agents = None;
        without_loss(&p1, &[&p2.ip], || {
            stop_agents(restarted.unwrap());
            agents = Some(start_agents(hosts, both, ""));
            allocate_from(both);
            wait("both addresses", || hosts.iter().all(|host| cluster.addresses(&host.name, "InternalIP").len() == 2));
        });
        let register_anew = |host: &Host, old: Pod, name: &str| {
            old.sh("ip link delete eth0");
            cluster.delete(&format!("/api/v1/nodes/{}", host.name));
            wait_for_cni_file(host, "fd00:244:");
            host.cni_pod(name)
        };
        let p4 = register_anew(n1, p1, "p4");
        wait_ping(&p4, &p2.ip);
        let p5 = register_anew(n2, p2, "p5");
        wait_ping(&p4, &p5.ip);
        wait_ping(&p4, &p5.ip6);

        // Another range.
        stop_agents(agents.unwrap());
        for (host, pod) in [(n1, p4), (n2, p5)] {
            pod.sh("ip link delete eth0");
            host.run_agent("cleanup").success();
            cluster.delete(&format!("/api/v1/nodes/{}", host.name));
        }
        allocate_from("172.20.0.0/16");
        let _agents = start_agents(hosts, "172.20.0.0/16", "");
        hosts.iter().for_each(|host| wait_for_cni_file(host, "172.20."));
        wait_ping(&n1.cni_pod("p6"), &n2.cni_pod("p7").ip);
        wait("the old routes to go", || !Value::from(n1.agent_routes()).to_string().contains(":244:"));
        assert!(!Value::from(n1.agent_routes()).to_string().contains("10.244."));
    });
}

#[test]
#[ignore = "needs root"]
fn with_kube_proxy_beside_it_a_load_balancer_reaches_cluster_ips() {
    sealed_as_root(|| {
        let Rig { cluster, hosts: [balancer, near, far], .. } = &Rig::new([Near(1), Near(2), Far(3)]);
        for host in [balancer, near, far] {
            host.sh("echo 1 > /proc/sys/net/ipv4/conf/all/rp_filter");
        }
        let _agents = [join(balancer, V4, ""), join(near, V4, FOR_PODS), join(far, V4, FOR_PODS)];
        let unit = example("docs/tasks.md", "ExecStart=");
        let command = unit.lines().find_map(|line| line.strip_prefix("ExecStart=")).unwrap();
        let command = command
            .replace("/usr/local/bin/kube-proxy", &program("kube-proxy"))
            .replace("/etc/kube-node-agent/kube-proxy.conf", &cluster.kubeconfig("system:kube-proxy", &[]));
        let _proxy = balancer.start("kube-proxy", &format!("{command} {SPARE_THE_MACHINE}"));
        for (host, source) in [(near, balancer.ip.as_str()), (far, "10.244.1.0")] {
            let pod = host.cni_pod(&format!("pod-{}", host.name));
            tell_callers(&pod);
            let (cluster_ip, _) = cluster.add_service(&host.name, &pod.ip, PORT);
            wait_eq("the source of a call to the Service", source, || call(balancer, &cluster_ip, PORT));
        }
    });
}
