//! Defaults, and the rules that span more than one setting.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::time::Duration;

use ipnet::IpNet;

use super::choices::{AcceptForwarding, CniConfDir, Encrypt, Mode, Notices, Routing};
use super::network::NetworkConfig;
use super::pod_setup::PodSetup;
use super::settings::{Settings, config_key};
use super::types::{AddressConfig, Config, DEFAULT_STATE_DIR, NodeConfig, PodCidrs};
use super::values::{PodCidr, flatten};
use crate::base::ip::{self, Family};
use crate::base::text::join;
use crate::cloud::{self, Provider};

const IPV6_MINIMUM_MTU: u32 = 1280;
/// Each exception is an nftables rule that every new connection is matched against.
const MAX_NAT_EXCEPTIONS: usize = 256;
/// Each range adds nftables rules that pods' packets pass.
const MAX_CLUSTER_RANGES: usize = 32;

/// What is known of a host besides its settings.
#[derive(Clone, Copy, Debug, Default)]
pub struct HostFacts {
    pub is_default_worker: bool,
    /// It gets its range from the cluster later, so it may have settings that need one.
    pub expects_range: bool,
    /// By the firmware's strings, whatever its `cloudProvider`.
    pub is_on_cloud: bool,
}

pub fn validate(settings: Settings, host: HostFacts, detect: fn() -> Option<Provider>) -> Result<Config, String> {
    let HostFacts { is_default_worker, expects_range, is_on_cloud } = host;
    let mut addresses = addresses(&settings)?;
    let node = node(&settings, &addresses.cluster_cidrs)?;
    let awaits_range = expects_range && addresses.cluster_cidrs.is_empty();
    if addresses.cluster_cidrs.is_empty() && !awaits_range {
        check_without_cluster_range(&settings, &node)?;
    }
    if settings.mode == Some(Mode::RoutesOnly) {
        check_routes_only(&settings, &node)?;
    }
    if !node.taints.is_empty() && !node.register {
        let why = "applies only to a Node that the agent creates; add --register, or give the taints to the kubelet";
        return Err(invalid("register-with-taints", why));
    }
    check_cloud_settings(&settings)?;
    let cloud = cloud(&settings, &addresses, detect);
    addresses.keeps_whole_list = cloud.as_ref().is_some_and(|cloud| cloud.provider.keeps_whole_list());
    let gives_pod_cidrs =
        |cloud: &cloud::Settings| matches!(cloud.provider, Provider::Aws | Provider::Gce | Provider::File);
    if node.pod_cidrs == PodCidrs::FromCloud && !cloud.as_ref().is_some_and(gives_pod_cidrs) {
        return Err(invalid("pod-cidr", "cloud needs --cloud-provider aws, gce or file"));
    }
    let pod_setup = PodSetup {
        cni_conf_dir: settings.cni_conf_dir.clone(),
        masquerade: settings.masquerade,
        accept_forwarding: settings.accept_forwarding,
    };
    let has_exceptions = !flatten(&settings.masquerade_except).is_empty() && !awaits_range;
    let is_on_cloud = is_on_cloud || cloud.as_ref().is_some_and(|cloud| cloud.provider != Provider::File);
    let mut network = network(&settings, &addresses, &node.service_cidrs, is_on_cloud)?;
    if let Some(network) = &mut network {
        pod_setup.apply(settings.mode, &BTreeSet::new(), network);
    }
    // A flag that switches NAT off for one run need not undo the file's exceptions too.
    if has_exceptions && settings.masquerade.is_none() && !network.as_ref().is_some_and(|it| it.masquerade) {
        return Err(invalid("masquerade-except", "needs --masquerade"));
    }
    let state_dir = settings.state_dir.unwrap_or_else(|| DEFAULT_STATE_DIR.into());
    let kubeconfig = settings.kubeconfig.unwrap_or_else(|| state_dir.join("kubeconfig"));
    if settings.bootstrap_kubeconfig.as_ref() == Some(&kubeconfig) {
        return Err(invalid("bootstrap-kubeconfig", "must differ from --kubeconfig, which the agent writes"));
    }
    Ok(Config {
        mode: settings.mode,
        is_default_worker,
        kubeconfig,
        bootstrap_kubeconfig: settings.bootstrap_kubeconfig,
        state_dir,
        metrics_address: settings.metrics_address,
        node,
        addresses,
        network,
        pod_setup,
        cni_bin_dir: settings.cni_bin_dir,
        stated_provider: settings.cloud_provider,
        cloud,
        notices: settings.interruption_notices.unwrap_or(Notices::Off),
    })
}

