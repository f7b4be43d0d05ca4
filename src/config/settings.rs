//! Every setting, declared once: the flags, the config keys and the man pages all come from here.

use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use clap::builder::{PathBufValueParser, TypedValueParser};
use clap::{Args, value_parser};
use ipnet::IpNet;
use k8s_openapi::api::core::v1::Taint;

use super::choices::{AcceptForwarding, CniConfDir, Encrypt, LogLevel, Mode, Notices, Routing};
use super::values::{self, Filter, List, PodCidr, ProviderId};
use crate::base::ip::Family;
use crate::cloud::Provider;

#[derive(Args, Clone, Debug, Default)]
pub struct Settings {
    /// What the agent does on this host [default: beside a kubelet, a worker that takes its range from the cluster]
    #[arg(long, help_heading = "General")]
    pub mode: Option<Mode>,
    /// Credentials for the API server [default: kubeconfig in the state directory; with no mode, the kubelet's]
    #[arg(long, value_name = "FILE", help_heading = "General")]
    pub kubeconfig: Option<PathBuf>,
    /// A kubeconfig with a bootstrap token, used to obtain the kubeconfig
    #[arg(long, value_name = "FILE", help_heading = "General")]
    pub bootstrap_kubeconfig: Option<PathBuf>,
    /// Where state is kept [default: /var/lib/kube-node-agent]
    #[arg(long, value_name = "DIR", help_heading = "General")]
    pub state_dir: Option<PathBuf>,
    /// Serve /metrics, /healthz and /readyz here [default: nothing listens]
    #[arg(long, value_name = "IP:PORT", value_parser = values::listen_address, help_heading = "General")]
    pub metrics_address: Option<SocketAddr>,
    /// How much to log [default: info]
    #[arg(long, value_name = "LEVEL", help_heading = "General")]
    pub log_level: Option<LogLevel>,

    /// The Node's name [default: beside a kubelet the certificate's, else the cloud's, else the hostname]
    #[arg(long, visible_alias = "hostname-override", value_name = "NAME")]
    #[arg(value_parser = values::node_name, help_heading = "Node")]
    pub node_name: Option<String>,
    /// Labels to keep on the Node
    #[arg(long, value_name = "KEY=VALUE,...", value_parser = values::list(values::label), help_heading = "Node")]
    pub node_labels: Vec<List<(String, String)>>,
    /// Taints to register the Node with
    #[arg(long, value_name = "KEY[=VALUE]:EFFECT,...")]
    #[arg(value_parser = values::list(values::taint), help_heading = "Node")]
    pub register_with_taints: Vec<List<Taint>>,
    /// The providerID, or `none`; may hold {machineID}, {systemUUID} and {nodeName}
    #[arg(long, value_name = "ID", value_parser = values::provider_id, help_heading = "Node")]
    pub provider_id: Option<ProviderId>,
    /// In kubelet mode, create the Node instead of waiting for it
    #[arg(long, help_heading = "Node")]
    pub register: Option<bool>,
    /// Register the Node again after it is deleted [default: true]
    #[arg(long, help_heading = "Node")]
    pub reregister: Option<bool>,

    /// Use this address, or one of each family
    #[arg(long, value_name = "IP,...", value_parser = values::list(values::node_ip), help_heading = "Addresses")]
    pub node_ip: Vec<List<IpAddr>>,
    /// Consider only these interfaces; a leading ! excludes
    #[arg(long, value_name = "GLOB,...", value_parser = values::list(values::interface), help_heading = "Addresses")]
    pub interface: Vec<List<Filter<glob::Pattern>>>,
    /// Consider only addresses in these ranges; a leading ! excludes
    #[arg(long, value_name = "CIDR,...", value_parser = values::list(values::subnet), help_heading = "Addresses")]
    pub subnet: Vec<List<Filter<IpNet>>>,
    /// Address families in order: ipv4, ipv6 [default: those of the cluster range; without one IPv4, else IPv6]
    #[arg(long, value_name = "FAMILY,...", value_parser = values::list(values::family), help_heading = "Addresses")]
    pub ip_family: Vec<List<Family>>,
    /// Publish this ExternalIP, for a host behind NAT
    #[arg(long, value_name = "IP,...", value_parser = values::list(values::address), help_heading = "Addresses")]
    pub external_ip: Vec<List<IpAddr>>,

