//! What a host must have for pods: netfilter on the bridge, the CNI plugins, and a pod CIDR with room.

use lab::*;

use crate::support::*;

fn wait_other_reason(cluster: &Cluster, reason: &str) {
    wait(&format!("{reason} to be taken back"), || cluster.condition("n1", DEGRADED)["reason"] != reason);
}

fn services_work_with(mode: &str) {
    let Rig { network, cluster, hosts: [n1, n2], .. } = &Rig::new([Near(1), Far(2)]);
    let (_peer, p2) = &listening_peer(n2);
    let switch_off = "cd /proc/sys/net/bridge; echo 0 | tee bridge-nf-call-iptables bridge-nf-call-ip6tables";
    n1.sh(switch_off);
    let agent = join_for_pods(n1, "");
    let (client, backend) = (n1.cni_pod("client"), n1.cni_pod("backend"));
    tell_callers(&backend);
    let _proxy = n1.start("kube-proxy", &cluster.kube_proxy(mode, RANGES));

    let (near, node_port) = cluster.add_service("near", &backend.ip, PORT);
    let (near6, _) = cluster.add_service("near6", &backend.ip6, PORT);
    let (far, far_port) = cluster.add_service("far", &p2.ip, PORT);
    let (far6, _) = cluster.add_service("far6", &p2.ip6, PORT);
    let all_work = || {
        for (service, source) in [(&near, &client.ip), (&near6, &client.ip6), (&far, &client.ip), (&far6, &client.ip6)]
        {
            wait_seen_as(&client, service, source);
        }
    };
    all_work();
    for (from, address, port) in [
        (&backend, &near, PORT),
        (&backend, &near6, PORT),
        (n1, &far, PORT),
        (n1, &far6, PORT),
        (&client, &n1.ip, node_port),
        (&network.router, &n1.ip, node_port),
        (&network.router, &n1.ip, far_port),
    ] {
        wait(&format!("{} to reach {address} at {port}", from.name), || !call(from, address, port).is_empty());
    }
    doctor(n1, &pod_settings(n1, "")).passes("br-netfilter firewall tunnel-port nat");

    n1.sh(switch_off);
    all_work();
    agent.stop();
    n1.sh(switch_off);
    assert_eq!([call(&client, &near, PORT), call(&client, &near6, PORT)], ["", ""]);
    doctor(n1, &pod_settings(n1, "")).paste("br-netfilter", "bridge-nf-call-ip6tables");
    all_work();
}

#[test]
#[ignore = "needs root"]
fn pods_reach_services_on_their_own_node_with_kube_proxy_on_iptables() {
    sealed_as_root(|| services_work_with("iptables"))
}

#[test]
#[ignore = "needs root"]
fn pods_reach_services_on_their_own_node_with_kube_proxy_on_nftables() {
    sealed_as_root(|| services_work_with("nftables"))
}

