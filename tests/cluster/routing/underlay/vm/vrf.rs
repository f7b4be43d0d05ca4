//! The uplink is in a VRF, and the pods are in the main table.

use lab::*;

use super::{Guest, POD_MTU, as_uplink, settings};
use crate::support::*;

/// Without these, replies from inside the VRF do not find the pods.
const WAY_BACK: &str = "ip rule add pref 999 to 10.244.1.0/24 lookup main
                        ip -6 rule add pref 999 to fd00:244:0:1::/64 lookup main";

pub fn the_tunnel_carries_pods_out(guest: &Guest) {
    let Guest { network, cluster, n1, .. } = guest;
    n1.sh(&format!("ip link add red up type vrf table 7; ip link set card1 master red\n{}", as_uplink("card1", "7")));

    // Outside the VRF, as the service runs.
    let agent = n1.start_agent(&format!("run {}", settings(&format!("--accept-forwarding=false {METRICS}"))));
    let complaint = agent.wait_for_line(&["192.0.2.11", "VRF red"]);
    n1.sh(command_in(&complaint));
    let pod = guest.start_pod(POD_MTU);
    guest.wait_pods_talk(&pod);
    guest.assert_devices(2, ["kube-vxlan4", "kube-vxlan6"]);
    assert_eq!(cluster.addresses("n1", "InternalIP"), [n1.ip.as_str(), &n1.ip6]);
    wait_reason(cluster, "n1", "Misrouted");
    n1.sh(WAY_BACK);
    wait_reason(cluster, "n1", "ProbesPass");
    wait("readiness", || n1.run(&format!("exec busybox wget -q -O - http://{METRICS_ADDRESS}/readyz")).ok());
    a_firewall_is_judged_by_the_links_that_it_sees(guest, &pod);
    assert_eq!(agent.stop(), 0);

    // Inside it, with nothing to lead from the main table into the VRF.
    n1.sh(&format!("ip route del {API_IP}; sysctl net.ipv4.tcp_l3mdev_accept=0; ip link del kube-vxlan4"));
    let agent = n1.start("agent-in-vrf", &format!("ip vrf exec red '{}' run {}", agent_binary(), settings("")));
    guest.wait_pods_talk(&pod);

    n1.sh("ip route add default dev red; ip -6 route add default dev red");
    tell_callers(&network.router);
    for (outside, own) in [(&network.router.ip, &n1.ip), (&network.router.ip6, &n1.ip6)] {
        let call = format!("exec nsenter --net=/run/netns/p1 bash -c 'timeout 5 cat < /dev/tcp/{outside}/{PORT}'");
        wait(&format!("p1 to be seen as {own}"), || n1.run(&call).stdout.trim() == own);
    }
    assert_eq!(agent.stop(), 0);

    n1.sh("ip link del red; ip link set card1 down; ip address flush dev card1; ip netns del p1
           ip rule del pref 999; ip -6 rule del pref 999");
    n1.run_agent("cleanup").success();
}

fn a_firewall_is_judged_by_the_links_that_it_sees(guest: &Guest, pod: &(String, String)) {
    let Guest { cluster, n1, pods, .. } = guest;
    let condition = || cluster.condition("n1", "PodNetworkDegraded");
    let drop_tunnel = |hook: &str, test: &str| {
        format!("chain {hook} {{ type filter hook {hook} priority 0; {test} udp dport 8473 drop; }};")
    };
    let load =
        |chains: &str| n1.sh(&format!("nft 'table ip host; delete table ip host; table ip host {{ {chains} }}'"));
    for (hook, test) in [
        ("input", "iifname red"),
        ("output", "oifname red"),
        ("input", "iifname != card1"),
        ("output", "oifname card1"),
    ] {
        load(&drop_tunnel(hook, test));
        assert!(!pods[0].ping(&pod.0), "{test}");
        wait(&format!("{test} to be named"), || {
            condition()["reason"] == "FirewallDropsTunnel"
                && condition()["message"].to_string().contains(&format!("chain {hook} "))
        });
    }
    load(&drop_tunnel("input", "iifname != red"));
    wait_ping(&pods[0], &pod.0);
    wait_reason(cluster, "n1", "ProbesPass");
    n1.sh("nft delete table ip host");
}