    /// The ranges that hold all pod CIDRs; without one no route is touched [default: with no mode, kubeadm's]
    #[arg(long, value_name = "CIDR,...", value_parser = values::list(values::range), help_heading = "Pod network")]
    pub cluster_cidr: Vec<List<IpNet>>,
    /// Give the Node these pod CIDRs, or `cloud` for the cloud's, where no allocator does
    #[arg(long, value_name = "CIDR,...", value_parser = values::list(values::pod_cidr), help_heading = "Pod network")]
    pub pod_cidr: Vec<List<PodCidr>>,
    /// The Service range, which a pod CIDR that the agent assigns must avoid
    #[arg(long, value_name = "CIDR,...", value_parser = values::list(values::range), help_heading = "Pod network")]
    pub service_cidr: Vec<List<IpNet>>,
    /// How peers' pods are reached [default: auto]
    #[arg(long, help_heading = "Pod network")]
    pub routing: Option<Routing>,
    /// The UDP port on which this host receives tunnelled packets [default: 8473]
    #[arg(long, value_name = "PORT", value_parser = value_parser!(u16).range(1..), help_heading = "Pod network")]
    pub vxlan_port: Option<u16>,
    /// The tunnel's network identifier [default: 107]
    #[arg(long, value_name = "VNI", value_parser = value_parser!(u32).range(1..1 << 24), help_heading = "Pod network")]
    pub vxlan_vni: Option<u32>,
    /// Leave checksums of tunnelled packets to the network card [default: true]
    #[arg(long, help_heading = "Pod network")]
    pub vxlan_checksum_offload: Option<bool>,
    /// Encrypt pod traffic with WireGuard; prefer sends in plain to peers that cannot, require never does [default: off]
    #[arg(long, value_name = "WHEN", help_heading = "Pod network")]
    pub encrypt: Option<Encrypt>,
    /// The UDP port on which this host receives encrypted packets [default: 51873]
    #[arg(long, value_name = "PORT", value_parser = value_parser!(u16).range(1..), help_heading = "Pod network")]
    pub wireguard_port: Option<u16>,
    /// The MTU of pods and the tunnel [default: the uplink's, less the tunnel's overhead]
    #[arg(long, value_name = "BYTES", value_parser = value_parser!(u32).range(576..=65465), help_heading = "Pod network")]
    pub mtu: Option<u32>,
    /// Write a CNI file in this directory, or `none` [default: /etc/cni/net.d in kubelet mode, else none]
    #[arg(long, value_name = "DIR", help_heading = "Pod network")]
    #[arg(value_parser = PathBufValueParser::new().map(values::cni_conf_dir))]
    pub cni_conf_dir: Option<CniConfDir>,
    /// Install the CNI plugin in this directory [default: /opt/cni/bin, containerd's bin_dir, and beside a packaged bridge plugin]
    #[arg(long, value_name = "DIR", help_heading = "Pod network")]
    pub cni_bin_dir: Option<PathBuf>,
    /// NAT pod traffic that leaves the cluster range [default: on where the agent writes the CNI file]
    #[arg(long, help_heading = "Pod network")]
    pub masquerade: Option<bool>,
    /// Destinations that see a pod's own address despite --masquerade; ::/0 leaves IPv6 without NAT
    #[arg(long, value_name = "CIDR,...", value_parser = values::list(values::net), help_heading = "Pod network")]
    pub masquerade_except: Vec<List<IpNet>>,
    /// What passes the host's firewall: with `auto` what the cluster needs, where the agent writes the CNI file; with `true` all forwarded pod traffic [default: auto]
    #[arg(long, value_name = "WHEN", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    #[arg(value_parser = values::accept_forwarding, help_heading = "Pod network")]
    pub accept_forwarding: Option<AcceptForwarding>,
    /// Take over another tool's routes to pod CIDRs, and retire flannel's CNI file and device
    #[arg(long, help_heading = "Pod network")]
    pub adopt_routes: Option<bool>,
    /// How often a sample of peers is probed, such as 10s or 1m; 0 is never [default: 10s]
    #[arg(long, value_name = "TIME", value_parser = values::probe_interval, help_heading = "Pod network")]
    pub probe_interval: Option<Duration>,

