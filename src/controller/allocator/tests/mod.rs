//! The allocator's loop, against a cluster in memory.

mod property;

use std::rc::Rc;
use std::time::Duration;

use serde_json::json;
use tokio::task::{JoinHandle, spawn_local};

use super::*;
use crate::base::testing::{pass, with_paused_time};
use crate::base::text::join;
use crate::config::SharedSettings;
use crate::controller::cluster::{Cluster, decode};
use crate::controller::fake::{FakeCluster, FakeNode};
use crate::health::Health;
use crate::node::{AGENT_ANNOTATION, UNINITIALIZED};

const MOMENT: Duration = Duration::from_secs(1);
/// Longer than the loop's interval.
const A_WHILE: Duration = Duration::from_secs(21);

struct Rig {
    cluster: FakeCluster,
    task: JoinHandle<()>,
}

impl Rig {
    async fn start(ranges: &str) -> Rig {
        let cluster = FakeCluster::default();
        cluster.share(&format!("podRanges: [{ranges}]"));
        let rig = Rig { task: Rig::spawn(&cluster), cluster };
        pass(MOMENT).await;
        rig
    }

    fn spawn(cluster: &FakeCluster) -> JoinHandle<()> {
        let cluster = cluster.clone();
        spawn_local(async move { run(&cluster, &Health::default()).await })
    }

    fn restart(&mut self) {
        self.task.abort();
        self.task = Rig::spawn(&self.cluster);
    }

    /// Returns the pod CIDRs that it gets.
    async fn add(&self, node: FakeNode) -> String {
        let name = node.name.clone();
        self.cluster.state().create(node);
        pass(MOMENT).await;
        self.cidrs(&name)
    }

    fn cidrs(&self, name: &str) -> String {
        join(self.cluster.node(name).unwrap().pod_cidrs, ",")
    }

    async fn problems(&self) -> String {
        pass(A_WHILE).await;
        self.cluster.read::<Ledger>().await.unwrap().contents.problems.join("\n")
    }
}

fn plain(name: &str) -> FakeNode {
    FakeNode::named(name)
}

fn labelled(name: &str, pool: &str) -> FakeNode {
    FakeNode { labels: [("pool".to_owned(), pool.to_owned())].into(), ..plain(name) }
}

fn holding(name: &str, cidr: &str) -> FakeNode {
    FakeNode { pod_cidrs: vec![cidr.parse().unwrap()], ..plain(name) }
}

fn annotate(node: &mut FakeNode, routed: Option<&[&str]>) {
    let info = json!({"version": 1, "release": "1", "mode": "kubelet", "clusterCIDRs": routed});
    node.annotations.insert(AGENT_ANNOTATION.to_owned(), info.to_string());
}

#[test]
fn a_node_gets_the_first_range_that_matches_and_has_room() {
    with_paused_time(async {
        let rig = Rig::start(
            "{cidr: 10.250.0.0/25, nodeMaskSize: 26, nodeSelector: pool=edge},
             {cidr: 'fd00:244::/48,10.244.0.0/23'}, {cidr: 10.96.0.0/15, nodeMaskSize: 16}",
        )
        .await;
        for (node, expected) in [
            (plain("a"), "fd00:244::/64,10.244.0.0/24"),
            (labelled("b", "edge"), "10.250.0.0/26"),
            (labelled("c", "edge"), "10.250.0.64/26"),
            (labelled("d", "edge"), "fd00:244:0:1::/64,10.244.1.0/24"),
            (labelled("e", "core"), "10.97.0.0/16"),
            (plain("f"), ""),
        ] {
            assert_eq!(rig.add(node).await, expected);
        }
        assert!(rig.problems().await.contains("Node f"));
        assert_eq!(rig.cluster.state().reasons("f"), ["CIDRNotAvailable"]);

        let writes = rig.cluster.state().writes;
        pass(Duration::from_secs(3600)).await;
        assert_eq!(rig.cluster.state().writes, writes, "it writes at rest");
        rig.cluster.state().delete("a");
        assert_eq!((rig.problems().await.as_str(), rig.cidrs("f").as_str()), ("", "fd00:244:0:2::/64,10.244.0.0/24"));
    })
}

