//! The sets against a plain model, and the loop with paused time.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, Ipv4Addr};
use std::rc::Rc;
use std::time::Duration;

use proptest::prelude::*;
use tokio::sync::{mpsc, watch};
use tokio::time::Instant;

use super::inputs::RuleInputs;
use super::members::{Element, GRACE, Members};
use super::rules;
use super::task::PeerFilterTask;
use crate::api::NodeEvent;
use crate::base::testing::{pass, seeded, with_paused_time};
use crate::config::tests::parse;
use crate::health::{Health, Severity};
use crate::network::{Report, Synced, testing};
use crate::nftables::scripted_tables::ScriptedTables;
use crate::peers::{LocalNode, Peer};

const MOMENT: Duration = Duration::from_millis(1);

fn address(number: u32) -> IpAddr {
    Ipv4Addr::from_bits(0xc612_0000 + number).into()
}

fn peer(name: u32, at: u32) -> Rc<Peer> {
    let peer = serde_json::json!({
        "name": format!("p{name}"), "ready": true, "created": 0, "podCIDRs": [], "addresses": [address(at)],
    });
    serde_json::from_value(peer).unwrap()
}

proptest! {
    #![proptest_config(seeded(300))]
    #[test]
    fn the_sets_hold_each_living_peers_addresses_of_the_last_minute(
        steps in prop::collection::vec((0..4_u8, 0..4_u32, 0..5_u32, 0..40_u64), 1..40),
    ) {
        let (mut members, mut kernel, mut now) = (Members::default(), BTreeSet::new(), Instant::now());
        // For each living peer, when it gave up each address.
        let mut model: BTreeMap<u32, BTreeMap<u32, Option<Instant>>> = BTreeMap::new();
        for (action, name, at, seconds) in steps {
            now += Duration::from_secs(seconds);
            members.expire(now);
            members.note(match action {
                0 => NodeEvent::Deleted(peer(name, at)),
                1 => NodeEvent::Listed(vec![peer(name, at)]),
                _ => NodeEvent::Changed(peer(name, at)),
            }, now);
            model.retain(|other, _| if action == 0 { *other != name } else { action != 1 || *other == name });
            if action != 0 {
                let history = model.entry(name).or_default();
                history.values_mut().for_each(|left| *left = left.or(Some(now)));
                history.insert(at, None);
            }

            for change in members.take_changes() {
                let element = Element::from_key(change.set, &change.key).unwrap();
                let is_a_change = if change.is_wanted { kernel.insert(element) } else { kernel.remove(&element) };
                prop_assert!(is_a_change);
            }
            let recent = model.values().flatten().filter(|(_, left)| left.is_none_or(|left| now < left + GRACE));
            prop_assert_eq!(&kernel, &recent.map(|(at, _)| Element::Peer(address(*at))).collect());
            prop_assert_eq!(members.difference(&kernel), []);
        }
    }
}

struct Rig {
    tables: ScriptedTables,
    health: Rc<Health>,
    reports: watch::Sender<Option<Report>>,
    peers: mpsc::UnboundedSender<NodeEvent<Rc<Peer>>>,
}

impl Rig {
    /// The host already tunnels to a peer, and the API server has not answered.
    async fn start(settings: &str, tables: &ScriptedTables) -> Rig {
        let config = parse(&format!("clusterCIDR: 10.244.0.0/16\n{settings}")).unwrap().network.unwrap();
        let health = Rc::new(Health::default());
        let (reports, (peers, events)) = (watch::Sender::new(None), mpsc::unbounded_channel());
        let task = PeerFilterTask::new(config, tables.clone(), || false, health.clone());
        tokio::task::spawn_local(task.run(reports.subscribe(), events));
        let rig = Rig { tables: tables.clone(), health, reports, peers };
        rig.report(Synced::Nothing).await;
        rig
    }

    async fn report(&self, synced: Synced) {
        let local = LocalNode::decide("n1", Default::default(), &[[192, 0, 2, 11].into()]);
        self.reports.send_replace(Some(Report { local, synced, ..testing::report() }));
        pass(MOMENT).await;
    }

    async fn send(&self, event: NodeEvent<Rc<Peer>>) {
        self.peers.send(event).ok();
        pass(MOMENT).await;
    }

    async fn sync(&self, peers: impl IntoIterator<Item = u32>) {
        self.send(NodeEvent::Listed(peers.into_iter().map(|number| peer(number, number)).collect())).await;
        self.report(Synced::Everything).await;
    }

    fn admitted(&self) -> Vec<IpAddr> {
        let state = self.tables.state.borrow();
        assert_eq!(state.elements, state.shield_elements);
        let peers = state.elements.iter().filter(|(set, _)| set == "peers4");
        peers.map(|(_, key)| <[u8; 4]>::try_from(&key[..]).unwrap().into()).collect()
    }
}

#[test]
fn a_tunnel_that_works_is_filtered_only_once_its_peers_are_known() {
    with_paused_time(async {
        let rig = Rig::start("", &ScriptedTables::default()).await;
        pass(GRACE).await;
        assert_eq!((rig.tables.state.borrow().writes, rig.health.obstacles().len()), (0, 1));
        rig.sync([1, 2]).await;
        assert_eq!((rig.admitted(), rig.health.concerns()), (vec![address(1), address(2)], vec![]));
    })
}

