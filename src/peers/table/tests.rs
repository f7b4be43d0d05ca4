use std::collections::VecDeque;

use super::*;
use crate::base::key::PublicKey;
use crate::config::Routing;
use crate::peers::announcement::Offer;
use crate::peers::testing::peer;

/// Node pN as the server has it, with the range 10.244.RANGE.0/24.
fn node(n: u8, range: u8) -> Rc<Peer> {
    let peer = peer(&format!("p{n}"), &format!("10.244.{range}.0/24"), &format!("192.0.2.{n}/24"), Some(Routing::Auto));
    Rc::new(Peer { created: n.into(), ..peer })
}

fn record(node: &Peer) -> ParsedRecord {
    let peer = Peer { created: 0, ready: true, has_fault: false, ..node.clone() };
    ParsedRecord { name: node.name.clone(), peer: Some(Rc::new(peer)) }
}

/// A table, with the server's Nodes on one side and what routing was sent on the other.
struct Fixture {
    table: PeerTable,
    now: Instant,
    nodes: BTreeMap<Rc<str>, Rc<Peer>>,
    /// The Nodes' resource versions, where they are not 10.
    versions: BTreeMap<Rc<str>, u64>,
    routed: BTreeMap<Rc<str>, Rc<Peer>>,
}

impl Fixture {
    fn with_records_of(nodes: &[Rc<Peer>]) -> Fixture {
        let mut fixture = Fixture::new(nodes, Vec::new());
        fixture.records(NodeEvent::Listed(nodes.iter().map(|node| record(node)).collect()));
        fixture.pass(11);
        fixture
    }

    fn new(nodes: &[Rc<Peer>], stored: Vec<Rc<Peer>>) -> Fixture {
        let (nodes, now) = (nodes.iter().map(|node| (node.name.clone(), node.clone())).collect(), Instant::now());
        let table = PeerTable::from_stored(stored, now);
        Fixture { table, now, nodes, versions: BTreeMap::new(), routed: BTreeMap::new() }
    }

    fn put(&mut self, node: &Rc<Peer>, version: u64) -> SeenNode {
        self.nodes.insert(node.name.clone(), node.clone());
        self.versions.insert(node.name.clone(), version);
        self.seen(node)
    }

    fn seen(&self, node: &Rc<Peer>) -> SeenNode {
        SeenNode { peer: node.clone(), version: self.versions.get(&node.name).copied().unwrap_or(10) }
    }

    /// This and the next three return the Nodes that had to be read.
    fn records(&mut self, event: NodeEvent<ParsedRecord>) -> String {
        self.table.note_records(event, self.now);
        self.pass(0)
    }

    fn watch(&mut self, event: NodeEvent<Rc<Peer>>) -> String {
        self.table.note_nodes(event.map(|peer| self.seen(&peer)), self.now);
        self.pass(0)
    }

    fn watch_at(&mut self, version: u64, event: NodeEvent<Rc<Peer>>) -> String {
        self.table.note_nodes(event.map(|peer| SeenNode { peer, version }), self.now);
        self.pass(0)
    }

    fn pass(&mut self, seconds: u64) -> String {
        self.now += Duration::from_secs(seconds);
        let mut read: Vec<Rc<str>> = Vec::new();
        while let due @ [_, ..] = &self.table.due(self.now)[..] {
            for name in due {
                let node = self.nodes.get(name).map(|peer| self.seen(peer));
                self.table.note_read(name, node, self.now);
            }
            read.extend_from_slice(due);
            assert!(read.len() < 100, "it reads without end");
        }
        for event in self.table.take_events() {
            match event {
                NodeEvent::Deleted(peer) => drop(self.routed.remove(&peer.name)),
                event => self.routed.extend(event.objects().iter().map(|peer| (peer.name.clone(), peer.clone()))),
            }
        }
        read.join(" ")
    }

