//! The ranking of a host's own addresses. Pure.

use std::net::IpAddr;

use ipnet::IpNet;

use super::eligibility::ineligible;
use super::host::Host;
use super::pick::{Pick, Rule};
use crate::base::ip::Family;
use crate::config::AddressConfig;
use crate::netlink::{self, Address, Route};

const CONTAINER_LINKS: [&str; 13] =
    ["docker", "br-", "cni", "cbr", "podman", "virbr", "lxc", "lxd", "incus", "kube-", "flannel", "cali", "cilium"];

/// Orders the addresses of the interface that a route selects. The least wins: each field is a flaw, and
/// outweighs all those below it. The kernel's order breaks ties.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct RankOnInterface {
    /// It is not the route's explicit `src`, which shows the operator's intent.
    not_the_named_source: bool,
    /// It may move to another host, and take the Node's traffic with it.
    may_float: bool,
    /// Its preferred lifetime is over, so it is about to go.
    deprecated: bool,
    /// It shares no subnet with the route's source, or else its gateway.
    in_another_subnet: bool,
    /// Within one IPv6 subnet the kernel prefers SLAAC addresses, which a network may not route back.
    autoconfigured: bool,
    /// The kernel would send from another address.
    not_the_source: bool,
    /// It was added after another IPv4 address of its subnet.
    secondary: bool,
}

/// Orders the addresses when no route selects an interface, in the same way.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct RankWithoutRoute {
    /// `None`, which is least, for an ordinary interface or a route's named source.
    non_uplink: Option<NonUplink>,
    may_float: bool,
    deprecated: bool,
    secondary: bool,
    /// So that a newcomer does not displace an equal that is in use.
    not_in_use: bool,
    /// Leased or autoconfigured, so it may lapse.
    dynamic: bool,
}

/// Links that are seldom a host's uplink, the least likely last.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum NonUplink {
    Tunnel,
    OtherVrf,
    ContainerBridge,
    LoopbackOrDummy,
    Port,
}

impl NonUplink {
    pub fn holding(host: &Host, address: &Address) -> Option<NonUplink> {
        let link = host.link(address)?;
        if host.is_on_port(address) {
            Some(NonUplink::Port)
        } else if link.leads_nowhere() {
            Some(NonUplink::LoopbackOrDummy)
        } else if CONTAINER_LINKS.iter().any(|name| link.name.starts_with(name)) {
            Some(NonUplink::ContainerBridge)
        } else if netlink::vrf_of(&host.links, link).map(|vrf| vrf.index) != host.vrf {
            Some(NonUplink::OtherVrf)
        } else if link.is_tunnel() {
            Some(NonUplink::Tunnel)
        } else {
            None
        }
    }

    fn describe(self) -> &'static str {
        match self {
            NonUplink::Tunnel => "on a tunnel or VPN",
            NonUplink::OtherVrf => "in another VRF than the agent",
            NonUplink::Port => "on a port of a bond or bridge",
            NonUplink::ContainerBridge => "on a container bridge",
            NonUplink::LoopbackOrDummy => "on a loopback or dummy interface",
        }
    }
}

/// The eligible addresses of one family.
pub struct Ranking<'a> {
    host: &'a Host,
    family: Family,
    eligible: Vec<&'a Address>,
    /// Links that hold an IPv4 address wider than a /32.
    links_with_subnet: Vec<u32>,
}

