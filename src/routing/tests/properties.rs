//! What holds for every plan, in both families.

use std::collections::BTreeSet;

use ipnet::IpNet;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;

use super::world::*;
use crate::base::ip::overlap;
use crate::base::testing::seeded;
use crate::config::Routing;
use crate::netlink::{OUR_PROTOCOL, Route, Write};
use crate::network::Synced;
use crate::peers::{Announcement, Peer, tunnel_mac};
use crate::routing::path::region;
use crate::routing::status::State;

/// Few enough ranges that they often collide and nest.
fn any_ipv4_range() -> impl Strategy<Value = IpNet> {
    let inside = (0u8..12, select(&[24u8, 24, 24, 23, 22, 16]));
    let inside = inside.prop_map(|(n, length)| net(&format!("10.244.{n}.0/{length}")).trunc());
    prop_oneof![9 => inside, 1 => Just(net("0.0.0.0/0"))]
}

/// Many of these share a tunnel MAC with a range that they do not overlap.
fn any_ipv6_range() -> impl Strategy<Value = IpNet> {
    let plain = (0u8..6, select(&[64u8, 64, 64, 63, 62, 48]));
    let plain = plain.prop_map(|(n, length)| net(&format!("fd00:244:0:{n}::/{length}")).trunc());
    let crafted = (0u8..6, 1u8..4).prop_map(|(n, fold)| net(&format!("fd00:244:0:{n}::{fold}00:0/104")));
    prop_oneof![6 => plain, 4 => crafted, 1 => Just(net("::/0"))]
}

fn any_peer() -> impl Strategy<Value = Peer> {
    let addresses = select(&[
        ["192.0.2.12/24", "2001:db8::12/64"],
        ["192.0.2.13/32", "2001:db8::13/128"],
        ["198.51.100.13/24", "2001:db8:1::13/64"],
        ["198.51.100.14/24", "2001:db8:1::14/64"],
        ["10.244.3.9/24", "fd00:244:0:3::100:0/64"],
    ]);
    let routing = prop::option::of(select(&[Routing::Auto, Routing::Vxlan, Routing::Direct]));
    let parts = (0..8, any_ipv4_range(), any_ipv6_range(), addresses, routing, any::<bool>(), 0i64..3);
    parts.prop_map(|(n, ipv4, ipv6, addresses, routing, ready, created)| Peer {
        name: format!("p{n}").into(),
        ready,
        has_fault: false,
        created,
        pod_cidrs: [ipv4, ipv6].into(),
        addresses: addresses.map(|address| net(address).addr()).into(),
        announcement: routing
            .map(|routing| Announcement::new(routing, addresses.map(|address| net(address).trunc()).into(), 107, 8473)),
        bad_address: None,
        bad_announcement: None,
    })
}

fn any_route() -> impl Strategy<Value = Route> {
    let destination = prop_oneof![any_ipv4_range(), any_ipv6_range()];
    let parts = (destination, select(&[OUR_PROTOCOL, BIRD]), 0u32..2, select(&[ETH0, FLANNEL]), 12u8..14);
    parts.prop_map(|(destination, protocol, extra_metric, link, host)| {
        let (gateway, metric) = match destination {
            IpNet::V4(_) => (format!("192.0.2.{host}"), extra_metric),
            IpNet::V6(_) => (format!("2001:db8::{host}"), 1024 + extra_metric),
        };
        Route { destination, protocol, metric, link: Some(link), gateway: Some(ip(&gateway)), ..Route::default() }
    })
}

fn any_world() -> impl Strategy<Value = World> {
    let parts = (any::<[bool; 3]>(), vec(any_peer(), 0..8), vec(any_route(), 0..12));
    parts.prop_map(|([adopt, server_inside, services_inside], peers, routes)| {
        let mut world = World::new("", Vec::new());
        if server_inside {
            world.desired.server = vec![ip("10.244.11.2"), ip("fd00:244:0:5::2")];
        }
        if services_inside {
            world.desired.config.service_cidrs = vec![net("10.244.6.0/25"), net("fd00:244:0:4::/65")];
        }
        world.desired.config.adopt_routes = adopt;
        for peer in peers {
            world.desired.peers.update(peer);
        }
        for route in routes {
            world.note_write(Write::AddRoute(route));
        }
        world
    })
}

