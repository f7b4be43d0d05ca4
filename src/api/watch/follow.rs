//! Follows Nodes or records: a list, then a watch from where the list ended.
//!
//! kube's watcher is not used: it reads only JSON, gives its first list no deadline, and resets its backoff on
//! every attempt.

use std::pin::pin;
use std::time::Duration;

use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep};

use super::lifetime::{GRACE, Lifetime};
use super::list::{check_count, count, in_protobuf, last_change, list};
use super::position::{Change, Check, Interruption, Position, has_reached};
use super::selection::Selection;
use super::stream::{Kind, Stop, Stream, change_of};
use crate::api::client::Api;
use crate::api::error::Error;
use crate::api::wire::Object;
use crate::base::publish;
use crate::base::retry::Backoff;
use crate::health::{ScopedConcern, Severity};

/// When all agents must list at once, as after a restart of the server, each waits up to this long per Node.
const RELIST_SPREAD_PER_NODE: Duration = Duration::from_millis(12);
/// A watch that lasted this long was working, so the backoff starts over.
const STABLE_AFTER: Duration = Duration::from_secs(10);
/// A watch lasts this long only if the agent was suspended, and then it may have broken long ago.
const STALE_AFTER: Duration = Duration::from_secs(45);
/// After this many refusals in a row, the position itself may be what is refused.
const REFUSALS_BEFORE_RELIST: u32 = 3;

pub const PEERS_REMEDY: &str = "apply peers.yaml and bind it to the agent's user, as `kube-node-agent manifests | kubectl apply -f -` does for node \
     identities; until then routes stay as they are";

pub enum NodeEvent<T> {
    Listed(Vec<T>),
    Changed(T),
    Deleted(T),
}

impl<T> NodeEvent<T> {
    pub fn objects(&self) -> &[T] {
        match self {
            NodeEvent::Listed(all) => all,
            NodeEvent::Changed(one) | NodeEvent::Deleted(one) => std::slice::from_ref(one),
        }
    }

    pub fn map<U>(self, convert: impl Fn(T) -> U) -> NodeEvent<U> {
        match self {
            NodeEvent::Listed(all) => NodeEvent::Listed(all.into_iter().map(convert).collect()),
            NodeEvent::Changed(one) => NodeEvent::Changed(convert(one)),
            NodeEvent::Deleted(one) => NodeEvent::Deleted(convert(one)),
        }
    }
}

pub fn longest_spread(node_count: usize) -> Duration {
    RELIST_SPREAD_PER_NODE.mul_f64(node_count as f64)
}

/// A random delay before a request that all agents are about to make.
pub fn spread(node_count: usize) -> Duration {
    longest_spread(node_count).mul_f64(fastrand::f64())
}

enum State {
    ListDue,
    Watching(Position),
    GivenUp,
}

struct Follower<'a, O, T> {
    api: &'a Api,
    selection: Selection<'a>,
    subject: &'static str,
    remedy: &'static str,
    convert: fn(&O) -> T,
    events: mpsc::Sender<NodeEvent<T>>,
    /// Whether changes may have been missed since the last delivery.
    is_behind: watch::Sender<bool>,
    backoff: Backoff,
    lifetime: Lifetime,
    refusals: u32,
    node_count: usize,
}

/// Sends a list, then every change, and a new list whenever changes may have been missed. Returns only if records
/// cannot be read, which the agent can do without.
pub async fn follow<O: Object, T>(
    api: &Api,
    selection: Selection<'_>,
    convert: fn(&O) -> T,
    events: mpsc::Sender<NodeEvent<T>>,
) {
    let (subject, remedy) = match selection {
        Selection::Node(_) => ("the watch on this Node", "grant the agent's user list and watch on its own Node"),
        Selection::Nodes | Selection::Unrecorded { .. } => ("the peer list", PEERS_REMEDY),
        Selection::Records => ("the peers' records", "apply records.yaml"),
    };
    follow_as(api, selection, Wording { subject, remedy }, convert, events).await;
}

/// How the health board speaks of what is followed.
#[derive(Clone, Copy)]
pub struct Wording {
    pub subject: &'static str,
    /// For a missing right.
    pub remedy: &'static str,
}

/// As [`follow`], for another purpose than an agent's.
pub async fn follow_as<O: Object, T>(
    api: &Api,
    selection: Selection<'_>,
    Wording { subject, remedy }: Wording,
    convert: fn(&O) -> T,
    events: mpsc::Sender<NodeEvent<T>>,
) {
    let _clear_on_return = ScopedConcern { health: &api.health, subject };
    let lag_concern = ScopedConcern { health: &api.health, subject: &format!("changes to {subject}") };
    let out_of_date = format!("{subject} may be out of date, so the API server is being asked again");
    // A list of peers may replace that of another follower, which has stopped, so it starts out as behind.
    let (is_behind, lag) = watch::channel(!matches!(selection, Selection::Node(_)));
    let (backoff, lifetime) = (Backoff::for_api(), Lifetime::default());
    let follower = Follower {
        api,
        selection,
        subject,
        remedy,
        convert,
        events,
        is_behind,
        backoff,
        lifetime,
        refusals: 0,
        node_count: 0,
    };
    tokio::join!(follower.run(), lag_concern.report_lag(&out_of_date, lag));
}