    #[track_caller]
    fn assert_true_to_the_nodes(&self, context: &str) {
        assert_eq!(Vec::from_iter(self.routed.keys()), Vec::from_iter(self.nodes.keys()), "{context}");
        for (routed, node) in self.routed.values().zip(self.nodes.values()) {
            assert!(routed.is_routed_as(node), "{context}: {routed:?}");
            let has_rival = self.nodes.values().filter(|other| other.pod_cidrs == node.pod_cidrs).count() > 1;
            assert!(!has_rival || routed == node, "{context}: {routed:?} is not ranked by its Node");
        }
    }
}

#[test]
fn a_node_joins_with_no_reading_and_moves_or_leaves_with_one() {
    let mut fixture = Fixture::with_records_of(&[node(1, 1)]);
    let new = node(2, 2);
    assert_eq!(fixture.watch(NodeEvent::Changed(new.clone())), "");
    assert_eq!(fixture.records(NodeEvent::Changed(record(&new))), "");
    assert_eq!(fixture.watch(NodeEvent::Deleted(new.clone())), "");
    let moved = Peer { addresses: ["192.0.2.99".parse().unwrap()].into(), ..Peer::clone(&new) };
    fixture.nodes.insert("p2".into(), Rc::new(moved.clone()));
    assert_eq!(fixture.records(NodeEvent::Changed(record(&moved))) + &fixture.pass(3600), "p2");
    assert!(fixture.routed["p2"].is_routed_as(&moved));
    fixture.nodes.remove("p2");
    assert_eq!(fixture.records(NodeEvent::Deleted(record(&moved))) + &fixture.pass(3600), "p2");
    fixture.assert_true_to_the_nodes("");
}

#[test]
fn a_watch_that_catches_up_does_not_take_a_peer_back_behind_what_was_read() {
    let mut fixture = Fixture::with_records_of(&[node(1, 1)]);
    let unannounced = Rc::new(Peer { announcement: None, ..Peer::clone(&node(1, 1)) });
    let registered = Rc::new(Peer { pod_cidrs: Default::default(), ..Peer::clone(&unannounced) });
    for (version, event) in [
        (6, NodeEvent::Listed(vec![registered.clone()])),
        (6, NodeEvent::Changed(registered)),
        (7, NodeEvent::Changed(unannounced)),
        (8, NodeEvent::Changed(node(1, 1))),
        (9, NodeEvent::Deleted(node(1, 1))),
    ] {
        fixture.watch_at(version, event);
        fixture.assert_true_to_the_nodes(&format!("at version {version}"));
    }
    assert_eq!(fixture.pass(3600), "");
}

#[test]
fn a_watch_that_catches_up_does_not_bring_back_a_node_that_was_read_as_gone() {
    let mut fixture = Fixture::with_records_of(&[]);
    assert_eq!(fixture.records(NodeEvent::Changed(record(&node(1, 1)))), "p1");
    for (version, event) in [(6, NodeEvent::Changed(node(1, 1))), (7, NodeEvent::Deleted(node(1, 1)))] {
        fixture.watch_at(version, event);
        fixture.assert_true_to_the_nodes(&format!("at version {version}"));
    }
    fixture.put(&node(1, 2), 11);
    assert_eq!(fixture.watch(NodeEvent::Changed(node(1, 2))) + &fixture.pass(3600), "p1", "it is made again");
    fixture.assert_true_to_the_nodes("");
}

#[test]
fn a_node_that_came_and_went_unseen_does_not_contest_the_range_of_its_successor() {
    let mut fixture = Fixture::with_records_of(&[node(2, 1)]);
    let registered = Rc::new(Peer { pod_cidrs: Default::default(), ..Peer::clone(&node(1, 1)) });
    fixture.watch_at(6, NodeEvent::Changed(registered));
    for (version, event) in [(7, NodeEvent::Changed(node(1, 1))), (8, NodeEvent::Deleted(node(1, 1)))] {
        fixture.watch_at(version, event);
        fixture.assert_true_to_the_nodes(&format!("at version {version}"));
    }
}

