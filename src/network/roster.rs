//! All peers, indexed so that a change to one names just the ranges to plan again.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use ipnet::IpNet;

use super::net_map::NetMap;
use super::peer::Peer;
use super::plan::EVERYWHERE;
use super::tunnel;
use crate::base::ip;
use crate::netlink::Mac;

#[derive(Clone, Debug, Default)]
pub struct Roster {
    peers: BTreeMap<Rc<str>, Rc<Peer>>,
    pub claims: NetMap<Rc<Peer>>,
    /// Keyed by host prefix.
    pub addresses: NetMap<Rc<Peer>>,
    /// The IPv6 claims by their tunnel MAC, which is too short to tell all of them apart.
    macs: BTreeSet<(Mac, IpNet)>,
}

impl Roster {
    pub fn new(peers: impl IntoIterator<Item = Rc<Peer>>) -> Roster {
        let mut roster = Roster::default();
        peers.into_iter().for_each(|peer| roster.insert(peer));
        roster
    }

    pub fn peers(&self) -> impl ExactSizeIterator<Item = &Rc<Peer>> {
        self.peers.values()
    }

    /// The claims that lie apart from `cidr` and yet have its tunnel MAC.
    pub fn twins(&self, cidr: IpNet) -> impl Iterator<Item = (IpNet, &Rc<Peer>)> {
        let mac = tunnel::mac(cidr);
        let nets = self
            .macs
            .range((mac, EVERYWHERE[1])..)
            .take_while(move |(other, _)| *other == mac && cidr.addr().is_ipv6());
        let apart = nets.map(|(_, net)| *net).filter(move |net| !ip::overlap(*net, cidr));
        apart.flat_map(|net| self.claims.at(net).iter().map(move |peer| (net, peer)))
    }

    /// Returns the ranges whose routes may change: none for a mere status update.
    pub fn update(&mut self, peer: Peer) -> Vec<IpNet> {
        let old = self.peers.get(&peer.name);
        if old.is_some_and(|old| **old == peer) {
            return Vec::new();
        }
        let contested = |cidr: &IpNet| {
            self.claims.overlapping(*cidr).chain(self.twins(*cidr)).any(|(_, other)| other.name != peer.name)
        };
        let only_readiness = old.is_some_and(|old| Peer { ready: peer.ready, ..Peer::clone(old) } == peer);
        let harmless = only_readiness && !peer.pod_cidrs.iter().any(contested);
        let mut touched = self.remove(&peer.name);
        touched.extend(self.footprint(&peer));
        self.insert(Rc::new(peer));
        if harmless { Vec::new() } else { touched }
    }

    pub fn remove(&mut self, name: &str) -> Vec<IpNet> {
        let Some(peer) = self.peers.remove(name) else { return Vec::new() };
        let footprint = self.footprint(&peer);
        for net in &footprint {
            self.claims.remove(*net, |other| other.name == peer.name);
            self.addresses.remove(*net, |other| other.name == peer.name);
            if self.claims.at(*net).is_empty() {
                self.macs.remove(&(tunnel::mac(*net), *net));
            }
        }
        footprint
    }

    fn footprint(&self, peer: &Peer) -> Vec<IpNet> {
        let twins = peer.pod_cidrs.iter().flat_map(|cidr| self.twins(*cidr)).map(|(net, _)| net);
        let addresses = peer.addresses.iter().map(|address| IpNet::from(*address));
        peer.pod_cidrs.iter().copied().chain(addresses).chain(twins).collect()
    }

    fn insert(&mut self, peer: Rc<Peer>) {
        peer.pod_cidrs.iter().for_each(|cidr| self.claims.insert(*cidr, peer.clone()));
        peer.addresses.iter().for_each(|address| self.addresses.insert((*address).into(), peer.clone()));
        self.macs
            .extend(peer.pod_cidrs.iter().filter(|cidr| cidr.addr().is_ipv6()).map(|cidr| (tunnel::mac(*cidr), *cidr)));
        self.peers.insert(peer.name.clone(), peer);
    }
}
