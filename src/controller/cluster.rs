//! All that the controller asks of the API server. Its tests put a cluster in memory in this place.

use ipnet::IpNet;
use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::{ConfigMap, Node, Pod};
use k8s_openapi::api::networking::v1::ServiceCIDR;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::sync::mpsc;

use crate::api::{self, Api, NodeEvent, Selection, SettingsSource, SettingsText, Wording, wire};
use crate::base::{ip, store};
use crate::node::{CONTROLLER, Event, EventQueue};

/// The name of the controller's Lease, and its field manager, by which agents tell its writes from their own.
pub const NAME: &str = CONTROLLER;
const NAMESPACE: &str = "kube-system";
const DATA_KEY: &str = "state.json";
const FORMAT_VERSION: u32 = 1;
const APPLY: &str = "run `kube-node-agent manifests controller | kubectl apply -f -`, with the controller's flags";
const DEADLINE: std::time::Duration = std::time::Duration::from_secs(10);

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Error {
    #[error("{}", .0.advise(APPLY))]
    Api(#[from] api::Error),
    #[error("the {0} is missing; {APPLY}")]
    Missing(String),
    #[error("the ConfigMap kube-system/{0} is damaged, or from a later release; upgrade, or delete it and {APPLY}")]
    Unreadable(&'static str),
}

impl Error {
    /// Whether the object has changed or gone since it was read.
    pub fn is_stale_write(&self) -> bool {
        matches!(self, Error::Api(error) if error.is_stale_write())
    }

    /// Whether the server refused this one request, so that others may still succeed.
    pub fn is_refusal(&self) -> bool {
        matches!(self, Error::Api(error) if !error.is_general())
    }
}

/// What the controller stores in a ConfigMap. The manifest creates that empty, so no right to create one is needed.
pub trait Document: Serialize + DeserializeOwned + Default {
    const CONFIG_MAP: &'static str;
}

/// An object's contents, and the resource version on which the next write is conditional.
#[derive(Clone, Debug)]
pub struct Versioned<T> {
    pub contents: T,
    pub version: String,
}

/// What a task keeps of each Node.
pub trait NodeView: Sized {
    /// For the health board.
    const SUBJECT: &'static str;

    fn of(node: &wire::Node) -> Self;
}

pub trait Cluster {
    /// The server's clock at its last reply.
    fn now(&self) -> Timestamp;

    /// The holder, which is empty if there is none.
    async fn read_lease(&self) -> Result<Versioned<String>, Error>;

    /// This and `write` return the new version.
    async fn write_lease(&self, version: &str, holder: &str, seconds: u64) -> Result<String, Error>;

    async fn read<T: Document>(&self) -> Result<Versioned<T>, Error>;

    async fn write<T: Document>(&self, version: &str, document: &T) -> Result<String, Error>;

    async fn read_settings(&self, source: SettingsSource) -> Result<SettingsText, Error>;

    /// Those of the ServiceCIDR objects, which Kubernetes has since 1.33.
    async fn service_ranges(&self) -> Result<Vec<IpNet>, Error>;

    /// Empty if they may not be read.
    async fn controller_manager_pods(&self) -> Result<Vec<Value>, Error>;

    /// Sends a list that is no older than the call, and then each change. It never returns.
    async fn follow_nodes<T: NodeView>(&self, events: mpsc::Sender<NodeEvent<T>>);

    /// A strategic merge patch, which takes effect only while the Node has this version.
    async fn patch_node(&self, name: &str, version: &str, patch: Value) -> Result<(), Error>;

    async fn taints(&self, name: &str) -> Result<Vec<Value>, Error>;

    /// When the Node's Lease was last renewed, by the Node's clock.
    async fn last_renewal(&self, name: &str) -> Result<Option<Timestamp>, Error>;

    async fn delete_node(&self, name: &str, uid: &str, version: &str) -> Result<(), Error>;

    /// An Event, which may be lost.
    async fn warn(&self, node: &str, reason: &str, message: &str);
}

pub fn encode(document: &impl Document) -> String {
    let mut fields = serde_json::to_value(document).unwrap_or_else(|_| json!({}));
    fields["version"] = json!(FORMAT_VERSION);
    fields.to_string()
}

pub fn decode<T: Document>(text: Option<&str>) -> Result<T, Error> {
    let Some(text) = text else { return Ok(T::default()) };
    let is_known = store::version_of(text.as_bytes()).is_ok_and(|version| version == FORMAT_VERSION);
    serde_json::from_str(text).ok().filter(|_| is_known).ok_or(Error::Unreadable(T::CONFIG_MAP))
}

pub async fn read_lease(api: &Api) -> Result<Lease, Error> {
    api.get_in(NAMESPACE, NAME, DEADLINE).await?.ok_or_else(|| Error::Missing(format!("Lease {NAMESPACE}/{NAME}")))
}

impl Cluster for Api {
    fn now(&self) -> Timestamp {
        self.server_time().unwrap_or_else(Timestamp::now)
    }

    async fn read_lease(&self) -> Result<Versioned<String>, Error> {
        let Lease { metadata, spec } = read_lease(self).await?;
        let holder = spec.and_then(|spec| spec.holder_identity).unwrap_or_default();
        Ok(Versioned { contents: holder, version: metadata.resource_version.unwrap_or_default() })
    }

    async fn write_lease(&self, version: &str, holder: &str, seconds: u64) -> Result<String, Error> {
        let renewed = format!("{:.6}", Timestamp::now());
        let spec = json!({"holderIdentity": holder, "leaseDurationSeconds": seconds, "renewTime": renewed});
        let patch = json!({"metadata": {"resourceVersion": version}, "spec": spec});
        let lease: Lease = self.merge_in(NAMESPACE, NAME, &patch, DEADLINE).await?;
        Ok(lease.metadata.resource_version.unwrap_or_default())
    }

    async fn read<T: Document>(&self) -> Result<Versioned<T>, Error> {
        let found: Option<ConfigMap> = self.get_in(NAMESPACE, T::CONFIG_MAP, DEADLINE).await?;
        let found = found.ok_or_else(|| Error::Missing(format!("ConfigMap {NAMESPACE}/{}", T::CONFIG_MAP)))?;
        let contents = decode(found.data.unwrap_or_default().get(DATA_KEY).map(String::as_str))?;
        Ok(Versioned { contents, version: found.metadata.resource_version.unwrap_or_default() })
    }

    async fn write<T: Document>(&self, version: &str, document: &T) -> Result<String, Error> {
        let patch = json!({"metadata": {"resourceVersion": version}, "data": {DATA_KEY: encode(document)}});
        let written: ConfigMap = self.merge_in(NAMESPACE, T::CONFIG_MAP, &patch, DEADLINE).await?;
        Ok(written.metadata.resource_version.unwrap_or_default())
    }

    async fn read_settings(&self, source: SettingsSource) -> Result<SettingsText, Error> {
        Ok(Api::read_settings(self, source).await?)
    }

    async fn service_ranges(&self) -> Result<Vec<IpNet>, Error> {
        let objects = match self.list_few::<ServiceCIDR>(None, "").await {
            Err(error) if error.code() == Some(404) => Vec::new(),
            listed => listed?,
        };
        let texts = objects.iter().filter_map(|object| object["spec"]["cidrs"].as_array()).flatten();
        Ok(texts.filter_map(|text| ip::parse_net(text.as_str()?)).collect())
    }

    async fn controller_manager_pods(&self) -> Result<Vec<Value>, Error> {
        match self.list_few::<Pod>(Some(NAMESPACE), "component=kube-controller-manager").await {
            Err(error) if error.code() == Some(403) => Ok(Vec::new()),
            listed => Ok(listed?),
        }
    }

    async fn follow_nodes<T: NodeView>(&self, events: mpsc::Sender<NodeEvent<T>>) {
        api::follow_as(self, Selection::Nodes, Wording { subject: T::SUBJECT, remedy: APPLY }, T::of, events).await;
    }

    async fn patch_node(&self, name: &str, version: &str, mut patch: Value) -> Result<(), Error> {
        patch["metadata"] = json!({"resourceVersion": version});
        Ok(self.patch_node_as(NAME, name, &patch).await?)
    }

    async fn taints(&self, name: &str) -> Result<Vec<Value>, Error> {
        let taints = self.get::<Node>(name).await?.and_then(|node| node.spec?.taints);
        Ok(taints.iter().flatten().map(|taint| json!(taint)).collect())
    }

    async fn last_renewal(&self, name: &str) -> Result<Option<Timestamp>, Error> {
        let lease: Option<Lease> = self.get_in(api::LEASE_NAMESPACE, name, DEADLINE).await?;
        Ok(lease.and_then(|lease| Some(lease.spec?.renew_time?.0)))
    }

    async fn delete_node(&self, name: &str, uid: &str, version: &str) -> Result<(), Error> {
        Ok(Api::delete_node(self, name, uid, version).await?)
    }

    async fn warn(&self, node: &str, reason: &str, message: &str) {
        tracing::warn!("Node {node}: {message}");
        let mut queue = EventQueue::default();
        queue.push(Event::warning(reason, message));
        queue.send(self, node, json!({"component": NAME})).await;
    }
}
