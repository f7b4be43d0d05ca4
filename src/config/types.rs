//! The settings as the rest of the agent sees them: validated, and with their defaults filled in.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;

use ipnet::IpNet;
use k8s_openapi::api::core::v1::Taint;

use super::choices::{Mode, Notices, PodSetting, Routing};
use super::network::NetworkConfig;
use super::pod_setup::PodSetup;
use super::values::{Filter, ProviderId};
use crate::base::ip::Family;
use crate::cloud;

pub const DEFAULT_STATE_DIR: &str = "/var/lib/kube-node-agent";

#[derive(Clone, Debug, PartialEq)]
pub struct Config {
    pub mode: Option<Mode>,
    /// Whether no mode was named, and the host is a worker because it has a kubelet.
    pub is_default_worker: bool,
    pub kubeconfig: PathBuf,
    pub bootstrap_kubeconfig: Option<PathBuf>,
    pub state_dir: PathBuf,
    pub metrics_address: Option<SocketAddr>,
    pub node: NodeConfig,
    pub addresses: AddressConfig,
    /// Absent without a cluster range.
    pub network: Option<NetworkConfig>,
    pub pod_setup: PodSetup,
    pub cni_bin_dir: Option<PathBuf>,
    /// The provider as the operator gave it, if they did.
    pub stated_provider: Option<cloud::Provider>,
    /// Absent when there is no cloud, or `auto` found none.
    pub cloud: Option<cloud::Settings>,
    pub notices: Notices,
}

impl Config {
    pub fn is(&self, mode: Mode) -> bool {
        self.mode == Some(mode)
    }

    pub fn hold_off(&mut self, settings: &BTreeSet<PodSetting>) {
        if let Some(network) = &mut self.network {
            self.pod_setup.apply(self.mode, settings, network);
        }
    }

    /// Such a worker does nothing until the cluster has given it a range.
    pub fn awaits_range(&self) -> bool {
        self.is_default_worker && self.network.is_none()
    }

    pub fn routes_peers(&self) -> bool {
        self.network.as_ref().is_some_and(|network| network.routing != Routing::Off)
    }
}

#[derive(Clone, Debug, PartialEq)]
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

#[derive(Clone, Debug, Default, PartialEq)]
pub struct AddressConfig {
    pub pinned: Vec<IpAddr>,
    pub interfaces: Vec<Filter<glob::Pattern>>,
    pub subnets: Vec<Filter<IpNet>>,
    /// Empty means IPv4, else IPv6.
    pub families: Vec<Family>,
    pub external: Vec<IpAddr>,
    pub cluster_cidrs: Vec<IpNet>,
    /// Whether the cloud's list stays as it is when an address is pinned.
    pub keeps_whole_list: bool,
}
