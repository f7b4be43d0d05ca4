//! Follows Nodes: a list, then a watch from where the list ended.
//!
//! kube's watcher is not used: it reads only JSON, gives its first list no deadline, and resets its backoff on
//! every attempt.

use std::pin::pin;
use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};
use k8s_openapi::api::core::v1::Node;
use kube::api::WatchParams;
use prost::Message;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, timeout};

use super::client::Api;
use super::error::Error;
use super::list::{Convert, in_protobuf, list, selector};
use super::objects::collection;
use super::wire;
use crate::base::retry::Backoff;
use crate::health::Severity;

const EVENT_LIMIT: usize = 16 << 20;
/// The server sends a bookmark each minute, so a longer silence means that the watch is frozen.
const SILENCE: Duration = Duration::from_secs(90);
/// Lists that all agents need at once, as after a restart of the server, are spread at this rate.
const RELIST_SPREAD_PER_NODE: Duration = Duration::from_millis(12);
/// A watch that lasted this long was working, so the backoff starts over.
const STABLE_AFTER: Duration = Duration::from_secs(10);
/// After this many refusals in a row, the position itself may be what is refused.
const REFUSALS_BEFORE_RELIST: u32 = 3;

pub const PEERS_REMEDY: &str = "apply peers.yaml and bind it to the agent's user; until then routes stay as they are";

pub enum NodeEvent<T> {
    Listed(Vec<T>),
    Changed(T),
    Deleted(T),
}

enum State {
    ListDue,
    /// `position` is the resource version up to which everything has been delivered.
    Watching {
        position: String,
    },
}

/// Why a list or a watch stopped.
enum Stop {
    /// The stream ended, fell silent or lost its connection. The next request tells whether the server is in trouble.
    Closed,
    /// The server cannot continue from our position.
    PositionLost,
    Failed(Error),
}

impl From<Error> for Stop {
    fn from(error: Error) -> Stop {
        match error {
            Error::Refused { code: 410, .. } => Stop::PositionLost,
            other => Stop::Failed(other),
        }
    }
}

struct Follower<'a, T> {
    api: &'a Api,
    only: Option<&'a str>,
    subject: &'static str,
    remedy: &'static str,
    convert: Convert<T>,
    events: mpsc::Sender<NodeEvent<T>>,
    backoff: Backoff,
    refusals: u32,
    last_list_length: usize,
}

/// Sends a list, then every change, and a new list whenever changes were missed. Never returns.
pub async fn follow<T>(api: &Api, only: Option<&str>, convert: Convert<T>, events: mpsc::Sender<NodeEvent<T>>) {
    let (subject, remedy) = match only {
        Some(_) => ("the watch on this Node", "grant the agent's user list and watch on its own Node"),
        None => ("the peer list", PEERS_REMEDY),
    };
    let backoff = Backoff::for_api();
    Follower { api, only, subject, remedy, convert, events, backoff, refusals: 0, last_list_length: 0 }.run().await;
}

