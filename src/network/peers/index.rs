//! All peers, indexed so that a change to one names just the ranges to plan again.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;
use std::rc::Rc;

use ipnet::IpNet;

use super::announcement::tunnel_mac;
use super::peer::Peer;
use crate::base::ip;
use crate::base::key::PublicKey;
use crate::netlink::Mac;
use crate::network::prefix_map::{ALL_IPV6, PrefixMap};

#[derive(Clone, Debug, Default)]
pub struct PeerIndex {
    by_name: BTreeMap<Rc<str>, Rc<Peer>>,
    by_pod_cidr: PrefixMap<Rc<Peer>>,
    by_address: PrefixMap<Rc<Peer>>,
    /// The IPv6 pod CIDRs by their tunnel MAC, which is too short to tell all of them apart.
    by_mac: BTreeSet<(Mac, IpNet)>,
    /// Names by WireGuard key. Any Node can announce any key.
    by_key: BTreeSet<(PublicKey, Rc<str>)>,
}

impl PeerIndex {
    pub fn new(peers: impl IntoIterator<Item = Rc<Peer>>) -> PeerIndex {
        let mut index = PeerIndex::default();
        for peer in peers {
            index.insert(peer);
        }
        index
    }

    /// In the order of their names.
    pub fn all(&self) -> impl ExactSizeIterator<Item = &Rc<Peer>> {
        self.by_name.values()
    }

    pub fn get(&self, name: &str) -> Option<&Rc<Peer>> {
        self.by_name.get(name)
    }

    /// Every peer once, from the first whose name sorts after `name` and round again.
    pub fn ring_after(&self, name: &str) -> impl Iterator<Item = &Rc<Peer>> {
        let after = self.by_name.range::<str, _>((Bound::Excluded(name), Bound::Unbounded));
        let up_to = self.by_name.range::<str, _>((Bound::Unbounded, Bound::Included(name)));
        after.chain(up_to).map(|(_, peer)| peer)
    }

    /// Peers by the pod CIDRs that they claim.
    pub fn claims(&self) -> &PrefixMap<Rc<Peer>> {
        &self.by_pod_cidr
    }

    /// Peers by their addresses, as host prefixes.
    pub fn addresses(&self) -> &PrefixMap<Rc<Peer>> {
        &self.by_address
    }

    pub fn keys(&self) -> impl Iterator<Item = PublicKey> {
        self.by_key.iter().map(|(key, _)| *key)
    }

    pub fn with_key(&self, key: PublicKey) -> impl Iterator<Item = &Peer> {
        let entries = self.by_key.range((key, Rc::default())..).take_while(move |(other, _)| *other == key);
        entries.filter_map(|(_, name)| self.get(name)).map(Rc::as_ref)
    }

    /// Another Node that announces this one's key.
    pub fn sharing_key_with(&self, peer: &Peer) -> Option<Rc<str>> {
        self.with_key(peer.offer()?.key).find(|other| other.name != peer.name).map(|other| other.name.clone())
    }

    /// The claims that lie apart from `cidr` and yet have its tunnel MAC.
    pub fn mac_collisions(&self, cidr: IpNet) -> Vec<(IpNet, &Rc<Peer>)> {
        let mut collisions = Vec::new();
        if cidr.addr().is_ipv4() {
            return collisions;
        }
        let mac = tunnel_mac(cidr);
        for (_, net) in self.by_mac.range((mac, ALL_IPV6)..).take_while(|(other, _)| *other == mac) {
            if !ip::overlap(*net, cidr) {
                collisions.extend(self.by_pod_cidr.at(*net).iter().map(|peer| (*net, peer)));
            }
        }
        collisions
    }

    /// Returns the ranges whose routes may change: none for a mere status update.
    pub fn update(&mut self, peer: Peer) -> Vec<IpNet> {
        let affects_routes = match self.by_name.get(&peer.name) {
            None => true,
            Some(old) if **old == peer => return Vec::new(),
            Some(old) => {
                // Health counts only in ranking one claim against another.
                let only_health_changed =
                    Peer { ready: peer.ready, has_fault: peer.has_fault, ..Peer::clone(old) } == peer;
                !only_health_changed || self.has_rival(&peer)
            }
        };
        let mut touched = self.remove(&peer.name);
        touched.extend(footprint(&peer));
        self.insert(Rc::new(peer));
        if affects_routes { touched } else { Vec::new() }
    }

    /// Returns the ranges whose routes may change.
    pub fn remove(&mut self, name: &str) -> Vec<IpNet> {
        let Some(peer) = self.by_name.remove(name) else { return Vec::new() };
        for cidr in &peer.pod_cidrs {
            self.by_pod_cidr.remove(*cidr, |other| other.name == peer.name);
            if self.by_pod_cidr.at(*cidr).is_empty() {
                self.by_mac.remove(&(tunnel_mac(*cidr), *cidr));
            }
        }
        for address in &peer.addresses {
            self.by_address.remove(IpNet::from(*address), |other| other.name == peer.name);
        }
        if let Some(offer) = peer.offer() {
            self.by_key.remove(&(offer.key, peer.name.clone()));
        }
        footprint(&peer)
    }

    fn insert(&mut self, peer: Rc<Peer>) {
        for cidr in &peer.pod_cidrs {
            self.by_pod_cidr.insert(*cidr, peer.clone());
            if cidr.addr().is_ipv6() {
                self.by_mac.insert((tunnel_mac(*cidr), *cidr));
            }
        }
        for address in &peer.addresses {
            self.by_address.insert(IpNet::from(*address), peer.clone());
        }
        self.by_key.extend(peer.offer().map(|offer| (offer.key, peer.name.clone())));
        self.by_name.insert(peer.name.clone(), peer);
    }

    fn has_rival(&self, peer: &Peer) -> bool {
        peer.pod_cidrs.iter().any(|cidr| {
            let mut claims = self.by_pod_cidr.overlapping(*cidr).chain(self.mac_collisions(*cidr));
            claims.any(|(_, other)| other.name != peer.name)
        })
    }
}

/// The ranges around which routes depend on this peer.
fn footprint(peer: &Peer) -> Vec<IpNet> {
    let addresses = peer.addresses.iter().copied().map(IpNet::from);
    peer.pod_cidrs.iter().copied().chain(addresses).collect()
}
