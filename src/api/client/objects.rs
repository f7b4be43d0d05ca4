//! Requests for single objects, as JSON.

use std::time::Duration;

use bytes::BytesMut;
use k8s_openapi::api::core::v1::Node;
use k8s_openapi::apimachinery::pkg::version::Info;
use kube::Resource;
use kube::api::{DeleteParams, GetParams, ListParams, Patch, PatchParams, PostParams, Preconditions};
use kube::core::Request;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::exchange::{Limits, OBJECT_LIMIT, REPLY_DEADLINE};
use super::state::Api;
use crate::api::error::Error;

/// A kind of object that the agent reads or writes.
pub trait Kind: Resource<DynamicType = ()> + DeserializeOwned {}
impl<K: Resource<DynamicType = ()> + DeserializeOwned> Kind for K {}

pub fn collection<K: Kind>(namespace: Option<&str>) -> Request {
    Request::new(K::url_path(&(), namespace))
}

pub type Built = Result<http::Request<Vec<u8>>, kube::core::request::Error>;

impl Api {
    pub(super) async fn fetch(&self, request: Built, deadline: Duration) -> Result<BytesMut, Error> {
        let request = request.map_err(Error::garbled)?;
        let mut reply = BytesMut::new();
        self.exchange(request, Limits { deadline, bytes: OBJECT_LIMIT }, &mut reply).await?;
        Ok(reply)
    }

    /// For a request whose reply is of no interest.
    pub(super) async fn submit(&self, request: Built) -> Result<(), Error> {
        self.fetch(request, REPLY_DEADLINE).await.map(drop)
    }

    async fn json<T: DeserializeOwned>(&self, request: Built) -> Result<T, Error> {
        self.json_within(request, REPLY_DEADLINE).await
    }

    async fn json_within<T: DeserializeOwned>(&self, request: Built, deadline: Duration) -> Result<T, Error> {
        serde_json::from_slice(&self.fetch(request, deadline).await?).map_err(Error::garbled)
    }

    /// A cluster-scoped object, or `None` if the server says that there is none.
    pub async fn get<K: Kind>(&self, name: &str) -> Result<Option<K>, Error> {
        self.find(collection::<K>(None), name, REPLY_DEADLINE).await
    }

    /// This and the other requests that take a `deadline` serve the Lease, whose renewal cannot wait for long.
    pub async fn get_in<K: Kind>(&self, namespace: &str, name: &str, deadline: Duration) -> Result<Option<K>, Error> {
        self.find(collection::<K>(Some(namespace)), name, deadline).await
    }

    async fn find<K: Kind>(&self, collection: Request, name: &str, deadline: Duration) -> Result<Option<K>, Error> {
        match self.json_within(collection.get(name, &GetParams::default()), deadline).await {
            Err(Error::Refused { code: 404, .. }) => Ok(None),
            outcome => outcome.map(Some),
        }
    }

    /// As [`Api::get`], for a user who may only list Nodes.
    pub async fn find_node(&self, name: &str) -> Result<Option<Node>, Error> {
        let only = ListParams::default().fields(&format!("metadata.name={name}"));
        let mut list: Value = self.json(collection::<Node>(None).list(&only)).await?;
        list.pointer_mut("/items/0").map(|node| serde_json::from_value(node.take())).transpose().map_err(Error::garbled)
    }

    /// For a kind of which there are few.
    pub async fn list_few<K: Kind>(&self, namespace: Option<&str>, labels: &str) -> Result<Vec<Value>, Error> {
        let mut list: Value = self.json(collection::<K>(namespace).list(&ListParams::default().labels(labels))).await?;
        serde_json::from_value(list.get_mut("items").map(Value::take).unwrap_or_default()).map_err(Error::garbled)
    }

    /// A strategic patch of a Node or of its status, which `managedFields` will show under the name `manager`.
    pub async fn patch_node_as(&self, manager: &str, name: &str, patch: &Value) -> Result<(), Error> {
        let params = PatchParams { field_manager: Some(manager.to_owned()), ..PatchParams::default() };
        let (nodes, body) = (collection::<Node>(None), Patch::Strategic(patch));
        let request = match patch.get("status") {
            Some(_) => nodes.patch_subresource("status", name, &params, &body),
            None => nodes.patch(name, &params, &body),
        };
        self.submit(request).await
    }

    /// Only if it still has this UID and this resource version.
    pub async fn delete_node(&self, name: &str, uid: &str, version: &str) -> Result<(), Error> {
        let preconditions = Preconditions { uid: Some(uid.to_owned()), resource_version: Some(version.to_owned()) };
        self.submit(collection::<Node>(None).delete(name, &DeleteParams::default().preconditions(preconditions))).await
    }

    pub async fn create<K: Kind>(&self, object: &Value) -> Result<K, Error> {
        self.json(creation::<K>(None, object)).await
    }

    pub async fn create_in<K: Kind>(&self, namespace: &str, object: &Value, deadline: Duration) -> Result<K, Error> {
        self.json_within(creation::<K>(Some(namespace), object), deadline).await
    }

    /// As `create_in`, for an object whose stored form is of no interest.
    pub async fn submit_in<K: Kind>(&self, namespace: &str, object: &Value) -> Result<(), Error> {
        self.submit(creation::<K>(Some(namespace), object)).await
    }

    pub async fn patch<K: Kind>(&self, name: &str, patch: &Value) -> Result<K, Error> {
        self.json(collection::<K>(None).patch(name, &PatchParams::default(), &Patch::Strategic(patch))).await
    }

    pub async fn patch_status<K: Kind>(&self, name: &str, patch: &Value) -> Result<K, Error> {
        let params = PatchParams::default();
        self.json(collection::<K>(None).patch_subresource("status", name, &params, &Patch::Strategic(patch))).await
    }

    /// Unlike a strategic patch, this replaces lists whole.
    pub async fn merge_in<K: Kind>(
        &self,
        namespace: &str,
        name: &str,
        patch: &Value,
        deadline: Duration,
    ) -> Result<K, Error> {
        let request = collection::<K>(Some(namespace)).patch(name, &PatchParams::default(), &Patch::Merge(patch));
        self.json_within(request, deadline).await
    }

    /// As `merge_in`, for an object's status.
    pub async fn merge_status<K: Kind>(&self, name: &str, patch: &Value) -> Result<K, Error> {
        let params = PatchParams::default();
        self.json(collection::<K>(None).patch_subresource("status", name, &params, &Patch::Merge(patch))).await
    }

    /// A dry run: the server takes it through authorization and admission, and stores nothing.
    pub async fn dry_run_create<K: Kind>(&self, namespace: Option<&str>, object: &Value) -> Result<(), Error> {
        let params = PostParams { dry_run: true, ..PostParams::default() };
        self.submit(collection::<K>(namespace).create(&params, object.to_string().into_bytes())).await
    }

    /// As [`Api::dry_run_create`], for a merge patch.
    pub async fn dry_run_patch<K: Kind>(&self, name: &str, patch: &Value) -> Result<(), Error> {
        self.submit(collection::<K>(None).patch(name, &PatchParams::default().dry_run(), &Patch::Merge(patch))).await
    }

    pub async fn server_version(&self) -> Result<String, Error> {
        let request = http::Request::get("/version").body(Vec::new()).map_err(kube::core::request::Error::BuildRequest);
        self.json::<Info>(request).await.map(|info| info.git_version)
    }
}

fn creation<K: Kind>(namespace: Option<&str>, object: &Value) -> Built {
    collection::<K>(namespace).create(&PostParams::default(), object.to_string().into_bytes())
}
