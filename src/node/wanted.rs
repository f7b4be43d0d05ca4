//! What the Node should say, given all that is known. Pure. An absent field is one to leave alone.

use k8s_openapi::api::core::v1::{Node, Taint};
use kube::ResourceExt;

use super::conditions::{self, Condition, INTERRUPTION};
use super::identity::Identity;
use super::inventory::Inventory;
use super::record::{Record, machine_key};
use crate::address::Published;
use crate::base::ip::{self, Family};
use crate::base::node_address::{AddressType, NodeAddress};
use crate::cloud::{Notice, Provider};
use crate::config::{Config, Mode, Notices, ProviderId, Routing};
use crate::host::Machine;
use crate::host::resources::Resources;
use crate::network::{OwnNode, Report};

pub const UNINITIALIZED: &str = "node.cloudprovider.kubernetes.io/uninitialized";
const PROVIDED_NODE_IP: &str = "alpha.kubernetes.io/provided-node-ip";

pub struct Facts<'a> {
    pub config: &'a Config,
    pub name: &'a str,
    pub machine: &'a Machine,
    pub identity: Identity,
    pub addresses: &'a Published,
    pub network: Option<&'a Report>,
    pub notices: Option<&'a [Notice]>,
    /// Only in standalone mode.
    pub host: Option<(&'a Resources, Vec<Condition>, &'a str)>,
}

#[derive(Clone, Debug)]
pub struct Wanted {
    pub name: String,
    /// The machine that a standalone Node is recorded as belonging to.
    pub machine: Option<String>,
    pub identity: Identity,
    pub taints: Vec<Taint>,
    pub owns_addresses: bool,
    pub addresses: Option<Vec<NodeAddress>>,
    pub inventory: Option<Inventory>,
    pub conditions: Vec<Condition>,
    /// The inner `None` removes the annotation.
    pub announcement: Option<Option<String>>,
    /// Whether the operator said that this Node is to have no providerID.
    pub needs_no_provider_id: bool,
    pub cordon: Option<bool>,
    /// Whether the pod network has yet to report on this Node's present ranges and addresses.
    pub awaits_network: bool,
}

impl Wanted {
    /// `node` is the server's copy, if there is one.
    pub fn new(facts: Facts<'_>, node: Option<&Node>) -> Wanted {
        let Facts { config, name, machine, .. } = facts;
        let standalone = config.is(Mode::Standalone);
        let own = node.map(|node| own_node(node, standalone)).unwrap_or_default();
        let owns_addresses = own.kubelet_addresses.is_none();
        let answers_kubelet =
            facts.addresses.provided.as_deref() == node.and_then(|node| provided_node_ip(node, standalone));
        let addresses = facts.addresses.addresses.clone().filter(|_| owns_addresses && answers_kubelet);

        let ips = own.kubelet_addresses.as_ref().unwrap_or(&facts.addresses.ips);
        let report =
            facts.network.filter(|report| report.for_pod_cidrs == own.pod_cidrs && report.for_addresses == *ips);
        let announces = config.network.as_ref().is_some_and(|network| network.routing != Routing::Off);
        let announcement =
            if announces { report.and_then(|report| report.announcement.clone()).map(Some) } else { Some(None) };

        let inventory = facts.host.as_ref().map(|(resources, _, version)| Inventory::new(machine, resources, version));
        let mut conditions = facts.host.map(|(_, conditions, _)| conditions).unwrap_or_default();
        conditions.extend(report.and_then(|report| conditions::network(&report.availability)));
        let left_over = node.is_some_and(|node| conditions::find(node, INTERRUPTION).is_some());
        let notices = if config.notices == Notices::Off { left_over.then_some(&[][..]) } else { facts.notices };
        conditions.extend(notices.map(conditions::interruption));
        let disrupted = facts.notices.map(|notices| notices.iter().any(|notice| notice.disruptive));

        Wanted {
            name: name.to_owned(),
            machine: standalone.then(|| machine_key(machine).to_owned()),
            identity: facts.identity,
            taints: taints(config),
            owns_addresses,
            addresses: addresses.map(|addresses| with_hostname(config, addresses, node, name)),
            inventory,
            conditions,
            announcement,
            needs_no_provider_id: config.stated_provider == Some(Provider::None)
                || config.node.provider_id == Some(ProviderId::None),
            cordon: if config.notices == Notices::Cordon { disrupted } else { Some(false) },
            awaits_network: config.network.is_some() && report.is_none(),
        }
    }
}

fn taints(config: &Config) -> Vec<Taint> {
    let (key, effect) = ("kube-node-agent/standalone".to_owned(), "NoSchedule".to_owned());
    let mut taints = config.node.taints.clone();
    if config.is(Mode::Standalone) && !taints.iter().any(|taint| taint.key == key && taint.effect == effect) {
        taints.insert(0, Taint { key, effect, value: Some("true".to_owned()), time_added: None });
    }
    taints
}

pub fn provided_node_ip(node: &Node, standalone: bool) -> Option<&str> {
    node.annotations().get(PROVIDED_NODE_IP).map(String::as_str).filter(|_| !standalone)
}

pub fn node_taints(node: &Node) -> &[Taint] {
    node.spec.as_ref().and_then(|spec| spec.taints.as_deref()).unwrap_or_default()
}

pub fn is_uninitialized(node: &Node) -> bool {
    node_taints(node).iter().any(|taint| taint.key == UNINITIALIZED)
}

/// The Node's addresses as type and text.
pub fn node_addresses(node: &Node) -> impl Iterator<Item = (&str, &str)> {
    let addresses = node.status.iter().flat_map(|status| status.addresses.iter().flatten());
    addresses.map(|entry| (entry.type_.as_str(), entry.address.as_str()))
}

pub fn own_node(node: &Node, standalone: bool) -> OwnNode {
    let pod_cidrs = node.spec.iter().flat_map(|spec| spec.pod_cidrs.iter().flatten());
    let internal = node_addresses(node).filter(|(kind, _)| *kind == "InternalIP");
    let internal: Vec<_> = internal.filter_map(|(_, text)| ip::parse_address(text)).collect();
    let ours = standalone || Record::of(node).addresses || is_uninitialized(node);
    OwnNode {
        pod_cidrs: pod_cidrs.filter_map(|text| ip::parse_net(text)).collect(),
        kubelet_addresses: (!ours).then(|| Family::BOTH.into_iter().filter_map(|f| f.address_in(&internal)).collect()),
    }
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
        let kubelets = node.filter(|node| Record::of(node).machine.is_none());
        let present = kubelets.and_then(|node| node_addresses(node).find(|(kind, _)| *kind == "Hostname"));
        addresses.push(NodeAddress::new(AddressType::Hostname, present.map_or(name, |(_, hostname)| hostname)));
    }
    addresses
}
