//! Flags and the config file, merged into one validated [`Config`].

mod file;
mod settings;
#[cfg(test)]
pub mod tests;
mod validate;
mod values;

use std::collections::BTreeMap;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::path::{Path, PathBuf};

use clap::{ArgMatches, FromArgMatches};
use ipnet::IpNet;
use k8s_openapi::api::core::v1::Taint;

#[cfg(test)]
pub use settings::config_key;
pub use settings::{LogLevel, Mode, Notices, Routing, add_settings};
pub use validate::check_pod_cidrs;
pub use values::{Filter, ProviderId, node_name};

use crate::base::ip::Family;
use crate::base::yaml;
use crate::cloud;

pub const DEFAULT_FILE: &str = "/etc/kube-node-agent/config.yaml";
pub const MODE_REQUIRED: &str = "--mode (mode) is required: kubelet beside a kubelet, standalone for a Node with no \
                                 kubelet, or routes-only for a host that only reaches pods";
const SIZE_LIMIT: u64 = 256 << 10;

#[derive(Clone, Debug)]
pub struct Config {
    pub mode: Option<Mode>,
    pub kubeconfig: PathBuf,
    pub bootstrap_kubeconfig: Option<PathBuf>,
    pub state_dir: PathBuf,
    pub metrics_address: Option<SocketAddr>,
    pub log_level: LogLevel,
    pub node: NodeConfig,
    pub addresses: AddressConfig,
    /// Absent without a cluster range.
    pub network: Option<NetworkConfig>,
    /// The provider as the operator gave it, if they did.
    pub stated_provider: Option<cloud::Provider>,
    /// Absent when there is no cloud, or `auto` found none.
    pub cloud: Option<cloud::Settings>,
    pub notices: Notices,
}

#[derive(Clone, Debug)]
pub struct NodeConfig {
    pub name: Option<String>,
    pub labels: BTreeMap<String, String>,
    pub taints: Vec<Taint>,
    pub provider_id: Option<ProviderId>,
    pub register: bool,
    pub reregister: bool,
    pub pod_cidrs: PodCidrs,
    pub service_cidrs: Vec<IpNet>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum PodCidrs {
    Allocated,
    FromCloud,
    Fixed(Vec<IpNet>),
}

#[derive(Clone, Debug, Default)]
pub struct AddressConfig {
    pub pinned: Vec<IpAddr>,
    pub interfaces: Vec<Filter<glob::Pattern>>,
    pub subnets: Vec<Filter<IpNet>>,
    /// Empty means IPv4, else IPv6.
    pub families: Vec<Family>,
    pub external: Vec<IpAddr>,
    pub cluster_cidrs: Vec<IpNet>,
}

#[derive(Clone, Debug)]
pub struct NetworkConfig {
    pub cluster_cidrs: Vec<IpNet>,
    /// With `auto` already resolved for clouds and for routes-only mode.
    pub routing: Routing,
    pub port: u16,
    pub vni: u32,
    pub checksum_offload: bool,
    pub mtu: Option<u32>,
    pub cni_conf_dir: Option<PathBuf>,
    pub masquerade: bool,
    pub adopt_routes: bool,
    /// Whether pods run here, so that the host must forward packets.
    pub hosts_pods: bool,
}

impl Config {
    /// Flags win over the file. Only a file that was named must exist.
    pub fn load(file: Option<&Path>, flags: &ArgMatches) -> Result<Config, String> {
        let path = file.unwrap_or(Path::new(DEFAULT_FILE));
        let bytes = match yaml::read_limited(path, SIZE_LIMIT) {
            Err(error) if file.is_none() && error.kind() == io::ErrorKind::NotFound => Vec::new(),
            read => read.map_err(|error| format!("cannot read {}: {error}; check --config", path.display()))?,
        };
        let mut settings = file::parse(&bytes).map_err(|error| format!("{}: {error}", path.display()))?;
        settings.update_from_arg_matches(flags).map_err(|error| error.to_string())?;
        validate::validate(settings, cloud::detect)
    }

    pub fn is(&self, mode: Mode) -> bool {
        self.mode == Some(mode)
    }
}

/// A config file alone, on a machine that is in no cloud.
#[cfg(any(test, fuzzing))]
pub fn parse(bytes: &[u8]) -> Result<Config, String> {
    validate::validate(file::parse(bytes)?, || None)
}
