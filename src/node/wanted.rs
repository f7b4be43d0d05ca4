//! The desired state of the Node. Pure. A field that is `None` is left as it is on the server.

use std::net::IpAddr;

use ipnet::IpNet;
use k8s_openapi::api::core::v1::{self as core, Node, Taint};
use kube::ResourceExt;

use super::agent_info::Warnings;
use super::conditions::{self, Condition, ConditionKind};
use super::identity::Identity;
use super::ownership::{Ownership, machine_key};
use super::standalone::{HostStatus, Inventory};
use crate::address::Published;
use crate::base::ip::Family;
use crate::base::node_address::{AddressType, NodeAddress};
use crate::cloud::{Notice, Provider};
use crate::config::{Config, Mode, Notices, ProviderId};
use crate::faults::Findings;
use crate::machine::Machine;
use crate::network::{Availability, Report};
use crate::peers::{self, AddressOwner, Announcement, LocalNode, OwnNode, first_ips, node_addresses, node_pod_cidrs};
use crate::probe::Diagnosis;
use crate::stand_in::Presence;

pub const UNINITIALIZED: &str = "node.cloudprovider.kubernetes.io/uninitialized";
const PROVIDED_NODE_IP: &str = "alpha.kubernetes.io/provided-node-ip";

/// All that the wanted Node is made from.
pub struct NodeSources<'a> {
    pub config: &'a Config,
    pub name: &'a str,
    pub machine: &'a Machine,
    pub identity: Identity,
    pub addresses: &'a Published,
    pub network: Option<&'a Report>,
    pub findings: Option<&'a Findings>,
    pub diagnosis: Option<&'a Diagnosis>,
    pub stand_in: &'a Presence,
    pub notices: Option<&'a [Notice]>,
    /// Only in standalone mode.
    pub host: Option<&'a HostStatus>,
}

#[derive(Clone, Debug)]
pub enum WantedAnnotation {
    LeaveAlone,
    Set(String),
    Remove,
}

#[derive(Clone, Debug)]
pub struct Wanted {
    pub name: String,
    /// The machine that a standalone Node's ownership annotation names.
    pub machine: Option<String>,
    pub identity: Identity,
    pub taints: Vec<Taint>,
    pub owns_addresses: bool,
    pub addresses: Option<Vec<NodeAddress>>,
    pub inventory: Option<Inventory>,
    pub conditions: Vec<Condition>,
    pub announcement: WantedAnnotation,
    pub cluster_cidrs: Vec<IpNet>,
    /// Whether the operator said that this Node is to have no providerID.
    pub needs_no_provider_id: bool,
    pub cordon: Option<bool>,
    /// Only from the sources that have reported.
    pub warnings: Warnings,
    pub silent_peers: Option<Vec<String>>,
    /// Whether the pod network has yet to report on this Node's present ranges and addresses.
    pub awaits_network: bool,
    /// Whether the pod network has yet to report if it is available.
    awaits_routes: bool,
}

impl Wanted {
    /// `node` is the server's copy, if there is one.
    pub fn new(sources: NodeSources<'_>, node: Option<&Node>) -> Wanted {
        let NodeSources { config, name, machine, host, .. } = sources;
        let standalone = config.is(Mode::Standalone);
        let local = local_node(config, name, node, &sources.addresses.ips);
        let owns_addresses = local.address_owner == AddressOwner::Agent;
        // A report that was made for other ranges or addresses than the Node has now is out of date.
        let report = sources.network.filter(|report| report.local == local);

        let mut conditions = host.map(|host| host.conditions.clone()).unwrap_or_default();
        let network = report.and_then(network_condition);
        let awaits_routes = config.network.is_some() && network.is_none();
        conditions.extend(network.filter(|ours| !yields_to_another(config, ours, node)));
        conditions.extend(degraded_condition(&sources, node));
        conditions.extend(interruption_condition(&sources, node));

        Wanted {
            name: name.to_owned(),
            machine: if standalone { Some(machine_key(machine).to_owned()) } else { None },
            taints: taints(config),
            owns_addresses,
            addresses: if owns_addresses { addresses(&sources, node) } else { None },
            inventory: host.map(|host| Inventory::new(machine, &host.resources, &host.server_version)),
            conditions,
            announcement: announcement(&sources, report, node),
            cluster_cidrs: config.addresses.cluster_cidrs.clone(),
            needs_no_provider_id: config.stated_provider == Some(Provider::None)
                || config.node.provider_id == Some(ProviderId::None),
            cordon: cordon(config, sources.notices),
            awaits_network: config.network.is_some() && report.is_none(),
            warnings: Warnings::new(),
            silent_peers: silent_peers(&sources),
            awaits_routes,
            identity: sources.identity,
        }
    }

