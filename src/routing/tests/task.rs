//! The routing loop, with paused time.

use nix::errno::Errno;

use super::rig::*;
use super::scripted::ScriptedKernel;
use super::world::*;
use crate::api::NodeEvent;
use crate::base::testing::{Scratch, pass, with_paused_time};
use crate::config::Routing::Auto;
use crate::health::Severity;
use crate::netlink::{Event, Object, Verb};
use crate::network::Availability;
use crate::peers::Peer;

const NEAR: &str = "10.244.2.0/24";
const FAR: &str = "10.244.3.0/24";
const BAD: &str = "10.244.9.0/24";

fn near() -> Peer {
    peer("near", NEAR, "192.0.2.12/24", Some(Auto))
}

fn far() -> Peer {
    peer("far", FAR, "198.51.100.13/24", Some(Auto))
}

fn bad() -> Peer {
    peer("bad", BAD, "192.0.2.19/24", None)
}

fn refusing(cidr: &str, errno: Errno) -> ScriptedKernel {
    let kernel = ScriptedKernel::new();
    kernel.tables.borrow_mut().refused_routes.insert(net(cidr), errno);
    kernel
}

#[test]
fn at_rest_it_writes_nothing_and_dumps_every_five_minutes() {
    with_paused_time(async {
        let state = Scratch::new();
        let rig = Rig::synced(ScriptedKernel::new(), state.path(), vec![near(), far()]).await;
        assert_eq!((rig.availability(), rig.severities()), (Availability::Available, vec![]));
        assert_eq!(rig.kernel.route(FAR).unwrap().link, Some(TUNNEL4));
        let (dumps, attempts) = (rig.dumps(), rig.attempts());
        pass(60 * MINUTE).await;
        assert!((10..=12).contains(&(rig.dumps() - dumps)));
        assert_eq!((rig.attempts(), rig.health.metrics.repairs.get()), (attempts, 0));
    })
}

#[test]
fn it_is_not_ready_while_it_puts_all_routes_back() {
    with_paused_time(async {
        let state = Scratch::new();
        let rig = Rig::synced(ScriptedKernel::new(), state.path(), vec![near()]).await;
        rig.kernel.tables.borrow_mut().write_delay = Some(SECOND);
        // As after the uplink was down: the kernel announces no route that goes with it.
        rig.kernel.tables.borrow_mut().routes.retain(|route| route.gateway.is_none());
        rig.kernel.announce(Event::Lost);
        while rig.kernel.route(NEAR).is_none() {
            pass(SECOND / 2).await;
            assert_eq!(rig.severities(), [Severity::Starting]);
        }
        pass(MINUTE).await;
        assert_eq!(rig.severities(), []);
    })
}

#[test]
fn a_peer_comes_and_goes_without_a_dump() {
    with_paused_time(async {
        let state = Scratch::new();
        let rig = Rig::synced(ScriptedKernel::new(), state.path(), Vec::new()).await;
        let dumps = rig.dumps();
        rig.send(NodeEvent::Changed(near())).await;
        assert_eq!(rig.kernel.route(NEAR).unwrap().gateway, Some(ip("192.0.2.12")));
        rig.send(NodeEvent::Deleted(near())).await;
        assert_eq!((rig.kernel.route(NEAR), rig.dumps()), (None, dumps));
    })
}

#[test]
fn a_device_that_is_deleted_while_another_is_set_up_comes_back() {
    with_paused_time(async {
        let state = Scratch::new();
        let rig = Rig::with_settings("encrypt: prefer", ScriptedKernel::new(), state.path()).await;
        rig.own.send_replace(Some(own_node()));
        rig.send(NodeEvent::Listed(vec![far()])).await;
        rig.kernel.tables.borrow_mut().delete_link(WIREGUARD);
        rig.kernel.tables.borrow_mut().deleted_meanwhile = Some(TUNNEL4);
        rig.kernel.announce(Event::Lost);
        pass(SECOND).await;
        assert_eq!(rig.kernel.tables.borrow().deleted_meanwhile, None);
        assert_eq!(rig.kernel.route(FAR).and_then(|route| route.link), Some(TUNNEL4));
    })
}

