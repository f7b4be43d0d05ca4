use super::super::node::{Condition, Node};
use super::super::node_writer::{Change, Finding, ROUTED, changes};
use super::super::table_writer::Routing;
use super::*;
use crate::controller::cloud::machines::Fate;
use crate::peers::NETWORK_UNAVAILABLE;

fn with_routes() -> CloudControl {
    CloudControl { route_tables: TABLES.map(str::to_owned).into(), ..CloudControl::default() }
}

impl Rig {
    fn unavailable(&self, name: &str) -> String {
        self.cluster.node(name).unwrap_or_default().conditions.remove(NETWORK_UNAVAILABLE).unwrap_or_default().0
    }

    /// In the first table.
    fn target(&self, destination: &str) -> Option<String> {
        let routes = self.cloud.state().account.routes.clone();
        let found = routes.into_iter().find(|it| it.table == TABLES[0] && it.destination.to_string() == destination)?;
        Some(found.machine.unwrap_or_default())
    }

    /// How many the cloud gets in an hour.
    async fn requests_in_an_hour(&self) -> usize {
        let before = self.cloud.state().requests;
        pass(60 * MINUTE).await;
        self.cloud.state().requests - before
    }
}

#[test]
fn a_new_node_is_unavailable_until_it_is_in_every_table() {
    with_paused_time(async {
        let mut rig = Rig::new(1, with_routes()).await;
        rig.cloud.state().failure = Some(Failure::Throttled);
        rig.restart().await;
        rig.add("new", "10.244.9.0/24");
        pass(SECOND).await;
        assert_eq!([rig.unavailable("n0"), rig.unavailable("new")], ["", "True"]);
        assert!(rig.requests_in_an_hour().await <= 120 && !rig.health.obstacles().is_empty());

        rig.cloud.state().failure = None;
        pass(2 * MINUTE).await;
        assert_eq!([rig.unavailable("n0"), rig.unavailable("new")], ["False", "False"]);
        assert_eq!(rig.cloud.state().writes.len(), 2 * (1 + TABLES.len()));
        let writes = rig.cluster.state().writes;
        assert_eq!(rig.requests_in_an_hour().await, 120);
        assert_eq!((rig.cluster.state().writes, rig.health.concerns()), (writes, Vec::new()));

        rig.cloud.state().account.routes.clear();
        pass(MINUTE + SECOND).await;
        assert_eq!((rig.target("10.244.9.0/24").as_deref(), rig.cluster.state().writes), (Some("new"), writes));
    })
}

#[test]
fn only_our_own_and_dead_blocks_are_deleted() {
    let dead = |destination| Route { machine: None, is_blackhole: true, ..route("a", destination, "gone") };
    for (other, stays) in [
        (route("a", "10.244.7.0/24", "another-cluster"), true),
        (Route { is_blackhole: true, ..route("a", "10.244.7.0/24", "stopped-elsewhere") }, true),
        (Route { interface: None, ..dead("10.244.7.0/24") }, true),
        (dead("10.245.7.0/24"), true),
        (dead("10.9.7.0/24"), true),
        (route("a", "10.244.7.0/24", "n1"), true),
        (dead("10.244.8.0/21"), true),
        (route("a", "10.244.0.0/16", "n0"), true),
        (route("a", "0.0.0.0/0", "n0"), true),
        (dead("10.244.7.0/24"), false),
        (route("a", "10.244.7.0/24", "n0"), false),
    ] {
        with_paused_time(async {
            let mut rig = Rig::new(2, with_routes()).await;
            rig.cluster.share("clusterCIDR: 10.244.0.0/15\npodRanges: [{cidr: 10.244.0.0/16}]");
            rig.set_ready("n1", "Unknown");
            rig.cloud.state().account.routes.push(other.clone());
            rig.restart().await;
            pass(MINUTE).await;
            assert!(rig.cloud.state().account.routes.contains(&other));
            pass(5 * MINUTE).await;
            assert_eq!(rig.cloud.state().account.routes.contains(&other), stays, "{other:?}");
        })
    }
}

#[test]
fn a_later_leader_deletes_the_routes_of_deleted_nodes_few_at_a_time() {
    with_paused_time(async {
        let mut rig = Rig::new(30, with_routes()).await;
        rig.restart().await;
        pass(2 * MINUTE).await;
        rig.task.iter().for_each(JoinHandle::abort);
        (1..30).for_each(|n| rig.cluster.state().delete(&format!("n{n}")));
        rig.restart().await;
        let mut left = vec![rig.cloud.state().account.routes.len()];
        for _ in 0..20 {
            pass(MINUTE).await;
            left.push(rig.cloud.state().account.routes.len());
        }
        assert!(left[1] == 60 && left[20] == 2 && left.windows(2).all(|pair| pair[0] - pair[1] <= 10), "{left:?}");
    })
}

#[test]
fn no_route_goes_when_all_nodes_do_or_when_the_range_is_edited() {
    with_paused_time(async {
        let mut rig = Rig::new(2, with_routes()).await;
        rig.restart().await;
        rig.cluster.share("clusterCIDR: 10.99.0.0/16");
        rig.add("outside", "10.244.9.0/24");
        pass(10 * MINUTE).await;
        assert_eq!([rig.unavailable("n0"), rig.unavailable("outside")], ["False", "True"]);
        ["n0", "n1", "outside"].iter().for_each(|name| rig.cluster.state().delete(name));
        pass(10 * MINUTE).await;
        assert_eq!(rig.cloud.state().account.routes.len(), 4);
    })
}

