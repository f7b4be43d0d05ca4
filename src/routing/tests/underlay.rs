//! Uplinks that are not plain Ethernet.

use super::world::*;
use crate::base::device::Device;
use crate::config::Routing::{self, Auto, Direct, Vxlan};
use crate::netlink::{Link, Write};
use crate::routing::path::Reason;
use crate::routing::reporter::Reporter;
use crate::routing::status::State;
use crate::routing::transport;

const VRF: u32 = 9;

fn with_peer(settings: &str, theirs: Option<Routing>) -> World {
    World::new(settings, vec![peer("p", "10.244.2.0/24", "192.0.2.12/24", theirs)])
}

fn uplink(world: &mut World) -> &mut Link {
    world.kernel.links.get_mut(&ETH0).unwrap()
}

fn announced(reporter: &mut Reporter, world: &World) -> Routing {
    reporter.report(&world.view(), None).announcement.unwrap().routing
}

#[test]
fn auto_tunnels_over_a_link_that_ignores_gateways() {
    for (kind, layer3, expected) in [
        ("wireguard", true, Vxlan),
        ("", true, Vxlan),
        ("ipvlan", false, Vxlan),
        ("tun", false, Auto),
        ("macvlan", false, Auto),
        ("dummy", true, Auto),
    ] {
        let mut world = with_peer("", Some(Auto));
        *uplink(&mut world) = Link { layer3, ..link(ETH0, "up0", kind) };
        assert_eq!(announced(&mut Reporter::default(), &world), expected, "{kind} {layer3}");
    }
}

#[test]
fn over_a_vpn_direct_still_wins_and_a_node_with_no_agent_is_still_routed() {
    for (settings, theirs, expected) in [
        ("", Some(Auto), State::Tunnel),
        ("", Some(Vxlan), State::Tunnel),
        ("", Some(Direct), State::Direct),
        ("routing: direct", Some(Vxlan), State::Direct),
        ("", None, State::Direct),
    ] {
        let mut world = with_peer(settings, theirs);
        uplink(&mut world).layer3 = true;
        assert_eq!(world.verdict("p").state, expected, "{settings:?} {theirs:?}");
    }
}

#[test]
fn the_announced_mode_outlasts_the_vpns_absence() {
    let (mut world, mut reporter) = (with_peer("", None), Reporter::default());
    uplink(&mut world).layer3 = true;
    assert_eq!(announced(&mut reporter, &world), Vxlan);
    world.kernel.links.remove(&ETH0);
    assert_eq!(announced(&mut reporter, &world), Vxlan);
}

#[test]
fn a_copy_of_the_address_on_a_port_is_not_the_uplink() {
    let mut world = with_peer("", None);
    world.kernel.links.insert(7, Link { controller: Some(ETH0), ..link(7, "port", "") });
    world.kernel.addresses.insert(0, address(7, net("192.0.2.11/24")));
    assert_eq!(Reporter::default().report(&world.view(), None).underlays[0].uplink, "eth0");
}

fn in_vrf(settings: &str) -> World {
    let mut world = with_peer(settings, Some(Auto));
    world.kernel.links.insert(VRF, link(VRF, "red", "vrf"));
    uplink(&mut world).controller = Some(VRF);
    world.kernel.connected = Default::default();
    world
}

#[test]
fn only_the_tunnel_enters_a_vrf() {
    let world = in_vrf("");
    assert_eq!(announced(&mut Reporter::default(), &world), Vxlan);
    let writes = transport::device_writes(&world.view(), Device::ALL[0], true).unwrap();
    assert!(matches!(writes[..], [_, Write::CreateVxlan { vxlan, .. }] if vxlan.parent == Some(VRF)), "{writes:?}");
    assert_eq!(in_vrf("routing: direct").verdict("p").reason, Some(Reason::InVrf("red".into())));
}

#[test]
fn pods_with_ipv6_never_get_less_than_it_needs() {
    for (link_mtu, has_ipv6, expected) in
        [(1500, true, 1430), (1351, true, 1281), (1340, true, 1280), (1280, true, 1280), (1280, false, 1230)]
    {
        let mut world = with_peer("", None);
        uplink(&mut world).mtu = link_mtu;
        world.desired.local.pod_cidrs.retain(|cidr| has_ipv6 || cidr.addr().is_ipv4());
        assert_eq!(transport::pod_mtu(&world.view()), Some(expected), "{link_mtu} {has_ipv6}");
    }
}

#[test]
fn an_uplink_is_too_narrow_only_while_ipv6_is_tunnelled() {
    for (link_mtu, theirs, expected) in [(1349, Vxlan, true), (1350, Vxlan, false), (1280, Auto, false)] {
        let mut world = World::new("", vec![peer("p", "fd00:244:0:2::/64", "2001:db8::12/64", Some(theirs))]);
        world.converge();
        uplink(&mut world).mtu = link_mtu;
        assert_eq!(
            Reporter::default().report(&world.view(), None).surroundings.narrow_uplink.is_some(),
            expected,
            "{link_mtu} {theirs:?}"
        );
    }
}
