//! Keeps this Node's record equal to the Node, and says when the Node may have the label that sends peers to it.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use k8s_openapi::api::core::v1::{ConfigMap, Node};
use kube::ResourceExt;
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::time::Instant;

use super::announcement;
use super::node_fields::{first_ips, node_pod_cidrs};
use super::record::Record;
use super::source::Records;
use crate::api::{self, Api, DRY_RUN_NODE};
use crate::base::retry::{Backoff, RateLimiter, jittered, until};
use crate::base::{ip, publish};
use crate::health::{Health, Severity};

const SUBJECT: &str = "this Node's record";
const RETRY: Duration = Duration::from_secs(1);

/// What the record should be, by the server's copy of a Node that is this machine's.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum WantedRecord {
    #[default]
    Unknown,
    /// There is no Node, or peers could not route to it yet.
    Absent,
    Present {
        node_uid: String,
        data: BTreeMap<String, String>,
    },
}

#[derive(Clone, Debug, Default, PartialEq)]
pub enum RecordState {
    #[default]
    Unknown,
    No,
    /// For the Node with this UID.
    For(String),
}

impl WantedRecord {
    pub fn of(node: Option<&Node>) -> WantedRecord {
        let Some(node) = node else { return WantedRecord::Absent };
        let pod_cidrs = node_pod_cidrs(node);
        match (node.uid(), node.annotations().get(announcement::ANNOTATION)) {
            (Some(node_uid), Some(announcement)) if !pod_cidrs.is_empty() => {
                // As peers would pick them from the Node.
                let internal = first_ips(node, "InternalIP", |address| ip::unfit_for_node(address).is_none());
                let record = Record::new(pod_cidrs, internal, first_ips(node, "ExternalIP", |_| true));
                WantedRecord::Present { node_uid, data: record.data(announcement) }
            }
            _ => WantedRecord::Absent,
        }
    }
}

impl RecordState {
    /// Until it is known, the label stays as it is, so that a restart costs peers nothing.
    pub fn wants_label(&self, node: &Node) -> bool {
        match self {
            RecordState::Unknown => node.labels().contains_key(api::RECORD_LABEL),
            RecordState::No => false,
            RecordState::For(uid) => node.uid().as_ref() == Some(uid),
        }
    }
}

#[derive(Debug, thiserror::Error)]
enum PublishError {
    #[error(transparent)]
    Api(#[from] api::Error),
    /// The record could not be read, and may still be right.
    #[error(transparent)]
    Unread(api::Error),
    #[error(
        "this identity may write the records of other Nodes; use a node identity or rbac.yaml's, and see that the \
         admission policy of records.yaml is in force, which takes Kubernetes 1.30"
    )]
    Unconfined,
}

impl PublishError {
    fn is_transient(&self) -> bool {
        match self {
            PublishError::Api(error) => error.is_general() || error.code() == Some(409),
            PublishError::Unread(error) => error.is_general() || error.is_server_fault(),
            PublishError::Unconfined => false,
        }
    }
}

pub struct RecordTask {
    pub api: Rc<Api>,
    pub health: Rc<Health>,
    pub name: Rc<str>,
    pub wanted: watch::Receiver<WantedRecord>,
    pub records: watch::Receiver<Records>,
    pub published: watch::Sender<RecordState>,
}

impl RecordTask {
    /// Never returns.
    pub async fn run(mut self) {
        let new_backoff = || Backoff::new(Duration::from_millis(500), Duration::from_secs(120));
        let mut backoff = new_backoff();
        let mut limiter = RateLimiter::new(Duration::from_secs(2), 20);
        loop {
            let records = *self.records.borrow_and_update();
            let wanted = self.wanted.borrow_and_update().clone();
            let mut retry_at = None;
            match self.pass(records, &wanted).await {
                Ok(()) => {
                    self.health.clear(SUBJECT);
                    backoff = new_backoff();
                }
                // Peers are using a record that may be stale, so the retry comes soon.
                Err(failure) if failure.is_transient() => retry_at = Some(Instant::now() + jittered(RETRY, 1.0)),
                Err(failure) => {
                    publish(&self.published, RecordState::No);
                    let message = format!(
                        "this Node's record cannot be written, so peers watch the Node object instead: {failure}"
                    );
                    self.health.raise(SUBJECT, Severity::Warning, message);
                    retry_at = Some(Instant::now() + backoff.delay());
                }
            }
            tokio::select! {
                Ok(()) = self.records.changed() => {}
                Ok(()) = self.wanted.changed() => {}
                () = until(retry_at) => {}
            }
            limiter.wait().await;
        }
    }

    async fn pass(&self, records: Records, wanted: &WantedRecord) -> Result<(), PublishError> {
        match (records, wanted) {
            (Records::Off, _) => publish(&self.published, RecordState::No),
            (Records::Unknown, _) | (Records::On, WantedRecord::Unknown) => {}
            // The garbage collector does this too, where it runs.
            (Records::On, WantedRecord::Absent) => {
                publish(&self.published, RecordState::No);
                self.api.delete_record(&self.name).await?;
            }
            (Records::On, WantedRecord::Present { node_uid, data }) => {
                self.write(node_uid, data).await?;
                publish(&self.published, RecordState::For(node_uid.clone()));
            }
        }
        Ok(())
    }

    async fn write(&self, node_uid: &str, data: &BTreeMap<String, String>) -> Result<(), PublishError> {
        let is_right = |found: &ConfigMap| {
            found.data.as_ref() == Some(data) && found.owner_references().iter().map(|it| &it.uid).eq([node_uid])
        };
        let record = config_map(&self.name, node_uid, data);
        match self.api.get_record(&self.name).await.map_err(PublishError::Unread)? {
            Some(found) if is_right(&found) => return Ok(()),
            Some(_) => self.api.replace_record(&self.name, &record).await?,
            None if self.api.may_create_record(&config_map(DRY_RUN_NODE, node_uid, data)).await? => {
                return Err(PublishError::Unconfined);
            }
            None => {
                self.api.create_record(&record).await?;
                // Only an update can clear `managedFields`.
                self.api.replace_record(&self.name, &record).await?;
            }
        }
        tracing::info!("wrote the record of Node {}", self.name);
        Ok(())
    }
}

fn config_map(name: &str, node_uid: &str, data: &BTreeMap<String, String>) -> Value {
    let owner = json!({"apiVersion": "v1", "kind": "Node", "name": name, "uid": node_uid});
    // One empty entry makes the server keep no `managedFields`, which would be much of what every peer reads.
    let metadata = json!({"name": name, "ownerReferences": [owner], "managedFields": [{}]});
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data})
}
