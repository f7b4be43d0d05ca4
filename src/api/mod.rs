//! The only place that talks to the API server. Every request has a deadline, and none is retried here:
//! callers set the pace.

pub mod bootstrap;
mod connection;
mod credentials;
mod error;
mod objects;
mod watch;
pub mod wire;

use std::cell::{Cell, RefCell};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use http::{Request, Response, StatusCode, header};
use http_body_util::BodyExt;
use kube::Client;
use kube::client::Body;
use tokio::sync::{Mutex, Notify};
use tokio::time::Instant;

pub use credentials::{Certificate, Credentials, server_addresses};
pub use error::Error;
pub use watch::{NodeEvent, PEERS_REMEDY, follow, list};

use crate::base::retry::{Backoff, jittered};
use crate::base::text::root_cause;
use crate::health::{Health, Severity};
use connection::Connection;

const SUBJECT: &str = "the API server";
/// Leaves room for several tries within a Lease's 40 seconds.
const DEADLINE: Duration = Duration::from_secs(5);
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(8);
/// A server that is starting refuses everything until it has loaded its RBAC rules.
const STARTING: Duration = Duration::from_secs(5);
const REPLY_LIMIT: usize = 256 << 20;

pub struct Api {
    kubeconfig: PathBuf,
    subject: &'static str,
    /// Whether the kubeconfig is yet to be obtained, so that its absence is no fault.
    awaited: bool,
    health: Rc<Health>,
    connection: RefCell<Connection>,
    renewing: Mutex<()>,
    was_unreachable: Cell<bool>,
    answering_again_since: Cell<Option<Instant>>,
    /// Since when the server has refused our credentials, or we its certificate.
    rejected_since: Cell<Option<Instant>>,
    /// Whatever is under way or waiting to retry should start over now.
    restarted: Notify,
    /// A request died, so open watches may be dead too.
    suspected: Notify,
    loaded: Notify,
}

impl Api {
    pub fn new(kubeconfig: &Path, health: Rc<Health>) -> Api {
        Api {
            kubeconfig: kubeconfig.to_owned(),
            subject: SUBJECT,
            awaited: false,
            health,
            connection: RefCell::default(),
            renewing: Mutex::default(),
            was_unreachable: Cell::default(),
            answering_again_since: Cell::default(),
            rejected_since: Cell::default(),
            restarted: Notify::new(),
            suspected: Notify::new(),
            loaded: Notify::new(),
        }
    }

    pub fn awaiting_kubeconfig(self, awaited: bool) -> Api {
        Api { awaited, ..self }
    }

    /// Drops every connection, for when their source address or their credentials are gone.
    pub fn reconnect(&self) {
        self.connection.borrow_mut().client = None;
        self.restarted.notify_waiters();
    }

    /// Returns after the kubeconfig has next been read.
    pub async fn kubeconfig_loaded(&self) {
        self.loaded.notified().await;
    }

    /// Waits until the kubeconfig can be used, and returns the subject of its certificate. Sends nothing.
    pub async fn certified_user(&self) -> Option<String> {
        let mut backoff = Backoff::for_api();
        while let Err(error) = self.guarded(DEADLINE, self.client()).await {
            self.pause(&mut backoff, &error).await;
        }
        Some(self.connection.borrow().credentials.as_ref()?.certificate.as_ref()?.user.clone())
    }

    /// Waits before a retry, but no longer than until there is a new way to the server.
    pub async fn pause(&self, backoff: &mut Backoff, error: &Error) {
        let delay = match error {
            Error::Interrupted => return,
            Error::Unavailable { retry_after: Some(asked), .. } => {
                backoff.delay().max(jittered(LONGEST_RETRY_AFTER.min(*asked), 0.5))
            }
            _ => backoff.delay(),
        };
        tokio::time::timeout(delay, self.restarted.notified()).await.ok();
    }

    async fn client(&self) -> Result<Client, Error> {
        let _one_at_a_time = self.renewing.lock().await;
        if !self.connection.borrow().is_current() {
            let (old, path) = (self.connection.borrow().clone(), self.kubeconfig.clone());
            let known = old.credentials.as_ref().and_then(|credentials| credentials.certificate.clone());
            let renewed = tokio::task::spawn_blocking(move || old.renewed(&path)).await;
            let renewed = renewed.map_err(|error| Error::Credentials(error.to_string()))?;
            if let Some(credentials) = &renewed.credentials {
                let stale =
                    renewed.trouble.as_ref().map(|trouble| format!("{trouble}; keeping the previous credentials"));
                self.health.track("the credentials", Severity::Warning, stale.map_or(Ok(()), Err));
                if let Some(new) = credentials.certificate.as_ref().filter(|new| known.as_ref() != Some(new)) {
                    tracing::info!("using a certificate for {}, valid until {}", new.user, new.not_after);
                }
                // The client for a bootstrap token shares the board, but has no say in this.
                if self.subject == SUBJECT {
                    let expiry = credentials.certificate.as_ref().map(|certificate| certificate.not_after.as_second());
                    self.health.metrics.certificate_expiry.set(expiry);
                }
                self.loaded.notify_waiters();
            }
            self.connection.replace(renewed);
        }
        let connection = self.connection.borrow();
        connection.client.clone().ok_or_else(|| Error::Credentials(connection.trouble.clone().unwrap_or_default()))
    }

