mod scripted;
mod stand_in;

use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use proptest::prelude::*;
use scripted::{RTT, Scenario, Scripted};
use tokio::sync::{mpsc, watch};
use tokio::time::Instant;

use super::diagnosis::ProbeVerdict;
use super::echo::{self, Echo, Mark};
use super::outcome::{KernelPath, ProbeFailure, Skip};
use super::prober::Prober;
use super::sample::{PEERS_PER_ROUND, Sampler};
use super::target::PeerRange;
use super::{diagnosis, target, *};
use crate::base::ip::Family;
use crate::base::prefix_map::EVERYWHERE;
use crate::base::testing::{pass, seeded, with_paused_time};
use crate::config::Routing::{self, Auto};
use crate::faults::Findings;
use crate::health::Health;
use crate::netlink::{Route, Write};
use crate::network::{Availability, Awaited, Report, Synced};
use crate::peers::{FaultLocation, Peer};
use crate::routing::tests::world::*;
use crate::routing::{Reason, Reporter, RoutingHandle, State, Statuses, plan};

const SECOND: Duration = Duration::from_secs(1);

fn agent(name: &str, cidr: &str, address: &str) -> Peer {
    let mut peer = peer(name, cidr, address, Some(Auto));
    peer.announcement.as_mut().unwrap().probe = Some(true);
    peer
}

fn near() -> Peer {
    agent("near", "10.244.2.0/24", "192.0.2.12/24")
}

fn far() -> Peer {
    agent("far", "10.244.3.0/24", "198.51.100.13/24")
}

fn crowd(count: u32) -> Vec<Peer> {
    let member =
        |n: u32| agent(&format!("p{n:04}"), &format!("10.244.{}.{}/29", 10 + n / 32, n % 32 * 8), "192.0.2.12/24");
    (0..count).map(member).collect()
}

fn routed(peers: Vec<Peer>) -> (World, Statuses) {
    let mut world = World::new("", peers);
    world.converge();
    let statuses = statuses(&world);
    (world, statuses)
}

fn statuses(world: &World) -> Statuses {
    let mut statuses = Statuses::default();
    for region in EVERYWHERE {
        statuses.replace(region, plan(&world.view(), region).verdicts);
    }
    statuses
}

async fn outcome(peer: Peer, scenario: Scenario) -> Outcome {
    let (world, statuses) = routed(vec![peer.clone()]);
    let mut ranges = PeerRange::all_of(&world.view(), &statuses, &peer);
    ranges[0].adapt_to(&Findings::default(), None);
    Prober::new(Scripted::new(scenario)).probe(&ranges).await.unwrap().remove(0).outcome
}

#[test]
fn with_cloud_routes_peers_are_probed_and_get_no_route() {
    with_paused_time(async {
        let mut unrouting = near();
        unrouting.announcement.as_mut().unwrap().routing = Routing::Off;
        let in_other_family = Peer { addresses: [ip("2001:db8::12")].into(), ..unrouting.clone() };
        let passed = Outcome::Passed { rtt: RTT, mtu: 1500 };
        for (has_cloud_routes, peer, scenario, expected) in [
            (true, &unrouting, Scenario::Fine, passed.clone()),
            (true, &in_other_family, Scenario::Fine, passed),
            (true, &unrouting, Scenario::PodsCutOff, Outcome::Failed(ProbeFailure::DroppedByCloud)),
            (true, &unrouting, Scenario::NoRoute, Outcome::Failed(ProbeFailure::Misrouted(KernelPath::Nowhere))),
            (true, &near(), Scenario::PodsCutOff, Outcome::Skipped(Skip::OtherRouting)),
            (false, &unrouting, Scenario::PodsCutOff, Outcome::Skipped(Skip::NoSource)),
        ] {
            let mut world = World::new("routing: off", vec![peer.clone()]);
            world.desired.local.has_cloud_routes = has_cloud_routes;
            world.converge();
            assert_eq!(world.kernel.routes.at(near().pod_cidrs[0]), []);
            let ranges = PeerRange::all_of(&world.view(), &statuses(&world), peer);
            let probed = Prober::new(Scripted::new(scenario)).probe(&ranges).await.unwrap().remove(0);
            assert_eq!((probed.path, probed.outcome), ("cloud", expected));
        }
    })
}

