//! What an earlier range, boot, set-up or family has left on a host.

use lab::*;

use crate::support::*;

fn flags(ranges: &str, pod_cidrs: &str) -> String {
    format!("run --mode standalone {ranges} --pod-cidr {pod_cidrs} {FOR_PODS}")
}

#[test]
fn a_range_in_which_a_pod_still_runs_is_given_up_to_the_node_that_has_it_now() {
    sealed(|| {
        let Rig { cluster, hosts: [n1, n2], .. } = &Rig::new([Near(1), Far(2)]);
        let agent = n1.start_agent(&flags(DUAL, "10.244.2.0/24,fd00:244:0:2::/64"));
        let stranded = n1.cni_pod("old");
        agent.stop();
        cluster.delete("/api/v1/nodes/n1");

        let agent = join(n1, DUAL, FOR_PODS);
        agent.wait_for_line(&[CNI_FILE, "10.244.1.0/24", "fd00:244:0:1::/64"]);
        let _peer = join(n2, DUAL, FOR_PODS);
        let p2 = n2.cni_pod("p2");
        assert_eq!([&p2.ip, &p2.ip6], [&stranded.ip, &stranded.ip6]);
        let p1 = n1.cni_pod("p1");
        tell_callers(&p2);
        wait_seen_as(&p1, &p2.ip, &p1.ip);
        wait_seen_as(&p1, &p2.ip6, &p1.ip6);

        // Another program's address on another link stays, and so the peer is skipped.
        n1.add_nic("other", &["10.244.3.1/24"]);
        cluster.add_peer("n3", &["192.0.2.13"], &["10.244.3.0/24"]);
        agent.wait_for_log("n3");
        assert_eq!(n1.route("10.244.3.0/24")["dev"], "other");
    })
}

#[test]
fn leases_do_not_outlive_a_boot_and_a_restart_keeps_those_of_running_pods() {
    sealed(|| {
        let Rig { hosts: [n1], .. } = &Rig::new([Near(1)]);
        let flags = flags(DUAL, "10.244.1.0/29,fd00:244:0:1::/125");
        let start_pods = |name: &str, count| Vec::from_iter((0..count).map(|n| n1.cni_pod(&format!("{name}{n}"))));

        for boot in ["first", "second", "third"] {
            let agent = n1.start_agent(&flags);
            let pods = start_pods(boot, 3);
            assert_eq!(leases(n1).len(), 6);
            agent.kill();
            pods.iter().for_each(|pod| drop(pod.sh("ip link del eth0")));
            n1.sh("nft flush ruleset; rm -r /run/kube-node-agent");
        }

        n1.run_agent(&format!("{flags} --once")).success();
        let mut pods = start_pods("before", 3);
        n1.sh("rm -r /run/kube-node-agent");
        n1.run_agent(&format!("{flags} --once")).success();
        pods.extend(start_pods("after", 2));
        let addresses: std::collections::BTreeSet<_> = pods.iter().flat_map(|pod| [&pod.ip, &pod.ip6]).collect();
        assert_eq!(addresses.len(), 10);
        assert_eq!(n1.try_cni_pod("one-too-many", &json!([])).err().unwrap()["code"], 100);
    })
}

#[test]
fn a_family_or_a_directory_that_the_settings_drop_leaves_nothing() {
    sealed(|| {
        let Rig { hosts: [n1, n2], .. } = &Rig::new([Near(1), Far(2)]);
        let (_peer, p2) = &listening_peer(n2);
        let agent = join_for_pods(n1, "--accept-forwarding");
        n1.sh("iptables-nft -P FORWARD DROP; ip6tables-nft -P FORWARD DROP");
        let old = n1.cni_pod("old");
        wait("pods to reach each other", || reach_each_other(&old, p2));
        agent.stop();

        let ipv4_only = format!("run --mode standalone {V4} --masquerade --accept-forwarding");
        let agent = n1.start_agent(&format!("{ipv4_only} --cni-conf-dir /etc/cni/net.d"));
        let everything = format!("ip -6 route show proto 107; ip -br link; nft list ruleset; cat {CNI_FILE}");
        wait("IPv6 to be gone", || ["fd00:244", "kube-vxlan6"].iter().all(|it| !n1.sh(&everything).contains(it)));
        let new = n1.cni_pod("new");
        assert_eq!(new.ip6, "");
        [&old, &new].iter().for_each(|pod| wait_seen_as(pod, &p2.ip, &pod.ip));
        agent.stop();

        n1.run_agent(&format!("{ipv4_only} --once --cni-conf-dir /etc/cni/moved")).success();
        assert_eq!(n1.sh("cd /etc/cni; find . ! -type d"), "./moved/10-kube-node-agent.conflist\n");
        n1.run_agent(&format!("run --once --mode standalone {V4}")).success();
        wait_no_shields(n1);
        let named_ours = n1.sh("nft list ruleset | grep kube-node-agent | sort");
        let expected = "table inet kube-node-agent-peers {\ntable inet kube-node-agent-pods {\n";
        assert_eq!(named_ours, expected, "the pods that still run need theirs, and NAT is no longer wanted");
        n1.sh("rm -r /run/kube-node-agent");
        n1.run_agent(&format!("run --once --mode standalone {V4}")).success();
        assert_eq!(n1.sh("find /etc/cni ! -type d"), "");
    })
}
