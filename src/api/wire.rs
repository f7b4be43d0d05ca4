//! The few fields of a Node and a ConfigMap that lists and watches need, in Kubernetes' protobuf encoding.
//!
//! kube speaks only JSON. Every agent reads every Node, so the encoding matters in a large cluster: the server
//! writes protobuf several times faster than JSON, and the fields that we leave out are skipped unread. Text
//! stays bytes until it is used, so that one Node's invalid UTF-8 cannot spoil a whole list. The field numbers are
//! those of `generated.proto` in k8s.io/api and k8s.io/apimachinery, and are stable.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::hash::Hash;

use bytes::Bytes;
use prost::Message;

use super::error::Error;

pub const MEDIA_TYPE: &str = "application/vnd.kubernetes.protobuf";
const MAGIC: &[u8] = b"k8s\0";
/// The server names a writer after its User-Agent, up to the slash.
const OUR_MANAGER: &str = "kube-node-agent";
const MESSAGE_LIMIT: usize = 1024;
const NAME_LIMIT: usize = 253;

/// What lists and watches deliver.
pub trait Object: Message + Default + Hash {
    fn metadata(&self) -> &Metadata;

    /// Refuses a name or a resource version that no API server would store, since both are kept in memory.
    fn read(encoded: Bytes) -> Result<Self, Error> {
        let object = Self::decode(encoded).map_err(Error::garbled)?;
        if object.metadata().name.len().max(object.metadata().resource_version.len()) > NAME_LIMIT {
            return Err(Error::garbled("an object has a longer name than Kubernetes allows"));
        }
        Ok(object)
    }

    fn name(&self) -> Cow<'_, str> {
        String::from_utf8_lossy(&self.metadata().name)
    }

    fn resource_version(&self) -> String {
        String::from_utf8_lossy(&self.metadata().resource_version).into_owned()
    }
}

#[derive(Hash, Message)]
pub struct ConfigMap {
    #[prost(message, required, tag = "1")]
    metadata: Metadata,
    #[prost(message, repeated, tag = "2")]
    data: Vec<Pair>,
}

impl Object for ConfigMap {
    fn metadata(&self) -> &Metadata {
        &self.metadata
    }
}

impl ConfigMap {
    /// Unix time, by the server's clock.
    pub fn created(&self) -> i64 {
        self.metadata.creation_timestamp.seconds
    }

    pub fn data<'a>(&'a self, key: &'a str) -> Option<Cow<'a, str>> {
        values(&self.data, key).next()
    }
}

#[derive(Hash, Message)]
pub struct Node {
    #[prost(message, required, tag = "1")]
    metadata: Metadata,
    #[prost(message, required, tag = "2")]
    spec: Spec,
    #[prost(message, required, tag = "3")]
    status: NodeStatus,
}

#[derive(Hash, Message)]
pub struct Metadata {
    #[prost(bytes = "bytes", tag = "1")]
    name: Bytes,
    #[prost(bytes = "bytes", tag = "5")]
    uid: Bytes,
    #[prost(bytes = "bytes", tag = "6")]
    resource_version: Bytes,
    #[prost(message, required, tag = "8")]
    creation_timestamp: Time,
    #[prost(message, repeated, tag = "11")]
    labels: Vec<Pair>,
    #[prost(message, repeated, tag = "12")]
    annotations: Vec<Pair>,
    /// Each a `ManagedFields`, left encoded since routing never looks at them.
    #[prost(bytes = "bytes", repeated, tag = "17")]
    managed_fields: Vec<Bytes>,
}

/// An entry of `managedFields`: the fields that one client last wrote.
#[derive(Message)]
struct ManagedFields {
    #[prost(bytes = "bytes", tag = "1")]
    manager: Bytes,
    #[prost(message, optional, tag = "4")]
    time: Option<Time>,
    /// The set of fields, as JSON.
    #[prost(message, required, tag = "7")]
    fields: Embedded,
}

impl ManagedFields {
    fn owns(&self, condition: &str, field: &str) -> bool {
        let Ok(fields) = serde_json::from_slice::<serde_json::Value>(&self.fields.raw) else { return false };
        let key = format!(r#"k:{{"type":"{condition}"}}"#);
        fields["f:status"]["f:conditions"][key].get(format!("f:{field}")).is_some()
    }
}

#[derive(Hash, Message)]
struct Time {
    #[prost(int64, tag = "1")]
    seconds: i64,
}

/// A map entry, a taint's key and value, or an address's type and text.
#[derive(Hash, Message)]
struct Pair {
    #[prost(bytes = "bytes", tag = "1")]
    key: Bytes,
    #[prost(bytes = "bytes", tag = "2")]
    value: Bytes,
}

#[derive(Hash, Message)]
struct Spec {
    #[prost(bytes = "bytes", tag = "3")]
    provider_id: Bytes,
    #[prost(message, repeated, tag = "5")]
    taints: Vec<Pair>,
    #[prost(bytes = "bytes", repeated, tag = "7")]
    pod_cidrs: Vec<Bytes>,
}

#[derive(Hash, Message)]
struct NodeStatus {
    #[prost(message, repeated, tag = "4")]
    conditions: Vec<Condition>,
    #[prost(message, repeated, tag = "5")]
    addresses: Vec<Pair>,
}

#[derive(Hash, Message)]
pub struct Condition {
    #[prost(bytes = "bytes", tag = "1")]
    kind: Bytes,
    #[prost(bytes = "bytes", tag = "2")]
    status: Bytes,
    #[prost(message, required, tag = "3")]
    last_heartbeat: Time,
    #[prost(bytes = "bytes", tag = "5")]
    reason: Bytes,
    #[prost(bytes = "bytes", tag = "6")]
    message: Bytes,
}

impl Condition {
    pub fn status(&self) -> Cow<'_, str> {
        String::from_utf8_lossy(&self.status)
    }

