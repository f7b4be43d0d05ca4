//! The state that all requests share, and the signals that make tasks start over.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Duration;

use jiff::Timestamp;
use kube::config::Cluster;
use tokio::sync::futures::Notified;
use tokio::sync::{Mutex, Notify};
use tokio::time::Instant;

use super::connection::Connection;
use super::names::DnsCache;
use super::reachability::Reachability;
use crate::api::auth::{Certificate, Credentials, Issued, Plugin, kubeconfig};
use crate::api::error::{CredentialsError, Error};
use crate::base::digest::sha256_hex;
use crate::base::retry::{Backoff, jittered};
use crate::health::{Health, Severity};

const SUBJECT: &str = "the API server";
pub const BOOTSTRAP_SUBJECT: &str = "the bootstrap token";
pub(super) const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(8);

/// Whose kubeconfig a client reads.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Role {
    /// The agent's own, which should exist.
    Provided,
    /// The agent's own, which a bootstrap token will obtain, so that its absence is no fault.
    Awaited,
    /// The bootstrap token's.
    Bootstrap,
}

pub struct Api {
    /// The path of the kubeconfig. Where several files make it up, all their paths, fit only for messages.
    pub(in crate::api) kubeconfig: PathBuf,
    pub(super) files: Vec<PathBuf>,
    pub(super) role: Role,
    /// Whether to send a request again when the server asks for that. The service's loops retry by themselves.
    pub(super) obeys_retry_after: bool,
    pub(in crate::api) health: Rc<Health>,
    pub(super) connection: RefCell<Connection>,
    /// Its lock also lets one request at a time renew the connection.
    pub(super) plugin: Mutex<Plugin>,
    /// The plugin's credential, if the server has rejected it.
    pub(super) rejected: Cell<Option<Rc<Issued>>>,
    names: DnsCache,
    pub(in crate::api) reachability: RefCell<Reachability>,
    pub(super) server_time: Cell<Option<Timestamp>>,
    /// Tells requests that are under way, or waiting to retry, to start over now.
    pub(in crate::api) reconnected: Notify,
    /// A request died, so open watches may be dead too.
    pub(in crate::api) connection_failed: Notify,
    pub(super) loaded: Notify,
    /// Stands in for the client that the kubeconfig would give.
    #[cfg(test)]
    pub(super) scripted: Option<super::connection::ClientHandle>,
}

impl Api {
    pub fn new(kubeconfig: &Path, health: Rc<Health>) -> Api {
        Api::merging(vec![kubeconfig.to_owned()], health)
    }

    /// A client for a kubeconfig that is spread over several files.
    pub fn merging(files: Vec<PathBuf>, health: Rc<Health>) -> Api {
        Api {
            kubeconfig: kubeconfig::name(&files),
            files,
            role: Role::Provided,
            obeys_retry_after: true,
            health,
            connection: RefCell::default(),
            plugin: Mutex::default(),
            rejected: Cell::default(),
            names: DnsCache::default(),
            reachability: RefCell::default(),
            server_time: Cell::default(),
            reconnected: Notify::new(),
            connection_failed: Notify::new(),
            loaded: Notify::new(),
            #[cfg(test)]
            scripted: None,
        }
    }

    /// A client that reads no file.
    pub(in crate::api) fn with_credentials(credentials: Credentials, health: Rc<Health>) -> Api {
        let connection = Connection { credentials: Some(credentials), ..Connection::default() };
        Api { connection: connection.into(), ..Api::merging(Vec::new(), health) }
    }

    pub fn awaiting_kubeconfig(self, awaited: bool) -> Api {
        let role = if awaited { Role::Awaited } else { Role::Provided };
        Api { role, ..self }
    }

    pub fn obeying_retry_after(self, obeys_retry_after: bool) -> Api {
        Api { obeys_retry_after, ..self }
    }

