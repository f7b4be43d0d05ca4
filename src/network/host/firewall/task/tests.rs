//! The loop, with paused time and a scripted FORWARD chain of legacy iptables.

use std::cell::RefCell;

use super::*;
use crate::base::ip::Family;
use crate::base::testing::{pass, with_paused_time};
use crate::config::AcceptForwarding;
use crate::network::host::firewall::openings::{Change, Side};
use crate::network::host::testing::{config, firewall, report};

const SECOND: Duration = Duration::from_secs(1);

#[derive(Default)]
struct State {
    rules: Vec<String>,
    refuses: bool,
    reads: usize,
    edits: usize,
}

#[derive(Clone, Default)]
struct Scripted(Rc<RefCell<State>>);

impl Tables for Scripted {
    async fn read(&mut self) -> Firewall {
        let mut state = self.0.borrow_mut();
        state.reads += 1;
        firewall(Family::V4, &format!("-P FORWARD DROP; {}", state.rules.join("; ")))
    }

    async fn apply(&mut self, edit: &Edit) -> Result<String, String> {
        let mut state = self.0.borrow_mut();
        state.edits += 1;
        if state.refuses {
            return Err("cannot add the rule".to_owned());
        }
        let side = if edit.opening.side == Side::From { "-s" } else { "-d" };
        let rule = format!("-A FORWARD {side} {} -m comment --comment kube-node-agent -j ACCEPT", edit.opening.range);
        match edit.change {
            Change::Append => state.rules.push(rule),
            Change::InsertBefore(line) => state.rules.insert(line as usize - 1, rule),
            Change::Remove(_) => state.rules.retain(|other| *other != rule),
        }
        Ok("done".to_owned())
    }

    async fn changed(&mut self) {
        std::future::pending().await
    }
}

async fn start(tables: &Scripted, accept_forwarding: bool) -> (Rc<Health>, FirewallFeed) {
    let health = Rc::new(Health::default());
    let accept_forwarding = if accept_forwarding { AcceptForwarding::All } else { AcceptForwarding::Off };
    let task = FirewallTask::new(NetworkConfig { accept_forwarding, ..config() }, tables.clone(), health.clone());
    let feed = task.feed();
    tokio::task::spawn_local(task.run(watch::channel(Some(report())).1));
    pass(SECOND).await;
    (health, feed)
}

#[test]
fn rules_come_back_after_a_silent_flush_and_move_ahead_of_a_new_drop() {
    with_paused_time(async {
        let tables = Scripted::default();
        let (health, _feed) = start(&tables, true).await;
        pass(3600 * SECOND).await;
        assert_eq!((tables.0.borrow().edits, health.concerns()), (2, vec![]));

        tables.0.borrow_mut().rules.clear();
        pass(10 * SECOND).await;
        assert_eq!((tables.0.borrow().rules.len(), health.metrics.repairs.get()), (2, 2));

        tables.0.borrow_mut().rules.insert(0, "-A FORWARD -j REJECT".to_owned());
        pass(10 * SECOND).await;
        assert_eq!(tables.0.borrow().rules[2..], ["-A FORWARD -j REJECT"]);
    })
}

#[test]
fn a_table_that_refuses_the_rules_keeps_the_agent_from_being_ready() {
    with_paused_time(async {
        let tables = Scripted::default();
        tables.0.borrow_mut().refuses = true;
        let (health, _feed) = start(&tables, true).await;
        assert!(health.obstacles()[0].message.contains("--accept-forwarding cannot add the rule"));
        tables.0.borrow_mut().refuses = false;
        pass(10 * SECOND).await;
        assert_eq!(health.concerns(), vec![]);
    })
}

#[test]
fn without_the_setting_the_firewall_is_read_only_when_asked_for() {
    with_paused_time(async {
        let tables = Scripted::default();
        let (health, mut feed) = start(&tables, false).await;
        pass(3600 * SECOND).await;
        assert_eq!(feed.fresh().await.tables.len(), 1);
        let state = tables.0.borrow();
        assert_eq!((state.reads, state.edits, health.concerns()), (2, 0, vec![]));
    })
}
