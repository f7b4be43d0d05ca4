//! Writes the difference to the API server, one stage at a time.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Node;
use tokio::time::Instant;

use super::change::{Change, Difference, Stage, difference};
use super::duplicates::possible_duplicates;
use super::events::{Event, Queue};
use super::hold_down::{Cause, HoldDown};
use super::ownership::Ownership;
use super::problems::{Problems, Topic};
use super::wanted::Wanted;
use super::writes::patch;
use crate::api::{self, Api};
use crate::config::Config;

const GIVEN_BACK: &str =
    "the kubelet writes the addresses, as it does without --cloud-provider=external, so the agent leaves them to it";

pub enum Progress {
    /// The write succeeded, and this is the Node after it.
    Wrote(Box<Node>),
    /// The write was refused or deferred. The Node must be read again before the next step.
    Refused,
    /// No more can be written now.
    Settled { problems: Problems, retry_at: Option<Instant> },
}

/// The changes for one request.
struct Batch {
    stage: Stage,
    changes: Vec<Change>,
}

#[derive(Default)]
pub struct Writer {
    hold_down: HoldDown,
    /// Set after a request with several changes is refused, to find the one at fault.
    one_by_one: bool,
}

impl Writer {
    /// Forgets refusals and contested fields, which do not apply to a new Node of the same name.
    pub fn reset(&mut self) {
        self.hold_down = HoldDown::default();
    }

    /// Whether it is backing off from the addresses or the boot ID, because another writer keeps overwriting them.
    pub fn backs_off_from_host_fields(&self, now: Instant) -> bool {
        self.hold_down.contested(now).any(|change| matches!(change, Change::Addresses(_) | Change::Inventory(_)))
    }

    /// Makes at most one write. An error means that our copy of the Node can no longer be trusted.
    pub async fn step(
        &mut self,
        api: &Api,
        config: &Config,
        node: &Node,
        wanted: &Wanted,
        heartbeat_due: bool,
        events: &mut Queue,
    ) -> Result<Progress, api::Error> {
        let now = Instant::now();
        let mut found = difference(node, wanted);
        if heartbeat_due && !Ownership::of(node).is_newer() {
            found.changes.push(Change::Heartbeat);
        }
        let Some(batch) = self.next_batch(&found.changes, now) else {
            self.one_by_one = false;
            return Ok(self.settled(found, now));
        };
        let duplicates = possible_duplicates(api, config, &wanted.name, &batch.changes).await?;
        if !duplicates.is_empty() {
            for duplicate in duplicates {
                self.hold_down.note_possible_duplicate(duplicate, Instant::now());
            }
            return Ok(Progress::Refused);
        }
        match send(api, node, wanted, &batch).await {
            Ok(written) => {
                for change in &batch.changes {
                    if self.hold_down.note_written(change, now) {
                        events.note_change(node, change);
                    }
                    if !matches!(change, Change::Heartbeat | Change::Ownership) {
                        tracing::info!("Node {}: {change}", wanted.name);
                    }
                }
                if Ownership::of(node).addresses && !Ownership::of(&written).addresses {
                    tracing::info!("Node {}: {GIVEN_BACK}", wanted.name);
                    events.push(Event::normal("AddressesGivenBack", GIVEN_BACK));
                }
                Ok(Progress::Wrote(Box::new(written)))
            }
            Err(error) if error.is_general() || error.is_stale_write() => Err(error),
            Err(error) => {
                match batch.changes.as_slice() {
                    [change] => self.hold_down.note_refused(change, &error, &wanted.name, Instant::now()),
                    _ => self.one_by_one = true,
                }
                Ok(Progress::Refused)
            }
        }
    }

    fn next_batch(&self, changes: &[Change], now: Instant) -> Option<Batch> {
        let mut open: Vec<&Change> = changes.iter().filter(|it| self.hold_down.deferral(it, now).is_none()).collect();
        // A label that only met a server error will still land, and must do so before the taint goes.
        if changes.iter().any(|change| change.stage() < Stage::Taint && self.hold_down.met_server_error(change)) {
            open.retain(|change| change.stage() != Stage::Taint);
        }
        let first = *open.iter().min_by_key(|change| change.stage())?;
        let stage = first.stage();
        // A change that was refused before goes alone, so that it cannot take others down with it.
        if self.one_by_one || self.hold_down.was_refused(first) {
            return Some(Batch { stage, changes: vec![first.clone()] });
        }
        open.retain(|change| change.stage() == stage && !self.hold_down.was_refused(change));
        Some(Batch { stage, changes: open.into_iter().cloned().collect() })
    }

    fn settled(&self, left: Difference, now: Instant) -> Progress {
        let mut problems = Problems::new();
        for (problem, message) in left.problems {
            problems.insert(Topic::NeedsOperator(problem), message);
        }
        let mut ends = Vec::new();
        for change in &left.changes {
            if let Some(deferral) = self.hold_down.deferral(change, now) {
                let field = change.field();
                let topic = if deferral.cause == Cause::PossibleDuplicate {
                    Topic::PossibleDuplicate { field }
                } else {
                    Topic::HeldBack { field, stage: change.stage() }
                };
                problems.insert(topic, deferral.message);
                ends.push(deferral.until);
            }
        }
        Progress::Settled { problems, retry_at: ends.into_iter().min() }
    }
}

async fn send(api: &Api, node: &Node, wanted: &Wanted, batch: &Batch) -> Result<Node, api::Error> {
    let body = patch(node, wanted, &batch.changes, Timestamp::now());
    match batch.stage {
        // A strategic patch would regroup the addresses by type, even when told to replace the list.
        Stage::Addresses => api.merge_status(&wanted.name, &body).await,
        Stage::Status => api.patch_status(&wanted.name, &body).await,
        Stage::Spec | Stage::Labels | Stage::Cordon | Stage::Taint => api.patch(&wanted.name, &body).await,
    }
}
