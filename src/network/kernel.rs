//! A mirror of the part of the kernel's tables that bears on pod routes. A dump fills it, and events and our
//! own writes keep it current, so that one change costs one look-up.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use ipnet::IpNet;

use super::net_map::NetMap;
use crate::base::ip::{self, Family};
use crate::netlink::{
    self, Address, Event, Forward, Link, Links, Mac, Neighbour, Netlink, Object, Route, Verb, Write, tunnel_name,
};

/// What decides which routes and addresses are mirrored.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Scope {
    pub cluster_cidrs: Vec<IpNet>,
    pub pod_cidrs: Vec<IpNet>,
    pub addresses: Vec<IpAddr>,
}

#[derive(Debug, PartialEq)]
pub enum Impact {
    None,
    Destination(IpNet),
    /// A connected network came or went.
    Connected(IpNet),
    Everything,
    /// The kernel may have changed more than it announced.
    Unknown,
}

#[derive(Clone, Debug, Default)]
pub struct Kernel {
    pub scope: Scope,
    pub links: Links,
    /// The Node's own addresses and those on our tunnels.
    pub addresses: Vec<Address>,
    /// Our routes, and all others into the cluster range.
    pub routes: NetMap<Route>,
    pub connected: NetMap<Route>,
    pub default_routes: Vec<Route>,
    pub neighbours: BTreeMap<(u32, IpAddr), Neighbour>,
    pub forwards: BTreeMap<(u32, Mac), Forward>,
    /// The links that bear our tunnels' names.
    tunnels: BTreeMap<Family, u32>,
    /// Links that `routes` lead through, or once did.
    used_links: BTreeSet<u32>,
}

impl Kernel {
    pub fn new(scope: Scope, links: Links, mut addresses: Vec<Address>) -> Kernel {
        let named = |family| Some((family, links.values().find(|link| link.name == tunnel_name(family))?.index));
        let tunnels = Family::BOTH.into_iter().filter_map(named).collect();
        let kernel = Kernel { scope, links, tunnels, ..Kernel::default() };
        addresses.retain(|address| kernel.mirrors_address(address));
        Kernel { addresses, ..kernel }
    }

    /// `before_entries` learns the tunnels' indexes in time to subscribe to their entries.
    pub async fn read(
        netlink: &mut Netlink,
        scope: Scope,
        before_entries: impl FnOnce(Vec<u32>) -> Result<(), netlink::Error>,
    ) -> Result<Kernel, netlink::Error> {
        let links = netlink.links().await?;
        let mut addresses = netlink.addresses(&links, Link::has_our_name).await?;
        if !scope.addresses.iter().all(|own| addresses.iter().any(|address| address.ip() == *own)) {
            addresses = netlink.addresses(&links, |_| true).await?;
        }
        let mut kernel = Kernel::new(scope, links, addresses);
        for route in netlink.routes(|route| kernel.in_range(route) || is_connected(route) || route.is_default()).await?
        {
            kernel.change_route(Verb::Added, route);
        }
        kernel.default_routes.sort_by_key(|route| route.metric);
        let vxlan = |(family, index): (&Family, &u32)| kernel.tunnel(*family)?.vxlan.map(|_| (*family, *index));
        let tunnels: Vec<(Family, u32)> = kernel.tunnels.iter().filter_map(vxlan).collect();
        before_entries(tunnels.iter().map(|(_, index)| *index).collect())?;
        for (family, index) in tunnels {
            for entry in netlink.tunnel_entries(family, index).await? {
                kernel.absorb(Event::Changed(Verb::Added, entry));
            }
        }
        Ok(kernel)
    }

    /// The link with this family's tunnel name, whatever its kind.
    pub fn tunnel(&self, family: Family) -> Option<&Link> {
        self.links.get(self.tunnels.get(&family)?)
    }

    pub fn link_name(&self, index: u32) -> String {
        self.links.get(&index).map_or_else(|| format!("link {index}"), |link| link.name.clone())
    }

    pub fn leads_into_tunnel(&self, route: &Route) -> bool {
        route.link.and_then(|index| self.links.get(&index)).is_some_and(Link::is_tunnel)
    }

    /// In the words of `ip route`.
    pub fn describe(&self, route: &Route) -> String {
        let mut words = Vec::new();
        words.extend(route.gateway.map(|gateway| format!("via {gateway}")));
        words.extend(route.link.map(|link| format!("dev {}", self.link_name(link))));
        words.extend(route.multipath.then(|| "with further next hops".to_owned()));
        words.extend(words.is_empty().then(|| "unreachable".to_owned()));
        words.extend((!route.is_ours() && route.protocol != 0).then(|| format!("proto {}", route.protocol_name())));
        words.join(" ")
    }

    /// Routes to single pods of our own come and go with them, and are the CNI plugin's business.
    fn in_range(&self, route: &Route) -> bool {
        let inside = |ranges: &[IpNet]| ranges.iter().any(|range| range.contains(&route.destination));
        let to_own_pods = inside(&self.scope.pod_cidrs) && !self.scope.pod_cidrs.contains(&route.destination);
        route.is_ours() || inside(&self.scope.cluster_cidrs) && !to_own_pods
    }

    fn is_tunnel(&self, link: u32) -> bool {
        self.tunnels.values().any(|index| *index == link)
    }

    fn mirrors_address(&self, address: &Address) -> bool {
        self.scope.addresses.contains(&address.ip())
            || self.is_tunnel(address.link) && ip::unfit_for_node(address.ip()).is_none()
    }