pub(super) fn invalid(flag: &str, why: &str) -> String {
    format!("--{flag} ({}): {why}", config_key(flag))
}

fn one_per_family(flag: &str, families: impl Iterator<Item = Family>) -> Result<Vec<Family>, String> {
    let families: Vec<Family> = families.collect();
    if BTreeSet::from_iter(&families).len() < families.len() {
        return Err(invalid(flag, "give at most one for IPv4 and one for IPv6"));
    }
    Ok(families)
}

pub(super) fn cluster_ranges(settings: &Settings) -> Result<Vec<IpNet>, String> {
    let ranges = flatten(&settings.cluster_cidr);
    if ranges.len() > MAX_CLUSTER_RANGES {
        let why = format!("{} ranges are more than the limit of {MAX_CLUSTER_RANGES}; give wider ones", ranges.len());
        return Err(invalid("cluster-cidr", &why));
    }
    match ip::first_overlap(&ranges) {
        Some((a, b)) => Err(invalid("cluster-cidr", &format!("{a} overlaps {b}; give only the wider one"))),
        None => Ok(ranges),
    }
}

fn addresses(settings: &Settings) -> Result<AddressConfig, String> {
    let cluster_cidrs = cluster_ranges(settings)?;
    let node_ips = flatten(&settings.node_ip);
    let external = flatten(&settings.external_ip);
    let pinned = one_per_family("node-ip", node_ips.iter().copied().map(Family::of))?;
    let stated = one_per_family("ip-family", flatten(&settings.ip_family).into_iter())?;
    one_per_family("external-ip", external.iter().copied().map(Family::of))?;
    if node_ips.len() == 2 && node_ips.iter().any(IpAddr::is_unspecified) {
        return Err(invalid("node-ip", "a pair must be two real addresses; use --ip-family to name families"));
    }
    if !stated.is_empty() && pinned.iter().any(|family| !stated.contains(family)) {
        return Err(invalid("node-ip", "has an address of a family that --ip-family leaves out"));
    }
    let mut implied = pinned;
    for family in Family::all_in(&cluster_cidrs) {
        if !implied.contains(&family) {
            implied.push(family);
        }
    }
    Ok(AddressConfig {
        pinned: node_ips.into_iter().filter(|address| !address.is_unspecified()).collect(),
        interfaces: flatten(&settings.interface),
        subnets: flatten(&settings.subnet),
        families: if stated.is_empty() { implied } else { stated },
        external,
        cluster_cidrs,
        keeps_whole_list: false,
    })
}

fn node(settings: &Settings, cluster_cidrs: &[IpNet]) -> Result<NodeConfig, String> {
    let service_cidrs = flatten(&settings.service_cidr);
    let pod_cidrs = match flatten(&settings.pod_cidr).as_slice() {
        [] => PodCidrs::Allocated,
        [PodCidr::Cloud] => PodCidrs::FromCloud,
        items => {
            let range = |item: &PodCidr| if let PodCidr::Range(range) = item { Some(*range) } else { None };
            let ranges: Option<Vec<IpNet>> = items.iter().map(range).collect();
            let ranges = ranges.ok_or_else(|| invalid("pod-cidr", "give either ranges or cloud, not both"))?;
            if cluster_cidrs.is_empty() {
                // They are checked once there is a range.
                PodCidrs::Fixed(ranges)
            } else {
                let checked = check_pod_cidrs(&ranges, cluster_cidrs, &service_cidrs);
                PodCidrs::Fixed(checked.map_err(|why| invalid("pod-cidr", &why))?)
            }
        }
    };
    let taints = flatten(&settings.register_with_taints);
    if taints.iter().map(|taint| (&taint.key, &taint.effect)).collect::<BTreeSet<_>>().len() < taints.len() {
        return Err(invalid("register-with-taints", "two taints have the same key and effect; remove one"));
    }
    Ok(NodeConfig {
        name: settings.node_name.clone(),
        labels: flatten(&settings.node_labels).into_iter().collect(),
        taints,
        provider_id: settings.provider_id.clone(),
        register: settings.mode != Some(Mode::Kubelet) || settings.register == Some(true),
        reregister: settings.reregister.unwrap_or(true),
        pod_cidrs,
        service_cidrs,
    })
}

