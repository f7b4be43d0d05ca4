//! The settings of the pod network, validated.

use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::choices::{AcceptForwarding, Encrypt, PodSetting, Routing};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NetworkConfig {
    pub cluster_cidrs: Vec<IpNet>,
    pub service_cidrs: Vec<IpNet>,
    /// With `auto` already resolved for clouds and for routes-only mode.
    pub routing: Routing,
    pub is_on_cloud: bool,
    pub port: u16,
    pub vni: u32,
    pub checksum_offload: bool,
    pub encrypt: Encrypt,
    pub wireguard_port: u16,
    /// Peers are told of these with the key, since a kubelet may keep them off the Node.
    pub external_ips: Vec<IpAddr>,
    pub mtu: Option<u32>,
    pub cni_conf_dir: Option<PathBuf>,
    pub cni_bin_dir: Option<PathBuf>,
    pub masquerade: bool,
    /// Sorted, and none overlaps another.
    pub masquerade_except: Vec<IpNet>,
    pub accept_forwarding: AcceptForwarding,
    /// The defaults that are not in force, as an earlier release ran here without them.
    pub held_off: Vec<PodSetting>,
    pub adopt_routes: bool,
    /// Zero if the service sends no probes.
    pub probe_interval: Duration,
    /// Whether pods run here, so that the host must forward packets.
    pub hosts_pods: bool,
}