#[test]
fn a_refused_route_is_retried_by_itself_with_no_dump() {
    with_paused_time(async {
        let state = Scratch::new();
        let rig = Rig::synced(refusing(BAD, Errno::EINVAL), state.path(), vec![near(), bad()]).await;
        assert_eq!(rig.severities(), [Severity::Starting], "a first refusal is neither reported nor taken for success");
        let (dumps, attempts) = (rig.dumps(), rig.attempts());
        pass(4 * MINUTE).await;
        assert_eq!((rig.availability(), rig.severities()), (Availability::Available, vec![Severity::Unmet]));
        // Ten tries while the delay doubles up to 30 s, and then two a minute.
        assert_eq!((rig.dumps(), rig.attempts() - attempts), (dumps, 16));

        rig.kernel.tables.borrow_mut().refused_routes.clear();
        pass(30 * SECOND).await;
        assert!(rig.kernel.route(BAD).is_some());
        assert_eq!((rig.severities(), rig.dumps(), rig.health.metrics.repairs.get()), (vec![], dumps, 0));
    })
}

#[test]
fn beside_a_refused_route_repairs_are_prompt_and_counted() {
    with_paused_time(async {
        let state = Scratch::new();
        let rig = Rig::synced(refusing(BAD, Errno::EINVAL), state.path(), vec![near(), bad()]).await;
        pass(SECOND).await;
        rig.kernel.delete_route(NEAR);
        pass(MOMENT).await;
        assert!(rig.kernel.route(NEAR).is_some());
        assert_eq!(rig.health.metrics.repairs.get(), 1);
    })
}

#[test]
fn beside_a_refused_route_a_passing_fault_does_not_make_the_network_unavailable() {
    with_paused_time(async {
        let state = Scratch::new();
        let rig = Rig::synced(refusing(BAD, Errno::EINVAL), state.path(), vec![bad()]).await;
        pass(MINUTE).await;
        rig.kernel.tables.borrow_mut().refuses_devices = Some(Errno::EEXIST);
        rig.send(NodeEvent::Changed(far())).await;
        assert_eq!((rig.kernel.route(FAR), rig.availability()), (None, Availability::Available));
        rig.kernel.tables.borrow_mut().refuses_devices = None;
        pass(SECOND).await;
        assert!(rig.kernel.route(FAR).is_some());
    })
}

#[test]
fn a_tunnel_that_cannot_be_made_is_a_fault_until_it_can() {
    with_paused_time(async {
        let (state, kernel) = (Scratch::new(), ScriptedKernel::new());
        kernel.tables.borrow_mut().refuses_devices = Some(Errno::EOPNOTSUPP);
        let rig = Rig::synced(kernel, state.path(), vec![near(), far()]).await;
        pass(MINUTE).await;
        assert!(matches!(rig.availability(), Availability::Fault(fault) if fault.contains("vxlan module")));
        assert_eq!([NEAR, FAR].map(|cidr| rig.kernel.route(cidr).is_some()), [true, false]);

        rig.kernel.tables.borrow_mut().refuses_devices = None;
        pass(30 * SECOND).await;
        assert!(rig.kernel.route(FAR).is_some());
        assert_eq!((rig.severities(), rig.health.metrics.repairs.get()), (vec![], 0));
    })
}

#[test]
fn a_dump_that_fails_removes_nothing_and_is_tried_again() {
    with_paused_time(async {
        let state = Scratch::new();
        let rig = Rig::synced(refusing(BAD, Errno::EINVAL), state.path(), vec![near(), bad()]).await;
        rig.kernel.tables.borrow_mut().refuses_dumps = Some(Errno::ENOMEM);
        let dumps = rig.dumps();
        rig.kernel.announce(Event::Lost);
        pass(MINUTE).await;
        assert!(matches!(rig.availability(), Availability::Fault(_)));
        assert!(rig.dumps() - dumps <= 12 && rig.kernel.route(NEAR).is_some());

        rig.kernel.tables.borrow_mut().refuses_dumps = None;
        pass(31 * SECOND).await;
        assert_eq!((rig.availability(), rig.severities()), (Availability::Available, vec![Severity::Unmet]));
    })
}

#[test]
fn a_fight_with_another_program_does_not_spin() {
    with_paused_time(async {
        let state = Scratch::new();
        let rig = Rig::synced(ScriptedKernel::new(), state.path(), vec![near()]).await;
        for _ in 0..10_000 {
            if rig.kernel.route(NEAR).is_some() {
                rig.kernel.delete_route(NEAR);
            }
            pass(MOMENT).await;
        }
        // A burst of 50, and then ten a second.
        assert!((140..=151).contains(&rig.health.metrics.repairs.get()));
    })
}

