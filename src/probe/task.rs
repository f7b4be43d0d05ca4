//! The probing loop. It only reports: a failed probe moves no route and sets no taint.

use std::rc::Rc;
use std::time::Duration;

use ipnet::IpNet;
use tokio::sync::{mpsc, watch};
use tokio::time::Instant;

use super::diagnosis::{self, Diagnosis, History, Precheck, ProbeVerdict};
use super::outcome::{Outcome, Probed};
use super::own;
use super::prober::{Failing, Prober};
use super::sample::Sampler;
use super::sockets::{Error, Network};
use super::target::PeerRange;
use crate::base::publish;
use crate::base::retry::until;
use crate::config::{NetworkConfig, Routing};
use crate::faults::{Findings, HostFault};
use crate::health::{Health, Severity};
use crate::network::{Awaited, Report};
use crate::routing::RoutingHandle;
use crate::stand_in::{Presence, Profile};

const SUBJECT: &str = "probes";
/// While a failure is neither confirmed nor gone, so that the verdict does not wait for a whole interval.
const FOLLOW_UP: Duration = Duration::from_secs(3);
/// Much longer than a pod CIDR or a list of peers normally takes.
const LONGEST_WAIT: Duration = Duration::from_secs(60);
/// While the same things fail. A rule that was named is checked sooner, as another may have taken its place.
const TRACE_INTERVAL: Duration = Duration::from_secs(60);
const RETRACE_INTERVAL: Duration = Duration::from_secs(20);
/// How long a peer's word counts that Services work on its Node.
const PEERS_SERVICES_TTL: Duration = Duration::from_secs(120);

pub struct ProbeInputs {
    pub routing: RoutingHandle,
    /// Takes the peers whose probes fail, as their records may be wrong.
    pub suspects: mpsc::Sender<Rc<str>>,
    pub report: watch::Receiver<Option<Report>>,
    pub findings: watch::Receiver<Option<Findings>>,
    pub stand_in: watch::Receiver<Presence>,
    /// Takes whether Services ought to work on this Node.
    pub expects_services: watch::Sender<bool>,
    /// Takes true when a NetworkPolicy engine has dropped the stand-in's packets, which says nothing of real pods.
    pub isolation: watch::Sender<bool>,
    /// Whether a kubelet runs here, so that kube-proxy ought to if it runs on peers.
    pub is_worker: bool,
}

/// The last trace, and what was failing then.
struct Trace {
    at: Instant,
    peers: Vec<(Rc<str>, Option<IpNet>)>,
    own: Vec<HostFault>,
}

pub struct ProbeTask<N> {
    config: NetworkConfig,
    health: Rc<Health>,
    inputs: ProbeInputs,
    output: watch::Sender<Option<Diagnosis>>,
    prober: Prober<N>,
    sampler: Sampler,
    history: History,
    last_trace: Option<Trace>,
    next_round: Instant,
    waiting_since: Option<(Awaited, Instant)>,
    has_seen_kube_proxy: bool,
    peers_had_services_at: Option<Instant>,
}

impl<N: Network> ProbeTask<N> {
    pub fn new(
        config: NetworkConfig,
        network: N,
        health: Rc<Health>,
        inputs: ProbeInputs,
        output: watch::Sender<Option<Diagnosis>>,
    ) -> ProbeTask<N> {
        if config.routing != Routing::Off && config.probe_interval.is_zero() {
            health.raise("--probe-interval", Severity::Warning, Diagnosis::probes_off().message);
        }
        for state in Outcome::SAMPLED_STATES {
            health.metrics.count_probes(state, 0);
        }
        let prober = Prober::new(network);
        ProbeTask {
            config,
            health,
            inputs,
            output,
            prober,
            sampler: Sampler::default(),
            history: History::default(),
            last_trace: None,
            next_round: Instant::now(),
            waiting_since: None,
            has_seen_kube_proxy: false,
            peers_had_services_at: None,
        }
    }

