use std::collections::BTreeSet;
use std::net::IpAddr;
use std::rc::Rc;

use ipnet::IpNet;
use proptest::prelude::*;

use super::kernel::{Impact, Kernel, Scope};
use super::path::{Path, paths};
use super::peer::{Announcement, Peer};
use super::plan::{EVERYWHERE, plan, region};
use super::report::{Availability, Reporter};
use super::roster::Roster;
use super::stored::LastKnown;
use super::tunnel;
use super::view::View;
use crate::base::ip::Family;
use crate::config::tests::{parse, seeded};
use crate::config::{NetworkConfig, Routing};
use crate::netlink::{Address, Event, Link, OUR_PROTOCOL, Object, Route, Verb, Vxlan, Write};

const ETH0: u32 = 2;
const TUNNEL: u32 = 3;
const FLANNEL: u32 = 4;
const BIRD: u8 = 12;

fn net(text: &str) -> IpNet {
    text.parse().unwrap()
}

fn ip(text: &str) -> IpAddr {
    text.parse().unwrap()
}

/// A host with 10.244.1.0/24, whose tunnel is up.
struct World {
    config: NetworkConfig,
    roster: Roster,
    kernel: Kernel,
    confirmed: bool,
    complete: bool,
}

impl World {
    fn new(settings: &str, address: &str, peers: Vec<Peer>) -> World {
        let config = parse(&format!("clusterCIDR: 10.244.0.0/16\n{settings}")).unwrap().network.unwrap();
        let (address, own) = (net(address), net("10.244.1.0/24"));
        let link = |index, name: &str, kind: &str| Link {
            index,
            name: name.into(),
            kind: kind.into(),
            enabled: true,
            carrier: true,
            mtu: 1500,
            ..Link::default()
        };
        let vxlan = Some(Vxlan { vni: 107, port: 8473, local: Some(address.addr()), ..Vxlan::default() });
        let device = Link { mtu: 1450, mac: Some(tunnel::mac(own)), vxlan, ..link(TUNNEL, "kube-vxlan4", "vxlan") };
        let links =
            [link(ETH0, "eth0", ""), device, link(FLANNEL, "flannel.1", "vxlan")].map(|link| (link.index, link));
        let held = [(ETH0, address), (TUNNEL, net("10.244.1.0/32"))].map(|(link, net)| Address {
            link,
            net,
            has_prefix_route: true,
            ..Address::default()
        });
        let scope = Scope {
            cluster_cidrs: config.cluster_cidrs.clone(),
            pod_cidrs: vec![own],
            addresses: vec![address.addr()],
        };
        let mut kernel = Kernel::new(scope, links.into(), held.into());
        kernel.record(Write::AddRoute(Route {
            destination: address.trunc(),
            protocol: 2,
            link: Some(ETH0),
            ..Route::default()
        }));
        World { config, roster: Roster::new(peers.into_iter().map(Rc::new)), kernel, confirmed: true, complete: true }
    }

    fn view(&self) -> View<'_> {
        View {
            config: &self.config,
            roster: &self.roster,
            kernel: &self.kernel,
            server: &[],
            has_node: true,
            confirmed: self.confirmed,
            complete: self.complete,
        }
    }

    fn writes(&self, region: IpNet) -> Vec<Write> {
        plan(&self.view(), region).writes.into_iter().map(|(_, write)| write).collect()
    }

    fn converge(&mut self, region: IpNet) -> Vec<Write> {
        let writes = self.writes(region);
        writes.iter().for_each(|write| self.kernel.record(*write));
        writes
    }

    fn foreign_routes(&self) -> Vec<Route> {
        self.kernel.routes.values().filter(|route| !route.is_ours()).copied().collect()
    }

    fn path(&self) -> &'static str {
        match paths(&self.view(), EVERYWHERE[0])[0].2 {
            Path::Direct { .. } => "direct",
            Path::Tunnel { .. } => "tunnel",
            Path::Hold(_) | Path::OffLink(_) | Path::Skip(_) => "none",
        }
    }
}

fn peer(name: &str, cidr: IpNet, address: &str, routing: Option<Routing>) -> Peer {
    Peer {
        name: name.into(),
        ready: true,
        created: 0,
        pod_cidrs: [cidr].into(),
        addresses: [net(address).addr()].into(),
        announcement: routing.map(|routing| Announcement::new(routing, vec![net(address).trunc()], 107, 8473)),
        bad_address: None,
        bad_announcement: None,
    }
}