    /// Bounds `work` by a deadline, and keeps the connection pool and the health board in step with its outcome.
    async fn guarded<T>(&self, deadline: Duration, work: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
        let outcome = tokio::select! {
            outcome = tokio::time::timeout(deadline, work) => outcome.unwrap_or_else(|_| Err(self.unreachable("no answer in time"))),
            () = self.restarted.notified() => Err(Error::Interrupted),
        };
        match &outcome {
            Err(Error::Interrupted) => {}
            Err(error @ Error::Credentials(_)) if self.awaited && !self.kubeconfig.exists() => {
                self.health.raise(self.subject, Severity::Starting, error);
            }
            Err(error) if error.is_general() => {
                self.health.raise(self.subject, Severity::Fault, error);
                if !matches!(error, Error::Unavailable { .. }) {
                    self.connection.borrow_mut().client = None;
                    self.suspected.notify_waiters();
                }
            }
            _ => self.health.clear(self.subject),
        }
        if let Some(kind) = outcome.as_ref().err().and_then(Error::metric) {
            self.health.metrics.count_api_error(kind);
        }
        outcome
    }

    fn unreachable(&self, cause: &str) -> Error {
        self.was_unreachable.set(true);
        // rustls words a plain hang-up at length, with a link.
        let cause = if cause.contains("close_notify") { "the connection was closed" } else { cause };
        let connection = self.connection.borrow();
        let server = connection.credentials.as_ref().and_then(|credentials| credentials.cluster.server.clone());
        Error::Unreachable { server: server.unwrap_or_default(), cause: cause.to_owned() }
    }

    /// Sends a request and returns the body of a successful reply.
    async fn open(&self, request: Request<Vec<u8>>) -> Result<Body, Error> {
        let sent = self.client().await?.send(request.map(Body::from)).await;
        let response = sent.map_err(|error| self.unsent(&error))?;
        self.note_rejection(response.status() == StatusCode::UNAUTHORIZED);
        if self.was_unreachable.take() {
            self.answering_again_since.set(Some(Instant::now()));
        }
        if response.status().is_success() { Ok(response.into_body()) } else { Err(self.refusal(response).await) }
    }

    fn unsent(&self, error: &kube::Error) -> Error {
        if let Some(why) = connection::plugin_failure(error) {
            return Error::Credentials(format!(
                "the credentials in {} cannot be used: {why}",
                self.kubeconfig.display()
            ));
        }
        let cause = root_cause(error);
        if cause.starts_with("invalid peer certificate") {
            self.note_rejection(true);
        }
        self.unreachable(&cause)
    }

    fn note_rejection(&self, rejected: bool) {
        self.rejected_since.update(|since| rejected.then(|| since.unwrap_or_else(Instant::now)));
    }

    async fn refusal(&self, response: Response<Body>) -> Error {
        let code = response.status().as_u16();
        let seconds = response.headers().get(header::RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
        let mut body = BytesMut::new();
        self.read_into(response.into_body(), &mut body).await.ok();
        match code {
            401 => Error::Credentials(format!(
                "the API server rejects the credentials in {} (status 401); they may have expired, so replace them",
                self.kubeconfig.display()
            )),
            403 if self.answering_again_since.get().is_some_and(|since| since.elapsed() < STARTING) => {
                Error::Unavailable { code, retry_after: None }
            }
            429 | 502..=504 => Error::Unavailable { code, retry_after: seconds.map(Duration::from_secs) },
            // With no Status, the reply is a load balancer's, and its 404 says nothing of our Node.
            _ => match wire::status_message(body.freeze()) {
                Some(message) => Error::Refused { code, message },
                None => self.unreachable(&format!("something else answered, with status {code}")),
            },
        }
    }

    async fn next_chunk(&self, body: &mut Body) -> Result<Option<Bytes>, Error> {
        let frame = body.frame().await.transpose().map_err(|error| self.unreachable(&root_cause(&error)))?;
        Ok(frame.map(|frame| frame.into_data().unwrap_or_default()))
    }

    async fn read_into(&self, mut body: Body, buffer: &mut BytesMut) -> Result<(), Error> {
        while let Some(chunk) = self.next_chunk(&mut body).await? {
            if buffer.len() + chunk.len() > REPLY_LIMIT {
                return Err(Error::garbled("it is larger than the limit of 256 MiB"));
            }
            buffer.extend_from_slice(&chunk);
        }
        Ok(())
    }
}