#[test]
fn a_freed_block_is_used_last_even_by_the_next_leader() {
    with_paused_time(async {
        let mut rig = Rig::start("{cidr: 10.244.0.0/22}").await;
        rig.add(plain("a")).await;
        rig.add(plain("b")).await;
        rig.cluster.state().delete("a");
        assert_eq!(rig.add(plain("c")).await, "10.244.2.0/24");
        rig.restart();
        assert_eq!([rig.add(plain("d")).await, rig.add(plain("e")).await], ["10.244.3.0/24", "10.244.0.0/24"]);
    })
}

#[test]
fn no_block_overlaps_another_size_or_shares_a_tunnel_mac() {
    with_paused_time(async {
        let rig = Rig::start("{cidr: 10.244.0.0/22, nodeSelector: pool}, {cidr: 'fd00:344::/48'}").await;
        for (name, cidr) in [("narrow", "10.244.0.128/26"), ("wide", "10.244.2.0/23"), ("stray", "fd00:244:0:1::/64")] {
            rig.add(holding(name, cidr)).await;
        }
        assert_eq!(rig.add(labelled("a", "any")).await, "10.244.1.0/24");
        assert_eq!(rig.add(plain("b")).await, "fd00:344:0:1::/64");
        assert!(rig.problems().await.contains("stray"));
    })
}

#[test]
fn a_block_waits_for_each_running_agent_to_route_it() {
    for (routed, ready, waits) in [
        (Some(&["10.244.0.0/24"][..]), "True", true),
        (None, "True", true),
        (Some(&["10.244.0.0/24"]), "Unknown", false),
        (Some(&[]), "True", false),
    ] {
        with_paused_time(async {
            let rig = Rig::start("{cidr: 10.244.0.0/24}, {cidr: 10.99.0.0/16}, {cidr: 10.98.0.0/16}").await;
            let mut old = holding("old", "10.244.0.0/24");
            annotate(&mut old, routed);
            old.conditions.insert("Ready".into(), (ready.into(), String::new()));
            rig.add(old).await;
            assert_eq!(rig.add(plain("new")).await.is_empty(), waits, "{routed:?} {ready}");
            assert_eq!(rig.problems().await.contains("Node old"), waits);
            rig.cluster.state().edit("old", |old| annotate(old, Some(&["10.244.0.0/24", "10.99.0.0/16"])));
            pass(MOMENT).await;
            assert_eq!(rig.cidrs("new"), "10.99.0.0/24");

            rig.cluster.state().edit("old", |old| annotate(old, Some(&["10.244.0.0/24"])));
            assert_eq!(rig.add(plain("next")).await, "10.99.1.0/24", "an agent that is already wrong holds it up");
        })
    }
}

#[test]
fn a_widened_range_waits_too() {
    with_paused_time(async {
        let rig = Rig::start("{cidr: 10.244.0.0/22}").await;
        let mut old = holding("old", "10.244.0.0/24");
        annotate(&mut old, Some(&["10.244.0.0/23"]));
        rig.add(old).await;
        assert_eq!([rig.add(plain("a")).await, rig.add(plain("b")).await], ["10.244.1.0/24", ""]);
        assert_eq!(rig.cluster.state().reasons("b"), ["RangeNotRouted"]);
    })
}

#[test]
fn a_selector_waits_for_the_clouds_labels() {
    with_paused_time(async {
        let rig = Rig::start("{cidr: 10.250.0.0/16, nodeSelector: pool=edge}, {cidr: 10.244.0.0/16}").await;
        assert_eq!(rig.add(FakeNode { taints: vec![UNINITIALIZED.into()], ..plain("a") }).await, "");
        rig.cluster.state().edit("a", |node| (node.labels, node.taints) = (labelled("a", "edge").labels, Vec::new()));
        pass(MOMENT).await;
        assert_eq!(rig.cidrs("a"), "10.250.0.0/24");
    })
}

#[test]
fn the_last_good_ranges_outlast_a_bad_edit_a_deletion_and_the_leader() {
    with_paused_time(async {
        let mut rig = Rig::start("{cidr: 10.244.0.0/16}").await;
        rig.cluster.share("podRanges: [{cidr: 10.1.0.0/16}, {cidr: 10.1.2.0/24}]");
        assert!(rig.problems().await.contains("10.1.2.0/24"));
        rig.restart();
        assert_eq!(rig.add(plain("a")).await, "10.244.0.0/24");
        rig.cluster.state().etcd.settings = None;
        assert!(rig.problems().await.contains("deleted"));
        assert_eq!(rig.add(plain("b")).await, "10.244.1.0/24");
        rig.cluster.share("");
        assert_eq!((rig.problems().await, rig.add(plain("c")).await), (String::new(), String::new()));
    })
}

