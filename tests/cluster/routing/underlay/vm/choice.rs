//! The choice of an address among links of each kind. Each case has a namespace of its own.

use lab::*;

use crate::support::*;

/// Two cards with carrier, and shorthands. `with LINK ADDRESS` also brings the link up.
const PRELUDE: &str = "
    ip link add eth0 type veth peer eth1; ip link set lo up
    with() { ip link set $1 up; ip address add $2 dev $1; }
    bond() { ip link add bond0 type bond mode active-backup; ip link set eth0 master bond0; ip link set bond0 up; }
    vlan() { ip link set $1 up; ip link add link $1 name $1.7 type vlan id 7; }
    vrf() { ip link add red up type vrf table 7; ip link set $1 master red; }
    dummy() { ip link add dummy0 type dummy; }
    wireguard() { ip link add wg0 type wireguard; }
    ip link set eth1 up";

struct Case {
    /// Gives 192.0.2.11 to the winner, and 198.51.100.7 to the loser.
    links: &'static str,
    /// A command that runs the agent.
    wrapper: &'static str,
    winner: &'static str,
    why_it_won: &'static str,
    why_the_other_lost: &'static str,
}

const BY_ROUTE: Case =
    Case { links: "", wrapper: "", winner: "", why_it_won: "API server", why_the_other_lost: "usable" };
const WITH_NO_ROUTE: Case = Case { why_it_won: "provisional", ..BY_ROUTE };

const CASES: [Case; 10] = [
    // A port keeps the address that it had before it joined.
    Case {
        links: "bond; with eth0 198.51.100.7/24; with bond0 192.0.2.11/24",
        winner: "bond0",
        why_the_other_lost: "port",
        ..BY_ROUTE
    },
    Case {
        links: "vlan eth0; with eth0 198.51.100.7/24; with eth0.7 192.0.2.11/24; ip route add default via 198.51.100.1",
        winner: "eth0.7",
        ..BY_ROUTE
    },
    Case {
        links: "bond; vlan bond0; with bond0 198.51.100.7/24; with bond0.7 192.0.2.11/24",
        winner: "bond0.7",
        ..BY_ROUTE
    },
    // A management VRF, with a default route of its own.
    Case {
        links: "vrf eth1; with eth1 198.51.100.7/24; ip route add default via 198.51.100.1 vrf red
                with eth0 192.0.2.11/32",
        winner: "eth0",
        why_the_other_lost: "VRF",
        ..WITH_NO_ROUTE
    },
    Case {
        links: "vrf eth0; with eth0 192.0.2.11/24; with eth1 198.51.100.7/24; ip route add default via 198.51.100.1",
        wrapper: "ip vrf exec red",
        winner: "eth0",
        why_the_other_lost: "VRF",
        ..BY_ROUTE
    },
    Case {
        links: "dummy; with dummy0 198.51.100.7/32; vlan eth0; with eth0.7 192.0.2.11/32",
        winner: "eth0.7",
        why_the_other_lost: "dummy",
        ..WITH_NO_ROUTE
    },
    // As with BGP to the host.
    Case {
        links: "dummy; with dummy0 192.0.2.11/32; with eth0 198.51.100.7/24
                ip route add default via 198.51.100.1 src 192.0.2.11",
        winner: "dummy0",
        ..BY_ROUTE
    },
    Case {
        links: "wireguard; with wg0 192.0.2.11/24; with eth0 198.51.100.7/24; ip route add default via 198.51.100.1",
        winner: "wg0",
        ..BY_ROUTE
    },
    // wg-quick takes all traffic but the local network's.
    Case {
        links: "wireguard; with wg0 198.51.100.7/32; with eth0 192.0.2.11/24; ip route add default dev wg0 table 51820
                ip rule add not fwmark 51820 lookup 51820; ip rule add lookup main suppress_prefixlength 0",
        winner: "eth0",
        why_the_other_lost: "VPN",
        ..BY_ROUTE
    },
    Case {
        links: "wireguard; with wg0 198.51.100.7/24; bond; with bond0 192.0.2.11/32",
        winner: "bond0",
        why_the_other_lost: "VPN",
        ..WITH_NO_ROUTE
    },
];

/// The guest's kubeconfig names the API server at 192.0.2.2, which no case can reach.
pub fn each_kind_of_link_has_its_rank(vm: &Vm) {
    for Case { links, wrapper, winner, why_it_won, why_the_other_lost } in CASES {
        let script = format!("{PRELUDE}\n{links}\nexec {wrapper} '{}' addresses -o json", agent_binary());
        let report = vm.run(&format!("exec unshare --net sh -e {}", write("case.sh", script))).json();
        let candidates = report["candidates"].as_array().unwrap();
        let [won, lost] = ["192.0.2.11", "198.51.100.7"]
            .map(|address| candidates.iter().find(|candidate| candidate["address"] == address).unwrap());
        assert_eq!(json!([won["chosen"], won["interface"], lost["chosen"]]), json!([true, winner, false]), "{links}");
        assert_mentions(&won.to_string(), &[why_it_won]);
        assert_mentions(&lost.to_string(), &[why_the_other_lost]);
    }
}
