//! The allocator's loop.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use ipnet::IpNet;
use serde_json::json;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, timeout_at};

use super::blocks::usage;
use super::ledger::{Ledger, Reservation};
use super::node::Node;
use super::pool::{Pool, Shortage};
use super::rules::Rules;
use crate::api::NodeEvent;
use crate::base::retry::Backoff;
use crate::base::text::join;
use crate::controller::cluster::{Cluster, Error, Versioned};
use crate::health::{Health, ScopedConcern, Severity};

const SUBJECT: &str = "the allocator";
const PROBLEMS: &str = "the pod ranges";
/// The rules are read this often, and a write that was refused is tried again.
const INTERVAL: Duration = Duration::from_secs(10);
/// No block is given by rules that are older than this.
const FRESH: Duration = Duration::from_secs(2);
/// This many Nodes share one write to the ledger.
const BATCH: usize = 64;
/// A slow admission webhook delays each write to a Node by seconds.
const WRITES_AT_ONCE: usize = 16;
/// Keeps the ledger small while the server refuses the writes to Nodes.
const MAX_RESERVATIONS: usize = 1024;
/// Events are sent between batches, and must not hold those up.
const EVENTS_AT_ONCE: usize = 16;

/// It never returns.
pub async fn run(cluster: &impl Cluster, health: &Health) {
    let _concerns = [SUBJECT, PROBLEMS].map(|subject| ScopedConcern { health, subject });
    health.raise(SUBJECT, Severity::Starting, "reading the Nodes' pod CIDRs");
    let mut backoff = Backoff::for_api();
    loop {
        let started = Instant::now();
        if let Err(error) = session(cluster, health).await {
            health.raise(SUBJECT, Severity::Fault, format!("cannot give out pod CIDRs: {error}"));
        }
        if started.elapsed() > INTERVAL {
            backoff.reset();
        }
        sleep(backoff.delay()).await;
    }
}

/// Lasts until a request fails or the watch has to list again. Nothing that it knew is trusted after that.
async fn session(cluster: &impl Cluster, health: &Health) -> Result<(), Error> {
    let Versioned { contents: mut ledger, version } = cluster.read::<Ledger>().await?;
    ledger.epoch = ledger.epoch.wrapping_add(1);
    let version = cluster.write(&version, &ledger).await?;

    let (sender, mut events) = mpsc::channel(4 * BATCH);
    let allocating = async {
        let Some(NodeEvent::Listed(nodes)) = events.recv().await else { return Ok(()) };
        let allocator = Allocator {
            cluster,
            health,
            pool: Pool::new(nodes, ledger.reservations.clone()),
            rules: Rules::read(cluster, &Rules::stored(&ledger)).await?,
            rules_read: Instant::now(),
            ledger: Versioned { contents: ledger, version },
            attempts: BTreeMap::new(),
        };
        allocator.run(&mut events).await
    };
    tokio::select! {
        outcome = allocating => outcome,
        () = cluster.follow_nodes::<Node>(sender) => Ok(()),
    }
}

/// What has been done for a Node that still has no pod CIDR.
#[derive(Default)]
struct Attempt {
    /// The version that was written to.
    version: Option<String>,
    /// The message of the last Event.
    told: Option<String>,
    /// Why it has none, if that is worth an Event.
    trouble: Option<(&'static str, String)>,
}

struct Allocator<'a, C> {
    cluster: &'a C,
    health: &'a Health,
    pool: Pool,
    rules: Rules,
    rules_read: Instant,
    ledger: Versioned<Ledger>,
    attempts: BTreeMap<Rc<str>, Attempt>,
}

impl<C> Drop for Allocator<'_, C> {
    fn drop(&mut self) {
        self.health.metrics.controller.clear_ranges();
    }
}