#[test]
fn a_block_is_taken_from_our_own_machine_and_never_from_another_or_from_an_older_node() {
    with_paused_time(async {
        let mut rig = Rig::new(2, with_routes()).await;
        let official = Route { interface: None, ..route("a", "10.244.0.0/24", "n0") };
        rig.cloud.state().account.routes.extend([official.clone(), route("a", "10.244.7.0/24", "another-cluster")]);
        rig.restart().await;
        rig.cluster.state().delete("n1");
        for (name, cidr) in [("heir", "10.244.1.0/24"), ("clashing", "10.244.7.0/24"), ("thief", "10.244.0.128/25")] {
            rig.add(name, cidr);
        }
        pass(20 * SECOND).await;
        assert!(rig.cloud.state().account.routes.contains(&official));
        let targets =
            ["10.244.1.0/24", "10.244.7.0/24", "10.244.0.128/25"].map(|it| rig.target(it).unwrap_or_default());
        assert_eq!(targets, ["heir", "another-cluster", ""]);
        assert_eq!(
            ["n0", "heir", "clashing", "thief"].map(|it| rig.unavailable(it)),
            ["False", "False", "True", "True"]
        );
        assert_eq!(rig.cluster.state().reasons("clashing"), ["FailedToCreateRoute"]);
    })
}

#[test]
fn a_full_table_costs_few_requests_and_is_filled_as_soon_as_it_has_room() {
    with_paused_time(async {
        let mut rig = Rig::new(100, with_routes()).await;
        rig.cloud.state().quota = Some(3);
        rig.restart().await;
        pass(5 * MINUTE).await;
        let routed = |rig: &Rig| (0..100).filter(|n| rig.unavailable(&format!("n{n}")) == "False").count();
        assert_eq!((routed(&rig), rig.unavailable("n99").as_str()), (3, "True"));
        let writes = rig.cluster.state().writes;
        let requests = rig.requests_in_an_hour().await;
        assert!(requests < 200 && rig.cluster.state().writes <= writes + 2, "{requests}");
        assert_eq!(rig.cluster.state().reasons("n99"), ["FailedToCreateRoute"]);
        rig.cluster.state().delete("n0");
        pass(4 * MINUTE).await;
        assert_eq!((routed(&rig), rig.target("10.244.0.0/24")), (2 + 1, None));
    })
}

#[test]
fn writes_that_all_fail_cost_few_requests() {
    with_paused_time(async {
        let mut rig = Rig::new(200, with_routes()).await;
        rig.cloud.state().refuses_writes = true;
        rig.restart().await;
        assert!(rig.requests_in_an_hour().await <= 7 * 60);
        assert_eq!(rig.unavailable("n0"), "True");
    })
}

#[test]
fn a_further_table_that_takes_no_routes_makes_only_new_nodes_unavailable() {
    with_paused_time(async {
        let mut rig = Rig::new(1, with_routes()).await;
        rig.restart().await;
        rig.settings.route_tables.insert("c".into());
        rig.cloud.state().refuses_writes = true;
        rig.add("new", "10.244.9.0/24");
        rig.restart().await;
        assert_eq!([rig.unavailable("n0"), rig.unavailable("new")], ["False", "True"]);
        assert!(rig.health.concerns()[0].message.contains("2 Nodes"));
    })
}

#[test]
fn a_stale_read_causes_no_second_write_and_makes_no_node_unavailable() {
    with_paused_time(async {
        let mut rig = Rig::new(1, with_routes()).await;
        let before = rig.cloud.state().account.clone();
        rig.cloud.state().stale = Some(before);
        rig.restart().await;
        pass(30 * SECOND).await;
        assert_eq!((rig.cloud.state().writes.len(), rig.unavailable("n0").as_str()), (3, "False"));
        let writes = rig.cluster.state().writes;
        rig.restart().await;
        pass(10 * MINUTE).await;
        assert_eq!(rig.cluster.state().writes, writes);
    })
}

#[test]
fn the_controller_and_the_agent_never_undo_each_others_condition() {
    let failed = || Some(Routing::Failed { why: "why".into(), has_route: false });
    let condition = |holds, is_agents, message: &str| Some(Condition { holds, is_agents, message: message.into() });
    let agents = |holds| condition(holds, true, "why");
    let ours = |holds| condition(holds, false, if holds { "why" } else { ROUTED });
    let official = condition(false, false, "RouteController created a route");
    for (condition, routes_itself, found, expected) in [
        (None, false, Some(Routing::Routed), Some(Routing::Routed)),
        (None, true, failed(), None),
        (agents(false), false, None, Some(Routing::Pending)),
        (agents(false), false, Some(Routing::Routed), Some(Routing::Routed)),
        (agents(true), false, Some(Routing::Routed), None),
        (ours(false), false, Some(Routing::Routed), None),
        (ours(false), false, None, None),
        (ours(false), false, failed(), failed()),
        (ours(true), false, failed(), None),
        (official.clone(), false, Some(Routing::Routed), Some(Routing::Routed)),
        (official, false, Some(Routing::Pending), None),
    ] {
        let node = Node { unavailable: condition.clone(), routes_itself, ..FakeNode::named("a").view() };
        let finding = Finding { subject: node.subject.clone(), fate: Fate::Running, routing: found.clone() };
        let made = changes(&node, Some(&finding), true, jiff::Timestamp::UNIX_EPOCH);
        assert_eq!(made, Vec::from_iter(expected.map(Change::Routing)), "{condition:?} {found:?}");
    }
}
