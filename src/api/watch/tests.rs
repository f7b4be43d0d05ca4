//! The watch loop, under paused time.

use std::rc::Rc;
use std::time::Duration;

use serde_json::json;
use tokio::sync::mpsc;
use tokio::task::spawn_local;

use super::follow::{NodeEvent, follow};
use super::selection::Selection;
use crate::api::fake::{Call, FakeServer, assert_backs_off, calls, gaps, pass};
use crate::api::wire::{self, Object};
use crate::base::testing::with_paused_time;
use crate::health::Health;

struct Rig {
    server: FakeServer,
    health: Rc<Health>,
    events: mpsc::Receiver<NodeEvent<String>>,
}

impl Rig {
    fn add_node(&self, name: &str) {
        self.server.put_node(json!({"metadata": {"name": name}}));
    }

    fn delivered(&mut self) -> Vec<String> {
        let describe = |event: NodeEvent<String>| match event {
            NodeEvent::Listed(names) => format!("listed {}", names.len()),
            NodeEvent::Changed(name) => format!("changed {name}"),
            NodeEvent::Deleted(name) => format!("deleted {name}"),
        };
        std::iter::from_fn(|| self.events.try_recv().ok()).map(describe).collect()
    }

    /// `+a` writes that Node, `-a` deletes it, and a number is so many writes of other objects.
    fn play(&self, steps: &str) {
        for step in steps.split_whitespace() {
            match step.split_at(1) {
                ("+", name) => self.add_node(name),
                ("-", name) => self.server.delete_node(name),
                _ => self.server.write_filler(step.parse().unwrap()),
            }
        }
    }

    /// Lets the first list and watch happen, and forgets them.
    async fn settle(&mut self) {
        pass(1).await;
        assert_eq!(calls(&self.server.take_requests()), [Call::List, Call::Watch]);
        assert_eq!(self.delivered().len(), 1);
    }
}

/// The follower starts when the test first waits.
fn with_nodes(count: usize, test: impl AsyncFnOnce(Rig)) {
    let (sender, events) = mpsc::channel(64);
    let rig = Rig { server: FakeServer::default(), health: Rc::default(), events };
    for index in 0..count {
        rig.add_node(&format!("n{index}"));
    }
    with_paused_time(async {
        let api = rig.server.api(&rig.health);
        let name = |node: &wire::Node| node.name().into_owned();
        spawn_local(async move { follow(&api, Selection::Nodes, name, sender).await });
        test(rig).await;
    });
}

#[test]
fn changes_come_once_and_in_order_with_no_second_list() {
    with_nodes(2, async |mut rig| {
        rig.settle().await;
        rig.add_node("new");
        pass(400).await;
        rig.server.delete_node("n0");
        pass(1).await;
        assert_eq!(rig.delivered(), ["changed new", "deleted n0"]);
        assert!(!calls(&rig.server.take_requests()).contains(&Call::List));
    });
}

#[test]
fn at_rest_nothing_is_listed_with_or_without_bookmarks_or_a_proxy_that_cuts_watches() {
    for (has_bookmarks, timeout) in [(false, None), (true, None), (false, Some(20)), (true, Some(20)), (false, Some(5))]
    {
        with_nodes(100, async |mut rig| {
            if has_bookmarks {
                rig.server.send_bookmarks();
            }
            timeout.into_iter().for_each(|seconds| rig.server.cut_watches_after(Duration::from_secs(seconds)));
            pass(1).await;
            let concerns = rig.health.subscribe();
            rig.play("7");
            pass(59).await;
            rig.server.take_requests();
            pass(3600).await;
            let requests = rig.server.take_requests();
            assert!(requests.iter().all(|request| request.call == Call::Watch), "{timeout:?}");
            assert_eq!(requests[0].query["resourceVersion"], if has_bookmarks { "107" } else { "100" });
            assert_eq!(rig.delivered(), ["listed 100"]);
            assert!(!concerns.has_changed().unwrap());
        });
    }
}

#[test]
fn a_lost_position_brings_a_new_list_and_no_fault() {
    for code in [410, 504] {
        with_nodes(2, async |mut rig| {
            rig.settle().await;
            let concerns = rig.health.subscribe();
            rig.server.fail_watches(code);
            rig.add_node("missed");
            pass(5).await;
            assert_eq!(calls(&rig.server.take_requests()), [Call::List, Call::Watch], "{code}");
            assert_eq!(rig.delivered(), ["listed 3"]);
            assert!(!concerns.has_changed().unwrap());
        });
    }
}

#[test]
fn a_frozen_watch_is_replaced_within_45_seconds() {
    for (seen, delivered) in [("+seen", "changed missed"), ("", "listed 2")] {
        with_nodes(1, async |mut rig| {
            rig.settle().await;
            rig.play(seen);
            tokio::time::sleep(Duration::from_millis(1)).await;
            rig.delivered();
            rig.server.freeze_watches();
            rig.add_node("missed");
            pass(43).await;
            assert_eq!(rig.delivered(), [delivered]);
        });
    }
}