impl<C: Cluster> Allocator<'_, C> {
    async fn run(mut self, events: &mut mpsc::Receiver<NodeEvent<Node>>) -> Result<(), Error> {
        let mut report_at = Instant::now();
        loop {
            let is_report_due = Instant::now() >= report_at;
            if is_report_due {
                self.refresh_rules().await?;
                self.attempts.values_mut().for_each(|attempt| attempt.version = None);
            }
            let has_more = self.allocate().await? | self.send_events().await;
            if is_report_due {
                self.report().await?;
                report_at = Instant::now() + INTERVAL;
            }
            let mut next = if has_more { None } else { timeout_at(report_at, events.recv()).await.ok().flatten() };
            while let Some(event) = next.take().or_else(|| events.try_recv().ok()) {
                let name = match event {
                    NodeEvent::Listed(_) => return Ok(()),
                    NodeEvent::Changed(node) => {
                        let name = node.peer.name.clone();
                        self.pool.update(node);
                        name
                    }
                    NodeEvent::Deleted(node) => {
                        self.pool.remove(&node.peer.name);
                        node.peer.name
                    }
                };
                if self.pool.request(&name).is_none() {
                    self.attempts.remove(&name);
                }
            }
        }
    }

    /// Says whether they have changed.
    async fn refresh_rules(&mut self) -> Result<bool, Error> {
        if self.rules_read.elapsed() < FRESH {
            return Ok(false);
        }
        let rules = Rules::read(self.cluster, &self.rules).await?;
        self.rules_read = Instant::now();
        let has_changed = rules != self.rules;
        if has_changed {
            self.rules = rules;
            self.pool.search_anew();
        }
        Ok(has_changed)
    }

    /// Gives a batch of Nodes their blocks, and says whether more may be waiting.
    async fn allocate(&mut self) -> Result<bool, Error> {
        if !self.rules.allocates() {
            return Ok(false);
        }
        let batch = self.reserve_batch();
        if batch.is_empty() {
            return Ok(false);
        }
        if self.refresh_rules().await? {
            return Ok(true);
        }
        let reservations = self.pool.reservations().to_vec();
        self.store(Ledger { reservations, ..self.ledger.contents.clone() }).await?;
        let cluster = self.cluster;
        let writes = stream::iter(&batch).map(|reservation| async move {
            let Reservation { node, resource_version, pod_cidrs } = reservation;
            let patch = json!({"spec": {"podCIDR": pod_cidrs.first(), "podCIDRs": pod_cidrs}});
            (reservation, cluster.patch_node(node, resource_version, patch).await)
        });
        let mut writes = writes.buffer_unordered(WRITES_AT_ONCE);
        while let Some((Reservation { node, resource_version, pod_cidrs }, outcome)) = writes.next().await {
            let attempt = self.attempts.entry(node.clone()).or_default();
            (attempt.version, attempt.trouble) = (Some(resource_version.clone()), None);
            match outcome {
                Ok(()) => tracing::info!("gave Node {node} the pod CIDRs {}", join(pod_cidrs, ",")),
                Err(error) if error.is_stale_write() => {}
                Err(error) if error.is_refusal() => {
                    attempt.trouble = Some(("CIDRAssignmentFailed", format!("cannot write its pod CIDRs: {error}")));
                }
                Err(error) => return Err(error),
            }
        }
        Ok(batch.len() == BATCH)
    }

    fn reserve_batch(&mut self) -> Vec<Reservation> {
        let was_tried = |name: &Rc<str>, version: &String| {
            self.attempts.get(name).is_some_and(|attempt| attempt.version.as_ref() == Some(version))
        };
        let untried = self.pool.waiting().filter(|(name, request)| !was_tried(name, &request.version));
        let names: Vec<Rc<str>> = untried.map(|(name, _)| name.clone()).collect();
        let (mut batch, now) = (Vec::new(), self.cluster.now());
        for name in names {
            let reserved = self.pool.reservations();
            if reserved.len() >= MAX_RESERVATIONS && reserved.iter().all(|reservation| reservation.node != name) {
                continue;
            }
            match self.pool.reserve(&name, &self.rules, now) {
                Some(Ok(reservation)) => batch.push(reservation),
                Some(Err(shortage)) => {
                    let trouble = shortage.reason().map(|reason| (reason, format!("it has no pod CIDR: {shortage}")));
                    self.attempts.entry(name).or_default().trouble = trouble;
                }
                None => {}
            }
            if batch.len() == BATCH {
                break;
            }
        }
        batch
    }

    /// Says whether more may be due.
    async fn send_events(&mut self) -> bool {
        let mut sent = 0;
        for (name, Attempt { told, trouble, .. }) in &mut self.attempts {
            let Some((reason, message)) = trouble.as_ref().filter(|it| Some(&it.1) != told.as_ref()) else { continue };
            self.cluster.warn(name, reason, message).await;
            *told = Some(message.clone());
            sent += 1;
            if sent == EVENTS_AT_ONCE {
                return true;
            }
        }
        false
    }

    /// The ledger always gets the rules in force, so that a later leader has the last good ones.
    async fn store(&mut self, ledger: Ledger) -> Result<(), Error> {
        let ledger =
            Ledger { pod_ranges: self.rules.ranges.clone(), service_cidrs: self.rules.services.clone(), ..ledger };
        if ledger != self.ledger.contents {
            let version = self.cluster.write(&self.ledger.version, &ledger).await?;
            self.ledger = Versioned { contents: ledger, version };
        }
        Ok(())
    }

    async fn report(&mut self) -> Result<(), Error> {
        let Rules { ranges, services, .. } = &self.rules;
        let metrics = &self.health.metrics.controller;
        metrics.clear_ranges();
        let held: Vec<IpNet> = self.pool.held().map(|(_, cidr)| cidr).collect();
        for range in usage(ranges, services, &held) {
            metrics.set_range(&range.cidr, range.blocks, range.used, range.spare);
        }
        metrics.waiting_nodes.set((!ranges.is_empty()).then(|| self.pool.waiting().len()));

        let mut problems =
            Vec::from_iter(self.rules.refusal.clone().into_iter().chain(strays(&self.pool, &self.rules)));
        let mut troubles =
            self.attempts.iter().filter_map(|(name, attempt)| Some((name, &attempt.trouble.as_ref()?.1)));
        problems.extend(troubles.next().map(|(name, why)| format!("Node {name}: {why}{}", and_more(troubles.count()))));
        let trouble = if problems.is_empty() { Ok(()) } else { Err(problems.join(". Also, ")) };
        self.health.track(PROBLEMS, Severity::Warning, trouble);
        let obstacles = self.rules.describe_obstacles();
        self.health.track(SUBJECT, Severity::Unmet, obstacles.as_ref().map_or(Ok(()), Err));

        let problems = obstacles.into_iter().chain(problems).collect();
        self.store(Ledger { problems, ..self.ledger.contents.clone() }).await
    }
}

