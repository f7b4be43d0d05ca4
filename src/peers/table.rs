//! Each peer, put together from its record and from what is known of its Node. Pure.
//!
//! A node writes its own record, so the record is used only after the Node was seen to agree with it, and until there
//! is a reason to check again. Otherwise the Node is read, and takes precedence.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

use tokio::time::Instant;

use super::claims::ClaimIndex;
use super::peer::Peer;
use super::record::ParsedRecord;
use crate::api::NodeEvent;
use crate::base::ip;
use crate::base::retry::{RateLimiter, jittered};

/// A record is written before its Node is labelled, but the two come by different watches.
const WAIT_FOR_RECORD: Duration = Duration::from_secs(1);
const FIRST_REREAD: Duration = Duration::from_secs(2);
const MAX_REREAD: Duration = Duration::from_secs(30);
/// How long it is remembered that a Node is unhealthy. If it still is, probes fail again and it is read again.
const HEALTH_TTL: Duration = Duration::from_secs(30);
/// However often a record changes or a probe fails, every agent reads that Node no more than this.
const READ_INTERVAL: Duration = Duration::from_secs(10);
const READ_BURST: u32 = 10;

#[derive(Default)]
pub struct PeerTable {
    entries: BTreeMap<Rc<str>, Entry>,
    claims: ClaimIndex,
    /// One for each entry that is in the state [`NodeState::Read`].
    checks: BTreeMap<Rc<str>, Check>,
    /// For the Nodes that were read recently.
    read_limits: BTreeMap<Rc<str>, RateLimiter>,
    /// The state last sent to routing, for each peer that has changed since. Absent until the whole list was sent.
    changed: Option<BTreeMap<Rc<str>, Option<Rc<Peer>>>>,
}

#[derive(Default)]
struct Entry {
    record: Option<Rc<Peer>>,
    node: NodeState,
    /// The Node's resource version when it was last read. It is `u64::MAX` if the Node was gone, and 0 if the watch
    /// has brought it since.
    read_version: u64,
    /// The version of a watch event that may be out of date, until the next read.
    doubted_version: Option<u64>,
}

/// A Node at one resource version.
#[derive(Clone)]
pub struct SeenNode {
    pub peer: Rc<Peer>,
    pub version: u64,
}

/// What is known of the Node itself.
#[derive(Default)]
enum NodeState {
    /// It agreed with the record, which is used in its place.
    #[default]
    MatchesRecord,
    /// It has no label, so a watch keeps this current.
    Watched(Rc<Peer>),
    /// As it was last read, or `None` if it did not exist. Until the first read, the peer as it was known before.
    Read(Option<Rc<Peer>>),
}

#[derive(Clone, Copy)]
enum Check {
    /// The Node has left the watch, and its record may be on the way.
    Await { due: Instant },
    /// The record is new, has changed, or is suspect.
    Read { due: Instant },
    /// The record cannot be used, so the Node is polled.
    Reread { due: Instant, delay: Duration },
    /// The record is right, but the Node is unhealthy, which a record cannot show.
    Forget { due: Instant },
}

/// A Node in a list of all. It shares what its record has too, so that a large cluster is not held twice.
pub struct ListedNode {
    rest: Rc<Peer>,
    ready: bool,
    has_fault: bool,
    created: i64,
    version: u64,
}

impl ListedNode {
    fn expand(&self) -> SeenNode {
        let ListedNode { ready, has_fault, created, version, .. } = *self;
        SeenNode { peer: Rc::new(Peer { ready, has_fault, created, ..Peer::clone(&self.rest) }), version }
    }
}

impl Entry {
    fn peer(&self) -> Option<&Rc<Peer>> {
        match &self.node {
            NodeState::MatchesRecord => self.record.as_ref(),
            NodeState::Watched(peer) => Some(peer),
            NodeState::Read(peer) => peer.as_ref(),
        }
    }

    fn record_agrees(&self) -> bool {
        self.record.as_ref().zip(self.peer()).is_some_and(|(record, peer)| record.is_routed_as(peer))
    }
}

impl Check {
    fn due(self) -> Instant {
        match self {
            Check::Await { due } | Check::Read { due } | Check::Reread { due, .. } | Check::Forget { due } => due,
        }
    }
}

impl PeerTable {
    /// Starts from the peers that were routed before a restart, so that only Nodes whose records differ are read.
    pub fn from_stored(peers: Vec<Rc<Peer>>, now: Instant) -> PeerTable {
        let mut table = PeerTable::default();
        for peer in peers {
            table.edit(&peer.name.clone(), now, |entry| entry.record = Some(peer));
        }
        table
    }

    pub fn records(&self) -> usize {
        self.entries.values().filter(|entry| entry.record.is_some()).count()
    }

