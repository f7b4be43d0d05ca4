//! What the API server says of us. Reviews and dry runs are answered, never stored.

use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use futures_util::future::try_join_all;
use k8s_openapi::api::authentication::v1::SelfSubjectReview;
use k8s_openapi::api::authorization::v1::SelfSubjectAccessReview;
use k8s_openapi::api::core::v1::Node;
use serde_json::json;

use super::finding::Observed;
use super::rights::{CredentialSource, Right, needed};
use crate::api::{self, Api, Certificate, Credentials, CredentialsError};
use crate::config::{Config, Mode};
use crate::faults::{DryRuns, try_forbidden_writes};
use crate::health::Health;
use crate::node::UniqueFields;
use crate::peers::Peer;

const LIST_DEADLINE: Duration = Duration::from_secs(60);

/// The credentials that the service would use now, and how the server took them.
pub struct Login {
    pub kubeconfig: PathBuf,
    /// Whether that is the bootstrap kubeconfig, as the host has yet to join.
    pub joining: bool,
    pub file: Result<LoginFile, CredentialsError>,
    /// Our user name, if the server or the certificate tells it.
    pub answer: Result<Option<String>, api::Error>,
}

pub struct LoginFile {
    pub server: String,
    /// The server and any proxy, in words.
    pub destination: String,
    pub certificate: Option<Certificate>,
    pub obtained_by_us: bool,
}

pub struct Cluster {
    pub denied: Observed<Vec<Right>>,
    /// Only for an identity of the agent's own.
    pub dry_runs: Option<DryRuns>,
    pub node: Observed<Option<Node>>,
    /// Absent where the Nodes were not listed.
    pub peers: Option<Observed<Vec<Peer>>>,
    pub holders: Vec<UniqueFields>,
}

impl Login {
    pub async fn attempt(config: &Config) -> (Login, Api) {
        let has_yet_to_join = matches!(config.kubeconfig.try_exists(), Ok(false));
        let bootstrap = if has_yet_to_join { config.bootstrap_kubeconfig.as_ref() } else { None };
        let kubeconfig = bootstrap.unwrap_or(&config.kubeconfig).clone();
        let api = Api::new(&kubeconfig, Rc::new(Health::silent()));
        let file = Credentials::read(&kubeconfig).map(|read| LoginFile {
            destination: read.destination(),
            server: read.cluster.server.unwrap_or_default(),
            certificate: read.certificate,
            obtained_by_us: read.obtained_by_us,
        });
        let question = json!({"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"});
        let answer = match api.create::<SelfSubjectReview>(&question).await {
            Ok(review) => Ok(review.status.and_then(|status| status.user_info?.username)),
            // Kubernetes before 1.28 has no such review.
            Err(error) if error.code() == Some(404) => {
                Ok(file.as_ref().ok().and_then(|file| Some(file.certificate.as_ref()?.user.clone())))
            }
            Err(error) => Err(error),
        };
        (Login { kubeconfig, joining: bootstrap.is_some(), file, answer }, api)
    }

    pub fn user(&self) -> Option<&str> {
        self.answer.as_ref().ok()?.as_deref()
    }

    fn has_logged_in(&self) -> Observed<()> {
        self.answer.as_ref().map(drop).map_err(|_| "needs the API server and working credentials".to_owned())
    }

    fn has_joined(&self) -> Observed<()> {
        self.has_logged_in()?;
        if self.joining { Err("this host has yet to join".to_owned()) } else { Ok(()) }
    }

    pub fn credential_source(&self) -> CredentialSource {
        if self.joining {
            CredentialSource::Joining
        } else if self.obtained_by_us() {
            CredentialSource::Joined
        } else {
            CredentialSource::Supplied
        }
    }

    pub fn obtained_by_us(&self) -> bool {
        self.file.as_ref().is_ok_and(|file| file.obtained_by_us)
    }
}

impl Cluster {
    /// After a failed login nothing more is sent, so a server that is down costs one deadline.
    pub async fn ask(api: &Api, config: &Config, login: &Login, name: &Observed<String>) -> Cluster {
        let denied = async {
            login.has_logged_in()?;
            let name = if config.is(Mode::RoutesOnly) { "" } else { name.as_ref()? };
            let reviews = needed(config, name, login.credential_source()).into_iter().map(|right| denial(api, right));
            let denials = try_join_all(reviews).await.map_err(|error| format!("cannot review access: {error}"))?;
            Ok(denials.into_iter().flatten().collect())
        };
        let node = async {
            login.has_joined()?;
            api.get(name.as_ref()?).await.map_err(|error| format!("cannot read the Node: {error}"))
        };
        let dry_runs = async { try_forbidden_writes(api, login.user()?).await };
        let (denied, dry_runs, node) = tokio::join!(denied, dry_runs, node);
        Cluster { denied, dry_runs, node, peers: None, holders: Vec::new() }
    }

    /// This is costly in a large cluster.
    pub async fn list_nodes(&mut self, api: &Api, login: &Login) {
        let listed = async {
            login.has_joined()?;
            let listing =
                api::list(api, api::Selection::Nodes, |node| (Peer::from_node(node), UniqueFields::from_node(node)));
            let listed = tokio::time::timeout(LIST_DEADLINE, listing).await;
            let listed = listed.map_err(|_| "cannot list Nodes: no answer in time")?;
            listed.map(|(nodes, _)| nodes).map_err(|error| format!("cannot list Nodes: {error}"))
        };
        self.peers = Some(listed.await.map(|nodes| {
            let (peers, holders) = nodes.into_iter().unzip();
            self.holders = holders;
            peers
        }));
    }
}

async fn denial(api: &Api, right: Right) -> Result<Option<Right>, api::Error> {
    let spec = json!({"resourceAttributes": right});
    let question = json!({"apiVersion": "authorization.k8s.io/v1", "kind": "SelfSubjectAccessReview", "spec": spec});
    let review: SelfSubjectAccessReview = api.create(&question).await?;
    Ok(review.status.is_none_or(|status| !status.allowed).then_some(right))
}
