//! The link that holds the Node's address is deleted and made anew, as when a network manager applies its settings.

use lab::*;

use super::{Guest, POD_MTU, as_uplink, settings};
use crate::support::*;

const VLAN: &str = "ip link set card0 up; ip link add link card0 name uplink type vlan id 7";
const BOND: &str = "ip link add uplink type bond mode active-backup
                    for card in card1 card2; do ip link set $card down; ip link set $card master uplink; done";
const VLAN_ON_BOND: &str = "ip link add bond0 type bond mode active-backup
                            ip link set card0 down; ip link set card0 master bond0; ip link set bond0 up
                            ip link add link bond0 name uplink type vlan id 7";
/// Its default route takes over while the uplink is gone, and its address must not.
const OTHER_CARD: &str = "ip link add public up type veth peer beyond; ip link set beyond up
                          ip address add 203.0.113.11/24 dev public; ip route add default via 203.0.113.1 metric 900";

pub fn pod_traffic_returns_by_itself(guest: &Guest) {
    let Guest { cluster, n1, .. } = guest;
    // With the same MAC, so that no neighbour's cache has to expire first.
    let make = |link: &str| {
        n1.sh(&format!("{link}\nip link set uplink address 02:00:00:00:02:11\n{}", as_uplink("uplink", "main")))
    };
    let index = || n1.ip_json("link show uplink")[0]["ifindex"].as_u64().unwrap();
    make(VLAN);
    let agent = n1.start_agent(&format!("run {}", settings("")));
    let pod = guest.start_pod(POD_MTU);
    let all_is_well = || {
        guest.wait_pods_talk(&pod);
        guest.assert_devices(2, ["uplink"; 2]);
        guest.assert_devices(3, ["kube-vxlan4", "kube-vxlan6"]);
        assert_eq!(cluster.addresses("n1", "InternalIP"), [n1.ip.as_str(), &n1.ip6]);
    };
    all_is_well();

    for (doomed, link) in [("uplink", VLAN), ("uplink", BOND), ("uplink", VLAN_ON_BOND), ("bond0", VLAN_ON_BOND)] {
        let before = index();
        n1.sh(&format!("ip link del {doomed}"));
        assert!(!guest.pods[0].ping(&pod.0));
        make(link);
        assert_ne!(index(), before);
        all_is_well();
    }

    // The agent learns of the loss and of the new link at once.
    for link in [BOND, BOND] {
        agent.signal(Signal::SIGSTOP);
        n1.sh("ip link del uplink");
        make(link);
        agent.signal(Signal::SIGCONT);
        all_is_well();
    }

    n1.sh(&format!("{OTHER_CARD}; ip link del uplink"));
    agent.wait_for_line(&["203.0.113.11"]);
    make(BOND);
    all_is_well();
    wait_reason(cluster, "n1", "ProbesPass");
    assert_eq!(cluster.condition("n1", "NetworkUnavailable")["status"], "False");
    assert_eq!(agent.stop(), 0);
}
