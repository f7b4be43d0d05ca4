//! One request and its reply: the deadline of each step, and what a failure means.

use std::net::IpAddr;
use std::pin::pin;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use http::{Extensions, Request, Response, StatusCode, header};
use http_body_util::BodyExt;
use hyper_util::client::legacy::connect::{CaptureConnection, HttpInfo, capture_connection};
use jiff::Timestamp;
use jiff::fmt::rfc2822::DateTimeParser;
use kube::client::Body;
use tokio::time::{Instant, timeout};

use super::connection::ClientHandle;
use super::state::{Api, LONGEST_RETRY_AFTER};
use crate::api::auth::Credentials;
use crate::api::error::{CredentialsError, Error};
use crate::api::{cause, wire};
use crate::base::retry::Backoff;

/// For TCP, any proxy and TLS together.
const CONNECT_DEADLINE: Duration = Duration::from_secs(10);
/// The server itself gives up on a write after 34 s, so a slow webhook gets all the time that kubectl gives it.
pub const REPLY_DEADLINE: Duration = Duration::from_secs(35);
/// As in kubectl.
const MAX_RETRIES: u32 = 10;
/// Several times what etcd stores of one object.
pub const OBJECT_LIMIT: usize = 8 << 20;

/// How long a reply may take, and how large it may be.
#[derive(Clone, Copy)]
pub struct Limits {
    /// Counted from when there is a connection.
    pub deadline: Duration,
    pub bytes: usize,
}

/// Marks a request for which 403 is an expected answer, so that it is not counted as a failure.
#[derive(Clone)]
pub struct MayBeForbidden;

/// One try of a request.
struct Attempt {
    handle: ClientHandle,
    deadline: Duration,
    /// The address that it went to. Until it has a connection, the first that is tried.
    address: Option<IpAddr>,
}

impl Api {
    /// Waits until the kubeconfig can be used, and returns the subject of its certificate. Sends nothing.
    pub async fn certified_user(&self) -> Option<String> {
        let mut backoff = Backoff::for_api();
        while let Err(error) = self.reload_files().await.map_err(Error::from) {
            self.note_outcome(Some(&error));
            self.pause(&mut backoff, &error).await;
        }
        self.note_outcome(None);
        self.certificate().map(|certificate| certificate.user)
    }

    /// Sends a request, and appends the whole of a successful reply to `reply`.
    pub(in crate::api) async fn exchange(
        &self,
        request: Request<Vec<u8>>,
        limits: Limits,
        reply: &mut BytesMut,
    ) -> Result<(), Error> {
        self.perform(request, limits.deadline, async |body| self.read_into(body, reply, limits.bytes).await).await
    }

    /// Sends a request whose reply goes on for long. The deadline covers only its head.
    pub(in crate::api) async fn open_stream(&self, request: Request<Vec<u8>>) -> Result<Body, Error> {
        self.perform(request, REPLY_DEADLINE, async |body| Ok(body)).await
    }

    /// Gives `read` the body of a successful reply, and notes the outcome. A reconnection cuts it short.
    async fn perform<T>(
        &self,
        request: Request<Vec<u8>>,
        deadline: Duration,
        mut read: impl AsyncFnMut(Body) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let may_be_forbidden = request.extensions().get::<MayBeForbidden>().is_some();
        // Boxed, so that each caller's own future stays small.
        let work = Box::pin(async {
            let mut retries_left = if self.obeys_retry_after { MAX_RETRIES } else { 0 };
            loop {
                let mut attempt = self.prepare(deadline).await?;
                let outcome = self.send(request.clone(), &mut attempt, &mut read).await;
                self.note_attempt(&attempt, outcome.as_ref().err());
                match outcome {
                    Err(Error::Unavailable { retry_after: Some(asked), .. }) if retries_left > 0 => {
                        retries_left -= 1;
                        tokio::time::sleep(asked.min(LONGEST_RETRY_AFTER)).await;
                    }
                    outcome => return outcome,
                }
            }
        });
        let outcome = tokio::select! {
            outcome = work => outcome,
            () = self.reconnected.notified() => Err(Error::Interrupted),
        };
        self.health.note_progress();
        let outcome = outcome.map_err(|error| match error {
            Error::Unavailable { code: 403, .. } if may_be_forbidden => {
                Error::Refused { code: 403, message: String::new() }
            }
            other => other,
        });
        self.note_outcome(outcome.as_ref().err().filter(|error| !(may_be_forbidden && error.code() == Some(403))));
        outcome
    }

    /// The files, the plugin and the lookup each have a deadline of their own.
    async fn prepare(&self, deadline: Duration) -> Result<Attempt, Error> {
        let handle = self.handle().await?;
        self.health.note_progress();
        let mut addresses = self.names().known(&handle.first_hop).addresses;
        if addresses.is_empty() {
            addresses = self.names().resolve(&handle.first_hop).await.map_err(|why| self.unreachable(why))?;
        }
        Ok(Attempt { handle, deadline, address: addresses.first().copied() })
    }

