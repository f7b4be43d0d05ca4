//! Joins with a bootstrap token, and renews the certificate that it obtained.

use std::path::Path;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use k8s_openapi::api::certificates::v1::CertificateSigningRequest;
use kube::config::Cluster;
use rcgen::{CertificateParams, DistinguishedName, DnType, KeyPair};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, timeout};

use super::credentials::{Certificate, Credentials, EXTENSION};
use super::{Api, Error};
use crate::base::retry::{Backoff, jittered};
use crate::base::store;
use crate::base::text::excerpt;
use crate::health::Severity;

const SUBJECT: &str = "the certificate";
const JOINING: &str = "the bootstrap token";
/// Sleeps are cut into pieces this long, since the wall clock may jump and the file may be replaced.
const RECHECK: Duration = Duration::from_secs(30);
/// For failures that only a person can mend.
const LONG_PAUSE: Duration = Duration::from_secs(240);
/// A certificate that is refused for this long will not be accepted again: the cluster or its CA is new.
const LASTING_REJECTION: Duration = Duration::from_secs(10);
const USUAL_APPROVAL: Duration = Duration::from_secs(3);

#[derive(Debug, PartialEq)]
enum Step {
    Wait(Duration),
    Renew,
    Join,
    /// Join, although the certificate has not expired.
    Rejoin,
}

/// `written` stands in for the start of validity, which signers backdate by minutes; `share` is how much of
/// the rest passes before renewal.
fn next_step(certificate: &Certificate, user: &str, written: Timestamp, share: f64, now: Timestamp) -> Step {
    let start = certificate.not_before.max(written).as_millisecond();
    let due = start + ((certificate.not_after.as_millisecond() - start) as f64 * share) as i64;
    match u64::try_from(due - now.as_millisecond()) {
        _ if certificate.user != user || certificate.not_after <= now => Step::Join,
        Ok(left @ 1..) => Step::Wait(RECHECK.min(Duration::from_millis(left))),
        _ => Step::Renew,
    }
}

/// Never returns. A kubeconfig that someone else wrote is never touched.
pub async fn run(api: &Api, bootstrap: Option<&Path>, node: &str) {
    let (health, path, user) = (&api.health, &api.kubeconfig, format!("system:node:{node}"));
    let share = 0.7 + 0.2 * fastrand::f64();
    let mut backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(16));
    let mut obtained: Option<Instant> = None;
    loop {
        // A signer whose certificates are all refused must not be asked without pause.
        let rejoin = api.rejected_since.get().is_some_and(|since| since.elapsed() > LASTING_REJECTION)
            && obtained.is_none_or(|time| time.elapsed() > LONG_PAUSE)
            && bootstrap.is_some_and(Path::exists);
        let current = Credentials::read(path).ok().filter(|credentials| credentials.obtained_by_us);
        let written = path.metadata().and_then(|file| file.modified()).ok().and_then(|time| time.try_into().ok());
        let step = match current.and_then(|credentials| credentials.certificate).zip(written) {
            Some(_) if rejoin => Step::Rejoin,
            Some((certificate, written)) => next_step(&certificate, &user, written, share, Timestamp::now()),
            None if bootstrap.is_some() && matches!(path.try_exists(), Ok(false)) => Step::Join,
            None => Step::Wait(RECHECK),
        };
        let joiner = bootstrap.map(|file| Api { subject: JOINING, ..Api::new(file, health.clone()) });
        let (severity, outcome) = match (step, joiner) {
            (Step::Wait(time), _) => {
                health.clear(SUBJECT);
                health.clear(JOINING);
                backoff.reset();
                timeout(time, api.suspected.notified()).await.ok();
                continue;
            }
            (Step::Renew, _) => (Severity::Warning, obtain(api, api, &user, Severity::Warning).await),
            (Step::Join, Some(joiner)) => (Severity::Fault, obtain(&joiner, api, &user, Severity::Waiting).await),
            (Step::Rejoin, Some(joiner)) => tokio::select! {
                outcome = obtain(&joiner, api, &user, Severity::Waiting) => (Severity::Fault, outcome),
                () = accepted_again(api) => continue,
            },
            (Step::Join | Step::Rejoin, None) => (Severity::Fault, Err(Failure::NoToken(path.display().to_string()))),
        };
        match outcome {
            Ok(()) => {
                health.clear(SUBJECT);
                obtained = Some(Instant::now());
            }
            Err(Failure::Api(error)) if error.is_general() => {}
            Err(failure) => {
                health.raise(SUBJECT, severity, &failure);
                if matches!(failure, Failure::Denied { .. } | Failure::Expired { .. }) {
                    sleep(jittered(LONG_PAUSE, 0.25)).await;
                }
            }
        }
        sleep(backoff.delay()).await;
    }
}

async fn accepted_again(api: &Api) {
    while api.rejected_since.get().is_some() {
        sleep(Duration::from_secs(1)).await;
    }
}

