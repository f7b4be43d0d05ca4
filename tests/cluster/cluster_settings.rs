//! Edits of the cluster's settings, under workers that have none of their own. `wireguard::vm` edits `encrypt`.

use lab::*;

use crate::support::*;

const CONFIG_MAP: &str = "/api/v1/namespaces/kube-system/configmaps/kube-node-agent";
const REFUSED: &str = "SettingsRefused";

/// The host's agent has no flag and no config file, and finds a kubelet's credentials.
fn start_worker(cluster: &Cluster, host: &Host) -> Process {
    register(cluster, &host.name, both(host));
    write(&format!("{}/etc/kubernetes/kubelet.conf", host.dir), read(&cluster.node_kubeconfig(&host.name)));
    host.start_agent("run")
}

fn prepare(cluster: &Cluster) {
    cluster.init_with_kubeadm_for(RANGES, "");
    // No kubelet keeps the Nodes Ready.
    cluster.stop_controllers();
    cluster.administer("kube-node-agent manifests | kubectl apply -f -");
}

/// Spares the test the agents' own interval.
fn edit(cluster: &Cluster, agents: &[Process], text: &str) {
    cluster.share_settings(text);
    agents.iter().for_each(|agent| agent.signal(Signal::SIGHUP));
}

fn pod_mtu(host: &Host) -> Value {
    host.run(&format!("cat {CNI_FILE}")).json()["plugins"][0]["mtu"].take()
}

#[test]
fn edits_of_the_mtu_the_routing_and_the_range_lose_no_ping() {
    sealed(|| {
        let Rig { network, cluster, hosts: hosts @ [n1, n2, _], .. } = &Rig::bare([Near(1), Near(2), Far(3)]);
        hosts.iter().for_each(|host| drop(host.sh("echo 1 > /proc/sys/net/ipv4/conf/all/rp_filter")));
        prepare(cluster);
        let agents = &hosts.each_ref().map(|host| start_worker(cluster, host));
        let [p1, p2, p3] = &hosts.each_ref().map(|host| host.cni_pod(&format!("p{}", &host.name[1..])));
        let wait_for_path = |ipv4: &str, ipv6: &str| {
            for (host, n) in [(n1, 2), (n2, 1)] {
                wait_route(host, &format!("10.244.{n}.0/24"), "dev", ipv4);
                wait_route(host, &format!("fd00:244:0:{n}::/64"), "dev", ipv6);
            }
        };
        without_loss(p1, &[&p2.ip, &p2.ip6, &p3.ip, &p3.ip6, &network.router.ip], || {
            cluster.administer(&example("docs/configuration.md", "create configmap"));
            wait_within(90, "the new MTU, with no signal", || hosts.iter().all(|host| pod_mtu(host) == 1400));
            assert_eq!(n1.ip_json("link show kube-vxlan4")[0]["mtu"], 1400);

            edit(cluster, agents, "routing: vxlan");
            wait_for_path("kube-vxlan4", "kube-vxlan6");
            edit(cluster, agents, "clusterCIDR: 10.244.0.0/15, FD00:244::/48\r\n");
            wait_for_path("eth0", "eth0");
            for host in hosts {
                wait_eq("the fences", ["10.244.0.0/15", "fd00:244::/48"], || host.fences());
            }
        });
        assert!(agents.iter().all(|agent| agent.is_running() && agent.count_in_log("ERROR") == 0));

        // As at a boot with the API server down.
        cluster.stop_apiserver();
        agents[0].stop();
        n1.sh(&as_after_a_boot());
        let _agent = n1.start_agent("run");
        wait_eq("the stored range", ["10.244.0.0/15", "fd00:244::/48"], || n1.fences());
        wait_route(n1, "10.244.3.0/24", "dev", "kube-vxlan4");

        // With all its state damaged, it must not pass for a host that an earlier release ran without NAT.
        cluster.start_apiserver();
        agents[1].stop();
        n2.sh(&format!("nft flush ruleset; truncate -s 0 {}/*.json", n2.state_dir));
        let agent = n2.start_agent("run");
        wait("NAT", || n2.run("nft list table inet kube-node-agent").ok());

        // Settings of its own that need the cluster's range are no reason to give up while that is lost.
        agent.stop();
        n2.sh(&format!("nft flush ruleset; truncate -s 0 {}/cluster.json", n2.state_dir));
        let settings = "--mode kubelet --kubeconfig /etc/kubernetes/kubelet.conf --masquerade";
        assert!(n2.run_agent(&format!("addresses {settings}")).ok());
        let _agent = n2.start_agent(&format!("run {settings}"));
        wait("NAT with a mode", || n2.run("nft list table inet kube-node-agent").ok());
    })
}

