//! Where peers come from: a watch on all Nodes or, where records are on, a watch on the records and one on the Nodes
//! that have none.
//!
//! Records are cheaper at scale, because a Node's status updates then reach no agent. The Nodes without a record are
//! listed from the API server's cache, which may lag, so a peer is dropped only after its Node was read by name.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::path::PathBuf;
use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep, sleep_until, timeout_at};

use super::peer::Peer;
use super::record::ParsedRecord;
use super::stored::StoredPeers;
use super::table::{PeerTable, SeenNode};
use crate::api::wire::Object;
use crate::api::{self, Api, NodeEvent, Selection, wire};
use crate::base::retry::{Backoff, jittered, until};
use crate::base::{publish, store};
use crate::health::{Health, ScopedConcern, Severity, TOLERATED_LAG};

const SUBJECT: &str = "the source of peers";
/// A reader that falls this far behind makes the watch wait.
const EVENTS_IN_FLIGHT: usize = 64;
/// With more Nodes than this to poll, a watch on all Nodes is cheaper.
const MAX_POLLED: usize = 32;
/// Too few for their reads alone to pass for a reason to watch all Nodes.
const BACKLOG_BATCH: usize = MAX_POLLED / 2;
const COUNT_INTERVAL: Duration = Duration::from_secs(600);
/// The time that the watches get to deliver a Node that was just created or deleted, before Nodes are counted again.
const RECOUNT_DELAY: Duration = Duration::from_secs(5);
/// Shorter at start-up, where routes wait for it.
const FIRST_RECOUNT_DELAY: Duration = Duration::from_millis(200);
/// On average one agent of the cluster asks this often whether records are on. The others see the label that it sets.
const RECORDS_CHECK_INTERVAL: Duration = Duration::from_secs(20);
const MAX_PAUSE: Duration = Duration::from_secs(600);

/// What this agent knows of records, for the task that publishes its own.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Records {
    #[default]
    Unknown,
    Off,
    On,
}

pub struct PeerSource {
    pub api: Rc<Api>,
    pub health: Rc<Health>,
    pub state_dir: PathBuf,
    /// Absent in routes-only mode.
    pub name: Option<String>,
    pub peers: mpsc::Sender<NodeEvent<Rc<Peer>>>,
    /// Takes what the records say, while a large cluster's Nodes are listed to check them.
    pub unverified: mpsc::Sender<Vec<Rc<Peer>>>,
    /// Peers whose probes fail.
    pub suspects: mpsc::Receiver<Rc<str>>,
    /// It also wakes its readers when this Node's own record may have changed.
    pub records: watch::Sender<Records>,
}

/// Why the agent goes back to watching all Nodes.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
enum Fallback {
    #[error("records are off, or this identity may not read them")]
    Off,
    #[error("more than {MAX_POLLED} Nodes have a record that is missing or wrong, or a contested pod CIDR")]
    TooManyPolled,
}

/// The events of the two watches that are not yet in the table.
struct WatchQueues {
    records: mpsc::Receiver<NodeEvent<ParsedRecord>>,
    nodes: mpsc::Receiver<NodeEvent<SeenNode>>,
}

enum WatchEvent {
    Records(NodeEvent<ParsedRecord>),
    Nodes(NodeEvent<SeenNode>),
}

impl WatchQueues {
    async fn next(&mut self) -> Option<WatchEvent> {
        tokio::select! {
            Some(event) = self.records.recv() => Some(WatchEvent::Records(event)),
            Some(event) = self.nodes.recv() => Some(WatchEvent::Nodes(event)),
            else => None,
        }
    }

    /// A backlog often has several events about one Node, which is read only once if they are taken together.
    fn backlog(&mut self) -> impl Iterator<Item = WatchEvent> {
        let records = std::iter::from_fn(|| self.records.try_recv().ok()).map(WatchEvent::Records);
        let nodes = std::iter::from_fn(|| self.nodes.try_recv().ok()).map(WatchEvent::Nodes);
        records.chain(nodes).take(BACKLOG_BATCH)
    }