#[test]
fn behind_a_balancer_that_hangs_the_agent_is_unready_within_45_seconds() {
    with_nodes(1, async |mut rig| {
        rig.settle().await;
        rig.server.freeze_watches();
        rig.server.slow_down(Duration::from_secs(3600));
        pass(44).await;
        assert!(rig.health.obstacles()[0].message.contains("may be out of date"));
    });
}

#[test]
fn a_partial_list_is_never_delivered() {
    with_nodes(100, async |mut rig| {
        rig.server.refuse(|request| request.query.contains_key("continue").then_some(500));
        pass(60).await;
        assert!(rig.server.take_requests().len() > 4);
        assert!(rig.delivered().is_empty());
        assert!(rig.health.has("the peer list"));

        rig.server.stop_refusing();
        pass(10).await;
        assert_eq!(rig.delivered(), ["listed 100"]);
        assert_eq!(rig.health.concerns(), []);
    });
}

#[test]
fn the_backoff_grows_while_watches_fail_and_the_position_is_kept() {
    with_nodes(1, async |mut rig| {
        rig.server.refuse(|request| (request.call == Call::Watch).then_some(503));
        pass(60).await;
        assert_backs_off(&gaps(&rig.server.take_requests(), Call::Watch));
        assert_eq!(rig.delivered(), ["listed 1"]);
    });
}

#[test]
fn a_watch_that_is_refused_three_times_gives_up_its_position() {
    with_nodes(1, async |rig| {
        rig.server.refuse(|request| (request.call == Call::Watch).then_some(403));
        pass(5).await;
        let expected = [Call::List, Call::Watch, Call::Watch, Call::Watch, Call::List];
        assert_eq!(calls(&rig.server.take_requests())[..5], expected);
        assert!(rig.health.obstacles()[0].message.contains("peers.yaml"));
    });
}

#[test]
fn a_broken_watch_goes_on_only_where_the_server_shows_the_same_past() {
    // What the restore undoes, before and after the list; what follows it; and what is then delivered.
    for (listed, watched, later, delivered) in [
        ("", "", "", ""),
        // The server is behind us, has caught up, or has passed us.
        ("", "+a +b", "", "listed 2"),
        ("", "+a +b", "+c +d", "listed 4"),
        ("", "+a +b", "+b +c +d", "listed 5"),
        // It has written the same object again, and that happened to get the same version.
        ("", "+a +b", "+c +b", "listed 4"),
        ("+a +b", "", "+c +b", "listed 4"),
        ("", "+a -n0", "+c -n0", "listed 2"),
        // With no change to replay, its version tells, or the count, or the newest object.
        ("9", "", "+n0", "listed 2"),
        ("-n0", "", "9", "listed 2"),
        ("+n0", "", "9", "listed 2"),
    ] {
        with_nodes(2, async |mut rig| {
            let restore = rig.server.back_up();
            rig.play(listed);
            rig.settle().await;
            rig.play(watched);
            pass(50).await;
            rig.delivered();
            restore();
            rig.play(later);
            pass(10).await;
            assert_eq!(rig.delivered().concat(), delivered, "{listed}, {watched}, {later}");
            assert_eq!(rig.health.concerns(), []);
        });
    }
}

#[test]
fn after_an_outage_a_watch_goes_on_only_if_its_last_change_comes_again() {
    for (watched, delivered) in [("+a", "changed c"), ("", "listed 3")] {
        with_nodes(2, async |mut rig| {
            rig.settle().await;
            rig.play(watched);
            pass(1).await;
            rig.delivered();
            rig.server.refuse(|_| Some(503));
            rig.server.back_up()();
            pass(5).await;
            rig.server.stop_refusing();
            rig.play("+c");
            pass(20).await;
            assert_eq!(rig.delivered(), [delivered]);
        });
    }
}

#[test]
fn the_agent_is_not_ready_on_a_list_that_may_be_out_of_date() {
    with_nodes(1, async |mut rig| {
        rig.settle().await;
        let restore = rig.server.back_up();
        rig.add_node("lost");
        pass(1).await;
        restore();
        pass(3).await;
        assert!(rig.health.obstacles()[0].message.contains("may be out of date"));
        pass(5).await;
        assert_eq!(rig.health.obstacles(), []);
    });
}

#[test]
fn a_restore_is_noticed_although_a_proxy_has_made_watches_short() {
    with_nodes(2, async |mut rig| {
        rig.server.cut_watches_after(Duration::from_secs(5));
        pass(30).await;
        let restore = rig.server.back_up();
        rig.add_node("undone");
        pass(1).await;
        assert_eq!(rig.delivered(), ["listed 2", "changed undone"]);
        restore();
        pass(30).await;
        assert_eq!((rig.delivered(), rig.health.concerns()), (vec!["listed 2".to_owned()], vec![]));
    });
}
