//! The elements of the peer filter's sets, counted by reference. Pure.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::fmt;
use std::net::IpAddr;
use std::rc::Rc;
use std::time::Duration;

use ipnet::IpNet;
use tokio::time::Instant;

use crate::api::NodeEvent;
use crate::netlink::ElementChange;
use crate::peers::Peer;

/// How long an address stays in its set after its Node has changed to another, for packets that are still in flight.
pub const GRACE: Duration = Duration::from_secs(60);

/// Each set with nft's name for the type of its keys.
pub const SETS: [(&str, &str); 9] = [
    ("peers4", "ipv4_addr"),
    ("peers6", "ipv6_addr"),
    ("pods4", "ipv4_addr"),
    ("pods6", "ipv6_addr"),
    ("external4", "ipv4_addr"),
    ("external6", "ipv6_addr"),
    ("own4", "ipv4_addr"),
    ("own6", "ipv6_addr"),
    ("ports", "inet_service"),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Element {
    /// A peer's InternalIP.
    Peer(IpAddr),
    /// The first address of a peer's pod CIDR. A set of ranges would cost more to change as it grew.
    Pods(IpAddr),
    /// Where a peer's WireGuard packets come from through NAT.
    External(IpAddr),
    /// This Node's InternalIP.
    Own(IpAddr),
    /// A Node's VXLAN port.
    Port(u16),
}

impl Element {
    pub fn set(self) -> &'static str {
        match self {
            Element::Peer(IpAddr::V4(_)) => "peers4",
            Element::Peer(IpAddr::V6(_)) => "peers6",
            Element::Pods(IpAddr::V4(_)) => "pods4",
            Element::Pods(IpAddr::V6(_)) => "pods6",
            Element::External(IpAddr::V4(_)) => "external4",
            Element::External(IpAddr::V6(_)) => "external6",
            Element::Own(IpAddr::V4(_)) => "own4",
            Element::Own(IpAddr::V6(_)) => "own6",
            Element::Port(_) => "ports",
        }
    }

    pub fn change(self, is_wanted: bool) -> ElementChange {
        let key = match self {
            Element::Peer(address) | Element::Pods(address) | Element::External(address) | Element::Own(address) => {
                match address {
                    IpAddr::V4(v4) => v4.octets().to_vec(),
                    IpAddr::V6(v6) => v6.octets().to_vec(),
                }
            }
            Element::Port(port) => port.to_be_bytes().to_vec(),
        };
        ElementChange { set: self.set(), key, is_wanted }
    }

    pub fn from_key(set: &str, key: &[u8]) -> Option<Element> {
        let address = <[u8; 4]>::try_from(key).map(IpAddr::from).or(<[u8; 16]>::try_from(key).map(IpAddr::from)).ok();
        let port = key.try_into().ok().map(u16::from_be_bytes);
        let readings = [
            address.map(Element::Peer),
            address.map(Element::Pods),
            address.map(Element::External),
            address.map(Element::Own),
            port.map(Element::Port),
        ];
        readings.into_iter().flatten().find(|element| element.set() == set)
    }
}

impl fmt::Display for Element {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Element::Peer(address) | Element::Pods(address) | Element::External(address) | Element::Own(address) => {
                address.fmt(out)
            }
            Element::Port(port) => port.fmt(out),
        }
    }
}

/// An element that its Node no longer has, during its grace period.
struct Expiring {
    element: Element,
    /// Absent for this Node.
    peer: Option<Rc<str>>,
    until: Instant,
}

#[derive(Default)]
pub struct Members {
    cluster_cidrs: Vec<IpNet>,
    peers: BTreeMap<Rc<str>, Rc<Peer>>,
    own: Vec<Element>,
    /// What an earlier run left in the sets. It stays until the API server has answered.
    inherited: Vec<Element>,
    /// The oldest first.
    expiring: VecDeque<Expiring>,
    /// The number of references to each element from the fields above. Two Nodes may have the same address.
    counts: BTreeMap<Element, u32>,
    /// The netmask of each size of pod CIDR that has been seen.
    netmasks: BTreeSet<IpAddr>,
    /// The elements that were added or removed since the last [`Members::take_changes`].
    changed: BTreeSet<Element>,
}

impl Members {
    pub fn new(cluster_cidrs: Vec<IpNet>) -> Members {
        Members { cluster_cidrs, ..Members::default() }
    }

    pub fn all(&self) -> impl Iterator<Item = Element> {
        self.counts.keys().copied()
    }

    pub fn netmasks(&self) -> &BTreeSet<IpAddr> {
        &self.netmasks
    }

    pub fn inherit(&mut self, elements: Vec<Element>) {
        self.acquire(&elements);
        let earlier = std::mem::replace(&mut self.inherited, elements);
        self.release(&earlier);
    }

