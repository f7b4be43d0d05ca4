//! Writes that the server takes through authorization and admission, and then does not store.

use kube::api::{Patch, PatchParams, PostParams};
use serde_json::Value;

use super::exchange::REPLY_DEADLINE;
use super::objects::{Built, Kind, collection};
use super::state::Api;
use crate::api::error::Error;

impl Api {
    pub async fn rehearse_create<K: Kind>(&self, namespace: Option<&str>, object: &Value) -> Result<(), Error> {
        let params = PostParams { dry_run: true, ..PostParams::default() };
        self.rehearse(collection::<K>(namespace).create(&params, object.to_string().into_bytes())).await
    }

    pub async fn rehearse_patch<K: Kind>(&self, name: &str, patch: &Value) -> Result<(), Error> {
        let params = PatchParams::default().dry_run();
        self.rehearse(collection::<K>(None).patch(name, &params, &Patch::Merge(patch))).await
    }

    async fn rehearse(&self, request: Built) -> Result<(), Error> {
        self.fetch(request, REPLY_DEADLINE).await.map(drop)
    }
}
