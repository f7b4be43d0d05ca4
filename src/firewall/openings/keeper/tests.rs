//! Passes as the host task makes them, with paused time and a scripted FORWARD chain.

use std::cell::RefCell;
use std::time::Duration;

use super::*;
use crate::base::ip::Family;
use crate::base::testing::{pass, with_paused_time};
use crate::config::AcceptForwarding::{All, Marked, Off};
use crate::firewall::openings::plan::{Change, Opening};
use crate::firewall::simulator::iptables;
use crate::network::testing::{config, report};

const SECOND: Duration = Duration::from_secs(1);

#[derive(Default)]
struct State {
    rules: Vec<String>,
    is_nft: bool,
    gaps: Vec<String>,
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
        let saved = format!("*filter\n-P FORWARD DROP\n{}", state.rules.join("\n"));
        let tables = iptables::parse(&saved, if state.is_nft { "iptables-nft" } else { "iptables-legacy" }, Family::V4);
        Firewall { tables: tables.into_iter().map(Rc::new).collect(), gaps: state.gaps.clone(), ..Firewall::default() }
    }

    async fn apply(&mut self, edit: &Edit) -> Result<String, String> {
        let mut state = self.0.borrow_mut();
        state.edits += 1;
        if state.refuses {
            return Err("cannot add the rule".to_owned());
        }
        let test = match edit.opening {
            Opening::From(range) => format!("-s {range}"),
            Opening::To(range) => format!("-d {range}"),
            Opening::Marked => "-m mark --mark 0x10/0x10".to_owned(),
        };
        let rule = format!("-A FORWARD {test} -m comment --comment kube-node-agent -j ACCEPT");
        match edit.change {
            Change::Append => state.rules.push(rule),
            Change::InsertBefore(line) => state.rules.insert(line as usize - 1, rule),
            Change::Move { from, before } => state.rules[before as usize - 1..from as usize].rotate_right(1),
            Change::Remove(_) => state.rules.retain(|other| *other != rule),
        }
        Ok("done".to_owned())
    }

    async fn changed(&mut self) {
        std::future::pending().await
    }
}

async fn start(tables: &Scripted, accept_forwarding: AcceptForwarding) -> Rc<Health> {
    let (health, mut tables) = (Rc::new(Health::default()), tables.clone());
    let mut openings = Openings::new(NetworkConfig { accept_forwarding, ..config() }, health.clone());
    tokio::task::spawn_local(async move {
        loop {
            let firewall = openings.settle(&mut tables, Some(report())).await;
            if !openings.must_poll(&firewall) {
                break;
            }
            pass(10 * SECOND).await;
        }
    });
    pass(SECOND).await;
    health
}

#[test]
fn rules_come_back_after_a_silent_flush_and_move_ahead_of_a_new_drop() {
    with_paused_time(async {
        let tables = Scripted::default();
        let health = start(&tables, All).await;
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
        let health = start(&tables, All).await;
        assert!(health.obstacles()[0].message.contains("--accept-forwarding cannot add the rule"));
        tables.0.borrow_mut().refuses = false;
        pass(10 * SECOND).await;
        assert_eq!(health.concerns(), vec![]);
    })
}

#[test]
fn by_default_a_table_that_is_unread_or_refuses_leaves_the_agent_ready_and_an_idle_one_is_not_polled() {
    with_paused_time(async {
        let tables = Scripted::default();
        *tables.0.borrow_mut() =
            State { is_nft: true, gaps: vec!["too long".into()], refuses: true, ..State::default() };
        let health = start(&tables, Marked).await;
        assert_eq!((health.obstacles().len(), health.concerns().len()), (0, 1));
        tables.0.borrow_mut().refuses = false;
        pass(10 * SECOND).await;
        assert_eq!((tables.0.borrow().rules.len(), health.concerns()), (1, vec![]));
        let reads = tables.0.borrow().reads;
        pass(3600 * SECOND).await;
        assert_eq!(tables.0.borrow().reads, reads);
    })
}

#[test]
fn without_the_setting_the_firewall_is_not_polled() {
    with_paused_time(async {
        let tables = Scripted::default();
        let health = start(&tables, Off).await;
        pass(3600 * SECOND).await;
        let state = tables.0.borrow();
        assert_eq!((state.reads, state.edits, health.concerns()), (1, 0, vec![]));
    })
}