impl<O: Object, T> Follower<'_, O, T> {
    async fn run(mut self) {
        let mut state = State::ListDue;
        loop {
            state = match state {
                State::GivenUp => return,
                State::ListDue => match self.list().await {
                    Ok(position) => State::Watching(position),
                    Err(error) => self.recover(error.into(), State::ListDue).await,
                },
                State::Watching(mut position) => {
                    let started = Instant::now();
                    let outcome = self.watch(&mut position).await;
                    let age = started.elapsed();
                    if outcome.is_ok() || age > STABLE_AFTER {
                        self.backoff.reset();
                        self.refusals = 0;
                    }
                    match outcome {
                        Ok(()) => {
                            self.lifetime.note_end();
                            State::Watching(position)
                        }
                        Err(stop) => {
                            if matches!(stop, Stop::Broken) && age < STALE_AFTER {
                                self.lifetime.note_break(age);
                                position.note_break(Interruption::Connection);
                            } else {
                                position.note_break(Interruption::Server);
                            }
                            publish(&self.is_behind, true);
                            self.recover(stop, State::Watching(position)).await
                        }
                    }
                }
            };
        }
    }

    /// Waits before the next try, and says where that starts: at `resume`, or with a new list.
    async fn recover(&mut self, stop: Stop, resume: State) -> State {
        let next = match &stop {
            Stop::Broken | Stop::Frozen => resume,
            Stop::PositionLost => State::ListDue,
            Stop::Failed(error) if error.is_general() => resume,
            Stop::Failed(Error::Refused { code: 403, .. } | Error::Garbled(_))
                if self.selection == Selection::Records =>
            {
                return State::GivenUp;
            }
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
            Stop::Broken | Stop::Frozen | Stop::PositionLost => self.api.pause_for(self.backoff.delay()).await,
        }
        if let State::ListDue = next {
            sleep(spread(self.selection.objects_read(self.node_count))).await;
        }
        next
    }

    async fn list(&mut self) -> Result<Position, Error> {
        let mut newest: Option<Change> = None;
        let convert = |node: &O| {
            if newest.as_ref().is_none_or(|newest| has_reached(&node.resource_version(), &newest.version)) {
                newest = Some(change_of(node));
            }
            (self.convert)(node)
        };
        let (nodes, version) = list(self.api, self.selection, convert).await?;
        self.note_count(nodes.len());
        self.events.send(NodeEvent::Listed(nodes)).await.ok();
        Ok(Position::listed_at(version, newest))
    }

    /// Whether the server has reached `version`, and holds what the last list did. A restore that undid a write takes
    /// away the newest change, and one that undid a deletion changes the count.
    async fn matches_last_list(&self, version: &str, newest: Option<Change>) -> Result<bool, Error> {
        // The list of one Node is the cheaper, and may be all that this identity may read.
        if let Selection::Node(_) = self.selection {
            return Ok(false);
        }
        let (total, reached) = count(self.api, self.selection).await?;
        let is_counted = !matches!(self.selection, Selection::Unrecorded { .. });
        if !has_reached(&reached, version) || (is_counted && total != Some(self.node_count)) {
            return Ok(false);
        }
        let Some(newest) = newest else { return Ok(true) };
        Ok(last_change::<O>(self.api, self.selection, &newest.name).await? == Some(newest))
    }

    fn note_count(&mut self, count: usize) {
        self.node_count = count;
        if let Selection::Unrecorded { expected, .. } = &mut self.selection {
            *expected = count;
        }
    }

    /// Delivers changes, moving `position` along, until the server ends the watch at the agreed time.
    async fn watch(&mut self, position: &mut Position) -> Result<(), Stop> {
        let seconds = self.lifetime.draw_seconds();
        let params = self.selection.watch_params().timeout(seconds);
        let (from, check) = position.start();
        let request = in_protobuf(self.selection.collection().watch(&params, &from))?;
        let lifetime = Duration::from_secs(seconds.into());
        // The server starts counting between the request and its answer. One second allows for clock drift.
        let earliest_end = Instant::now() + lifetime - Duration::from_secs(1);
        let body = self.api.open_stream(request).await?;
        let ends_at = Instant::now() + lifetime;
        self.api.health.clear(self.subject);

        // Made once, so that a signal which comes during a delivery is not missed.
        let api = self.api;
        let (reconnected, connection_failed) = (api.reconnected.notified(), api.connection_failed.notified());
        let cut_off = pin!(async {
            tokio::select! {
                () = reconnected => {}
                () = connection_failed => {}
            }
        });
        let mut stream = Stream::new(api, body, ends_at, cut_off);
        match check {
            Check::None => {}
            Check::Replay(changes) => {
                for change in &changes {
                    stream.expect::<O>(change).await?;
                }
                position.note_replayed();
            }
            Check::Compare(newest) => {
                if !self.matches_last_list(&from, newest).await? {
                    return Err(Stop::PositionLost);
                }
                position.note_compared();
            }
            // The watch was opened first so that a server which refuses watches is not sent list after list.
            Check::Relist => return Err(Stop::PositionLost),
        }
        publish(&self.is_behind, false);
        while let Some((kind, node)) = stream.next().await? {
            self.deliver(kind, &node, position).await?;
        }
        // If we read the end late, etcd may have been restored since, so that counts as a break.
        if (earliest_end..ends_at + GRACE).contains(&Instant::now()) { Ok(()) } else { Err(Stop::Broken) }
    }

    async fn deliver(&mut self, kind: Kind, node: &O, position: &mut Position) -> Result<(), Error> {
        let event = match kind {
            Kind::Bookmark => {
                position.note_bookmark(node.resource_version());
                return Ok(());
            }
            Kind::Added => {
                check_count(self.selection, self.node_count + 1)?;
                self.note_count(self.node_count + 1);
                NodeEvent::Changed((self.convert)(node))
            }
            Kind::Modified => NodeEvent::Changed((self.convert)(node)),
            Kind::Deleted => {
                self.note_count(self.node_count.saturating_sub(1));
                NodeEvent::Deleted((self.convert)(node))
            }
        };
        self.events.send(event).await.ok();
        position.note_change(change_of(node));
        Ok(())
    }
}