#[test]
fn a_host_that_adopts_routes_never_has_a_filter_that_lacks_its_peers() {
    with_paused_time(async {
        let rig = Rig::start("adoptRoutes: true", &ScriptedTables::default()).await;
        rig.reports.send_modify(|report| report.iter_mut().for_each(|report| report.underlays.clear()));
        pass(GRACE).await;
        assert_eq!(rig.tables.state.borrow().writes, 0);
    })
}

#[test]
fn one_peers_change_runs_no_nft_and_reads_no_set() {
    with_paused_time(async {
        let rig = Rig::start("", &ScriptedTables::default()).await;
        rig.sync(0..5000).await;
        let work = || {
            let state = rig.tables.state.borrow();
            (state.listings, state.writes, state.element_dumps, state.element_writes)
        };
        let before = work();
        rig.send(NodeEvent::Changed(peer(7, 7000))).await;
        assert_eq!(rig.admitted().len(), 5001);
        pass(GRACE).await;
        assert!(!rig.admitted().contains(&address(7)));
        rig.send(NodeEvent::Deleted(peer(8, 8))).await;
        assert_eq!((rig.admitted().len(), work()), (4999, (before.0, before.1, before.2, before.3 + 6)));
    })
}

#[test]
fn a_restart_keeps_what_the_sets_held_until_the_api_server_has_answered() {
    with_paused_time(async {
        let earlier = Rig::start("", &ScriptedTables::default()).await;
        earlier.sync([1, 2]).await;
        let tables = ScriptedTables::default();
        tables.state.borrow_mut().table.clone_from(&earlier.tables.state.borrow().table);
        tables.state.borrow_mut().elements.clone_from(&earlier.tables.state.borrow().elements);

        let rig = Rig::start("vxlanPort: 9000", &tables).await;
        rig.send(NodeEvent::Listed(vec![peer(2, 2), peer(3, 3)])).await;
        pass(GRACE * 2).await;
        assert_eq!((rig.admitted(), tables.state.borrow().writes), ([1, 2, 3].map(address).to_vec(), 0));
        assert_eq!(rig.health.obstacles().len(), 1, "a single pass could end before the peers are admitted");
        rig.sync([3]).await;
        assert_eq!((rig.admitted(), tables.state.borrow().writes), (vec![address(3)], 1));
    })
}

#[test]
fn a_flush_is_repaired_with_the_peers_that_came_meanwhile() {
    with_paused_time(async {
        let rig = Rig::start("", &ScriptedTables::default()).await;
        rig.sync([1]).await;
        rig.tables.flush();
        rig.send(NodeEvent::Changed(peer(2, 2))).await;
        assert_eq!((rig.admitted(), rig.health.concerns()), (vec![address(1), address(2)], vec![]));
    })
}

#[test]
fn an_interrupted_reading_of_the_sets_does_not_keep_a_new_peer_waiting() {
    with_paused_time(async {
        let rig = Rig::start("", &ScriptedTables::default()).await;
        rig.sync([1]).await;
        rig.tables.state.borrow_mut().interruptions = 1;
        rig.tables.touched.notify_one();
        pass(MOMENT).await;
        rig.send(NodeEvent::Changed(peer(2, 2))).await;
        pass(100 * MOMENT).await;
        assert_eq!((rig.admitted(), rig.health.concerns()), (vec![address(1), address(2)], vec![]));
    })
}

#[test]
fn the_rules_follow_a_new_pod_cidr() {
    with_paused_time(async {
        let rig = Rig::start("masquerade: true", &ScriptedTables::default()).await;
        rig.sync([1]).await;
        let pod_cidrs = vec!["10.244.9.0/24".parse().unwrap()];
        rig.reports.send_modify(|report| report.as_mut().unwrap().pod_cidrs = pod_cidrs);
        pass(MOMENT).await;
        assert!(rig.tables.state.borrow().table.as_ref().unwrap().contains("10.244.9.0/24"));
    })
}

#[test]
fn without_nft_the_agent_is_ready_and_says_so_until_it_is_installed() {
    with_paused_time(async {
        let tables = ScriptedTables::default();
        tables.state.borrow_mut().lacks_nft = true;
        let rig = Rig::start("", &tables).await;
        rig.sync([1]).await;
        assert_eq!(Vec::from_iter(rig.health.concerns().iter().map(|it| it.severity)), [Severity::Unmet]);
        tables.state.borrow_mut().lacks_nft = false;
        pass(Duration::from_secs(11)).await;
        assert_eq!((rig.admitted(), rig.health.concerns()), (vec![address(1)], vec![]));
    })
}

#[test]
fn the_table_of_earlier_settings_goes_only_after_their_tunnel() {
    with_paused_time(async {
        let tables = ScriptedTables::default();
        tables.state.borrow_mut().table = Some(String::new());
        let rig = Rig::start("routing: direct", &tables).await;
        assert!(tables.state.borrow().table.is_some());
        rig.sync([]).await;
        assert_eq!((&tables.state.borrow().table, rig.health.concerns()), (&None, vec![]));
    })
}

#[test]
fn conntrack_is_left_off_where_nothing_else_needs_it() {
    for (settings, is_tracking, needs_conntrack) in
        [("mode: standalone", false, false), ("mode: standalone", true, true), ("mode: kubelet", false, true)]
    {
        let config = parse(&format!("clusterCIDR: 10.244.0.0/16\n{settings}")).unwrap().network.unwrap();
        let inputs = RuleInputs { config: &config, report: &testing::report(), netmasks: &BTreeSet::new() };
        let table = rules::table(&inputs, is_tracking);
        assert_eq!(["ct ", "type nat"].map(|word| table.contains(word)), [needs_conntrack; 2], "{table}");
    }
}
