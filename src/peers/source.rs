//! Where peers come from: a watch on all Nodes, or records and the Nodes that have none.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::path::PathBuf;
use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep, sleep_until, timeout_at};

use super::peer::Peer;
use super::record::Recorded;
use super::stored::StoredPeers;
use super::table::Roster;
use crate::api::{self, Api, NodeEvent, Selection, wire};
use crate::base::retry::{Backoff, jittered, until};
use crate::base::{publish, store};
use crate::health::{Health, Line, Severity, TOLERATED_LAG};

const SUBJECT: &str = "the source of peers";
/// A reader that falls this far behind makes the watch wait.
const EVENTS_IN_FLIGHT: usize = 64;
/// With more Nodes than this to read again and again, a watch on all is cheaper.
const MOST_DISPUTES: usize = 32;
const CENSUS_INTERVAL: Duration = Duration::from_secs(600);
/// For the watches to bring a Node that has just come or gone.
const RECOUNT: Duration = Duration::from_secs(5);
/// The same at a start, where routes wait for it.
const FIRST_RECOUNT: Duration = Duration::from_millis(200);
/// Some agent asks this often whether records are on, and the others see the label that it sets.
const ASKED_EVERY: Duration = Duration::from_secs(20);
const LONGEST_PAUSE: Duration = Duration::from_secs(600);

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
    /// Peers whose probes fail.
    pub suspects: mpsc::Receiver<Rc<str>>,
    /// It also wakes its readers when this Node's own record may have changed.
    pub records: watch::Sender<Records>,
}

/// Why the agent goes back to watching all Nodes.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
enum Retreat {
    #[error("records are off, or this identity may not read them")]
    Off,
    #[error("more than {MOST_DISPUTES} Nodes have a record that is missing or wrong, or a contested pod CIDR")]
    Disputes,
}

/// What the two watches have brought, and the roster has yet to hear.
struct Inbox {
    records: mpsc::Receiver<NodeEvent<Recorded>>,
    nodes: mpsc::Receiver<NodeEvent<Rc<Peer>>>,
}

enum News {
    Records(NodeEvent<Recorded>),
    Nodes(NodeEvent<Rc<Peer>>),
}

impl Inbox {
    async fn next(&mut self) -> Option<News> {
        tokio::select! {
            Some(event) = self.records.recv() => Some(News::Records(event)),
            Some(event) = self.nodes.recv() => Some(News::Nodes(event)),
            else => None,
        }
    }

    fn is_empty(&self) -> bool {
        self.records.is_empty() && self.nodes.is_empty()
    }
}

