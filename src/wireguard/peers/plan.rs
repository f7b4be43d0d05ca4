//! The difference between the WireGuard peers that are wanted and those on the device. Pure.
//!
//! An entry stands for a key, and gets the ranges and endpoints of every Node that announces it. So no Node has to
//! be judged the key's owner: only its true holder completes a handshake, and one that copies it takes nothing.

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr};

use ipnet::IpNet;

use super::liveness::Liveness;
use crate::base::key::PublicKey;
use crate::config::Encrypt;
use crate::netlink::wireguard::{Change, Handshake, PeerEntry};
use crate::network::{View, WireguardMirror};
use crate::peers::Peer;
use crate::wireguard::endpoints;

/// Shorter than the 30 s for which Linux, like many NAT routers, remembers a flow with no answer.
pub const KEEPALIVE_SECONDS: u16 = 25;
/// Handshakes with more on-link peers at once would overflow the neighbour table, whose default limit is 1,024.
const MAX_EAGER_HANDSHAKES: usize = 500;

/// What routing has decided of peers' pod CIDRs.
pub trait RouteStates {
    fn is_claim_valid(&self, node: &Peer, cidr: IpNet) -> bool;

    /// Whether the range keeps its earlier route, as its Node's announcement cannot be read.
    fn is_held(&self, cidr: IpNet) -> bool;

    fn awaits_handshake(&self, node: &Peer, cidr: IpNet) -> bool;
}

#[derive(Debug, Default)]
pub struct Plan {
    /// In the order to make them in.
    pub changes: Vec<Change>,
    /// Each key's endpoint after the changes, if its one Node publishes that.
    pub published: Vec<(PublicKey, Option<SocketAddr>)>,
    /// An endpoint is to be replaced, but the kernel may have learnt a better one since the last reading.
    pub needs_reading: bool,
}

pub struct Planner<'a> {
    pub view: View<'a>,
    pub statuses: &'a dyn RouteStates,
    pub installed: &'a WireguardMirror,
    pub liveness: &'a Liveness,
    pub is_freshly_read: bool,
}

