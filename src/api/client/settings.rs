//! The ConfigMaps from which a host takes the cluster's settings.

use std::collections::BTreeMap;
use std::fmt;

use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::GetParams;
use serde::Deserialize;

use super::exchange::{MayBeForbidden, REPLY_DEADLINE};
use super::objects::collection;
use super::state::Api;
use crate::api::error::Error;
use crate::base::yaml;

/// A ConfigMap in `kube-system`, and the key that holds its text.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct SettingsSource {
    pub name: &'static str,
    pub key: &'static str,
}

impl fmt::Display for SettingsSource {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "the ConfigMap kube-system/{}", self.name)
    }
}

pub const CLUSTER_SETTINGS: SettingsSource = SettingsSource { name: "kube-node-agent", key: "config.yaml" };
pub const KUBEADM_CONFIG: SettingsSource = SettingsSource { name: "kubeadm-config", key: "ClusterConfiguration" };

#[derive(Clone, Debug, PartialEq)]
pub enum SettingsText {
    Found(String),
    NoKey,
    NoConfigMap,
    Forbidden,
}

/// The ranges in kubeadm's ClusterConfiguration, by the keys of our settings.
pub fn kubeadm_ranges(text: &str) -> Result<BTreeMap<String, String>, String> {
    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct ClusterConfiguration {
        networking: Networking,
    }
    /// Lists with commas, each empty if it is unset.
    #[derive(Default, Deserialize)]
    #[serde(default, rename_all = "camelCase")]
    struct Networking {
        pod_subnet: String,
        service_subnet: String,
    }
    let ranges = yaml::parse::<ClusterConfiguration>(text.as_bytes())
        .map_err(|why| format!("{KUBEADM_CONFIG} is not valid: {why}"))?
        .networking;
    let keys = [("clusterCIDR", ranges.pod_subnet), ("serviceCIDR", ranges.service_subnet)];
    Ok(keys.into_iter().filter(|(_, range)| !range.is_empty()).map(|(key, range)| (key.to_owned(), range)).collect())
}

impl Api {
    /// Not from the server's cache, so that a host never goes back to an older text.
    pub async fn read_settings(&self, source: SettingsSource) -> Result<SettingsText, Error> {
        let mut request = collection::<ConfigMap>(Some("kube-system")).get(source.name, &GetParams::default());
        if let Ok(request) = &mut request {
            request.extensions_mut().insert(MayBeForbidden);
        }
        match self.fetch(request, REPLY_DEADLINE).await {
            Ok(reply) => {
                let found: ConfigMap = serde_json::from_slice(&reply).map_err(Error::garbled)?;
                Ok(found
                    .data
                    .and_then(|mut data| data.remove(source.key))
                    .map_or(SettingsText::NoKey, SettingsText::Found))
            }
            Err(Error::Refused { code: 404, .. }) => Ok(SettingsText::NoConfigMap),
            Err(Error::Refused { code: 403, .. }) => Ok(SettingsText::Forbidden),
            Err(error) => Err(error),
        }
    }
}