#[test]
fn with_cloud_routes_nothing_is_said_to_work_before_the_peers_are_read() {
    let mut world = World::new("routing: off", Vec::new());
    world.desired.local.has_cloud_routes = true;
    world.converge();
    for has_peer_list in [false, true] {
        world.desired.has_peer_list = has_peer_list;
        let report = Reporter::default().report(&world.view(), None);
        let precheck = diagnosis::before_probing(&world.desired.config, &report, Some(&Findings::default()), None);
        assert_eq!(matches!(precheck, diagnosis::Precheck::ToBeProbed), has_peer_list);
        assert!(report.announcement.unwrap().prefixes.is_empty());
    }
}

#[test]
fn each_cause_is_told_from_the_others() {
    with_paused_time(async {
        let failed = Outcome::Failed;
        for (peer, scenario, expected) in [
            (near(), Scenario::Fine, Outcome::Passed { rtt: RTT, mtu: 1430 }),
            (
                near(),
                Scenario::HostsDown,
                failed(ProbeFailure::HostSilent { host: ip("192.0.2.12"), tunnel_port: None }),
            ),
            (
                far(),
                Scenario::HostsDown,
                failed(ProbeFailure::HostSilent { host: ip("198.51.100.13"), tunnel_port: Some(8473) }),
            ),
            (near(), Scenario::PodsRejected, failed(ProbeFailure::PodAddressesDropped)),
            (near(), Scenario::PodsCutOff, failed(ProbeFailure::PodAddressesDropped)),
            (far(), Scenario::PodsCutOff, failed(ProbeFailure::TunnelBlocked { theirs: 8473, ours: 8473 })),
            (far(), Scenario::TunnelPortClosed, failed(ProbeFailure::TunnelRefused(8473))),
            (Peer { has_fault: true, ..far() }, Scenario::PodsCutOff, failed(ProbeFailure::PeerFault)),
            (far(), Scenario::NoRoute, failed(ProbeFailure::Misrouted(KernelPath::Nowhere))),
            (far(), Scenario::Narrow(1350), failed(ProbeFailure::Narrow { rtt: RTT, passes: 1350, wanted: 1430 })),
            (
                far(),
                Scenario::Narrow(1230),
                failed(ProbeFailure::TooNarrowForIpv6 { rtt: RTT, passes: 1230, least: 1280 }),
            ),
            (near(), Scenario::EchoesFiltered, Outcome::PassedWithoutEchoes { rtt: RTT }),
            (agent("p", "10.9.0.0/24", "192.0.2.12/24"), Scenario::Fine, failed(ProbeFailure::OutsideOurRange)),
            (peer("p", "10.244.2.0/24", "192.0.2.12/24", None), Scenario::Fine, Outcome::Skipped(Skip::NoAgent)),
            (peer("p", "10.244.2.0/24", "192.0.2.12/24", Some(Auto)), Scenario::Fine, Outcome::Skipped(Skip::Filtered)),
            (agent("p", "10.244.2.2/32", "192.0.2.12/24"), Scenario::Fine, Outcome::Skipped(Skip::RangeTooSmall)),
        ] {
            assert_eq!(outcome(peer, scenario).await, expected, "{scenario:?}");
        }
    })
}

#[test]
fn only_this_hosts_faults_are_taken_for_first_causes() {
    for (failure, is_own) in [
        (ProbeFailure::OutsideOurRange, true),
        (ProbeFailure::ThisHostNotReady(Reason::NoUplink), true),
        (ProbeFailure::Misrouted(KernelPath::Nowhere), true),
        (ProbeFailure::NotRouted(Reason::NoUplink), false),
        (ProbeFailure::PeerFault, false),
        (ProbeFailure::HostSilent { host: ip("192.0.2.12"), tunnel_port: None }, false),
        (ProbeFailure::TunnelBlocked { theirs: 1, ours: 1 }, false),
        (ProbeFailure::TunnelRefused(1), false),
        (ProbeFailure::PodAddressesDropped, false),
        (ProbeFailure::Narrow { rtt: RTT, passes: 1, wanted: 2 }, false),
    ] {
        assert_eq!(FaultLocation::of(failure.reason()) == FaultLocation::Host, is_own, "{failure:?}");
    }
}

