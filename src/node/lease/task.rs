//! Renews a standalone Node's Lease, and tells the Node task whether this machine holds it. It starts as soon as the
//! Node exists.

use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use serde_json::json;
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};

use super::deadline::Deadline;
use super::request::{LeaseRequest, LeaseStatus};
use super::state::{LEASE_DURATION, LastRenewals, LeaseState, Observation, OwnerHint, Phase};
use crate::api::{self, Api};
use crate::base::publish;
use crate::base::retry::{Backoff, jittered};
use crate::base::store::{self, Stored};
use crate::health::{Health, Readiness, Severity};

#[cfg(test)]
mod tests;

const INTERVAL: Duration = Duration::from_secs(10);
/// How often the Lease is polled while we wait for it, since a node identity may not watch Leases.
const POLL_INTERVAL: Duration = Duration::from_secs(2);

pub struct LeaseChannels {
    /// Absent while there is no Node of ours.
    pub request: watch::Receiver<Option<LeaseRequest>>,
    pub status: watch::Sender<LeaseStatus>,
    pub stopping: watch::Receiver<bool>,
}

pub struct LeaseTask {
    api: Rc<Api>,
    health: Rc<Health>,
    readiness: Readiness,
    name: Rc<str>,
    state_dir: PathBuf,
    channels: LeaseChannels,
    state: LeaseState,
    deadline: Deadline,
    /// Whether our last request was a renewal that succeeded, so that the next needs no read.
    is_in_sync: bool,
}

impl LeaseTask {
    pub fn new(api: Rc<Api>, health: Rc<Health>, name: Rc<str>, state_dir: &Path, channels: LeaseChannels) -> Self {
        LeaseTask {
            readiness: Readiness::new(health.clone(), "the Lease"),
            state: LeaseState::new(None),
            deadline: Deadline::default(),
            state_dir: state_dir.to_owned(),
            is_in_sync: false,
            api,
            health,
            name,
            channels,
        }
    }

    /// Returns once `stopping` is set and the last renewal is stored.
    pub async fn run(mut self) {
        self.state = LeaseState::new(store::load(&self.state_dir).await);
        let mut stopping = self.channels.stopping.clone();
        tokio::select! {
            () = self.keep_renewing() => {}
            Ok(()) = stopping.changed() => {}
        }
        if let Some(last_renewals) = self.state.last_renewals()
            && let Err(why) = store::save(&self.state_dir, &last_renewals).await
        {
            tracing::info!("the next start may have to wait for the Lease: {why}");
        }
    }

    async fn keep_renewing(&mut self) {
        let mut backoff = Backoff::for_api();
        loop {
            let request = self.channels.request.borrow_and_update().clone();
            match self.readiness.clone().supervised(self.round(request.as_ref())).await {
                Ok(next_round) => {
                    backoff.reset();
                    self.wait(request, next_round).await;
                }
                Err(error) => {
                    if matches!(error, api::Error::Unanswered { .. }) {
                        self.deadline.note_unanswered();
                    }
                    self.state.note_outage();
                    self.report_failure(&error);
                    self.api.pause(&mut backoff, &error).await;
                }
            }
        }
    }

    /// Sleeps until the next round, or until the Node task asks for something new.
    async fn wait(&mut self, answered: Option<LeaseRequest>, until: Instant) {
        let is_holding = self.state.phase() == Phase::Holding;
        let needs_answer = |request: &Option<LeaseRequest>| match (request, &answered) {
            (Some(new), Some(old)) if is_holding => new.fingerprint != old.fingerprint,
            _ => *request != answered,
        };
        tokio::select! {
            () = sleep_until(until) => {}
            Ok(_) = self.channels.request.wait_for(needs_answer) => {}
        }
    }