    /// How many Nodes are believed to exist.
    pub fn count(&self) -> usize {
        self.peers().count()
    }

    fn peers(&self) -> impl Iterator<Item = &Rc<Peer>> {
        self.entries.values().filter_map(Entry::peer)
    }

    /// Every peer, by its record where its Node is yet to be read. `None` unless they are as many as the `total` of
    /// Nodes and no two ranges overlap, so that a false record can claim only a range that no other Node names.
    pub fn unverified(&self, total: usize) -> Option<Vec<Rc<Peer>>> {
        let peers = Vec::from_iter(self.entries.values().filter_map(|it| it.peer().or(it.record.as_ref())).cloned());
        let mut ranges = Vec::from_iter(peers.iter().flat_map(|peer| peer.pod_cidrs.iter().copied()));
        ranges.sort_unstable();
        let is_contested = ranges.windows(2).any(|pair| ip::overlap(pair[0], pair[1]));
        (peers.len() == total && !is_contested).then_some(peers)
    }

    /// How many Nodes are polled because their records cannot be used.
    pub fn polled(&self) -> usize {
        self.checks.values().filter(|check| matches!(check, Check::Reread { .. })).count()
    }

    pub fn pending_reads(&self) -> usize {
        self.checks.values().filter(|check| matches!(check, Check::Await { .. } | Check::Read { .. })).count()
    }

    pub fn next_check(&self) -> Option<Instant> {
        self.checks.values().map(|check| check.due()).min()
    }

    /// The Nodes to read now. Pass each to [`PeerTable::note_read`] before the next [`PeerTable::take_events`].
    pub fn due(&mut self, now: Instant) -> Vec<Rc<str>> {
        self.read_limits.retain(|_, limit| !limit.is_full(now));
        let due = self.checks.iter().filter(|(_, check)| check.due() <= now);
        let mut to_read = Vec::new();
        for (name, check) in Vec::from_iter(due.map(|(name, check)| (name.clone(), *check))) {
            if !(matches!(check, Check::Forget { .. }) && self.try_use_record(&name, now)) {
                self.read_limits.entry(name.clone()).or_insert(RateLimiter::new(READ_INTERVAL, READ_BURST)).delay(now);
                to_read.push(name);
            }
        }
        to_read
    }

    /// For routing: at first the whole list, and then what has changed.
    pub fn take_events(&mut self) -> Vec<NodeEvent<Rc<Peer>>> {
        let Some(changed) = self.changed.replace(BTreeMap::new()) else {
            return vec![NodeEvent::Listed(self.peers().cloned().collect())];
        };
        let events = changed.into_iter().filter_map(|(name, before)| match self.peer(&name) {
            Some(peer) => Some(NodeEvent::Changed(peer.clone())),
            None => before.map(NodeEvent::Deleted),
        });
        events.collect()
    }

    /// From the watch on the Nodes that have no label.
    pub fn note_nodes(&mut self, event: NodeEvent<SeenNode>, now: Instant) {
        match event {
            NodeEvent::Listed(nodes) => {
                let listed: BTreeSet<&str> = nodes.iter().map(|node| &*node.peer.name).collect();
                for name in
                    self.names(|name, entry| matches!(entry.node, NodeState::Watched(_)) && !listed.contains(name))
                {
                    self.note_unwatched(&name, now);
                }
                nodes.into_iter().for_each(|node| self.note_nodes(NodeEvent::Changed(node), now));
            }
            NodeEvent::Changed(node) if self.was_read_after(&node) || self.starts_contest(&node.peer) => {
                self.schedule_read(&node.peer.name, now);
                self.edit(&node.peer.name, now, |entry| entry.doubted_version = Some(node.version));
            }
            NodeEvent::Changed(node) => self.note_watched(node.peer, now),
            NodeEvent::Deleted(node) => self.note_unwatched(&node.peer.name, now),
        }
    }

    /// A lagging watch or cache brings states which a read has overtaken. A restore of etcd lowers versions too, so
    /// only another read can tell.
    fn was_read_after(&self, node: &SeenNode) -> bool {
        self.entries.get(&node.peer.name).is_some_and(|entry| entry.read_version > node.version)
    }

    /// Such a claim may be that of a deleted Node, whose range has gone to the rival meanwhile.
    fn starts_contest(&self, peer: &Peer) -> bool {
        let is_new_claim = self.peer(&peer.name).is_none_or(|known| known.pod_cidrs != peer.pod_cidrs);
        is_new_claim && self.claims.rivals(peer).next().is_some()
    }

