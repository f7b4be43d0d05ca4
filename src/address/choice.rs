//! The ranking of a host's own addresses. Pure.

use std::net::IpAddr;

use ipnet::IpNet;
use serde::Serialize;

use super::host::Host;
use crate::base::ip::{self, Family};
use crate::config::{AddressConfig, Filter};
use crate::netlink::{Address, Link, Route};

const CONTAINER_LINKS: [&str; 13] =
    ["docker", "br-", "cni", "cbr", "podman", "virbr", "lxc", "lxd", "incus", "kube-", "flannel", "cali", "cilium"];

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Candidate {
    pub address: IpAddr,
    pub interface: String,
    pub chosen: bool,
    pub reason: String,
}

/// The rule that chose an address.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Basis {
    Pinned(&'static str),
    Provider,
    Remembered,
    TowardServer,
    DefaultRoute,
    Provisional,
}

impl Basis {
    pub fn explain(self) -> String {
        match self {
            Basis::Pinned(by) => return format!("named by {by}"),
            Basis::Provider => "listed by the cloud provider",
            Basis::Remembered => "chosen before and still usable",
            Basis::TowardServer => "on the interface that leads to the API server",
            Basis::DefaultRoute => "on the interface of the best default route",
            Basis::Provisional => "first in the fixed order; provisional, as no route vouches for it",
        }
        .to_owned()
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Pick {
    pub address: IpAddr,
    pub interface: String,
    pub basis: Basis,
}

/// Why an address cannot be used at this moment.
pub fn unusable(host: &Host, address: &Address) -> Option<String> {
    let link = host.link(address);
    let reason = match ip::unfit_for_node(address.ip()) {
        Some(kind) => return Some(format!("a {kind} address")),
        None if link.is_some_and(Link::has_our_name) => "on the agent's own tunnel device",
        None if link.is_some_and(|link| !link.enabled) => "its interface is down",
        None if link.is_some_and(|link| !link.carrier) => "its interface has no carrier",
        None if address.duplicate => "another host has it: duplicate address detection failed",
        None if address.tentative => "tentative: duplicate address detection is still running",
        None if address.temporary => "a temporary privacy address",
        None if address.host_scope => "its scope is this host only",
        None => return None,
    };
    Some(reason.to_owned())
}

pub fn filtered_out(config: &AddressConfig, address: IpAddr, interface: Option<&str>) -> Option<String> {
    let by_interface =
        interface.and_then(|name| refusal("--interface", &config.interfaces, |glob| Some(glob.matches(name))));
    // A range says nothing about the other family.
    let within = |net: &IpNet| (Family::of_net(*net) == Family::of(address)).then(|| net.contains(&address));
    by_interface.or_else(|| refusal("--subnet", &config.subnets, within))
}

fn refusal<T: std::fmt::Display>(
    flag: &str,
    filters: &[Filter<T>],
    matches: impl Fn(&T) -> Option<bool>,
) -> Option<String> {
    if let Some(filter) = filters.iter().find(|filter| filter.excludes && matches(&filter.pattern) == Some(true)) {
        return Some(format!("excluded by {flag} !{}", filter.pattern));
    }
    let mut included = filters.iter().filter(|filter| !filter.excludes).filter_map(|f| matches(&f.pattern)).peekable();
    (included.peek().is_some() && !included.any(|found| found)).then(|| format!("not matched by {flag}"))
}

/// Why an address is out of the running.
pub fn ineligible(host: &Host, config: &AddressConfig, address: &Address) -> Option<String> {
    unusable(host, address).or_else(|| filtered_out(config, address.ip(), Some(&host.interface(address)))).or_else(
        || {
            let range = config.cluster_cidrs.iter().find(|range| range.contains(&address.ip()))?;
            Some(format!("inside the cluster range {range}"))
        },
    )
}

/// The eligible addresses of one family.
pub struct Field<'a> {
    host: &'a Host,
    family: Family,
    eligible: Vec<&'a Address>,
    /// Links that hold an IPv4 address wider than a /32.
    with_subnet: Vec<u32>,
}

impl<'a> Field<'a> {
    pub fn new(host: &'a Host, config: &AddressConfig, family: Family) -> Field<'a> {
        let runs =
            |address: &&Address| Family::of(address.ip()) == family && ineligible(host, config, address).is_none();
        let eligible: Vec<&Address> = host.addresses.iter().filter(runs).collect();
        let wide = eligible.iter().filter(|address| family == Family::V4 && address.net.prefix_len() < 32);
        let mut with_subnet: Vec<u32> = wide.map(|address| address.link).collect();
        with_subnet.dedup();
        Field { host, family, eligible, with_subnet }
    }

    /// `current` breaks ties among addresses that nothing vouches for, so that a newcomer displaces none.
    pub fn choose(&self, remembered: Option<IpAddr>, current: &[IpAddr]) -> Option<Pick> {
        let of_family = |route: &&Route| Family::of_net(route.destination) == self.family;
        let vouched = |routes: &'a [Route], same_family: bool, basis| {
            let mut routes = routes.iter().filter(|route| of_family(route) == same_family);
            routes.find_map(|route| self.vouched_by(route)).map(|address| (address, basis))
        };
        let kept = self.eligible.iter().find(|address| Some(address.ip()) == remembered);
        let (address, basis) = kept
            .map(|address| (*address, Basis::Remembered))
            .or_else(|| vouched(&self.host.toward_server, true, Basis::TowardServer))
            .or_else(|| vouched(&self.host.default_routes, true, Basis::DefaultRoute))
            .or_else(|| vouched(&self.host.toward_server, false, Basis::TowardServer))
            .or_else(|| self.first_in_fixed_order(current).map(|address| (address, Basis::Provisional)))?;
        Some(Pick { address: address.ip(), interface: self.host.interface(address), basis })
    }

