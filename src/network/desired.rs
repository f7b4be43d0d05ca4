//! All that routes are planned from, apart from the kernel's state. Pure.

use std::net::IpAddr;
use std::rc::Rc;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::departed::Departed;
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

#[derive(Debug)]
pub struct Desired {
    pub config: NetworkConfig,
    pub local: LocalNode,
    pub peers: PeerIndex,
    pub departed: Departed,
    /// The API server's addresses, which no pod CIDR may cover.
    pub server: Vec<IpAddr>,
    /// Addresses that are known to lie in the Service range. Absent until the API server has been asked.
    pub service_addresses: Option<Vec<IpAddr>>,
    pub synced: Synced,
    /// Absent with `--encrypt off`, and for the commands that explain.
    pub key: Option<PrivateKey>,
    /// `--encrypt` is off, and peers have had time to stop sending to a WireGuard device from before.
    pub is_drained: bool,
}

impl Desired {
    /// With no peers, and nothing synced.
    pub fn new(config: NetworkConfig, local: LocalNode, server: Vec<IpAddr>) -> Desired {
        Desired {
            config,
            local,
            peers: PeerIndex::default(),
            departed: Departed::default(),
            server,
            service_addresses: Some(Vec::new()),
            synced: Synced::Nothing,
            key: None,
            is_drained: false,
        }
    }

    /// What was desired when the list was stored.
    pub fn restore(config: NetworkConfig, stored: StoredPeers, name: Option<&str>) -> Desired {
        let local = match name {
            Some(name) => LocalNode::decide(name, stored.own_node(), &[]),
            None => LocalNode::default(),
        };
        let mut desired = Desired::new(config, local, Vec::new());
        desired.replace_peers(stored.peers);
        desired.service_addresses = stored.service_addresses;
        desired.note_departures(stored.departed, Instant::now());
        // What will never be read need not be waited for.
        if name.is_none() {
            desired.synced = desired.synced.with_own_node();
        }
        if desired.config.routing == Routing::Off {
            desired.synced = desired.synced.with_peers();
            desired.is_drained = true;
        }
        desired
    }

    /// `nodes` may include our own.
    pub fn replace_peers(&mut self, nodes: impl IntoIterator<Item = Rc<Peer>>) {
        // The old index goes first, so that two are never held at once.
        self.peers = PeerIndex::default();
        if self.config.routing != Routing::Off {
            self.peers = PeerIndex::new(nodes.into_iter().filter(|node| !self.local.is_named(&node.name)));
        }
    }

    /// Remembers those of these former claims that no peer has any more.
    pub fn note_departures(&mut self, claims: Vec<IpNet>, now: Instant) {
        for range in claims.into_iter().filter(|range| self.peers.claims().at(*range).is_empty()) {
            self.departed.insert(range, now);
        }
    }

    /// The ranges to plan again for those that a peer's change has touched. A peer's address in a range that is fenced
    /// whole makes a gap, which changes the fence all around it.
    pub fn widen(&self, touched: Vec<IpNet>) -> Vec<IpNet> {
        let is_fenced_whole =
            |range: &IpNet| !self.local.addresses.iter().chain(&self.server).any(|it| range.contains(it));
        let around = |part: IpNet| {
            let mut ranges = self.config.cluster_cidrs.iter().copied().filter(is_fenced_whole);
            ranges.find(|range| part.prefix_len() == part.max_prefix_len() && range.contains(&part)).unwrap_or(part)
        };
        touched.into_iter().map(around).collect()
    }

    pub fn scope(&self) -> Scope<'_> {
        Scope { cluster_cidrs: &self.config.cluster_cidrs, local: &self.local }
    }
}
