//! Faults of credentials that still work: a certificate that is not renewed, and rights that no policy confines.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::{Event, Node};
use serde_json::json;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use crate::api::{self, AGENT_USER_PREFIX, Api, Certificate, DRY_RUN_NODE};
use crate::base::retry::{Backoff, jittered};
use crate::base::text::join;
use crate::base::{pod, publish};
use crate::health::{Health, Severity};

const LONGEST_WARNING: SignedDuration = SignedDuration::from_hours(7 * 24);
/// Agents that start together must not all ask together.
const FIRST_CHECK: Duration = Duration::from_secs(20);
const CHECK_INTERVAL: Duration = Duration::from_secs(600);
/// Each refusal of a dry run is a line in the audit log, so a confined identity tries them seldom.
const DRY_RUN_INTERVAL: Duration = Duration::from_secs(24 * 3600);

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum CredentialFault {
    #[error("the certificate for {user} expires soon, at {not_after}, and has not been renewed")]
    NotRenewed { user: String, not_after: Timestamp },
    #[error("no admission policy confines {user}: it may {}", writes.join(", "))]
    Unconfined { user: String, writes: Vec<&'static str> },
}

impl CredentialFault {
    pub fn reason(&self) -> &'static str {
        match self {
            CredentialFault::NotRenewed { .. } => "CertificateExpiring",
            CredentialFault::Unconfined { .. } => "Unconfined",
        }
    }

    /// The agent and the kubelet both renew before nine tenths of the lifetime have passed.
    pub fn of_certificate(certificate: &Certificate, now: Timestamp) -> Option<CredentialFault> {
        let Certificate { user, not_before, not_after } = certificate;
        let warning = (not_after.duration_since(*not_before) / 10).min(LONGEST_WARNING);
        let fault = CredentialFault::NotRenewed { user: user.clone(), not_after: *not_after };
        (not_after.duration_since(now) < warning).then_some(fault)
    }

    pub fn of_dry_runs(dry_runs: &DryRuns, user: &str) -> Option<CredentialFault> {
        let writes: Vec<&str> =
            dry_runs.iter().filter(|(_, seen)| *seen == Ok(true)).map(|(write, _)| *write).collect();
        (!writes.is_empty()).then(|| CredentialFault::Unconfined { user: user.to_owned(), writes })
    }
}

/// Never returns.
pub async fn watch_credentials(api: &Api, health: &Health, output: watch::Sender<Option<Vec<CredentialFault>>>) {
    sleep(jittered(FIRST_CHECK, 1.0)).await;
    let mut unconfined: Option<CredentialFault> = None;
    let mut dry_runs_due = Instant::now();
    loop {
        let certificate = api.certificate();
        let user = certificate.as_ref().map(|it| it.user.as_str()).or(pod::is_in_pod().then_some(pod::USER));
        if let Some(user) = user.filter(|_| dry_runs_due <= Instant::now())
            && let Some(dry_runs) = try_forbidden_writes(api, user).await
            && dry_runs.iter().all(|(_, outcome)| outcome.is_ok())
        {
            unconfined = CredentialFault::of_dry_runs(&dry_runs, user);
            if unconfined.is_none() {
                dry_runs_due = Instant::now() + DRY_RUN_INTERVAL;
            }
        }
        let not_renewed = certificate.and_then(|it| CredentialFault::of_certificate(&it, Timestamp::now()));
        let faults: Vec<CredentialFault> = not_renewed.into_iter().chain(unconfined.clone()).collect();
        let message = format!("{}; `kube-node-agent doctor` prints the remedy", join(&faults, ". Also, "));
        health.track(
            "the credentials' checks",
            Severity::Warning,
            if faults.is_empty() { Ok(()) } else { Err(message) },
        );
        publish(&output, Some(faults));
        sleep(jittered(CHECK_INTERVAL, 0.1)).await;
    }
}

/// Each write in words, and whether the server would let it through.
pub type DryRuns = Vec<(&'static str, Result<bool, String>)>;

/// Tries, as dry runs, the writes that our admission policies must refuse. `None` for a user that they are not about.
pub async fn try_forbidden_writes(api: &Api, user: &str) -> Option<DryRuns> {
    let own = if user == pod::USER { pod::node_name()? } else { user.strip_prefix(AGENT_USER_PREFIX)? };
    let other = json!({"metadata": {"name": DRY_RUN_NODE}});
    let role = json!({"metadata": {"labels": {format!("node-role.kubernetes.io/{DRY_RUN_NODE}"): ""}}});
    let event = json!({"metadata": {"name": DRY_RUN_NODE}, "involvedObject": {"kind": "Node", "name": DRY_RUN_NODE}});
    let (node, role, event) = tokio::join!(
        api.dry_run_create::<Node>(None, &other),
        api.dry_run_patch::<Node>(own, &role),
        api.dry_run_create::<Event>(Some("default"), &event),
    );
    let mut dry_runs = vec![
        ("write other Nodes", is_admitted(node)),
        ("give its Node a role", is_admitted(role)),
        ("report Events about other Nodes", is_admitted(event)),
    ];
    if user == pod::USER {
        let record = api.may_create_record(&other).await.map_err(|error| format!("a dry run failed: {error}"));
        dry_runs.push(("write other Nodes' records", record));
    }
    Some(dry_runs)
}

/// Holds the DaemonSet's pod back until its token is seen to be confined. kubectl goes on after an object that is
/// refused, and so may have granted the rights without the policies.
pub async fn await_confinement(api: &Api, node: &str, health: &Health) {
    let mut backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(16));
    while health.track("the pod's rights", Severity::Fault, check_confinement(api, node).await).is_none() {
        sleep(backoff.delay()).await;
    }
}

async fn check_confinement(api: &Api, node: &str) -> Result<(), String> {
    const REMEDY: &str = "apply `kube-node-agent manifests daemonset` again, which needs Kubernetes 1.30";
    // A refusal shows a policy only once the rights are there.
    let harmless = api.dry_run_patch::<Node>(node, &json!({})).await;
    harmless
        .map_err(|error| format!("the agent cannot check its rights, and does not start: {}", error.advise(REMEDY)))?;
    let dry_runs = try_forbidden_writes(api, pod::USER).await.unwrap_or_default();
    if let Some(fault) = CredentialFault::of_dry_runs(&dry_runs, pod::USER) {
        return Err(format!("the agent does not start, as {fault}; {REMEDY}"));
    }
    dry_runs.into_iter().try_for_each(|(_, outcome)| outcome.map(drop))
}

fn is_admitted(outcome: Result<(), api::Error>) -> Result<bool, String> {
    match outcome {
        // The server looks for an object of the same name only after admission.
        Ok(()) | Err(api::Error::Refused { code: 409, .. }) => Ok(true),
        // Our Node may not be there yet. The policy that would guard it is the one that guards the others.
        Err(api::Error::Refused { code: 403 | 404, .. }) => Ok(false),
        Err(error) => Err(format!("a dry run failed: {error}")),
    }
}
