//! All peers, indexed by prefix, so that a change to one yields just the ranges to plan again.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;
use std::rc::Rc;

use ipnet::IpNet;

use super::claims::ClaimIndex;
use super::peer::Peer;
use crate::api::NodeEvent;
use crate::base::key::PublicKey;
use crate::base::prefix_map::PrefixMap;

#[derive(Clone, Debug, Default)]
pub struct PeerIndex {
    by_name: BTreeMap<Rc<str>, Rc<Peer>>,
    claims: ClaimIndex,
    by_address: PrefixMap<Rc<Peer>>,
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
        &self.claims.by_pod_cidr
    }

    /// The pod CIDRs that their Nodes may no longer have after this event.
    pub fn affected_claims(&self, event: &NodeEvent<Rc<Peer>>) -> Vec<IpNet> {
        let claims = |peer: &Rc<Peer>| peer.pod_cidrs.to_vec();
        match event {
            NodeEvent::Listed(_) => self.all().flat_map(claims).collect(),
            NodeEvent::Changed(peer) | NodeEvent::Deleted(peer) => self.get(&peer.name).map(claims).unwrap_or_default(),
        }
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
        self.claims.mac_collisions(cidr)
    }

    /// Returns the ranges whose routes may change: none for a mere status update.
    pub fn update(&mut self, peer: impl Into<Rc<Peer>>) -> Vec<IpNet> {
        let peer: Rc<Peer> = peer.into();
        let affects_routes = match self.by_name.get(&peer.name) {
            None => true,
            Some(old) if *old == peer => return Vec::new(),
            Some(old) => {
                // Health changes no route, and age counts only in ranking one claim against another.
                let Peer { ready, has_fault, created, .. } = *peer;
                let only_rank_changed = Peer { ready, has_fault, created, ..Peer::clone(old) } == *peer;
                !only_rank_changed || self.claims.rivals(&peer).next().is_some()
            }
        };
        let mut touched = self.remove(&peer.name);
        touched.extend(footprint(&peer));
        self.insert(peer);
        if affects_routes { touched } else { Vec::new() }
    }

    /// Returns the ranges whose routes may change.
    pub fn remove(&mut self, name: &str) -> Vec<IpNet> {
        let Some(peer) = self.by_name.remove(name) else { return Vec::new() };
        self.claims.remove(&peer);
        for address in &peer.addresses {
            self.by_address.remove(IpNet::from(*address), |other| other.name == peer.name);
        }
        if let Some(offer) = peer.offer() {
            self.by_key.remove(&(offer.key, peer.name.clone()));
        }
        footprint(&peer)
    }

    fn insert(&mut self, peer: Rc<Peer>) {
        self.claims.insert(&peer);
        for address in &peer.addresses {
            self.by_address.insert(IpNet::from(*address), peer.clone());
        }
        self.by_key.extend(peer.offer().map(|offer| (offer.key, peer.name.clone())));
        self.by_name.insert(peer.name.clone(), peer);
    }
}

/// The ranges around which routes depend on this peer.
fn footprint(peer: &Peer) -> Vec<IpNet> {
    let addresses = peer.addresses.iter().copied().map(IpNet::from);
    peer.pod_cidrs.iter().copied().chain(addresses).collect()
}