    /// The Node with our addresses in the place of any that a rival writer has left, which peers must not follow.
    pub fn with_addresses(&self, node: &Node) -> Node {
        let mut node = node.clone();
        if let Some(addresses) = &self.addresses {
            let entry =
                |it: &NodeAddress| core::NodeAddress { type_: format!("{:?}", it.kind), address: it.address.clone() };
            node.status.get_or_insert_default().addresses = Some(addresses.iter().map(entry).collect());
        }
        node
    }

    /// Whether every source has reported.
    pub fn is_fully_known(&self) -> bool {
        let awaits_notices = self.cordon.is_none();
        let awaits_addresses = self.owns_addresses && self.addresses.is_none();
        !(self.awaits_routes || awaits_notices || awaits_addresses || self.identity.awaits_cloud)
    }
}

fn network_condition(report: &Report) -> Option<Condition> {
    let kind = ConditionKind::NetworkUnavailable;
    match &report.availability {
        Availability::Pending(_) => None,
        Availability::Available => {
            Some(Condition::new(kind, false, "RouteCreated", "kube-node-agent has installed pod routes"))
        }
        Availability::Fault(fault) => Some(Condition::new(kind, true, "NoRouteCreated", fault)),
    }
}

/// With `--routing off` only another program, such as a cloud's route controller, knows whether the Node has its routes.
/// Its condition is kept, unless it says that the network is available and this host has a fault.
fn yields_to_another(config: &Config, ours: &Condition, node: Option<&Node>) -> bool {
    let theirs = node.filter(|_| !config.routes_peers()).and_then(|node| ours.kind.set_by_another(node));
    theirs.is_some_and(|theirs| theirs.status == "True" || !ours.is_unhealthy())
}

fn degraded_condition(sources: &NodeSources<'_>, node: Option<&Node>) -> Option<Condition> {
    if sources.config.network.is_some() {
        return sources.diagnosis.map(conditions::degraded);
    }
    // A condition left from when a cluster range was set is reset, or it would stay stale.
    let is_left_over = node.is_some_and(|node| ConditionKind::PodNetworkDegraded.find(node).is_some());
    if is_left_over { Some(conditions::degraded(&Diagnosis::not_routing())) } else { None }
}

fn silent_peers(sources: &NodeSources<'_>) -> Option<Vec<String>> {
    match sources.diagnosis {
        Some(diagnosis) => Some(diagnosis.silent_peers.iter().map(|name| name.to_string()).collect()),
        None => sources.config.network.is_none().then(Vec::new),
    }
}

fn announcement(sources: &NodeSources<'_>, report: Option<&Report>, node: Option<&Node>) -> WantedAnnotation {
    let is_cloud_routed = sources.config.network.is_some() && node.is_some_and(conditions::has_cloud_routes);
    if !sources.config.routes_peers() && !is_cloud_routed {
        return WantedAnnotation::Remove;
    }
    let Some(mut announcement) = report.and_then(|report| report.announcement.clone()) else {
        return WantedAnnotation::LeaveAlone;
    };
    // What the Node announces now stays until the firewall has been read, and the stand-in attached.
    let published = node.and_then(|node| Announcement::parse(node.annotations().get(peers::ANNOTATION)?).ok());
    let (probe, stand_in) = published.map(|it| (it.probe, it.stand_in)).unwrap_or_default();
    announcement.probe = Some(sources.findings.map(|findings| !findings.drops_probes).or(probe).unwrap_or(true));
    announcement.stand_in = sources.stand_in.offer(stand_in);
    WantedAnnotation::Set(announcement.to_text())
}

/// The chosen addresses, once the choice has taken the kubelet's present `--node-ip` into account.
fn addresses(sources: &NodeSources<'_>, node: Option<&Node>) -> Option<Vec<NodeAddress>> {
    let provided = node.and_then(|node| provided_node_ip(node, sources.config.is(Mode::Standalone)));
    if sources.addresses.provided.as_deref() != provided {
        return None;
    }
    let chosen = sources.addresses.addresses.clone()?;
    Some(with_hostname(sources.config, chosen, node, sources.name))
}

