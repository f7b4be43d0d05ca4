//! The routing loop with `--encrypt`, with paused time.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;

use ipnet::IpNet;
use nix::errno::Errno;

use super::rig::*;
use super::scripted::ScriptedKernel;
use super::world::*;
use crate::api::NodeEvent;
use crate::base::key::PublicKey;
use crate::base::sysctl::RpFilter;
use crate::base::testing::{Scratch, pass, with_paused_time};
use crate::config::Encrypt::{self, Off, Prefer, Require};
use crate::config::Routing::Auto;
use crate::health::Severity;
use crate::netlink::wireguard::{Change, Handshake, PeerEntry};
use crate::network::Availability;
use crate::peers::{Offer, Peer};

const RANGE: &str = "10.244.2.0/24";
const NEAR: &str = "192.0.2.12/24";
const FAR: &str = "198.51.100.12/24";

fn key(n: u8) -> PublicKey {
    PublicKey([n; 32])
}

/// Node pN, with the range 10.244.N.0/24.
fn node(n: u8, address: &str, encrypt: Encrypt, key: Option<PublicKey>, external: &[&str]) -> Peer {
    let mut peer = peer(&format!("p{n}"), &format!("10.244.{n}.0/24"), address, Some(Auto));
    let announcement = peer.announcement.as_mut().unwrap();
    let external = external.iter().map(|text| ip(text)).collect();
    (announcement.probe, announcement.encrypt) = (Some(true), encrypt);
    announcement.wireguard = key.map(|key| Box::new(Offer { key, port: 51873, external }));
    peer
}

fn p2(address: &str, encrypt: Encrypt) -> Peer {
    node(2, address, encrypt, Some(key(2)), &[])
}

fn plain_p2() -> Peer {
    node(2, NEAR, Off, None, &[])
}

async fn start(encrypt: Encrypt, kernel: &ScriptedKernel, state: &Scratch, peers: Vec<Peer>) -> Rig {
    let rig = Rig::with_settings(&format!("encrypt: {}", encrypt.name()), kernel.clone(), state.path()).await;
    rig.own.send_replace(Some(own_node()));
    rig.send(NodeEvent::Listed(peers)).await;
    rig
}

impl ScriptedKernel {
    fn entry<T>(&self, key: PublicKey, touch: impl FnOnce(&mut PeerEntry) -> T) -> T {
        touch(self.tables.borrow_mut().wireguard.as_mut().unwrap().interface.peers.get_mut(&key).unwrap())
    }

    fn endpoint(&self) -> String {
        self.entry(key(2), |entry| entry.endpoint.unwrap().to_string())
    }

    fn answer_from(&self, endpoint: &str) {
        self.entry(key(2), |entry| {
            (entry.endpoint, entry.handshake) = (endpoint.parse::<SocketAddr>().ok(), Handshake::Recent);
            entry.bytes_received += 92;
        });
    }

    fn allowed(&self) -> BTreeMap<PublicKey, BTreeSet<IpNet>> {
        let peers = self.tables.borrow().wireguard.clone().unwrap().interface.peers;
        peers.into_iter().map(|(key, entry)| (key, entry.allowed.into_iter().collect())).collect()
    }

    fn take_changes(&self) -> Vec<Change> {
        std::mem::take(&mut self.tables.borrow_mut().wireguard_changes)
    }

    fn link_to_p2(&self) -> Option<u32> {
        self.route(RANGE)?.link
    }

    fn eth0_filter(&self) -> RpFilter {
        self.tables.borrow().rp_filter["eth0"]
    }
}

fn strict() -> ScriptedKernel {
    let kernel = ScriptedKernel::new();
    kernel.tables.borrow_mut().rp_filter = [("all".into(), RpFilter::Strict), ("eth0".into(), RpFilter::Off)].into();
    kernel
}

#[test]
fn both_settings_decide_the_path() {
    let released = peer("p2", RANGE, NEAR, Some(Auto));
    let no_agent = peer("p2", RANGE, NEAR, None);
    let (plain, encrypted) = (Some(ETH0), Some(WIREGUARD));
    for (theirs, expected) in [
        (no_agent, [plain, plain, None]),
        (released, [plain, plain, None]),
        (plain_p2(), [plain, plain, None]),
        (p2(NEAR, Off), [plain, plain, None]),
        (node(2, NEAR, Prefer, None, &[]), [plain, plain, None]),
        (node(2, NEAR, Require, None, &[]), [None, None, None]),
        (p2(NEAR, Prefer), [plain, encrypted, encrypted]),
        (p2(NEAR, Require), [None, encrypted, encrypted]),
        (p2("192.0.2.11/24", Prefer), [None, encrypted, encrypted]),
    ] {
        for (ours, link) in [Off, Prefer, Require].into_iter().zip(expected) {
            with_paused_time(async {
                let (kernel, state) = (ScriptedKernel::new(), Scratch::new());
                start(ours, &kernel, &state, vec![theirs.clone()]).await;
                assert_eq!(kernel.link_to_p2(), link, "{ours:?} beside {theirs:?}");
            })
        }
    }
}