impl Planner<'_> {
    pub fn plan(&self, keys: &BTreeSet<PublicKey>) -> Plan {
        let mut plan = Plan::default();
        let mut removals: Vec<Change> = Vec::new();
        let mut revoked: Vec<IpNet> = Vec::new();
        for key in keys.iter().copied() {
            let nodes = self.nodes_with(key);
            let wanted = self.ranges(key, &nodes);
            let mut entry = self.installed.entry(key);
            if let Some(found) = entry
                && self.view.may_remove()
            {
                if wanted.is_empty() || found.has_preshared_key {
                    removals.push(Change::RemovePeer(key));
                    entry = None;
                } else {
                    revoked.extend(found.allowed.iter().filter(|range| !wanted.contains(range)));
                }
            }
            self.set_peer(key, &nodes, wanted, entry, &mut plan);
        }
        if !revoked.is_empty() {
            removals.push(Change::Revoke(revoked));
        }
        plan.changes.splice(0..0, removals);
        plan
    }

    /// The Nodes with this key and a valid claim, the best ranked first. The kernel accepts no peer with its own key.
    fn nodes_with(&self, key: PublicKey) -> Vec<&Peer> {
        if self.installed.interface.public_key == Some(key) {
            return Vec::new();
        }
        let mut nodes: Vec<&Peer> = self.view.peers.with_key(key).collect();
        nodes.retain(|node| self.valid_ranges(node).next().is_some());
        nodes.sort_by_key(|node| node.rank());
        nodes
    }

    fn valid_ranges(&self, node: &Peer) -> impl Iterator<Item = IpNet> {
        let is_valid = |cidr: &IpNet| self.statuses.is_claim_valid(node, *cidr);
        node.pod_cidrs.iter().copied().filter(is_valid)
    }

    fn ranges(&self, key: PublicKey, nodes: &[&Peer]) -> BTreeSet<IpNet> {
        let mut ranges: BTreeSet<IpNet> = BTreeSet::new();
        for node in nodes {
            ranges.extend(self.valid_ranges(node));
            ranges.extend(node.addresses.iter().copied().filter(|it| self.admits(node, *it)).map(IpNet::from));
        }
        let installed = self.installed.entry(key).into_iter().flat_map(|entry| &entry.allowed);
        ranges.extend(installed.filter(|range| self.statuses.is_held(**range)));
        ranges
    }

    /// Whether a Node may send from its own address, as connections that began on a direct route do. Their replies
    /// go outside the tunnel, which `require` cannot have.
    fn admits(&self, node: &Peer, address: IpAddr) -> bool {
        let view = &self.view;
        let holders = view.peers.addresses().at(address.into());
        let owner = self.installed.owner(address.into());
        // The Node that has the address keeps it, so that no other can take it by listing it too.
        let keeper = holders.iter().find(|it| owner.is_some() && it.offer().map(|offer| offer.key) == owner);
        let first_holder = keeper.or(holders.iter().min_by_key(|it| it.rank()));
        view.config.encrypt != Encrypt::Require
            && !view.in_cluster_range(address)
            && !view.local.addresses.contains(&address)
            && first_holder.is_some_and(|holder| holder.name == node.name)
    }

    fn set_peer(
        &self,
        key: PublicKey,
        nodes: &[&Peer],
        wanted: BTreeSet<IpNet>,
        entry: Option<&PeerEntry>,
        plan: &mut Plan,
    ) {
        let is_missing = |range: &IpNet| match self.installed.owner(*range) {
            None => true,
            // A stored list takes no range from another key.
            Some(owner) => (owner != key || entry.is_none()) && self.view.may_remove(),
        };
        let allow: Vec<IpNet> = wanted.into_iter().filter(is_missing).collect();
        if nodes.is_empty() || (entry.is_none() && allow.is_empty()) {
            return;
        }
        let mut candidates: Vec<SocketAddr> =
            nodes.iter().flat_map(|node| endpoints::candidates(&self.view, node)).collect();
        let mut seen: BTreeSet<SocketAddr> = BTreeSet::new();
        candidates.retain(|candidate| seen.insert(*candidate));
        let current = entry.and_then(|entry| entry.endpoint);
        // Otherwise a Node that copies the key could publish the holder's endpoint, and then take it back.
        let is_sole_node = nodes.len() == 1;
        let mut endpoint = self.new_endpoint(key, current, &candidates, is_sole_node);
        if endpoint.is_some() && current.is_some() && !self.is_freshly_read {
            plan.needs_reading = true;
            endpoint = None;
        } else {
            plan.published.push((key, endpoint.or(current).filter(|it| is_sole_node && candidates.contains(it))));
        }
        let has_answered = endpoint.is_none()
            && self.liveness.tries(key) == 0
            && entry.is_some_and(|entry| entry.handshake != Handshake::Never);
        let keepalive = self.keepalive(nodes, endpoint.or(current), has_answered);
        if endpoint.is_some() || !allow.is_empty() || entry.is_none_or(|entry| entry.keepalive != keepalive) {
            plan.changes.push(Change::SetPeer { key, endpoint, keepalive, allow });
        }
    }

    /// `None` while the present one works, or nothing better is known.
    fn new_endpoint(
        &self,
        key: PublicKey,
        current: Option<SocketAddr>,
        candidates: &[SocketAddr],
        is_sole_node: bool,
    ) -> Option<SocketAddr> {
        let Some(current) = current else { return candidates.first().copied() };
        let next = match candidates.iter().position(|candidate| *candidate == current) {
            Some(place) if self.liveness.has_failed(key) => place + 1,
            // Not always the first, which a Node that copies the key could keep changing.
            None if self.liveness.has_failed(key) => self.liveness.tries(key),
            None if is_sole_node && self.liveness.was_published(key, current) => 0,
            _ => return None,
        };
        candidates.get(next.checked_rem(candidates.len())?).copied().filter(|next| *next != current)
    }

    /// A host cannot tell whether it is behind NAT, so it sends keepalives on every path through a router. An on-link
    /// peer gets them only until it has answered.
    fn keepalive(&self, nodes: &[&Peer], endpoint: Option<SocketAddr>, has_answered: bool) -> u16 {
        let Some(endpoint) = endpoint else { return 0 };
        let is_behind_router = self.view.link_to(endpoint.ip()).is_none();
        // Its site may have the same private subnet as ours.
        let may_be_elsewhere = nodes.iter().filter_map(|node| node.offer()).any(|offer| !offer.external.is_empty());
        let is_eager = may_be_elsewhere || self.view.peers.all().len() <= MAX_EAGER_HANDSHAKES;
        let is_awaited = nodes.iter().any(|node| awaited_ranges(self.statuses, node).next().is_some());
        let is_contacted = is_awaited || (is_eager && !has_answered);
        if is_behind_router || is_contacted { KEEPALIVE_SECONDS } else { 0 }
    }
}

/// The Node's pod CIDRs that keep a plain route until there is a handshake.
pub fn awaited_ranges(statuses: &dyn RouteStates, node: &Peer) -> impl Iterator<Item = IpNet> {
    node.pod_cidrs.iter().copied().filter(move |cidr| statuses.awaits_handshake(node, *cidr))
}