#[test]
fn a_deleted_node_that_a_restore_brings_back_without_its_record_is_routed() {
    let mut fixture = Fixture::with_records_of(&[node(1, 1)]);
    fixture.nodes.clear();
    fixture.table.suspect(&"p1".into(), fixture.now);
    assert_eq!(fixture.pass(0), "p1");
    let restored = fixture.put(&node(1, 1), 5);
    fixture.table.note_nodes(NodeEvent::Listed(vec![restored]), fixture.now);
    assert_eq!(fixture.records(NodeEvent::Listed(Vec::new())), "p1");
    fixture.assert_true_to_the_nodes("");
}

#[test]
fn a_change_is_followed_though_a_restore_has_lowered_its_version() {
    let mut fixture = Fixture::with_records_of(&[node(1, 1)]);
    for (version, range, reads) in [(5, 2, "p1"), (6, 3, "")] {
        fixture.put(&node(1, range), version);
        assert_eq!(fixture.watch(NodeEvent::Changed(node(1, range))), reads);
        fixture.assert_true_to_the_nodes(&format!("at version {version}"));
        assert_eq!(fixture.table.polled(), 0, "the watch covers the Node");
    }
}

#[test]
fn a_node_that_changes_and_is_labelled_again_in_one_backlog_after_a_restore_is_read() {
    let mut fixture = Fixture::with_records_of(&[node(1, 1)]);
    fixture.put(&node(1, 2), 6);
    fixture.table.note_nodes(NodeEvent::Changed(SeenNode { peer: node(1, 2), version: 5 }), fixture.now);
    assert_eq!(fixture.watch(NodeEvent::Deleted(node(1, 2))), "p1");
    fixture.assert_true_to_the_nodes("");
}

#[test]
fn records_stand_in_for_the_nodes_only_if_all_are_there_and_none_is_contested() {
    for (ranges, total, expected) in [([1, 2], 2, Some(2)), ([1, 2], 3, None), ([1, 2], 1, None), ([1, 1], 2, None)] {
        let Fixture { mut table, now, .. } = Fixture::new(&[], Vec::new());
        table.note_records(NodeEvent::Listed(vec![record(&node(1, ranges[0])), record(&node(2, ranges[1]))]), now);
        assert_eq!(table.unverified(total).map(|peers| peers.len()), expected, "{ranges:?} of {total}");
    }
}

fn with_key(node: &Peer, byte: u8) -> Rc<Peer> {
    let mut node = node.clone();
    let offer = Offer { key: PublicKey([byte; 32]), port: 51873, external: Vec::new() };
    node.announcement.as_mut().unwrap().wireguard = Some(Box::new(offer));
    Rc::new(node)
}

#[test]
fn no_record_is_believed_unread_about_a_range_an_address_or_anothers_key() {
    let nodes = [with_key(&node(1, 1), 1), with_key(&node(2, 2), 2)];
    let p2 = || Peer::clone(&nodes[1]);
    for lie in [
        with_key(&node(2, 7), 2),
        Rc::new(Peer { addresses: nodes[0].addresses.clone(), ..p2() }),
        Rc::new(Peer { addresses: ["10.244.1.5".parse().unwrap()].into(), ..p2() }),
        with_key(&p2(), 1),
        node(3, 3),
    ] {
        let listed = || {
            let others = nodes.iter().filter(|node| node.name != lie.name);
            NodeEvent::Listed(others.chain([&lie]).map(|node| record(node)).collect())
        };
        let stored = Vec::from_iter(Fixture::with_records_of(&nodes).routed.into_values());
        for (when, mut fixture, event) in [
            ("in a first list", Fixture::new(&nodes, Vec::new()), listed()),
            ("after a restart", Fixture::new(&nodes, stored), listed()),
            ("in a later list", Fixture::with_records_of(&nodes), listed()),
            ("in a watch", Fixture::with_records_of(&nodes), NodeEvent::Changed(record(&lie))),
        ] {
            fixture.records(event);
            fixture.assert_true_to_the_nodes(when);
        }
    }
    let mut fixture = Fixture::with_records_of(&nodes);
    assert_eq!(fixture.records(NodeEvent::Changed(record(&with_key(&p2(), 3)))), "", "a key of its own");
}