    /// Never returns.
    pub async fn run(mut self) {
        loop {
            let mut wake_at = None;
            let waiting_since = self.waiting_since.take();
            match self.precheck() {
                Precheck::Unknown => self.start_over(None),
                Precheck::Waiting(awaited) => {
                    let since =
                        waiting_since.filter(|(before, _)| *before == awaited).map_or(Instant::now(), |it| it.1);
                    self.waiting_since = Some((awaited, since));
                    wake_at = Some(since + LONGEST_WAIT).filter(|due| Instant::now() < *due);
                    self.start_over(wake_at.is_none().then(|| Diagnosis::waited_in_vain(awaited)));
                }
                Precheck::Settled(diagnosis) => self.start_over(Some(diagnosis)),
                Precheck::ToBeProbed if Instant::now() < self.next_round => wake_at = Some(self.next_round),
                Precheck::ToBeProbed => {
                    self.health.clone().supervised(SUBJECT, self.probe()).await;
                    continue;
                }
            }
            tokio::select! {
                () = until(wake_at) => {}
                Ok(()) = self.inputs.report.changed() => {}
                Ok(()) = self.inputs.findings.changed() => {}
                Ok(()) = self.inputs.stand_in.changed() => {}
            }
        }
    }

    fn precheck(&mut self) -> Precheck {
        let report = self.inputs.report.borrow_and_update();
        let findings = self.inputs.findings.borrow_and_update();
        let absence = self.prober.network.stand_in().err();
        match report.as_ref() {
            Some(report) => diagnosis::before_probing(&self.config, report, findings.as_ref(), absence.as_ref()),
            None => Precheck::Unknown,
        }
    }

    /// Forgets earlier failures. They were effects of what now stops the probes, or will be stale when probes resume.
    fn start_over(&mut self, diagnosis: Option<Diagnosis>) {
        self.history = History::default();
        self.last_trace = None;
        self.next_round = Instant::now();
        self.health.clear(SUBJECT);
        self.publish(diagnosis);
    }

    async fn probe(&mut self) {
        let started = Instant::now();
        let findings = self.inputs.findings.borrow().clone().unwrap_or_default();
        let stand_in = self.prober.network.stand_in();
        match self.round(&findings, stand_in.as_ref().ok(), started).await {
            Ok(_) if stand_in.is_ok() && self.history.drops.iter().any(is_by_network_policy) => {
                publish(&self.inputs.isolation, true);
                self.history = History::default();
            }
            Ok(probed) => {
                let absence = stand_in.as_ref().err();
                let knows_peers =
                    self.inputs.report.borrow().as_ref().is_some_and(|it| it.local.knows_peers(self.config.routing));
                if let Some(diagnosis) =
                    diagnosis::after_probing(knows_peers, &probed, &self.history, &findings, absence)
                {
                    if diagnosis.verdict == ProbeVerdict::Degraded {
                        self.health.raise(SUBJECT, Severity::Unmet, &diagnosis.message);
                    } else {
                        self.health.clear(SUBJECT);
                    }
                    self.publish(Some(diagnosis));
                }
            }
            Err(error) => {
                let diagnosis = Diagnosis::cannot_probe(error);
                self.history = History::default();
                self.health.raise(SUBJECT, Severity::Warning, &diagnosis.message);
                self.publish(Some(diagnosis));
            }
        }
        let interval = self.config.probe_interval;
        let pause = if self.history.has_unconfirmed() { interval.min(FOLLOW_UP) } else { interval };
        self.next_round = started + pause;
    }