#[test]
fn the_shields_outlast_an_edit_unless_it_ends_their_use() {
    sealed(|| {
        let Rig { network, cluster, hosts: hosts @ [n1, _], .. } = &Rig::bare([Near(1), Far(2)]);
        prepare(cluster);
        let agents = &hosts.each_ref().map(|host| start_worker(cluster, host));
        let pod = n1.cni_pod("p1");
        wait_route(n1, "10.244.2.0/24", "dev", "kube-vxlan4");
        let tables =
            || sh("ip netns exec n1 nft list tables | cut -d ' ' -f 3 | LC_ALL=C sort | xargs").trim().to_owned();
        wait("the shields", || tables().matches("-shield").count() == 3);

        // The agent cannot write its tables again, so all rests on the shields.
        n1.sh("mount --bind /bin/false /usr/sbin/nft");
        wait("each nft that runs to end", || !run("grep -qsx nft /proc/[0-9]*/comm").ok());
        sh("ip netns exec n1 nft flush ruleset");
        edit(cluster, agents, "mtu: 1400");
        wait_eq("the new MTU", 1400, || n1.ip_json("link show kube-vxlan4")[0]["mtu"].take());
        assert_eq!(tables(), "kube-node-agent-peers-shield kube-node-agent-pods-shield kube-node-agent-shield");
        wait_ping(&pod, &network.router.ip);

        n1.sh("umount --lazy /usr/sbin/nft");
        edit(cluster, agents, "masqueradeExcept: [0.0.0.0/0, '::/0']");
        let nat_shield = || n1.sh("nft list table inet kube-node-agent-shield");
        wait("the shield to lose its NAT", || !nat_shield().contains("masquerade"));
        edit(cluster, agents, "masquerade: false");
        let without_nat =
            "kube-node-agent-peers kube-node-agent-peers-shield kube-node-agent-pods kube-node-agent-pods-shield";
        wait_eq("the tables", without_nat, tables);
    })
}

#[test]
fn a_worker_with_no_settings_tunnels_on_a_cloud() {
    sealed(|| {
        let Rig { cluster, hosts: hosts @ [n1, n2], .. } = &Rig::bare([Near(1), Near(2)]);
        prepare(cluster);
        n1.sh(
            "mount -t tmpfs tmpfs /sys/class; mkdir -p /sys/class/dmi/id; echo Hetzner > /sys/class/dmi/id/sys_vendor",
        );
        let agents = &hosts.each_ref().map(|host| start_worker(cluster, host));
        wait_route(n1, "10.244.2.0/24", "dev", "kube-vxlan4");
        wait_route(n2, "10.244.1.0/24", "dev", "kube-vxlan4");
        edit(cluster, agents, "routing: direct");
        wait("the refusal", || warnings(cluster, "n1", REFUSED).contains("routing: direct"));
    })
}

