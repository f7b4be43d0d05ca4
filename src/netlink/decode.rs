//! Kernel messages into our own types. Only the attributes that we use are read, so that an odd or
//! newer one elsewhere in a message costs nothing.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;
use netlink_packet_route::AddressFamily;
use netlink_packet_route::address::{AddressFlags, AddressHeader, AddressScope};
use netlink_packet_route::link::{LinkFlags, LinkHeader};
use netlink_packet_route::route::{RouteFlags, RouteHeader, RouteType};
use nix::libc;
use rtnetlink::packet_core::NLM_F_REPLACE;

use super::socket::{Error, Message, attribute, attributes, text};
use super::types::{Address, Forward, Link, Neighbour, Object, Route, RouteKind, Verb, Vxlan};

pub const RTA_VIA: u16 = 18;
const RTNH_F_DEAD: u8 = 1;
const IFLA_VXLAN_ID: u16 = 1;
const IFLA_VXLAN_GROUP: u16 = 2;
const IFLA_VXLAN_LINK: u16 = 3;
const IFLA_VXLAN_LOCAL: u16 = 4;
const IFLA_VXLAN_LEARNING: u16 = 7;
const IFLA_VXLAN_PORT: u16 = 15;
const IFLA_VXLAN_GROUP6: u16 = 16;
const IFLA_VXLAN_LOCAL6: u16 = 17;

/// `None` for a message that is none of our business. One that cannot be read is an error, never absence.
pub fn decode(message: Message<'_>) -> Result<Option<(Verb, Object)>, Error> {
    let payload = message.payload;
    let family = AddressFamily::from(*payload.first().ok_or(Error::Garbled)?);
    let is_ip = matches!(family, AddressFamily::Inet | AddressFamily::Inet6);
    let verb = match message.kind {
        libc::RTM_DELLINK | libc::RTM_DELADDR | libc::RTM_DELROUTE | libc::RTM_DELNEIGH => Verb::Removed,
        _ if message.flags & NLM_F_REPLACE != 0 => Verb::Replaced,
        _ => Verb::Added,
    };
    let decoded = match message.kind {
        // A bridge reports its ports' comings and goings in messages of its own family.
        libc::RTM_NEWLINK | libc::RTM_DELLINK if family == AddressFamily::Unspec => {
            link(payload).map(|link| (verb, Object::Link(link)))
        }
        libc::RTM_NEWADDR | libc::RTM_DELADDR if is_ip => address(payload).map(|found| (verb, Object::Address(found))),
        libc::RTM_NEWROUTE | libc::RTM_DELROUTE if is_ip => {
            let header = RouteHeader::parse(payload).map_err(|_| Error::Garbled)?;
            let selective = header.tos != 0 || header.source_prefix_length != 0;
            if header.table != libc::RT_TABLE_MAIN || selective || header.flags.contains(RouteFlags::Cloned) {
                return Ok(None);
            }
            route(payload).map(|route| (verb, Object::Route(route)))
        }
        libc::RTM_NEWNEIGH | libc::RTM_DELNEIGH if is_ip || family == AddressFamily::Bridge => {
            neighbour(payload, is_ip, verb)
        }
        _ => return Ok(None),
    };
    decoded.map(Some).ok_or(Error::Garbled)
}

fn number(value: &[u8]) -> Option<u32> {
    value.first_chunk().copied().map(u32::from_ne_bytes)
}

fn port(value: &[u8]) -> Option<u16> {
    value.first_chunk().copied().map(u16::from_be_bytes)
}

fn ip(value: &[u8]) -> Option<IpAddr> {
    <[u8; 4]>::try_from(value).map(IpAddr::from).or_else(|_| <[u8; 16]>::try_from(value).map(IpAddr::from)).ok()
}

fn link(payload: &[u8]) -> Option<Link> {
    let header = LinkHeader::parse(payload).ok()?;
    let mut link = Link {
        index: header.index,
        enabled: header.flags.contains(LinkFlags::Up),
        carrier: header.flags.contains(LinkFlags::LowerUp),
        loopback: header.flags.contains(LinkFlags::Loopback),
        ..Link::default()
    };
    for (kind, value) in attributes(payload.get(16..)?) {
        match kind {
            libc::IFLA_IFNAME => link.name = text(value),
            libc::IFLA_MTU => link.mtu = number(value)?,
            libc::IFLA_ADDRESS => link.mac = value.try_into().ok(),
            libc::IFLA_MASTER => link.controller = number(value),
            libc::IFLA_LINKINFO => {
                link.kind = attribute(value, libc::IFLA_INFO_KIND).map(text).unwrap_or_default();
                link.vxlan = attribute(value, libc::IFLA_INFO_DATA).filter(|_| link.kind == "vxlan").map(vxlan);
            }
            _ => {}
        }
    }
    Some(link)
}