    fn is_empty(&self) -> bool {
        self.records.is_empty() && self.nodes.is_empty()
    }
}

fn peer_of(node: &wire::Node) -> Rc<Peer> {
    Rc::new(Peer::from_node(node))
}

fn seen(node: &wire::Node) -> SeenNode {
    SeenNode { peer: peer_of(node), version: node.resource_version().parse().unwrap_or_default() }
}

fn remember(known: &mut BTreeMap<Rc<str>, Rc<Peer>>, event: &NodeEvent<Rc<Peer>>) {
    match event {
        NodeEvent::Listed(peers) => *known = peers.iter().map(|peer| (peer.name.clone(), peer.clone())).collect(),
        // Routing keeps the old one too, so that the two share their memory.
        NodeEvent::Changed(peer) if known.get(&peer.name) == Some(peer) => {}
        NodeEvent::Changed(peer) => drop(known.insert(peer.name.clone(), peer.clone())),
        NodeEvent::Deleted(peer) => drop(known.remove(&peer.name)),
    }
}

/// Whether a list of all Nodes is cheaper than reading so many by name.
fn is_too_many(reads: usize, table: &PeerTable) -> bool {
    reads > MAX_POLLED && reads > table.count() / 10
}

impl PeerSource {
    /// Never returns.
    pub async fn run(mut self) {
        let mut table = if self.has_records().await {
            let stored = store::load::<StoredPeers>(&self.state_dir).await.unwrap_or_default();
            PeerTable::from_stored(stored.peers, Instant::now())
        } else {
            self.watch_nodes(Duration::ZERO).await
        };
        let mut backoff = Backoff::new(Duration::from_secs(1), MAX_PAUSE);
        loop {
            let began = Instant::now();
            let why = self.watch_records(&mut table).await;
            if began.elapsed() > MAX_PAUSE {
                backoff.reset();
            }
            tracing::info!("watching all Nodes: {why}");
            self.health.metrics.reads_records.set(0);
            let delay = api::spread(table.count());
            drop(table);
            if delay > TOLERATED_LAG {
                self.health.raise(SUBJECT, Severity::Starting, "the peer list is about to be read again");
            }
            sleep(delay).await;
            // Each try costs a list of all Nodes.
            let pause = if why == Fallback::TooManyPolled { jittered(MAX_PAUSE, 0.5) } else { backoff.delay() };
            table = self.watch_nodes(pause).await;
        }
    }

    async fn has_records(&self) -> bool {
        let mut backoff = Backoff::for_api();
        loop {
            match self.api.has_records().await {
                Err(error) if error.is_general() || error.is_server_fault() => {
                    self.api.pause(&mut backoff, &error).await
                }
                answer => return answer == Ok(true),
            }
        }
    }

    /// Watches all Nodes until `pause` after records were found to be on. Returns the Nodes, to check the records
    /// against.
    async fn watch_nodes(&self, pause: Duration) -> PeerTable {
        let (sender, mut events) = mpsc::channel::<NodeEvent<(Rc<Peer>, bool)>>(EVENTS_IN_FLIGHT);
        let convert = |node: &wire::Node| (peer_of(node), node.has_label(api::RECORD_LABEL));
        let (size, labels) = (watch::Sender::new(None), watch::Sender::new(false));
        let mut known = BTreeMap::new();
        let pass_on = async {
            while let Some(event) = events.recv().await {
                let has_label = event.objects().iter().any(|(_, is_labelled)| *is_labelled);
                if has_label {
                    labels.send_replace(true);
                }
                if let NodeEvent::Listed(nodes) = &event {
                    size.send_replace(Some(nodes.len()));
                }
                let event = event.map(|(peer, _)| peer);
                remember(&mut known, &event);
                self.peers.send(event).await.ok();
                self.health.clear(SUBJECT);
            }
        };
        tokio::select! {
            () = api::follow(&self.api, Selection::Nodes, convert, sender) => {}
            () = pass_on => {}
            () = self.await_records(pause, size.subscribe(), labels.subscribe()) => {}
        }
        let mut table = PeerTable::default();
        known.into_values().for_each(|peer| table.note_watched(peer, Instant::now()));
        table
    }

