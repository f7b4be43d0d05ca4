//! A mirror of the part of the kernel's tables that bears on pod routes. A dump fills it, and events and our
//! own writes keep it current, so that one change costs one look-up. Pure.

mod wireguard;

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use ipnet::IpNet;
pub use wireguard::WireguardMirror;

use crate::base::device::{Device, POD_BRIDGE};
use crate::base::ip;
use crate::base::prefix_map::PrefixMap;
use crate::netlink::{Address, Event, FdbEntry, Link, Links, Mac, Neighbour, Object, Route, RouteKind, Verb, Write};
use crate::peers::LocalNode;

/// What decides which routes and addresses are mirrored. When it changes, the mirror must be dumped anew.
#[derive(Clone, Copy)]
pub struct Scope<'a> {
    pub cluster_cidrs: &'a [IpNet],
    pub local: &'a LocalNode,
}

impl Scope<'_> {
    pub fn mirrors(&self, route: &Route) -> bool {
        self.is_pod_route(route) || is_connected(route) || route.is_default()
    }

    /// Routes to single pods of our own come and go with them, and are the CNI plugin's business.
    fn is_pod_route(&self, route: &Route) -> bool {
        let inside = |ranges: &[IpNet]| ranges.iter().any(|range| range.contains(&route.destination));
        let own = &self.local.pod_cidrs;
        let to_own_pods = inside(own) && !own.contains(&route.destination);
        route.is_ours() || (inside(self.cluster_cidrs) && !to_own_pods)
    }
}

/// What must be planned again after an event.
#[derive(Debug, PartialEq)]
pub enum Impact {
    None,
    Destination(IpNet),
    /// A connected network came or went.
    Connected(IpNet),
    Everything,
    /// The host gained or lost an address that is not the Node's.
    Address(IpNet),
    /// The kernel may have changed more than it announced.
    Unknown,
}

#[derive(Clone, Debug, Default)]
pub struct Mirror {
    pub links: Links,
    /// The Node's own addresses and those on our devices.
    pub addresses: Vec<Address>,
    /// Our routes but for the fences, and all others into the cluster range.
    pub routes: PrefixMap<Route>,
    pub fences: PrefixMap<Route>,
    pub connected: PrefixMap<Route>,
    /// The best first.
    pub default_routes: Vec<Route>,
    /// Of our devices, by link and address.
    pub neighbours: BTreeMap<(u32, IpAddr), Neighbour>,
    /// Of our devices, by link and MAC.
    pub fdb: BTreeMap<(u32, Mac), FdbEntry>,
    /// Absent if there is no such device, or we may not read it.
    pub wireguard: Option<WireguardMirror>,
    pub has_pod_bridge: bool,
    /// Every address of this host with its link, indexed by each address that it is [`taken_by`].
    taken: PrefixMap<(u32, IpNet)>,
    /// The links that bear our devices' names.
    named_links: BTreeMap<Device, u32>,
    /// The destinations of our routes to peers, by the link that they lead through.
    peer_ranges: BTreeMap<u32, BTreeSet<IpNet>>,
    /// Links that `routes` lead through, or once did.
    used_links: BTreeSet<u32>,
}

impl Mirror {
    pub fn new(scope: Scope<'_>, links: Links, mut addresses: Vec<Address>, routes: Vec<Route>) -> Mirror {
        let named_links = links.values().filter_map(|link| Some((Device::named(&link.name)?, link.index))).collect();
        let has_pod_bridge = links.values().any(|link| link.name == POD_BRIDGE);
        let mut mirror = Mirror { links, named_links, has_pod_bridge, ..Mirror::default() };
        for address in &addresses {
            mirror.change_taken(Verb::Added, address);
        }
        addresses.retain(|address| mirror.mirrors_address(scope, address));
        mirror.addresses = addresses;
        for route in routes {
            mirror.change_route(scope, Verb::Added, route);
        }
        mirror.default_routes.sort_by_key(|route| route.metric);
        mirror
    }

    /// Completes a dump with our devices' neighbours and FDB entries.
    pub fn add_entries(&mut self, scope: Scope<'_>, entries: Vec<Object>) {
        for entry in entries {
            self.note_event(scope, Event::Changed(Verb::Added, entry));
        }
    }

    /// The link with this device's name, whatever its kind.
    pub fn link_named(&self, device: Device) -> Option<&Link> {
        self.links.get(self.named_links.get(&device)?)
    }

    /// The links that have both the name and the kind of a device of ours.
    pub fn own_devices(&self) -> impl Iterator<Item = (Device, &Link)> {
        Device::ALL.into_iter().filter_map(|device| Some((device, self.own_device(device)?)))
    }

    pub fn own_device(&self, device: Device) -> Option<&Link> {
        self.link_named(device).filter(|link| link.kind == device.kind())
    }

    /// Each link that our routes to peers have led through, with the destinations of those that do now.
    pub fn peer_ranges(&self) -> &BTreeMap<u32, BTreeSet<IpNet>> {
        &self.peer_ranges
    }