#[test]
fn bad_edits_change_nothing_and_are_named() {
    sealed(|| {
        let Rig { cluster, hosts: hosts @ [n1, n2], .. } = &Rig::bare([Near(1), Far(2)]);
        prepare(cluster);
        cluster.share_settings("mtu: 1400");
        write(&format!("{}/etc/kube-node-agent/config.yaml", n2.dir), "mtu: 1300");
        let agents = &hosts.each_ref().map(|host| start_worker(cluster, host));
        let [p1, p2] = &hosts.each_ref().map(|host| host.cni_pod(&format!("p{}", &host.name[1..])));
        wait("n2 to be named", || warnings(cluster, "n2", "SettingsDiffer").contains("mtu"));
        assert_eq!([pod_mtu(n1), pod_mtu(n2)], [1400, 1300]);
        wait("n1's stand-in pod", || cluster.node("n1")["metadata"]["annotations"].to_string().contains("standIn"));
        let wait_refusal = |fact: &str| wait(fact, || warnings(cluster, "n1", REFUSED).contains(fact));

        without_loss(p1, &[&p2.ip, &p2.ip6], || {
            let (starts, routes) = (agents[0].count_in_log("starting anew"), n1.monitor("route"));
            for (text, fact) in [
                ("mtu: 1350\nrotuing: vxlan", "rotuing"),
                ("mtu: 1350\ncniBinDir: /tmp", "cniBinDir"),
                ("clusterCIDR: 10.245.0.0/16,fd00:244::/48", "10.244.1.0/24"),
                ("mtu: 9000", "9000"),
                ("mtu: 99999999999999999999", "line 1"),
                (&format!("masqueradeExcept: {}", "10.0.0.0/8,".repeat(50_000)), "16 KiB"),
                ("routing: direct", "n2"),
            ] {
                edit(cluster, agents, text);
                wait_refusal(fact);
            }
            assert_eq!(doctor(n1, "").fails("cluster-settings", "n2").matches("kubectl").count(), 1);
            cluster.delete(CONFIG_MAP);
            agents[0].signal(Signal::SIGHUP);
            wait_refusal("deleted");
            assert_eq!((agents[0].count_in_log("starting anew"), pod_mtu(n1)), (starts, json!(1400)));
            // The kernel's own IPv6 autoconfiguration may still be under way.
            assert_eq!(routes.events().iter().find(|event| !event.contains("proto kernel")), None);
        });
        edit(cluster, agents, "mtu: 1400");
        wait_eq("the warning", "", || warnings(cluster, "n1", REFUSED));
        no_node_may_write_them(cluster);
    })
}

fn no_node_may_write_them(cluster: &Cluster) {
    apply_manifests(cluster, &["rbac"]);
    for (user, group) in [
        ("system:node:n1", "system:nodes"),
        ("kube-node-agent:n1", "kube-node-agents"),
        ("system:bootstrap:abcdef", "system:bootstrappers"),
    ] {
        let may = |verb: &str| {
            let asked =
                json!({"verb": verb, "resource": "configmaps", "namespace": "kube-system", "name": "kube-node-agent"});
            let review = json!({"spec": {"user": user, "groups": [group], "resourceAttributes": asked}});
            cluster.create("/apis/authorization.k8s.io/v1/subjectaccessreviews", &review)["status"]["allowed"] == true
        };
        assert_eq!(
            ["get", "create", "update", "patch", "delete"].map(may),
            [true, false, false, false, false],
            "{user}"
        );
    }
}

#[test]
fn an_edit_that_costs_a_host_the_api_server_is_undone() {
    sealed(|| {
        let Rig { network, cluster, hosts: [n1], .. } = &Rig::bare([Near(1)]);
        prepare(cluster);
        // The agent cannot know that its way to the server leads through the wider range.
        sh("ip address add 10.245.0.5/32 dev lan");
        network.router.sh(&format!("ip route add 10.245.0.5 via {API_IP}"));
        n1.sh(&format!(
            "echo 0 | tee /proc/sys/net/ipv4/conf/*/accept_redirects
             nft 'table ip relay {{ chain out {{ type nat hook output priority 0; ip daddr {API_IP} dnat to 10.245.0.5; }}; }}'"
        ));
        let agents = &[start_worker(cluster, n1)];
        wait_condition(cluster, "n1", "NetworkUnavailable", "False");

        edit(cluster, agents, "clusterCIDR: 10.244.0.0/15,fd00:244::/48");
        wait("the wider fence", || n1.fences().contains(&"10.244.0.0/15".to_owned()));
        wait_within(120, "the refusal", || warnings(cluster, "n1", REFUSED).contains("API server"));
        wait_eq("the fences", ["10.244.0.0/16", "fd00:244::/48"], || n1.fences());
    })
}
