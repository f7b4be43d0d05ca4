//! The cluster's settings and kubeadm's, as the controller reads them.

use ipnet::IpNet;

use super::cluster::{Cluster, Error};
use crate::api::{CLUSTER_SETTINGS, KUBEADM_CONFIG, SettingsText, kubeadm_ranges};
use crate::base::ip;
use crate::config::{Keys, SharedSettings};

pub struct Settings {
    /// `Ok(None)` if the ConfigMap does not exist.
    pub shared: Result<Option<SharedSettings>, String>,
    /// Its ClusterConfiguration.
    pub kubeadm_config: Option<String>,
}

impl Settings {
    pub async fn read(cluster: &impl Cluster) -> Result<Settings, Error> {
        let shared = match cluster.read_settings(CLUSTER_SETTINGS).await? {
            SettingsText::Found(text) => SharedSettings::parse(&text).map(Some),
            SettingsText::NoConfigMap => Ok(None),
            SettingsText::NoKey => Err("it has no key config.yaml; put the settings there".to_owned()),
            SettingsText::Forbidden => Err("the controller may not read it; apply `manifests controller`".to_owned()),
        };
        let kubeadm_config = match cluster.read_settings(KUBEADM_CONFIG).await? {
            SettingsText::Found(text) => Some(text),
            _ => None,
        };
        Ok(Settings { shared: shared.map_err(|why| format!("{CLUSTER_SETTINGS}: {why}")), kubeadm_config })
    }

    /// The ranges under `clusterCIDR` or `serviceCIDR` in the cluster's settings.
    pub fn shared_ranges(&self, key: &str) -> Vec<IpNet> {
        self.shared.iter().flatten().flat_map(|shared| ranges(&shared.keys, key)).collect()
    }

    /// What kubeadm has for such a key.
    pub fn kubeadm_ranges(&self, key: &str) -> Vec<IpNet> {
        let keys = self.kubeadm_config.as_deref().and_then(|text| kubeadm_ranges(text).ok());
        ranges(&keys.unwrap_or_default(), key)
    }
}

fn ranges(keys: &Keys, key: &str) -> Vec<IpNet> {
    keys.get(key).into_iter().flat_map(|text| text.split(',')).filter_map(|text| ip::parse_net(text.trim())).collect()
}