    async fn await_records(
        &self,
        pause: Duration,
        mut size: watch::Receiver<Option<usize>>,
        mut labels: watch::Receiver<bool>,
    ) {
        size.wait_for(Option::is_some).await.map(drop).ok();
        let size = || size.borrow().unwrap_or_default();
        // If Nodes have the label, the last answer may have come from a server that had not yet loaded its RBAC roles.
        let has_labels = *labels.borrow_and_update();
        let mut is_on = has_labels && self.has_records().await;
        let mut backoff = Backoff::new(Duration::from_secs(1), MAX_PAUSE);
        let mut ignore_labels_until = Instant::now() + backoff.delay();
        while !is_on {
            publish(&self.records, Records::Off);
            let interval = MAX_PAUSE.min(RECORDS_CHECK_INTERVAL * size().max(3) as u32);
            let turn = Instant::now() + interval.mul_f64(2.0 * fastrand::f64());
            let label_seen = async {
                sleep_until(ignore_labels_until).await;
                labels.changed().await.ok();
            };
            tokio::select! {
                () = sleep_until(turn) => {}
                // A label may be left over, or this identity may not read records.
                () = label_seen => ignore_labels_until = Instant::now() + backoff.delay(),
            }
            is_on = self.has_records().await;
        }
        // All agents first publish their records, at random moments, and only then switch, when few Nodes are left to
        // list.
        sleep(api::spread(size())).await;
        self.records.send_replace(Records::On);
        sleep(api::longest_spread(size()) + pause).await;
    }

    async fn watch_records(&mut self, table: &mut PeerTable) -> Fallback {
        let (api, health) = (self.api.clone(), self.health.clone());
        let (record_sender, records) = mpsc::channel(EVENTS_IN_FLIGHT);
        let (node_sender, nodes) = mpsc::channel(EVENTS_IN_FLIGHT);
        let mut queues = WatchQueues { records, nodes };
        let unrecorded = watch::Sender::new(None);
        let mut selection = unrecorded.subscribe();
        let follow_nodes = async {
            if let Ok(Some(selection)) = selection.wait_for(Option::is_some).await.map(|known| *known) {
                api::follow(&api, selection, seen, node_sender).await;
            }
        };
        let (is_busy, lag) = watch::channel(false);
        let follow_peers = async {
            let (total, first) = tokio::join!(self.count_nodes(), queues.records.recv());
            self.note_records(table, first.ok_or(Fallback::Off)?)?;
            let expected = total.map_or(usize::MAX, |total| total.saturating_sub(table.records()));
            unrecorded.send_replace(Some(Selection::Unrecorded { expected, total: total.unwrap_or(table.records()) }));
            table.note_nodes(queues.nodes.recv().await.ok_or(Fallback::Off)?, Instant::now());
            // A small cluster fits in one page, so listing it is cheap.
            if total.unwrap_or(table.count()) <= api::FEW_NODES {
                self.read_all(table).await;
            } else if is_too_many(table.pending_reads(), table) {
                if let Some(peers) = total.and_then(|total| table.unverified(total)) {
                    self.unverified.try_send(peers).ok();
                }
                self.read_all(table).await;
            } else if total != Some(table.count()) {
                self.recount(table, &mut queues).await?;
            }
            self.follow_changes(table, &mut queues, &is_busy).await
        };
        let follow_records = api::follow(&api, Selection::Records, ParsedRecord::from_config_map, record_sender);
        // Watch events queue up while Nodes are read, so a slow server must make the agent unready.
        let backlog = ScopedConcern { health: &health, subject: "peer updates" };
        let backlog_message =
            "routes wait for the API server, which is slow to return peers' Nodes, so route changes are late";
        tokio::select! {
            Err(why) = follow_peers => why,
            () = follow_records => Fallback::Off,
            () = follow_nodes => Fallback::Off,
            () = backlog.report_lag(backlog_message, lag) => Fallback::Off,
        }
    }

