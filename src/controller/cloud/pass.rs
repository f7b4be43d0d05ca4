//! One pass over the cloud: it reads the machines and the routes, writes the routes that are due, and deletes the Nodes
//! that may go.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use tokio::time::Instant;

use super::interface::{Cloud, CloudError, Machine, Route};
use super::machines::{self, Fate, History, Survey};
use super::node::{Located, Node};
use super::node_writer::{self, Finding};
use super::routes::{self, Memory, Need};
use super::table_writer::{GRACE, Routing, TableWriter};
use crate::base::retry::RateLimiter;
use crate::config::{CloudControl, PodRange};
use crate::controller::cluster::{self, Cluster, Versioned};
use crate::controller::settings::Settings;
use crate::health::{Health, Severity};

const ROUTES: &str = "the cloud's routes";
const MACHINES: &str = "the cloud's machines";
/// Writes that all fail, as for a missing right, must not use up the account's requests.
const FAILURES_PER_PASS: usize = 5;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Cluster(#[from] cluster::Error),
    #[error(transparent)]
    Cloud(#[from] CloudError),
}

pub struct Outcome {
    /// By the Node's name.
    pub findings: BTreeMap<String, Finding>,
    /// Whether another pass may soon find more to do.
    pub is_unsettled: bool,
}

pub struct Passes<'a, K, C> {
    cluster: &'a K,
    cloud: &'a C,
    settings: &'a CloudControl,
    health: &'a Health,
    writer: TableWriter,
    /// EC2 refills an account's bucket for such writes at five a second.
    limiter: RateLimiter,
    history: History,
    /// The UIDs of the Nodes that have had their Event.
    reported_gone: BTreeSet<String>,
}

type Machines = BTreeMap<String, Machine>;

impl<K, C> Drop for Passes<'_, K, C> {
    fn drop(&mut self) {
        self.health.metrics.controller.clear_cloud();
        [ROUTES, MACHINES].into_iter().for_each(|subject| self.health.withdraw(subject));
    }
}

impl<'a, K: Cluster, C: Cloud> Passes<'a, K, C> {
    pub fn new(cluster: &'a K, cloud: &'a C, settings: &'a CloudControl, health: &'a Health) -> Self {
        let limiter = RateLimiter::new(Duration::from_millis(500), 10);
        let (writer, history, reported_gone) = Default::default();
        Passes { cluster, cloud, settings, health, writer, limiter, history, reported_gone }
    }

    pub async fn run(&mut self, mut nodes: Vec<Node>) -> Result<Outcome, Error> {
        let mut machines = self.read_machines(&mut nodes).await?;
        let (mut routings, has_written) = self.keep_routes(&nodes, &mut machines).await?;
        let survey = self.history.survey(&self.locate(&nodes, &machines), Instant::now());
        self.report_machines(&survey, nodes.len()).await;
        for node in self.nodes_to_delete(&survey).await? {
            match self.cluster.delete_node(&node.name, &node.subject.uid, &node.version).await {
                Err(error) if error.is_stale_write() => continue,
                outcome => outcome?,
            }
            self.cluster.warn(&node.name, "DeletingNode", "deleted the Node, as its machine is gone").await;
        }
        let now = self.cluster.now();
        let awaits_machine = survey.fates.iter().any(|(node, fate)| *fate == Fate::Unlisted && node.is_new(now));
        let findings = survey.fates.iter().map(|(node, fate)| {
            let finding = Finding { subject: node.subject.clone(), fate: *fate, routing: routings.remove(&node.name) };
            (node.name.clone(), finding)
        });
        Ok(Outcome { findings: findings.collect(), is_unsettled: has_written || awaits_machine })
    }

