//! What keeps packets for pods from the default route.

use ipnet::IpNet;

use super::rig::*;
use super::scripted::ScriptedKernel;
use super::world::*;
use crate::api::NodeEvent;
use crate::base::testing::{Scratch, pass, with_paused_time};
use crate::netlink::{Route, Write};
use crate::network::Synced;

const V4: &str = "10.244.0.0/16";
const V6: &str = "fd00:244::/32";
const INSIDE: &str = "10.244.0.11/24";

fn fences(world: &mut World) -> Vec<String> {
    world.converge();
    assert_eq!(world.writes(), []);
    world.kernel.fences.values().map(|fence| fence.destination.to_string()).collect()
}

#[test]
fn the_settings_say_what_is_fenced() {
    for (settings, expected) in [
        ("", &[V4, V6][..]),
        ("routing: vxlan", &[V4, V6]),
        ("routing: direct", &[]),
        ("routing: \"off\"", &[]),
        ("routing: direct\nencrypt: require", &[V4, V6]),
        ("serviceCIDR: 10.96.0.0/12", &[V4, V6]),
        ("serviceCIDR: 10.244.192.0/18,fd00:244:8000::/33", &["10.244.0.0/17", "10.244.128.0/18", "fd00:244::/33"]),
    ] {
        assert_eq!(fences(&mut World::new(settings, Vec::new())), expected, "{settings}");
    }
}

#[test]
fn among_hosts_only_ranges_that_hold_none_are_fenced() {
    for (cidr, address, expected) in [
        ("10.244.3.0/24", "198.51.100.13/24", &["10.244.3.0/24"][..]),
        ("10.244.3.0/24", "10.244.3.9/24", &[]),
        ("10.244.0.128/25", "198.51.100.13/24", &[]),
        ("10.244.0.0/17", "198.51.100.13/24", &[]),
        ("10.244.1.128/25", "198.51.100.13/24", &[]),
        ("10.244.2.128/25", "198.51.100.13/24", &[]),
        ("203.0.113.0/24", "198.51.100.13/24", &[]),
    ] {
        let peers = vec![peer("a", "10.244.2.0/24", "10.244.0.12/24", None), peer("b", cidr, address, None)];
        let found = fences(&mut World::at(INSIDE, "", peers));
        assert_eq!(found, [&["10.244.2.0/24"], expected, &[V6]].concat(), "{cidr} at {address}");
    }
}

#[test]
fn a_range_that_holds_services_of_unknown_extent_is_fenced_only_where_pods_are() {
    let mut world = World::new("", vec![peer("a", "10.244.2.0/24", "192.0.2.12/24", None)]);
    world.desired.service_addresses = None;
    assert_eq!(fences(&mut world), [""; 0]);
    world.desired.service_addresses = Some(vec![ip("10.96.0.1")]);
    assert_eq!(fences(&mut world), [V4, V6]);
    world.desired.service_addresses = Some(vec![ip("10.244.128.1")]);
    assert_eq!(fences(&mut world), ["10.244.2.0/24", V6]);
}

#[test]
fn a_nodes_own_address_is_never_fenced() {
    with_paused_time(async {
        let state = Scratch::new();
        let rig = Rig::synced(ScriptedKernel::new(), state.path(), Vec::new()).await;
        let is_fenced = |address: &str| {
            let routes = rig.kernel.tables.borrow().routes.clone();
            routes.iter().any(|route| route.is_fence() && route.destination.contains(&ip(address)))
        };
        let inside = peer("a", "10.244.2.0/24", "10.244.200.9/24", None);
        rig.send(NodeEvent::Changed(inside.clone())).await;
        assert_eq!(["10.244.200.9", "10.244.200.8", "10.244.9.9"].map(is_fenced), [false, true, true]);
        rig.send(NodeEvent::Deleted(inside)).await;
        assert!(is_fenced("10.244.200.9"));
    })
}

#[test]
fn no_fence_wins_over_another_programs_route() {
    for (destination, expected) in [(V4, &[V6][..]), ("10.244.128.0/18", &["10.244.0.0/17", "10.244.128.0/18", V6])] {
        let mut world = World::new("serviceCIDR: 10.244.192.0/18", Vec::new());
        let route = Route { destination: net(destination), protocol: BIRD, link: Some(FLANNEL), ..Route::default() };
        world.note_write(Write::AddRoute(route));
        assert_eq!(fences(&mut world), expected);
    }
}

