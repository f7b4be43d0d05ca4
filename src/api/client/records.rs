//! Where records are kept, and the requests for single ones.

use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{DeleteParams, GetParams, PostParams};
use serde_json::Value;

use super::exchange::{MayBeForbidden, REPLY_DEADLINE};
use super::objects::{Built, collection};
use super::state::Api;
use crate::api::error::Error;

pub const NAMESPACE: &str = "kube-node-agent";
/// The label of a Node whose record is current.
pub const RECORD_LABEL: &str = "kube-node-agent/record";
/// The name of the ConfigMap, from records.yaml, whose presence switches records on.
pub const RECORDS_SWITCH: &str = "records.kube-node-agent";

impl Api {
    /// Whether records are switched on, and this identity may read them.
    pub async fn has_records(&self) -> Result<bool, Error> {
        self.is_granted(records().get(RECORDS_SWITCH, &GetParams::default())).await
    }

    /// Asks with a dry run.
    pub async fn may_create_record(&self, record: &Value) -> Result<bool, Error> {
        let params = PostParams { dry_run: true, ..PostParams::default() };
        self.is_granted(records().create(&params, record.to_string().into_bytes())).await
    }

    pub async fn get_record(&self, name: &str) -> Result<Option<ConfigMap>, Error> {
        self.get_in(NAMESPACE, name, REPLY_DEADLINE).await
    }

    pub async fn create_record(&self, record: &Value) -> Result<(), Error> {
        self.submit_in::<ConfigMap>(NAMESPACE, record).await
    }

    pub async fn replace_record(&self, name: &str, record: &Value) -> Result<(), Error> {
        let request = records().replace(name, &PostParams::default(), record.to_string().into_bytes());
        self.submit(request).await
    }

    /// Says whether there was one that this identity could delete.
    pub async fn delete_record(&self, name: &str) -> Result<bool, Error> {
        self.is_granted(records().delete(name, &DeleteParams::default())).await
    }

    /// Turns a 403 or a 404 into `false`, which is not counted as a failure.
    async fn is_granted(&self, mut request: Built) -> Result<bool, Error> {
        if let Ok(request) = &mut request {
            request.extensions_mut().insert(MayBeForbidden);
        }
        match self.submit(request).await {
            Ok(()) => Ok(true),
            Err(Error::Refused { code: 403 | 404, .. }) => Ok(false),
            Err(error) => Err(error),
        }
    }
}

fn records() -> kube::core::Request {
    collection::<ConfigMap>(Some(NAMESPACE))
}