    /// What [`Passes::run`] and the writer of Nodes would do now.
    pub async fn preview(&mut self, mut nodes: Vec<Node>) -> Result<Vec<String>, Error> {
        let machines = self.read_machines(&mut nodes).await?;
        let located = self.locate(&nodes, &machines);
        let (mut lines, mut routings) = (Vec::new(), BTreeMap::new());
        if let Some((routes, _, memory)) = self.read_routes().await? {
            let plan = routes::plan(&located, &routes, &self.settings.route_tables, &memory);
            for (name, need) in &plan.needs {
                lines.extend(need.writes.iter().map(|(write, _)| format!("would {write}, for Node {name}")));
                let once_written = self.writer.judge(&Need { writes: Vec::new(), ..need.clone() });
                routings.extend(once_written.map(|routing| (*name, routing)));
            }
            lines.extend(plan.stale.iter().map(|write| format!("would {write}, after {} s", GRACE.as_secs())));
        }
        let survey = self.history.survey(&located, Instant::now());
        for (node, fate) in survey.fates.iter().copied() {
            let finding = Finding { subject: node.subject.clone(), fate, routing: routings.remove(node.name.as_str()) };
            let changes = node_writer::changes(node, Some(&finding), self.keeps_routes(), self.cluster.now());
            lines.extend(changes.iter().map(|change| format!("would, on Node {}, {change}", node.name)));
        }
        lines.extend(self.describe_machines(&survey, nodes.len()));
        lines.extend(self.nodes_to_delete(&survey).await?.iter().map(|it| format!("would delete Node {}", it.name)));
        Ok(lines)
    }

    fn keeps_routes(&self) -> bool {
        !self.settings.route_tables.is_empty()
    }

    fn counted<T>(&self, outcome: Result<T, CloudError>) -> Result<T, CloudError> {
        self.health
            .metrics
            .controller
            .count_cloud_request(outcome.as_ref().map_or_else(|it| it.failure.metric(), |_| "ok"));
        outcome
    }

    /// Also puts the oldest Node first.
    async fn read_machines(&self, nodes: &mut [Node]) -> Result<Machines, CloudError> {
        nodes.sort_by(|a, b| (a.created, &a.name).cmp(&(b.created, &b.name)));
        let ids = Vec::from_iter(nodes.iter().filter_map(|node| self.cloud.machine_id(&node.subject.provider_id)));
        if ids.is_empty() { Ok(Machines::new()) } else { self.counted(self.cloud.machines(&ids).await) }
    }

