//! Decodes kernel messages into our own types. Only the attributes that we use are parsed, one by one.
//!
//! netlink-packet-route's decoders of whole messages are not used: one odd or newer attribute makes them lose the link.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;
use netlink_packet_route::AddressFamily;
use netlink_packet_route::address::{AddressAttribute, AddressFlags, AddressHeader, AddressScope};
use netlink_packet_route::link::{InfoKind, InfoVxlan, LinkAttribute, LinkFlags, LinkHeader};
use netlink_packet_route::neighbour::{NeighbourAttribute, NeighbourHeader};
use netlink_packet_route::route::{
    RouteAddress, RouteAttribute, RouteFlags, RouteHeader, RouteLwEnCapType, RouteNextHopFlags, RouteType, RouteVia,
};
use nix::libc;
use rtnetlink::packet_core::{Emitable, NLM_F_REPLACE, NlaBuffer, Parseable, ParseableParametrized, parse_ip};

use super::socket::{Error, Message, attribute, attributes, number, text};
use super::types::{Address, FdbEntry, Link, Neighbour, OUR_PROTOCOL, Object, Route, RouteKind, Verb, Vxlan};

/// The libc crate has it only for glibc.
pub const RTA_VIA: u16 = 18;
const RTAX_MTU: u16 = 2;
const NDTA_THRESH3: u16 = 4;
/// The size of `struct ndtmsg`.
const NEIGHBOUR_TABLE_HEADER: usize = 4;

/// `None` for a kind of message that the agent does not use. One that cannot be read is an error, so that its object
/// is not taken for deleted.
pub fn decode(message: Message<'_>) -> Result<Option<(Verb, Object)>, Error> {
    let payload = message.payload;
    let family = AddressFamily::from(*payload.first().ok_or(Error::Garbled)?);
    let is_ip = matches!(family, AddressFamily::Inet | AddressFamily::Inet6);
    let mut verb = verb(message);
    let object = match message.kind {
        // AF_BRIDGE link messages are about a port joining or leaving a bridge, not about the link itself.
        libc::RTM_NEWLINK | libc::RTM_DELLINK if family == AddressFamily::Unspec => link(payload).map(Object::Link),
        libc::RTM_NEWADDR | libc::RTM_DELADDR if is_ip => address(payload).map(Object::Address),
        libc::RTM_NEWROUTE | libc::RTM_DELROUTE if is_ip => {
            let header = RouteHeader::parse(payload).map_err(|_| Error::Garbled)?;
            let selective = header.tos != 0 || header.source_prefix_length != 0;
            let is_our_local = u8::from(header.protocol) == OUR_PROTOCOL && header.kind == RouteType::Local;
            let table = if is_our_local { libc::RT_TABLE_LOCAL } else { libc::RT_TABLE_MAIN };
            if header.table != table || selective || header.flags.contains(RouteFlags::Cloned) {
                return Ok(None);
            }
            route_with_header(&header, payload).map(Object::Route)
        }
        libc::RTM_NEWNEIGH | libc::RTM_DELNEIGH if is_ip => {
            let header = NeighbourHeader::parse(payload).map_err(|_| Error::Garbled)?;
            // We track only permanent entries, so any other counts as removed.
            if !is_permanent(&header) {
                verb = Verb::Removed;
            }
            neighbour(&header, payload).map(Object::Neighbour)
        }
        libc::RTM_NEWNEIGH | libc::RTM_DELNEIGH if family == AddressFamily::Bridge => {
            fdb_entry(payload).map(Object::FdbEntry)
        }
        _ => return Ok(None),
    };
    Ok(Some((verb, object.ok_or(Error::Garbled)?)))
}

fn verb(message: Message<'_>) -> Verb {
    if matches!(message.kind, libc::RTM_DELLINK | libc::RTM_DELADDR | libc::RTM_DELROUTE | libc::RTM_DELNEIGH) {
        Verb::Removed
    } else if message.flags & NLM_F_REPLACE != 0 {
        Verb::Replaced
    } else {
        Verb::Added
    }
}

/// The part of a payload that holds its attributes.
fn after<'a>(header: &impl Emitable, payload: &'a [u8]) -> &'a [u8] {
    payload.get(header.buffer_len()..).unwrap_or_default()
}

fn link(payload: &[u8]) -> Option<Link> {
    let header = LinkHeader::parse(payload).ok()?;
    let mut link = Link {
        index: header.index,
        enabled: header.flags.contains(LinkFlags::Up),
        carrier: header.flags.contains(LinkFlags::LowerUp),
        loopback: header.flags.contains(LinkFlags::Loopback),
        layer3: header.flags.intersects(LinkFlags::Pointopoint | LinkFlags::Noarp),
        ..Link::default()
    };
    for raw in attributes(after(&header, payload)) {
        match raw.kind() {
            // A name need not be UTF-8, which the crate's parser demands.
            libc::IFLA_IFNAME => link.name = text(raw.value()),
            // Tunnels and InfiniBand have addresses of other lengths.
            libc::IFLA_ADDRESS => link.mac = raw.value().try_into().ok(),
            libc::IFLA_LINKINFO => read_driver(&mut link, raw.value()),
            libc::IFLA_MTU | libc::IFLA_MASTER => {
                match LinkAttribute::parse_with_param(&raw, header.interface_family).ok()? {
                    LinkAttribute::Mtu(mtu) => link.mtu = mtu,
                    LinkAttribute::Controller(index) => link.controller = Some(index),
                    _ => {}
                }
            }
            _ => {}
        }
    }
    Some(link)
}

