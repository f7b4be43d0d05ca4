//! Events on the Node. They are core/v1, the only kind that a node identity may create.

use std::collections::VecDeque;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{self as core, Node};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serde_json::{Value, json};

use super::change::Change;
use super::conditions::{Condition, ConditionKind};
use crate::api::Api;

const QUEUE_LIMIT: usize = 32;

pub struct Event {
    /// `Normal` or `Warning`.
    kind: &'static str,
    reason: String,
    message: String,
}

impl Event {
    pub fn normal(reason: &str, message: &str) -> Event {
        Event { kind: "Normal", reason: reason.to_owned(), message: message.to_owned() }
    }

    pub fn warning(reason: &str, message: &str) -> Event {
        Event { kind: "Warning", ..Event::normal(reason, message) }
    }
}

/// The Event for a change that was made to `before`, if it is a transition.
fn for_change(before: &Node, change: &Change) -> Option<Event> {
    match change {
        Change::Condition(condition) if is_transition(before, condition) => Some(for_condition(condition)),
        Change::Inventory(inventory) => {
            let old = &before.status.as_ref()?.node_info.as_ref()?.boot_id;
            let new = &inventory.info.boot_id;
            if old.is_empty() || old == new {
                return None;
            }
            Some(Event::warning("Rebooted", &format!("the host has been rebooted, boot id: {new}")))
        }
        Change::Addresses(_) if before.status.is_some() => Some(Event::normal("AddressesChanged", &change.to_string())),
        Change::Cordon(true) => Some(Event::normal("Cordoned", &change.to_string())),
        Change::Cordon(false) => Some(Event::normal("Uncordoned", "the interruption notice is gone")),
        Change::RemoveTaint => Some(Event::normal("Synced", "the Node has its providerID, labels and addresses")),
        _ => None,
    }
}

fn is_transition(before: &Node, condition: &Condition) -> bool {
    let old = condition.kind.find(before);
    let has_flipped = old.is_some_and(|old| old.status != condition.status());
    match condition.kind {
        // Each new notice gets an Event, and so does the end of the last one.
        ConditionKind::InterruptionNotice => condition.is_unhealthy() || has_flipped,
        // Each new cause gets an Event, and so does the recovery.
        ConditionKind::PodNetworkDegraded => {
            let old_cause = old.filter(|old| old.status == "True").map(|old| old.reason.as_deref().unwrap_or_default());
            let new_cause = if condition.is_unhealthy() { Some(condition.reason) } else { None };
            old_cause != new_cause
        }
        _ => old.is_none() || has_flipped,
    }
}

fn for_condition(condition: &Condition) -> Event {
    if condition.kind.is_kubelets() {
        // The kubelet's own transitions are all of type Normal, and named for the Node.
        Event::normal(&condition.reason.replace("Kubelet", "Node"), &condition.message)
    } else if condition.is_unhealthy() {
        Event::warning(condition.reason, &condition.message)
    } else {
        Event::normal(condition.reason, &condition.message)
    }
}

/// Events are best effort: they wait out an outage, and the oldest are dropped when too many gather.
#[derive(Default)]
pub struct Queue(VecDeque<(Timestamp, Event)>);

impl Queue {
    pub fn push(&mut self, event: Event) {
        if self.0.len() == QUEUE_LIMIT {
            self.0.pop_front();
        }
        self.0.push_back((Timestamp::now(), event));
    }

    pub fn note_change(&mut self, before: &Node, change: &Change) {
        if let Some(event) = for_change(before, change) {
            self.push(event);
        }
    }

    pub async fn send(&mut self, api: &Api, node: &str, source: Value) {
        while let Some((time, Event { kind, reason, message })) = self.0.front() {
            let stem = node.get(..230).unwrap_or(node).trim_end_matches(['.', '-']);
            let event = json!({
                "metadata": {"name": format!("{stem}.{:016x}", fastrand::u64(..))},
                // The kubelet gives the name as the UID too, and `kubectl describe node` searches for that.
                "involvedObject": {"apiVersion": "v1", "kind": "Node", "name": node, "uid": node},
                "type": kind,
                "reason": reason,
                "message": message,
                "source": source,
                "firstTimestamp": Time(*time),
                "lastTimestamp": Time(*time),
                "count": 1,
            });
            match api.submit_in::<core::Event>("default", &event).await {
                Err(error) if error.is_general() => return,
                Err(error) => tracing::debug!("dropped the Event {reason}: {error}"),
                Ok(()) => {}
            }
            self.0.pop_front();
        }
    }
}