    fn locate<'n>(&self, nodes: &'n [Node], machines: &'n Machines) -> Vec<Located<'n>> {
        let locate = |node: &'n Node| {
            let machine_id = self.cloud.machine_id(&node.subject.provider_id);
            Located { node, machine_id, machine: machine_id.and_then(|id| machines.get(id)) }
        };
        nodes.iter().map(locate).collect()
    }

    /// The routes, the stored memory, and that with today's ranges. `None` without `--cloud-routes`.
    async fn read_routes(&self) -> Result<Option<(Vec<Route>, Versioned<Memory>, Memory)>, Error> {
        if !self.keeps_routes() {
            return Ok(None);
        }
        let stored: Versioned<Memory> = self.cluster.read().await?;
        let settings = Settings::read(self.cluster).await?;
        let ranges = [settings.shared_ranges("clusterCIDR"), settings.kubeadm_ranges("clusterCIDR")];
        let mut memory = stored.contents.clone();
        if let Some(ranges) = ranges.into_iter().find(|ranges| !ranges.is_empty() && settings.shared.is_ok()) {
            let stated = settings.shared.iter().flatten().flat_map(|shared| &shared.pod_ranges);
            let stated = Vec::from_iter(stated.flat_map(PodRange::cidrs));
            memory.pod_ranges = if stated.is_empty() { ranges.clone() } else { stated };
            memory.cluster_cidrs = ranges;
        }
        let routes = self.counted(self.cloud.routes(&self.settings.route_tables).await)?;
        Ok(Some((routes, stored, memory)))
    }

    /// Returns the state of each Node's routes, by its name, and whether any write succeeded.
    async fn keep_routes(
        &mut self,
        nodes: &[Node],
        machines: &mut Machines,
    ) -> Result<(BTreeMap<String, Routing>, bool), Error> {
        let Some((mut routes, stored, mut memory)) = self.read_routes().await? else { return Ok(Default::default()) };
        let tables = &self.settings.route_tables;
        self.writer.amend(&mut routes, machines, Instant::now());
        let plan = routes::plan(&self.locate(nodes, machines), &routes, tables, &memory);
        let due = self.writer.due(&plan, Instant::now());
        // A route is remembered before it is made, so that none is left behind by a crash.
        memory.routes = plan.own.into_iter().chain(due.iter().filter_map(|(_, own)| own.clone())).collect();
        if memory != stored.contents {
            self.cluster.write(&stored.version, &memory).await?;
        }

        let (mut has_written, mut failures) = (false, 0);
        for (write, _) in &due {
            if failures == FAILURES_PER_PASS || self.writer.is_held(write, Instant::now()) {
                continue;
            }
            self.limiter.wait().await;
            let outcome = self.counted(self.cloud.write(write).await);
            match &outcome {
                Ok(()) => {
                    tracing::info!("the cloud has taken the request to {write}");
                    has_written = true;
                }
                Err(error) if error.failure.is_general() => return Err(error.clone().into()),
                Err(_) => failures += 1,
            }
            self.writer.note(write, outcome, &routes, Instant::now());
            self.writer.amend(&mut routes, machines, Instant::now());
        }

        let plan = routes::plan(&self.locate(nodes, machines), &routes, tables, &memory);
        let judged = plan.needs.iter().filter_map(|(name, need)| Some(((*name).to_owned(), self.writer.judge(need)?)));
        let routings: BTreeMap<String, Routing> = judged.collect();
        let undeleted = plan.stale.iter().find_map(|it| Some(format!("cannot {it}: {}", self.writer.error_of(it)?)));
        self.report_routes(&routings, undeleted);
        Ok((routings, has_written))
    }

    fn report_routes(&self, routings: &BTreeMap<String, Routing>, undeleted: Option<String>) {
        let failures = Vec::from_iter(routings.iter().filter_map(|(name, routing)| match routing {
            Routing::Failed { why, .. } => Some((name, why)),
            _ => None,
        }));
        let routed = routings.values().filter(|routing| **routing == Routing::Routed).count();
        let pending = routings.len() - routed - failures.len();
        for (state, count) in [("routed", routed), ("pending", pending), ("failed", failures.len())] {
            self.health.metrics.controller.set_routed_nodes(state, count);
        }
        let first = failures.first().map(|(name, why)| format!("{} Nodes lack routes; {name}: {why}", failures.len()));
        self.health.track(ROUTES, Severity::Unmet, first.or(undeleted).map_or(Ok(()), Err));
    }

    async fn report_machines(&mut self, survey: &Survey<'_>, all_nodes: usize) {
        for state in [Fate::Running, Fate::Stopped, Fate::Terminated, Fate::Unlisted].map(Fate::metric) {
            let count = survey.fates.iter().filter(|(_, fate)| fate.metric() == state).count();
            self.health.metrics.controller.set_machines(state, count);
        }
        self.health.track(MACHINES, Severity::Warning, self.describe_machines(survey, all_nodes).map_or(Ok(()), Err));
        let before = std::mem::take(&mut self.reported_gone);
        for (node, _) in survey.fates.iter().filter(|(_, fate)| fate.is_gone()) {
            if !before.contains(&node.subject.uid) {
                let message = format!("its machine {} is gone from the cloud", node.subject.provider_id);
                self.cluster.warn(&node.name, "MachineGone", &message).await;
            }
            self.reported_gone.insert(node.subject.uid.clone());
        }
    }

    fn describe_machines(&self, survey: &Survey<'_>, all_nodes: usize) -> Option<String> {
        if survey.fates.is_empty() && all_nodes > 0 {
            let remedy = "check --cloud-region, and give the agents --cloud-provider";
            return Some(format!("no Node has a providerID of this cloud and region; {remedy}"));
        }
        let now = self.cluster.now();
        let is_missing =
            |(node, fate): &&(&Node, Fate)| fate.is_gone() || (*fate == Fate::Unlisted && !node.is_new(now));
        let missing = Vec::from_iter(survey.fates.iter().filter(is_missing));
        let (example, _) = missing.first()?;
        let remedy = match &survey.doubt {
            Some(doubt) => format!("no Node is deleted, as {doubt}"),
            None => "delete any such Node that stays".to_owned(),
        };
        Some(format!("the cloud has no machine for {} Nodes, such as {}; {remedy}", missing.len(), example.name))
    }

    async fn nodes_to_delete<'n>(&self, survey: &Survey<'n>) -> Result<Vec<&'n Node>, cluster::Error> {
        let mut chosen = Vec::new();
        for node in survey.deletable().filter(|_| self.settings.deletes_gone_nodes) {
            if machines::is_still(node, self.cluster.last_renewal(&node.name).await?, self.cluster.now()) {
                chosen.push(node);
            }
        }
        Ok(chosen)
    }
}
