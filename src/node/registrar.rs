//! Whether and when to create the Node, and the request that does.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Node;
use tokio::time::Instant;

use super::change::{Change, difference};
use super::duplicates::possible_duplicates;
use super::events::Queue;
use super::identity::standalone_labels;
use super::wanted::Wanted;
use super::writes::registration;
use crate::api::{self, Api};
use crate::base::retry::{RateLimiter, jittered};
use crate::base::text::join;
use crate::config::{Config, NodeConfig};
use crate::health::Severity;

/// Why a missing Node is not registered now.
pub struct Obstacle {
    pub severity: Severity,
    pub message: String,
    /// When it ends by itself, if it does.
    pub ends_at: Option<Instant>,
}

/// Rate-limits registration, so that the agent does not race a controller that keeps deleting the Node. Pure.
pub struct Registrar {
    limiter: RateLimiter,
    /// When the next registration may start. Kept until the Node exists, so that retries are not counted again.
    allowed_at: Option<Instant>,
    has_seen_node: bool,
}

impl Registrar {
    pub fn new() -> Registrar {
        Registrar { limiter: RateLimiter::new(Duration::from_secs(10), 4), allowed_at: None, has_seen_node: false }
    }

    pub fn note_node_exists(&mut self) {
        self.allowed_at = None;
        self.has_seen_node = true;
    }

    /// Whether the Node, which is missing, may be registered now.
    pub fn permit(&mut self, config: &NodeConfig, wanted: &Wanted, now: Instant) -> Result<(), Obstacle> {
        let name = &wanted.name;
        let refuse = |severity, message| Err(Obstacle { severity, message, ends_at: None });
        if !config.register {
            return refuse(Severity::Waiting, format!("waiting for the kubelet to register Node {name}"));
        }
        if self.has_seen_node && !config.reregister {
            let remedy = "restart the agent to register it again";
            return refuse(Severity::Fault, format!("Node {name} was deleted and --reregister is off; {remedy}"));
        }
        if wanted.addresses.is_none() || wanted.identity.awaits_cloud || wanted.awaits_network {
            return refuse(Severity::Starting, format!("getting ready to register Node {name}"));
        }
        if now < *self.allowed_at.get_or_insert_with(|| now + jittered(self.limiter.delay(now), 0.5)) {
            let message = format!("Node {name} keeps being deleted; pausing before registering it again");
            return Err(Obstacle { severity: Severity::Waiting, message, ends_at: self.allowed_at });
        }
        Ok(())
    }
}

pub async fn register(api: &Api, config: &Config, wanted: &Wanted, events: &mut Queue) -> Result<Node, api::Error> {
    let wanted = &without_duplicates(api, config, wanted).await?;
    let plain = with_built_in_labels_only(wanted);
    let node = match api.create(&registration(wanted, Timestamp::now())).await {
        // One refused label must not keep the Node out. The others follow one by one.
        Err(api::Error::Refused { code: 403 | 422, .. }) if plain.identity != wanted.identity => {
            api.create(&registration(&plain, Timestamp::now())).await?
        }
        outcome => outcome?,
    };
    tracing::info!("registered Node {} with {}", wanted.name, join(wanted.addresses.iter().flatten(), ", "));
    let blank = Node::default();
    for change in difference(&blank, wanted).changes {
        events.note_change(&blank, &change);
    }
    Ok(node)
}

/// What is left out here is tried again once the Node exists, and then reported.
async fn without_duplicates(api: &Api, config: &Config, wanted: &Wanted) -> Result<Wanted, api::Error> {
    let changes = difference(&Node::default(), wanted).changes;
    let mut unique = wanted.clone();
    for duplicate in possible_duplicates(api, config, &wanted.name, &changes).await? {
        match duplicate.change {
            Change::ProviderId(_) => unique.identity.provider_id = None,
            Change::PodCidrs(_) => unique.identity.pod_cidrs = Ok(Vec::new()),
            _ => {}
        }
    }
    Ok(unique)
}

fn with_built_in_labels_only(wanted: &Wanted) -> Wanted {
    let built_in = standalone_labels(&wanted.name);
    let mut plain = wanted.clone();
    plain.identity.labels.retain(|key, _| built_in.contains_key(key));
    plain.identity.extra_labels.clear();
    plain
}
