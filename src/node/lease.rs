//! The heartbeat. It depends on nothing but the Node's UID.

use std::rc::Rc;
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use serde_json::json;
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};

use crate::api::{self, Api};
use crate::base::retry::{Backoff, jittered};
use crate::health::{Health, Readiness, Severity};

const NAMESPACE: &str = "kube-node-lease";
const DURATION_SECONDS: u32 = 40;
const INTERVAL: Duration = Duration::from_secs(10);

enum State {
    /// Renew now, if there is a Node to own the Lease.
    Due,
    Idle {
        until: Instant,
    },
    BackingOff(api::Error),
}

pub struct LeaseTask {
    api: Rc<Api>,
    health: Rc<Health>,
    readiness: Readiness,
    name: Rc<str>,
    uid: watch::Receiver<Option<String>>,
    backoff: Backoff,
}

impl LeaseTask {
    /// `uid` is absent while there is no Node of ours.
    pub fn new(api: Rc<Api>, health: Rc<Health>, name: Rc<str>, uid: watch::Receiver<Option<String>>) -> LeaseTask {
        let readiness = Readiness::new(health.clone(), "the Lease");
        LeaseTask { api, health, readiness, name, uid, backoff: Backoff::for_api() }
    }

    /// Never returns.
    pub async fn run(mut self) {
        let mut state = State::Due;
        loop {
            state = match state {
                State::Due => self.beat().await,
                State::Idle { until } => tokio::select! {
                    () = sleep_until(until) => State::Due,
                    Ok(()) = self.uid.changed() => State::Due,
                },
                State::BackingOff(error) => {
                    self.report_failure(&error);
                    self.api.pause(&mut self.backoff, &error).await;
                    State::Due
                }
            };
        }
    }

    async fn beat(&mut self) -> State {
        // Counted from before the request, so that a slow server does not stretch the interval.
        let until = Instant::now() + jittered(INTERVAL, 0.04);
        let Some(owner) = self.uid.borrow_and_update().clone() else { return State::Idle { until } };
        if let Err(error) = self.readiness.supervised(renew(&self.api, &self.name, &owner)).await {
            return State::BackingOff(error);
        }
        self.backoff.reset();
        self.health.metrics.last_heartbeat.set(Some(Instant::now()));
        self.readiness.clear();
        State::Idle { until }
    }

    fn report_failure(&self, error: &api::Error) {
        if !error.is_general() {
            let remedy = format!("standalone mode needs the identity system:node:{}", self.name);
            self.readiness.raise(Severity::Fault, format!("cannot renew the Lease: {}", error.advise(&remedy)));
        }
    }
}

/// A patch needs no read and meets no conflict, and it corrects the owner after the Node is registered again.
async fn renew(api: &Api, name: &str, uid: &str) -> Result<(), api::Error> {
    let lease = json!({
        "metadata": {"name": name, "ownerReferences": [{"apiVersion": "v1", "kind": "Node", "name": name, "uid": uid}]},
        "spec": {"holderIdentity": name, "leaseDurationSeconds": DURATION_SECONDS, "renewTime": MicroTime(Timestamp::now())},
    });
    match api.merge_in::<Lease>(NAMESPACE, name, &lease).await {
        Err(error) if error.code() == Some(404) => api.create_in::<Lease>(NAMESPACE, &lease).await,
        outcome => outcome,
    }
}

#[cfg(test)]
mod tests {
    use tokio::task::{LocalSet, spawn_local};

    use super::*;
    use crate::api::fake::{Call, FakeServer, assert_backs_off, calls, gaps, pass};

    struct Scene {
        server: FakeServer,
        health: Rc<Health>,
        uid: watch::Sender<Option<String>>,
    }

    /// The task starts when the test first waits.
    async fn with_lease(test: impl AsyncFnOnce(Scene)) {
        let (uid, owner) = watch::channel(Some("first".to_owned()));
        let scene = Scene { server: FakeServer::default(), health: Rc::default(), uid };
        let task = LeaseTask::new(scene.server.api(&scene.health), scene.health.clone(), "n1".into(), owner);
        let run = async {
            spawn_local(task.run());
            test(scene).await;
        };
        LocalSet::new().run_until(run).await;
    }

    #[tokio::test(start_paused = true)]
    async fn the_lease_is_created_once_and_renewed_every_ten_seconds() {
        with_lease(async |scene| {
            pass(600).await;
            let requests = scene.server.take_requests();
            assert_eq!(calls(&requests)[..2], [Call::PatchLease, Call::CreateLease]);
            assert!(requests[2..].iter().all(|request| request.call == Call::PatchLease));
            let gaps = gaps(&requests, Call::PatchLease);
            assert!(gaps.len() >= 57 && gaps.iter().all(|gap| (10.0..10.41).contains(gap)), "{gaps:?}");
        })
        .await;
    }

    #[tokio::test(start_paused = true)]
    async fn a_refused_renewal_backs_off_and_is_a_fault_until_one_succeeds() {
        with_lease(async |scene| {
            scene.server.refuse(|_| Some(403));
            pass(60).await;
            assert_backs_off(&gaps(&scene.server.take_requests(), Call::PatchLease));
            assert!(scene.health.obstacles()[0].message.contains("system:node:n1"));
            assert_eq!(scene.health.metrics.last_heartbeat.get(), None);

            scene.server.stop_refusing();
            pass(8).await;
            assert_eq!(scene.health.concerns(), []);
            assert!(scene.health.metrics.last_heartbeat.get().is_some());
        })
        .await;
    }

    #[tokio::test(start_paused = true)]
    async fn the_lease_rests_without_a_node_and_follows_a_new_one_at_once() {
        with_lease(async |scene| {
            let owner = || scene.server.lease().unwrap()["metadata"]["ownerReferences"][0]["uid"].clone();
            pass(1).await;
            assert_eq!(owner(), "first");

            scene.server.take_requests();
            scene.uid.send_replace(None);
            pass(55).await;
            assert_eq!(calls(&scene.server.take_requests()), []);

            scene.uid.send_replace(Some("second".to_owned()));
            pass(1).await;
            assert_eq!(owner(), "second");
        })
        .await;
    }
}