    pub fn has_peer_routes(&self, link: u32) -> bool {
        self.peer_ranges.get(&link).is_some_and(|ranges| !ranges.is_empty())
    }

    pub fn link_name(&self, index: u32) -> String {
        match self.links.get(&index) {
            Some(link) => link.name.clone(),
            None => format!("link {index}"),
        }
    }

    pub fn link_of(&self, route: &Route) -> Option<&Link> {
        self.links.get(&route.link?)
    }

    /// Into any program's tunnel.
    pub fn leads_into_tunnel(&self, route: &Route) -> bool {
        self.link_of(route).is_some_and(Link::is_tunnel)
    }

    /// The subnets of this host's own addresses that overlap `range`, each with its link.
    pub fn subnets_overlapping(&self, range: IpNet) -> impl Iterator<Item = (IpNet, u32)> {
        // Another overlay may hold the whole cluster range on its device while it is being replaced.
        let routes = self.connected.overlapping(range);
        let subnets = routes.filter(|(_, route)| route.is_automatic() && !self.leads_into_tunnel(route));
        subnets.filter_map(|(net, route)| Some((net, route.link?)))
    }

    /// The address of this host that is `address`, or whose subnet broadcasts at it; and its link.
    pub fn holder_of(&self, address: IpAddr) -> Option<(u32, IpNet)> {
        self.taken.at(address.into()).first().copied()
    }

    /// As `ip route` prints it.
    pub fn describe(&self, route: &Route) -> String {
        let mut words: Vec<String> = Vec::new();
        if let Some(gateway) = route.gateway {
            words.push(format!("via {gateway}"));
        }
        if let Some(link) = route.link {
            words.push(format!("dev {}", self.link_name(link)));
        }
        if route.multipath {
            words.push("with further next hops".to_owned());
        }
        if words.is_empty() {
            words.push(if route.kind == RouteKind::Local { "local" } else { "unreachable" }.to_owned());
        }
        if !route.is_ours() && route.protocol != 0 {
            words.push(format!("proto {}", route.protocol_name()));
        }
        words.join(" ")
    }

    pub fn note_event(&mut self, scope: Scope<'_>, event: Event) -> Impact {
        let Event::Changed(verb, object) = event else { return Impact::Unknown };
        match object {
            Object::Route(route) if route.is_default() => Impact::Unknown,
            Object::Route(route) => self.change_route(scope, verb, route),
            Object::Link(link) => self.change_link(scope, verb, link),
            Object::Address(address) => self.change_address(scope, verb, &address),
            Object::Neighbour(entry) if self.has_our_name(entry.link) => {
                change_entry(&mut self.neighbours, verb, (entry.link, entry.address), entry)
            }
            Object::FdbEntry(entry) if self.has_our_name(entry.link) => {
                change_entry(&mut self.fdb, verb, (entry.link, entry.mac), entry)
            }
            Object::Neighbour(_) | Object::FdbEntry(_) => Impact::None,
        }
    }

    /// Applies a write that the kernel accepted. Writes to links and addresses need a new dump instead.
    pub fn note_write(&mut self, scope: Scope<'_>, write: Write) {
        let (verb, object) = match write {
            Write::AddRoute(route) => (Verb::Added, Object::Route(route)),
            Write::ReplaceRoute(route) => (Verb::Replaced, Object::Route(route)),
            Write::DeleteRoute(route) => (Verb::Removed, Object::Route(route)),
            Write::SetNeighbour(entry) => (Verb::Added, Object::Neighbour(entry)),
            Write::DeleteNeighbour(entry) => (Verb::Removed, Object::Neighbour(entry)),
            Write::SetFdbEntry(entry) => (Verb::Added, Object::FdbEntry(entry)),
            Write::DeleteFdbEntry(entry) => (Verb::Removed, Object::FdbEntry(entry)),
            _ => return,
        };
        self.note_event(scope, Event::Changed(verb, object));
    }

    fn has_our_name(&self, link: u32) -> bool {
        self.named_links.values().any(|index| *index == link)
    }

    fn mirrors_address(&self, scope: Scope<'_>, address: &Address) -> bool {
        let on_our_device = self.has_our_name(address.link) && ip::unfit_for_node(address.ip()).is_none();
        on_our_device || scope.local.addresses.contains(&address.ip())
    }

    fn change_route(&mut self, scope: Scope<'_>, verb: Verb, route: Route) -> Impact {
        // IPv6 shows a next hop that another program appended to our route as part of ours.
        if route.multipath && route.is_ours() && route.destination.addr().is_ipv6() {
            let ours = Route { multipath: false, ..route };
            let theirs = Route { protocol: 0, link: None, gateway: None, source: None, ..route };
            self.change_route(scope, verb, ours);
            self.change_route(scope, verb, theirs);
            return Impact::Unknown;
        }
        let fences_changed = change_table(&mut self.fences, verb, route, route.is_fence());
        let is_pod_route = scope.is_pod_route(&route) && !route.is_fence();
        if route.is_default() && !is_pod_route {
            self.default_routes.push(route);
            return Impact::None;
        }
        let connected_changed = change_table(&mut self.connected, verb, route, is_connected(&route));
        let routes_changed = change_table(&mut self.routes, verb, route, is_pod_route);
        if routes_changed {
            self.index_peer_range(route.destination);
        }
        if is_pod_route {
            self.used_links.extend(route.link);
            // IPv6 merges and splits next hops, and an event does not say where among equals a route went.
            let installed = self.routes.at(route.destination);
            let has_equal = installed.iter().any(|other| other.metric == route.metric && *other != route);
            let removed_unknown = verb == Verb::Removed && !routes_changed;
            if route.multipath || has_equal || removed_unknown {
                return Impact::Unknown;
            }
        }
        if connected_changed {
            Impact::Connected(route.destination)
        } else if routes_changed || fences_changed {
            Impact::Destination(route.destination)
        } else {
            Impact::None
        }
    }

