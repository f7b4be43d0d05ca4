//! Encodes our own types as netlink requests.

use std::net::IpAddr;

use ipnet::IpNet;
use netlink_packet_route::AddressFamily;
use netlink_packet_route::address::{AddressAttribute, AddressHeaderFlags, AddressMessage};
use netlink_packet_route::link::{LinkAttribute, LinkExtentMask, LinkMessage};
use netlink_packet_route::neighbour::{
    NeighbourAddress, NeighbourAttribute, NeighbourFlags, NeighbourMessage, NeighbourState,
};
use netlink_packet_route::neighbour_table::NeighbourTableMessage;
use netlink_packet_route::route::{RouteAttribute, RouteFlags, RouteMessage, RouteMetric, RouteScope, RouteType};
use netlink_packet_route::rule::RuleMessage;
use nix::libc;
use rtnetlink::packet_core::{DefaultNla, Emitable, NLM_F_ACK, NLM_F_CREATE, NLM_F_DUMP, NLM_F_EXCL, NLM_F_REPLACE};
use rtnetlink::{LinkUnspec, LinkVxlan, LinkWireguard};

use super::socket::Request;
use super::types::{FdbEntry, Mac, Neighbour, OUR_PROTOCOL, Route, RouteKind, RouteQuery, Vxlan, Write};
use crate::base::ip::Family;

pub const CREATE: u16 = NLM_F_ACK | NLM_F_CREATE | NLM_F_EXCL;
/// Goes before any route of the same destination and metric.
const PREPEND: u16 = NLM_F_ACK | NLM_F_CREATE;
const LOOPBACK: u32 = 1;
pub const REPLACE: u16 = NLM_F_ACK | NLM_F_CREATE | NLM_F_REPLACE;

pub fn bytes(message: &impl Emitable) -> Vec<u8> {
    let mut payload = vec![0; message.buffer_len()];
    message.emit(&mut payload);
    payload
}

pub fn request(kind: u16, flags: u16, message: &impl Emitable) -> Request {
    Request { kind, flags, payload: bytes(message) }
}

/// Attributes for which netlink-packet-route has no type.
pub fn nested(attributes: &[(u16, Vec<u8>)]) -> Vec<u8> {
    attributes.iter().flat_map(|(kind, value)| bytes(&DefaultNla::new(*kind, value.clone()))).collect()
}

/// A request to a netfilter subsystem. The payload begins with `struct nfgenmsg`.
pub fn netfilter(subsystem: i32, kind: i32, flags: u16, family: i32, attributes: &[(u16, Vec<u8>)]) -> Request {
    let payload = [vec![family as u8, 0, 0, 0], nested(attributes)].concat();
    Request { kind: (subsystem << 8 | kind) as u16, flags, payload }
}

pub fn kernel_family(family: Family) -> AddressFamily {
    match family {
        Family::V4 => AddressFamily::Inet,
        Family::V6 => AddressFamily::Inet6,
    }
}

pub fn dump_links() -> Request {
    let mut message = LinkMessage::default();
    // Any mask also makes the kernel size its datagrams for the largest link.
    message.attributes.push(LinkAttribute::ExtMask(vec![LinkExtentMask::SkipStats]));
    request(libc::RTM_GETLINK, NLM_F_DUMP, &message)
}

pub fn dump_addresses(family: Family, link: Option<u32>) -> Request {
    let mut message = AddressMessage::default();
    message.header.family = kernel_family(family);
    message.header.index = link.unwrap_or(0);
    request(libc::RTM_GETADDR, NLM_F_DUMP, &message)
}

pub fn dump_routes(family: Family) -> Request {
    let mut message = RouteMessage::default();
    message.header.address_family = kernel_family(family);
    message.header.table = libc::RT_TABLE_MAIN;
    request(libc::RTM_GETROUTE, NLM_F_DUMP, &message)
}

pub fn dump_our_local_routes(family: Family) -> Request {
    let mut message = RouteMessage::default();
    message.header.address_family = kernel_family(family);
    message.header.table = libc::RT_TABLE_LOCAL;
    message.header.protocol = OUR_PROTOCOL.into();
    request(libc::RTM_GETROUTE, NLM_F_DUMP, &message)
}

const RTA_IP_PROTO: u16 = 27;