/// Puts a script before each real plugin, that knows only these versions.
fn install_plugins_that_know(host: &Host, versions: &[&str]) {
    let script = format!(
        r#"#!/bin/sh
           [ "$CNI_COMMAND" != VERSION ] || exec echo '{}'
           input=$(cat)
           echo "$input" | grep -qE '"cniVersion": ?"({})"' || {{ echo incompatible CNI versions; exit 1; }}
           echo "$input" | {DIR}/real-plugins/${{0##*/}}"#,
        json!({"cniVersion": versions.last(), "supportedVersions": versions}),
        versions.join("|")
    );
    let script = write("plugin.sh", script);
    host.sh(&format!("for name in bridge host-local portmap loopback; do install {script} {CNI_PLUGINS}/$name; done"));
}

#[test]
fn old_plugins_serve_and_missing_ones_or_a_range_with_no_room_are_named() {
    sealed(|| {
        let Rig { network, cluster, hosts: [n1], .. } = &Rig::new([Near(1)]);
        n1.sh(&format!(
            "mkdir {DIR}/real-plugins; mount --bind {CNI_PLUGINS} {DIR}/real-plugins; mount -t tmpfs tmpfs {CNI_PLUGINS}
             mkdir /etc/containerd; echo 'bin_dir = \"{CNI_PLUGINS}\"' > /etc/containerd/config.toml"
        ));
        let settings = format!("--mode standalone {V4} {FOR_PODS}");
        let _agent = n1.start_agent(&format!("run {settings} --reregister"));
        let assign = |cidr: &str| {
            wait("a Node without a pod CIDR", || {
                cluster.node("n1")["spec"].as_object().is_some_and(|it| !it.contains_key("podCIDR"))
            });
            cluster.patch("/api/v1/nodes/n1", &json!({"spec": {"podCIDR": cidr, "podCIDRs": [cidr]}}));
        };

        assign("10.244.1.0/31");
        wait_reason(cluster, "n1", "PodCIDRTooSmall");
        doctor(n1, &settings).fails("pod-cidr", "10.244.1.0/31");
        cluster.delete("/api/v1/nodes/n1");
        assign("10.244.1.0/30");
        wait_reason(cluster, "n1", "CNIPluginsMissing");
        doctor(n1, &settings).passes("pod-cidr").fails("cni-plugins", "bridge, host-local, portmap, loopback");

        install_plugins_that_know(n1, &["0.1.0", "0.2.0"]);
        assert_mentions(&n1.try_cni_pod("refused").err().unwrap(), &["incompatible"]);
        doctor(n1, &settings).fails("cni-plugins", "0.3.1");

        // As release 0.9 does.
        install_plugins_that_know(n1, &["0.1.0", "0.2.0", "0.3.0", "0.3.1", "0.4.0"]);
        wait_ping(&n1.cni_pod("p1"), &network.router.ip);
        doctor(n1, &settings).passes("cni-plugins");
        wait_other_reason(cluster, "CNIPluginsMissing");
    })
}

mod vm {
    use super::*;

    #[test]
    fn a_missing_br_netfilter_is_named_and_the_units_command_loads_it() {
        sealed(|| {
            let Rig { cluster, hosts: [n1], .. } = &Rig::of_guests(Network::new(), Network::vm);
            n1.hide_module("br_netfilter");
            let settings = format!("--mode standalone {V4} --pod-cidr 10.244.1.0/24 {FOR_PODS}");
            let _agent = n1.start_agent(&format!("run {settings}"));
            wait_reason(cluster, "n1", "BridgeNetfilterOff");
            assert_mentions(&cluster.condition("n1", DEGRADED)["message"].to_string(), &["modprobe br_netfilter"]);

            let _proxy = n1.start("kube-proxy", &cluster.kube_proxy("nftables", "10.244.0.0/16"));
            n1.cni_pod("client");
            let (backend, _) = n1.cni_pod("backend");
            let _server = n1.start("server", &format!("ip netns exec backend busybox nc -ll -p {PORT} -e echo served"));
            let (service, _) = cluster.add_service("near", &backend, PORT);
            let answers = |from: &str| n1.run(&format!("{from} busybox nc -w 2 {service} {PORT}")).stdout == "served\n";
            wait("the host to reach the Service", || answers(""));
            assert!(!answers("ip netns exec client"));

            let checks = n1.run_agent(&format!("doctor -o json {settings}")).stdout.parse::<Value>().unwrap();
            let check =
                checks["checks"].as_array().unwrap().iter().find(|check| check["name"] == "br-netfilter").unwrap();
            assert_eq!(check["status"], "fail", "{check}");
            let refused = n1.run_agent(&format!("load-modules {settings}"));
            assert!(refused.code == 1 && refused.stderr.contains("br_netfilter"), "{refused:?}");

            n1.restore_module("br_netfilter");
            n1.run_agent(&format!("load-modules --mode routes-only {V4}")).success();
            n1.sh("test ! -e /sys/module/br_netfilter");
            n1.run_agent(&format!("load-modules {settings}")).success();
            wait("a pod to reach the Service", || answers("ip netns exec client"));
            wait_other_reason(cluster, "BridgeNetfilterOff");
        })
    }
}