fn interruption_condition(sources: &NodeSources<'_>, node: Option<&Node>) -> Option<Condition> {
    if sources.config.notices != Notices::Off {
        return sources.notices.map(conditions::interruption);
    }
    // A condition left from when notices were on is reset, or it could stay True.
    let is_left_over = node.is_some_and(|node| ConditionKind::InterruptionNotice.find(node).is_some());
    if is_left_over { Some(conditions::interruption(&[])) } else { None }
}

fn cordon(config: &Config, notices: Option<&[Notice]>) -> Option<bool> {
    if config.notices != Notices::Cordon {
        return Some(false);
    }
    Some(notices?.iter().any(|notice| notice.disruptive))
}

fn taints(config: &Config) -> Vec<Taint> {
    let key = "kube-node-agent/standalone".to_owned();
    let effect = "NoSchedule".to_owned();
    let mut taints = config.node.taints.clone();
    if config.is(Mode::Standalone) && !taints.iter().any(|taint| taint.key == key && taint.effect == effect) {
        taints.insert(0, Taint { key, effect, value: Some("true".to_owned()), time_added: None });
    }
    taints
}

pub fn provided_node_ip(node: &Node, standalone: bool) -> Option<&str> {
    if standalone { None } else { node.annotations().get(PROVIDED_NODE_IP).map(String::as_str) }
}

pub fn node_taints(node: &Node) -> &[Taint] {
    node.spec.as_ref().and_then(|spec| spec.taints.as_deref()).unwrap_or_default()
}

pub fn is_uninitialized(node: &Node) -> bool {
    node_taints(node).iter().any(|taint| taint.key == UNINITIALIZED)
}

/// The first of each family, IPv4 before IPv6.
pub fn internal_ips(node: &Node) -> Vec<IpAddr> {
    let internal = first_ips(node, "InternalIP", |_| true);
    Family::BOTH.into_iter().filter_map(|family| family.address_in(&internal)).collect()
}

pub fn own_node(node: &Node, standalone: bool) -> OwnNode {
    let addresses_are_ours = standalone || Ownership::of(node).addresses || is_uninitialized(node);
    let kubelet_addresses = if addresses_are_ours { None } else { Some(internal_ips(node)) };
    OwnNode { pod_cidrs: node_pod_cidrs(node), kubelet_addresses, has_cloud_routes: conditions::has_cloud_routes(node) }
}

/// This Node's name, pod CIDRs and addresses, given the server's copy and the addresses that the agent would choose.
pub fn local_node(config: &Config, name: &str, node: Option<&Node>, chosen: &[IpAddr]) -> LocalNode {
    let own = node.map(|node| own_node(node, config.is(Mode::Standalone))).unwrap_or_default();
    LocalNode::decide(name, own, chosen)
}

/// As [`local_node`], for a command that runs beside the service. It uses the addresses that the service has put on the
/// Node, or `selected` while there are none.
pub fn observed_local_node(config: &Config, name: &str, node: Option<&Node>, selected: &[IpAddr]) -> LocalNode {
    let published = node.map(internal_ips).unwrap_or_default();
    let mut local = local_node(config, name, node, &published);
    if local.addresses.is_empty() {
        local.addresses = selected.to_vec();
    }
    local
}

/// Where the provider gives no Hostname, the kubelet's is kept, as a cloud controller would keep it.
pub fn with_hostname(
    config: &Config,
    mut addresses: Vec<NodeAddress>,
    node: Option<&Node>,
    name: &str,
) -> Vec<NodeAddress> {
    if config.cloud.as_ref().is_some_and(|cloud| cloud.provider.leads_with_node_name()) {
        addresses.retain(|entry| entry.kind != AddressType::Hostname);
        addresses.insert(0, NodeAddress::new(AddressType::Hostname, name));
    }
    if addresses.iter().all(|entry| entry.kind != AddressType::Hostname) {
        let kubelets = node.filter(|node| Ownership::of(node).machine.is_none());
        let present = kubelets.and_then(|node| node_addresses(node).find(|(kind, _)| *kind == "Hostname"));
        addresses.push(NodeAddress::new(AddressType::Hostname, present.map_or(name, |(_, hostname)| hostname)));
    }
    addresses
}
