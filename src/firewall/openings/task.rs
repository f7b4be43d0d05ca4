//! Reads the firewall for the other tasks, and first puts the rules of `--accept-forwarding` in order.

use std::rc::Rc;
use std::time::Duration;

use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep};

use super::edit;
use super::plan::{self, Edit};
use crate::base::retry::RateLimiter;
use crate::config::{AcceptForwarding, NetworkConfig};
use crate::firewall::simulator::{Firewall, Follower};
use crate::health::{Health, Readiness, Severity};
use crate::network::Report;

/// Legacy iptables sends no events.
const RECHECK: Duration = Duration::from_secs(10);
/// Changes come in bursts.
const GATHER: Duration = Duration::from_millis(100);
/// One to add rules and one to remove those that they replace, and as many for a race with a table's owner.
const MOST_ROUNDS: usize = 4;
/// More rules than this take too long to list once a second, while a policy engine keeps changing them.
const FEW_RULES: usize = 2000;

/// All that the loop asks of the host. Its tests put a scripted one in its place.
pub trait Tables {
    async fn read(&mut self) -> Firewall;

    async fn apply(&mut self, edit: &Edit) -> Result<String, String>;

    /// Returns when the kernel tells of a change that matters.
    async fn changed(&mut self);
}

impl Tables for Follower {
    async fn read(&mut self) -> Firewall {
        Follower::read(self).await
    }

    async fn apply(&mut self, edit: &Edit) -> Result<String, String> {
        edit::apply(edit).await
    }

    async fn changed(&mut self) {
        Follower::changed(self).await;
    }
}

/// What the other tasks hold.
#[derive(Clone)]
pub struct FirewallFeed {
    /// Absent until the first reading. Every reading wakes its receivers.
    pub readings: watch::Receiver<Option<Firewall>>,
    request: Rc<Notify>,
}

impl FirewallFeed {
    /// Has the firewall read again.
    pub async fn fresh(&mut self) -> Firewall {
        self.readings.mark_unchanged();
        self.request.notify_one();
        self.readings.changed().await.ok();
        self.readings.borrow_and_update().clone().unwrap_or_default()
    }
}

pub struct FirewallTask<T> {
    config: NetworkConfig,
    tables: T,
    health: Rc<Health>,
    readiness: Readiness,
    readings: watch::Sender<Option<Firewall>>,
    request: Rc<Notify>,
    /// The last report and reading that called for no edit, so that they are not walked again.
    in_order: Option<(Option<Report>, Firewall)>,
}

impl<T: Tables> FirewallTask<T> {
    pub fn new(config: NetworkConfig, tables: T, health: Rc<Health>) -> FirewallTask<T> {
        let readiness = Readiness::new(health.clone(), "the host's firewall");
        FirewallTask {
            config,
            tables,
            health,
            readiness,
            readings: watch::Sender::default(),
            request: Rc::default(),
            in_order: None,
        }
    }

    pub fn feed(&self) -> FirewallFeed {
        FirewallFeed { readings: self.readings.subscribe(), request: self.request.clone() }
    }

    pub async fn run(mut self, mut reports: watch::Receiver<Option<Report>>) {
        let keeps_rules = self.config.accept_forwarding.is_on();
        let [mut brisk, mut slow] = [1, 10].map(|seconds| RateLimiter::new(Duration::from_secs(seconds), 10));
        loop {
            let report = reports.borrow_and_update().clone();
            let firewall = self.settle(report).await;
            let limiter = if keeps_rules && firewall.count_rules() <= FEW_RULES { &mut brisk } else { &mut slow };
            let must_poll = firewall.has_legacy_tables() || !self.readiness.is_clear();
            self.readings.send_replace(Some(firewall));
            tokio::select! {
                () = self.request.notified() => {}
                Ok(()) = reports.changed(), if keeps_rules => {}
                () = sleep(RECHECK), if keeps_rules && must_poll => {}
                () = self.tables.changed() => sleep(limiter.delay(Instant::now()).max(GATHER)).await,
            }
        }
    }

    /// The firewall as our edits leave it, so that no reader finds a fault that is being mended.
    async fn settle(&mut self, report: Option<Report>) -> Firewall {
        let setting = self.config.accept_forwarding;
        let mut firewall = self.tables.read().await;
        if self.in_order.as_ref().is_some_and(|known| known.0 == report && known.1 == firewall) {
            return firewall;
        }
        self.in_order = None;
        let needs = match &report {
            Some(report) => plan::needs(&self.config, report),
            None if setting == AcceptForwarding::Off => Vec::new(),
            None => return firewall,
        };
        let mut failure = None;
        for _ in 0..MOST_ROUNDS {
            let edits = plan::edits(&firewall, &needs);
            if edits.is_empty() {
                failure = None;
                self.in_order = Some((report.clone(), firewall.clone()));
                break;
            }
            failure = self.apply(&edits).await;
            firewall = self.tables.read().await;
        }
        // Only an operator who asks for rules says that a firewall needs them. Otherwise the findings tell.
        let is_asked_for = setting == AcceptForwarding::All;
        if is_asked_for {
            failure =
                failure.or(firewall.gaps.first().map(|gap| format!("cannot tell where its rules are needed: {gap}")));
        }
        match failure {
            None => self.readiness.clear(),
            Some(why) if setting == AcceptForwarding::Off => self.readiness.raise(Severity::Warning, why),
            Some(why) => {
                let severity = if is_asked_for { Severity::Fault } else { Severity::Warning };
                let remedy = "`kube-node-agent doctor` prints what to add by hand";
                self.readiness.raise(severity, format!("--accept-forwarding {why}; {remedy}"));
            }
        }
        firewall
    }

    /// Returns the first failure.
    async fn apply(&mut self, edits: &[Edit]) -> Option<String> {
        let mut failure = None;
        for edit in edits {
            match self.tables.apply(edit).await {
                Ok(done) => {
                    tracing::info!("{done}");
                    if self.readiness.is_clear() {
                        self.health.metrics.repairs.inc();
                    }
                }
                Err(why) => failure = failure.or(Some(why)),
            }
        }
        failure
    }
}

#[cfg(test)]
mod tests;