#[test]
fn after_a_restart_only_the_nodes_are_read_whose_records_are_not_those_of_before() {
    let stored = Fixture::with_records_of(&[1, 2, 3].map(|n| node(n, n))).routed.into_values().collect();
    let mut fixture = Fixture::new(&[node(1, 1), node(3, 3), node(4, 4)], stored);
    let made_again = ParsedRecord { name: "p2".into(), peer: Some(node(2, 2)) };
    let records = vec![record(&node(1, 1)), made_again, record(&node(4, 4))];
    assert_eq!(fixture.records(NodeEvent::Listed(records)), "p2 p3 p4");
    fixture.assert_true_to_the_nodes("");
}

#[test]
fn a_record_that_comes_back_at_once_does_not_keep_a_deleted_node_routed() {
    let mut fixture = Fixture::with_records_of(&[node(1, 1)]);
    fixture.nodes.clear();
    fixture.table.note_records(NodeEvent::Deleted(record(&node(1, 1))), fixture.now);
    assert_eq!(fixture.records(NodeEvent::Changed(record(&node(1, 1)))), "p1");
    fixture.assert_true_to_the_nodes("");
}

#[test]
fn a_record_that_lies_about_its_range_or_is_lost_gives_way_to_the_node() {
    let garbled = ParsedRecord { name: "p2".into(), peer: None };
    for event in [
        NodeEvent::Changed(record(&node(2, 1))),
        NodeEvent::Changed(record(&node(2, 7))),
        NodeEvent::Changed(garbled),
        NodeEvent::Deleted(record(&node(2, 2))),
        NodeEvent::Listed(vec![record(&node(1, 1))]),
    ] {
        let mut fixture = Fixture::with_records_of(&[node(1, 1), node(2, 2)]);
        assert_eq!(fixture.records(event), "p2");
        fixture.assert_true_to_the_nodes("");
        assert_eq!((fixture.pass(40), fixture.table.polled()), ("p2".to_owned(), 1));
        assert_eq!(fixture.records(NodeEvent::Changed(record(&node(2, 2)))) + &fixture.pass(3600), "");
    }
}

#[test]
fn rivals_are_read_before_either_is_routed() {
    let mut fixture = Fixture::with_records_of(&[node(1, 1), node(2, 1), node(3, 3)]);
    fixture.assert_true_to_the_nodes("in one list");
    fixture.nodes.insert("p4".into(), node(4, 3));
    assert_eq!(fixture.watch(NodeEvent::Changed(node(4, 3))), "p4 p3");
    fixture.assert_true_to_the_nodes("with a newcomer");
}

#[test]
fn a_failed_probe_finds_a_node_that_is_down_or_gone() {
    let mut fixture = Fixture::with_records_of(&[node(1, 1), node(2, 2)]);
    fixture.nodes.insert("p1".into(), Rc::new(Peer { ready: false, ..Peer::clone(&node(1, 1)) }));
    fixture.nodes.remove("p2");
    ["p1", "p2"].into_iter().for_each(|name| fixture.table.suspect(&name.into(), fixture.now));
    assert_eq!(fixture.pass(0), "p1 p2");
    assert!(!fixture.routed["p1"].ready && !fixture.routed.contains_key("p2"));
    assert_eq!(fixture.pass(31), "p2");
    assert!(fixture.routed["p1"].ready, "it would never be probed again");
}

/// The events that the two watches have yet to deliver.
struct LaggingWatches {
    nodes: VecDeque<NodeEvent<SeenNode>>,
    records: VecDeque<NodeEvent<ParsedRecord>>,
    /// How often in ten turns each delivers its next event.
    nodes_pace: u8,
    records_pace: u8,
}

impl LaggingWatches {
    fn new(random: &mut fastrand::Rng) -> LaggingWatches {
        let (nodes_pace, records_pace) = (random.u8(1..=10), random.u8(1..=10));
        LaggingWatches { nodes: VecDeque::new(), records: VecDeque::new(), nodes_pace, records_pace }
    }

