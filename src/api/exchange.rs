//! One request and its reply: the deadline, the sending, and what a failure means.

use std::time::Duration;

use bytes::{Bytes, BytesMut};
use http::{Request, Response, StatusCode, header};
use http_body_util::BodyExt;
use jiff::Timestamp;
use jiff::fmt::rfc2822::DateTimeParser;
use kube::client::Body;
use tokio::time::{Instant, timeout};

use super::client::Api;
use super::error::{CredentialsError, Error};
use super::{cause, wire};
use crate::base::retry::Backoff;

/// Leaves room for several tries within a Lease's 40 seconds.
pub const DEADLINE: Duration = Duration::from_secs(5);
const REPLY_LIMIT: usize = 256 << 20;

impl Api {
    /// Waits until the kubeconfig can be used, and returns the subject of its certificate. Sends nothing.
    pub async fn certified_user(&self) -> Option<String> {
        let mut backoff = Backoff::for_api();
        while let Err(error) = self.within(DEADLINE, self.client()).await {
            self.pause(&mut backoff, &error).await;
        }
        self.certificate().map(|certificate| certificate.user)
    }

    /// Sends a request, and appends the whole of a successful reply to `reply`.
    pub(super) async fn exchange(
        &self,
        request: Request<Vec<u8>>,
        deadline: Duration,
        reply: &mut BytesMut,
    ) -> Result<(), Error> {
        // Boxed, so that each caller's own future stays small.
        let work = Box::pin(async {
            let body = self.send(request).await?;
            self.read_into(body, reply).await
        });
        self.within(deadline, work).await
    }

    /// Sends a request whose reply goes on for long. The deadline covers only its head.
    pub(super) async fn open_stream(&self, request: Request<Vec<u8>>) -> Result<Body, Error> {
        self.within(DEADLINE, self.send(request)).await
    }

    /// Bounds `work` by a deadline and by the next reconnection, and notes its outcome.
    async fn within<T>(&self, deadline: Duration, work: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
        let outcome = tokio::select! {
            finished = timeout(deadline, work) => match finished {
                Ok(outcome) => outcome,
                Err(_) => Err(self.unreachable("no answer in time".to_owned())),
            },
            () = self.reconnected.notified() => Err(Error::Interrupted),
        };
        self.note_outcome(outcome.as_ref().err());
        outcome
    }

    /// Returns the body of a successful reply.
    async fn send(&self, request: Request<Vec<u8>>) -> Result<Body, Error> {
        let client = self.client().await?;
        let response = client.send(request.map(Body::from)).await.map_err(|error| self.unsent(&error))?;
        self.note_status(response.status());
        self.server_time.set(date(&response));
        if response.status().is_success() { Ok(response.into_body()) } else { Err(self.refusal(response).await) }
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

    fn unsent(&self, error: &kube::Error) -> Error {
        if let Some(why) = cause::plugin_failure(error) {
            return CredentialsError::PluginFailed { kubeconfig: self.kubeconfig.clone(), why }.into();
        }
        if cause::is_invalid_certificate(error) {
            self.reachability.borrow_mut().note_rejected(Instant::now());
        }
        self.unreachable(cause::describe(error))
    }

    fn unreachable(&self, cause: String) -> Error {
        self.reachability.borrow_mut().note_unreachable();
        let server = self.cluster().and_then(|cluster| cluster.server).unwrap_or_default();
        Error::Unreachable { server, cause }
    }

    async fn refusal(&self, response: Response<Body>) -> Error {
        let code = response.status().as_u16();
        let retry_after = retry_after(&response);
        let may_be_starting = self.reachability.borrow().may_be_starting(Instant::now());
        let mut body = BytesMut::new();
        self.read_into(response.into_body(), &mut body).await.ok();
        match code {
            401 => CredentialsError::Rejected { kubeconfig: self.kubeconfig.clone() }.into(),
            403 if may_be_starting => Error::Unavailable { code, retry_after: None },
            429 | 502..=504 => Error::Unavailable { code, retry_after },
            _ => match wire::status_message(body.freeze()) {
                Some(message) => Error::Refused { code, message },
                // With no Status, the reply is a load balancer's, and its 404 says nothing of our Node.
                None => self.unreachable(format!("something else answered, with status {code}")),
            },
        }
    }

    pub(super) async fn next_chunk(&self, body: &mut Body) -> Result<Option<Bytes>, Error> {
        match body.frame().await {
            None => Ok(None),
            Some(Ok(frame)) => Ok(Some(frame.into_data().unwrap_or_default())),
            Some(Err(error)) => Err(self.unreachable(cause::describe(&error))),
        }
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

fn date(response: &Response<Body>) -> Option<Timestamp> {
    DateTimeParser::new().parse_timestamp(response.headers().get(header::DATE)?).ok()
}

fn retry_after(response: &Response<Body>) -> Option<Duration> {
    let seconds = response.headers().get(header::RETRY_AFTER)?.to_str().ok()?.parse().ok()?;
    Some(Duration::from_secs(seconds))
}
