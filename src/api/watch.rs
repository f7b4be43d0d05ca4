//! Lists and watches Nodes. A list is handed over only when it is complete.
//!
//! kube's watcher is not used: it reads only JSON, gives its first list no deadline, and resets its backoff on
//! every attempt.

use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};
use http::{HeaderValue, Request, header};
use k8s_openapi::api::core::v1::Node;
use kube::api::{ListParams, WatchParams};
use prost::Message;
use tokio::sync::mpsc;
use tokio::time::Instant;

use super::objects::collection;
use super::{Api, DEADLINE, Error, wire};
use crate::base::retry::Backoff;
use crate::health::Severity;

/// Four times what Kubernetes supports.
const NODE_LIMIT: usize = 20_000;
const FIRST_PAGE: u32 = 64;
const PAGE_BYTES: usize = 1 << 20;
const PAGE_DEADLINE: Duration = Duration::from_secs(30);
const EVENT_LIMIT: usize = 16 << 20;
/// The server sends a bookmark each minute, so a longer silence means that the watch is frozen.
const SILENCE: Duration = Duration::from_secs(90);
/// Lists that all agents need at once, as after a restart of the server, are spread at this rate.
const RELIST_SPREAD_PER_NODE: Duration = Duration::from_millis(12);

pub const PEERS_REMEDY: &str = "apply peers.yaml and bind it to the agent's user; until then routes stay as they are";

pub enum NodeEvent<T> {
    Listed(Vec<T>),
    Changed(T),
    Deleted(T),
}

type Convert<T> = fn(&wire::Node) -> T;

fn selector(only: Option<&str>) -> Option<String> {
    only.map(|name| format!("metadata.name={name}"))
}

fn in_protobuf(request: Result<Request<Vec<u8>>, kube::core::request::Error>) -> Result<Request<Vec<u8>>, Error> {
    let mut request = request.map_err(Error::garbled)?;
    request.headers_mut().insert(header::ACCEPT, HeaderValue::from_static(wire::MEDIA_TYPE));
    Ok(request)
}

/// All Nodes, or the one named, and the resource version of the list.
pub async fn list<T>(api: &Api, only: Option<&str>, convert: Convert<T>) -> Result<(Vec<T>, String), Error> {
    let mut params = ListParams { field_selector: selector(only), limit: Some(FIRST_PAGE), ..ListParams::default() };
    let (mut nodes, mut buffer) = (Vec::new(), BytesMut::new());
    loop {
        let request = in_protobuf(collection::<Node>(None).list(&params))?;
        api.guarded(PAGE_DEADLINE, async { api.read_into(api.open(request).await?, &mut buffer).await }).await?;
        let size = buffer.len();
        let page: wire::NodeList = wire::unwrap(buffer.split().freeze())?;
        nodes.extend(page.items.iter().map(convert));
        if nodes.len() > NODE_LIMIT {
            return Err(Error::garbled(format!("it lists more than the limit of {NODE_LIMIT} Nodes")));
        }
        if page.metadata.next_page.is_empty() {
            return Ok((nodes, page.metadata.resource_version));
        }
        // Memory then depends neither on the number of Nodes nor on their size.
        params.limit = Some((PAGE_BYTES * page.items.len() / size).clamp(8, 1000) as u32);
        params.continue_token = Some(page.metadata.next_page);
    }
}

struct Follower<'a, T> {
    api: &'a Api,
    only: Option<&'a str>,
    subject: &'static str,
    convert: Convert<T>,
    events: mpsc::Sender<NodeEvent<T>>,
    /// Where the watch resumes; absent when a list is due.
    position: Option<String>,
    listed: usize,
}