pub fn look_up(query: RouteQuery) -> Request {
    let RouteQuery { source, destination, from_link, vrf, mark, protocol } = query;
    let mut message = route_to(destination.into());
    // Without this IPv4 says "main" whichever table answered. IPv6 always tells, and refuses the flag.
    message.header.flags.set(RouteFlags::LookupTable, destination.is_ipv4());
    message.attributes.extend(from_link.map(RouteAttribute::Iif));
    message.attributes.extend(vrf.map(RouteAttribute::Oif));
    message.attributes.extend(mark.map(RouteAttribute::Mark));
    let protocol = protocol.map(|number| DefaultNla::new(RTA_IP_PROTO, vec![number]));
    message.attributes.extend(protocol.map(RouteAttribute::Other));
    if let Some(source) = source {
        message.header.source_prefix_length = IpNet::from(source).prefix_len();
        message.attributes.push(RouteAttribute::Source(source.into()));
    }
    request(libc::RTM_GETROUTE, NLM_F_ACK, &message)
}

pub fn dump_rules(family: Family) -> Request {
    let mut message = RuleMessage::default();
    message.header.family = kernel_family(family);
    request(libc::RTM_GETRULE, NLM_F_DUMP, &message)
}

pub fn dump_neighbours(family: Family, link: Option<u32>) -> Request {
    let mut message = NeighbourMessage::default();
    message.header.family = kernel_family(family);
    message.attributes.extend(link.map(NeighbourAttribute::IfIndex));
    request(libc::RTM_GETNEIGH, NLM_F_DUMP, &message)
}

pub fn dump_neighbour_table(family: Family) -> Request {
    let mut message = NeighbourTableMessage::default();
    message.header.family = kernel_family(family);
    request(libc::RTM_GETNEIGHTBL, NLM_F_DUMP, &message)
}

pub fn dump_fdb(link: u32) -> Request {
    let mut message = NeighbourMessage::default();
    message.header.family = AddressFamily::Bridge;
    message.header.ifindex = link;
    request(libc::RTM_GETNEIGH, NLM_F_DUMP, &message)
}

pub fn write(write: &Write) -> Request {
    match *write {
        Write::CreateVxlan { name, vxlan, mac, mtu } => {
            request(libc::RTM_NEWLINK, CREATE, &tunnel(name, vxlan, mac, mtu))
        }
        Write::CreateWireguard { name, mtu } => {
            request(libc::RTM_NEWLINK, CREATE, &LinkWireguard::new(name).mtu(mtu).build())
        }
        Write::ConfigureLink { link, mac, mtu } => {
            let mut message = LinkUnspec::new_with_index(link).nocontroller().up().build();
            message.attributes.extend(mac.map(|mac| LinkAttribute::Address(mac.to_vec())));
            message.attributes.extend(mtu.map(LinkAttribute::Mtu));
            request(libc::RTM_SETLINK, NLM_F_ACK, &message)
        }
        Write::DeleteLink(link) => request(libc::RTM_DELLINK, NLM_F_ACK, &LinkUnspec::new_with_index(link).build()),
        Write::AddAddress { link, net } => request(libc::RTM_NEWADDR, CREATE, &address(link, net)),
        Write::DeleteAddress { link, net } => request(libc::RTM_DELADDR, NLM_F_ACK, &address(link, net)),
        // Before Linux 5.14 a bridge's subnet gives its first address a broadcast route, which must not win.
        Write::AddRoute(wanted) if wanted.is_our_local() => request(libc::RTM_NEWROUTE, PREPEND, &route(&wanted)),
        Write::AddRoute(wanted) => request(libc::RTM_NEWROUTE, CREATE, &route(&wanted)),
        Write::ReplaceRoute(wanted) => request(libc::RTM_NEWROUTE, REPLACE, &route(&wanted)),
        Write::DeleteRoute(installed) => {
            // The kernel matches the protocol, so this cannot hit another program's route.
            // Of an IPv6 route only the first next hop is known to be ours, while IPv4 has no way to name one.
            let hop = if installed.multipath && installed.destination.addr().is_ipv4() {
                Route { link: None, gateway: None, ..installed }
            } else {
                installed
            };
            let mut message = route(&hop);
            message.header.scope = RouteScope::NoWhere;
            request(libc::RTM_DELROUTE, NLM_F_ACK, &message)
        }
        Write::SetNeighbour(entry) => request(libc::RTM_NEWNEIGH, REPLACE, &neighbour(entry)),
        Write::DeleteNeighbour(entry) => request(libc::RTM_DELNEIGH, NLM_F_ACK, &neighbour(entry)),
        Write::SetFdbEntry(entry) => request(libc::RTM_NEWNEIGH, REPLACE, &fdb_entry(entry)),
        Write::DeleteFdbEntry(entry) => {
            request(libc::RTM_DELNEIGH, NLM_F_ACK, &fdb_entry(FdbEntry { remote: None, ..entry }))
        }
    }
}