fn peer_of(node: &wire::Node) -> Rc<Peer> {
    Rc::new(Peer::from_node(node))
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
fn is_too_many(reads: usize, roster: &Roster) -> bool {
    reads > MOST_DISPUTES && reads > roster.count() / 10
}

impl PeerSource {
    /// Never returns.
    pub async fn run(mut self) {
        let mut roster = if self.has_records().await {
            let stored = store::load::<StoredPeers>(&self.state_dir).await.unwrap_or_default();
            Roster::from_stored(stored.peers, Instant::now())
        } else {
            self.watch_nodes(Duration::ZERO).await
        };
        let mut backoff = Backoff::new(Duration::from_secs(1), LONGEST_PAUSE);
        loop {
            let began = Instant::now();
            let why = self.watch_records(&mut roster).await;
            if began.elapsed() > LONGEST_PAUSE {
                backoff.reset();
            }
            tracing::info!("watching all Nodes: {why}");
            self.health.metrics.reads_records.set(0);
            let delay = api::spread(roster.count());
            drop(roster);
            if delay > TOLERATED_LAG {
                self.health.raise(SUBJECT, Severity::Starting, "the peer list is about to be read again");
            }
            sleep(delay).await;
            // Each try costs a list of all Nodes.
            let pause = if why == Retreat::Disputes { jittered(LONGEST_PAUSE, 0.5) } else { backoff.delay() };
            roster = self.watch_nodes(pause).await;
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

    /// Returns `pause` after records were found to be on, with the Nodes to check them against.
    async fn watch_nodes(&self, pause: Duration) -> Roster {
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
        let mut roster = Roster::default();
        roster.note_nodes(NodeEvent::Listed(known.into_values().collect()), Instant::now());
        roster
    }

    async fn await_records(
        &self,
        pause: Duration,
        mut size: watch::Receiver<Option<usize>>,
        mut labels: watch::Receiver<bool>,
    ) {
        size.wait_for(Option::is_some).await.map(drop).ok();
        let size = || size.borrow().unwrap_or_default();
        // With labels in sight, the last answer may have come from a server that had not yet loaded its roles.
        let has_labels = *labels.borrow_and_update();
        let mut is_on = has_labels && self.has_records().await;
        let mut backoff = Backoff::new(Duration::from_secs(1), LONGEST_PAUSE);
        let mut heed_labels_from = Instant::now() + backoff.delay();
        while !is_on {
            publish(&self.records, Records::Off);
            let interval = LONGEST_PAUSE.min(ASKED_EVERY * size().max(3) as u32);
            let turn = Instant::now() + interval.mul_f64(2.0 * fastrand::f64());
            let sighting = async {
                sleep_until(heed_labels_from).await;
                labels.changed().await.ok();
            };
            tokio::select! {
                () = sleep_until(turn) => {}
                // A label may be left over, or this identity may not read records.
                () = sighting => heed_labels_from = Instant::now() + backoff.delay(),
            }
            is_on = self.has_records().await;
        }
        // Agents publish within one spread, and switch in the next, when few Nodes are left to list.
        sleep(api::spread(size())).await;
        self.records.send_replace(Records::On);
        sleep(api::longest_spread(size()) + pause).await;
    }

    async fn watch_records(&mut self, roster: &mut Roster) -> Retreat {
        let (api, health) = (self.api.clone(), self.health.clone());
        let (record_sender, records) = mpsc::channel(EVENTS_IN_FLIGHT);
        let (node_sender, nodes) = mpsc::channel(EVENTS_IN_FLIGHT);
        let mut inbox = Inbox { records, nodes };
        let unrecorded = watch::Sender::new(None);
        let mut selection = unrecorded.subscribe();
        let follow_nodes = async {
            if let Ok(Some(selection)) = selection.wait_for(Option::is_some).await.map(|known| *known) {
                api::follow(&api, selection, peer_of, node_sender).await;
            }
        };
        let (is_busy, lag) = watch::channel(false);
        let keep = async {
            let (total, first) = tokio::join!(self.count_nodes(), inbox.records.recv());
            self.note_records(roster, first.ok_or(Retreat::Off)?)?;
            let expected = total.map_or(usize::MAX, |total| total.saturating_sub(roster.records()));
            unrecorded.send_replace(Some(Selection::Unrecorded { expected, total: total.unwrap_or(roster.records()) }));
            roster.note_nodes(inbox.nodes.recv().await.ok_or(Retreat::Off)?, Instant::now());
            // A few Nodes cost no more than a page.
            if total.unwrap_or(roster.count()) <= api::FEW_NODES || is_too_many(roster.doubts(), roster) {
                self.read_all(roster).await;
            } else if total != Some(roster.count()) {
                self.recount(roster, &mut inbox).await?;
            }
            self.keep(roster, &mut inbox, &is_busy).await
        };
        let follow_records = api::follow(&api, Selection::Records, Recorded::from_config_map, record_sender);
        // The watches' news waits behind each reading, so a slow server must not leave the agent ready.
        let backlog = Line { health: &health, subject: "the news of peers" };
        tokio::select! {
            Err(why) = keep => why,
            () = follow_records => Retreat::Off,
            () = follow_nodes => Retreat::Off,
            () = backlog.report_lag("routes wait for the API server to send some peers' Nodes", lag) => Retreat::Off,
        }
    }

    /// A Node may have come between the count and the lists, as a new host's own does.
    async fn recount(&self, roster: &mut Roster, inbox: &mut Inbox) -> Result<(), Retreat> {
        let caught_up = Instant::now() + FIRST_RECOUNT;
        while let Ok(Some(news)) = timeout_at(caught_up, inbox.next()).await {
            self.note(roster, news)?;
        }
        self.read_due(roster).await?;
        if self.count_nodes().await != Some(roster.count()) {
            self.read_all(roster).await;
        }
        Ok(())
    }

    async fn keep(
        &mut self,
        roster: &mut Roster,
        inbox: &mut Inbox,
        is_busy: &watch::Sender<bool>,
    ) -> Result<Infallible, Retreat> {
        self.tell(roster).await?;
        tracing::info!("reading peers from their records");
        self.health.metrics.reads_records.set(1);
        let mut census = pin!(sleep(jittered(CENSUS_INTERVAL, 0.2)));
        let mut was_miscounted = false;
        loop {
            tokio::select! {
                Some(news) = inbox.next() => self.note(roster, news)?,
                Some(name) = self.suspects.recv() => roster.suspect(&name, Instant::now()),
                () = until(roster.next_check()) => {}
                // No watch shows a labelled Node with no record, nor the end of one whose record stays.
                () = &mut census => {
                    publish(is_busy, true);
                    let is_miscounted = self.count_nodes().await.is_some_and(|total| total != roster.count());
                    if is_miscounted && was_miscounted {
                        self.read_all(roster).await;
                    }
                    was_miscounted = is_miscounted && !was_miscounted;
                    let pause = if was_miscounted { RECOUNT } else { jittered(CENSUS_INTERVAL, 0.2) };
                    census.as_mut().reset(Instant::now() + pause);
                }
            }
            publish(is_busy, true);
            self.tell(roster).await?;
            publish(is_busy, !inbox.is_empty());
        }
    }

    fn note(&self, roster: &mut Roster, news: News) -> Result<(), Retreat> {
        match news {
            News::Records(event) => self.note_records(roster, event)?,
            News::Nodes(event) => roster.note_nodes(event, Instant::now()),
        }
        Ok(())
    }

    fn note_records(&self, roster: &mut Roster, event: NodeEvent<Recorded>) -> Result<(), Retreat> {
        let is_about = |name: &str| event.objects().iter().any(|record| *record.name == *name);
        let is_list = matches!(event, NodeEvent::Listed(_));
        let is_deletion = matches!(event, NodeEvent::Deleted(_));
        if (is_list && !is_about(api::RECORDS_SWITCH)) || (is_deletion && is_about(api::RECORDS_SWITCH)) {
            return Err(Retreat::Off);
        }
        if is_list || self.name.as_deref().is_some_and(is_about) {
            self.records.send_replace(Records::On);
        }
        roster.note_records(event, Instant::now());
        Ok(())
    }

    /// Reads the Nodes that are in doubt, and only then tells routing what has changed.
    async fn tell(&self, roster: &mut Roster) -> Result<(), Retreat> {
        self.read_due(roster).await?;
        for event in roster.take_news() {
            self.peers.send(event).await.ok();
        }
        Ok(())
    }

    async fn read_due(&self, roster: &mut Roster) -> Result<(), Retreat> {
        let now = Instant::now();
        loop {
            let due = roster.due(now);
            // All agents meet this at once, and a retreat spreads their lists.
            if is_too_many(due.len(), roster) {
                return Err(Retreat::Disputes);
            }
            for name in &due {
                self.read_one(roster, name, now).await;
            }
            if roster.disputes() > MOST_DISPUTES {
                return Err(Retreat::Disputes);
            }
            if due.is_empty() {
                return Ok(());
            }
        }
    }

    async fn read_one(&self, roster: &mut Roster, name: &Rc<str>, now: Instant) {
        let node = self.insist(async || api::list(&self.api, Selection::Node(name), peer_of).await).await.0.pop();
        let verdict = if node.is_some() { "is missing or differs from it" } else { "has outlived it" };
        if roster.note_read(name, node, now) {
            tracing::warn!("the record of Node {name} {verdict}, so the Node itself is believed");
        }
    }

    async fn read_all(&self, roster: &mut Roster) {
        let (nodes, _) = self.insist(async || api::list(&self.api, Selection::Nodes, peer_of).await).await;
        roster.note_all_read(nodes, Instant::now());
    }

    async fn count_nodes(&self) -> Option<usize> {
        self.insist(async || api::count_nodes(&self.api).await).await
    }

    /// Routes stay as they are until there is an answer.
    async fn insist<T>(&self, ask: impl AsyncFn() -> Result<T, api::Error>) -> T {
        let mut backoff = Backoff::for_api();
        loop {
            match ask().await {
                Ok(answer) => {
                    self.health.clear(SUBJECT);
                    return answer;
                }
                Err(error) => {
                    if error.is_general() {
                        self.health.raise(SUBJECT, Severity::Starting, "some peers' Nodes have yet to be read");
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