/// The crate parses a link's info only whole, with the settings of every kind of driver.
fn read_driver(link: &mut Link, info: &[u8]) {
    let kind = attributes(info).find(|raw| raw.kind() == libc::IFLA_INFO_KIND);
    let Some(Ok(kind)) = kind.map(|raw| InfoKind::parse(&raw)) else { return };
    link.kind = kind.to_string();
    if kind == InfoKind::Vxlan {
        link.vxlan = attribute(info, libc::IFLA_INFO_DATA).map(vxlan);
    }
}

fn vxlan(settings: &[u8]) -> Vxlan {
    let mut vxlan = Vxlan::default();
    // No crate exports the numbers of these, so each is parsed, and one that cannot be is passed over.
    for raw in attributes(settings) {
        match InfoVxlan::parse(&raw) {
            Ok(InfoVxlan::Id(vni)) => vxlan.vni = vni,
            Ok(InfoVxlan::Port(port)) => vxlan.port = port,
            Ok(InfoVxlan::Local(local)) => vxlan.local = Some(local.into()),
            Ok(InfoVxlan::Local6(local)) => vxlan.local = Some(local.into()),
            Ok(InfoVxlan::Learning(learning)) => vxlan.learning = learning,
            Ok(InfoVxlan::Link(parent)) if parent != 0 => vxlan.parent = Some(parent),
            Ok(InfoVxlan::Group(remote)) if !remote.is_unspecified() => vxlan.has_default_remote = true,
            Ok(InfoVxlan::Group6(remote)) if !remote.is_unspecified() => vxlan.has_default_remote = true,
            _ => {}
        }
    }
    vxlan
}

fn address(payload: &[u8]) -> Option<Address> {
    let header = AddressHeader::parse(payload).ok()?;
    let mut local = None;
    let mut local_or_peer = None;
    // The header has room for only the first eight flags.
    let mut flags = AddressFlags::from_bits_retain(header.flags.bits().into());
    for raw in attributes(after(&header, payload)) {
        if !matches!(raw.kind(), libc::IFA_LOCAL | libc::IFA_ADDRESS | libc::IFA_FLAGS) {
            continue;
        }
        match AddressAttribute::parse(&raw).ok()? {
            AddressAttribute::Local(address) => local = Some(address),
            AddressAttribute::Address(address) => local_or_peer = Some(address),
            AddressAttribute::Flags(all) => flags = all,
            _ => {}
        }
    }
    // On a point-to-point link, IFA_ADDRESS is the far end.
    let local = local.or(local_or_peer)?;
    Some(Address {
        link: header.index,
        net: IpNet::new(local, header.prefix_len).ok()?,
        // One bit means "secondary" for IPv4 and "temporary" for IPv6.
        secondary: flags.contains(AddressFlags::Secondary) && local.is_ipv4(),
        temporary: flags.contains(AddressFlags::Secondary) && local.is_ipv6(),
        tentative: flags.contains(AddressFlags::Tentative),
        duplicate: flags.contains(AddressFlags::Dadfailed),
        deprecated: flags.contains(AddressFlags::Deprecated),
        permanent: flags.contains(AddressFlags::Permanent),
        host_scope: header.scope == AddressScope::Host,
        has_prefix_route: !flags.contains(AddressFlags::Noprefixroute),
    })
}

/// A route of any table, as a look-up returns it.
pub fn route(payload: &[u8]) -> Option<Route> {
    route_with_header(&RouteHeader::parse(payload).ok()?, payload)
}