/// Made down, so that a port in use shows as a failure to bring it up and not as a missing device.
fn tunnel(name: &str, vxlan: Vxlan, mac: Mac, mtu: u32) -> LinkMessage {
    let builder =
        LinkVxlan::new(name, vxlan.vni).port(vxlan.port).learning(vxlan.learning).address(mac.to_vec()).mtu(mtu);
    let builder = match vxlan.local {
        Some(IpAddr::V4(local)) => builder.local(local),
        Some(IpAddr::V6(local)) => builder.local6(local),
        None => builder,
    };
    match vxlan.parent {
        Some(parent) => builder.dev(parent).build(),
        None => builder.build(),
    }
}

pub fn address(link: u32, net: IpNet) -> AddressMessage {
    let mut message = AddressMessage::default();
    message.header.family = kernel_family(Family::of_net(net));
    message.header.index = link;
    message.header.prefix_len = net.prefix_len();
    if net.addr().is_ipv6() {
        message.header.flags = AddressHeaderFlags::Nodad;
    }
    message.attributes.push(AddressAttribute::Local(net.addr()));
    message
}

fn route_to(destination: IpNet) -> RouteMessage {
    let mut message = RouteMessage::default();
    message.header.address_family = kernel_family(Family::of_net(destination));
    message.header.destination_prefix_length = destination.prefix_len();
    message.attributes.push(RouteAttribute::Destination(destination.addr().into()));
    message
}

fn route(route: &Route) -> RouteMessage {
    let mut message = route_to(route.destination);
    message.header.table = libc::RT_TABLE_MAIN;
    message.header.protocol = route.protocol.into();
    message.header.kind = match route.kind {
        RouteKind::Unicast => RouteType::Unicast,
        RouteKind::Unreachable => RouteType::Unreachable,
        RouteKind::Local => RouteType::Local,
        RouteKind::Other(kind) => kind.into(),
    };
    if route.is_our_local() {
        message.header.table = libc::RT_TABLE_LOCAL;
        message.header.scope = RouteScope::Host;
        message.attributes.push(RouteAttribute::Oif(LOOPBACK));
    }
    // A gateway must be reached by a route of this scope.
    if route.is_to_pod() && route.gateway.is_none() {
        message.header.scope = RouteScope::Link;
    }
    message.header.flags.set(RouteFlags::Onlink, route.onlink);
    let gateway = route.gateway.filter(|gateway| Family::of(*gateway) == Family::of_net(route.destination));
    message.attributes.push(RouteAttribute::Priority(route.metric));
    message.attributes.extend(route.link.map(RouteAttribute::Oif));
    message.attributes.extend(gateway.map(|gateway| RouteAttribute::Gateway(gateway.into())));
    message.attributes.extend(route.source.map(|source| RouteAttribute::PrefSource(source.into())));
    message.attributes.extend(route.mtu.map(|mtu| RouteAttribute::Metrics(vec![RouteMetric::Mtu(mtu)])));
    message
}

fn permanent_entry(family: AddressFamily, link: u32, mac: Mac, address: Option<IpAddr>) -> NeighbourMessage {
    let mut message = NeighbourMessage::default();
    message.header.family = family;
    message.header.ifindex = link;
    message.header.state = NeighbourState::Permanent;
    message.attributes.push(NeighbourAttribute::LinkLayerAddress(mac.to_vec()));
    message.attributes.extend(address.map(destination));
    message
}

pub fn destination(address: IpAddr) -> NeighbourAttribute {
    NeighbourAttribute::Destination(match address {
        IpAddr::V4(v4) => NeighbourAddress::Inet(v4),
        IpAddr::V6(v6) => NeighbourAddress::Inet6(v6),
    })
}

fn neighbour(entry: Neighbour) -> NeighbourMessage {
    permanent_entry(kernel_family(Family::of(entry.address)), entry.link, entry.mac, Some(entry.address))
}

fn fdb_entry(entry: FdbEntry) -> NeighbourMessage {
    let mut message = permanent_entry(AddressFamily::Bridge, entry.link, entry.mac, entry.remote);
    message.header.flags = NeighbourFlags::Own;
    message.attributes.extend(entry.port.map(NeighbourAttribute::Port));
    message.attributes.extend(entry.vni.map(NeighbourAttribute::Vni));
    message
}
