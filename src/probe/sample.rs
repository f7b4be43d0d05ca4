//! Which peers the service probes in one round. Pure.
//!
//! Their number is fixed, so that the cost does not grow with the cluster.

use std::collections::BTreeSet;
use std::rc::Rc;

use super::target::{PeerRange, ProbePlan};
use crate::base::ip::Family;
use crate::base::prefix_map::EVERYWHERE;
use crate::network::View;
use crate::peers::Peer;
use crate::routing::{State, Statuses};

pub const PEERS_PER_ROUND: usize = 8;
/// Leaves room for the rest of the sample, however many peers fail.
pub const MAX_SUSPECTS: usize = 3;
/// Of the peers that are sampled in turn, this many are called as well. The rest get only echoes.
const CALLED_IN_TURN: usize = 2;
/// Bounds each search in a cluster where few peers can be probed. The next round goes on from there.
const MAX_TRIES: usize = 64;

#[derive(Clone, Default)]
pub struct Sampler {
    /// The last peer that had its turn.
    cursor: Option<Rc<str>>,
    round: usize,
}

struct SampleBuilder<'a> {
    view: &'a View<'a>,
    statuses: &'a Statuses,
    nodes: BTreeSet<Rc<str>>,
    sample: Vec<PeerRange>,
}

impl Sampler {
    pub fn take(&mut self, view: &View<'_>, statuses: &Statuses, suspects: &[Rc<str>]) -> Vec<PeerRange> {
        let mut builder = SampleBuilder { view, statuses, nodes: BTreeSet::new(), sample: Vec::new() };
        let own_name = view.local.name.as_deref().unwrap_or_default();
        self.round += 1;

        for peer in suspects.iter().take(MAX_SUSPECTS).filter_map(|name| view.peers.get(name)) {
            builder.add(peer);
        }
        // Each agent takes the next Node by name, so every Node is in someone's sample in every round.
        let successors = || view.peers.ring_after(own_name).filter(|peer| peer.ready);
        builder.add_first(successors().filter(|peer| peer.answers_probes()));
        // Only calls show that an agent lives. If a suspect's agent is dead, nobody else calls the Node after it.
        if view.config.cni_conf_dir.is_some() {
            builder.add_first(successors().filter(|peer| peer.stand_in().is_some() && !suspects.contains(&peer.name)));
        }
        for state in State::ALL {
            builder.cover(state, self.round);
        }
        let always_called = builder.sample.len();
        let start = self.cursor.clone().unwrap_or_else(|| own_name.into());
        for peer in view.peers.ring_after(&start).take(MAX_TRIES) {
            if builder.is_full() {
                break;
            }
            builder.add(peer);
            self.cursor = Some(peer.name.clone());
        }
        let in_turn = builder.sample[always_called..].chunk_by_mut(|a, b| a.node == b.node);
        let mut in_turn = Vec::from_iter(in_turn);
        let first = (self.round * CALLED_IN_TURN).checked_rem(in_turn.len()).unwrap_or_default();
        in_turn.rotate_left(first);
        for range in in_turn.into_iter().skip(CALLED_IN_TURN).flatten() {
            if let ProbePlan::Send(target) = &mut range.plan {
                target.is_called = false;
            }
        }
        builder.sample
    }
}

impl SampleBuilder<'_> {
    fn is_full(&self) -> bool {
        self.nodes.len() >= PEERS_PER_ROUND
    }

    fn add_first<'p>(&mut self, peers: impl Iterator<Item = &'p Rc<Peer>>) {
        peers.take(MAX_TRIES).any(|peer| self.add(peer));
    }

    /// Says whether the peer is in the sample now.
    fn add(&mut self, peer: &Peer) -> bool {
        if self.nodes.contains(&peer.name) {
            return true;
        }
        if self.is_full() || !peer.ready {
            return false;
        }
        let mut ranges = PeerRange::all_of(self.view, self.statuses, peer);
        ranges.retain(|range| !range.is_skipped());
        if ranges.is_empty() {
            return false;
        }
        self.nodes.insert(peer.name.clone());
        self.sample.append(&mut ranges);
        true
    }

    /// Adds a peer whose range is in this state, for each family in which the sample has none.
    fn cover(&mut self, state: State, round: usize) {
        if self.statuses.count(state) == 0 {
            return;
        }
        for region in EVERYWHERE {
            let family = Some(Family::of_net(region));
            let is_covered = |range: &PeerRange| range.state == state && range.pod_cidr.map(Family::of_net) == family;
            if self.sample.iter().any(is_covered) {
                continue;
            }
            let peers = &self.view.peers;
            let mut nodes: Vec<&str> = self.statuses.nodes_in(region, state).collect();
            let first = (round * MAX_TRIES).checked_rem(nodes.len()).unwrap_or_default();
            nodes.rotate_left(first);
            self.add_first(nodes.into_iter().filter_map(|name| peers.get(name)));
        }
    }
}
