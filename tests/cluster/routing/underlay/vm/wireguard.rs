//! Two Nodes share a /24 and a /64 on a WireGuard link that admits only their own addresses.

use lab::*;

use super::{Guest, as_uplink, settings};
use crate::support::*;

/// What an IPv6 tunnel leaves of WireGuard's 1420.
const POD_MTU: u32 = 1350;
const ON_VPN: &str = "--interface wg0";
const IN_N4: &str = "nsenter --net=/run/netns/n4";

/// WireGuard needs the guest's kernel at both ends, so n4 and its pod are namespaces there.
const N4: &str = "
    ip netns add n4; ip link set card2 netns n4; ip netns add p4
    ip -n n4 -batch - <<END
        link set lo up
        link set card2 up
        address add 192.0.2.14/24 dev card2
        link add cni0 up type bridge
        link add pod up master cni0 type veth peer eth0 netns p4
        address add 10.244.4.1/24 dev cni0
        address add fd00:244:0:4::1/64 dev cni0 nodad
END
    ip -n p4 -batch - <<END
        link set eth0 up
        address add 10.244.4.2/24 dev eth0
        address add fd00:244:0:4::2/64 dev eth0 nodad
        route add default via 10.244.4.1
        route add default via fd00:244:0:4::1
END
    nsenter --net=/run/netns/n4 sh -c 'echo 1 | tee /proc/sys/net/ipv4/ip_forward /proc/sys/net/ipv6/conf/all/forwarding'";

fn end_of_link(own: u8, other: u8) -> String {
    format!(
        "ip link add wg0 type wireguard
         wg set wg0 listen-port 51820 private-key /run/key{own} peer $(wg pubkey < /run/key{other}) \
             endpoint 192.0.2.1{other}:51820 allowed-ips 10.9.0.{other}/32,fd09::{other}/128
         ip link set wg0 up; ip address add 10.9.0.{own}/24 dev wg0; ip address add fd09::{own}/64 dev wg0"
    )
}

pub fn auto_tunnels(guest: &Guest) {
    let Guest { cluster, n1, .. } = guest;
    // They are not on the VPN.
    guest.remove_peers();
    n1.sh(&format!("{}\n{N4}", as_uplink("card1", "main")));
    n1.sh(&format!("umask 077; wg genkey > /run/key1; wg genkey > /run/key4\n{}", end_of_link(1, 4)));
    n1.sh(&format!("{IN_N4} sh -e {}", write("n4.sh", end_of_link(4, 1))));

    let flags = format!(
        "--mode standalone {DUAL} --pod-cidr 10.244.4.0/24,fd00:244:0:4::/64 {ON_VPN} --probe-interval 5s \
         --node-name n4 --state-dir /var/lib/n4 --kubeconfig {}",
        cluster.node_kubeconfig("n4")
    );
    let _other = n1.start("n4", &format!("{IN_N4} '{}' run {flags}", agent_binary()));
    // The guest's one processor is too slow for two agents to connect at once.
    wait("n4 to be ready for pods", || cluster.condition("n4", "NetworkUnavailable")["status"] == "False");
    let _agent = n1.start_agent(&format!("run {}", settings(ON_VPN)));
    let pods_talk = || {
        guest.wait_for_answers(&["10.244.4.2", "fd00:244:0:4::2"], POD_MTU);
        guest.assert_devices(4, ["kube-vxlan4", "kube-vxlan6"]);
    };
    guest.start_pod(POD_MTU);
    pods_talk();
    assert_eq!(cluster.addresses("n1", "InternalIP"), ["10.9.0.1", "fd09::1"]);
    wait_reason(cluster, "n4", "ProbesPass");

    // What `auto` spares the pods.
    n1.sh("ip route add 10.244.4.2 via 10.9.0.4");
    assert!(!n1.ping("10.244.4.2"));
    n1.sh("ip route del 10.244.4.2");

    // As `wg-quick down` and `up` do.
    n1.sh(&format!("ip link del wg0\n{}", end_of_link(1, 4)));
    pods_talk();
    wait_reason(cluster, "n1", "ProbesPass");
}