#[test]
fn a_route_that_takes_part_of_a_range_elsewhere_is_a_failure_that_no_probe_would_show() {
    let (mut world, _) = routed(vec![near()]);
    let part = Route { destination: net("10.244.2.128/25"), protocol: BIRD, link: Some(FLANNEL), ..Route::default() };
    world.note_write(Write::AddRoute(part));
    let range = PeerRange::all_of(&world.view(), &statuses(&world), &near()).remove(0);
    assert!(matches!(
        range.plan,
        target::ProbePlan::Known(Outcome::Failed(ProbeFailure::NotRouted(Reason::Shadowed { .. })))
    ));
}

#[test]
fn the_host_whose_range_leaves_most_peers_out_reports_the_mismatch_whoever_reported_first() {
    let outside =
        |n: u8| Peer { has_fault: true, ..agent(&format!("o{n}"), &format!("10.9.{n}.0/24"), "192.0.2.12/24") };
    for (others, expected) in [(vec![outside(2)], ProbeFailure::OutsideOurRange), (crowd(3), ProbeFailure::PeerFault)] {
        let (world, statuses) = routed([others, vec![outside(1)]].concat());
        let range = PeerRange::all_of(&world.view(), &statuses, &outside(1)).remove(0);
        assert!(matches!(range.plan, target::ProbePlan::Known(Outcome::Failed(found)) if found == expected));
    }
}

#[test]
fn probes_are_as_large_as_old_pods_send_and_are_not_sent_into_this_hosts_firewall() {
    with_paused_time(async {
        let old_pods = Findings { old_pod_mtu: Some(9000), ..Findings::default() };
        let filtered = Findings { cannot_probe: vec![Family::V4], ..Findings::default() };
        for (peer, findings, expected) in [
            (near(), &old_pods, Outcome::Failed(ProbeFailure::PodsTooWide { rtt: RTT, passes: 1440, wanted: 1500 })),
            (far(), &old_pods, Outcome::Passed { rtt: RTT, mtu: 1430 }),
            (near(), &filtered, Outcome::Skipped(Skip::FilteredHere)),
        ] {
            let (world, statuses) = routed(vec![peer.clone()]);
            let mut ranges = PeerRange::all_of(&world.view(), &statuses, &peer);
            ranges[0].adapt_to(findings, None);
            let probed = Prober::new(Scripted::new(Scenario::Narrow(1440))).probe(&ranges).await.unwrap();
            assert_eq!(probed[0].outcome, expected);
        }
        let said = diagnosis::after_probing(true, &[], &Default::default(), &filtered, None).unwrap();
        assert_eq!((said.verdict, said.reason), (ProbeVerdict::NotChecked, "CannotProbe"));
    })
}

fn sampled(sampler: &mut Sampler, world: &World, statuses: &Statuses) -> BTreeSet<String> {
    sampler.take(&world.view(), statuses, &[]).iter().map(|range| range.node.to_string()).collect()
}

#[test]
fn the_sample_has_a_fixed_size_each_kind_of_path_and_in_time_every_peer() {
    for size in [50, 5000] {
        let (world, statuses) = routed([crowd(size), vec![Peer { name: "p0033x".into(), ..far() }]].concat());
        let (mut sampler, mut seen) = (Sampler::default(), BTreeSet::new());
        for _ in 0..size / 5 {
            let nodes = sampled(&mut sampler, &world, &statuses);
            assert_eq!(nodes.len(), PEERS_PER_ROUND);
            assert!(nodes.contains("p0033x"), "the only tunnel was left out");
            seen.extend(nodes);
        }
        assert_eq!(seen.len(), size as usize + 1);
    }
}

#[test]
fn every_ready_node_is_in_someones_sample_in_each_round() {
    let mut nodes = crowd(100);
    nodes.iter_mut().step_by(3).for_each(|node| node.ready = false);
    let ready = BTreeSet::from_iter(nodes.iter().filter(|node| node.ready).map(|node| node.name.to_string()));
    let mut probed = BTreeSet::new();
    for name in &ready {
        let (mut world, _) = routed(nodes.iter().filter(|node| *node.name != **name).cloned().collect());
        world.desired.local.name = Some(name.clone());
        let (mut sampler, statuses) = (Sampler::default(), statuses(&world));
        // However far each agent's rotation has come.
        let rounds = [0; 3].map(|_| sampled(&mut sampler, &world, &statuses));
        probed.extend(rounds[0].iter().filter(|node| rounds.iter().all(|round| round.contains(*node))).cloned());
    }
    assert_eq!(probed, ready);
}