impl<'a> Ranking<'a> {
    pub fn new(host: &'a Host, config: &AddressConfig, family: Family) -> Ranking<'a> {
        let mut eligible = Vec::new();
        let mut links_with_subnet = Vec::new();
        for address in &host.addresses {
            if Family::of(address.ip()) != family || ineligible(host, config, address).is_some() {
                continue;
            }
            eligible.push(address);
            if family == Family::V4 && address.net.prefix_len() < 32 {
                links_with_subnet.push(address.link);
            }
        }
        links_with_subnet.dedup();
        Ranking { host, family, eligible, links_with_subnet }
    }

    pub fn spans_interfaces(&self) -> bool {
        self.eligible.windows(2).any(|pair| pair[0].link != pair[1].link)
    }

    /// The first rule that gives an answer wins.
    pub fn choose(&self, remembered: Option<IpAddr>, in_use: &[IpAddr]) -> Option<Pick> {
        let pick =
            |address: &Address, rule| Pick { address: address.ip(), interface: self.host.interface(address), rule };
        let best_copy = remembered.and_then(|address| self.host.find(address));
        let copies = self.eligible.iter().filter(|address| Some(address.ip()) == remembered);
        if let Some(address) = copies.min_by_key(|address| Some(**address) != best_copy) {
            return Some(pick(address, Rule::Remembered));
        }
        let other_family = match self.family {
            Family::V4 => Family::V6,
            Family::V6 => Family::V4,
        };
        let from_peers = self.routes_to_local_server();
        for (routes, family, rule) in [
            (&self.host.toward_server, self.family, Rule::TowardServer),
            (&from_peers, self.family, Rule::TowardServer),
            (&self.host.default_routes, self.family, Rule::DefaultRoute),
            (&self.host.toward_server, other_family, Rule::TowardServer),
        ] {
            for route in routes.iter().filter(|route| Family::of_net(route.destination) == family) {
                if let Some(address) = self.best_for_route(route) {
                    return Some(pick(address, rule));
                }
            }
        }
        let first = self.eligible.iter().min_by_key(|address| self.rank_without_route(address, in_use))?;
        Some(pick(first, Rule::Provisional))
    }

    /// Other Nodes reach an API server on this host by the interface that has its address. This counts only for an
    /// ordinary interface without a default route, and only if the address has a subnet there (no /32 or /128).
    fn routes_to_local_server(&self) -> Vec<Route> {
        let host = self.host;
        let is_informative = |address: &&Address| {
            NonUplink::holding(host, address).is_none()
                && address.net.prefix_len() < address.net.max_prefix_len()
                && host.default_routes.iter().all(|route| route.link != Some(address.link))
        };
        let as_route =
            |address: &Address| Route { destination: address.net, link: Some(address.link), ..Route::default() };
        host.server.iter().filter_map(|server| host.find(*server)).filter(is_informative).map(as_route).collect()
    }

    /// The best address on the interface that has the route's source. The source itself may be a floating address.
    fn best_for_route(&self, route: &Route) -> Option<&'a Address> {
        let outgoing = route.link?;
        if self.host.links.get(&outgoing).is_some_and(|link| link.leads_nowhere() || !link.carrier) {
            return None;
        }
        let link = route.source.and_then(|source| self.host.find(source)).map_or(outgoing, |source| source.link);
        let on_link = self.eligible.iter().copied().filter(|address| address.link == link);
        on_link.min_by_key(|address| self.rank_on_interface(address, route))
    }

    fn rank_on_interface(&self, address: &Address, route: &Route) -> RankOnInterface {
        let is_source = Some(address.ip()) == route.source;
        let reference = route.source.or(route.gateway);
        RankOnInterface {
            not_the_named_source: !(is_source && self.is_named_source(address)),
            may_float: self.why_it_may_float(address).is_some(),
            deprecated: address.deprecated,
            in_another_subnet: !reference.is_some_and(|reference| subnet(address).contains(&reference)),
            autoconfigured: self.family == Family::V6 && !address.permanent,
            not_the_source: !is_source,
            secondary: address.secondary,
        }
    }

    fn rank_without_route(&self, address: &Address, in_use: &[IpAddr]) -> RankWithoutRoute {
        RankWithoutRoute {
            non_uplink: if self.is_named_source(address) { None } else { NonUplink::holding(self.host, address) },
            may_float: self.why_it_may_float(address).is_some(),
            deprecated: address.deprecated,
            secondary: address.secondary,
            not_in_use: !in_use.contains(&address.ip()),
            dynamic: !address.permanent,
        }
    }

    fn is_named_source(&self, address: &Address) -> bool {
        self.host.named_sources.contains(&address.ip())
    }

    /// Why an address looks like one that moves between hosts.
    fn why_it_may_float(&self, address: &Address) -> Option<&'static str> {
        if self.is_named_source(address) {
            None
        } else if self.host.server.contains(&address.ip()) {
            Some("the API server's address, which may float")
        } else if address.deprecated {
            Some("deprecated")
        } else if address.secondary {
            Some("a secondary address, which may float")
        } else if address.net.prefix_len() == 32 && self.links_with_subnet.contains(&address.link) {
            Some("a /32 beside a wider address, so it may float")
        } else {
            None
        }
    }

    pub fn why_it_lost(&self, address: &Address, winner: &Pick) -> String {
        let won = format!("{} is {}", winner.address, winner.rule);
        if let Some(flaw) = self.why_it_may_float(address) {
            return format!("{flaw}; {won}");
        }
        if let Some(non_uplink) = NonUplink::holding(self.host, address) {
            return format!("{}; {won}", non_uplink.describe());
        }
        let won_by_rank = !matches!(winner.rule, Rule::Pinned(_) | Rule::Remembered);
        if won_by_rank && self.host.interface(address) == winner.interface {
            let flaw = if address.permanent { "not the interface's main address" } else { "not permanent" };
            return format!("{flaw}; {} comes first on {}", winner.address, winner.interface);
        }
        format!("usable, but {won}")
    }
}

/// A DHCPv6 address is a /128, but belongs to its link's /64.
fn subnet(address: &Address) -> IpNet {
    let length = if address.ip().is_ipv6() { address.net.prefix_len().min(64) } else { address.net.prefix_len() };
    IpNet::new(address.ip(), length).unwrap_or(address.net)
}