proptest! {
    #![proptest_config(seeded(1000))]

    #[test]
    fn planning_again_after_a_plan_gives_no_change(mut world in any_world(), synced in select(&[Synced::OwnNode, Synced::Everything])) {
        world.desired.synced = synced;
        world.converge();
        prop_assert_eq!(world.writes(), []);
    }

    #[test]
    fn no_plan_touches_a_foreign_route_unless_adoption_is_on(mut world in any_world()) {
        let before = world.routes(|route| !route.is_ours());
        world.converge();
        let after = world.routes(|route| !route.is_ours());
        for gone in before.iter().filter(|route| !after.contains(route)) {
            prop_assert!(world.desired.config.adopt_routes);
            prop_assert!(world.kernel.routes.at(gone.destination).iter().any(Route::is_ours), "nothing took the place of {gone:?}");
        }
    }

    #[test]
    fn an_incomplete_list_only_adds(mut world in any_world()) {
        world.desired.synced = Synced::OwnNode;
        let adds = |write: &Write| matches!(write, Write::AddRoute(_) | Write::SetNeighbour(_) | Write::SetFdbEntry(_));
        prop_assert!(world.writes().iter().all(adds));
    }

    #[test]
    fn routed_ranges_never_overlap_or_leave_the_cluster(mut world in any_world()) {
        world.converge();
        let ours = Vec::from_iter(world.routes(|route| route.is_ours() && !route.is_our_local()).iter().map(|route| route.destination));
        let cluster = &world.desired.config.cluster_cidrs;
        prop_assert!(ours.iter().all(|cidr| cluster.iter().any(|range| range.contains(cidr))));
        prop_assert!(ours.windows(2).all(|pair| !overlap(pair[0], pair[1])), "{ours:?}");
    }

    #[test]
    fn no_fence_takes_a_part_of_a_route(mut world in any_world()) {
        world.converge();
        for fence in world.kernel.fences.values().map(|fence| fence.destination) {
            prop_assert!(world.kernel.routes.covering(fence).all(|(range, _)| range == fence), "{fence}");
            prop_assert!(!world.view().holds_host(fence), "{fence}");
        }
    }

    #[test]
    fn each_tunnelled_range_leads_to_its_own_node(mut world in any_world()) {
        world.converge();
        for region in crate::base::prefix_map::EVERYWHERE {
            for verdict in crate::routing::plan::plan(&world.view(), region).verdicts {
                if verdict.state == State::Tunnel {
                    let link = verdict.wanted.unwrap().link.unwrap();
                    let remote = world.kernel.fdb[&(link, tunnel_mac(verdict.pod_cidr))].remote.unwrap();
                    let peer = world.desired.peers.all().find(|peer| peer.name == verdict.node).unwrap();
                    prop_assert!(peer.addresses.contains(&remote));
                }
            }
        }
    }

    #[test]
    fn planning_only_what_a_change_touched_is_enough(
        mut world in any_world(),
        changes in vec(vec((any_peer(), any::<bool>()), 1..3), 1..6),
    ) {
        world.converge();
        for batch in changes {
            let mut touched = Vec::new();
            for (peer, leaves) in batch {
                let peers = &mut world.desired.peers;
                let before = peers.get(&peer.name).map(|old| old.pod_cidrs.to_vec()).unwrap_or_default();
                touched.extend(if leaves { peers.remove(&peer.name) } else { peers.update(peer) });
                world.desired.note_deleted_cidrs(before, tokio::time::Instant::now());
            }
            for region in BTreeSet::from_iter(world.desired.widen(touched).into_iter().map(|net| region(&world.view(), net))) {
                world.converge_region(region);
            }
            prop_assert_eq!(world.writes(), []);
        }
    }

    #[test]
    fn any_annotation_is_read_or_explained_briefly(text in r#"\{("version":[0-9]{1,12},)?("routing":"[a-z]{3,6}",)?\PC{0,60}\}"#) {
        prop_assert!(Announcement::parse(&text).is_err_and(|why| why.to_string().len() < 800));
    }
}