#[test]
fn a_peer_with_no_route_is_in_every_sample() {
    let (world, statuses) = routed([crowd(200), vec![agent("p0100x", "10.9.0.0/24", "192.0.2.12/24")]].concat());
    assert!(Sampler::default().take(&world.view(), &statuses, &[]).iter().any(|it| it.state == State::Skipped));
}

/// The probing loop, with the routing task played by the test.
struct Rig {
    network: Scripted,
    health: Rc<Health>,
    report: watch::Sender<Option<Report>>,
    diagnosis: watch::Receiver<Option<Diagnosis>>,
}

impl Rig {
    async fn start(settings: &str, peers: Vec<Peer>, scenario: Scenario) -> Rig {
        Rig::on(Scripted::new(scenario), settings, peers).await
    }

    async fn on(network: Scripted, settings: &str, peers: Vec<Peer>) -> Rig {
        let (world, statuses) = routed(peers);
        let report = watch::Sender::new(Some(Reporter::default().report(&world.view(), None)));
        let (routing, mut queries) = RoutingHandle::new();
        tokio::task::spawn_local(async move {
            while let Some(query) = queries.recv().await {
                query(&world.view(), &statuses);
            }
        });
        let findings = watch::channel(Some(Findings::default())).1;
        let inputs = ProbeInputs {
            routing,
            suspects: mpsc::channel(1).0,
            report: report.subscribe(),
            findings,
            stand_in: watch::channel(Default::default()).1,
            expects_services: watch::Sender::default(),
            isolation: watch::Sender::default(),
            is_worker: true,
        };
        let (health, (output, diagnosis)) = (Rc::new(Health::default()), watch::channel(None));
        tokio::task::spawn_local(
            ProbeTask::new(config(settings), network.clone(), health.clone(), inputs, output).run(),
        );
        pass(SECOND / 10).await;
        Rig { network, health, report, diagnosis }
    }

    fn reason(&mut self) -> Option<&'static str> {
        self.diagnosis.borrow_and_update().as_ref().map(|diagnosis| diagnosis.reason)
    }

    async fn seconds_until(&mut self, reason: &str) -> u64 {
        let start = Instant::now();
        let said = self.diagnosis.wait_for(|it| it.as_ref().is_some_and(|it| it.reason == reason));
        let is_said = tokio::time::timeout(600 * SECOND, said).await.is_ok();
        assert!(is_said, "{:?}, and not {reason}", self.diagnosis.borrow());
        start.elapsed().as_secs()
    }
}

#[test]
fn each_lasting_failure_is_reported_within_a_minute_said_once_and_cleared() {
    with_paused_time(async {
        for (scenario, reason) in [
            (Scenario::PodsCutOff, "TunnelBlocked"),
            (Scenario::Narrow(1350), "PathTooNarrow"),
            (Scenario::HostsDown, "PeerUnreachable"),
        ] {
            // It breaks just after a round, which is the worst moment.
            let mut rig = Rig::start("", vec![far()], Scenario::Fine).await;
            assert_eq!(rig.reason(), Some("ProbesPass"));
            rig.network.set(scenario);
            assert!(rig.seconds_until(reason).await < 59, "{scenario:?}");
            assert_eq!((rig.health.concerns().len(), rig.health.obstacles().len()), (1, 0));
            pass(600 * SECOND).await;
            assert!(!rig.diagnosis.has_changed().unwrap());
            rig.network.set(Scenario::Fine);
            assert!(rig.seconds_until("ProbesPass").await <= 10);
            assert_eq!(rig.health.concerns(), []);
        }
    })
}

#[test]
fn the_message_stays_the_same_while_thousands_of_peers_fail() {
    with_paused_time(async {
        let mut rig = Rig::start("", crowd(2000), Scenario::PodsCutOff).await;
        rig.seconds_until("PodAddressesDropped").await;
        pass(600 * SECOND).await;
        assert!(!rig.diagnosis.has_changed().unwrap());
    })
}

#[test]
fn five_percent_loss_raises_nothing_in_a_day() {
    with_paused_time(async {
        let mut rig = Rig::start("", crowd(8), Scenario::Lossy(0.05)).await;
        rig.seconds_until("ProbesPass").await;
        pass(86_400 * SECOND).await;
        assert!(!rig.diagnosis.has_changed().unwrap());
    })
}

