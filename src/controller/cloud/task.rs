//! The loops for the cloud. One follows the Nodes, one makes passes over the cloud, and one writes to the Nodes. The
//! last does not wait for the cloud, so a new Node is unavailable at once.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::time::Duration;

use tokio::sync::{Notify, mpsc};
use tokio::time::{sleep, timeout};

use super::interface::Cloud;
use super::node::Node;
use super::node_writer::{self, Change, Finding};
use super::pass::{Error, Passes};
use crate::api::NodeEvent;
use crate::base::retry::Backoff;
use crate::config::CloudControl;
use crate::controller::cluster::Cluster;
use crate::health::{Health, ScopedConcern, Severity};

const CLOUD: &str = "the cloud";
const WRITES: &str = "the writes to Nodes";
const AT_REST: Duration = Duration::from_secs(60);
/// The least time between two passes. It grows with the Nodes, so that they cost about a request a second at most.
const GAP: Duration = Duration::from_secs(5);
const GAP_PER_NODE: Duration = Duration::from_millis(10);

#[derive(Default)]
struct Shared {
    nodes: RefCell<BTreeMap<String, Node>>,
    findings: RefCell<BTreeMap<String, Finding>>,
    /// The first comes with the first list.
    pass_due: Notify,
    writes_due: Notify,
}

/// It never returns.
pub async fn run(cluster: &impl Cluster, cloud: &impl Cloud, settings: &CloudControl, health: &Health) {
    let _concerns = [CLOUD, WRITES].map(|subject| ScopedConcern { health, subject });
    health.raise(CLOUD, Severity::Starting, "reading the cloud");
    let (shared, (sender, events)) = (Shared::default(), mpsc::channel(64));
    tokio::join!(
        cluster.follow_nodes(sender),
        shared.note_nodes(events),
        shared.make_passes(Passes::new(cluster, cloud, settings, health), health),
        shared.write_nodes(cluster, cloud, !settings.route_tables.is_empty(), health),
    );
}

/// What [`run`] would do now.
pub async fn preview(
    cluster: &impl Cluster,
    cloud: &impl Cloud,
    settings: &CloudControl,
    health: &Health,
    nodes: Vec<Node>,
) -> Result<Vec<String>, Error> {
    Passes::new(cluster, cloud, settings, health).preview(nodes).await
}

impl Shared {
    async fn note_nodes(&self, mut events: mpsc::Receiver<NodeEvent<Node>>) {
        while let Some(event) = events.recv().await {
            let mut nodes = self.nodes.borrow_mut();
            let (needs_pass, needs_writes) = match event {
                NodeEvent::Listed(all) => {
                    *nodes = all.into_iter().map(|node| (node.name.clone(), node)).collect();
                    (true, true)
                }
                NodeEvent::Changed(node) => match nodes.insert(node.name.clone(), node.clone()) {
                    Some(old) => (old.subject != node.subject, Node { version: node.version.clone(), ..old } != node),
                    None => (true, true),
                },
                NodeEvent::Deleted(node) => (nodes.remove(&node.name).is_some(), false),
            };
            if needs_pass {
                self.pass_due.notify_one();
            }
            if needs_writes {
                self.writes_due.notify_one();
            }
        }
    }

    async fn make_passes(&self, mut passes: Passes<'_, impl Cluster, impl Cloud>, health: &Health) {
        let mut backoff = Backoff::new(2 * GAP, AT_REST);
        self.pass_due.notified().await;
        loop {
            let nodes: Vec<Node> = self.nodes.borrow().values().cloned().collect();
            let gap = GAP + GAP_PER_NODE.mul_f64(nodes.len() as f64);
            let outcome = passes.run(nodes).await.map_err(|error| format!("a pass over the cloud has failed: {error}"));
            let Some(outcome) = health.track(CLOUD, Severity::Fault, outcome) else {
                self.findings.take();
                sleep(backoff.delay().max(gap)).await;
                continue;
            };
            backoff.reset();
            self.findings.replace(outcome.findings);
            self.writes_due.notify_one();
            sleep(gap).await;
            if !outcome.is_unsettled {
                timeout(AT_REST.saturating_sub(gap), self.pass_due.notified()).await.ok();
            }
        }
    }

    async fn write_nodes(&self, cluster: &impl Cluster, cloud: &impl Cloud, keeps_routes: bool, health: &Health) {
        let next_change = |name: &String| -> Option<(Node, Change)> {
            let (nodes, findings) = (self.nodes.borrow(), self.findings.borrow());
            let node = nodes.get(name).filter(|node| cloud.machine_id(&node.subject.provider_id).is_some())?;
            let changes = node_writer::changes(node, findings.get(name), keeps_routes, cluster.now());
            // A write gives the Node another version, so any second change waits for that to arrive.
            Some((node.clone(), changes.into_iter().next()?))
        };
        let mut backoff = Backoff::new(Duration::from_millis(500), AT_REST);
        loop {
            let names = Vec::from_iter(self.nodes.borrow().keys().filter(|it| next_change(it).is_some()).cloned());
            let (mut is_done, mut trouble) = (true, Ok(()));
            for name in &names {
                let Some((node, change)) = next_change(name) else { continue };
                if let Err(error) = node_writer::apply(cluster, &node, &change).await {
                    is_done = false;
                    if !error.is_stale_write() {
                        trouble = trouble.and(Err(format!("Node {name}: cannot {change}: {error}")));
                    }
                    if !error.is_refusal() {
                        break;
                    }
                }
            }
            health.track(WRITES, Severity::Fault, trouble);
            if is_done {
                backoff.reset();
                self.writes_due.notified().await;
            } else {
                timeout(backoff.delay(), self.writes_due.notified()).await.ok();
            }
        }
    }
}
