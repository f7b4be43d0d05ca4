//! The heartbeat. It depends on nothing but the Node's UID.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use serde_json::json;
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};

use crate::api::{self, Api};
use crate::base::retry::{Backoff, jittered};
use crate::health::{Health, Severity};

pub const SUBJECT: &str = "the Lease";
const NAMESPACE: &str = "kube-node-lease";
const DURATION_SECONDS: u32 = 40;
const INTERVAL: Duration = Duration::from_secs(10);

/// Never returns. `uid` is absent while there is no Node of ours.
pub async fn run(api: &Api, health: &Health, name: &str, mut uid: watch::Receiver<Option<String>>) {
    let mut backoff = Backoff::for_api();
    loop {
        let owner = uid.borrow_and_update().clone();
        let due = Instant::now() + jittered(INTERVAL, 0.04);
        if let Some(owner) = owner {
            if let Err(error) = health.supervised(SUBJECT, renew(api, name, &owner)).await {
                if !error.is_general() {
                    let remedy = format!("standalone mode needs the identity system:node:{name}");
                    health.raise(
                        SUBJECT,
                        Severity::Fault,
                        format!("cannot renew the Lease: {}", error.advise(&remedy)),
                    );
                }
                api.pause(&mut backoff, &error).await;
                continue;
            }
            backoff.reset();
            health.metrics.last_heartbeat.set(Some(Instant::now()));
            health.clear(SUBJECT);
        }
        tokio::select! {
            () = sleep_until(due) => {}
            Ok(()) = uid.changed() => {}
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