#[derive(Debug, thiserror::Error)]
enum Failure {
    #[error("cannot request a certificate: {0}; bootstrap.yaml grants the right")]
    Api(#[from] Error),
    #[error("cannot make a key: {0}")]
    Key(#[from] rcgen::Error),
    #[error(
        "the certificate request {name} was not granted: {why}; settle that with the cluster's administrator. \
         A new request follows within five minutes, or on a restart"
    )]
    Denied { name: String, why: String },
    #[error(
        "the certificate from request {name} ended at {end}, before it arrived; check this host's clock and the \
         control plane's. A new request follows within five minutes, or on a restart"
    )]
    Expired { name: String, end: Timestamp },
    #[error("the certificate request {0} is gone; making another")]
    Gone(String),
    #[error("the certificate in {0} has expired or is for another Node; give --bootstrap-kubeconfig a new token")]
    NoToken(String),
}

/// Asks through `requester` for a certificate, and makes `api` use it.
async fn obtain(requester: &Api, api: &Api, user: &str, while_pending: Severity) -> Result<(), Failure> {
    let key = KeyPair::generate()?;
    let request: CertificateSigningRequest = requester.create(&signing_request(&key, user)?).await?;
    let cluster = requester.connection.borrow().credentials.as_ref().map(|used| used.cluster.clone());
    let name = request.metadata.name.unwrap_or_default();
    let certificate = issued(requester, &name, while_pending).await?;
    let contents = kubeconfig(&cluster.unwrap_or_default(), &certificate, &key).to_string().into_bytes();
    // The certificate is kept until it can be written, so that a full disk does not flood the cluster with requests.
    let mut backoff = Backoff::for_api();
    while let Err(error) = store::write(api.kubeconfig.clone(), contents.clone(), store::SECRET).await {
        api.health.raise(SUBJECT, Severity::Fault, error);
        sleep(backoff.delay()).await;
    }
    tracing::info!("wrote {} with the certificate from request {name}", api.kubeconfig.display());
    api.reconnect();
    Ok(())
}

/// Exactly what kube-controller-manager approves for a node: this subject, these usages and no other names.
fn signing_request(key: &KeyPair, user: &str) -> Result<Value, rcgen::Error> {
    let mut params = CertificateParams::default();
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::OrganizationName, "system:nodes");
    params.distinguished_name.push(DnType::CommonName, user);
    Ok(json!({
        "metadata": {"generateName": "csr-"},
        "spec": {
            "request": BASE64_STANDARD.encode(params.serialize_request(key)?.pem()?),
            "signerName": "kubernetes.io/kube-apiserver-client-kubelet",
            "usages": ["digital signature", "client auth"],
        },
    }))
}

async fn issued(api: &Api, name: &str, while_pending: Severity) -> Result<Vec<u8>, Failure> {
    let (started, mut backoff) = (Instant::now(), Backoff::for_api());
    loop {
        sleep(backoff.delay()).await;
        let status = match api.get::<CertificateSigningRequest>(name).await {
            Ok(request) => request.ok_or_else(|| Failure::Gone(name.to_owned()))?.status.unwrap_or_default(),
            Err(Error::Unreachable { .. } | Error::Unavailable { .. } | Error::Interrupted) => continue,
            Err(error) => return Err(error.into()),
        };
        let condition = |kind: &str| status.conditions.iter().flatten().find(|c| c.type_ == kind && c.status == "True");
        if let Some(refusal) = condition("Denied").or(condition("Failed")) {
            let why = refusal.message.as_deref().or(refusal.reason.as_deref()).unwrap_or_default();
            return Err(Failure::Denied { name: name.to_owned(), why: format!("{}, {}", refusal.type_, excerpt(why)) });
        }
        let advice = match condition("Approved") {
            Some(_) => "is approved but not signed; check kube-controller-manager's cluster signing flags".to_owned(),
            None => format!("is pending; run `kubectl certificate approve {name}`, or apply bootstrap.yaml"),
        };
        match status.certificate.and_then(|pem| Some((Certificate::parse(&pem.0)?.not_after, pem.0))) {
            Some((end, _)) if end <= Timestamp::now() => return Err(Failure::Expired { name: name.to_owned(), end }),
            Some((_, pem)) => return Ok(pem),
            _ if started.elapsed() < USUAL_APPROVAL => {}
            _ => api.health.raise(SUBJECT, while_pending, format!("the certificate request {name} {advice}")),
        }
    }
}

/// One file holds the key and the certificate, so that both are replaced at the same instant.
fn kubeconfig(cluster: &Cluster, certificate: &[u8], key: &KeyPair) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "default",
        "clusters": [{"name": "default", "cluster": cluster}],
        "contexts": [{"name": "default", "context": {"cluster": "default", "user": "default"}}],
        "users": [{"name": "default", "user": {
            "client-certificate-data": BASE64_STANDARD.encode(certificate),
            "client-key-data": BASE64_STANDARD.encode(key.serialize_pem()),
        }}],
        "extensions": [{"name": EXTENSION, "extension": {"version": 1}}],
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn renewal_comes_late_in_the_time_that_we_have_held_the_certificate() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let certificate = Certificate { user: "a".into(), not_before: at(700), not_after: at(1100) };
        for (user, now, expected) in [
            ("a", 1000, Step::Wait(RECHECK)),
            ("a", 1070, Step::Wait(Duration::from_secs(10))),
            ("a", 1080, Step::Renew),
            ("a", 1100, Step::Join),
            ("b", 1000, Step::Join),
        ] {
            assert_eq!(next_step(&certificate, user, at(1000), 0.8, at(now)), expected, "{user} at {now}");
        }
    }
}