#[test]
fn a_plain_route_stays_until_a_handshake_and_its_link_is_loose_only_meanwhile() {
    with_paused_time(async {
        let (kernel, state) = (strict(), Scratch::new());
        let rig = start(Prefer, &kernel, &state, vec![plain_p2()]).await;
        rig.send(NodeEvent::Changed(p2(NEAR, Prefer))).await;
        pass(10 * MINUTE).await;
        assert_eq!((kernel.link_to_p2(), kernel.eth0_filter()), (Some(ETH0), RpFilter::Off));
        assert_eq!(rig.severities(), [Severity::Warning]);

        kernel.answer_from("192.0.2.12:51873");
        pass(11 * SECOND).await;
        assert_eq!((kernel.link_to_p2(), kernel.eth0_filter()), (Some(WIREGUARD), RpFilter::Loose));
        assert_eq!((rig.severities(), kernel.entry(key(2), |entry| entry.keepalive)), (vec![], 0));

        // The next run puts it back, and never falls back to plain.
        rig.stop().await;
        kernel.entry(key(2), |entry| entry.handshake = Handshake::Expired);
        let rig = start(Prefer, &kernel, &state, vec![p2(NEAR, Prefer)]).await;
        kernel.take_changes();
        pass(60 * MINUTE).await;
        assert_eq!((kernel.link_to_p2(), kernel.eth0_filter()), (Some(WIREGUARD), RpFilter::Off));
        assert_eq!((kernel.take_changes(), rig.health.metrics.repairs.get()), (vec![], 0));
    })
}

#[test]
fn a_peer_that_stays_plain_for_a_minute_is_reported_until_a_handshake() {
    with_paused_time(async {
        let (kernel, state) = (ScriptedKernel::new(), Scratch::new());
        let rig = start(Prefer, &kernel, &state, vec![plain_p2()]).await;
        let is_reported = |rig: &Rig| rig.report.borrow().as_ref().unwrap().surroundings.has_plain_peer;
        pass(2 * MINUTE).await;
        assert!(!is_reported(&rig), "it has encrypt off");
        rig.send(NodeEvent::Changed(p2(NEAR, Prefer))).await;
        pass(50 * SECOND).await;
        assert!(!is_reported(&rig));
        pass(25 * SECOND).await;
        assert!(is_reported(&rig));
        kernel.answer_from("192.0.2.12:51873");
        pass(15 * SECOND).await;
        assert!(!is_reported(&rig));
    })
}

#[test]
fn off_encrypts_until_peers_have_been_told() {
    with_paused_time(async {
        let (kernel, state) = (strict(), Scratch::new());
        start(Prefer, &kernel, &state, vec![p2(NEAR, Prefer)]).await.stop().await;
        let own = |encrypt| Peer { name: "n1".into(), ..node(1, "192.0.2.11/24", encrypt, Some(key(1)), &[]) };
        let rig = start(Off, &kernel, &state, vec![own(Prefer), p2(NEAR, Prefer)]).await;
        let announced = || rig.report.borrow().as_ref().unwrap().announcement.clone().unwrap();
        pass(10 * MINUTE).await;
        assert_eq!((kernel.link_to_p2(), kernel.eth0_filter()), (Some(WIREGUARD), RpFilter::Loose));
        assert!(announced().encrypt == Off && announced().wireguard.is_some());

        rig.send(NodeEvent::Changed(own(Off))).await;
        pass(9 * SECOND).await;
        assert_eq!(kernel.link_to_p2(), Some(WIREGUARD));
        pass(4 * SECOND).await;
        assert_eq!((kernel.link_to_p2(), announced().wireguard, rig.severities()), (Some(ETH0), None, vec![]));
        assert!(!kernel.tables.borrow().links.contains_key(&WIREGUARD));
        pass(MINUTE).await;
        assert_eq!((kernel.eth0_filter(), rig.health.metrics.repairs.get()), (RpFilter::Off, 0));
    })
}