    /// A route vouches for the interface of its source, since the source itself may be a floating address.
    fn vouched_by(&self, route: &Route) -> Option<&'a Address> {
        let through = self.host.links.get(&route.link?);
        if through.is_some_and(|link| link.leads_nowhere() || !link.carrier) {
            return None;
        }
        let link = route.source.and_then(|source| self.host.find(source)).map(|source| source.link).or(route.link)?;
        let landmark = route.source.or(route.gateway);
        let order = |address: &&Address| {
            let same_subnet = landmark.is_some_and(|landmark| subnet(address).contains(&landmark));
            // Within one IPv6 subnet the kernel prefers SLAAC addresses, which a network may not route back.
            let autoconfigured = self.family == Family::V6 && !address.permanent;
            let is_source = Some(address.ip()) == route.source;
            let named = is_source && self.host.named_sources.contains(&address.ip());
            let floats = self.floating(address).is_some();
            (!named, floats, address.deprecated, !same_subnet, autoconfigured, !is_source, address.secondary)
        };
        self.eligible.iter().copied().filter(|address| address.link == link).min_by_key(order)
    }

    fn first_in_fixed_order(&self, current: &[IpAddr]) -> Option<&'a Address> {
        self.eligible.iter().copied().min_by_key(|address| {
            let named = self.host.named_sources.contains(&address.ip());
            let side = self.sidelined(address).filter(|_| !named).map(|(rank, _)| rank);
            let floats = self.floating(address).is_some();
            (side, floats, address.deprecated, address.secondary, !current.contains(&address.ip()), !address.permanent)
        })
    }

    /// Why an address looks like one that moves between hosts.
    fn floating(&self, address: &Address) -> Option<&'static str> {
        match address {
            _ if self.host.named_sources.contains(&address.ip()) => None,
            _ if self.host.server.contains(&address.ip()) => Some("the API server's address, which may float"),
            _ if address.deprecated => Some("deprecated"),
            _ if address.secondary => Some("a secondary address, which may float"),
            _ if address.net.prefix_len() == 32 && self.with_subnet.contains(&address.link) => {
                Some("a /32 beside a wider address, so it may float")
            }
            _ => None,
        }
    }

    /// Links that are seldom a host's uplink, the least likely with the highest rank.
    pub fn sidelined(&self, address: &Address) -> Option<(u8, &'static str)> {
        match self.host.link(address)? {
            link if link.leads_nowhere() => Some((3, "on a loopback or dummy interface")),
            link if CONTAINER_LINKS.iter().any(|name| link.name.starts_with(name)) => {
                Some((2, "on a container bridge"))
            }
            link if link.is_tunnel() => Some((1, "on a tunnel or VPN")),
            _ => None,
        }
    }

    pub fn why_it_lost(&self, address: &Address, winner: &Pick) -> String {
        let flaw = self.floating(address).or(self.sidelined(address).map(|(_, flaw)| flaw));
        let beside = self.host.interface(address) == winner.interface;
        let won = format!("{} is {}", winner.address, winner.basis.explain());
        match flaw {
            Some(flaw) => format!("{flaw}; {won}"),
            None if beside && !matches!(winner.basis, Basis::Pinned(_) | Basis::Remembered) => {
                let flaw = if address.permanent { "not the interface's main address" } else { "not permanent" };
                format!("{flaw}; {} comes first on {}", winner.address, winner.interface)
            }
            None => format!("usable, but {won}"),
        }
    }
}

/// A DHCPv6 address is a /128, but belongs to its link's /64.
fn subnet(address: &Address) -> IpNet {
    let length = if address.ip().is_ipv6() { address.net.prefix_len().min(64) } else { address.net.prefix_len() };
    IpNet::new(address.ip(), length).unwrap_or(address.net)
}