    /// Probes a sample of the peers and this Node, and adds that to the history.
    async fn round(
        &mut self,
        findings: &Findings,
        stand_in: Option<&Profile>,
        started: Instant,
    ) -> Result<Vec<Probed>, Error> {
        let mut sample = self.take_sample().await;
        sample.iter_mut().for_each(|range| range.adapt_to(findings, stand_in));
        sample.retain(|range| !range.is_skipped());
        let probed = self.prober.probe(&sample).await?;
        let (metrics, totals) = (&self.health.metrics, self.prober.totals());
        probed.iter().for_each(|result| metrics.count_probes(result.outcome.state(), 1));
        metrics.round_trips.inc_by(totals.round_trips.into());
        metrics.lost_round_trips.inc_by(totals.lost.into());
        if totals.has_peer_with_services {
            self.peers_had_services_at = Some(started);
        }
        let own_faults = match stand_in {
            Some(stand_in) => self.check_own(stand_in).await,
            None => Vec::new(),
        };
        self.history.peers.note_round(&probed, started, Instant::now());
        self.history.own.note_round(own_faults, started, Instant::now());
        self.trace_if_due(&sample).await;
        Ok(probed)
    }

    async fn take_sample(&mut self) -> Vec<PeerRange> {
        let suspects = self.history.peers.suspects();
        for name in &suspects {
            self.inputs.suspects.try_send(name.clone()).ok();
        }
        let mut sampler = self.sampler.clone();
        let taken = self.inputs.routing.read(move |view, statuses| (sampler.take(view, statuses, &suspects), sampler));
        let (sample, sampler) = taken.await;
        self.sampler = sampler;
        sample
    }

    async fn check_own(&mut self, stand_in: &Profile) -> Vec<HostFault> {
        let network = &self.prober.network;
        // A kube-proxy that has gone still counts, since its Services are then dead.
        self.has_seen_kube_proxy = self.has_seen_kube_proxy || own::finds_kube_proxy(network).await;
        let peers_have_services = self.peers_had_services_at.is_some_and(|at| at.elapsed() < PEERS_SERVICES_TTL);
        let expects_services = self.has_seen_kube_proxy || (self.inputs.is_worker && peers_have_services);
        publish(&self.inputs.expects_services, expects_services);
        let observed = own::observe(network, stand_in, expects_services).await;
        network.tell_of_services(observed.has_services());
        observed.judge(&self.config).faults
    }

    async fn trace_if_due(&mut self, sample: &[PeerRange]) {
        let peers = Vec::from_iter(self.history.peers.lasting().map(|streak| (streak.node.clone(), streak.pod_cidr)));
        let own = Vec::from_iter(self.history.own.lasting().cloned());
        let interval = if self.history.drops.is_empty() { TRACE_INTERVAL } else { RETRACE_INTERVAL };
        let is_recent = |last: &Trace| last.peers == peers && last.own == own && last.at.elapsed() < interval;
        if self.last_trace.as_ref().is_some_and(is_recent) {
            return;
        }
        let Some(report) = self.inputs.report.borrow().clone() else { return };
        let failed = sample.iter().filter(|range| peers.contains(&(range.node.clone(), range.pod_cidr)));
        let failing = Failing {
            targets: failed.filter_map(PeerRange::target).collect(),
            has_own_fault: !own.is_empty(),
            expects_services: *self.inputs.expects_services.borrow(),
        };
        self.history.drops = self.prober.trace(&self.config, &report, failing).await;
        self.last_trace = Some(Trace { at: Instant::now(), peers, own });
    }

    fn publish(&self, diagnosis: Option<Diagnosis>) {
        let metrics = &self.health.metrics;
        metrics.pod_network_degraded.set(diagnosis.as_ref().and_then(|it| it.verdict.is_degraded()));
        metrics
            .degraded_reason
            .set(diagnosis.as_ref().filter(|it| it.verdict == ProbeVerdict::Degraded).map(|it| it.reason));
        publish(&self.output, diagnosis);
    }
}

fn is_by_network_policy(fault: &HostFault) -> bool {
    matches!(fault, HostFault::FirewallDrops { rule, .. } if rule.is_network_policy())
}