    /// Reads or renews the Lease as needed, and returns when the next round is due.
    async fn round(&mut self, request: Option<&LeaseRequest>) -> Result<Instant, api::Error> {
        // Counted from before the request, so that a slow server does not stretch the interval.
        let next_renewal = Instant::now() + jittered(INTERVAL, 0.04);
        if request.is_none() && matches!(self.state.phase(), Phase::Unread | Phase::Holding) {
            return Ok(next_renewal);
        }
        if !self.is_in_sync {
            self.read(request.map_or(OwnerHint::Unknown, |request| request.hint)).await?;
        }
        if let Some(free_at) = self.state.free_at() {
            let status =
                if self.state.phase() == Phase::Yielded { LeaseStatus::Yielded } else { LeaseStatus::Checking };
            publish(&self.channels.status, status);
            self.readiness.raise(Severity::Starting, "waiting for the Lease");
            return Ok(free_at.min(Instant::now() + POLL_INTERVAL));
        }
        let Some(request) = request else {
            publish(&self.channels.status, LeaseStatus::Idle);
            return Ok(next_renewal);
        };
        let sent_at = Instant::now();
        let outcome = self.renew(&request.fingerprint.uid).await;
        self.is_in_sync = outcome.is_ok();
        // A refused renewal, as for a missing right, is reported but does not stop writes to the Node.
        if !outcome.as_ref().is_err_and(|error| error.is_general() || error.is_stale_write()) {
            publish(&self.channels.status, LeaseStatus::Held(request.fingerprint.clone()));
        }
        outcome?;
        self.deadline.note_answered(sent_at.elapsed());
        self.health.metrics.last_heartbeat.set(Some(Instant::now()));
        self.readiness.clear();
        Ok(next_renewal)
    }

    async fn read(&mut self, hint: OwnerHint) -> Result<(), api::Error> {
        let was_holding = self.state.phase() == Phase::Holding;
        let found = self.api.get_in::<Lease>(api::LEASE_NAMESPACE, &self.name, self.deadline.next()).await?;
        self.state.observe(found.map(observation).unwrap_or_default(), hint, Instant::now());
        if !was_holding && self.state.phase() == Phase::Holding {
            // Our next renewal outdates the file. After a crash, it would make that renewal look like a clone's.
            let path = self.state_dir.join(LastRenewals::FILE);
            tokio::task::spawn_local(async move { store::delete(&path).await });
        }
        Ok(())
    }

    /// A patch also corrects the owner after the Node is registered again.
    async fn renew(&mut self, uid: &str) -> Result<(), api::Error> {
        let name = &*self.name;
        let renewal = Timestamp::now().as_microsecond();
        let time = MicroTime(Timestamp::from_microsecond(renewal).unwrap_or_default());
        let lease = json!({
            "metadata": {"name": name, "ownerReferences": [{"apiVersion": "v1", "kind": "Node", "name": name, "uid": uid}]},
            "spec": {"holderIdentity": name, "leaseDurationSeconds": LEASE_DURATION.as_secs(), "renewTime": time},
        });
        self.state.note_sending(renewal);
        let answer = match self.state.version() {
            None => self.api.create_in(api::LEASE_NAMESPACE, &lease, self.deadline.next()).await?,
            Some(version) => {
                let mut patch = lease.clone();
                patch["metadata"]["resourceVersion"] = json!(version);
                match self.api.merge_in(api::LEASE_NAMESPACE, name, &patch, self.deadline.next()).await {
                    Err(error) if error.code() == Some(404) => {
                        self.api.create_in(api::LEASE_NAMESPACE, &lease, self.deadline.next()).await?
                    }
                    outcome => outcome?,
                }
            }
        };
        self.state.note_renewed(observation(answer));
        Ok(())
    }

    fn report_failure(&self, error: &api::Error) {
        // The client reports a general error itself. After a 409, the next read shows who else wrote the Lease.
        if error.is_general() || error.code() == Some(409) {
            // Any successful request clears the client's report, so the Lease needs an entry of its own.
            self.readiness
                .raise(Severity::Starting, "the Lease is overdue: its last renewal failed, and is being retried");
            return;
        }
        let remedy = format!("standalone mode needs the identity system:node:{}", self.name);
        self.readiness.raise(Severity::Fault, format!("cannot renew the Lease: {}", error.advise(&remedy)));
    }
}

fn observation(lease: Lease) -> Observation {
    let renewal = lease.spec.and_then(|spec| spec.renew_time).map(|MicroTime(time)| time.as_microsecond());
    Observation { version: lease.metadata.resource_version, renewal }
}