impl<T> Follower<'_, T> {
    async fn run(mut self) {
        let mut state = State::ListDue;
        loop {
            state = match state {
                State::ListDue => match self.list().await {
                    Ok(position) => State::Watching { position },
                    Err(error) => self.recover(error.into(), State::ListDue).await,
                },
                State::Watching { mut position } => {
                    let started = Instant::now();
                    let stop = self.watch(&mut position).await.err().unwrap_or(Stop::Closed);
                    if started.elapsed() > STABLE_AFTER {
                        self.backoff.reset();
                        self.refusals = 0;
                    }
                    self.recover(stop, State::Watching { position }).await
                }
            };
        }
    }

    /// Waits before the next try, and says where that starts: at `resume`, or with a new list.
    async fn recover(&mut self, stop: Stop, resume: State) -> State {
        let next = match &stop {
            Stop::Closed => resume,
            Stop::PositionLost => State::ListDue,
            Stop::Failed(error) if error.is_general() => resume,
            Stop::Failed(error) => {
                let message = format!("cannot read {}: {}", self.subject, error.advise(self.remedy));
                self.api.health.raise(self.subject, Severity::Fault, message);
                self.refusals += 1;
                // The same position would only bring the same garbled event again.
                let is_garbled = matches!(error, Error::Garbled(_));
                if is_garbled || self.refusals >= REFUSALS_BEFORE_RELIST { State::ListDue } else { resume }
            }
        };
        match &stop {
            Stop::Failed(error) => self.api.pause(&mut self.backoff, error).await,
            Stop::Closed | Stop::PositionLost => self.api.pause_for(self.backoff.delay()).await,
        }
        if let State::ListDue = next {
            sleep(RELIST_SPREAD_PER_NODE.mul_f64(self.last_list_length as f64 * fastrand::f64())).await;
        }
        next
    }

    /// Delivers a whole list, and returns its position.
    async fn list(&mut self) -> Result<String, Error> {
        let (nodes, position) = list(self.api, self.only, self.convert).await?;
        self.last_list_length = nodes.len();
        self.events.send(NodeEvent::Listed(nodes)).await.ok();
        Ok(position)
    }

    /// Delivers changes until the stream closes, moving `position` along.
    async fn watch(&self, position: &mut String) -> Result<(), Stop> {
        let seconds = fastrand::u32(260..295);
        let params =
            WatchParams { field_selector: selector(self.only), timeout: Some(seconds), ..WatchParams::default() };
        let request = in_protobuf(collection::<Node>(None).watch(&params, position))?;
        let mut body = self.api.open_stream(request).await?;
        self.api.health.clear(self.subject);

        // Made once, so that a signal which comes during a delivery is not missed.
        let mut reconnected = pin!(self.api.reconnected.notified());
        let mut connection_failed = pin!(self.api.connection_failed.notified());
        let mut buffer = BytesMut::new();
        loop {
            let chunk = tokio::select! {
                chunk = timeout(SILENCE, self.api.next_chunk(&mut body)) => chunk,
                () = &mut reconnected => return Ok(()),
                () = &mut connection_failed => return Ok(()),
            };
            let Ok(Ok(Some(chunk))) = chunk else { return Ok(()) };
            buffer.extend_from_slice(&chunk);
            while let Some(frame) = next_frame(&mut buffer)? {
                *position = self.deliver(frame).await?;
            }
        }
    }

    /// Returns the event's position.
    async fn deliver(&self, frame: Bytes) -> Result<String, Stop> {
        let event = wire::WatchEvent::decode(frame).map_err(Error::garbled)?;
        if event.kind == "ERROR" {
            return Err(stop_for(wire::unwrap(event.object.raw)?));
        }
        let node: wire::Node = wire::unwrap(event.object.raw)?;
        let change = match event.kind.as_str() {
            "ADDED" | "MODIFIED" => NodeEvent::Changed((self.convert)(&node)),
            "DELETED" => NodeEvent::Deleted((self.convert)(&node)),
            // A bookmark only moves the position.
            _ => return Ok(node.resource_version()),
        };
        self.events.send(change).await.ok();
        Ok(node.resource_version())
    }
}

/// What an error event within a watch means.
fn stop_for(status: wire::Status) -> Stop {
    match u16::try_from(status.code).unwrap_or_default() {
        // The server has forgotten our position, or has not reached it, as after a restore from backup.
        410 | 504 => Stop::PositionLost,
        429 => Stop::Failed(Error::Unavailable { code: 429, retry_after: None }),
        code => Stop::Failed(Error::Refused { code, message: status.message }),
    }
}

/// Each event comes behind its length, in four big-endian bytes.
fn next_frame(buffer: &mut BytesMut) -> Result<Option<Bytes>, Error> {
    let Some(length) = buffer.first_chunk().map(|length| u32::from_be_bytes(*length) as usize) else { return Ok(None) };
    if length > EVENT_LIMIT {
        return Err(Error::garbled("a watch event is larger than the limit of 16 MiB"));
    }
    if buffer.len() < 4 + length {
        return Ok(None);
    }
    buffer.advance(4);
    Ok(Some(buffer.split_to(length).freeze()))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::config::tests::seeded(200))]
        #[test]
        fn frames_come_out_whole_however_the_stream_is_cut(
            frames in prop::collection::vec(prop::collection::vec(any::<u8>(), 0..40), 0..6),
            cut in 1usize..50,
        ) {
            let stream: Vec<u8> = frames.iter().flat_map(|f| [&(f.len() as u32).to_be_bytes()[..], f].concat()).collect();
            let (mut buffer, mut found) = (BytesMut::new(), Vec::new());
            for chunk in stream.chunks(cut) {
                buffer.extend_from_slice(chunk);
                while let Some(frame) = next_frame(&mut buffer).unwrap() {
                    found.push(frame.to_vec());
                }
            }
            prop_assert_eq!(found, frames);
        }
    }

    #[test]
    fn an_event_past_the_limit_is_refused_before_it_is_read() {
        assert!(next_frame(&mut BytesMut::from(&b"{\"type\""[..])).unwrap_err().to_string().contains("16 MiB"));
    }
}
