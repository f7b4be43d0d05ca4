//! All that routes are planned from, apart from the kernel's state. Pure.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::rc::Rc;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::deleted_cidrs::DeletedCidrs;
use super::mirror::Scope;
use crate::base::key::PrivateKey;
use crate::config::{NetworkConfig, Routing};
use crate::peers::{LocalNode, Peer, PeerIndex, StoredPeers};

/// Which parts have come from the API server. The rest is from the state directory, and may be out of date.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Synced {
    Nothing,
    OwnNode,
    Peers,
    /// Only now may anything be removed or replaced.
    Everything,
}

impl Synced {
    pub fn with_own_node(self) -> Synced {
        match self {
            Synced::Nothing | Synced::OwnNode => Synced::OwnNode,
            Synced::Peers | Synced::Everything => Synced::Everything,
        }
    }

    pub fn with_peers(self) -> Synced {
        match self {
            Synced::Nothing | Synced::Peers => Synced::Peers,
            Synced::OwnNode | Synced::Everything => Synced::Everything,
        }
    }

    pub fn has_own_node(self) -> bool {
        matches!(self, Synced::OwnNode | Synced::Everything)
    }
}

/// Which routes may move between the direct path and the tunnel now. The two ends of a pair cannot move at one instant,
/// so each first accepts both paths for a while.
#[derive(Debug)]
pub enum Moves {
    /// For a process that does not stay to finish a move.
    All,
    Due(BTreeSet<IpNet>),
}

#[derive(Debug)]
pub struct Desired {
    pub config: NetworkConfig,
    pub local: LocalNode,
    pub peers: PeerIndex,
    /// Whether `peers` was ever filled, from the API server or the state directory.
    pub has_peer_list: bool,
    pub deleted_cidrs: DeletedCidrs,
    /// The API server's addresses, which no pod CIDR may cover.
    pub server: Vec<IpAddr>,
    /// Addresses that are known to lie in the Service range. Absent until the API server has been asked.
    pub service_addresses: Option<Vec<IpAddr>>,
    pub synced: Synced,
    /// Absent with `--encrypt off`, and outside the service.
    pub key: Option<PrivateKey>,
    /// `--encrypt` is off, and peers have had time to stop sending to a WireGuard device from before.
    pub is_drained: bool,
    pub moves: Moves,
}

impl Desired {
    /// With no peers, and nothing synced.
    pub fn new(config: NetworkConfig, local: LocalNode, server: Vec<IpAddr>) -> Desired {
        Desired {
            config,
            local,
            peers: PeerIndex::default(),
            has_peer_list: false,
            deleted_cidrs: DeletedCidrs::default(),
            server,
            service_addresses: Some(Vec::new()),
            synced: Synced::Nothing,
            key: None,
            is_drained: false,
            moves: Moves::All,
        }
    }

    /// What was desired when the list was stored.
    pub fn restore(config: NetworkConfig, stored: StoredPeers, name: Option<&str>) -> Desired {
        let local = match name {
            Some(name) => LocalNode::decide(name, stored.own_node(), &[]),
            None => LocalNode::default(),
        };
        let mut desired = Desired::new(config, local, Vec::new());
        desired.service_addresses = stored.service_addresses;
        // A host with no Node does not wait for one, and one that routes nothing does not wait for peers.
        if name.is_none() {
            desired.synced = desired.synced.with_own_node();
        }
        if desired.config.routing == Routing::Off {
            desired.synced = desired.synced.with_peers();
            desired.is_drained = true;
        } else {
            desired.replace_peers(stored.peers);
        }
        desired.note_deleted_cidrs(stored.deleted_cidrs, Instant::now());
        desired
    }

    /// `nodes` may include our own.
    pub fn replace_peers(&mut self, nodes: impl IntoIterator<Item = Rc<Peer>>) {
        // The old index goes first, so that two are never held at once.
        self.peers = PeerIndex::default();
        self.peers = PeerIndex::new(nodes.into_iter().filter(|node| !self.local.is_named(&node.name)));
        self.has_peer_list = true;
    }

    /// Remembers those of `claims` that no peer has any more.
    pub fn note_deleted_cidrs(&mut self, claims: Vec<IpNet>, now: Instant) {
        for range in claims.into_iter().filter(|range| self.peers.claims().at(*range).is_empty()) {
            self.deleted_cidrs.insert(range, now);
        }
    }

    /// The ranges to plan again for those that a peer's change has touched. A peer's address in a range that is fenced
    /// whole makes a gap, which changes the fence all around it.
    pub fn widen(&self, touched: Vec<IpNet>) -> Vec<IpNet> {
        let around = |part: IpNet| {
            let mut ranges = self.config.cluster_cidrs.iter().copied().filter(|range| !self.holds_host(*range));
            ranges.find(|range| part.prefix_len() == part.max_prefix_len() && range.contains(&part)).unwrap_or(part)
        };
        touched.into_iter().map(around).collect()
    }

    /// Whether this host or the API server has an address in `range`.
    pub fn holds_host(&self, range: IpNet) -> bool {
        self.local.addresses.iter().chain(&self.server).any(|address| range.contains(address))
    }

    pub fn scope(&self) -> Scope<'_> {
        Scope { cluster_cidrs: &self.config.cluster_cidrs, local: &self.local }
    }
}