    /// Counts again, as a Node may have been created between the count and the lists. A new host's own often is.
    async fn recount(&self, table: &mut PeerTable, queues: &mut WatchQueues) -> Result<(), Fallback> {
        let caught_up = Instant::now() + FIRST_RECOUNT_DELAY;
        while let Ok(Some(event)) = timeout_at(caught_up, queues.next()).await {
            self.note(table, event)?;
        }
        self.read_due(table).await?;
        if self.count_nodes().await != Some(table.count()) {
            self.read_all(table).await;
        }
        Ok(())
    }

    async fn follow_changes(
        &mut self,
        table: &mut PeerTable,
        queues: &mut WatchQueues,
        is_busy: &watch::Sender<bool>,
    ) -> Result<Infallible, Fallback> {
        self.send_changes(table).await?;
        tracing::info!("reading peers from their records");
        self.health.metrics.reads_records.set(1);
        let mut next_count = pin!(sleep(jittered(COUNT_INTERVAL, 0.2)));
        let mut was_miscounted = false;
        loop {
            tokio::select! {
                Some(event) = queues.next() => self.note(table, event)?,
                Some(name) = self.suspects.recv() => table.suspect(&name, Instant::now()),
                () = until(table.next_check()) => {}
                // Only a count reveals a labelled Node with no record, or a deleted Node whose record stays.
                () = &mut next_count => {
                    publish(is_busy, true);
                    let is_miscounted = self.count_nodes().await.is_some_and(|total| total != table.count());
                    if is_miscounted && was_miscounted {
                        self.read_all(table).await;
                    }
                    was_miscounted = is_miscounted && !was_miscounted;
                    let pause = if was_miscounted { RECOUNT_DELAY } else { jittered(COUNT_INTERVAL, 0.2) };
                    next_count.as_mut().reset(Instant::now() + pause);
                }
            }
            publish(is_busy, true);
            queues.backlog().try_for_each(|event| self.note(table, event))?;
            self.send_changes(table).await?;
            publish(is_busy, !queues.is_empty());
        }
    }

    fn note(&self, table: &mut PeerTable, event: WatchEvent) -> Result<(), Fallback> {
        match event {
            WatchEvent::Records(event) => self.note_records(table, event)?,
            WatchEvent::Nodes(event) => table.note_nodes(event, Instant::now()),
        }
        Ok(())
    }

    fn note_records(&self, table: &mut PeerTable, event: NodeEvent<ParsedRecord>) -> Result<(), Fallback> {
        let is_about = |name: &str| event.objects().iter().any(|record| *record.name == *name);
        let is_list = matches!(event, NodeEvent::Listed(_));
        let is_deletion = matches!(event, NodeEvent::Deleted(_));
        if (is_list && !is_about(api::RECORDS_SWITCH)) || (is_deletion && is_about(api::RECORDS_SWITCH)) {
            return Err(Fallback::Off);
        }
        if is_list || self.name.as_deref().is_some_and(is_about) {
            self.records.send_replace(Records::On);
        }
        table.note_records(event, Instant::now());
        Ok(())
    }

    /// Reads the Nodes that are due, and only then sends the changes to routing.
    async fn send_changes(&self, table: &mut PeerTable) -> Result<(), Fallback> {
        self.read_due(table).await?;
        for event in table.take_events() {
            self.peers.send(event).await.ok();
        }
        Ok(())
    }