    pub fn reason(&self) -> Cow<'_, str> {
        String::from_utf8_lossy(&self.reason)
    }

    pub fn message(&self) -> Cow<'_, str> {
        String::from_utf8_lossy(&self.message)
    }

    /// Unix time, by its writer's clock. A time that was never set arrives as an empty message.
    pub fn last_heartbeat(&self) -> Option<i64> {
        Some(self.last_heartbeat.seconds).filter(|&seconds| seconds != 0)
    }
}

fn values<'a>(pairs: &'a [Pair], key: &'a str) -> impl Iterator<Item = Cow<'a, str>> {
    pairs.iter().filter(move |pair| pair.key == key).map(|pair| String::from_utf8_lossy(&pair.value))
}

impl Object for Node {
    fn metadata(&self) -> &Metadata {
        &self.metadata
    }
}

impl Node {
    pub fn has_label(&self, key: &str) -> bool {
        self.metadata.labels.iter().any(|label| label.key == key)
    }

    pub fn labels(&self) -> BTreeMap<String, String> {
        let text = |bytes: &Bytes| String::from_utf8_lossy(bytes).into_owned();
        self.metadata.labels.iter().map(|label| (text(&label.key), text(&label.value))).collect()
    }

    pub fn has_taint(&self, key: &str) -> bool {
        self.spec.taints.iter().any(|taint| taint.key == key)
    }

    pub fn uid(&self) -> Cow<'_, str> {
        String::from_utf8_lossy(&self.metadata.uid)
    }

    /// Unix time.
    pub fn created(&self) -> i64 {
        self.metadata.creation_timestamp.seconds
    }

    pub fn annotation<'a>(&'a self, key: &'a str) -> Option<Cow<'a, str>> {
        values(&self.metadata.annotations, key).next()
    }

    pub fn provider_id(&self) -> Cow<'_, str> {
        String::from_utf8_lossy(&self.spec.provider_id)
    }

    pub fn pod_cidrs(&self) -> impl Iterator<Item = Cow<'_, str>> {
        self.spec.pod_cidrs.iter().map(|cidr| String::from_utf8_lossy(cidr))
    }

    pub fn internal_ips(&self) -> impl Iterator<Item = Cow<'_, str>> {
        values(&self.status.addresses, "InternalIP")
    }

    pub fn external_ips(&self) -> impl Iterator<Item = Cow<'_, str>> {
        values(&self.status.addresses, "ExternalIP")
    }

    pub fn condition(&self, kind: &str) -> Option<&Condition> {
        self.status.conditions.iter().find(|condition| condition.kind == kind)
    }

    /// If an agent wrote this condition's heartbeat: Unix time of its last write to the status, by the server's clock.
    pub fn heartbeat_received(&self, kind: &str) -> Option<i64> {
        self.written_by_agent(kind, "lastHeartbeatTime")?.time.map(|time| time.seconds)
    }

    /// Whether an agent, and no other program, last said what this condition is.
    pub fn is_reported_by_agent(&self, kind: &str) -> bool {
        ["status", "message"].iter().all(|field| self.written_by_agent(kind, field).is_some())
    }

    fn written_by_agent(&self, condition: &str, field: &str) -> Option<ManagedFields> {
        let mut entries = self.metadata.managed_fields.iter().filter_map(|raw| ManagedFields::decode(raw.clone()).ok());
        entries.find(|entry| entry.manager == OUR_MANAGER && entry.owns(condition, field))
    }

    pub fn is_ready(&self) -> bool {
        self.condition("Ready").is_some_and(|ready| ready.status == "True")
    }
}

#[derive(Message)]
pub struct List {
    #[prost(message, required, tag = "1")]
    pub metadata: ListMetadata,
    /// Each an [`Object`], to be decoded one at a time.
    #[prost(bytes = "bytes", repeated, tag = "2")]
    pub items: Vec<Bytes>,
}

#[derive(Message)]
pub struct ListMetadata {
    #[prost(string, tag = "2")]
    pub resource_version: String,
    #[prost(string, tag = "3")]
    pub next_page: String,
    #[prost(int64, optional, tag = "4")]
    pub remaining: Option<i64>,
}

#[derive(Message)]
pub struct WatchEvent {
    #[prost(string, tag = "1")]
    pub kind: String,
    #[prost(message, required, tag = "2")]
    pub object: Embedded,
}

#[derive(Message)]
pub struct Embedded {
    #[prost(bytes = "bytes", tag = "1")]
    pub raw: Bytes,
}

#[derive(Message)]
struct Envelope {
    #[prost(bytes = "bytes", tag = "2")]
    raw: Bytes,
}

#[derive(Message, serde::Deserialize)]
pub struct Status {
    #[prost(string, tag = "3")]
    pub message: String,
    #[prost(int32, tag = "6")]
    pub code: i32,
}

pub fn unwrap<T: Message + Default>(object: Bytes) -> Result<T, Error> {
    T::decode(contents(object)?).map_err(Error::garbled)
}

/// The object within its envelope, still encoded.
pub fn contents(object: Bytes) -> Result<Bytes, Error> {
    if !object.starts_with(MAGIC) {
        return Err(Error::garbled("it is not in Kubernetes' protobuf encoding"));
    }
    Envelope::decode(object.slice(MAGIC.len()..)).map(|envelope| envelope.raw).map_err(Error::garbled)
}

/// The explanation in an error reply, in either encoding.
pub fn status_message(body: Bytes) -> Option<String> {
    let status = serde_json::from_slice::<Status>(&body).ok().or_else(|| unwrap(body).ok());
    status.map(|status| status.message.chars().take(MESSAGE_LIMIT).collect())
}
