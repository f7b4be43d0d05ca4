//! kubeadm's token-based discovery, from the arguments of `kubeadm join`. The token is sent only to a server whose
//! certificate authority has been verified.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::config::{AuthInfo, Cluster};
use secrecy::ExposeSecret;
use serde_json::json;
use tokio::time::{sleep, timeout};

use super::cluster_info::{self, Authorities, CaHash, ClusterInfoError, Token};
use crate::api::auth::{Credentials, kubeconfig, server_url};
use crate::api::client::Api;
use crate::api::client::settings::{CLUSTER_SETTINGS, KUBEADM_CONFIG, SettingsSource, kubeadm_ranges};
use crate::api::error::{CredentialsError, Error};
use crate::base::retry::Backoff;
use crate::health::Health;

const REQUEST_DEADLINE: Duration = Duration::from_secs(15);
/// Marks a bootstrap kubeconfig that `join` wrote; its value holds the format's version.
const EXTENSION: &str = "kube-node-agent-join";
const BY_HAND: &str = "give the agent a bootstrap kubeconfig by hand, as the manual's page Other set-ups shows";

/// The endpoint, token and CA hashes of a `kubeadm join` command.
pub struct JoinConfig {
    server: String,
    token: Token,
    hashes: Vec<CaHash>,
}

#[derive(Debug, thiserror::Error)]
pub enum JoinError {
    #[error(transparent)]
    ClusterInfo(#[from] ClusterInfoError),
    #[error("cannot reach the API server at {server}: {cause}; check the address, and the network path from this host")]
    Unreachable { server: String, cause: String },
    #[error(
        "the server shows the right certificate authority, but a connection that relies on it fails: {0}. Use a name \
         or address that is in the API server's certificate, and check this host's clock"
    )]
    Unverified(String),
    #[error(
        "the cluster does not show kube-public/cluster-info to anonymous users, as one made by kubeadm does; {BY_HAND}"
    )]
    NotPublic,
    #[error(
        "the cluster rejects the token {0}, which has expired or may not authenticate; make a new one with `kubeadm \
         token create --print-join-command`"
    )]
    Rejected(String),
    #[error("{0}")]
    Busy(Error),
    #[error("could not join within {} s (--timeout): {last}", deadline.as_secs())]
    OutOfTime { deadline: Duration, last: Box<JoinError> },
    #[error("{0}")]
    Other(String),
}

impl JoinError {
    /// Why to try again, if the error may be temporary. A server that is starting has not loaded its roles and tokens,
    /// and kube-controller-manager signs cluster-info for a token some time after the token is made.
    fn retry_reason(&self) -> Option<String> {
        match self {
            JoinError::ClusterInfo(ClusterInfoError::Unsigned(id)) => {
                Some(format!("the cluster has no signature for the token {id}"))
            }
            JoinError::Rejected(id) => Some(format!("the cluster rejects the token {id}")),
            JoinError::NotPublic => Some("the cluster does not show kube-public/cluster-info".to_owned()),
            JoinError::Unreachable { .. } | JoinError::Unverified(_) | JoinError::Busy(_) => Some(self.to_string()),
            JoinError::ClusterInfo(_) | JoinError::OutOfTime { .. } | JoinError::Other(_) => None,
        }
    }
}

impl From<Error> for JoinError {
    fn from(error: Error) -> JoinError {
        match error {
            Error::Unreachable { server, cause } => JoinError::Unreachable { server, cause },
            Error::Unanswered { .. }
            | Error::Unavailable { .. }
            | Error::Refused { code: 500.., .. }
            | Error::Interrupted => JoinError::Busy(error),
            other => JoinError::Other(other.to_string()),
        }
    }
}

/// What discovery yields.
pub struct Discovered {
    /// Holds the token.
    pub bootstrap_kubeconfig: Vec<u8>,
    /// kubeadm's, by the keys of our settings. Empty if the token may not read them.
    pub ranges: BTreeMap<String, String>,
    /// The text of the cluster's settings, if the token may read any.
    pub settings: Option<String>,
}

impl JoinConfig {
    pub fn new(endpoint: &str, token: &str, hashes: Vec<CaHash>) -> Result<JoinConfig, String> {
        let url = format!("https://{}", endpoint.trim().trim_start_matches("https://"));
        let url = server_url::parse(&url, true).ok().filter(|url| url.path() == "/");
        let url = url.ok_or("the API server must be given as HOST:PORT, with an IPv6 address in brackets")?;
        Ok(JoinConfig { server: server_url::text(&url), token: token.parse()?, hashes })
    }

    /// Retries for up to `deadline`, and passes each distinct reason for a retry to `say`.
    pub async fn discover(&self, deadline: Duration, say: impl Fn(&str)) -> Result<Discovered, JoinError> {
        let mut last = JoinError::Unreachable { server: self.server.clone(), cause: "no answer".to_owned() };
        let trying = async {
            let mut backoff = Backoff::new(Duration::from_millis(500), Duration::from_secs(4));
            let mut said = BTreeSet::new();
            loop {
                let failure = match self.try_once().await {
                    Ok(discovered) => return Ok(discovered),
                    Err(failure) => failure,
                };
                let Some(reason) = failure.retry_reason() else { return Err(failure) };
                last = failure;
                if said.insert(reason.clone()) {
                    say(&format!("not yet: {reason}"));
                }
                sleep(backoff.delay()).await;
            }
        };
        timeout(deadline, trying).await.unwrap_or_else(|_| Err(JoinError::OutOfTime { deadline, last: Box::new(last) }))
    }