    async fn send<T>(
        &self,
        request: Request<Vec<u8>>,
        attempt: &mut Attempt,
        read: &mut impl AsyncFnMut(Body) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let mut request = request.map(Body::from);
        let mut connection = capture_connection(&mut request);
        let client = attempt.handle.client.clone();
        let mut head = pin!(client.send(request));
        let connecting = async {
            tokio::select! {
                biased;
                early = &mut head => Some(early),
                _ = connection.wait_for_connection_metadata() => None,
            }
        };
        let early = timeout(CONNECT_DEADLINE, connecting).await.map_err(|_| {
            self.unreachable(format!("no answer in time: no connection in {} s", CONNECT_DEADLINE.as_secs()))
        })?;
        attempt.address = remote_address(&connection).or(attempt.address);

        let rest = async {
            let response = match early {
                Some(early) => early,
                None => head.await,
            };
            let response = response.map_err(|error| self.transport_error(&error))?;
            self.note_status(response.status());
            self.server_time.set(date(&response));
            if response.status().is_success() {
                read(response.into_body()).await
            } else {
                Err(self.refusal(response).await)
            }
        };
        timeout(attempt.deadline, rest).await.unwrap_or_else(|_| {
            self.reachability.borrow_mut().note_unreachable();
            Err(Error::Unanswered { server: self.server(), deadline: attempt.deadline })
        })
    }

    /// Reorders the server's addresses by the outcome, and marks a plugin's credential that was rejected.
    fn note_attempt(&self, attempt: &Attempt, failure: Option<&Error>) {
        if let Some(Error::Credentials(CredentialsError::Rejected { .. })) = failure {
            self.rejected.set(attempt.handle.issued.clone());
        }
        let Some(address) = attempt.address else { return };
        match failure {
            None => self.names().try_first(&attempt.handle.first_hop, address),
            Some(error) if error.is_server_fault() || matches!(error, Error::Credentials(_)) => {
                self.names().try_last(&attempt.handle.first_hop, address);
            }
            Some(_) => {}
        }
    }

    fn note_status(&self, status: StatusCode) {
        let mut reachability = self.reachability.borrow_mut();
        reachability.note_answer(Instant::now());
        if status == StatusCode::UNAUTHORIZED {
            reachability.note_rejected(Instant::now());
        } else {
            reachability.note_accepted();
        }
    }

    fn transport_error(&self, error: &kube::Error) -> Error {
        if cause::is_invalid_certificate(error) {
            self.reachability.borrow_mut().note_rejected(Instant::now());
        }
        self.unreachable(cause::describe(error))
    }

    fn server(&self) -> String {
        self.connection.borrow().credentials.as_ref().map(Credentials::destination).unwrap_or_default()
    }

    fn unreachable(&self, cause: String) -> Error {
        self.reachability.borrow_mut().note_unreachable();
        Error::Unreachable { server: self.server(), cause }
    }

    async fn refusal(&self, response: Response<Body>) -> Error {
        let code = response.status().as_u16();
        let retry_after = retry_after(&response);
        let may_be_starting = self.reachability.borrow().may_be_starting(Instant::now());
        let mut body = BytesMut::new();
        self.read_into(response.into_body(), &mut body, OBJECT_LIMIT).await.ok();
        match code {
            401 => CredentialsError::Rejected { kubeconfig: self.kubeconfig.clone() }.into(),
            403 if may_be_starting => Error::Unavailable { code, retry_after: None },
            300..=399 => {
                self.unreachable(format!("it redirects (status {code}), so give the final address as the server"))
            }
            429 | 502..=504 => Error::Unavailable { code, retry_after },
            _ => match wire::status_message(body.freeze()) {
                Some(message) => Error::Refused { code, message },
                // A 404 with no Status object must not be taken to mean that our Node is gone.
                None => self.unreachable(format!(
                    "the reply (status {code}) is not from Kubernetes, but perhaps a load balancer"
                )),
            },
        }
    }

    pub(in crate::api) async fn next_chunk(&self, body: &mut Body) -> Result<Option<Bytes>, Error> {
        match body.frame().await {
            None => Ok(None),
            Some(Ok(frame)) => Ok(Some(frame.into_data().unwrap_or_default())),
            Some(Err(error)) => Err(self.unreachable(cause::describe(&error))),
        }
    }

    async fn read_into(&self, mut body: Body, buffer: &mut BytesMut, limit: usize) -> Result<(), Error> {
        while let Some(chunk) = self.next_chunk(&mut body).await? {
            if buffer.len() + chunk.len() > limit {
                return Err(Error::garbled(format!("it is larger than the limit of {} MiB", limit >> 20)));
            }
            buffer.extend_from_slice(&chunk);
        }
        Ok(())
    }
}

fn remote_address(connection: &CaptureConnection) -> Option<IpAddr> {
    let mut extras = Extensions::new();
    connection.connection_metadata().as_ref()?.get_extras(&mut extras);
    Some(extras.get::<HttpInfo>()?.remote_addr().ip().to_canonical())
}

fn date(response: &Response<Body>) -> Option<Timestamp> {
    DateTimeParser::new().parse_timestamp(response.headers().get(header::DATE)?).ok()
}

fn retry_after(response: &Response<Body>) -> Option<Duration> {
    let seconds = response.headers().get(header::RETRY_AFTER)?.to_str().ok()?.parse().ok()?;
    Some(Duration::from_secs(seconds))
}