    /// Where the machine's identity comes from; auto reads DMI only [default: none]
    #[arg(long, value_name = "NAME", help_heading = "Cloud")]
    pub cloud_provider: Option<Provider>,
    /// Replaces the scheme, host and port of the metadata service
    #[arg(long, value_name = "URL", value_parser = values::metadata_url, help_heading = "Cloud")]
    pub metadata_url: Option<http::Uri>,
    /// The YAML or JSON file that the file provider reads
    #[arg(long, value_name = "FILE", help_heading = "Cloud")]
    pub metadata_file: Option<PathBuf>,
    /// OpenStack: read a config drive mounted here instead of the metadata service
    #[arg(long, value_name = "DIR", help_heading = "Cloud")]
    pub config_drive: Option<PathBuf>,
    /// On OpenStack the region label, which metadata lacks; for the controller, the region to ask
    #[arg(long, value_name = "NAME", value_parser = values::label_value, help_heading = "Cloud")]
    pub cloud_region: Option<String>,
    /// The private network that gives the InternalIP: its name or ID on Hetzner, its ID on Scaleway
    #[arg(long, value_name = "NAME", help_heading = "Cloud")]
    pub cloud_network: Option<String>,
    /// Also publish secondary addresses and those of further network cards
    #[arg(long, help_heading = "Cloud")]
    pub cloud_secondary_addresses: Option<bool>,
    /// What to do about spot, preemption and maintenance notices [default: off]
    #[arg(long, value_name = "ACTION", help_heading = "Cloud")]
    pub interruption_notices: Option<Notices>,

    /// Keep a route to each Node's pod CIDRs in the cloud's route tables
    #[arg(long, help_heading = "Controller")]
    pub cloud_routes: Option<bool>,
    /// The route tables for --cloud-routes
    #[arg(long, value_name = "ID,...", value_parser = values::list(values::route_table), help_heading = "Controller")]
    pub route_tables: Vec<List<String>>,
    /// Replaces the address of the cloud's API
    #[arg(long, value_name = "URL", value_parser = values::cloud_api_url, help_heading = "Controller")]
    pub cloud_api_url: Option<http::Uri>,
    /// Delete the Node of a machine that the cloud has terminated
    #[arg(long, help_heading = "Controller")]
    pub delete_gone_nodes: Option<bool>,
}

/// Adds the settings to a command, for it and all of its subcommands.
pub fn add_settings(command: clap::Command) -> clap::Command {
    Settings::augment_args(command).args_override_self(true).mut_args(|arg| {
        let is_switch = arg.get_value_parser().type_id() == std::any::TypeId::of::<bool>();
        let arg = arg.global(true).ignore_case(true);
        if is_switch {
            let arg = arg.value_parser(clap::builder::BoolishValueParser::new());
            arg.num_args(0..=1)
                .require_equals(true)
                .default_missing_value("true")
                .value_name("BOOL")
                .hide_possible_values(true)
        } else {
            arg
        }
    })
}

/// A flag's config key: Kubernetes' camel case, in which initialisms keep their capitals.
pub fn config_key(flag: &str) -> String {
    let mut words = flag.split('-');
    let first = words.next().unwrap_or_default().to_owned();
    words.fold(first, |key, word| {
        let capitals = if ["ip", "id", "cidr", "url", "vni", "api"].contains(&word) { word.len() } else { 1 };
        let (head, tail) = word.split_at(capitals);
        key + &head.to_uppercase() + tail
    })
}