#[test]
fn the_stored_list_adds_routes_and_removes_none_until_the_server_answers() {
    with_paused_time(async {
        let state = Scratch::new();
        Rig::synced(ScriptedKernel::new(), state.path(), vec![near()]).await.stop().await;

        let rebooted = ScriptedKernel::new();
        let rig = Rig::start(rebooted.clone(), state.path()).await;
        let stray = crate::netlink::Route { destination: net(BAD), ..rebooted.route(NEAR).unwrap() };
        rebooted.tables.borrow_mut().routes.push(stray);
        rig.send(NodeEvent::Listed(vec![near()])).await;
        pass(10 * MINUTE).await;
        assert_eq!((rebooted.route(BAD), rig.severities()), (Some(stray), vec![Severity::Starting]));

        rig.own.send_replace(Some(own_node()));
        pass(MOMENT).await;
        assert_eq!((rebooted.route(BAD), rig.severities()), (None, vec![]));
    })
}

#[test]
fn a_route_with_another_metric_stays_until_its_successor_is_in_place() {
    with_paused_time(async {
        let (state, kernel) = (Scratch::new(), ScriptedKernel::new());
        Rig::synced(kernel.clone(), state.path(), vec![near()]).await.stop().await;
        let wanted = kernel.route(NEAR).unwrap();
        let released = crate::netlink::Route { metric: 0, ..wanted };
        kernel.delete_route(NEAR);
        kernel.tables.borrow_mut().routes.push(released);
        kernel.tables.borrow_mut().refused_routes.insert(net(NEAR), Errno::ENOMEM);

        let _rig = Rig::synced(kernel.clone(), state.path(), vec![near()]).await;
        pass(MINUTE).await;
        assert_eq!(kernel.route(NEAR), Some(released));
        kernel.tables.borrow_mut().refused_routes.clear();
        pass(MINUTE).await;
        assert_eq!(kernel.route(NEAR), Some(wanted));
    })
}

#[test]
fn unverified_records_route_only_until_the_nodes_are_listed() {
    with_paused_time(async {
        let state = Scratch::new();
        let rig = Rig::start(ScriptedKernel::new(), state.path()).await;
        let routed = || [NEAR, BAD].map(|cidr| rig.kernel.route(cidr).is_some());
        rig.own.send_replace(Some(own_node()));
        rig.unverified.send(vec![near().into(), bad().into()]).await.unwrap();
        pass(MINUTE).await;
        assert_eq!((routed(), rig.severities()), ([true, true], vec![Severity::Starting]));
        assert!(!state.path().join("peers.json").exists());

        rig.send(NodeEvent::Listed(vec![near()])).await;
        rig.unverified.send(vec![bad().into()]).await.unwrap();
        pass(MINUTE).await;
        assert_eq!((routed(), rig.severities()), ([true, false], vec![]));
    })
}

#[test]
fn a_list_is_stored_only_when_it_is_complete() {
    with_paused_time(async {
        let state = Scratch::new();
        let rig = Rig::start(ScriptedKernel::new(), state.path()).await;
        rig.send(NodeEvent::Listed(vec![near()])).await;
        pass(10 * MINUTE).await;
        assert!(!state.path().join("peers.json").exists());
        rig.own.send_replace(Some(own_node()));
        pass(SECOND).await;
        assert!(state.path().join("peers.json").exists());
    })
}

#[test]
fn a_list_that_could_not_be_stored_is_tried_again_with_no_further_change() {
    with_paused_time(async {
        let state = Scratch::new();
        let file = state.path().join("peers.json");
        std::fs::create_dir(&file).unwrap();
        let rig = Rig::synced(ScriptedKernel::new(), state.path(), vec![near()]).await;
        pass(10 * SECOND).await;
        assert_eq!(rig.severities(), [Severity::Warning]);

        std::fs::remove_dir(&file).unwrap();
        pass(2 * SECOND).await;
        assert_eq!((file.is_file(), rig.severities()), (true, vec![]));
    })
}