#[test]
fn both_ends_of_a_pair_choose_the_same_path() {
    use Routing::{Auto, Direct, Vxlan};
    let path = |(address, mode): (&str, Routing), (theirs, their_mode): (&str, Routing)| {
        let other = peer("p", net("10.244.2.0/24"), theirs, Some(their_mode));
        World::new(&format!("routing: {mode:?}").to_lowercase(), address, vec![other]).path()
    };
    for (second, modes, expected) in [
        ("192.0.2.12/24", [Auto, Auto], "direct"),
        ("192.0.2.12/24", [Auto, Vxlan], "tunnel"),
        ("192.0.2.12/24", [Direct, Vxlan], "direct"),
        ("192.0.2.12/32", [Auto, Auto], "tunnel"),
        ("192.0.2.200/25", [Auto, Auto], "tunnel"),
        ("192.0.2.12/32", [Direct, Auto], "none"),
        ("198.51.100.13/24", [Auto, Auto], "tunnel"),
        ("198.51.100.13/24", [Vxlan, Direct], "none"),
    ] {
        let (a, b) = (("192.0.2.11/24", modes[0]), (second, modes[1]));
        assert_eq!([path(a, b), path(b, a)], [expected; 2], "{a:?} and {b:?}");
    }
}

#[test]
fn a_claim_that_loses_costs_no_third_node_its_range() {
    let old = peer("old", net("10.244.4.0/24"), "192.0.2.12/24", None);
    let wide = Peer { created: 1, ..peer("wide", net("10.244.4.0/22"), "192.0.2.13/24", None) };
    let down = Peer { ready: false, ..peer("down", net("10.244.5.0/24"), "192.0.2.14/24", None) };
    let world = World::new("", "192.0.2.11/24", vec![old, wide, down]);
    let routed =
        paths(&world.view(), EVERYWHERE[0]).into_iter().filter(|(.., path)| matches!(path, Path::Direct { .. }));
    assert_eq!(Vec::from_iter(routed.map(|(_, peer, _)| &*peer.name)), ["old", "down"]);
}

#[test]
fn a_range_cannot_take_the_tunnel_mac_of_an_older_one() {
    let (old, crafted) = (net("fd00:244:0:2::/64"), net("fd00:244:0:3::100:0/104"));
    assert_eq!(tunnel::mac(old), tunnel::mac(crafted));
    let mut world = World::new("", "192.0.2.11/24", vec![peer("old", old, "2001:db8::12/64", None)]);
    world.config.cluster_cidrs.push(net("fd00:244::/48"));
    let touched = world.roster.update(Peer { created: 1, ..peer("new", crafted, "2001:db8::13/64", None) });
    assert!(touched.contains(&old));
    let loses = |cidr| matches!(&paths(&world.view(), cidr)[0].2, Path::Skip(why) if why.contains("tunnel MAC"));
    assert_eq!([loses(old), loses(crafted)], [false, true]);
}

#[test]
fn a_route_stays_while_this_hosts_address_is_unknown() {
    let mut world = World::new("", "10.244.0.11/24", vec![peer("p", net("10.244.2.0/24"), "10.244.0.12/24", None)]);
    assert_eq!(world.converge(EVERYWHERE[0]).len(), 2);
    world.kernel.scope.addresses.clear();
    assert_eq!(world.writes(EVERYWHERE[0]), []);
}

#[test]
fn a_stored_pod_cidr_does_not_undo_a_working_tunnel() {
    let mut world = World::new("", "192.0.2.11/24", Vec::new());
    world.kernel.scope.pod_cidrs = vec![net("10.244.9.0/24")];
    for (confirmed, writes) in [(false, 0), (true, 3)] {
        world.confirmed = confirmed;
        assert_eq!(tunnel::plan(&world.view(), Family::V4, true).unwrap().len(), writes);
        assert!(tunnel::ready(&world.view(), Family::V4).is_none());
    }
}

