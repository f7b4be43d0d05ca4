//! The kernel's network objects, cut down to what the agent uses.

use std::collections::BTreeMap;
use std::fmt;
use std::net::IpAddr;

use ipnet::IpNet;

use crate::base::device::Device;

/// The routing protocol number that marks a route as ours.
pub const OUR_PROTOCOL: u8 = 107;
/// That of the CNI plugin's routes to single pods, which stay for as long as their pods do.
pub const POD_PROTOCOL: u8 = 108;
/// The metric of our `unreachable` routes for unrouted pod ranges. It lets any other route to the range win.
pub const FENCE_METRIC: u32 = 2_000_000;

#[rustfmt::skip]
const TUNNEL_KINDS: [&str; 16] = [
    "vxlan", "geneve", "ipip", "sit", "ip6tnl", "gre", "ip6gre", "gretap", "ip6gretap",
    "wireguard", "tun", "ovpn", "ovpn-dco", "xfrm", "vti", "vti6",
];

pub type Mac = [u8; 6];

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Link {
    pub index: u32,
    pub name: String,
    /// The driver's name for a virtual link; empty for hardware.
    pub kind: String,
    pub enabled: bool,
    pub carrier: bool,
    pub loopback: bool,
    /// It is point-to-point or does without ARP, so it has no link-layer address to send a packet to.
    pub layer3: bool,
    pub mtu: u32,
    pub mac: Option<Mac>,
    pub controller: Option<u32>,
    pub vxlan: Option<Vxlan>,
}

impl Link {
    pub fn has_our_name(&self) -> bool {
        Device::named(&self.name).is_some()
    }

    pub fn is_tunnel(&self) -> bool {
        TUNNEL_KINDS.contains(&self.kind.as_str())
    }

    /// Whether it delivers a packet by its destination, and not to the route's gateway. A pod's packet then arrives
    /// only if someone has told the far side of pod ranges. ipvlan does so even in its layer-2 mode.
    pub fn ignores_gateways(&self) -> bool {
        !self.leads_nowhere() && (self.layer3 || self.kind == "ipvlan")
    }

    /// Like a VLAN, a bond or a VPN, it is absent until some program makes it. A veth does not count: it is the NIC of
    /// a host that runs in a container.
    pub fn is_virtual(&self) -> bool {
        !self.kind.is_empty() && self.kind != "veth"
    }

    pub fn is_vrf(&self) -> bool {
        self.kind == "vrf"
    }

    /// Holds addresses, but carries no packets to other hosts.
    pub fn leads_nowhere(&self) -> bool {
        self.loopback || self.kind == "dummy"
    }
}

pub type Links = BTreeMap<u32, Link>;

/// The VRF that a link is in, or is.
pub fn vrf_of<'a>(links: &'a Links, link: &'a Link) -> Option<&'a Link> {
    if link.is_vrf() {
        return Some(link);
    }
    links.get(&link.controller?).filter(|controller| controller.is_vrf())
}