#[test]
fn endpoints_are_tried_in_turn_and_one_that_works_stays() {
    with_paused_time(async {
        let (kernel, state) = (ScriptedKernel::new(), Scratch::new());
        let at = |address| node(2, address, Require, Some(key(2)), &["10.244.9.9", "127.0.0.1", "203.0.113.7"]);
        let rig = start(Require, &kernel, &state, vec![at(FAR)]).await;
        for expected in ["198.51.100.12:51873", "203.0.113.7:51873", "198.51.100.12:51873"] {
            assert_eq!(kernel.endpoint(), expected);
            pass(9 * SECOND).await;
        }

        // Keepalives go unanswered. Neither that nor a new address on the Node is a reason to leave it.
        kernel.answer_from("203.0.113.99:40000");
        rig.send(NodeEvent::Changed(at("198.51.100.77/24"))).await;
        for _ in 0..7 {
            kernel.entry(key(2), |entry| entry.bytes_sent += 32);
            pass(25 * SECOND).await;
        }
        assert_eq!(kernel.endpoint(), "203.0.113.99:40000");

        let mut seconds = 0;
        while kernel.endpoint() == "203.0.113.99:40000" {
            kernel.entry(key(2), |entry| entry.bytes_sent += 148);
            pass(SECOND).await;
            seconds += 1;
        }
        assert!((27..=46).contains(&seconds), "{seconds}");
        assert_eq!(kernel.endpoint(), "198.51.100.77:51873");

        kernel.answer_from("198.51.100.77:51873");
        rig.send(NodeEvent::Changed(at(FAR))).await;
        pass(SECOND).await;
        assert_eq!(kernel.endpoint(), "198.51.100.12:51873");
    })
}

#[test]
fn a_node_that_copies_a_key_neither_moves_its_endpoint_nor_stops_the_search() {
    with_paused_time(async {
        let (kernel, state) = (ScriptedKernel::new(), Scratch::new());
        let holder = Peer { created: 9, ..node(2, FAR, Require, Some(key(2)), &["203.0.113.7"]) };
        let copier = |address: &str| node(3, &format!("{address}/24"), Require, Some(key(2)), &[]);
        let rig = start(Require, &kernel, &state, vec![holder, copier("198.51.100.12")]).await;
        let mut tried = BTreeSet::new();
        for n in 100..130 {
            rig.send(NodeEvent::Changed(copier(&format!("198.51.100.{n}")))).await;
            pass(3 * SECOND).await;
            tried.insert(kernel.endpoint());
        }
        assert!(tried.contains("203.0.113.7:51873") && tried.contains("198.51.100.12:51873"), "{tried:?}");

        kernel.answer_from("203.0.113.99:51873");
        for address in ["203.0.113.99", "203.0.113.1"] {
            rig.send(NodeEvent::Changed(copier(address))).await;
            pass(20 * SECOND).await;
        }
        rig.send(NodeEvent::Deleted(copier("203.0.113.1"))).await;
        pass(20 * SECOND).await;
        assert_eq!(kernel.endpoint(), "203.0.113.99:51873");
    })
}

#[test]
fn the_search_goes_on_past_a_private_address_that_seems_on_link() {
    with_paused_time(async {
        let (kernel, state) = (ScriptedKernel::new(), Scratch::new());
        let behind = |external| node(2, NEAR, Require, Some(key(2)), &[external]);
        let rig = start(Require, &kernel, &state, vec![behind("203.0.113.7")]).await;
        kernel.answer_from("203.0.113.7:51873");
        pass(20 * SECOND).await;
        rig.send(NodeEvent::Changed(behind("203.0.113.8"))).await;
        pass(SECOND).await;
        assert_eq!((kernel.endpoint(), kernel.entry(key(2), |it| it.keepalive)), ("192.0.2.12:51873".into(), 25));
    })
}

#[test]
fn off_ends_although_a_range_has_no_plain_path() {
    with_paused_time(async {
        let (kernel, state) = (ScriptedKernel::new(), Scratch::new());
        let mut dual = p2(NEAR, Prefer);
        dual.pod_cidrs = [net(RANGE), net("fd00:244:0:2::/64")].into();
        dual.addresses = [ip("192.0.2.12"), ip("2001:db8::12")].into();
        start(Prefer, &kernel, &state, vec![dual.clone()]).await.stop().await;
        let _rig = start(Off, &kernel, &state, vec![dual]).await;
        pass(MINUTE).await;
        assert!(!kernel.tables.borrow().links.contains_key(&WIREGUARD));
    })
}

#[test]
fn one_peers_change_writes_only_that_peer() {
    with_paused_time(async {
        let (kernel, state) = (ScriptedKernel::new(), Scratch::new());
        let member = |n, key| node(n, &format!("198.51.100.{n}/24"), Require, Some(key), &[]);
        let rig = start(Require, &kernel, &state, (2..200).map(|n| member(n, key(n))).collect()).await;
        kernel.take_changes();
        let before = (rig.dumps(), rig.attempts());
        rig.send(NodeEvent::Changed(member(2, key(222)))).await;
        let endpoint = "198.51.100.2:51873".parse().ok();
        let added = Change::SetPeer { key: key(222), endpoint, keepalive: 25, allow: vec![net(RANGE)] };
        assert_eq!(kernel.take_changes(), [Change::RemovePeer(key(2)), added]);
        assert_eq!((rig.dumps(), rig.attempts()), before);
    })
}

