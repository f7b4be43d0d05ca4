//! Bonds, VLANs, VRFs and WireGuard, on a kernel that has them. A boot is slow, so scenarios share one.

mod choice;
mod remade;
mod vrf;
mod wireguard;

use lab::*;

use crate::support::*;

/// What an IPv6 tunnel leaves of Ethernet's.
const POD_MTU: u32 = 1430;
const OWN_RANGES: &str = "--pod-cidr 10.244.1.0/24,fd00:244:0:1::/64";

#[test]
fn bonds_and_vlans_are_chosen_and_may_be_made_anew() {
    with_guest(|guest| {
        choice::each_kind_of_link_has_its_rank(guest.n1);
        remade::pod_traffic_returns_by_itself(guest);
    })
}

#[test]
fn pods_talk_over_wireguard_and_out_of_a_vrf() {
    with_guest(|guest| {
        vrf::the_tunnel_carries_pods_out(guest);
        wireguard::auto_tunnels(guest);
    })
}

/// The guest n1 has cards that lead to a switch, and no address yet. n2 is on that network, and n3 behind the router.
struct Guest<'a> {
    network: &'a Network,
    cluster: &'a Cluster,
    n1: &'a Vm,
    /// On n2 and n3.
    pods: [Pod; 2],
    peer_agents: [Process; 2],
}

/// The machine's kernel may know no VLANs, so the switch is a namespace in the guest. It takes card0's frames with
/// the tag 7, and those of card1 and card2 with none.
const SWITCH: &str = "
    echo 0 > /proc/sys/net/ipv6/conf/default/accept_dad
    ip netns add switch; ip link set eth0 netns switch
    ip netns exec switch sh -c 'echo 1 > /proc/sys/net/ipv6/conf/all/disable_ipv6'
    for n in 0 1 2; do ip link add card$n address 02:00:00:00:02:0$n type veth peer port$n netns switch; done
    ip -n switch -batch - <<END
        link add fabric up type bridge mcast_snooping 0
        link set port0 up
        link add link port0 name port0.7 up master fabric type vlan id 7
        link set port1 up master fabric
        link set port2 up master fabric
        link set eth0 up master fabric
END";

fn with_guest(scenario: impl FnOnce(&Guest)) {
    sealed_for(900, || {
        let rig @ Rig { network, cluster, hosts: [n1], .. } = &Rig::of_guests(Network::new(), Network::vm);
        let peers = [rig.add(Near(2)), rig.add(Far(3))];
        n1.sh(SWITCH);
        // On a busy machine the guest loads them more slowly than the agent lets nft run.
        n1.sh("modprobe --all vxlan nft_chain_nat nft_masq nft_ct");
        let peer_agents = peers.each_ref().map(|host| join_for_pods(host, ""));
        let pods = peers.each_ref().map(|host| host.cni_pod(&format!("p-{}", host.name)));
        scenario(&Guest { network, cluster, n1, pods, peer_agents });
    })
}

fn settings(flags: &str) -> String {
    format!("--mode standalone {DUAL} {OWN_RANGES} {FOR_PODS} --probe-interval 5s {flags}")
}

/// Commands that give a link n1's addresses, and default routes in `table`.
fn as_uplink(link: &str, table: &str) -> String {
    format!(
        "ip link set {link} up
         ip address add 192.0.2.11/24 dev {link}; ip address add 2001:db8::11/64 dev {link}
         ip route add default via 192.0.2.1 dev {link} table {table}
         ip route add default via 2001:db8::1 dev {link} table {table}"
    )
}

impl Guest<'_> {
    /// Starts p1 once the CNI file has this MTU, and returns its addresses.
    fn start_pod(&self, mtu: u32) -> (String, String) {
        let file = format!("grep '\"mtu\": {mtu}' {CNI_FILE}");
        wait(&file, || self.n1.run(&file).ok());
        self.n1.cni_pod("p1")
    }

    /// Pings from the guest's pod p1, with packets that fill its MTU.
    #[track_caller]
    fn wait_for_answers(&self, addresses: &[&str], mtu: u32) {
        for address in addresses {
            let size = mtu - if address.contains(':') { 48 } else { 28 };
            let ping = format!("exec nsenter --net=/run/netns/p1 ping -n -c 1 -W 1 -M do -s {size} {address}");
            wait(&format!("p1 to reach {address}"), || self.n1.run(&ping).ok());
        }
    }

    /// With the pods of both peers, both ways and in both families.
    #[track_caller]
    fn wait_pods_talk(&self, (ip, ip6): &(String, String)) {
        for pod in &self.pods {
            self.wait_for_answers(&[&pod.ip, &pod.ip6], POD_MTU);
            wait_ping(pod, ip);
            wait_ping(pod, ip6);
        }
    }

    #[track_caller]
    fn assert_devices(&self, peer: u8, expected: [&str; 2]) {
        let ranges = [format!("10.244.{peer}.0/24"), format!("fd00:244:0:{peer}::/64")];
        assert_eq!(ranges.map(|range| self.n1.route(&range)["dev"].clone()), expected);
    }

    fn remove_peers(&self) {
        for (agent, node) in self.peer_agents.iter().zip(["n2", "n3"]) {
            agent.stop();
            self.cluster.delete(&format!("/api/v1/nodes/{node}"));
        }
    }
}