/// Whether a link is a port of a bridge or a bond, which takes all that arrives on it.
pub fn is_port(links: &Links, link: &Link) -> bool {
    link.controller.is_some() && vrf_of(links, link).is_none()
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Vxlan {
    pub vni: u32,
    pub port: u16,
    pub local: Option<IpAddr>,
    pub learning: bool,
    /// The link that its own packets are confined to.
    pub parent: Option<u32>,
    pub has_default_remote: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Address {
    pub link: u32,
    /// The address itself, with its prefix length.
    pub net: IpNet,
    pub secondary: bool,
    pub temporary: bool,
    pub tentative: bool,
    pub duplicate: bool,
    pub deprecated: bool,
    pub permanent: bool,
    pub host_scope: bool,
    pub has_prefix_route: bool,
}

impl Address {
    pub fn ip(&self) -> IpAddr {
        self.net.addr()
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum RouteKind {
    #[default]
    Unicast,
    Unreachable,
    Local,
    Other(u8),
}

/// A route of the main table, or one of ours in the local table. Of several next hops it shows the first that is alive.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Route {
    pub destination: IpNet,
    pub protocol: u8,
    pub kind: RouteKind,
    pub metric: u32,
    pub link: Option<u32>,
    pub gateway: Option<IpAddr>,
    pub source: Option<IpAddr>,
    /// Read only from our own routes.
    pub mtu: Option<u32>,
    pub onlink: bool,
    pub multipath: bool,
}

impl Route {
    /// An `unreachable` route, so that packets for the range do not take the default route.
    pub fn fence(destination: IpNet) -> Route {
        let kind = RouteKind::Unreachable;
        Route { destination, protocol: OUR_PROTOCOL, kind, metric: FENCE_METRIC, ..Route::default() }
    }

    /// The host's route to one of its pods.
    pub fn to_pod(address: IpAddr, link: u32) -> Route {
        Route { destination: address.into(), protocol: POD_PROTOCOL, link: Some(link), ..Route::default() }
    }

    pub fn is_to_pod(&self) -> bool {
        self.protocol == POD_PROTOCOL
    }

    pub fn is_fence(&self) -> bool {
        *self == Route::fence(self.destination)
    }

    pub fn is_ours(&self) -> bool {
        self.protocol == OUR_PROTOCOL
    }

    /// Ours of this kind are in the local table.
    pub fn is_our_local(&self) -> bool {
        self.is_ours() && self.kind == RouteKind::Local
    }

    /// Made by the kernel for an address's own subnet.
    pub fn is_automatic(&self) -> bool {
        self.protocol == nix::libc::RTPROT_KERNEL
    }

    pub fn is_from_router_advertisement(&self) -> bool {
        self.protocol == 9
    }

    pub fn is_default(&self) -> bool {
        self.destination.prefix_len() == 0 && self.kind == RouteKind::Unicast
    }

    /// Whether its destination is on-link, with no router between.
    pub fn is_connected(&self) -> bool {
        self.kind == RouteKind::Unicast && self.link.is_some() && self.gateway.is_none() && !self.is_default()
    }

    pub fn protocol_name(&self) -> impl fmt::Display {
        netlink_packet_route::route::RouteProtocol::from(self.protocol)
    }
}

/// The packet of a route lookup, as the arguments of `ip route get` describe it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct RouteQuery {
    pub source: Option<IpAddr>,
    pub destination: IpAddr,
    /// Absent for this host's own packets.
    pub from_link: Option<u32>,
    pub vrf: Option<u32>,
    pub mark: Option<u32>,
    pub protocol: Option<u8>,
}

impl RouteQuery {
    pub fn to(destination: IpAddr) -> RouteQuery {
        RouteQuery { source: None, destination, from_link: None, vrf: None, mark: None, protocol: None }
    }
}

/// A permanent entry of a link's neighbour table.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Neighbour {
    pub link: u32,
    pub address: IpAddr,
    pub mac: Mac,
}

/// Where a VXLAN device sends frames for one MAC. Port and VNI are absent when they are the device's own.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct FdbEntry {
    pub link: u32,
    pub mac: Mac,
    pub remote: Option<IpAddr>,
    pub port: Option<u16>,
    pub vni: Option<u32>,
    pub permanent: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Object {
    Link(Link),
    Address(Address),
    Route(Route),
    Neighbour(Neighbour),
    FdbEntry(FdbEntry),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verb {
    Added,
    Replaced,
    Removed,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Event {
    Changed(Verb, Object),
    /// Something changed and we cannot tell what: only a new dump will do.
    Lost,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Write {
    CreateVxlan {
        name: &'static str,
        vxlan: Vxlan,
        mac: Mac,
        mtu: u32,
    },
    CreateWireguard {
        name: &'static str,
        mtu: u32,
    },
    /// Also brings the link up and frees it from any bridge. Setting a MAC, even the same, flushes its neighbours.
    ConfigureLink {
        link: u32,
        mac: Option<Mac>,
        mtu: Option<u32>,
    },
    DeleteLink(u32),
    AddAddress {
        link: u32,
        net: IpNet,
    },
    DeleteAddress {
        link: u32,
        net: IpNet,
    },
    AddRoute(Route),
    /// Takes the place of the route with the same destination and metric, whoever made it.
    ReplaceRoute(Route),
    DeleteRoute(Route),
    SetNeighbour(Neighbour),
    DeleteNeighbour(Neighbour),
    SetFdbEntry(FdbEntry),
    DeleteFdbEntry(FdbEntry),
}