    async fn read_due(&self, table: &mut PeerTable) -> Result<(), Fallback> {
        let now = Instant::now();
        loop {
            let due = table.due(now);
            // All agents get here at once, and falling back spreads their lists over time.
            if is_too_many(due.len(), table) {
                return Err(Fallback::TooManyPolled);
            }
            for name in &due {
                self.read_one(table, name, now).await;
            }
            if table.polled() > MAX_POLLED {
                return Err(Fallback::TooManyPolled);
            }
            if due.is_empty() {
                return Ok(());
            }
        }
    }

    async fn read_one(&self, table: &mut PeerTable, name: &Rc<str>, now: Instant) {
        let node = self.retry(async || api::list(&self.api, Selection::Node(name), seen).await).await.0.pop();
        let problem = if node.is_some() {
            "is missing or differs from the Node"
        } else {
            "has outlived it, as the Node was deleted"
        };
        if table.note_read(name, node, now) {
            tracing::warn!("the record of Node {name} {problem}, so the record is ignored");
        }
    }

    async fn read_all(&self, table: &mut PeerTable) {
        let list = async || api::list(&self.api, Selection::Nodes, |node| table.compact(seen(node))).await;
        let (nodes, _) = self.retry(list).await;
        table.note_all_read(nodes, Instant::now());
    }

    async fn count_nodes(&self) -> Option<usize> {
        self.retry(async || api::count_nodes(&self.api).await).await
    }

    /// Routes stay as they are until there is an answer.
    async fn retry<T>(&self, ask: impl AsyncFn() -> Result<T, api::Error>) -> T {
        let mut backoff = Backoff::for_api();
        loop {
            match ask().await {
                Ok(answer) => {
                    self.health.clear(SUBJECT);
                    return answer;
                }
                Err(error) => {
                    if error.is_general() {
                        self.health.raise(
                            SUBJECT,
                            Severity::Starting,
                            "some peers' Nodes cannot be read yet, so their routes stay as they are",
                        );
                    } else {
                        let message = format!("cannot read the peer list: {}", error.advise(api::PEERS_REMEDY));
                        self.health.raise(SUBJECT, Severity::Fault, message);
                    }
                    self.api.pause(&mut backoff, &error).await;
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use tokio::time::timeout;

    use super::*;
    use crate::api::fake::FakeServer;
    use crate::base::testing::with_paused_time;
    use crate::peers::testing::peer;

    #[test]
    fn a_backlog_of_events_about_one_node_has_it_read_once() {
        with_paused_time(async {
            let (server, health) = (FakeServer::default(), Rc::<Health>::default());
            let ((peers, _routing), (_prober, suspects)) = (mpsc::channel(EVENTS_IN_FLIGHT), mpsc::channel(1));
            let mut source = PeerSource {
                api: server.api(&health),
                health,
                state_dir: PathBuf::new(),
                name: None,
                peers,
                unverified: mpsc::channel(1).0,
                suspects,
                records: watch::Sender::default(),
            };
            let (node_watch, nodes) = mpsc::channel(EVENTS_IN_FLIGHT);
            let mut queues = WatchQueues { records: mpsc::channel(1).1, nodes };
            for name in ["a", "b", "a", "b", "a", "b"] {
                server.put_node(json!({"metadata": {"name": name}}));
                let peer = Rc::new(peer(name, "10.244.1.0/24", "192.0.2.1/24", None));
                node_watch.try_send(NodeEvent::Deleted(SeenNode { peer, version: 1 })).unwrap();
            }

            let (mut table, is_busy) = (PeerTable::default(), watch::Sender::default());
            let following = source.follow_changes(&mut table, &mut queues, &is_busy);
            assert!(timeout(Duration::from_secs(1), following).await.is_err(), "it fell back");
            let read = Vec::from_iter(server.take_requests().into_iter().map(|it| it.query["fieldSelector"].clone()));
            assert_eq!(read, ["metadata.name%3Da", "metadata.name%3Db"]);
        });
    }
}