    async fn try_once(&self) -> Result<Discovered, JoinError> {
        let unverified = Cluster { insecure_skip_tls_verify: Some(true), ..self.cluster(None) };
        let claimed = self.read_cluster_info(&anonymous_client(unverified)?).await?;

        // Anyone who knows the token can forge the signature, so read it again over TLS with the pinned authority.
        let verified = anonymous_client(self.cluster(Some(&claimed.pinned)))?;
        let proven = self.read_cluster_info(&verified).await.map_err(|failure| match failure {
            JoinError::Unreachable { cause, .. } => JoinError::Unverified(cause),
            other => other,
        })?;

        let user = AuthInfo { token: Some(self.token.whole()), ..AuthInfo::default() };
        let credentials = Credentials::of(self.cluster(Some(&proven.all)), user).map_err(JoinError::Other)?;
        let bootstrap_kubeconfig = self.kubeconfig(&credentials);
        let api = Api::with_credentials(credentials, Rc::new(Health::silent()));
        let ranges = self.read_text(&api, KUBEADM_CONFIG).await?.as_deref().map(kubeadm_ranges).transpose();
        let ranges = ranges.inspect_err(|why| tracing::warn!("{why}")).unwrap_or_default().unwrap_or_default();
        Ok(Discovered { bootstrap_kubeconfig, ranges, settings: self.read_text(&api, CLUSTER_SETTINGS).await? })
    }

    fn cluster(&self, authorities: Option<&str>) -> Cluster {
        Cluster {
            server: Some(self.server.clone()),
            certificate_authority_data: authorities.map(|pem| BASE64_STANDARD.encode(pem)),
            ..Cluster::default()
        }
    }

    async fn read_cluster_info(&self, api: &Api) -> Result<Authorities, JoinError> {
        let data = match config_map(api, "kube-public", "cluster-info").await {
            Ok(None) | Err(Error::Credentials(CredentialsError::Rejected { .. })) => return Err(JoinError::NotPublic),
            outcome => outcome?.unwrap_or_default(),
        };
        Ok(cluster_info::check(&data, &self.token, &self.hashes)?)
    }

    /// This request also proves that the server accepts the token.
    async fn read_text(&self, api: &Api, source: SettingsSource) -> Result<Option<String>, JoinError> {
        match config_map(api, "kube-system", source.name).await {
            Err(Error::Credentials(CredentialsError::Rejected { .. })) => {
                Err(JoinError::Rejected(self.token.id.clone()))
            }
            outcome => Ok(outcome?.and_then(|mut data| data.remove(source.key))),
        }
    }

    /// It names the proxy that this process took, since the service does not inherit a shell's variables.
    fn kubeconfig(&self, credentials: &Credentials) -> Vec<u8> {
        let proxy_url = credentials.config.proxy_url.as_ref().map(ToString::to_string);
        let cluster = Cluster { proxy_url, ..credentials.cluster.clone() };
        let kubeconfig =
            kubeconfig::document(&cluster, json!({"token": self.token.whole().expose_secret()}), EXTENSION);
        format!("{kubeconfig:#}\n").into_bytes()
    }
}

/// Blocks.
pub fn is_written_by_join(bootstrap_kubeconfig: &Path) -> bool {
    kubeconfig::read(bootstrap_kubeconfig).is_ok_and(|found| kubeconfig::has_extension(&found, EXTENSION))
}

fn anonymous_client(cluster: Cluster) -> Result<Api, JoinError> {
    let credentials = Credentials::of(cluster, AuthInfo::default()).map_err(JoinError::Other)?;
    Ok(Api::with_credentials(credentials, Rc::new(Health::silent())))
}

/// `None` if there is none, or if it may not be read.
async fn config_map(api: &Api, namespace: &str, name: &str) -> Result<Option<BTreeMap<String, String>>, Error> {
    match api.get_in::<ConfigMap>(namespace, name, REQUEST_DEADLINE).await {
        Err(Error::Refused { code: 403, .. }) => Ok(None),
        outcome => Ok(outcome?.map(|found| found.data.unwrap_or_default())),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_endpoint_is_always_reached_by_tls() {
        for (endpoint, expected) in [
            ("192.0.2.2:6443", Some("https://192.0.2.2:6443")),
            ("https://api.example:6443/", Some("https://api.example:6443")),
            ("[2001:DB8::2]:6443", Some("https://[2001:DB8::2]:6443")),
            ("http://192.0.2.2:6443", None),
            ("2001:db8::2:6443", None),
            ("api.example:6443/path", None),
            ("", None),
        ] {
            let server = JoinConfig::new(endpoint, "abcdef.0123456789abcdef", Vec::new()).ok().map(|it| it.server);
            assert_eq!(server.as_deref(), expected, "{endpoint}");
        }
    }
}