    fn index_peer_range(&mut self, destination: IpNet) {
        for ranges in self.peer_ranges.values_mut() {
            ranges.remove(&destination);
        }
        for route in self.routes.at(destination).iter().filter(|route| route.is_ours()) {
            if let Some(link) = route.link {
                self.peer_ranges.entry(link).or_default().insert(destination);
            }
        }
    }

    fn change_link(&mut self, scope: Scope<'_>, verb: Verb, link: Link) -> Impact {
        let index = link.index;
        let is_ours = link.has_our_name() || self.has_our_name(index);
        let bridge_came_or_went = link.name == POD_BRIDGE && self.has_pod_bridge == (verb == Verb::Removed);
        let old = match verb {
            Verb::Removed => self.links.remove(&index),
            Verb::Added | Verb::Replaced => self.links.insert(index, link),
        };
        let new = self.links.get(&index);
        if is_ours || bridge_came_or_went || (self.is_in_use(index) && old.as_ref() != new) {
            return Impact::Unknown;
        }
        let went_down = old.is_some_and(|old| old.enabled) && !new.is_some_and(|new| new.enabled);
        if !went_down {
            return Impact::None;
        }
        // The kernel deletes the IPv4 routes of a link that goes down, and sends no event for them.
        let gone: Vec<Route> = self.connected.values().filter(|route| route.link == Some(index)).copied().collect();
        let mut impact = Impact::None;
        for route in &gone {
            impact = self.change_route(scope, Verb::Removed, *route);
        }
        if gone.len() > 1 { Impact::Everything } else { impact }
    }

    fn is_in_use(&self, link: u32) -> bool {
        self.used_links.contains(&link)
            || self.addresses.iter().any(|address| address.link == link)
            || self.default_routes.iter().any(|route| route.link == Some(link))
    }

    /// Says whether anything changed.
    fn change_taken(&mut self, verb: Verb, address: &Address) -> bool {
        let entry = (address.link, address.net);
        let is_held = verb != Verb::Removed && !address.duplicate;
        let mut was_held = false;
        for taken in taken_by(address.net) {
            was_held = self.taken.remove(taken.into(), |other| *other == entry);
            if is_held {
                self.taken.insert(taken.into(), entry);
            }
        }
        is_held != was_held
    }

    fn change_address(&mut self, scope: Scope<'_>, verb: Verb, address: &Address) -> Impact {
        let changed = self.change_taken(verb, address);
        if self.mirrors_address(scope, address) {
            let unchanged = verb != Verb::Removed && self.addresses.contains(address);
            return if unchanged { Impact::None } else { Impact::Unknown };
        }
        // A link that loses its last IPv4 address loses its routes with no event. One that has the Node's keeps them.
        let holds_ours = self.addresses.iter().any(|own| own.link == address.link && own.ip().is_ipv4());
        let may_be_last = verb == Verb::Removed && address.ip().is_ipv4() && !address.secondary && !holds_ours;
        if may_be_last && self.used_links.contains(&address.link) {
            Impact::Unknown
        } else if changed {
            Impact::Address(address.net)
        } else {
            Impact::None
        }
    }
}

/// The addresses that no other machine can have, once this host has this one: itself, and its subnet's broadcast.
pub fn taken_by(held: IpNet) -> impl Iterator<Item = IpAddr> {
    let has_broadcast = held.addr().is_ipv4() && held.prefix_len() < 31 && held.addr() != held.broadcast();
    [held.addr()].into_iter().chain(has_broadcast.then(|| held.broadcast()))
}

fn is_connected(route: &Route) -> bool {
    route.is_connected()
        && !route.is_ours()
        && !route.is_to_pod()
        && ip::unfit_for_node(route.destination.addr()).is_none()
}

/// Says whether the table changed. Even a route that does not `belong` can replace one that does.
fn change_table(table: &mut PrefixMap<Route>, verb: Verb, route: Route, belongs: bool) -> bool {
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

fn change_entry<K: Ord, V: PartialEq + Copy>(table: &mut BTreeMap<K, V>, verb: Verb, key: K, entry: V) -> Impact {
    let changed = match verb {
        Verb::Removed => table.remove(&key).is_some(),
        Verb::Added | Verb::Replaced => table.insert(key, entry) != Some(entry),
    };
    if changed { Impact::Everything } else { Impact::None }
}
