//! The host task. Each pass keeps the guard, opens the firewall, sets up what pods need, and then, if a look is due,
//! finds the faults that are left.

use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use tokio::net::UnixListener;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::{Instant, sleep_until};

use super::machine::Host;
use super::set_up::{SetUp, Step};
use crate::base::retry::{RateLimiter, until};
use crate::cni::socket::PluginCalls;
use crate::config::NetworkConfig;
use crate::faults::{Findings, HostFacts, HostFault, Tracker, diagnose};
use crate::firewall::openings::Openings;
use crate::firewall::simulator::Firewall;
use crate::health::Health;
use crate::network::{Report, Synced};
use crate::nftables::OwnTables;

/// Sysctls, files and legacy iptables change with no event.
const RECHECK: Duration = Duration::from_secs(10);
const LOOK_INTERVAL: Duration = Duration::from_secs(20);
/// Changes come in bursts, so a reading and a look each wait this long after the first.
const BEFORE_READING: Duration = Duration::from_millis(100);
const BEFORE_LOOKING: Duration = Duration::from_millis(500);
/// A firewall that is being loaded, or a pod that is being attached, looks broken for a moment.
const BEFORE_SECOND_LOOK: Duration = Duration::from_secs(2);
/// More rules than this take too long to list once a second, while a policy engine keeps changing them.
const FEW_RULES: usize = 2000;

/// Asks for a look at once. The answer is absent until routing has reported.
pub type LookRequest = oneshot::Sender<Option<Findings>>;

pub struct HostChannels {
    pub reports: watch::Receiver<Option<Report>>,
    pub requests: mpsc::Receiver<LookRequest>,
    /// Absent unless the CNI file is ours, and the agent goes on running.
    pub plugin_calls: Option<UnixListener>,
    /// Absent if the task is to look for no faults.
    pub findings: Option<watch::Sender<Option<Findings>>>,
}

pub struct HostTask<H, T> {
    config: NetworkConfig,
    host: H,
    reports: watch::Receiver<Option<Report>>,
    requests: mpsc::Receiver<LookRequest>,
    plugin_calls: PluginCalls,
    set_up: SetUp<T>,
    openings: Openings,
    tracker: Option<Tracker>,
    firewall: Firewall,
    /// Set once the firewall is known to have changed.
    read_at: Option<Instant>,
    look_at: Instant,
    /// Whether a change has brought the next look forward already.
    is_look_hastened: bool,
    /// Kept so that the firewall is not walked again while nothing changes.
    last_look: Option<(Report, HostFacts, Findings)>,
    limits: Limits,
}

/// They keep a fight with another program from spinning.
struct Limits {
    repairs: RateLimiter,
    quick_readings: RateLimiter,
    slow_readings: RateLimiter,
    looks: RateLimiter,
}

impl<H: Host, T: OwnTables> HostTask<H, T> {
    pub fn new(
        config: NetworkConfig,
        state_dir: &Path,
        host: H,
        tables: T,
        health: Rc<Health>,
        channels: HostChannels,
    ) -> HostTask<H, T> {
        let limiter = |seconds: u64| RateLimiter::new(Duration::from_secs(seconds), 10);
        HostTask {
            set_up: SetUp::new(config.clone(), state_dir, tables, health.clone()),
            openings: Openings::new(config.clone(), health.clone()),
            tracker: channels.findings.map(|output| Tracker::new(health, output)),
            config,
            host,
            reports: channels.reports,
            requests: channels.requests,
            plugin_calls: PluginCalls::new(channels.plugin_calls),
            firewall: Firewall::default(),
            read_at: Some(Instant::now()),
            look_at: Instant::now(),
            is_look_hastened: false,
            last_look: None,
            limits: Limits {
                repairs: limiter(1),
                quick_readings: limiter(1),
                slow_readings: limiter(10),
                looks: limiter(10),
            },
        }
    }

    /// Never returns.
    pub async fn run(mut self) {
        self.set_up.start().await;
        let mut request: Option<LookRequest> = None;
        loop {
            self.pass(request.take()).await;
            let recheck_at = Instant::now() + RECHECK;
            tokio::select! {
                Ok(()) = self.reports.changed() => {
                    if self.config.accept_forwarding.is_on() {
                        self.read_at = Some(Instant::now());
                    }
                    self.hasten_look();
                }
                () = self.set_up.tables_touched() => self.limits.repairs.wait().await,
                () = self.host.changed(), if self.read_at.is_none() => self.note_firewall_change(),
                Some(asked) = self.requests.recv() => request = Some(asked),
                () = self.plugin_calls.arrived() => self.set_up.pods.request_sweep(),
                () = until(self.read_at) => {}
                () = sleep_until(self.look_at) => {}
                () = sleep_until(recheck_at) => {
                    if self.openings.must_poll(&self.firewall) {
                        self.read_at = Some(Instant::now());
                    }
                }
            }
        }
    }

