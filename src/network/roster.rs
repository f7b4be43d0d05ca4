//! All peers, indexed so that a change to one names just the ranges to plan again.

use std::collections::BTreeMap;
use std::rc::Rc;

use ipnet::IpNet;

use super::net_map::NetMap;
use super::peer::Peer;

#[derive(Clone, Debug, Default)]
pub struct Roster {
    peers: BTreeMap<Rc<str>, Rc<Peer>>,
    pub claims: NetMap<Rc<Peer>>,
    /// Keyed by host prefix.
    pub addresses: NetMap<Rc<Peer>>,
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

    /// Returns the ranges whose routes may change: none for a mere status update.
    pub fn update(&mut self, peer: Peer) -> Vec<IpNet> {
        let old = self.peers.get(&peer.name);
        if old.is_some_and(|old| **old == peer) {
            return Vec::new();
        }
        let contested = |cidr: &IpNet| self.claims.overlapping(*cidr).any(|(_, other)| other.name != peer.name);
        let only_readiness = old.is_some_and(|old| Peer { ready: peer.ready, ..Peer::clone(old) } == peer);
        let harmless = only_readiness && !peer.pod_cidrs.iter().any(contested);
        let mut touched = self.remove(&peer.name);
        touched.extend(footprint(&peer));
        self.insert(Rc::new(peer));
        if harmless { Vec::new() } else { touched }
    }

    pub fn remove(&mut self, name: &str) -> Vec<IpNet> {
        let Some(peer) = self.peers.remove(name) else { return Vec::new() };
        for net in footprint(&peer) {
            self.claims.remove(net, |other| other.name == peer.name);
            self.addresses.remove(net, |other| other.name == peer.name);
        }
        footprint(&peer).collect()
    }

    fn insert(&mut self, peer: Rc<Peer>) {
        peer.pod_cidrs.iter().for_each(|cidr| self.claims.insert(*cidr, peer.clone()));
        peer.addresses.iter().for_each(|address| self.addresses.insert((*address).into(), peer.clone()));
        self.peers.insert(peer.name.clone(), peer);
    }
}

fn footprint(peer: &Peer) -> impl Iterator<Item = IpNet> {
    peer.pod_cidrs.iter().copied().chain(peer.addresses.iter().map(|address| IpNet::from(*address)))
}