    fn deliver_some(&mut self, fixture: &mut Fixture, random: &mut fastrand::Rng) {
        for _ in 0..3 {
            let (is_for_nodes, turn) = (random.bool(), random.u8(..10));
            if let Some(event) = self.nodes.pop_front_if(|_| is_for_nodes && turn < self.nodes_pace) {
                fixture.table.note_nodes(event, fixture.now);
            }
            if let Some(event) = self.records.pop_front_if(|_| !is_for_nodes && turn < self.records_pace) {
                fixture.table.note_records(event, fixture.now);
            }
            if random.bool() {
                fixture.pass(random.u64(..2));
            }
        }
    }
}

/// Each Node is in one of the states that agents and administrators can leave it in. Its two watches tell of each
/// change in either order, and each falls behind by any amount.
#[test]
fn whatever_befalls_the_records_routing_ends_true_to_the_nodes() {
    for seed in 0..1000 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut fixture = Fixture::with_records_of(&[]);
        let mut unlabelled: BTreeSet<Rc<str>> = BTreeSet::new();
        let mut watches = LaggingWatches::new(&mut random);
        for version in 1..=25 {
            let n = random.u8(1..6);
            let (fresh, lie) = (node(n, random.u8(1..5)), node(n, random.u8(5..7)));
            let name = fresh.name.clone();
            match (fixture.nodes.get(&name).cloned(), random.u8(..7)) {
                (None, _) => {
                    unlabelled.insert(name);
                    watches.nodes.push_back(NodeEvent::Changed(fixture.put(&fresh, version)));
                }
                (Some(node), 0) => {
                    let last = fixture.put(&node, version);
                    fixture.nodes.remove(&name);
                    watches.nodes.extend(unlabelled.remove(&name).then_some(NodeEvent::Deleted(last)));
                    watches.records.push_back(NodeEvent::Deleted(record(&node)));
                }
                (Some(node), 1 | 2) => {
                    let labelled = fixture.put(&node, version);
                    watches.nodes.extend(unlabelled.remove(&name).then_some(NodeEvent::Deleted(labelled)));
                    watches.records.push_back(NodeEvent::Changed(record(&node)));
                }
                (Some(node), 3) => {
                    unlabelled.insert(name);
                    watches.nodes.push_back(NodeEvent::Changed(fixture.put(&node, version)));
                }
                (Some(node), 4) => watches.records.push_back(NodeEvent::Deleted(record(&node))),
                (Some(_), 5) => watches.records.push_back(NodeEvent::Changed(record(&lie))),
                (Some(node), _) => {
                    let reported = fixture.put(&node, version);
                    watches.nodes.extend(unlabelled.contains(&name).then_some(NodeEvent::Changed(reported)));
                }
            }
            watches.deliver_some(&mut fixture, &mut random);
        }
        while !watches.nodes.is_empty() || !watches.records.is_empty() {
            watches.deliver_some(&mut fixture, &mut random);
        }
        fixture.pass(120);
        fixture.assert_true_to_the_nodes(&format!("seed {seed}"));
    }
}

#[test]
fn a_record_that_keeps_changing_has_its_node_read_at_a_limited_rate() {
    let mut fixture = Fixture::with_records_of(&[node(1, 1)]);
    let mut reads = 0;
    for second in 0..600 {
        reads += (fixture.records(NodeEvent::Changed(record(&node(1, 1 + (second % 3) as u8)))) + &fixture.pass(1))
            .len()
            / 2;
        fixture.assert_true_to_the_nodes("");
    }
    assert!((50..=70).contains(&reads), "{reads}");
}

#[test]
fn after_a_list_of_all_nodes_only_the_one_with_a_wrong_record_is_polled() {
    let nodes = [node(1, 1), node(2, 2), node(3, 3)];
    let mut wide = Peer::clone(&nodes[2]);
    wide.pod_cidrs = ["0.0.0.0/0".parse().unwrap()].into();
    let (mut table, now) = (PeerTable::default(), Instant::now());
    table.note_records(NodeEvent::Listed(vec![record(&nodes[0]), record(&nodes[1]), record(&wide)]), now);
    table.note_all_read(nodes.map(|peer| table.compact(SeenNode { peer, version: 1 })).into(), now);
    assert_eq!((table.due(now), table.polled()), (vec![], 1));
}