#[test]
fn a_tunnel_is_offered_for_adoption_only_once_it_works() {
    for (up, announces) in [(false, false), (true, true)] {
        let mut world = World::new("adoptRoutes: true", "192.0.2.11/24", Vec::new());
        world.kernel.links.get_mut(&TUNNEL).unwrap().enabled = up;
        assert_eq!(Reporter::default().report(&world.view(), None).announcement.is_some(), announces);
    }
}

#[test]
fn the_network_is_not_available_without_an_address_on_this_host() {
    let mut world = World::new("", "192.0.2.11/24", Vec::new());
    assert_eq!(Reporter::default().report(&world.view(), None).availability, Availability::Available);
    world.kernel.scope.addresses = vec![ip("192.0.2.99")];
    assert!(matches!(Reporter::default().report(&world.view(), None).availability, Availability::Pending(_)));
}

#[test]
fn a_status_update_that_changes_no_route_touches_nothing() {
    let only = peer("a", net("10.244.2.0/24"), "192.0.2.12/24", None);
    let mut roster = Roster::new([Rc::new(only.clone())]);
    assert_eq!(roster.update(only.clone()), []);
    assert_eq!(roster.update(Peer { ready: false, ..only.clone() }), []);
    roster.update(peer("rival", net("10.244.2.0/23"), "192.0.2.13/24", None));
    assert!(roster.update(only).contains(&net("10.244.2.0/24")));
}

#[test]
fn what_is_not_ours_has_no_impact() {
    let mut world = World::new("", "192.0.2.11/24", Vec::new());
    let veth = Link { index: 9, name: "veth1".into(), enabled: true, ..Link::default() };
    let via = |destination| Route {
        destination: net(destination),
        protocol: BIRD,
        link: Some(ETH0),
        gateway: Some(ip("192.0.2.1")),
        ..Route::default()
    };
    for object in [
        Object::Link(veth),
        Object::Address(Address { link: ETH0, net: net("192.0.2.5/32"), ..Address::default() }),
        Object::Route(via("203.0.113.0/24")),
        Object::Route(via("10.244.1.7/32")),
    ] {
        for verb in [Verb::Added, Verb::Removed] {
            assert_eq!(world.kernel.absorb(Event::Changed(verb, object.clone())), Impact::None, "{object:?}");
        }
    }
}

#[test]
fn a_missing_vxlan_module_comes_with_what_to_install() {
    let unsupported = std::io::Error::from_raw_os_error(nix::libc::EOPNOTSUPP).into();
    assert!(tunnel::remedy(&unsupported).contains("install the kernel's vxlan module"));
}

#[test]
fn the_first_stored_formats_still_read() {
    let announced = r#"{"version":1,"routing":"auto","prefixes":["192.0.2.0/24"],"vni":107,"port":8473}"#;
    let stored = format!(
        r#"{{"version":1,"node":"n1","podCIDRs":["10.244.1.0/24"],"kubeletAddresses":null,"peers":[{{"name":"p","ready":true,
            "created":0,"podCIDRs":["10.244.2.0/24"],"addresses":["192.0.2.12"],"announcement":{announced}}}]}}"#
    );
    let expected = peer("p", net("10.244.2.0/24"), "192.0.2.12/24", Some(Routing::Auto));
    assert_eq!(*serde_json::from_str::<LastKnown>(&stored).unwrap().peers[0], expected);
    assert_eq!(Announcement::parse(announced).unwrap().to_text(), announced);
    assert_eq!(tunnel::mac(net("10.244.2.0/24")), [0x6a, 0, 10, 244, 2, 0]);
    assert_eq!(tunnel::mac(net("fd00:244:0:2::/64")), [0x6a, 0, 0, 0x44, 0, 0xfd]);
}

/// Few enough ranges that they often collide and nest.
fn any_cidr() -> impl Strategy<Value = IpNet> {
    let inside = (0u8..12, prop::sample::select(&[24u8, 24, 24, 23, 22, 16]));
    prop_oneof![9 => inside.prop_map(|(n, length)| net(&format!("10.244.{n}.0/{length}")).trunc()), 1 => Just(EVERYWHERE[0])]
}