fn route_with_header(header: &RouteHeader, payload: &[u8]) -> Option<Route> {
    let is_v4 = header.address_family == AddressFamily::Inet;
    let mut destination: IpAddr = if is_v4 { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    let mut route = Route {
        protocol: header.protocol.into(),
        kind: match header.kind {
            RouteType::Unicast => RouteKind::Unicast,
            RouteType::Unreachable => RouteKind::Unreachable,
            RouteType::Local => RouteKind::Local,
            other => RouteKind::Other(other.into()),
        },
        onlink: header.flags.contains(RouteFlags::Onlink),
        ..Route::default()
    };
    for raw in attributes(after(header, payload)) {
        match raw.kind() {
            libc::RTA_DST | libc::RTA_PRIORITY | libc::RTA_PREFSRC | libc::RTA_OIF => {
                match route_attribute(header, &raw)? {
                    RouteAttribute::Destination(address) => destination = ip(&address)?,
                    RouteAttribute::Priority(metric) => route.metric = metric,
                    RouteAttribute::PrefSource(address) => route.source = ip(&address),
                    // IPv6 shows its reject routes as leading to the loopback device.
                    RouteAttribute::Oif(link) if route.kind == RouteKind::Unicast => route.link = Some(link),
                    _ => {}
                }
            }
            // The kernel changes an IPv6 route's MTU with its link's, and would make others' routes seem to differ.
            libc::RTA_METRICS if route.is_ours() => route.mtu = number(raw.value(), RTAX_MTU),
            libc::RTA_GATEWAY | RTA_VIA => route.gateway = gateway(header, &raw),
            libc::RTA_MULTIPATH => {
                let hop = first_live_hop(header, raw.value());
                route.multipath = true;
                route.link = hop.map(|(link, _)| link);
                route.gateway = hop.and_then(|(_, gateway)| gateway);
            }
            _ => {}
        }
    }
    route.destination = IpNet::new(destination, header.destination_prefix_length).ok()?;
    Some(route)
}

fn route_attribute(header: &RouteHeader, raw: &NlaBuffer<&[u8]>) -> Option<RouteAttribute> {
    RouteAttribute::parse_with_param(raw, (header.address_family, header.kind, RouteLwEnCapType::None)).ok()
}

fn ip(address: &RouteAddress) -> Option<IpAddr> {
    match *address {
        RouteAddress::Inet(v4) => Some(v4.into()),
        RouteAddress::Inet6(v6) => Some(v6.into()),
        _ => None,
    }
}

fn gateway(header: &RouteHeader, raw: &NlaBuffer<&[u8]>) -> Option<IpAddr> {
    match route_attribute(header, raw)? {
        RouteAttribute::Gateway(address) => ip(&address),
        RouteAttribute::Via(RouteVia::Inet(v4)) => Some(v4.into()),
        RouteAttribute::Via(RouteVia::Inet6(v6)) => Some(v6.into()),
        _ => None,
    }
}

/// The link and gateway of the first next hop that is not dead. It reads `struct rtnexthop` itself, because the crate's
/// parser fails if any one attribute of a hop is odd.
fn first_live_hop(header: &RouteHeader, mut hops: &[u8]) -> Option<(u32, Option<IpAddr>)> {
    loop {
        let (length, rest) = hops.split_first_chunk()?;
        let (&[flags, _weight], rest) = rest.split_first_chunk()?;
        let (link, rest) = rest.split_first_chunk()?;
        let length = usize::from(u16::from_ne_bytes(*length));
        let header_length = hops.len() - rest.len();
        let nested = hops.get(header_length..length)?;
        if !RouteNextHopFlags::from_bits_retain(flags).contains(RouteNextHopFlags::Dead) {
            let via = attributes(nested).find(|raw| matches!(raw.kind(), libc::RTA_GATEWAY | RTA_VIA));
            return Some((u32::from_ne_bytes(*link), via.and_then(|raw| gateway(header, &raw))));
        }
        hops = hops.get(length.next_multiple_of(4)..)?;
    }
}

/// The state is a set of bits, of which a forwarding entry may have several.
fn is_permanent(header: &NeighbourHeader) -> bool {
    u16::from(header.state) & libc::NUD_PERMANENT != 0
}

fn neighbour(header: &NeighbourHeader, payload: &[u8]) -> Option<Neighbour> {
    let rest = after(header, payload);
    let address = parse_ip(attribute(rest, libc::NDA_DST)?).ok()?;
    // An unresolved entry has none.
    let mac = attribute(rest, libc::NDA_LLADDR).and_then(|value| value.try_into().ok()).unwrap_or_default();
    Some(Neighbour { link: header.ifindex, address, mac })
}

pub fn neighbour_limit(payload: &[u8]) -> Option<u32> {
    number(payload.get(NEIGHBOUR_TABLE_HEADER..)?, NDTA_THRESH3)
}

fn fdb_entry(payload: &[u8]) -> Option<FdbEntry> {
    let header = NeighbourHeader::parse(payload).ok()?;
    let rest = after(&header, payload);
    let mac = attribute(rest, libc::NDA_LLADDR)?.try_into().ok()?;
    let permanent = is_permanent(&header);
    let mut entry = FdbEntry { link: header.ifindex, mac, remote: None, port: None, vni: None, permanent };
    for raw in attributes(rest) {
        match raw.kind() {
            // In the bridge family, `NeighbourAttribute` leaves this as bytes.
            libc::NDA_DST => entry.remote = parse_ip(raw.value()).ok(),
            libc::NDA_PORT | libc::NDA_VNI => match NeighbourAttribute::parse_with_param(&raw, header.family).ok()? {
                NeighbourAttribute::Port(port) => entry.port = Some(port),
                NeighbourAttribute::Vni(vni) => entry.vni = Some(vni),
                _ => {}
            },
            _ => {}
        }
    }
    Some(entry)
}

#[cfg(test)]
mod tests;
