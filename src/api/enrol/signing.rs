//! Obtains one certificate: a key, a signing request, the wait for its approval, and the kubeconfig that holds both.

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use k8s_openapi::api::certificates::v1::CertificateSigningRequest;
use kube::config::Cluster;
use rcgen::{CertificateParams, DistinguishedName, DnType, KeyPair};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use crate::api::auth::{Certificate, EXTENSION, kubeconfig};
use crate::api::client::Api;
use crate::api::error::Error;
use crate::base::retry::Backoff;
use crate::base::store;
use crate::base::text::excerpt;
use crate::health::Severity;

pub const SUBJECT: &str = "the certificate";
const USUAL_APPROVAL: Duration = Duration::from_secs(3);

#[derive(Debug, thiserror::Error)]
pub enum SigningError {
    #[error("cannot request a certificate: {}", advise(.0))]
    Api(#[from] Error),
    #[error("cannot make a key: {0}")]
    Key(#[from] rcgen::Error),
    #[error(
        "the certificate request {name} was not granted: {why}; ask the cluster's administrator why. \
         A new request follows within five minutes, or on a restart"
    )]
    Denied { name: String, why: String },
    #[error(
        "the certificate from request {name} ended at {end}, before it arrived; check this host's clock and the \
         control plane's. A new request follows within five minutes, or on a restart"
    )]
    Expired { name: String, end: Timestamp },
    #[error("the certificate request {0} was deleted before it was signed; making another")]
    Gone(String),
    #[error("the certificate in {0} has expired or is for another Node; give --bootstrap-kubeconfig a new token")]
    NoToken(String),
}

fn advise(error: &Error) -> String {
    match error.code() {
        Some(404) => format!("{error}; Kubernetes lacks that API before 1.19, so upgrade the cluster"),
        _ => error.advise("bootstrap.yaml grants the right"),
    }
}

/// Asks through `requester` for a certificate, and makes `api` use it.
pub async fn obtain(requester: &Api, api: &Api, user: &str, while_pending: Severity) -> Result<(), SigningError> {
    let key = KeyPair::generate()?;
    let request: CertificateSigningRequest = requester.create(&signing_request(&key, user)?).await?;
    let cluster = requester.cluster().unwrap_or_default();
    let name = request.metadata.name.unwrap_or_default();
    let certificate = issued(requester, &name, while_pending).await?;
    let contents = kubeconfig_with(&cluster, &certificate, &key).to_string().into_bytes();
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
            // The key enciphers nothing, but an old controller approves no request without that usage.
            "usages": ["digital signature", "key encipherment", "client auth"],
        },
    }))
}

async fn issued(api: &Api, name: &str, while_pending: Severity) -> Result<Vec<u8>, SigningError> {
    let started = Instant::now();
    let mut backoff = Backoff::for_api();
    loop {
        sleep(backoff.delay()).await;
        let status = match api.get::<CertificateSigningRequest>(name).await {
            Ok(request) => request.ok_or_else(|| SigningError::Gone(name.to_owned()))?.status.unwrap_or_default(),
            Err(
                Error::Unreachable { .. } | Error::Unanswered { .. } | Error::Unavailable { .. } | Error::Interrupted,
            ) => continue,
            Err(error) => return Err(error.into()),
        };
        let condition = |kind: &str| status.conditions.iter().flatten().find(|c| c.type_ == kind && c.status == "True");
        if let Some(refusal) = condition("Denied").or(condition("Failed")) {
            let why = refusal.message.as_deref().or(refusal.reason.as_deref()).unwrap_or_default();
            let why = format!("{}, {}", refusal.type_, excerpt(why));
            return Err(SigningError::Denied { name: name.to_owned(), why });
        }
        let advice = match condition("Approved") {
            Some(_) => "is approved but not signed; check kube-controller-manager's cluster signing flags".to_owned(),
            None => format!("is pending; run `kubectl certificate approve {name}`, or apply bootstrap.yaml"),
        };
        if let Some(pem) = status.certificate
            && let Some(certificate) = Certificate::parse(&pem.0)
        {
            if certificate.not_after <= Timestamp::now() {
                return Err(SigningError::Expired { name: name.to_owned(), end: certificate.not_after });
            }
            return Ok(pem.0);
        }
        if started.elapsed() >= USUAL_APPROVAL {
            api.health.raise(SUBJECT, while_pending, format!("the certificate request {name} {advice}"));
        }
    }
}

/// One file holds the key and the certificate, so that both are replaced at the same instant.
fn kubeconfig_with(cluster: &Cluster, certificate: &[u8], key: &KeyPair) -> Value {
    let (certificate, key) = (BASE64_STANDARD.encode(certificate), BASE64_STANDARD.encode(key.serialize_pem()));
    kubeconfig::document(cluster, json!({"client-certificate-data": certificate, "client-key-data": key}), EXTENSION)
}