    pub fn note_watched(&mut self, peer: Rc<Peer>, now: Instant) {
        let name = peer.name.clone();
        self.checks.remove(&name);
        self.edit(&name, now, |entry| {
            *entry = Entry { record: entry.record.take(), node: NodeState::Watched(peer), ..Entry::default() };
        });
    }

    /// The watch sends the same event for a Node that was labelled and for one that was deleted.
    fn note_unwatched(&mut self, name: &Rc<str>, now: Instant) {
        let is_read_anyway = matches!(self.checks.get(name), Some(Check::Read { .. }));
        if !is_read_anyway && !self.try_use_record(name, now) {
            let may_have_record = self.peer(name).is_some_and(|peer| peer.announcement.is_some());
            self.schedule_read(name, now);
            if may_have_record {
                let due = self.earliest_read(name, now + WAIT_FOR_RECORD);
                self.checks.insert(name.clone(), Check::Await { due });
            }
        }
    }

    pub fn note_records(&mut self, event: NodeEvent<ParsedRecord>, now: Instant) {
        match event {
            NodeEvent::Listed(records) => {
                let listed: BTreeSet<&str> = records.iter().map(|record| &*record.name).collect();
                for name in self.names(|name, entry| entry.record.is_some() && !listed.contains(name)) {
                    self.note_record(&name, None, now);
                }
                drop(listed);
                records.into_iter().for_each(|ParsedRecord { name, peer }| self.note_record(&name, peer, now));
            }
            NodeEvent::Changed(ParsedRecord { name, peer }) => self.note_record(&name, peer, now),
            NodeEvent::Deleted(ParsedRecord { name, .. }) => self.note_record(&name, None, now),
        }
    }

    fn note_record(&mut self, name: &Rc<str>, record: Option<Rc<Peer>>, now: Instant) {
        let entry = self.entries.get(name);
        let before = entry.and_then(|entry| entry.record.as_ref());
        if before == record.as_ref() {
            return;
        }
        let is_harmless = before.zip(record.as_ref()).is_some_and(|(old, new)| self.is_harmless(old, new));
        let is_watched = entry.is_some_and(|entry| matches!(entry.node, NodeState::Watched(_)));
        let last = self.checks.get(name).copied();
        let needs_read = !is_watched && (!is_harmless || last.is_some());
        if needs_read {
            self.schedule_read(name, now);
        }
        self.edit(name, now, |entry| entry.record = record);
        // The read is skipped only if the Node was seen recently: a recreated record may belong to a deleted Node.
        if needs_read && matches!(last, Some(Check::Await { .. } | Check::Reread { .. } | Check::Forget { .. })) {
            self.try_use_record(name, now);
        }
    }

    /// Whether a change affects only the path to the record's own Node. A new range, address or key could be another's.
    fn is_harmless(&self, old: &Peer, new: &Peer) -> bool {
        let key = |peer: &Peer| peer.offer().map(|offer| offer.key);
        let takes_key = key(new).is_some() && key(new) != key(old) && self.peers().any(|peer| key(peer) == key(new));
        (old.created, &old.pod_cidrs, &old.addresses) == (new.created, &new.pod_cidrs, &new.addresses) && !takes_key
    }

    /// A probe of this peer has failed.
    pub fn suspect(&mut self, name: &Rc<str>, now: Instant) {
        let is_watched = self.entries.get(name).is_none_or(|entry| matches!(entry.node, NodeState::Watched(_)));
        let is_read_anyway = matches!(self.checks.get(name), Some(Check::Reread { .. }));
        // A peer with a new address fails its probes first. That must not use up the reads that its new record will
        // need.
        let is_full = self.read_limits.get(name).is_none_or(|limit| limit.is_full(now));
        if !is_watched && !is_read_anyway && is_full {
            self.schedule_read(name, now);
        }
    }

    /// `node` is absent if it does not exist. Returns true once for a record that is wrong in two reads in a row.
    pub fn note_read(&mut self, name: &Rc<str>, node: Option<SeenNode>, now: Instant) -> bool {
        if self.entries.get(name).is_some_and(|entry| matches!(entry.node, NodeState::Watched(_))) {
            return false;
        }
        let doubted_version = self.entries.get_mut(name).and_then(|entry| entry.doubted_version.take());
        if let Some(confirmed) = node.as_ref().filter(|node| Some(node.version) == doubted_version) {
            self.note_watched(confirmed.peer.clone(), now);
            return false;
        }
        let last = self.checks.remove(name);
        let is_healthy = node.as_ref().is_some_and(|node| node.peer.ready && !node.peer.has_fault);
        self.edit(name, now, |entry| {
            entry.read_version = node.as_ref().map_or(u64::MAX, |node| node.version);
            entry.node = NodeState::Read(node.map(|node| node.peer));
        });
        let Some(entry) = self.entries.get(name) else { return false };
        let agrees = entry.record_agrees();
        let check = match last {
            _ if self.may_use_record(name) => Check::Forget { due: now + HEALTH_TTL },
            Some(Check::Reread { delay, .. }) => reread(now, MAX_REREAD.min(delay * 2)),
            _ => reread(now, FIRST_REREAD),
        };
        self.checks.insert(name.clone(), check);
        if is_healthy {
            self.try_use_record(name, now);
        }
        !agrees && matches!((last, check), (Some(Check::Reread { delay: FIRST_REREAD, .. }), Check::Reread { .. }))
    }

