//! Events on the Node. They are core/v1, the only kind that a node identity may create.

use std::collections::VecDeque;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{self as core, Node};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serde_json::json;

use super::change::Change;
use super::conditions;
use crate::api::Api;

const QUEUE_LIMIT: usize = 32;

#[derive(Debug, PartialEq)]
pub struct Event {
    pub warning: bool,
    pub reason: String,
    pub message: String,
}

/// The Event for a change that was made to `before`, if it is a transition.
pub fn for_change(before: &Node, change: &Change) -> Option<Event> {
    let event = |warning, reason: &str, message: String| Some(Event { warning, reason: reason.to_owned(), message });
    match change {
        Change::Condition(condition) => {
            let old = conditions::find(before, condition.kind);
            let is_notice = condition.kind == conditions::INTERRUPTION;
            let same = old.is_some_and(|old| old.status == condition.status() && !(is_notice && condition.holds));
            if same || is_notice && old.is_none() && !condition.holds {
                return None;
            }
            // The kubelet's own transitions are all of type Normal, and named for the Node.
            let warning = condition.is_bad_news() && !condition.reason.starts_with("Kubelet");
            event(warning, &condition.reason.replace("Kubelet", "Node"), condition.message.clone())
        }
        Change::Inventory(inventory) => {
            let old = &before.status.as_ref()?.node_info.as_ref()?.boot_id;
            let message = format!("the host has been rebooted, boot id: {}", inventory.info.boot_id);
            event(true, "Rebooted", message).filter(|_| !old.is_empty() && *old != inventory.info.boot_id)
        }
        Change::Addresses(_) => {
            event(false, "AddressesChanged", change.to_string()).filter(|_| before.status.is_some())
        }
        Change::Cordon(true) => event(false, "Cordoned", change.to_string()),
        Change::Cordon(false) => event(false, "Uncordoned", "the interruption notice is gone".to_owned()),
        Change::LiftTaint => event(false, "Synced", "the Node has its providerID, labels and addresses".to_owned()),
        _ => None,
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

    pub async fn send(&mut self, api: &Api, node: &str) {
        while let Some((time, Event { warning, reason, message })) = self.0.front() {
            let stem = node.get(..230).unwrap_or(node).trim_end_matches(['.', '-']);
            let event = json!({
                "metadata": {"name": format!("{stem}.{:016x}", fastrand::u64(..))},
                // The kubelet gives the name as the UID too, and `kubectl describe node` searches for that.
                "involvedObject": {"apiVersion": "v1", "kind": "Node", "name": node, "uid": node},
                "type": if *warning { "Warning" } else { "Normal" },
                "reason": reason,
                "message": message,
                "source": {"component": "kube-node-agent", "host": node},
                "firstTimestamp": Time(*time),
                "lastTimestamp": Time(*time),
                "count": 1,
            });
            match api.create_in::<core::Event>("default", &event).await {
                Err(error) if error.is_general() => return,
                Err(error) => tracing::debug!("dropped the Event {reason}: {error}"),
                Ok(()) => {}
            }
            self.0.pop_front();
        }
    }
}