fn any_peer() -> impl Strategy<Value = Peer> {
    let address = prop::sample::select(&[
        "192.0.2.12/24",
        "192.0.2.13/32",
        "198.51.100.13/24",
        "198.51.100.14/24",
        "10.244.3.9/24",
    ]);
    let routing = prop::option::of(prop::sample::select(&[Routing::Auto, Routing::Vxlan, Routing::Direct]));
    (0..8, any_cidr(), address, routing, any::<bool>(), 0i64..3).prop_map(
        |(n, cidr, address, routing, ready, created)| Peer {
            ready,
            created,
            ..peer(&format!("p{n}"), cidr, address, routing)
        },
    )
}

fn any_world() -> impl Strategy<Value = World> {
    let route = (
        any_cidr(),
        prop::sample::select(&[OUR_PROTOCOL, BIRD]),
        0u32..2,
        prop::sample::select(&[ETH0, FLANNEL]),
        12u8..14,
    );
    let route = route.prop_map(|(destination, protocol, metric, link, host)| Route {
        destination,
        protocol,
        metric,
        link: Some(link),
        gateway: Some([192, 0, 2, host].into()),
        ..Route::default()
    });
    (any::<bool>(), prop::collection::vec(any_peer(), 0..8), prop::collection::vec(route, 0..8)).prop_map(
        |(adopt, peers, routes)| {
            let mut world = World::new(&format!("adoptRoutes: {adopt}"), "192.0.2.11/24", Vec::new());
            peers.into_iter().for_each(|peer| drop(world.roster.update(peer)));
            routes.into_iter().for_each(|route| world.kernel.record(Write::AddRoute(route)));
            world
        },
    )
}

impl std::fmt::Debug for World {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "{:?} {:?} {:?}", self.config, Vec::from_iter(self.roster.peers()), self.kernel.routes)
    }
}

proptest! {
    #![proptest_config(seeded(1000))]

    #[test]
    fn planning_again_after_a_plan_gives_no_change(mut world in any_world(), complete: bool) {
        world.complete = complete;
        world.converge(EVERYWHERE[0]);
        prop_assert_eq!(world.writes(EVERYWHERE[0]), []);
    }

    #[test]
    fn no_plan_touches_a_foreign_route_unless_adoption_is_on(mut world in any_world()) {
        let before = world.foreign_routes();
        world.converge(EVERYWHERE[0]);
        let after = world.foreign_routes();
        for gone in before.iter().filter(|route| !after.contains(route)) {
            prop_assert!(world.config.adopt_routes);
            prop_assert!(world.kernel.routes.at(gone.destination).iter().any(Route::is_ours), "nothing took the place of {gone:?}");
        }
    }

    #[test]
    fn an_incomplete_list_only_adds(mut world in any_world()) {
        world.complete = false;
        let adds = |write: &Write| matches!(write, Write::AddRoute(_) | Write::SetNeighbour(_) | Write::SetForward(_));
        prop_assert!(world.writes(EVERYWHERE[0]).iter().all(adds));
    }

    #[test]
    fn routed_ranges_never_overlap_or_leave_the_cluster(mut world in any_world()) {
        world.converge(EVERYWHERE[0]);
        let ours: Vec<IpNet> = world.kernel.routes.values().filter(|route| route.is_ours()).map(|route| route.destination).collect();
        prop_assert!(ours.iter().all(|cidr| net("10.244.0.0/16").contains(cidr)));
        prop_assert!(ours.windows(2).all(|pair| !crate::base::ip::overlap(pair[0], pair[1])), "{ours:?}");
    }

    #[test]
    fn planning_only_what_a_change_touched_is_enough(
        mut world in any_world(),
        changes in prop::collection::vec(prop::collection::vec((any_peer(), any::<bool>()), 1..3), 1..6),
    ) {
        world.converge(EVERYWHERE[0]);
        for batch in changes {
            let mut touched = Vec::new();
            for (peer, leaves) in batch {
                touched.extend(if leaves { world.roster.remove(&peer.name) } else { world.roster.update(peer) });
            }
            for region in touched.into_iter().map(|net| region(&world.view(), net)).collect::<BTreeSet<_>>() {
                world.converge(region);
            }
            prop_assert_eq!(world.writes(EVERYWHERE[0]), []);
        }
    }

    #[test]
    fn any_annotation_is_read_or_explained_briefly(text in r#"\{("version":[0-9]{1,12},)?("routing":"[a-z]{3,6}",)?\PC{0,60}\}"#) {
        prop_assert!(Announcement::parse(&text).is_err_and(|why| why.len() < 800));
    }
}