    pub fn compact(&self, SeenNode { peer, version }: SeenNode) -> ListedNode {
        let Peer { ready, has_fault, created, .. } = *peer;
        let with_rest = |rest: Rc<Peer>| ListedNode { rest, ready, has_fault, created, version };
        let shared = self.entries.get(&peer.name).and_then(|entry| entry.record.clone()).map(with_rest);
        shared.filter(|it| it.expand().peer == peer).unwrap_or_else(|| with_rest(peer))
    }

    /// From a list of all Nodes.
    pub fn note_all_read(&mut self, nodes: Vec<ListedNode>, now: Instant) {
        let nodes = BTreeMap::from_iter(nodes.into_iter().map(|node| (node.rest.name.clone(), node)));
        let names: BTreeSet<Rc<str>> = self.entries.keys().chain(nodes.keys()).cloned().collect();
        // The first round removes stale claims, which make Nodes seem to overlap.
        for _ in 0..2 {
            for name in &names {
                self.checks.remove(name);
                self.note_read(name, nodes.get(name).map(ListedNode::expand), now);
            }
        }
    }

    fn peer(&self, name: &str) -> Option<&Rc<Peer>> {
        self.entries.get(name)?.peer()
    }

    fn names(&self, keep: impl Fn(&str, &Entry) -> bool) -> Vec<Rc<str>> {
        self.entries.iter().filter(|(name, entry)| keep(name, entry)).map(|(name, _)| name.clone()).collect()
    }

    /// Overlapping claims are ranked by the Nodes' ages, which records do not hold.
    fn may_use_record(&self, name: &str) -> bool {
        let entry = self.entries.get(name).filter(|entry| entry.record_agrees());
        entry.and_then(Entry::peer).is_some_and(|peer| self.claims.rivals(peer).next().is_none())
    }

    /// Goes back to the record if it can be used, and says whether it did.
    fn try_use_record(&mut self, name: &Rc<str>, now: Instant) -> bool {
        let may = self.may_use_record(name);
        if may {
            self.checks.remove(name);
            self.edit(name, now, |entry| entry.node = NodeState::MatchesRecord);
        }
        may
    }

    /// The peer stays as it is known now until its Node has been read.
    fn schedule_read(&mut self, name: &Rc<str>, due: Instant) {
        let entry = self.entries.entry(name.clone()).or_default();
        entry.node = NodeState::Read(entry.peer().cloned());
        self.checks.insert(name.clone(), Check::Read { due: self.earliest_read(name, due) });
    }

    fn earliest_read(&self, name: &str, from: Instant) -> Instant {
        self.read_limits.get(name).map_or(from, |limit| limit.free_at(from))
    }

    /// Changes an entry, updates the claims and the pending events, and schedules reads of Nodes that now overlap.
    fn edit(&mut self, name: &Rc<str>, now: Instant, change: impl FnOnce(&mut Entry)) {
        let entry = self.entries.entry(name.clone()).or_default();
        let before = entry.peer().cloned();
        change(entry);
        let after = entry.peer().cloned();
        if after.is_none() && entry.record.is_none() && entry.doubted_version.is_none() {
            self.entries.remove(name);
            self.checks.remove(name);
        }
        if let Some(changed) = self.changed.as_mut().filter(|_| before != after) {
            changed.entry(name.clone()).or_insert(before.clone());
        }
        if let Some(peer) = &before {
            self.claims.remove(peer);
        }
        let Some(peer) = after else { return };
        self.claims.insert(&peer);
        let mut contenders: Vec<Rc<str>> = self.claims.rivals(&peer).map(|rival| rival.name.clone()).collect();
        if !contenders.is_empty() {
            contenders.push(name.clone());
        }
        for name in contenders {
            if self.entries.get(&name).is_some_and(|entry| matches!(entry.node, NodeState::MatchesRecord)) {
                self.schedule_read(&name, now);
            }
        }
    }
}

fn reread(now: Instant, delay: Duration) -> Check {
    Check::Reread { due: now + jittered(delay, 0.2), delay }
}

#[cfg(test)]
mod tests;