/// Returns the pod CIDRs in the cluster's family order. They can never be corrected on the Node, and one
/// outside the cluster range stops kube-controller-manager at its next start.
pub fn check_pod_cidrs(ranges: &[IpNet], cluster: &[IpNet], services: &[IpNet]) -> Result<Vec<IpNet>, String> {
    for range in ranges {
        if !cluster.iter().any(|cluster| cluster.contains(range)) {
            return Err(format!("{range} is outside --cluster-cidr {}", join(cluster, ",")));
        }
        if let Some(service) = services.iter().find(|service| ip::overlap(**service, *range)) {
            return Err(format!("{range} overlaps --service-cidr {service}"));
        }
    }
    let families = Family::all_in(cluster);
    let ordered: Vec<IpNet> = families.iter().filter_map(|family| family.net_in(ranges)).collect();
    if ordered.len() != ranges.len() || ordered.len() != families.len() {
        return Err(format!("exactly one range is needed for each family of --cluster-cidr {}", join(cluster, ",")));
    }
    Ok(ordered)
}

/// The first flag that was given of those that set up this host's own pods.
fn flag_for_pods(settings: &Settings, node: &NodeConfig) -> Option<&'static str> {
    if node.pod_cidrs != PodCidrs::Allocated {
        Some("pod-cidr")
    } else if settings.masquerade == Some(true) {
        Some("masquerade")
    } else if matches!(settings.cni_conf_dir, Some(CniConfDir::At(_))) {
        Some("cni-conf-dir")
    } else if settings.accept_forwarding == Some(AcceptForwarding::All) {
        Some("accept-forwarding")
    } else {
        None
    }
}

fn wants_notices(settings: &Settings) -> bool {
    matches!(settings.interruption_notices, Some(Notices::Report | Notices::Cordon))
}

fn wants_encryption(settings: &Settings) -> bool {
    matches!(settings.encrypt, Some(Encrypt::Prefer | Encrypt::Require))
}

fn check_without_cluster_range(settings: &Settings, node: &NodeConfig) -> Result<(), String> {
    let flag = if let Some(flag) = flag_for_pods(settings, node) {
        flag
    } else if settings.mode == Some(Mode::RoutesOnly) {
        "mode"
    } else if settings.adopt_routes == Some(true) {
        "adopt-routes"
    } else if wants_encryption(settings) {
        "encrypt"
    } else {
        return Ok(());
    };
    Err(invalid(flag, "needs --cluster-cidr (clusterCIDR)"))
}

fn check_routes_only(settings: &Settings, node: &NodeConfig) -> Result<(), String> {
    let flag = if let Some(flag) = flag_for_pods(settings, node) {
        flag
    } else if settings.register == Some(true) {
        "register"
    } else if settings.bootstrap_kubeconfig.is_some() {
        "bootstrap-kubeconfig"
    } else if matches!(settings.routing, Some(Routing::Vxlan | Routing::Off)) {
        "routing"
    } else if wants_encryption(settings) {
        "encrypt"
    } else if wants_notices(settings) {
        "interruption-notices"
    } else {
        return Ok(());
    };
    Err(invalid(flag, "does not fit routes-only mode, which has no Node and makes only direct routes"))
}

/// Refuses a setting that the stated provider would ignore.
fn check_cloud_settings(settings: &Settings) -> Result<(), String> {
    let provider = settings.cloud_provider.unwrap_or(Provider::None);
    let may_be = |wanted: Provider| provider == wanted || provider == Provider::Auto;
    if provider == Provider::File && settings.metadata_file.is_none() {
        return Err(invalid("cloud-provider", "file needs --metadata-file"));
    }
    if settings.metadata_file.is_some() && provider != Provider::File {
        return Err(invalid("metadata-file", "needs --cloud-provider file"));
    }
    if settings.metadata_url.is_some() && matches!(provider, Provider::File | Provider::None) {
        return Err(invalid("metadata-url", "needs a cloud's --cloud-provider"));
    }
    if settings.config_drive.is_some() && !may_be(Provider::Openstack) {
        return Err(invalid("config-drive", "needs --cloud-provider openstack"));
    }
    if settings.cloud_region.is_some() && !may_be(Provider::Openstack) {
        return Err(invalid("cloud-region", "needs --cloud-provider openstack"));
    }
    if settings.cloud_network.is_some() && !may_be(Provider::Hetzner) && !may_be(Provider::Scaleway) {
        return Err(invalid("cloud-network", "needs --cloud-provider hetzner or scaleway"));
    }
    if wants_notices(settings) && provider != Provider::Auto && !provider.has_notices() {
        return Err(invalid("interruption-notices", "needs --cloud-provider aws, gce or azure"));
    }
    Ok(())
}