#[test]
fn a_boot_fences_as_soon_as_it_is_known_to_cut_off_no_host() {
    let mut world = World::new("", Vec::new());
    world.desired.synced = Synced::Nothing;
    assert_eq!(fences(&mut world), [V4, V6], "pods may start");

    let mut world = World::new("", Vec::new());
    (world.desired.synced, world.desired.local.pod_cidrs) = (Synced::Nothing, Vec::new());
    assert_eq!(fences(&mut world), [""; 0]);
    world.desired.server = vec![ip("192.0.2.2")];
    assert_eq!(fences(&mut world), [V4, V6]);
    world.desired.server = vec![ip("10.244.200.2")];
    assert_eq!(fences(&mut world), [V6]);
}

#[test]
fn a_wider_fence_stands_before_the_old_one_goes() {
    let mut world = World::new("", Vec::new());
    world.converge();
    world.desired.config.cluster_cidrs[0] = net("10.244.0.0/15");
    let [wide, old] = ["10.244.0.0/15", V4].map(|range| Route::fence(net(range)));
    assert_eq!(world.writes(), [Write::AddRoute(wide), Write::DeleteRoute(old)]);
}

#[test]
fn a_narrower_fence_stands_before_the_old_one_goes_however_little_is_known() {
    let forgettings: [fn(&mut World); 3] = [
        |_| {},
        |world| world.desired.service_addresses = None,
        |world| (world.desired.synced, world.desired.local.addresses) = (Synced::Nothing, Vec::new()),
    ];
    for forget in forgettings {
        let mut world = World::new("", Vec::new());
        world.desired.config.cluster_cidrs[0] = net("10.244.0.0/15");
        world.converge();
        world.desired.config.cluster_cidrs[0] = net(V4);
        forget(&mut world);
        let [old, narrow] = ["10.244.0.0/15", V4].map(|range| Route::fence(net(range)));
        assert_eq!(world.writes(), [Write::AddRoute(narrow), Write::DeleteRoute(old)]);
    }
}

#[test]
fn a_deleted_nodes_range_stays_fenced_through_a_boot_and_for_an_hour() {
    with_paused_time(async {
        let state = Scratch::new();
        let start = async |peers| {
            let rig = Rig::start(ScriptedKernel::new(), state.path()).await;
            rig.server.send_replace(Some(vec![ip("10.244.200.2")]));
            rig.own.send_replace(Some(own_node()));
            rig.send(NodeEvent::Listed(peers)).await;
            rig
        };
        let fenced = |rig: &Rig| -> Vec<IpNet> {
            let routes = rig.kernel.tables.borrow().routes.clone();
            let fences = routes.into_iter().filter(Route::is_fence).map(|fence| fence.destination);
            fences.filter(|range| range.addr().is_ipv4()).collect()
        };
        let ranges = ["10.244.2.0/24", "10.244.3.0/24"];
        let [a, b] = [("a", ranges[0]), ("b", ranges[1])].map(|(name, cidr)| peer(name, cidr, "192.0.2.12/24", None));
        let rig = start(vec![a.clone(), b]).await;
        rig.send(NodeEvent::Deleted(a)).await;
        assert_eq!((rig.kernel.route(ranges[0]), fenced(&rig)), (None, ranges.map(net).into()));
        rig.stop().await;

        // The other is deleted while this host is down.
        let rig = start(Vec::new()).await;
        pass(59 * MINUTE).await;
        assert_eq!(fenced(&rig), ranges.map(net));
        pass(7 * MINUTE).await;
        assert_eq!(fenced(&rig), []);
    })
}

#[test]
fn each_range_of_a_family_is_fenced_by_itself() {
    let peers =
        || vec![peer("a", "10.244.2.0/24", "192.0.2.12/24", None), peer("b", "10.99.2.0/24", "192.0.2.13/24", None)];
    for (own_address, expected) in
        [("192.0.2.11/24", ["10.99.0.0/16", V4, V6]), (INSIDE, ["10.99.0.0/16", "10.244.2.0/24", V6])]
    {
        let mut world = World::at(own_address, "", peers());
        world.desired.config.cluster_cidrs.push(net("10.99.0.0/16"));
        assert_eq!(fences(&mut world), expected);
    }
}
