//! The probing loop. It only reports: a failed probe moves no route and sets no taint.

use std::rc::Rc;
use std::time::Duration;

use tokio::sync::{mpsc, watch};
use tokio::time::Instant;

use super::diagnosis::{self, Diagnosis, Precheck, ProbeVerdict};
use super::outcome::{Outcome, Probed};
use super::prober::Prober;
use super::sample::Sampler;
use super::sockets::{Error, Network};
use super::streaks::Streaks;
use crate::base::publish;
use crate::base::retry::until;
use crate::config::{NetworkConfig, Routing};
use crate::faults::Findings;
use crate::health::{Health, Severity};
use crate::network::Report;
use crate::routing::RoutingHandle;

const SUBJECT: &str = "probes";
/// While a failure is neither confirmed nor gone, so that the verdict does not wait for a whole interval.
const FOLLOW_UP: Duration = Duration::from_secs(3);

pub struct ProbeInputs {
    pub routing: RoutingHandle,
    /// Takes the peers whose probes fail, as their records may be wrong.
    pub suspects: mpsc::Sender<Rc<str>>,
    pub report: watch::Receiver<Option<Report>>,
    pub findings: watch::Receiver<Option<Findings>>,
}

pub struct ProbeTask<N> {
    config: NetworkConfig,
    health: Rc<Health>,
    inputs: ProbeInputs,
    output: watch::Sender<Option<Diagnosis>>,
    prober: Prober<N>,
    sampler: Sampler,
    streaks: Streaks,
    next_round: Instant,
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
            streaks: Streaks::default(),
            next_round: Instant::now(),
        }
    }

    /// Never returns.
    pub async fn run(mut self) {
        loop {
            let mut wake_at = None;
            match self.precheck() {
                Precheck::Unknown => self.start_over(None),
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
            }
        }
    }

    fn precheck(&mut self) -> Precheck {
        let report = self.inputs.report.borrow_and_update();
        let findings = self.inputs.findings.borrow_and_update();
        match report.as_ref() {
            Some(report) => diagnosis::before_probing(&self.config, report, findings.as_ref()),
            None => Precheck::Unknown,
        }
    }

    /// Forgets earlier failures. They were effects of what now stops the probes, or will be stale when probes resume.
    fn start_over(&mut self, diagnosis: Option<Diagnosis>) {
        self.streaks = Streaks::default();
        self.next_round = Instant::now();
        self.health.clear(SUBJECT);
        self.publish(diagnosis);
    }

    async fn probe(&mut self) {
        let started = Instant::now();
        let findings = self.inputs.findings.borrow().clone().unwrap_or_default();
        match self.probe_sample(&findings).await {
            Ok(probed) => {
                for result in &probed {
                    self.health.metrics.count_probes(result.outcome.state(), 1);
                }
                self.streaks.note_round(&probed, started, Instant::now());
                if let Some(diagnosis) = diagnosis::after_probing(&probed, &self.streaks, &findings) {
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
                self.streaks = Streaks::default();
                self.health.raise(SUBJECT, Severity::Warning, &diagnosis.message);
                self.publish(Some(diagnosis));
            }
        }
        let interval = self.config.probe_interval;
        let pause = if self.streaks.has_unconfirmed() { interval.min(FOLLOW_UP) } else { interval };
        self.next_round = started + pause;
    }

    async fn probe_sample(&mut self, findings: &Findings) -> Result<Vec<Probed>, Error> {
        let suspects = self.streaks.suspects();
        for name in &suspects {
            self.inputs.suspects.try_send(name.clone()).ok();
        }
        let mut sampler = self.sampler.clone();
        let taken = self.inputs.routing.read(move |view, statuses| (sampler.take(view, statuses, &suspects), sampler));
        let (mut sample, sampler) = taken.await;
        self.sampler = sampler;
        sample.iter_mut().for_each(|range| range.adapt_to(findings));
        sample.retain(|range| !range.is_skipped());
        self.prober.probe(&sample).await
    }

    fn publish(&self, diagnosis: Option<Diagnosis>) {
        self.health.metrics.pod_network_degraded.set(diagnosis.as_ref().and_then(|it| it.verdict.is_degraded()));
        publish(&self.output, diagnosis);
    }
}
