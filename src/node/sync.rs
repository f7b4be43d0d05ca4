//! Writes the difference to the API server, one stage at a time.

use std::collections::BTreeMap;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Node;
use tokio::time::Instant;

use super::change::{Change, Stage, difference};
use super::events::{self, Queue};
use super::gate::Gate;
use super::identity::standalone_labels;
use super::record::Record;
use super::wanted::Wanted;
use super::writes::{patch, registration};
use crate::api::{self, Api};

/// The Node is someone else's, and the agent must stop.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Foreign(pub String);

pub enum Progress {
    /// A request was made, so look again.
    Wrote(Box<Node>),
    Refused,
    Settled(Remainder),
}

/// What is left when no more can be written.
#[derive(Default)]
pub struct Remainder {
    /// By subject: the Event's reason and the message.
    pub problems: BTreeMap<String, (&'static str, String)>,
    pub retry_at: Option<Instant>,
}

#[derive(Default)]
pub struct Writer {
    gate: Gate,
    pub events: Queue,
    /// Set once a request with several changes is refused, to find the one at fault.
    singly: bool,
}

impl Writer {
    pub fn start_over(&mut self) {
        self.gate = Gate::default();
    }

    pub async fn register(&mut self, api: &Api, wanted: &Wanted) -> Result<Node, api::Error> {
        let mut plain = wanted.clone();
        let built_in = standalone_labels(&wanted.name);
        plain.identity.labels.retain(|key, _| built_in.contains_key(key));
        plain.identity.spare_labels.clear();
        let node = match api.create(&registration(wanted, Timestamp::now())).await {
            // One refused label must not keep the Node out. The others follow one by one.
            Err(error) if matches!(error.code(), Some(403 | 422)) && plain.identity != wanted.identity => {
                api.create(&registration(&plain, Timestamp::now())).await
            }
            outcome => outcome,
        }?;
        let addresses = crate::base::text::join(wanted.addresses.iter().flatten(), ", ");
        tracing::info!("registered Node {} with {addresses}", wanted.name);
        let blank = Node::default();
        for change in difference(&blank, wanted).changes {
            events::for_change(&blank, &change).into_iter().for_each(|event| self.events.push(event));
        }
        Ok(node)
    }

    /// Makes at most one request. An error means that our copy of the Node can no longer be trusted.
    pub async fn step(
        &mut self,
        api: &Api,
        node: &Node,
        wanted: &Wanted,
        heartbeat: bool,
    ) -> Result<Progress, api::Error> {
        let now = Instant::now();
        let mut found = difference(node, wanted);
        found.changes.extend((heartbeat && !Record::of(node).is_newer()).then_some(Change::Heartbeat));
        let Some(batch) = self.next_batch(&found.changes, now) else {
            self.singly = false;
            let mut remainder = Remainder::default();
            remainder
                .problems
                .extend(found.problems.into_iter().map(|(reason, text)| (reason.to_owned(), (reason, text))));
            for change in &found.changes {
                let Some((why, until)) = self.gate.barrier(change, now) else { continue };
                remainder.problems.insert(format!("the Node's {}", change.field()), ("UpdateHeldBack", why));
                remainder.retry_at = Some(remainder.retry_at.map_or(until, |earliest| earliest.min(until)));
            }
            return Ok(Progress::Settled(remainder));
        };
        let body = patch(node, wanted, &batch, Timestamp::now());
        let outcome = match batch.first().map(Change::stage) {
            // A strategic patch would regroup the addresses by type, even when told to replace the list.
            Some(Stage::Addresses) => api.merge_status::<Node>(&wanted.name, &body).await,
            Some(Stage::Status) => api.patch_status(&wanted.name, &body).await,
            _ => api.patch(&wanted.name, &body).await,
        };
        match outcome {
            Ok(written) => {
                for change in &batch {
                    self.gate.wrote(change, now);
                    events::for_change(node, change).into_iter().for_each(|event| self.events.push(event));
                    if !matches!(change, Change::Heartbeat | Change::Record) {
                        tracing::info!("Node {}: {change}", wanted.name);
                    }
                }
                Ok(Progress::Wrote(Box::new(written)))
            }
            Err(error) if error.is_general() || matches!(error.code(), Some(404 | 409)) => Err(error),
            Err(error) => {
                match batch.as_slice() {
                    [change] => self.gate.refused(change, &error, &wanted.name, Instant::now()),
                    _ => self.singly = true,
                }
                Ok(Progress::Refused)
            }
        }
    }

    fn next_batch(&self, changes: &[Change], now: Instant) -> Option<Vec<Change>> {
        // A label that only met a server error will still land, and must do so before the taint goes.
        let delayed = changes.iter().any(|change| change.stage() < Stage::Taint && self.gate.met_server_error(change));
        let open = changes
            .iter()
            .filter(|change| self.gate.barrier(change, now).is_none() && !(delayed && change.stage() == Stage::Taint));
        let first = open.clone().min_by_key(|change| change.stage())?;
        if self.singly || self.gate.was_refused(first) {
            return Some(vec![first.clone()]);
        }
        Some(open.filter(|change| change.stage() == first.stage() && !self.gate.was_refused(change)).cloned().collect())
    }
}
