//! Which peers the service probes in one round. Pure.
//!
//! Their number is fixed, so that the cost does not grow with the cluster.

use std::collections::BTreeSet;
use std::rc::Rc;

use super::target::Subject;
use crate::base::ip::Family;
use crate::base::prefix_map::EVERYWHERE;
use crate::network::View;
use crate::peers::Peer;
use crate::routing::{State, Statuses};

pub const PEERS_PER_ROUND: usize = 8;
/// Leaves room for the rest of the sample, however many peers fail.
pub const MOST_SUSPECTS: usize = 3;
/// Bounds each search in a cluster where few peers can be probed. The next round goes on from there.
const MOST_TRIES: usize = 64;

pub type Sample = Vec<Subject>;

#[derive(Clone, Default)]
pub struct Sampler {
    /// The last peer that had its turn.
    cursor: Option<Rc<str>>,
    round: usize,
}

struct Picker<'a> {
    view: &'a View<'a>,
    statuses: &'a Statuses,
    nodes: BTreeSet<Rc<str>>,
    sample: Sample,
}

impl Sampler {
    pub fn take(&mut self, view: &View<'_>, statuses: &Statuses, suspects: &[Rc<str>]) -> Sample {
        let mut picker = Picker { view, statuses, nodes: BTreeSet::new(), sample: Vec::new() };
        let own_name = view.local.name.as_deref().unwrap_or_default();
        self.round += 1;

        for peer in suspects.iter().take(MOST_SUSPECTS).filter_map(|name| view.peers.get(name)) {
            picker.add(peer);
        }
        // Each agent takes the next Node by name, so every Node is in someone's sample in every round.
        for peer in view.peers.ring_after(own_name).filter(|peer| peer.ready && peer.answers_probes()).take(MOST_TRIES)
        {
            if picker.add(peer) {
                break;
            }
        }
        for state in State::ALL {
            picker.cover(state, self.round);
        }
        let start = self.cursor.clone().unwrap_or_else(|| own_name.into());
        for peer in view.peers.ring_after(&start).take(MOST_TRIES) {
            if picker.is_full() {
                break;
            }
            picker.add(peer);
            self.cursor = Some(peer.name.clone());
        }
        picker.sample
    }
}

impl Picker<'_> {
    fn is_full(&self) -> bool {
        self.nodes.len() >= PEERS_PER_ROUND
    }

    /// Says whether the peer is in the sample now.
    fn add(&mut self, peer: &Peer) -> bool {
        if self.nodes.contains(&peer.name) {
            return true;
        }
        if self.is_full() || !peer.ready {
            return false;
        }
        let mut subjects = Subject::all_of(self.view, self.statuses, peer);
        subjects.retain(|subject| !subject.is_skipped());
        if subjects.is_empty() {
            return false;
        }
        self.nodes.insert(peer.name.clone());
        self.sample.append(&mut subjects);
        true
    }

    /// Adds a peer whose range is in this state, for each family in which the sample has none.
    fn cover(&mut self, state: State, round: usize) {
        if self.statuses.count(state) == 0 {
            return;
        }
        for region in EVERYWHERE {
            let family = Some(Family::of_net(region));
            if self
                .sample
                .iter()
                .any(|subject| subject.state == state && subject.pod_cidr.map(Family::of_net) == family)
            {
                continue;
            }
            let peers = self.view.peers;
            let mut nodes: Vec<&str> = self.statuses.nodes_in(region, state).collect();
            let first = (round * MOST_TRIES).checked_rem(nodes.len()).unwrap_or_default();
            nodes.rotate_left(first);
            for peer in nodes.into_iter().take(MOST_TRIES).filter_map(|name| peers.get(name)) {
                if self.add(peer) {
                    break;
                }
            }
        }
    }
}