/// Sends a list, then every change, and a new list whenever changes were missed. Never returns.
pub async fn follow<T>(api: &Api, only: Option<&str>, convert: Convert<T>, events: mpsc::Sender<NodeEvent<T>>) {
    let (subject, remedy) = match only {
        Some(_) => ("the watch on this Node", "grant the agent's user list and watch on its own Node"),
        None => ("the peer list", PEERS_REMEDY),
    };
    let mut follower = Follower { api, only, subject, convert, events, position: None, listed: 0 };
    let (mut backoff, mut refusals) = (Backoff::for_api(), 0);
    loop {
        let started = Instant::now();
        let outcome = follower.list_and_watch().await;
        if started.elapsed() > DEADLINE * 2 && follower.position.is_some() {
            (backoff, refusals) = (Backoff::for_api(), 0);
        }
        match &outcome {
            Err(error) if error.code() == Some(410) => follower.position = None,
            Err(error) if !error.is_general() => {
                api.health.raise(subject, Severity::Fault, format!("cannot read {subject}: {}", error.advise(remedy)));
                refusals += 1;
                follower.position.take_if(|_| refusals > 2 || error.code().is_none());
            }
            _ => {}
        }
        api.pause(&mut backoff, &outcome.err().unwrap_or(Error::garbled("the watch ended"))).await;
        if follower.position.is_none() {
            tokio::time::sleep(RELIST_SPREAD_PER_NODE.mul_f64(follower.listed as f64 * fastrand::f64())).await;
        }
    }
}

impl<T> Follower<'_, T> {
    async fn list_and_watch(&mut self) -> Result<(), Error> {
        let api = self.api;
        let position = match &self.position {
            Some(position) => position.clone(),
            None => {
                let (nodes, position) = list(api, self.only, self.convert).await?;
                self.listed = nodes.len();
                self.events.send(NodeEvent::Listed(nodes)).await.ok();
                self.position.insert(position).clone()
            }
        };
        let timeout = Some(fastrand::u32(260..295));
        let params = WatchParams { field_selector: selector(self.only), timeout, ..WatchParams::default() };
        let request = in_protobuf(collection::<Node>(None).watch(&params, &position))?;
        let mut body = api.guarded(DEADLINE, api.open(request)).await?;
        api.health.clear(self.subject);
        let mut broken = std::pin::pin!(futures_util::future::select(
            Box::pin(api.restarted.notified()),
            Box::pin(api.suspected.notified())
        ));
        let mut buffer = BytesMut::new();
        loop {
            let chunk = tokio::select! {
                chunk = tokio::time::timeout(SILENCE, api.next_chunk(&mut body)) => chunk,
                _ = &mut broken => return Ok(()),
            };
            // However the stream ends, the next request will tell whether the server is in trouble.
            let Ok(Ok(Some(chunk))) = chunk else { return Ok(()) };
            buffer.extend_from_slice(&chunk);
            while let Some(frame) = next_frame(&mut buffer)? {
                self.deliver(frame).await?;
            }
        }
    }

    async fn deliver(&mut self, frame: Bytes) -> Result<(), Error> {
        let event = wire::WatchEvent::decode(frame).map_err(Error::garbled)?;
        if event.kind == "ERROR" {
            let wire::Status { code, message } = wire::unwrap(event.object.raw)?;
            return Err(match u16::try_from(code).unwrap_or_default() {
                429 => Error::Unavailable { code: 429, retry_after: None },
                // The second says that the server has not reached our position, as after a restore from backup.
                410 | 504 => Error::Refused { code: 410, message },
                code => Error::Refused { code, message },
            });
        }
        let node: wire::Node = wire::unwrap(event.object.raw)?;
        self.position = Some(node.resource_version());
        let event = match event.kind.as_str() {
            "ADDED" | "MODIFIED" => NodeEvent::Changed((self.convert)(&node)),
            "DELETED" => NodeEvent::Deleted((self.convert)(&node)),
            _ => return Ok(()),
        };
        self.events.send(event).await.ok();
        Ok(())
    }
}

/// Each event comes behind its length, in four big-endian bytes.
fn next_frame(buffer: &mut BytesMut) -> Result<Option<Bytes>, Error> {
    let Some(length) = buffer.first_chunk().map(|length| u32::from_be_bytes(*length) as usize) else { return Ok(None) };
    if length > EVENT_LIMIT {
        return Err(Error::garbled("a watch event is larger than the limit of 16 MiB"));
    }
    Ok((buffer.len() >= 4 + length).then(|| {
        buffer.advance(4);
        buffer.split_to(length).freeze()
    }))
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