    pub(in crate::api) fn for_bootstrap(&self, kubeconfig: &Path) -> Api {
        Api { role: Role::Bootstrap, names: self.names.clone(), ..Api::new(kubeconfig, self.health.clone()) }
    }

    #[cfg(test)]
    pub(in crate::api) fn scripted(client: kube::Client, health: Rc<Health>) -> Api {
        let handle = super::connection::ClientHandle { client, first_hop: "192.0.2.2".into(), issued: None };
        Api { scripted: Some(handle), obeys_retry_after: false, ..Api::new(Path::new("scripted"), health) }
    }

    pub fn names(&self) -> &DnsCache {
        &self.names
    }

    /// Drops every connection, for when their source address or their credentials are gone.
    pub fn reconnect(&self) {
        self.drop_connections();
        self.reconnected.notify_waiters();
    }

    /// Later requests get new connections. Those under way keep theirs.
    pub(in crate::api) fn drop_connections(&self) {
        self.connection.borrow_mut().handle = None;
    }

    /// What the server's clock showed at its last reply.
    pub fn server_time(&self) -> Option<Timestamp> {
        self.server_time.get()
    }

    /// Ends after the kubeconfig has next been read, counted from this call.
    pub fn kubeconfig_loaded(&self) -> Notified<'_> {
        self.loaded.notified()
    }

    /// Waits before the retry of a request that failed with `error`.
    pub async fn pause(&self, backoff: &mut Backoff, error: &Error) {
        let delay = match error {
            Error::Interrupted => return,
            Error::Unavailable { retry_after: Some(asked), .. } => {
                backoff.delay().max(jittered(LONGEST_RETRY_AFTER.min(*asked), 0.5))
            }
            _ => backoff.delay(),
        };
        self.pause_for(delay).await;
    }

    /// Ends early on [`Api::reconnect`].
    pub(in crate::api) async fn pause_for(&self, delay: Duration) {
        tokio::time::timeout(delay, self.reconnected.notified()).await.ok();
    }

    pub fn certificate(&self) -> Option<Certificate> {
        self.connection.borrow().credentials.as_ref()?.certificate.clone()
    }

    /// The SHA-256 of each certificate authority in the kubeconfig, which tell one cluster from another.
    pub fn authorities(&self) -> BTreeSet<String> {
        let connection = self.connection.borrow();
        let roots = connection.credentials.iter().flat_map(|it| it.config.root_cert.iter().flatten());
        roots.map(|root| sha256_hex(root)).collect()
    }

    pub(in crate::api) fn cluster(&self) -> Option<Cluster> {
        Some(self.connection.borrow().credentials.as_ref()?.cluster.clone())
    }

    /// Keeps the connection pool and the health board in step with how a request ended.
    pub(in crate::api) fn note_outcome(&self, failure: Option<&Error>) {
        let subject = if self.role == Role::Bootstrap { BOOTSTRAP_SUBJECT } else { SUBJECT };
        let has_yet_to_join = self.role == Role::Awaited && self.connection.borrow().stamps.lacks_first_file();
        match failure {
            None | Some(Error::Refused { .. } | Error::Garbled(_)) => self.health.clear(subject),
            Some(Error::Interrupted) => {}
            Some(error @ Error::Credentials(_)) if has_yet_to_join => {
                self.health.raise(subject, Severity::Starting, error);
                return;
            }
            Some(error) => self.health.raise(subject, Severity::Fault, error),
        }
        let Some(error) = failure else { return };
        if let Some(kind) = error.metric() {
            self.health.metrics.count_api_error(kind);
        }
        if error.is_server_fault() || matches!(error, Error::Credentials(CredentialsError::Rejected { .. })) {
            self.drop_connections();
            // A webhook may answer one object's writes with 500 for days, so only the first 500 restarts the watches.
            if error.is_general() || self.reachability.borrow_mut().note_server_error(Instant::now()) {
                self.connection_failed.notify_waiters();
            }
        }
    }
}