fn cloud(settings: &Settings, addresses: &AddressConfig, detect: fn() -> Option<Provider>) -> Option<cloud::Settings> {
    let provider = match settings.cloud_provider? {
        Provider::None => return None,
        Provider::Auto => match detect() {
            Some(detected) => detected,
            None if settings.config_drive.is_some() => Provider::Openstack,
            None => return None,
        },
        named => named,
    };
    Some(cloud::Settings {
        provider,
        metadata_url: settings.metadata_url.clone(),
        metadata_file: settings.metadata_file.clone(),
        config_drive: settings.config_drive.clone(),
        region: settings.cloud_region.clone(),
        network: settings.cloud_network.clone(),
        families: addresses.families.clone(),
        secondary_addresses: settings.cloud_secondary_addresses.unwrap_or(false),
    })
}

fn nat_exceptions(settings: &Settings) -> Result<Vec<IpNet>, String> {
    let ranges = IpNet::aggregate(&flatten(&settings.masquerade_except));
    if ranges.len() > MAX_NAT_EXCEPTIONS {
        let why = format!("{} ranges are more than the limit of {MAX_NAT_EXCEPTIONS}; give wider ones", ranges.len());
        return Err(invalid("masquerade-except", &why));
    }
    Ok(ranges)
}

fn network(
    settings: &Settings,
    addresses: &AddressConfig,
    service_cidrs: &[IpNet],
    is_on_cloud: bool,
) -> Result<Option<NetworkConfig>, String> {
    let cluster = &addresses.cluster_cidrs;
    let masquerade_except = nat_exceptions(settings)?;
    if cluster.is_empty() {
        return Ok(None);
    }
    if Family::V6.net_in(cluster).is_some() && settings.mtu.is_some_and(|mtu| mtu < IPV6_MINIMUM_MTU) {
        return Err(invalid("mtu", "IPv6 needs at least 1280"));
    }
    let routing = match settings.routing.unwrap_or(Routing::Auto) {
        Routing::Auto if settings.mode == Some(Mode::RoutesOnly) => Routing::Direct,
        // Cloud networks drop packets from pod addresses, even within one subnet.
        Routing::Auto if is_on_cloud => Routing::Vxlan,
        stated => stated,
    };
    let port = settings.vxlan_port.unwrap_or(8473);
    let wireguard_port = settings.wireguard_port.unwrap_or(51873);
    if wants_encryption(settings) && routing == Routing::Off {
        return Err(invalid("encrypt", "needs a --routing other than off, as only what the agent routes is encrypted"));
    }
    if wants_encryption(settings) && wireguard_port == port {
        return Err(invalid("wireguard-port", "must differ from --vxlan-port"));
    }
    Ok(Some(NetworkConfig {
        cluster_cidrs: cluster.to_vec(),
        service_cidrs: service_cidrs.to_vec(),
        routing,
        is_on_cloud,
        port,
        vni: settings.vxlan_vni.unwrap_or(107),
        checksum_offload: settings.vxlan_checksum_offload.unwrap_or(true),
        encrypt: settings.encrypt.unwrap_or_default(),
        wireguard_port,
        external_ips: addresses.external.clone(),
        mtu: settings.mtu,
        cni_bin_dir: settings.cni_bin_dir.clone(),
        masquerade_except,
        adopt_routes: settings.adopt_routes.unwrap_or(false),
        probe_interval: settings.probe_interval.unwrap_or(Duration::from_secs(10)),
        // `PodSetup::apply` fills in the rest.
        cni_conf_dir: None,
        masquerade: false,
        accept_forwarding: AcceptForwarding::Off,
        held_off: Vec::new(),
        hosts_pods: false,
    }))
}
