//! The state that all requests share: the connection, its renewal, and the signals that make tasks start over.

use std::cell::{Cell, RefCell};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Duration;

use jiff::Timestamp;
use kube::Client;
use kube::config::Cluster;
use tokio::sync::{Mutex, Notify};

use super::connection::Connection;
use super::credentials::Certificate;
use super::error::{CredentialsError, Error};
use super::kubeconfig;
use super::reachability::Reachability;
use crate::base::retry::{Backoff, jittered};
use crate::health::{Health, Severity};

const SUBJECT: &str = "the API server";
pub const BOOTSTRAP_SUBJECT: &str = "the bootstrap token";
const CREDENTIALS_SUBJECT: &str = "the credentials";
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(8);

/// What a client's kubeconfig is.
#[derive(Clone, Copy, PartialEq)]
enum Role {
    /// The agent's own, which should exist.
    Provided,
    /// The agent's own, which a bootstrap token will obtain, so that its absence is no fault.
    Awaited,
    /// The bootstrap token's.
    Bootstrap,
}

pub struct Api {
    /// The path of the kubeconfig. Where several files make it up, all their paths, fit only for messages.
    pub(super) kubeconfig: PathBuf,
    files: Vec<PathBuf>,
    role: Role,
    pub(super) health: Rc<Health>,
    connection: RefCell<Connection>,
    renewing: Mutex<()>,
    pub(super) reachability: RefCell<Reachability>,
    pub(super) server_time: Cell<Option<Timestamp>>,
    /// Whatever is under way or waiting to retry should start over now.
    pub(super) reconnected: Notify,
    /// A request died, so open watches may be dead too.
    pub(super) connection_failed: Notify,
    loaded: Notify,
    /// Stands in for the client that the kubeconfig would give.
    #[cfg(test)]
    scripted: Option<Client>,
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
            health,
            connection: RefCell::default(),
            renewing: Mutex::default(),
            reachability: RefCell::default(),
            server_time: Cell::default(),
            reconnected: Notify::new(),
            connection_failed: Notify::new(),
            loaded: Notify::new(),
            #[cfg(test)]
            scripted: None,
        }
    }

    pub fn awaiting_kubeconfig(self, awaited: bool) -> Api {
        let role = if awaited { Role::Awaited } else { Role::Provided };
        Api { role, ..self }
    }

    pub(super) fn for_bootstrap(kubeconfig: &Path, health: Rc<Health>) -> Api {
        Api { role: Role::Bootstrap, ..Api::new(kubeconfig, health) }
    }

    #[cfg(test)]
    pub(super) fn scripted(client: Client, health: Rc<Health>) -> Api {
        Api { scripted: Some(client), ..Api::new(Path::new("scripted"), health) }
    }

    /// Drops every connection, for when their source address or their credentials are gone.
    pub fn reconnect(&self) {
        self.connection.borrow_mut().client = None;
        self.reconnected.notify_waiters();
    }

    /// What the server's clock showed at its last reply.
    pub fn server_time(&self) -> Option<Timestamp> {
        self.server_time.get()
    }

    /// Returns after the kubeconfig has next been read.
    pub async fn kubeconfig_loaded(&self) {
        self.loaded.notified().await;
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

    /// Ends early when there is a new way to the server.
    pub(super) async fn pause_for(&self, delay: Duration) {
        tokio::time::timeout(delay, self.reconnected.notified()).await.ok();
    }

    pub(super) fn certificate(&self) -> Option<Certificate> {
        self.connection.borrow().credentials.as_ref()?.certificate.clone()
    }

    pub(super) fn cluster(&self) -> Option<Cluster> {
        Some(self.connection.borrow().credentials.as_ref()?.cluster.clone())
    }

    /// A client for the credentials as they are on disk now, or else for the last good ones.
    pub(super) async fn client(&self) -> Result<Client, Error> {
        #[cfg(test)]
        if let Some(client) = &self.scripted {
            return Ok(client.clone());
        }
        let _one_at_a_time = self.renewing.lock().await;
        if !self.connection.borrow().is_current() {
            self.renew().await?;
        }
        Ok(self.connection.borrow().usable_client()?)
    }

    async fn renew(&self) -> Result<(), CredentialsError> {
        let old = self.connection.borrow().clone();
        let files = self.files.clone();
        let renewed = tokio::task::spawn_blocking(move || old.renewed(&files)).await;
        let renewed = renewed.map_err(|error| CredentialsError::Unusable(error.to_string()))?;
        self.report_renewal(&renewed);
        self.connection.replace(renewed);
        Ok(())
    }

    fn report_renewal(&self, renewed: &Connection) {
        let Some(credentials) = &renewed.credentials else { return };
        match &renewed.trouble {
            Some(trouble) => {
                let message = format!("{trouble}; keeping the previous credentials");
                self.health.raise(CREDENTIALS_SUBJECT, Severity::Warning, message);
            }
            None => self.health.clear(CREDENTIALS_SUBJECT),
        }
        if let Some(new) = &credentials.certificate
            && self.certificate().as_ref() != Some(new)
        {
            tracing::info!("using a certificate for {}, valid until {}", new.user, new.not_after);
        }
        if self.role != Role::Bootstrap {
            let expiry = credentials.certificate.as_ref().map(|certificate| certificate.not_after.as_second());
            self.health.metrics.certificate_expiry.set(expiry);
        }
        self.loaded.notify_waiters();
    }

    /// Keeps the connection pool and the health board in step with how a request ended.
    pub(super) fn note_outcome(&self, failure: Option<&Error>) {
        let subject = if self.role == Role::Bootstrap { BOOTSTRAP_SUBJECT } else { SUBJECT };
        match failure {
            None | Some(Error::Refused { .. } | Error::Garbled(_)) => self.health.clear(subject),
            Some(Error::Interrupted) => {}
            Some(error @ Error::Unavailable { .. }) => self.health.raise(subject, Severity::Fault, error),
            Some(error @ Error::Credentials(_)) if self.role == Role::Awaited && !self.kubeconfig.exists() => {
                self.health.raise(subject, Severity::Starting, error);
            }
            Some(error @ (Error::Credentials(_) | Error::Unreachable { .. })) => {
                self.health.raise(subject, Severity::Fault, error);
                self.connection.borrow_mut().client = None;
                self.connection_failed.notify_waiters();
            }
        }
        if let Some(kind) = failure.and_then(Error::metric) {
            self.health.metrics.count_api_error(kind);
        }
    }
}