#[test]
fn a_peer_that_reboots_raises_nothing() {
    with_paused_time(async {
        let mut rig = Rig::start("", vec![far()], Scenario::Fine).await;
        rig.reason();
        pass(9 * SECOND).await;
        for (scenario, seconds) in [(Scenario::HostsDown, 40), (Scenario::TunnelPortClosed, 10), (Scenario::Fine, 60)] {
            rig.network.set(scenario);
            pass(seconds * SECOND).await;
        }
        assert!(!rig.diagnosis.has_changed().unwrap());
    })
}

#[test]
fn nothing_is_said_to_work_before_it_was_seen_to() {
    with_paused_time(async {
        let mut rig = Rig::start("", vec![far()], Scenario::PodsCutOff).await;
        pass(10 * SECOND).await;
        assert_eq!(rig.reason(), None);
        for (settings, peers, scenario, expected) in [
            ("", vec![Peer { ready: false, ..far() }], Scenario::HostsDown, "NothingToProbe"),
            ("", vec![far()], Scenario::NoCapability, "CannotProbe"),
            ("probeInterval: 0", vec![far()], Scenario::Fine, "ProbesOff"),
            ("routing: off", vec![far()], Scenario::Fine, "NotRouting"),
        ] {
            let mut rig = Rig::start(settings, peers, scenario).await;
            pass(600 * SECOND).await;
            assert_eq!((rig.reason(), rig.network.state.borrow().echoes), (Some(expected), 0));
        }
    })
}

#[test]
fn a_fault_of_this_host_comes_first_and_its_effects_do_not_outlast_it() {
    with_paused_time(async {
        let mut rig = Rig::start("", vec![far()], Scenario::PodsCutOff).await;
        let set =
            |rig: &Rig, availability| rig.report.send_modify(|it| it.as_mut().unwrap().availability = availability);
        rig.seconds_until("TunnelBlocked").await;
        set(&rig, Availability::Fault("no tunnel".into()));
        assert!(rig.seconds_until("RoutingFault").await <= 3);
        rig.network.set(Scenario::Fine);
        set(&rig, Availability::Available);
        rig.diagnosis.changed().await.unwrap();
        assert_eq!(rig.reason(), Some("ProbesPass"));
    })
}

#[test]
fn no_wait_stays_silent_for_ever() {
    with_paused_time(async {
        for (synced, awaited, reason, seconds) in [
            (Synced::Everything, Awaited::PodCidr, "NoPodCIDR", 60),
            (Synced::Everything, Awaited::FreePodCidr(net("10.244.0.0/16")), "RangeFull", 0),
            (Synced::OwnNode, Awaited::PeerList, "NoPeerList", 60),
        ] {
            let mut rig = Rig::start("", vec![far()], Scenario::Fine).await;
            let before = rig.report.borrow().clone().unwrap();
            rig.report.send_replace(Some(Report { synced, availability: Availability::Pending(awaited), ..before }));
            assert_eq!(rig.seconds_until(reason).await, seconds);
        }
    })
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn the_largest_size_that_passes_is_found_exactly(mtus in prop::collection::vec(64u32..1430, 1..4)) {
        with_paused_time(async {
            let (world, statuses) = routed(vec![far()]);
            let mut ranges = PeerRange::all_of(&world.view(), &statuses, &far());
            ranges[0].adapt_to(&Findings::default(), None);
            let network = Scripted::new(Scenario::Fine);
            let mut prober = Prober::new(network.clone());
            for mtu in mtus {
                network.set(Scenario::Narrow(mtu));
                assert_eq!(prober.probe(&ranges).await.unwrap()[0].outcome.mtu(), Some(mtu));
            }
        })
    }

    #[test]
    fn an_echo_has_the_size_asked_for_and_its_reply_the_same_mark(size in 64u32..9000, token: u64, index: u32, attempt: u8) {
        let (mark, echo) = (Mark { token, index, attempt }, Echo { source: None, destination: ip("2001:db8::1"), size });
        let mut message = echo.request(7, mark);
        prop_assert_eq!(message.len() as u32 + 40, size);
        prop_assert_eq!(echo::parse_reply(Family::V6, &message), None);
        message[0] = 129;
        prop_assert_eq!(echo::parse_reply(Family::V6, &message), Some((mark, message.len())));
    }

    #[test]
    fn stray_bytes_are_no_reply(bytes in prop::collection::vec(any::<u8>(), 0..80)) {
        prop_assert_eq!(echo::parse_reply(Family::V4, &bytes), None);
    }
}