#[test]
fn a_peer_is_skipped_while_this_host_has_its_address_or_broadcasts_at_it() {
    with_paused_time(async {
        let state = Scratch::new();
        let rig = Rig::synced(ScriptedKernel::new(), state.path(), vec![far(), bad()]).await;
        let dumps = rig.dumps();
        for (held, skipped) in [
            ("198.51.100.13/32", Some(FAR)),
            ("192.0.2.19/24", Some(BAD)),
            ("192.0.2.17/30", Some(BAD)),
            ("192.0.2.18/31", None),
        ] {
            for (verb, expected) in [(Verb::Added, skipped), (Verb::Removed, None)] {
                rig.kernel.announce(Event::Changed(verb, Object::Address(address(ETH0, net(held)))));
                pass(MOMENT).await;
                assert_eq!([FAR, BAD].into_iter().find(|it| rig.kernel.route(it).is_none()), expected, "{held}");
            }
        }
        assert_eq!(rig.dumps(), dumps);
    })
}

#[test]
fn the_neighbour_table_grows_with_the_peers_on_the_subnet_and_never_shrinks() {
    const LIMITS: [&str; 2] = ["net/ipv4/neigh/default/gc_thresh2", "net/ipv4/neigh/default/gc_thresh3"];
    for (subnet, before, after, severities) in [
        ("198.18", Some([512, 1024]), Some([2048, 4096]), &[][..]),
        ("198.18", Some([9000, 9999]), Some([9000, 9999]), &[]),
        ("198.19", Some([512, 1024]), Some([512, 1024]), &[]),
        // Only the first network namespace has these settings.
        ("198.18", None, None, &[Severity::Warning]),
    ] {
        with_paused_time(async {
            let (state, kernel) = (Scratch::new(), ScriptedKernel::new());
            kernel.tables.borrow_mut().routes.push(subnet_route(net("198.18.0.0/16")));
            kernel
                .tables
                .borrow_mut()
                .sysctls
                .extend(LIMITS.map(String::from).into_iter().zip(before.into_iter().flatten()));
            let rig = Rig::synced(kernel, state.path(), Vec::new()).await;
            let member = |n: usize| {
                let address = format!("{subnet}.{}.{}/16", n / 250, n % 250 + 1);
                Peer { pod_cidrs: [].into(), ..peer(&format!("p{n}"), NEAR, &address, None) }
            };
            for (count, severities) in [(1500, severities), (0, &[])] {
                rig.send(NodeEvent::Listed((0..count).map(member).collect())).await;
                let found = LIMITS.map(|it| rig.kernel.tables.borrow().sysctls.get(it).copied());
                assert_eq!((found, &rig.severities()[..]), (after.map_or([None; 2], |it| it.map(Some)), severities));
            }
        })
    }
}

#[test]
fn both_ends_wait_as_long_before_a_route_moves_and_both_links_are_loose_meanwhile() {
    use crate::base::sysctl::RpFilter::{Loose, Strict};
    with_paused_time(async {
        let (state, kernel) = (Scratch::new(), ScriptedKernel::new());
        kernel.tables.borrow_mut().rp_filter.insert("all".into(), Strict);
        let loose = || kernel.tables.borrow().rp_filter.values().filter(|it| **it == Loose).count();
        let link = || kernel.route(NEAR).unwrap().link.unwrap();
        let mut rig = Rig::synced(kernel.clone(), state.path(), vec![near()]).await;
        for (settings, old, new) in [("routing: vxlan", ETH0, TUNNEL4), ("routing: auto", TUNNEL4, ETH0)] {
            rig.stop().await;
            rig = Rig::with_settings(settings, kernel.clone(), state.path()).await;
            rig.own.send_replace(Some(own_node()));
            rig.send(NodeEvent::Listed(vec![near()])).await;
            pass(4 * SECOND).await;
            assert_eq!((link(), loose(), rig.severities()), (old, 2, vec![]), "{settings}");
            pass(2 * SECOND).await;
            assert_eq!((link(), loose(), rig.severities()), (new, 2, vec![]), "{settings}");
            pass(MINUTE).await;
            assert_eq!(loose(), 0);
        }
        rig.send(NodeEvent::Changed(peer("near", NEAR, "192.0.2.12/24", Some(crate::config::Routing::Vxlan)))).await;
        pass(4 * SECOND).await;
        let has_held_moves = || rig.report.borrow().as_ref().unwrap().has_held_moves;
        assert_eq!((link(), loose(), has_held_moves()), (ETH0, 2, true));
        pass(2 * SECOND).await;
        assert_eq!((link(), loose(), has_held_moves()), (TUNNEL4, 2, false));
    })
}
