//! Looks for faults of this host: all the time in the service, and once for the commands. Changes nothing.

use std::rc::Rc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use super::diagnosis::diagnose;
use super::facts::HostFacts;
use super::fault::{Findings, HostFault};
use super::observer::{Observe, Observer};
use crate::base::publish;
use crate::base::retry::RateLimiter;
use crate::config::NetworkConfig;
use crate::firewall::peer_filter::TUNNEL_FILTER;
use crate::firewall::simulator::Follower;
use crate::health::{Health, Severity};
use crate::host::{BRIDGE_FILTER, FORWARDING, GUARD, NAT};
use crate::network::Report;

const INTERVAL: Duration = Duration::from_secs(20);
/// Changes come in bursts.
const GATHER: Duration = Duration::from_millis(500);
/// A firewall that is being loaded, or a pod that is being attached, looks broken for a moment.
const CONFIRM: Duration = Duration::from_secs(2);

pub async fn examine(config: &NetworkConfig, report: &Report) -> Findings {
    let firewall = Follower::open(config).read().await;
    diagnose(config, report, &Observer::open().observe(config, report, firewall).await)
}

/// What the task that serves pods has tried to set up, and could not.
#[derive(Clone, Copy, PartialEq)]
struct SetupFailures {
    forwarding: bool,
    bridge_filter: bool,
    nat: bool,
    guard: bool,
    tunnel_filter: bool,
}

impl SetupFailures {
    fn on(health: &Health) -> SetupFailures {
        SetupFailures {
            forwarding: health.has(FORWARDING),
            bridge_filter: health.has(BRIDGE_FILTER),
            nat: health.has(NAT),
            guard: health.has(GUARD),
            tunnel_filter: health.has(TUNNEL_FILTER),
        }
    }

    /// What that task is about to mend is no fault.
    fn leaves(self, fault: &HostFault) -> bool {
        match fault {
            HostFault::ForwardingOff(_) => self.forwarding,
            HostFault::BridgeFilterOff(_) => self.bridge_filter,
            HostFault::NatMissing => self.nat,
            HostFault::GuardMissing => self.guard,
            HostFault::TunnelUnfiltered => self.tunnel_filter,
            _ => true,
        }
    }
}

/// Kept so that the firewall is not walked again while nothing changes.
struct Diagnosis {
    report: Report,
    facts: HostFacts,
    findings: Findings,
}

pub struct FindingsTask<O> {
    config: NetworkConfig,
    observer: O,
    health: Rc<Health>,
    output: watch::Sender<Option<Findings>>,
    last: Option<Diagnosis>,
}

impl<O: Observe> FindingsTask<O> {
    pub fn new(
        config: NetworkConfig,
        observer: O,
        health: Rc<Health>,
        output: watch::Sender<Option<Findings>>,
    ) -> FindingsTask<O> {
        FindingsTask { config, observer, health, output, last: None }
    }

    pub async fn run(mut self, mut reports: watch::Receiver<Option<Report>>) {
        let health = self.health.clone();
        let mut limiter = RateLimiter::new(Duration::from_secs(10), 10);
        loop {
            let failures = SetupFailures::on(&health);
            let report = reports.borrow_and_update().clone();
            if let Some(report) = report {
                let findings = self.confirmed_findings(&report).await;
                self.post(findings);
            }
            tokio::select! {
                () = sleep(INTERVAL) => continue,
                Ok(()) = reports.changed() => {}
                () = self.observer.changed() => {}
                () = setup_changed(&health, failures) => {}
            }
            sleep(limiter.delay(Instant::now()).max(GATHER)).await;
        }
    }

    /// A new fault counts once a second look has found it too.
    async fn confirmed_findings(&mut self, report: &Report) -> Findings {
        let posted = self.posted_subjects();
        let is_posted = |fault: &HostFault| posted.contains(&fault.subject());
        let first = self.look(report).await;
        if first.faults.iter().all(is_posted) {
            return first;
        }
        sleep(CONFIRM).await;
        let mut second = self.look(report).await;
        second.faults.retain(|fault| is_posted(fault) || first.faults.contains(fault));
        second
    }

    async fn look(&mut self, report: &Report) -> Findings {
        let facts = self.observer.observe(&self.config, report).await;
        let diagnosis = match self.last.take() {
            Some(last) if last.report == *report && last.facts == facts => last,
            _ => Diagnosis { findings: diagnose(&self.config, report, &facts), report: report.clone(), facts },
        };
        let mut findings = self.last.insert(diagnosis).findings.clone();
        // These end when the pods go, which nothing else shows.
        let is_about_pods = |fault: &HostFault| {
            matches!(fault, HostFault::BridgeDown | HostFault::PodsStranded { .. } | HostFault::PodsUnrouted { .. })
        };
        if findings.faults.iter().any(is_about_pods) || findings.old_pod_mtu.is_some() {
            self.observer.expire_pods();
        }
        let failures = SetupFailures::on(&self.health);
        findings.faults.retain(|fault| failures.leaves(fault));
        findings
    }

    fn posted_subjects(&self) -> Vec<String> {
        self.output.borrow().iter().flat_map(|findings| &findings.faults).map(HostFault::subject).collect()
    }

    fn post(&self, findings: Findings) {
        for fault in &findings.faults {
            self.health.raise(&fault.subject(), Severity::Unmet, fault);
        }
        for subject in self.posted_subjects() {
            if !findings.faults.iter().any(|fault| fault.subject() == subject) {
                self.health.clear(&subject);
            }
        }
        publish(&self.output, Some(findings));
    }
}

async fn setup_changed(health: &Health, known: SetupFailures) {
    let mut board = health.subscribe();
    while SetupFailures::on(health) == known {
        board.changed().await.ok();
    }
}

#[cfg(test)]
mod tests;
