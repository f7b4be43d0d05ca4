//! Flags, the config file and the cluster's settings, merged into one validated [`Config`].

mod choices;
mod cluster;
mod controller;
mod file;
mod host;
pub mod joined;
mod network;
mod place;
mod pod_ranges;
mod pod_setup;
mod selector;
mod settings;
#[cfg(test)]
pub mod tests;
mod types;
mod validate;
mod values;

pub use choices::{AcceptForwarding, Encrypt, LogLevel, Mode, Notices, PodSetting, Routing};
pub use cluster::{ClusterSettings, SharedSettings, StoredSettings};
pub use controller::{CloudControl, ControllerConfig};
pub use file::{Keys, keys_in};
pub use host::HostSettings;
pub use network::NetworkConfig;
pub use place::{KUBELET_KUBECONFIG, Place};
pub use pod_ranges::{PodRange, Subnet};
pub use pod_setup::{DEFAULT_CNI_CONF_DIR, PodSetup};
pub use settings::add_settings;
#[cfg(test)]
pub use settings::config_key;
pub use types::{AddressConfig, Config, DEFAULT_STATE_DIR, NodeConfig, PodCidrs};
pub use validate::check_pod_cidrs;
pub use values::{Filter, ProviderId, node_name};

pub const DEFAULT_FILE: &str = "/etc/kube-node-agent/config.yaml";
pub const MODE_REQUIRED: &str = "no kubelet is installed here, so --mode (mode) is required: standalone for a Node \
                                 with no kubelet, routes-only for a host that only reaches pods, or kubelet";
pub const SIZE_LIMIT: u64 = 256 << 10;

/// A config file alone, on a machine that has no kubelet and is in no cloud.
#[cfg(any(test, fuzzing))]
pub fn parse(bytes: &[u8]) -> Result<Config, String> {
    validate::validate(file::parse(bytes)?.0, validate::HostFacts::default(), || None)
}
