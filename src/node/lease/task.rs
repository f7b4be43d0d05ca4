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

use super::claim::{Claim, Standing};
use super::deadline::Patience;
use super::state::{LEASE_DURATION, Parting, Phase, Presumption, Sighting, Tenure, Version};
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
    pub claim: watch::Receiver<Option<Claim>>,
    pub standing: watch::Sender<Standing>,
    pub stopping: watch::Receiver<bool>,
}

pub struct LeaseTask {
    api: Rc<Api>,
    health: Rc<Health>,
    readiness: Readiness,
    name: Rc<str>,
    state_dir: PathBuf,
    channels: LeaseChannels,
    tenure: Tenure,
    patience: Patience,
    /// Whether our last request was a renewal that succeeded, so that the next needs no read.
    is_in_step: bool,
}

impl LeaseTask {
    pub fn new(api: Rc<Api>, health: Rc<Health>, name: Rc<str>, state_dir: &Path, channels: LeaseChannels) -> Self {
        LeaseTask {
            readiness: Readiness::new(health.clone(), "the Lease"),
            tenure: Tenure::new(None),
            patience: Patience::default(),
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
        self.tenure = Tenure::new(store::load(&self.state_dir).await);
        let mut stopping = self.channels.stopping.clone();
        tokio::select! {
            () = self.keep() => {}
            Ok(()) = stopping.changed() => {}
        }
        if let Some(parting) = self.tenure.parting()
            && let Err(why) = store::save(&self.state_dir, &parting).await
        {
            tracing::info!("the next start may have to wait for the Lease: {why}");
        }
    }

    async fn keep(&mut self) {
        let mut backoff = Backoff::for_api();
        loop {
            let claim = self.channels.claim.borrow_and_update().clone();
            match self.readiness.clone().supervised(self.round(claim.as_ref())).await {
                Ok(next_round) => {
                    backoff.reset();
                    self.rest(claim, next_round).await;
                }
                Err(error) => {
                    if matches!(error, api::Error::Unanswered { .. }) {
                        self.patience.note_unanswered();
                    }
                    self.tenure.note_outage();
                    self.report_failure(&error);
                    self.api.pause(&mut backoff, &error).await;
                }
            }
        }
    }

    async fn rest(&mut self, answered: Option<Claim>, until: Instant) {
        let is_holding = self.tenure.phase() == Phase::Holding;
        let needs_answer = |claim: &Option<Claim>| match (claim, &answered) {
            (Some(new), Some(old)) if is_holding => new.imprint != old.imprint,
            _ => *claim != answered,
        };
        tokio::select! {
            () = sleep_until(until) => {}
            Ok(_) = self.channels.claim.wait_for(needs_answer) => {}
        }
    }

    /// Returns when the next is due.
    async fn round(&mut self, claim: Option<&Claim>) -> Result<Instant, api::Error> {
        // Counted from before the request, so that a slow server does not stretch the interval.
        let next_renewal = Instant::now() + jittered(INTERVAL, 0.04);
        if claim.is_none() && matches!(self.tenure.phase(), Phase::Unread | Phase::Holding) {
            return Ok(next_renewal);
        }
        if !self.is_in_step {
            self.look(claim.map_or(Presumption::Nothing, |claim| claim.presumption)).await?;
        }
        if let Some(free_at) = self.tenure.free_at() {
            let standing = if self.tenure.phase() == Phase::Yielded { Standing::Yielded } else { Standing::Checking };
            publish(&self.channels.standing, standing);
            self.readiness.raise(Severity::Starting, "waiting for the Lease");
            return Ok(free_at.min(Instant::now() + LOOK_INTERVAL));
        }
        let Some(claim) = claim else {
            publish(&self.channels.standing, Standing::Open);
            return Ok(next_renewal);
        };
        let sent_at = Instant::now();
        let outcome = self.renew(&claim.imprint.uid).await;
        self.is_in_step = outcome.is_ok();
        // A missing right is reported, and holds up nothing else.
        if !outcome.as_ref().is_err_and(|error| error.is_general() || error.is_stale_write()) {
            publish(&self.channels.standing, Standing::Held(claim.imprint.clone()));
        }
        outcome?;
        self.patience.note_answered(sent_at.elapsed());
        self.health.metrics.last_heartbeat.set(Some(Instant::now()));
        self.readiness.clear();
        Ok(next_renewal)
    }

    async fn look(&mut self, presumption: Presumption) -> Result<(), api::Error> {
        let was_holding = self.tenure.phase() == Phase::Holding;
        match self.api.get_in::<Lease>(NAMESPACE, &self.name, self.patience.deadline()).await {
            Ok(found) => {
                self.health.clear(READING);
                self.tenure.note_sighting(found.map(sighting).unwrap_or_default(), presumption, Instant::now());
            }
            // Release 0.1.0 needed no right to read it.
            Err(error) if error.code() == Some(403) && self.tenure.take_unseen() => {
                let message = format!("a clone of this machine would go unnoticed: {error}; grant that right");
                self.health.raise(READING, Severity::Warning, message);
            }
            Err(error) => return Err(error),
        }
        if !was_holding && self.tenure.phase() == Phase::Holding {
            // Our next renewal outdates it, and after a crash it would speak against us.
            let path = self.state_dir.join(Parting::FILE);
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
        self.tenure.note_sending(renewal);
        let answer = match self.tenure.version() {
            Version::Absent => self.api.create_in(NAMESPACE, &lease, self.patience.deadline()).await?,
            version => {
                let mut patch = lease.clone();
                if let Version::Known(version) = version {
                    patch["metadata"]["resourceVersion"] = json!(version);
                }
                match self.api.merge_in(NAMESPACE, name, &patch, self.patience.deadline()).await {
                    Err(error) if error.code() == Some(404) => {
                        self.api.create_in(NAMESPACE, &lease, self.patience.deadline()).await?
                    }
                    outcome => outcome?,
                }
            }
        };
        self.tenure.note_renewed(sighting(answer));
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

fn sighting(lease: Lease) -> Sighting {
    let renewal = lease.spec.and_then(|spec| spec.renew_time).map(|MicroTime(time)| time.as_microsecond());
    Sighting { version: Version::Known(lease.metadata.resource_version.unwrap_or_default()), renewal }
}