    async fn pass(&mut self, request: Option<LookRequest>) {
        let report = self.reports.borrow_and_update().clone();
        let failed_before = self.set_up.failed().clone();
        let is_guarded = self.set_up.keep_guard(report.as_ref()).await;

        let is_look_due = self.look_at <= Instant::now();
        if is_look_due || request.is_some() || self.read_at.is_some_and(|due| due <= Instant::now()) {
            self.read_at = None;
            self.firewall = self.openings.settle(&mut self.host, report.clone()).await;
        }
        if is_guarded {
            self.set_up.serve_pods(&mut self.host, report.as_ref(), &self.firewall).await;
        }
        self.plugin_calls.answer(self.set_up.pods.outcome()).await;

        if is_look_due {
            self.look_on_schedule(report.as_ref()).await;
        } else if *self.set_up.failed() != failed_before || request.is_some() {
            self.hasten_look();
        }
        if let Some(request) = request {
            self.host.expire_pods();
            request.send(self.look(report.as_ref()).await).ok();
        }
    }

    fn note_firewall_change(&mut self) {
        let is_urgent = self.config.accept_forwarding.is_on() && self.firewall.count_rules() <= FEW_RULES;
        let limiter = if is_urgent { &mut self.limits.quick_readings } else { &mut self.limits.slow_readings };
        self.read_at = Some(Instant::now() + limiter.delay(Instant::now()).max(BEFORE_READING));
        self.hasten_look();
    }

    fn hasten_look(&mut self) {
        if !std::mem::replace(&mut self.is_look_hastened, true) {
            let delay = self.limits.looks.delay(Instant::now()).max(BEFORE_LOOKING);
            self.look_at = self.look_at.min(Instant::now() + delay);
        }
    }

    async fn look_on_schedule(&mut self, report: Option<&Report>) {
        let findings = self.look(report.filter(|_| self.tracker.is_some())).await;
        if let (Some(tracker), Some(findings)) = (&mut self.tracker, findings) {
            tracker.note(findings);
        }
        self.is_look_hastened = self.tracker.as_ref().is_some_and(Tracker::awaits_second_look);
        self.look_at = Instant::now() + if self.is_look_hastened { BEFORE_SECOND_LOOK } else { LOOK_INTERVAL };
    }

    async fn look(&mut self, report: Option<&Report>) -> Option<Findings> {
        let report = report?;
        let facts = self.host.observe(&self.config, report, self.firewall.clone()).await;
        let mut findings = match self.last_look.take() {
            Some((last_report, last_facts, findings)) if last_report == *report && last_facts == facts => findings,
            _ => diagnose(&self.config, report, &facts),
        };
        self.last_look = Some((report.clone(), facts, findings.clone()));
        // These end when the pods go, which nothing else shows.
        let is_about_pods =
            |fault: &HostFault| matches!(fault, HostFault::PodsStranded { .. } | HostFault::PodsUnrouted { .. });
        if findings.faults.iter().any(is_about_pods) || findings.old_pod_mtu.is_some() {
            self.host.expire_pods();
        }
        findings.pending = findings.all().filter(|fault| self.is_pending(fault, report)).cloned().collect();
        findings.retain(|fault| !self.is_pending(fault, report));
        Some(findings)
    }

    /// What the agent sets up is missing through a fault only once it has tried.
    fn is_pending(&self, fault: &HostFault, report: &Report) -> bool {
        let has_not_failed = |step: Step| !self.set_up.failed().contains(&step);
        // Until then the peer filter's task may still be waiting for the peers.
        let lacks_peers = report.synced != Synced::Everything || report.local.addresses.is_empty();
        match fault {
            HostFault::GuardMissing => has_not_failed(Step::Guard),
            HostFault::ForwardingOff { .. } => has_not_failed(Step::Forwarding),
            HostFault::PodsUnfiltered => has_not_failed(Step::PodFilter),
            HostFault::PluginMissing(_) => has_not_failed(Step::Plugin),
            HostFault::NatMissing => has_not_failed(Step::Nat),
            HostFault::CniFileMissing(_) | HostFault::CniFileMtu { .. } => has_not_failed(Step::CniFile),
            HostFault::TunnelUnfiltered => lacks_peers,
            _ => false,
        }
    }
}
