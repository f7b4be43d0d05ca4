//! The loop, with paused time and a scripted host.

use std::cell::RefCell;

use tokio::sync::Notify;

use super::*;
use crate::base::ip::Family;
use crate::base::testing::{pass, with_paused_time};
use crate::firewall::testing::firewall;
use crate::network::testing::{config, report};

const SECOND: Duration = Duration::from_secs(1);
const DROP: &str = "-P FORWARD DROP";

#[derive(Default)]
struct State {
    rules: &'static str,
    not_forwarding: Vec<Family>,
    looks: usize,
}

#[derive(Clone, Default)]
struct ScriptedHost {
    state: Rc<RefCell<State>>,
    event: Rc<Notify>,
}

impl Observe for ScriptedHost {
    async fn observe(&mut self, _: &NetworkConfig, _: &Report) -> HostFacts {
        let mut state = self.state.borrow_mut();
        state.looks += 1;
        let not_forwarding = state.not_forwarding.clone();
        HostFacts { firewall: firewall(Family::V4, state.rules), not_forwarding, ..HostFacts::default() }
    }

    fn expire_pods(&mut self) {}

    async fn changed(&mut self) {
        self.event.notified().await;
    }
}

struct Running {
    host: ScriptedHost,
    health: Rc<Health>,
    findings: watch::Receiver<Option<Findings>>,
}

impl Running {
    fn start(rules: &'static str) -> Running {
        let (host, health) = (ScriptedHost::default(), Rc::new(Health::default()));
        host.state.borrow_mut().rules = rules;
        let (output, findings) = watch::channel(None);
        let task = FindingsTask::new(config(), host.clone(), health.clone(), output);
        tokio::task::spawn_local(task.run(watch::channel(Some(report())).1));
        Running { host, health, findings }
    }

    fn announce(&self, rules: &'static str) {
        self.host.state.borrow_mut().rules = rules;
        self.host.event.notify_one();
    }

    fn reasons(&self) -> Vec<&'static str> {
        self.findings.borrow().as_ref().unwrap().faults.iter().map(HostFault::reason).collect()
    }
}

#[test]
fn a_fault_that_no_event_tells_of_is_posted_and_cleared_in_time() {
    with_paused_time(async {
        let agent = Running::start("");
        pass(SECOND).await;
        agent.host.state.borrow_mut().rules = DROP;
        pass(22 * SECOND).await;
        assert_eq!(agent.reasons(), ["FirewallDropsPods"]);
        assert_eq!(Vec::from_iter(agent.health.concerns().iter().map(|it| it.severity)), [Severity::Unmet]);
        agent.host.state.borrow_mut().rules = "";
        pass(20 * SECOND).await;
        assert_eq!((agent.reasons(), agent.health.concerns()), (vec![], vec![]));
    })
}

#[test]
fn a_broken_host_is_never_published_as_sound() {
    with_paused_time(async {
        let mut agent = Running::start(DROP);
        agent.findings.changed().await.unwrap();
        assert_eq!(agent.reasons(), ["FirewallDropsPods"]);
    })
}

#[test]
fn a_firewall_that_is_being_loaded_raises_nothing() {
    with_paused_time(async {
        let mut agent = Running::start("");
        agent.findings.changed().await.unwrap();
        agent.announce(DROP);
        pass(SECOND).await;
        agent.announce("-P FORWARD DROP; -A FORWARD -j ACCEPT");
        pass(60 * SECOND).await;
        assert!(!agent.findings.has_changed().unwrap());
    })
}

#[test]
fn a_storm_of_events_costs_few_looks_and_hides_no_fault() {
    with_paused_time(async {
        let agent = Running::start("");
        for _ in 0..6000 {
            agent.announce("");
            pass(SECOND / 10).await;
        }
        assert!(agent.host.state.borrow().looks <= 72);
        agent.announce(DROP);
        pass(13 * SECOND).await;
        assert_eq!(agent.reasons(), ["FirewallDropsPods"]);
    })
}

#[test]
fn forwarding_is_a_fault_only_once_it_could_not_be_switched_on() {
    with_paused_time(async {
        let agent = Running::start("");
        agent.host.state.borrow_mut().not_forwarding = vec![Family::V4];
        pass(61 * SECOND).await;
        assert_eq!(agent.reasons(), [""; 0]);
        agent.health.raise(FORWARDING, Severity::Fault, "read-only");
        pass(3 * SECOND).await;
        assert_eq!(agent.reasons(), ["ForwardingOff"]);
    })
}
