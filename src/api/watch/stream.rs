//! The events of one open watch, and why it stopped.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::pin::Pin;
use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};
use kube::client::Body;
use prost::Message;
use tokio::time::{Instant, timeout_at};

use super::lifetime::GRACE;
use super::position::Change;
use crate::api::client::Api;
use crate::api::error::Error;
use crate::api::wire::{self, Object};

const EVENT_LIMIT: usize = 16 << 20;
/// The server sends past events at once, so this is ample.
const REPLAY_DEADLINE: Duration = Duration::from_secs(5);

/// Why a list or a watch stopped before its time.
pub enum Stop {
    /// The stream ended or lost its connection. The next request shows whether the server is down.
    Broken,
    /// The stream neither ended at its time nor brought anything.
    Frozen,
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

pub enum Kind {
    Added,
    Modified,
    Deleted,
    /// Only moves the position.
    Bookmark,
}

pub fn change_of(node: &impl Object) -> Change {
    let digest = BuildHasherDefault::<DefaultHasher>::new().hash_one(node);
    Change { name: node.name().into_owned(), version: node.resource_version(), digest }
}

pub struct Stream<'a, F> {
    api: &'a Api,
    body: Body,
    buffer: BytesMut,
    /// When the server is to end it.
    ends_at: Instant,
    /// Ends when the connection can no longer be trusted.
    cut_off: Pin<&'a mut F>,
}

impl<'a, F: Future<Output = ()>> Stream<'a, F> {
    pub fn new(api: &'a Api, body: Body, ends_at: Instant, cut_off: Pin<&'a mut F>) -> Self {
        Stream { api, body, buffer: BytesMut::new(), ends_at, cut_off }
    }

    /// `None` when the server has ended the stream.
    pub async fn next<O: Object>(&mut self) -> Result<Option<(Kind, O)>, Stop> {
        loop {
            if let Some(frame) = next_frame(&mut self.buffer)? {
                let event = decode(frame);
                // A 5xx in an error event counts like a 5xx reply.
                if let Err(Stop::Failed(error)) = &event
                    && error.is_server_fault()
                {
                    self.api.note_outcome(Some(error));
                }
                return event.map(Some);
            }
            // A reader that has fallen behind is still sent events after the end.
            let deadline = self.ends_at.max(Instant::now()) + GRACE;
            let chunk = tokio::select! {
                chunk = timeout_at(deadline, self.api.next_chunk(&mut self.body)) => chunk,
                () = &mut self.cut_off => return Err(Stop::Broken),
            };
            match chunk {
                Ok(Ok(Some(chunk))) => self.buffer.extend_from_slice(&chunk),
                Ok(Ok(None)) => return Ok(None),
                Ok(Err(_)) => return Err(Stop::Broken),
                Err(_) => {
                    // An idle connection would lead to the same frozen server.
                    self.api.drop_connections();
                    return Err(Stop::Frozen);
                }
            }
        }
    }

    /// Takes the first change off the stream, which must be this one.
    pub async fn expect<O: Object>(&mut self, change: &Change) -> Result<(), Stop> {
        // Give up before the watch ends: its end would count as a break, and the replay would be retried for ever.
        let deadline = (Instant::now() + REPLAY_DEADLINE).min(self.ends_at - Duration::from_secs(1));
        loop {
            match timeout_at(deadline, self.next::<O>()).await.map_err(|_| Stop::PositionLost)?? {
                Some((Kind::Bookmark, _)) => {}
                Some((_, node)) if change_of(&node) == *change => return Ok(()),
                Some(_) => return Err(Stop::PositionLost),
                None => return Err(Stop::Broken),
            }
        }
    }
}

fn decode<O: Object>(frame: Bytes) -> Result<(Kind, O), Stop> {
    let event = wire::WatchEvent::decode(frame).map_err(Error::garbled)?;
    let kind = match event.kind.as_str() {
        "ERROR" => return Err(stop_for(wire::unwrap(event.object.raw)?)),
        "ADDED" => Kind::Added,
        "MODIFIED" => Kind::Modified,
        "DELETED" => Kind::Deleted,
        _ => Kind::Bookmark,
    };
    Ok((kind, O::read(wire::contents(event.object.raw)?)?))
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
        #![proptest_config(crate::base::testing::seeded(200))]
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