    pub fn set_own(&mut self, addresses: &[IpAddr], port: u16, now: Instant) {
        let elements: Vec<Element> = addresses.iter().copied().map(Element::Own).chain([Element::Port(port)]).collect();
        let earlier = std::mem::replace(&mut self.own, elements.clone());
        self.replace_elements(earlier, &elements, None, now);
    }

    pub fn note(&mut self, event: NodeEvent<Rc<Peer>>, now: Instant) {
        match event {
            NodeEvent::Listed(peers) => {
                let listed: BTreeSet<&str> = peers.iter().map(|peer| &*peer.name).collect();
                let gone: Vec<Rc<str>> = self.peers.keys().filter(|name| !listed.contains(&***name)).cloned().collect();
                gone.iter().for_each(|name| self.remove(name));
                peers.into_iter().for_each(|peer| self.update(peer, now));
            }
            NodeEvent::Changed(peer) => self.update(peer, now),
            NodeEvent::Deleted(peer) => self.remove(&peer.name),
        }
    }

    pub fn next_expiry(&self) -> Option<Instant> {
        self.expiring.front().map(|expiring| expiring.until)
    }

    pub fn expire(&mut self, now: Instant) {
        while let Some(expiring) = self.expiring.pop_front_if(|expiring| expiring.until <= now) {
            self.release(&[expiring.element]);
        }
    }

    /// The changes to the sets since the last call.
    pub fn take_changes(&mut self) -> Vec<ElementChange> {
        let changed = std::mem::take(&mut self.changed);
        changed.into_iter().map(|element| element.change(self.counts.contains_key(&element))).collect()
    }

    /// The changes that turn sets holding `found` into the wanted ones.
    pub fn difference(&self, found: &BTreeSet<Element>) -> Vec<ElementChange> {
        let missing = self.all().filter(|element| !found.contains(element)).map(|element| element.change(true));
        let extra = found.iter().filter(|element| !self.counts.contains_key(element));
        missing.chain(extra.map(|element| element.change(false))).collect()
    }

    fn pod_cidrs_of(&self, peer: &Peer) -> Vec<IpNet> {
        let is_in_cluster = |range: &IpNet| self.cluster_cidrs.iter().any(|cluster| cluster.contains(range));
        peer.pod_cidrs.iter().copied().filter(is_in_cluster).collect()
    }

    fn elements_of(&self, peer: &Peer) -> Vec<Element> {
        let internal = peer.addresses.iter().copied().map(Element::Peer);
        let pods = self.pod_cidrs_of(peer).into_iter().map(|range| Element::Pods(range.network()));
        let external = peer.offer().into_iter().flat_map(|offer| &offer.external).copied().map(Element::External);
        let port = peer.announcement.as_ref().map(|announcement| Element::Port(announcement.port));
        internal.chain(pods).chain(external).chain(port).collect()
    }

    fn update(&mut self, peer: Rc<Peer>, now: Instant) {
        self.netmasks.extend(self.pod_cidrs_of(&peer).iter().map(IpNet::netmask));
        let earlier = self.peers.insert(peer.name.clone(), peer.clone());
        let earlier = earlier.map(|earlier| self.elements_of(&earlier)).unwrap_or_default();
        self.replace_elements(earlier, &self.elements_of(&peer), Some(&peer.name), now);
    }

    fn replace_elements(&mut self, earlier: Vec<Element>, current: &[Element], peer: Option<&Rc<str>>, now: Instant) {
        self.acquire(current);
        for element in earlier {
            if current.contains(&element) {
                self.release(&[element]);
            } else {
                self.expiring.push_back(Expiring { element, peer: peer.cloned(), until: now + GRACE });
            }
        }
    }

    /// A deleted Node's elements go at once, with no grace period.
    fn remove(&mut self, name: &str) {
        let Some(peer) = self.peers.remove(name) else { return };
        let mut elements = self.elements_of(&peer);
        let is_from_peer = |expiring: &Expiring| expiring.peer.as_deref() == Some(name);
        elements.extend(self.expiring.iter().filter(|it| is_from_peer(it)).map(|it| it.element));
        self.expiring.retain(|it| !is_from_peer(it));
        self.release(&elements);
    }

    fn acquire(&mut self, elements: &[Element]) {
        for element in elements {
            let count = self.counts.entry(*element).or_default();
            *count += 1;
            if *count == 1 {
                self.toggle(*element);
            }
        }
    }

    fn release(&mut self, elements: &[Element]) {
        for element in elements {
            let Entry::Occupied(mut count) = self.counts.entry(*element) else { continue };
            *count.get_mut() -= 1;
            if *count.get() == 0 {
                count.remove();
                self.toggle(*element);
            }
        }
    }

    fn toggle(&mut self, element: Element) {
        if !self.changed.remove(&element) {
            self.changed.insert(element);
        }
    }
}
