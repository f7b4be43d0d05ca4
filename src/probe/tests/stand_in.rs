//! The probing loop on a host that has a stand-in pod.

use super::*;
use crate::peers::StandInOffer;
use crate::stand_in::CallKind::{Tcp, TcpBack, Udp, UdpBack};

fn with_stand_in(mut peer: Peer) -> Peer {
    let addresses = peer.pod_cidrs.iter().filter_map(|cidr| cidr.hosts().last()).collect();
    peer.announcement.as_mut().unwrap().stand_in = Some(Box::new(StandInOffer { addresses, mtu: 1430 }));
    peer
}

async fn start(peers: Vec<Peer>) -> Rig {
    let network = Scripted::with_stand_in(Scenario::Fine);
    network.state.borrow_mut().has_kube_proxy = true;
    let mut rig = Rig::on(network, "masquerade: true", peers).await;
    assert_eq!(rig.reason(), Some("ProbesPass"));
    rig
}

#[test]
fn each_fault_that_only_pods_meet_is_reported_in_time_said_once_and_cleared() {
    with_paused_time(async {
        for (scenario, reason, limit) in [
            (Scenario::Filters(&[Tcp, Udp, TcpBack, UdpBack]), "PodTrafficFiltered", 45),
            (Scenario::Filters(&[UdpBack]), "PodTrafficFiltered", 45),
            (Scenario::Lossy(0.33), "PacketLoss", 45),
            (Scenario::Narrow(1350), "PathTooNarrow", 45),
            (Scenario::PodsCutOff, "TunnelBlocked", 45),
            (Scenario::DropsForwarded, "FirewallDropsPods", 30),
            (Scenario::ServicesDead, "ServicesUnreachable", 60),
        ] {
            let mut rig = start(vec![with_stand_in(far())]).await;
            rig.network.set(scenario);
            assert!(rig.seconds_until(reason).await < limit, "{scenario:?}");
            pass(600 * SECOND).await;
            assert!(!rig.diagnosis.has_changed().unwrap(), "{scenario:?}");
            assert!(rig.network.state.borrow().traces <= 32);
            rig.network.set(Scenario::Fine);
            assert!(rig.seconds_until("ProbesPass").await <= 15);
        }
    })
}

#[test]
fn a_third_lost_of_one_protocol_one_way_is_found_within_90_seconds() {
    with_paused_time(async {
        let mut rig = start(vec![with_stand_in(far())]).await;
        for _ in 0..100 {
            rig.network.set(Scenario::LosesUdp(0.333));
            assert!(rig.seconds_until("PacketLoss").await < 90);
            rig.network.set(Scenario::Fine);
            rig.seconds_until("ProbesPass").await;
        }
    })
}

#[test]
fn slight_loss_raises_nothing_in_a_day_and_is_counted() {
    with_paused_time(async {
        let rig = start(crowd(8).into_iter().map(with_stand_in).collect()).await;
        rig.network.set(Scenario::Lossy(0.05));
        pass(86_400 * SECOND).await;
        assert!(!rig.diagnosis.has_changed().unwrap());
        let metrics = &rig.health.metrics;
        assert_eq!(100 * metrics.lost_round_trips.get() / metrics.round_trips.get(), 9);
    })
}

#[test]
fn a_dead_agent_is_named_within_a_minute_and_a_restart_or_a_dead_server_is_not() {
    with_paused_time(async {
        let mut rig = start(vec![with_stand_in(far())]).await;
        for (scenario, seconds) in
            [(Scenario::AgentsDead, 40), (Scenario::ServerDown, 600), (Scenario::ServicesDead, 35)]
        {
            rig.network.set(scenario);
            pass(seconds * SECOND).await;
            rig.network.set(Scenario::Fine);
            pass(20 * SECOND).await;
            assert!(!rig.diagnosis.has_changed().unwrap(), "{scenario:?}");
        }
        rig.network.set(Scenario::AgentsDead);
        pass(60 * SECOND).await;
        assert_eq!(rig.reason(), Some("ProbesPass"));
        assert_eq!(rig.diagnosis.borrow().as_ref().unwrap().silent_peers, ["far".into()].into());
    })
}

#[test]
fn services_are_expected_where_kube_proxy_was_seen_or_peers_have_them() {
    with_paused_time(async {
        for (had_kube_proxy, peers_have_services, expected) in
            [(false, false, "ProbesPass"), (true, false, "ServicesUnreachable"), (false, true, "ServicesUnreachable")]
        {
            let network = Scripted::with_stand_in(Scenario::Fine);
            network.state.borrow_mut().has_kube_proxy = had_kube_proxy;
            network.state.borrow_mut().peers_have_services = peers_have_services;
            let mut rig = Rig::on(network, "masquerade: true", vec![with_stand_in(far())]).await;
            rig.network.state.borrow_mut().has_kube_proxy = false;
            pass(90 * SECOND).await;
            assert_eq!(rig.reason(), Some(expected));
        }
    })
}

#[test]
fn a_peer_with_no_stand_in_and_a_host_that_routes_nothing_are_probed_as_far_as_they_can_be() {
    with_paused_time(async {
        let mut rig = start(vec![far()]).await;
        rig.network.set(Scenario::Filters(&[crate::stand_in::CallKind::Echo, crate::stand_in::CallKind::Knock]));
        assert!(rig.seconds_until("PodsCutOff").await < 45);

        let mut rig = Rig::on(Scripted::with_stand_in(Scenario::Fine), "routing: off", Vec::new()).await;
        assert_eq!(rig.reason(), Some("NotRouting"));
        rig.network.set(Scenario::DropsForwarded);
        assert!(rig.seconds_until("FirewallDropsPods").await < 45);
    })
}

#[test]
fn a_round_has_as_many_calls_among_thousands_and_in_a_small_cluster_soon_reaches_every_peer() {
    with_paused_time(async {
        let mut sent = Vec::new();
        for size in [50, 5000] {
            let rig = start(crowd(size).into_iter().map(with_stand_in).collect()).await;
            pass(605 * SECOND).await;
            sent.push((rig.network.state.borrow().calls, rig.network.state.borrow().echoes));
        }
        assert_eq!(sent[0], sent[1]);
    });
    let (world, statuses) = routed(crowd(7).into_iter().map(with_stand_in).collect());
    let mut sampler = Sampler::default();
    let rounds = [0; 3].map(|_| sampler.take(&world.view(), &statuses, &[])).concat();
    let called = rounds.iter().filter(|range| range.target().is_some_and(|target| target.is_called));
    assert_eq!(BTreeSet::from_iter(called.map(|range| &range.node)).len(), 7);
}
