//! The heartbeat, which also settles whose the Node is. It waits for nothing but the Node's existence.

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
use super::state::{LEASE_DURATION, LastRenewals, LeaseState, Observation, OwnerHint, Phase, Version};
use crate::api::{self, Api};
use crate::base::publish;
use crate::base::retry::{Backoff, jittered};
use crate::base::store::{self, Stored};
use crate::health::{Health, Readiness, Severity};

#[cfg(test)]
mod tests;

const NAMESPACE: &str = "kube-node-lease";
const INTERVAL: Duration = Duration::from_secs(10);
/// A node identity may not watch Leases.
const LOOK_INTERVAL: Duration = Duration::from_secs(2);
const READING: &str = "reading the Lease";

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
    is_in_step: bool,
}

impl LeaseTask {
    pub fn new(api: Rc<Api>, health: Rc<Health>, name: Rc<str>, state_dir: &Path, channels: LeaseChannels) -> Self {
        LeaseTask {
            readiness: Readiness::new(health.clone(), "the Lease"),
            state: LeaseState::new(None),
            deadline: Deadline::default(),
            state_dir: state_dir.to_owned(),
            is_in_step: false,
            api,
            health,
            name,
            channels,
        }
    }

    /// Returns once `stopping` is set and the last renewal is recorded.
    pub async fn run(mut self) {
        self.state = LeaseState::new(store::load(&self.state_dir).await);
        let mut stopping = self.channels.stopping.clone();
        tokio::select! {
            () = self.keep() => {}
            Ok(()) = stopping.changed() => {}
        }
        if let Some(last_renewals) = self.state.last_renewals()
            && let Err(why) = store::save(&self.state_dir, &last_renewals).await
        {
            tracing::info!("the next start may have to wait for the Lease: {why}");
        }
    }

    async fn keep(&mut self) {
        let mut backoff = Backoff::for_api();
        loop {
            let request = self.channels.request.borrow_and_update().clone();
            match self.readiness.clone().supervised(self.round(request.as_ref())).await {
                Ok(next_round) => {
                    backoff.reset();
                    self.rest(request, next_round).await;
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

    async fn rest(&mut self, answered: Option<LeaseRequest>, until: Instant) {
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

    /// Returns when the next is due.
    async fn round(&mut self, request: Option<&LeaseRequest>) -> Result<Instant, api::Error> {
        // Counted from before the request, so that a slow server does not stretch the interval.
        let next_renewal = Instant::now() + jittered(INTERVAL, 0.04);
        if request.is_none() && matches!(self.state.phase(), Phase::Unread | Phase::Holding) {
            return Ok(next_renewal);
        }
        if !self.is_in_step {
            self.look(request.map_or(OwnerHint::Unknown, |request| request.hint)).await?;
        }
        if let Some(free_at) = self.state.free_at() {
            let status =
                if self.state.phase() == Phase::Yielded { LeaseStatus::Yielded } else { LeaseStatus::Checking };
            publish(&self.channels.status, status);
            self.readiness.raise(Severity::Starting, "waiting for the Lease");
            return Ok(free_at.min(Instant::now() + LOOK_INTERVAL));
        }
        let Some(request) = request else {
            publish(&self.channels.status, LeaseStatus::Idle);
            return Ok(next_renewal);
        };
        let sent_at = Instant::now();
        let outcome = self.renew(&request.fingerprint.uid).await;
        self.is_in_step = outcome.is_ok();
        // A missing right is reported, and holds up nothing else.
        if !outcome.as_ref().is_err_and(|error| error.is_general() || error.is_stale_write()) {
            publish(&self.channels.status, LeaseStatus::Held(request.fingerprint.clone()));
        }
        outcome?;
        self.deadline.note_answered(sent_at.elapsed());
        self.health.metrics.last_heartbeat.set(Some(Instant::now()));
        self.readiness.clear();
        Ok(next_renewal)
    }

    async fn look(&mut self, hint: OwnerHint) -> Result<(), api::Error> {
        let was_holding = self.state.phase() == Phase::Holding;
        match self.api.get_in::<Lease>(NAMESPACE, &self.name, self.deadline.next()).await {
            Ok(found) => {
                self.health.clear(READING);
                self.state.observe(found.map(observation).unwrap_or_default(), hint, Instant::now());
            }
            // Release 0.1.0 needed no right to read it.
            Err(error) if error.code() == Some(403) && self.state.take_unseen() => {
                let message = format!("a clone of this machine would go unnoticed: {error}; grant that right");
                self.health.raise(READING, Severity::Warning, message);
            }
            Err(error) => return Err(error),
        }
        if !was_holding && self.state.phase() == Phase::Holding {
            // Our next renewal outdates it, and after a crash it would speak against us.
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
            Version::Absent => self.api.create_in(NAMESPACE, &lease, self.deadline.next()).await?,
            version => {
                let mut patch = lease.clone();
                if let Version::Known(version) = version {
                    patch["metadata"]["resourceVersion"] = json!(version);
                }
                match self.api.merge_in(NAMESPACE, name, &patch, self.deadline.next()).await {
                    Err(error) if error.code() == Some(404) => {
                        self.api.create_in(NAMESPACE, &lease, self.deadline.next()).await?
                    }
                    outcome => outcome?,
                }
            }
        };
        self.state.note_renewed(observation(answer));
        Ok(())
    }

    fn report_failure(&self, error: &api::Error) {
        // The client reports the one, and the next look explains the other.
        if error.is_general() || error.code() == Some(409) {
            // Any other request that succeeds ends the client's report, and says nothing of the Lease.
            self.readiness.raise(Severity::Starting, "the Lease is due, and its last renewal failed");
            return;
        }
        let remedy = format!("standalone mode needs the identity system:node:{}", self.name);
        self.readiness.raise(Severity::Fault, format!("cannot renew the Lease: {}", error.advise(&remedy)));
    }
}

fn observation(lease: Lease) -> Observation {
    let renewal = lease.spec.and_then(|spec| spec.renew_time).map(|MicroTime(time)| time.as_microsecond());
    Observation { version: Version::Known(lease.metadata.resource_version.unwrap_or_default()), renewal }
}