#[test]
fn an_unreadable_announcement_and_a_stored_list_take_nothing_away() {
    with_paused_time(async {
        let (kernel, state) = (ScriptedKernel::new(), Scratch::new());
        let rig = start(Require, &kernel, &state, vec![p2(FAR, Require)]).await;
        let before = kernel.allowed();
        let garbled = Peer { announcement: None, bad_announcement: Some("is garbled".into()), ..p2(FAR, Require) };
        rig.send(NodeEvent::Changed(garbled)).await;
        pass(10 * MINUTE).await;
        assert_eq!((kernel.link_to_p2(), kernel.allowed()), (Some(WIREGUARD), before.clone()));
        rig.stop().await;

        let (older, unused) = (Scratch::new(), ScriptedKernel::new());
        start(Require, &unused, &older, vec![node(2, FAR, Require, Some(key(7)), &[])]).await.stop().await;
        let _rig = Rig::with_settings("encrypt: require", kernel.clone(), older.path()).await;
        pass(10 * MINUTE).await;
        assert_eq!(kernel.allowed(), before);
    })
}

#[test]
fn without_wireguard_prefer_goes_on_and_require_does_not() {
    for (encrypt, link, is_available) in [(Prefer, Some(ETH0), true), (Require, None, false)] {
        with_paused_time(async {
            let (kernel, state) = (ScriptedKernel::new(), Scratch::new());
            kernel.tables.borrow_mut().refuses_devices = Some(Errno::EOPNOTSUPP);
            let rig = start(encrypt, &kernel, &state, vec![p2(NEAR, Prefer)]).await;
            pass(MINUTE).await;
            assert_eq!((kernel.link_to_p2(), rig.availability() == Availability::Available), (link, is_available));
            assert!(rig.health.concerns()[0].message.contains("modprobe wireguard"));
        })
    }
}

#[test]
fn the_key_is_kept_for_its_node_alone() {
    with_paused_time(async {
        let (state, health) = (Scratch::new(), Default::default());
        let key_of = |node| crate::wireguard::key::load_or_make(state.path(), node, &health);
        let first = key_of("n1").await.unwrap();
        assert_eq!(key_of("n1").await, Some(first));
        assert_ne!(key_of("n2").await, Some(first));
    })
}

/// Nodes come and go with few keys, ranges and addresses between them, so that they keep colliding.
#[test]
fn changes_one_by_one_end_where_a_fresh_start_does_and_each_routed_range_has_its_nodes_key() {
    for seed in 0..40 {
        with_paused_time(async {
            let mut random = fastrand::Rng::with_seed(seed);
            let ours = [Prefer, Require][seed as usize % 2];
            let (kernel, state) = (ScriptedKernel::new(), Scratch::new());
            let rig = start(ours, &kernel, &state, Vec::new()).await;
            let mut nodes: BTreeMap<u8, Peer> = BTreeMap::new();
            for _ in 0..30 {
                let n = random.u8(2..7);
                let (address, offered) = (format!("192.0.2.{}/24", random.u8(11..15)), key(random.u8(2..6)));
                let mut peer = node(n, &address, Require, Some(offered).filter(|_| random.u8(..5) > 0), &[]);
                let range = format!("10.244.{}.0/{}", random.u8(1..4) * 2, random.u8(23..26));
                (peer.pod_cidrs, peer.created) = ([net(&range)].into(), random.i64(1..4));
                if random.u8(..4) == 0 {
                    nodes.remove(&n);
                    rig.send(NodeEvent::Deleted(peer)).await;
                } else {
                    nodes.insert(n, peer.clone());
                    rig.send(NodeEvent::Changed(peer)).await;
                }
            }
            let pod_ranges = |kernel: &ScriptedKernel| {
                let all =
                    kernel.allowed().into_iter().flat_map(|(key, ranges)| ranges.into_iter().map(move |it| (it, key)));
                BTreeMap::from_iter(all.filter(|(range, _)| range.prefix_len() < 32))
            };
            let (fresh, fresh_state) = (ScriptedKernel::new(), Scratch::new());
            start(ours, &fresh, &fresh_state, nodes.values().cloned().collect()).await;
            assert_eq!(pod_ranges(&kernel), pod_ranges(&fresh), "seed {seed}");
            let routes = kernel.tables.borrow().routes.clone();
            for range in routes.iter().filter(|route| route.link == Some(WIREGUARD)).map(|route| route.destination) {
                let holder = nodes.values().filter(|node| node.pod_cidrs[0] == range).min_by_key(|node| node.rank());
                assert_eq!(pod_ranges(&kernel)[&range], holder.unwrap().offer().unwrap().key, "seed {seed}");
            }
            pass(MINUTE).await;
            assert_eq!(kernel.allowed(), fresh.allowed(), "seed {seed}");
        })
    }
}
