//! Writes to the cloud's route tables: which are due, and what has come of them. Pure.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use ipnet::IpNet;
use tokio::time::Instant;

use super::interface::{CloudError, Failure, Machine, Route, Write};
use super::routes::{Need, OwnRoute, Plan};
use crate::base::ip::Family;

/// Reads lag behind writes. For this long, a write that succeeded counts for more than a read.
const READ_LAG: Duration = Duration::from_secs(60);
const RETRY: Duration = Duration::from_secs(120);
/// A full table is tried again after this long, or as soon as it has lost a route.
const RETRY_AT_QUOTA: Duration = Duration::from_secs(300);
/// A route goes only after no Node has needed it for this long, as Nodes are missing for a while after an etcd restore.
pub const GRACE: Duration = Duration::from_secs(120);
const DELETIONS_PER_MINUTE: usize = 10;
const WRITES_PER_PASS: usize = 40;

/// Whether a Node's pods can be reached.
#[derive(Clone, Debug, PartialEq)]
pub enum Routing {
    Routed,
    /// Its routes are about to be made.
    Pending,
    Failed {
        why: String,
        has_route: bool,
    },
}

/// A quota holds for each table and family.
struct FullTable {
    routes: usize,
    until: Instant,
    error: CloudError,
}

#[derive(Default)]
pub struct TableWriter {
    /// The oldest first.
    recent: Vec<(Write, Instant)>,
    failed: BTreeMap<Write, (CloudError, Instant)>,
    full: BTreeMap<(String, Family), FullTable>,
    stale_since: BTreeMap<Write, Instant>,
}

fn count(routes: &[Route], (table, family): &(String, Family)) -> usize {
    routes.iter().filter(|route| route.table == *table && Family::of_net(route.destination) == *family).count()
}

fn quota_of(write: &Write) -> Option<(String, Family)> {
    let Write::Create { table, destination, .. } = write else { return None };
    Some((table.clone(), Family::of_net(*destination)))
}

impl TableWriter {
    /// Adds the recent writes to what was read.
    pub fn amend(&mut self, routes: &mut Vec<Route>, machines: &mut BTreeMap<String, Machine>, now: Instant) {
        self.recent.retain(|(_, made)| now - *made < READ_LAG);
        for (write, _) in &self.recent {
            let mut remove = |table: &str, destination: IpNet| {
                routes.retain(|route| route.table != table || route.destination != destination);
            };
            match write.clone() {
                Write::StopSourceCheck { interface } => {
                    let interfaces = machines.values_mut().filter_map(|machine| machine.interface.as_mut());
                    interfaces.filter(|it| it.id == interface).for_each(|it| it.checks_source = false);
                }
                Write::Delete { table, destination } => remove(&table, destination),
                Write::Create { table, destination, interface } | Write::Replace { table, destination, interface } => {
                    remove(&table, destination);
                    let interface = Some(interface);
                    routes.push(Route { table, destination, machine: None, interface, is_blackhole: false });
                }
            }
        }
        self.full.retain(|quota, full| now < full.until && count(routes, quota) >= full.routes);
    }

    /// The writes to try now. Deletions come first, as they make room, and those that have failed before come last.
    pub fn due(&mut self, plan: &Plan<'_>, now: Instant) -> Vec<(Write, Option<OwnRoute>)> {
        let since = |write: &Write| self.stale_since.get(write).copied().unwrap_or(now);
        self.stale_since = plan.stale.iter().map(|write| (write.clone(), since(write))).collect();
        let needed = || plan.needs.iter().flat_map(|(_, need)| &need.writes);
        let planned: BTreeSet<&Write> = needed().map(|(write, _)| write).chain(&plan.stale).collect();
        self.failed.retain(|write, _| planned.contains(write));

        let is_due = |write: &Write| !self.is_held(write, now);
        let deleted = self.recent.iter().filter(|(write, _)| matches!(write, Write::Delete { .. })).count();
        let overdue = self.stale_since.iter().filter(|(write, since)| now - **since >= GRACE && is_due(write));
        let deletions = overdue.take(DELETIONS_PER_MINUTE.saturating_sub(deleted)).map(|it| (it.0.clone(), None));
        let mut due = Vec::from_iter(deletions.chain(needed().filter(|(write, _)| is_due(write)).cloned()));
        due.sort_by_key(|(write, _)| self.failed.contains_key(write));
        due.truncate(WRITES_PER_PASS);
        due
    }

    pub fn is_held(&self, write: &Write, now: Instant) -> bool {
        self.full_table(write).is_some() || self.failed.get(write).is_some_and(|(_, until)| now < *until)
    }

    fn full_table(&self, write: &Write) -> Option<&FullTable> {
        self.full.get(&quota_of(write)?)
    }

    /// `routes` are [amended](TableWriter::amend) with all earlier writes.
    pub fn note(&mut self, write: &Write, outcome: Result<(), CloudError>, routes: &[Route], now: Instant) {
        match (outcome, quota_of(write)) {
            (Ok(()), _) => {
                self.failed.remove(write);
                self.recent.push((write.clone(), now));
            }
            (Err(error), Some(quota)) if error.failure == Failure::Quota => {
                let full = FullTable { routes: count(routes, &quota), until: now + RETRY_AT_QUOTA, error };
                self.full.insert(quota, full);
            }
            (Err(error), _) => drop(self.failed.insert(write.clone(), (error, now + RETRY))),
        }
    }

    /// `None` if the cloud has contradicted what was read.
    pub fn judge(&self, need: &Need) -> Option<Routing> {
        let failed = |why: String| Some(Routing::Failed { why, has_route: need.has_route });
        if let Some(obstacle) = &need.obstacle {
            return failed(obstacle.clone());
        }
        let mut failures = need.writes.iter().filter_map(|(write, _)| Some((write, self.error_of(write)?)));
        match failures.next() {
            Some((_, error)) if error.failure == Failure::Stale => None,
            Some((write, error)) => failed(format!("cannot {write}: {error}")),
            None if need.writes.is_empty() => Some(Routing::Routed),
            None => Some(Routing::Pending),
        }
    }

    pub fn error_of(&self, write: &Write) -> Option<&CloudError> {
        self.full_table(write).map(|full| &full.error).or(self.failed.get(write).map(|(error, _)| error))
    }
}