#[test]
fn nothing_is_given_while_the_controller_manager_allocates() {
    with_paused_time(async {
        let rig = Rig::start("{cidr: 10.244.0.0/16}").await;
        pass(3 * MOMENT).await;
        let containers = json!([{"command": ["--allocate-node-cidrs=true"]}]);
        rig.cluster
            .state()
            .controller_managers
            .push(json!({"metadata": {"name": "kcm-1"}, "spec": {"containers": containers}}));
        assert_eq!(rig.add(plain("a")).await, "");
        assert!(rig.problems().await.contains("kcm-1"));
        rig.cluster.state().controller_managers.clear();
        assert_eq!((rig.problems().await.as_str(), rig.cidrs("a").as_str()), ("", "10.244.0.0/24"));
    })
}

#[test]
fn a_refused_write_keeps_its_block_and_holds_up_no_other_node() {
    with_paused_time(async {
        let mut rig = Rig::start("{cidr: 10.244.0.0/23}").await;
        rig.cluster.state().refused = Some("a".into());
        assert_eq!([rig.add(plain("a")).await, rig.add(plain("b")).await], ["", "10.244.1.0/24"]);
        assert!(rig.problems().await.contains("Node a"));
        assert_eq!(rig.cluster.state().reasons("a"), ["CIDRAssignmentFailed"]);
        rig.restart();
        assert_eq!(rig.add(plain("c")).await, "");
        rig.cluster.state().refused = None;
        pass(A_WHILE).await;
        assert_eq!(rig.cidrs("a"), "10.244.0.0/24");
    })
}

#[test]
fn use_is_counted_in_blocks_and_spare_ones_across_ranges() {
    let text = "podRanges: [{cidr: 10.250.0.0/24, nodeMaskSize: 26, nodeSelector: edge},
                            {cidr: '10.244.0.0/21,fd00::/8', nodeMaskSize: '24,126'}, {cidr: 'fc00::/8', nodeSelector: six}]";
    let nets = |texts: &[&str]| Vec::from_iter(texts.iter().map(|text| text.parse().unwrap()));
    let held = nets(&["10.250.0.0/25", "10.244.0.0/26", "10.244.0.64/26", "10.244.7.0/24", "10.1.0.0/24"]);
    let found = usage(&SharedSettings::parse(text).unwrap().pod_ranges, &nets(&["10.244.6.0/23"]), &held);
    let figures = Vec::from_iter(found.iter().map(|range| (range.blocks, range.used, range.spare)));
    assert_eq!(figures, [(4, 2, 7), (6, 1, 5), (1 << 56, 0, (1 << 56) + 5)]);
}

#[test]
fn version_1_of_the_ledger_opens_and_another_is_left_alone() {
    let text = r#"{"version":1,"epoch":3,"problems":[],"serviceCIDRs":["10.96.0.0/16"],
        "podRanges":[{"cidr":["10.244.0.0/16"],"nodeMaskSize":["24"],"nodeSelector":["a=b"]}],
        "reservations":[{"node":"a","resourceVersion":"7","podCIDRs":["10.244.1.0/24"]}]}"#;
    let ledger: Ledger = decode(Some(text)).unwrap();
    assert_eq!((ledger.epoch, ledger.pod_ranges.len(), ledger.reservations[0].node.clone()), (3, 1, Rc::from("a")));
    assert!(decode::<Ledger>(Some(&text.replace(r#""version":1"#, r#""version":2"#))).is_err());
}

#[test]
fn a_slow_webhook_delays_many_nodes_as_long_as_one() {
    with_paused_time(async {
        let rig = Rig::start("{cidr: 10.244.0.0/16}").await;
        let (admission_time, names) = (Duration::from_secs(6), Vec::from_iter((0..16).map(|n| format!("n{n}"))));
        rig.cluster.state().admission_time = admission_time;
        names.iter().for_each(|name| rig.cluster.state().create(plain(name)));
        pass(admission_time + MOMENT).await;
        assert_eq!(names.iter().find(|name| rig.cidrs(name).is_empty()), None);
    })
}
