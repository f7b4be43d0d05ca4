use std::rc::Rc;

use super::world::*;
use crate::base::device::Device;
use crate::base::ip::Family;
use crate::config::Routing::{self, Auto};
use crate::netlink::{Event, Link, Object, Route, Verb, Write};
use crate::network::{Availability, Awaited, Impact, Synced};
use crate::peers::{AddressOwner, Announcement, LocalNode, OwnNode, Peer, PeerIndex, tunnel_mac};
use crate::routing::fault::Fault;
use crate::routing::path::{Reason, region};
use crate::routing::reporter::Reporter;
use crate::routing::status::State;
use crate::routing::transport;

#[test]
fn both_ends_of_a_pair_choose_the_same_path() {
    use Routing::{Direct, Vxlan};
    let state = |(address, mode): (&str, Routing), (theirs, their_mode): (&str, Routing)| {
        let other = peer("p", "10.244.2.0/24", theirs, Some(their_mode));
        World::at(address, &format!("routing: {mode:?}").to_lowercase(), vec![other]).verdict("p").state
    };
    for (second, modes, expected) in [
        ("192.0.2.12/24", [Auto, Auto], State::Direct),
        ("192.0.2.12/24", [Auto, Vxlan], State::Tunnel),
        ("192.0.2.12/24", [Direct, Vxlan], State::Direct),
        ("192.0.2.12/32", [Auto, Auto], State::Tunnel),
        ("192.0.2.200/25", [Auto, Auto], State::Tunnel),
        ("192.0.2.12/32", [Direct, Auto], State::Skipped),
        ("198.51.100.13/24", [Auto, Auto], State::Tunnel),
        ("198.51.100.13/24", [Vxlan, Direct], State::Skipped),
    ] {
        let (a, b) = (("192.0.2.11/24", modes[0]), (second, modes[1]));
        assert_eq!([state(a, b), state(b, a)], [expected; 2], "{a:?} and {b:?}");
    }
}

#[test]
fn a_host_may_hold_the_first_address_of_its_own_ipv6_range_only() {
    for (address, cidr, is_fit) in [
        ("fd00:244:0:1::", "fd00:244:0:1::/64", true),
        ("fd00:244:0:1::5", "fd00:244:0:1::/64", false),
        ("fd00:244:0:2::", "fd00:244:0:2::/64", false),
        ("10.244.1.0", "10.244.1.0/24", false),
    ] {
        let mut world = World::new("", Vec::new());
        world.desired.local.addresses = vec![ip(address)];
        assert_eq!(world.view().misplaced(net(cidr)).is_none(), is_fit, "{address}");
    }
}

#[test]
fn peers_go_by_the_kubelets_addresses_where_it_sets_them() {
    let chosen = [ip("192.0.2.11")];
    for (kubelet_addresses, expected, owner) in [
        (None, vec![chosen[0]], AddressOwner::Agent),
        (Some(vec![ip("192.0.2.99")]), vec![ip("192.0.2.99")], AddressOwner::Kubelet),
        (Some(vec![]), vec![], AddressOwner::Kubelet),
    ] {
        let own = OwnNode { kubelet_addresses, ..own_node() };
        let local = LocalNode::decide("n1", own.clone(), &chosen);
        assert_eq!((&local.addresses, local.address_owner, local.own_node()), (&expected, owner, own));
    }
}

#[test]
fn a_claim_that_loses_costs_no_third_node_its_range() {
    let old = peer("old", "10.244.4.0/24", "192.0.2.12/24", None);
    let wide = Peer { created: 1, ..peer("wide", "10.244.4.0/22", "192.0.2.13/24", None) };
    let down = Peer { ready: false, ..peer("down", "10.244.5.0/24", "192.0.2.14/24", None) };
    let world = World::new("", vec![old, wide, down]);
    assert_eq!(["old", "down"].map(|node| world.verdict(node).state), [State::Direct; 2]);
    assert_eq!(world.verdict("wide").reason, Some(Reason::Outranked { net: net("10.244.4.0/24"), node: "old".into() }));
}

#[test]
fn a_range_cannot_take_the_tunnel_mac_of_an_older_one() {
    let (old, crafted) = ("fd00:244:0:2::/64", "fd00:244:0:3::100:0/104");
    assert_eq!(tunnel_mac(net(old)), tunnel_mac(net(crafted)));
    let mut world = World::new("", vec![peer("old", old, "2001:db8::12/64", None)]);
    let touched = world.desired.peers.update(Peer { created: 1, ..peer("new", crafted, "2001:db8::13/64", None) });
    assert!(region(&world.view(), touched[0]).contains(&net(old)));
    assert_eq!(world.verdict("old").reason, None);
    assert_eq!(world.verdict("new").reason, Some(Reason::MacCollision { net: net(old), node: "old".into() }));
}