fn and_more(count: usize) -> String {
    if count == 0 { String::new() } else { format!(" (and {count} more)") }
}

/// Such Nodes keep their blocks.
fn strays(pool: &Pool, rules: &Rules) -> Option<String> {
    let is_outside = |cidr: &IpNet| rules.ranges.iter().flat_map(|it| it.cidrs()).all(|range| !range.contains(cidr));
    let mut strays = pool.held().filter(|(_, cidr)| !rules.ranges.is_empty() && is_outside(cidr));
    let (name, cidr) = strays.next()?;
    let more = and_more(strays.count());
    Some(format!("Node {name} has {cidr}, which is outside podRanges{more}; keep such ranges in clusterCIDR"))
}

/// What [`run`] would do now.
pub async fn preview(cluster: &impl Cluster, nodes: Vec<Node>) -> Result<Vec<String>, Error> {
    let ledger: Ledger = cluster.read().await?.contents;
    let rules = Rules::read(cluster, &Rules::stored(&ledger)).await?;
    let mut pool = Pool::new(nodes, ledger.reservations);
    let problems = [rules.describe_obstacles(), rules.refusal.clone(), strays(&pool, &rules)];
    let mut lines: Vec<String> = problems.into_iter().flatten().collect();
    let names: Vec<Rc<str>> = pool.waiting().filter(|_| rules.allocates()).map(|(name, _)| name.clone()).collect();
    for name in names {
        let outcome: Option<Result<Reservation, Shortage>> = pool.reserve(&name, &rules, cluster.now());
        lines.extend(outcome.map(|outcome| match outcome {
            Ok(reservation) => format!("would give Node {name} the pod CIDRs {}", join(reservation.pod_cidrs, ",")),
            Err(shortage) => format!("Node {name} would get no pod CIDR: {shortage}"),
        }));
    }
    Ok(lines)
}