fn vxlan(data: &[u8]) -> Vxlan {
    let mut vxlan = Vxlan::default();
    for (kind, value) in attributes(data) {
        match kind {
            IFLA_VXLAN_ID => vxlan.vni = number(value).unwrap_or_default(),
            IFLA_VXLAN_PORT => vxlan.port = port(value).unwrap_or_default(),
            IFLA_VXLAN_LOCAL | IFLA_VXLAN_LOCAL6 => vxlan.local = ip(value),
            IFLA_VXLAN_LEARNING => vxlan.learning = value != [0],
            IFLA_VXLAN_LINK | IFLA_VXLAN_GROUP | IFLA_VXLAN_GROUP6 => {
                vxlan.bound |= value.iter().any(|byte| *byte != 0)
            }
            _ => {}
        }
    }
    vxlan
}

fn address(payload: &[u8]) -> Option<Address> {
    let header = AddressHeader::parse(payload).ok()?;
    let rest = payload.get(8..)?;
    // On a point-to-point link, IFA_ADDRESS is the far end.
    let local = ip(attribute(rest, libc::IFA_LOCAL).or_else(|| attribute(rest, libc::IFA_ADDRESS))?)?;
    let bits = attribute(rest, libc::IFA_FLAGS).and_then(number).unwrap_or(header.flags.bits().into());
    let has = |flag| AddressFlags::from_bits_retain(bits).contains(flag);
    Some(Address {
        link: header.index,
        net: IpNet::new(local, header.prefix_len).ok()?,
        // One bit means "secondary" for IPv4 and "temporary" for IPv6.
        secondary: has(AddressFlags::Secondary) && local.is_ipv4(),
        temporary: has(AddressFlags::Secondary) && local.is_ipv6(),
        tentative: has(AddressFlags::Tentative),
        duplicate: has(AddressFlags::Dadfailed),
        deprecated: has(AddressFlags::Deprecated),
        permanent: has(AddressFlags::Permanent),
        host_scope: header.scope == AddressScope::Host,
        has_prefix_route: !has(AddressFlags::Noprefixroute),
    })
}

pub fn route(payload: &[u8]) -> Option<Route> {
    let header = RouteHeader::parse(payload).ok()?;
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
    for (kind, value) in attributes(payload.get(12..)?) {
        match kind {
            libc::RTA_DST => destination = ip(value)?,
            libc::RTA_PRIORITY => route.metric = number(value)?,
            libc::RTA_PREFSRC => route.source = ip(value),
            // IPv6 shows its reject routes as leading to the loopback device.
            libc::RTA_OIF if route.kind == RouteKind::Unicast => route.link = number(value),
            libc::RTA_GATEWAY | RTA_VIA => route.gateway = gateway(kind, value),
            libc::RTA_MULTIPATH => {
                route.multipath = true;
                (route.link, route.gateway) =
                    first_live_hop(value).map_or((None, None), |(link, via)| (Some(link), via));
            }
            _ => {}
        }
    }
    route.destination = IpNet::new(destination, header.destination_prefix_length).ok()?;
    Some(route)
}

fn gateway(kind: u16, value: &[u8]) -> Option<IpAddr> {
    match kind {
        libc::RTA_GATEWAY => ip(value),
        RTA_VIA => ip(value.get(2..)?),
        _ => None,
    }
}

fn first_live_hop(mut hops: &[u8]) -> Option<(u32, Option<IpAddr>)> {
    loop {
        let &[low, high, flags, _, a, b, c, d] = hops.first_chunk()?;
        let length = usize::from(u16::from_ne_bytes([low, high]));
        let nested = hops.get(8..length)?;
        if flags & RTNH_F_DEAD == 0 {
            return Some((u32::from_ne_bytes([a, b, c, d]), attributes(nested).find_map(|(kind, v)| gateway(kind, v))));
        }
        hops = hops.get(length.next_multiple_of(4)..)?;
    }
}

fn neighbour(payload: &[u8], is_ip: bool, verb: Verb) -> Option<(Verb, Object)> {
    let link = number(payload.get(4..)?)?;
    let permanent = u16::from_ne_bytes(*payload.get(8..)?.first_chunk()?) & libc::NUD_PERMANENT != 0;
    let rest = payload.get(12..)?;
    let mac = attribute(rest, libc::NDA_LLADDR).and_then(|value| value.try_into().ok());
    let remote = attribute(rest, libc::NDA_DST).and_then(ip);
    if is_ip {
        // An entry that is no longer permanent is as good as gone.
        let verb = if permanent { verb } else { Verb::Removed };
        return Some((verb, Object::Neighbour(Neighbour { link, address: remote?, mac: mac.unwrap_or_default() })));
    }
    let (port, vni) = (attribute(rest, libc::NDA_PORT).and_then(port), attribute(rest, libc::NDA_VNI).and_then(number));
    Some((verb, Object::Forward(Forward { link, mac: mac?, remote, port, vni, permanent })))
}

#[cfg(test)]
mod tests;