#[test]
fn a_route_stays_while_this_hosts_address_is_unknown() {
    let mut world = World::at("10.244.0.11/24", "", vec![peer("p", "10.244.2.0/24", "10.244.0.12/24", None)]);
    world.converge();
    assert_eq!(world.verdict("p").state, State::Direct);
    world.desired.local.addresses.clear();
    assert_eq!(world.writes(), []);
}

fn with_newer_announcement(peer: Peer) -> Peer {
    let flaw = Announcement::parse(r#"{"version":2,"routing":"teleport"}"#).unwrap_err();
    Peer { announcement: None, bad_announcement: Some(flaw.to_string().into()), ..peer }
}

#[test]
fn an_announcement_that_cannot_be_read_holds_what_is_installed() {
    for (cidr, address, routing, expected) in [
        ("10.244.2.0/24", "198.51.100.13/24", Auto, State::Held),
        ("fd00:244:0:2::/64", "2001:db8:1::13/64", Auto, State::Held),
        ("10.244.2.0/24", "192.0.2.12/24", Routing::Vxlan, State::Held),
        ("10.244.2.0/24", "192.0.2.12/24", Auto, State::Direct),
    ] {
        let before = peer("p", cidr, address, Some(routing));
        let mut world = World::new("", vec![before.clone()]);
        world.converge();
        world.desired.peers.update(with_newer_announcement(before));
        let verdict = world.verdict("p");
        assert_eq!((world.writes(), verdict.state), (vec![], expected), "{address} {routing:?}");
        assert!(verdict.reason.unwrap().to_string().contains("has version 2"));

        world.desired.peers.remove("p");
        world.converge();
        assert_eq!((world.kernel.routes.at(net(cidr)), world.kernel.fdb.len()), (&[][..], 0));
    }
}

#[test]
fn a_tunnel_is_not_held_to_an_address_that_the_peer_has_left() {
    let mut world = World::new("", vec![peer("p", "10.244.2.0/24", "198.51.100.13/24", Some(Auto))]);
    world.converge();
    world.desired.peers.update(with_newer_announcement(peer("p", "10.244.2.0/24", "198.51.100.99/24", None)));
    world.converge();
    assert_eq!((world.verdict("p").state, world.kernel.fdb.len()), (State::Skipped, 0));
}

#[test]
fn with_nothing_to_hold_an_unreadable_peer_counts_as_one_with_no_agent() {
    for (address, expected) in [("192.0.2.12/24", State::Direct), ("198.51.100.13/24", State::Skipped)] {
        let world = World::new("", vec![with_newer_announcement(peer("p", "10.244.2.0/24", address, None))]);
        assert_eq!(world.verdict("p").state, expected);
    }
}

#[test]
fn an_announcement_may_gain_fields() {
    let text = r#"{"version":1,"routing":"auto","prefixes":["192.0.2.0/24"],"vni":107,"port":8473,"later":{"a":1}}"#;
    assert_eq!(Announcement::parse(text).ok(), peer("p", "10.244.2.0/24", "192.0.2.12/24", Some(Auto)).announcement);
}

#[test]
fn version_1_fixes_the_tunnel_mac() {
    assert_eq!(tunnel_mac(net("10.244.2.0/24")), [0x6a, 0, 10, 244, 2, 0]);
    assert_eq!(tunnel_mac(net("fd00:244:0:2::/64")), [0x6a, 0, 0, 0x44, 0, 0xfd]);
}

#[test]
fn a_stored_pod_cidr_does_not_undo_a_working_tunnel() {
    let device = Device::Vxlan(Family::V4);
    let mut world = World::new("", Vec::new());
    world.desired.local.pod_cidrs = vec![net("10.244.9.0/24")];
    for (synced, writes) in [(Synced::Peers, 0), (Synced::OwnNode, 3)] {
        world.desired.synced = synced;
        assert_eq!(transport::device_writes(&world.view(), device, true).unwrap().len(), writes);
        assert_eq!(transport::ready_link(&world.view(), device), None);
    }
}

#[test]
fn a_tunnel_is_offered_for_adoption_only_once_it_works() {
    for up in [false, true] {
        let mut world = World::new("adoptRoutes: true", Vec::new());
        world.kernel.links.get_mut(&TUNNEL4).unwrap().enabled = up;
        assert_eq!(Reporter::default().report(&world.view(), None).announcement.is_some(), up);
    }
}

#[test]
fn the_network_is_not_available_without_an_address_on_this_host() {
    let mut world = World::new("", Vec::new());
    let availability = |world: &World| Reporter::default().report(&world.view(), None).availability;
    assert_eq!(availability(&world), Availability::Available);
    world.desired.local.addresses = vec![ip("192.0.2.99")];
    assert_eq!(availability(&world), Availability::Pending(Awaited::Address));
}

#[test]
fn a_status_update_that_changes_no_route_touches_nothing() {
    let only = peer("a", "10.244.2.0/24", "192.0.2.12/24", None);
    let mut peers = PeerIndex::new([Rc::new(only.clone())]);
    assert_eq!(peers.update(only.clone()), []);
    assert_eq!(peers.update(Peer { ready: false, ..only.clone() }), []);
    peers.update(peer("rival", "10.244.2.0/23", "192.0.2.13/24", None));
    assert!(peers.update(only).contains(&net("10.244.2.0/24")));
}

#[test]
fn what_is_not_ours_has_no_impact() {
    let mut world = World::new("", Vec::new());
    let via = |destination| Route {
        destination: net(destination),
        protocol: BIRD,
        link: Some(ETH0),
        gateway: Some(ip("192.0.2.1")),
        ..Route::default()
    };
    for object in [
        Object::Link(Link { index: 9, name: "veth1".into(), enabled: true, ..Link::default() }),
        Object::Route(via("203.0.113.0/24")),
        Object::Route(via("10.244.1.7/32")),
    ] {
        for verb in [Verb::Added, Verb::Removed] {
            let impact = world.kernel.note_event(world.desired.scope(), Event::Changed(verb, object.clone()));
            assert_eq!(impact, Impact::None, "{object:?}");
        }
    }
}

#[test]
fn a_peer_that_leaves_takes_only_its_own_entries() {
    let peers =
        [2, 3].map(|n| peer(&format!("p{n}"), &format!("fd00:244:0:{n}::/64"), "2001:db8:1::13/64", Some(Auto)));
    let mut world = World::new("", peers.into());
    world.converge();
    world.desired.peers.remove("p2");
    let writes = world.writes();
    assert!(matches!(writes[..], [Write::DeleteRoute(_), Write::DeleteNeighbour(_), Write::DeleteFdbEntry(_)]));
}

#[test]
fn a_missing_vxlan_module_comes_with_what_to_install() {
    let error = std::io::Error::from_raw_os_error(nix::libc::EOPNOTSUPP).into();
    let fault = Fault::DeviceRefused { device: Device::Vxlan(Family::V4), error };
    assert!(fault.to_string().contains("; install the kernel's vxlan module"));
}

#[test]
fn each_ipv4_range_has_a_metric_of_its_own() {
    for (cidr, address, expected) in [
        ("10.244.2.0/24", "192.0.2.12/24", 0xf402 + 1),
        ("10.244.3.0/24", "198.51.100.13/24", 0xf403 + 1),
        ("10.244.3.64/26", "192.0.2.12/24", 0xd00d + 1),
        ("fd00:244:0:2::/64", "2001:db8::12/64", 1024),
    ] {
        let world = World::new("", vec![peer("p", cidr, address, Some(Auto))]);
        assert_eq!(world.verdict("p").wanted.unwrap().metric, expected, "{cidr}");
    }
}

#[test]
fn only_an_ipv6_route_that_is_wider_than_the_pods_on_a_bridge_has_an_mtu() {
    for (has_pod_bridge, cidr, address, expected) in [
        (true, "fd00:244:0:2::/64", "2001:db8::12/64", Some(1430)),
        (true, "fd00:244:0:2::/64", "2001:db8:1::13/64", None),
        (true, "10.244.2.0/24", "192.0.2.12/24", None),
        (false, "fd00:244:0:2::/64", "2001:db8::12/64", None),
    ] {
        let mut world = World::new("cniConfDir: /etc/cni/net.d", vec![peer("p", cidr, address, Some(Auto))]);
        world.kernel.has_pod_bridge = has_pod_bridge;
        assert_eq!(world.verdict("p").wanted.unwrap().mtu, expected, "{has_pod_bridge} {address}");
    }
}