    pub fn absorb(&mut self, event: Event) -> Impact {
        let Event::Changed(verb, object) = event else { return Impact::Unknown };
        let present = verb != Verb::Removed;
        match object {
            Object::Route(route) if route.is_default() => Impact::Unknown,
            Object::Route(route) => self.change_route(verb, route),
            Object::Link(link) => self.change_link(present, link),
            Object::Address(address) => self.change_address(present, &address),
            Object::Neighbour(entry) if self.is_tunnel(entry.link) => {
                change_entry(&mut self.neighbours, (entry.link, entry.address), present.then_some(entry))
            }
            Object::Forward(entry) if self.is_tunnel(entry.link) => {
                change_entry(&mut self.forwards, (entry.link, entry.mac), present.then_some(entry))
            }
            Object::Neighbour(_) | Object::Forward(_) => Impact::None,
        }
    }

    /// Records a write that the kernel accepted. Those to links and addresses call for a new dump instead.
    pub fn record(&mut self, write: Write) {
        let (verb, object) = match write {
            Write::AddRoute(route) => (Verb::Added, Object::Route(route)),
            Write::ReplaceRoute(route) => (Verb::Replaced, Object::Route(route)),
            Write::DeleteRoute(route) => (Verb::Removed, Object::Route(route)),
            Write::SetNeighbour(entry) => (Verb::Added, Object::Neighbour(entry)),
            Write::DeleteNeighbour(entry) => (Verb::Removed, Object::Neighbour(entry)),
            Write::SetForward(entry) => (Verb::Added, Object::Forward(entry)),
            Write::DeleteForward(entry) => (Verb::Removed, Object::Forward(entry)),
            _ => return,
        };
        self.absorb(Event::Changed(verb, object));
    }

    fn change_route(&mut self, verb: Verb, route: Route) -> Impact {
        // IPv6 shows a next hop that another program appended to our route as part of ours.
        if route.multipath && route.is_ours() && route.destination.addr().is_ipv6() {
            self.change_route(verb, Route { multipath: false, ..route });
            self.change_route(verb, Route { protocol: 0, link: None, gateway: None, source: None, ..route });
            return Impact::Unknown;
        }
        let in_range = self.in_range(&route);
        if route.is_default() && !in_range {
            self.default_routes.push(route);
            return Impact::None;
        }
        let connected = change_table(&mut self.connected, verb, route, is_connected(&route));
        let routed = change_table(&mut self.routes, verb, route, in_range);
        self.used_links.extend(route.link.filter(|_| in_range));
        let shares_metric =
            || self.routes.at(route.destination).iter().any(|other| other.metric == route.metric && *other != route);
        match () {
            // IPv6 merges and splits next hops, and an event does not say where among equals a route went.
            () if in_range && (route.multipath || shares_metric() || verb == Verb::Removed && !routed) => {
                Impact::Unknown
            }
            () if connected => Impact::Connected(route.destination),
            () if routed => Impact::Destination(route.destination),
            () => Impact::None,
        }
    }

    fn change_link(&mut self, present: bool, link: Link) -> Impact {
        let index = link.index;
        let ours = link.has_our_name() || self.is_tunnel(index);
        let went_down = !(present && link.enabled);
        let old = if present { self.links.insert(index, link) } else { self.links.remove(&index) };
        let in_use = self.used_links.contains(&index)
            || self.addresses.iter().any(|address| address.link == index)
            || self.default_routes.iter().any(|route| route.link == Some(index));
        if ours || in_use && old.as_ref() != self.links.get(&index) {
            return Impact::Unknown;
        }
        if !went_down || !old.is_some_and(|old| old.enabled) {
            return Impact::None;
        }
        // IPv4 routes go with their link unannounced.
        let gone: Vec<Route> = self.connected.values().filter(|route| route.link == Some(index)).copied().collect();
        let mut impacts: Vec<Impact> = gone.into_iter().map(|route| self.change_route(Verb::Removed, route)).collect();
        if impacts.len() > 1 { Impact::Everything } else { impacts.pop().unwrap_or(Impact::None) }
    }

    fn change_address(&self, present: bool, address: &Address) -> Impact {
        if self.mirrors_address(address) {
            return if present && self.addresses.contains(address) { Impact::None } else { Impact::Unknown };
        }
        // A link that loses its last IPv4 address loses its routes unannounced; one that holds ours keeps them.
        let holds_ours = self.addresses.iter().any(|own| own.link == address.link && own.ip().is_ipv4());
        let flushes = !present && address.ip().is_ipv4() && !address.secondary && !holds_ours;
        if flushes && self.used_links.contains(&address.link) { Impact::Unknown } else { Impact::None }
    }
}

fn is_connected(route: &Route) -> bool {
    route.is_connected() && !route.is_ours() && ip::unfit_for_node(route.destination.addr()).is_none()
}

/// Says whether the table changed. Even a route that does not `belong` can replace one that does.
fn change_table(table: &mut NetMap<Route>, verb: Verb, route: Route, belongs: bool) -> bool {
    let destination = route.destination;
    if verb == Verb::Removed {
        return table.remove(destination, |old| *old == route);
    }
    if table.at(destination).contains(&route) {
        return false;
    }
    let replaced = verb == Verb::Replaced && table.remove(destination, |old| old.metric == route.metric);
    if belongs {
        table.insert(destination, route);
    }
    replaced || belongs
}

fn change_entry<K: Ord, V: PartialEq + Copy>(table: &mut BTreeMap<K, V>, key: K, value: Option<V>) -> Impact {
    let old = match value {
        Some(value) => table.insert(key, value),
        None => table.remove(&key),
    };
    if old == value { Impact::None } else { Impact::Everything }
}
