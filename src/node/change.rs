//! The difference between the server's copy of the Node and the one we want. Pure.

use std::collections::BTreeMap;
use std::fmt;

use ipnet::IpNet;
use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;

use super::agent_info::{self, AgentInfo};
use super::conditions::Condition;
use super::identity::Identity;
use super::ownership::Ownership;
use super::standalone::Inventory;
use super::wanted::{UNINITIALIZED, Wanted, WantedAnnotation, is_uninitialized};
use crate::base::node_address::NodeAddress;
use crate::base::text::join;
use crate::peers::{node_addresses, node_pod_cidrs};
use crate::{api, peers};

/// One field to write. If it is refused or overwritten, the other changes still go ahead.
#[derive(Clone, Debug, PartialEq)]
pub enum Change {
    ProviderId(String),
    PodCidrs(Vec<IpNet>),
    Label(String, Option<String>),
    /// Brings the ownership annotation up to date.
    Ownership,
    Addresses(Vec<NodeAddress>),
    Announcement(Option<String>),
    AgentInfo(String),
    Inventory(Box<Inventory>),
    Condition(Condition),
    Heartbeat,
    Cordon(bool),
    RemoveTaint,
}

/// Changes of one stage go in one request, and the stages go in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    Spec,
    Labels,
    Addresses,
    Status,
    Cordon,
    Taint,
}

impl Change {
    pub fn stage(&self) -> Stage {
        match self {
            Change::ProviderId(_) | Change::PodCidrs(_) => Stage::Spec,
            Change::Label(..) | Change::Ownership => Stage::Labels,
            Change::Addresses(_) => Stage::Addresses,
            Change::Cordon(_) => Stage::Cordon,
            Change::RemoveTaint => Stage::Taint,
            Change::Announcement(_)
            | Change::AgentInfo(_)
            | Change::Inventory(_)
            | Change::Condition(_)
            | Change::Heartbeat => Stage::Status,
        }
    }

    pub fn field(&self) -> String {
        match self {
            Change::Label(key, _) => return format!("label {key}"),
            Change::Condition(condition) => return format!("condition {}", condition.kind.name()),
            Change::ProviderId(_) => "providerID",
            Change::PodCidrs(_) => "pod CIDRs",
            Change::Ownership => "ownership annotation",
            Change::Addresses(_) => "addresses",
            Change::Announcement(_) => "network annotation",
            Change::AgentInfo(_) => "agent annotation",
            Change::Inventory(_) => "capacity and nodeInfo",
            Change::Heartbeat => "status heartbeat",
            Change::Cordon(_) => "cordon",
            Change::RemoveTaint => "uninitialized taint",
        }
        .to_owned()
    }
}

/// As a verb phrase: what the change does.
impl fmt::Display for Change {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let field = self.field();
        match self {
            Change::ProviderId(value) | Change::Announcement(Some(value)) => {
                write!(out, "set {field} to {value}")
            }
            Change::Label(_, Some(value)) => write!(out, "set {field}={value}"),
            Change::PodCidrs(cidrs) => write!(out, "set {field} to {}", join(cidrs, ",")),
            Change::Addresses(addresses) => write!(out, "set {field} to {}", join(addresses, ", ")),
            Change::Condition(condition) => write!(out, "set {field} to {}: {}", condition.status(), condition.message),
            Change::Cordon(true) => out.write_str("set a cordon for the cloud's interruption notice"),
            Change::Label(_, None) | Change::Announcement(None) | Change::Cordon(false) | Change::RemoveTaint => {
                write!(out, "remove the {field}")
            }
            Change::Ownership | Change::AgentInfo(_) | Change::Inventory(_) | Change::Heartbeat => {
                write!(out, "update the {field}")
            }
        }
    }
}

/// A problem that the agent cannot fix by writing the Node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Problem {
    InvalidPodCidr,
    NewerAgent,
    NoProviderId,
    PodCidrMismatch,
    ProviderIdMismatch,
}

impl Problem {
    /// The reason in its Event.
    pub fn reason(self) -> &'static str {
        match self {
            Problem::InvalidPodCidr => "InvalidPodCIDR",
            Problem::NewerAgent => "NewerAgent",
            Problem::NoProviderId => "NoProviderID",
            Problem::PodCidrMismatch => "PodCIDRMismatch",
            Problem::ProviderIdMismatch => "ProviderIDMismatch",
        }
    }
}

#[derive(Debug, Default, PartialEq)]
pub struct Difference {
    /// In the order of their stages.
    pub changes: Vec<Change>,
    /// Each with its message.
    pub problems: BTreeMap<Problem, String>,
}

/// The ownership as it should be before any change to labels or the cordon.
pub fn ownership(node: &Node, wanted: &Wanted) -> Ownership {
    let mut owned = Ownership::of(node);
    owned.labels.retain(|key| node.labels().contains_key(key));
    // This label counts as ours whoever set it, so that it is removed when the Node has no record.
    if node.labels().contains_key(api::RECORD_LABEL) {
        owned.labels.insert(api::RECORD_LABEL.to_owned());
    }
    owned.addresses = wanted.owns_addresses && wanted.machine.is_none();
    owned.cordon &= is_cordoned(node);
    owned.machine = wanted.machine.clone().or(owned.machine);
    owned
}

fn is_cordoned(node: &Node) -> bool {
    node.spec.as_ref().and_then(|spec| spec.unschedulable) == Some(true)
}

pub fn difference(node: &Node, wanted: &Wanted) -> Difference {
    let mut found = Difference::default();
    if Ownership::of(node).is_newer() {
        let problem =
            format!("a newer release of the agent manages Node {}, so this one leaves it alone; upgrade", wanted.name);
        found.problems.insert(Problem::NewerAgent, problem);
        return found;
    }
    write_once_fields(node, wanted, &mut found);
    found.changes.extend(labels(node, wanted));
    let owned = ownership(node, wanted);
    if owned != Ownership::of(node) {
        found.changes.push(Change::Ownership);
    }
    found.changes.extend(status(node, wanted));
    match wanted.cordon {
        Some(true) if !is_cordoned(node) => found.changes.push(Change::Cordon(true)),
        Some(false) if owned.cordon => found.changes.push(Change::Cordon(false)),
        _ => {}
    }
    initialisation(node, wanted, &mut found);
    found
}

fn write_once_fields(node: &Node, wanted: &Wanted, found: &mut Difference) {
    let remedy = format!("which cannot be changed. Correct the setting, or run `kubectl delete node {}`", wanted.name);
    match (provider_id(node), &wanted.identity.provider_id) {
        (None, Some(ours)) => found.changes.push(Change::ProviderId(ours.clone())),
        (Some(theirs), Some(ours)) if theirs != ours => {
            let problem = format!("this machine's providerID is {ours}, but its Node has {theirs}, {remedy}");
            found.problems.insert(Problem::ProviderIdMismatch, problem);
        }
        _ => {}
    }
    let present = node_pod_cidrs(node);
    match &wanted.identity.pod_cidrs {
        Ok(ours) if ours.iter().all(|cidr| present.contains(cidr)) => {}
        Ok(ours) if present.is_empty() => found.changes.push(Change::PodCidrs(ours.clone())),
        Ok(ours) => {
            let problem =
                format!("--pod-cidr gives {}, but the Node has {}, {remedy}", join(ours, ","), join(present, ","));
            found.problems.insert(Problem::PodCidrMismatch, problem);
        }
        Err(problem) => {
            found.problems.insert(Problem::InvalidPodCidr, problem.clone());
        }
    }
}

/// The write-once fields in which the Node is not what this machine wants, whether or not they can still be written.
pub fn differing_write_once_fields(node: Option<&Node>, identity: &Identity) -> Vec<Change> {
    let mut claims = Vec::new();
    if let Some(ours) = &identity.provider_id
        && node.and_then(provider_id) != Some(ours)
    {
        claims.push(Change::ProviderId(ours.clone()));
    }
    let present = node.map(node_pod_cidrs).unwrap_or_default();
    if let Ok(ours) = &identity.pod_cidrs
        && ours.iter().any(|cidr| !present.contains(cidr))
    {
        claims.push(Change::PodCidrs(ours.clone()));
    }
    claims
}

fn provider_id(node: &Node) -> Option<&str> {
    node.spec.as_ref()?.provider_id.as_deref().filter(|id| !id.is_empty())
}

fn labels(node: &Node, wanted: &Wanted) -> Vec<Change> {
    let owned = Ownership::of(node).labels;
    let present = node.labels();
    let mut labels = wanted.identity.extra_labels.clone();
    labels.retain(|key, _| owned.contains(key) || !present.contains_key(key));
    labels.extend(wanted.identity.labels.clone());

    let mut changes = Vec::new();
    for (key, value) in &labels {
        if present.get(key) != Some(value) {
            changes.push(Change::Label(key.clone(), Some(value.clone())));
        }
    }
    // Until the cloud has answered, a label that is not wanted so far may still be one that it gives.
    if !wanted.identity.awaits_cloud {
        for key in owned {
            if present.contains_key(&key) && !labels.contains_key(&key) {
                changes.push(Change::Label(key, None));
            }
        }
    }
    changes
}

fn status(node: &Node, wanted: &Wanted) -> Vec<Change> {
    let mut changes = Vec::new();
    if let Some(addresses) = &wanted.addresses
        && !has_addresses(node, addresses)
    {
        changes.push(Change::Addresses(addresses.clone()));
    }
    let announced = node.annotations().get(peers::ANNOTATION);
    match &wanted.announcement {
        WantedAnnotation::Set(text) if announced != Some(text) => {
            changes.push(Change::Announcement(Some(text.clone())))
        }
        WantedAnnotation::Remove if announced.is_some() => changes.push(Change::Announcement(None)),
        _ => {}
    }
    if let Some(inventory) = &wanted.inventory
        && !node.status.as_ref().is_some_and(|status| inventory.is_in(status))
    {
        changes.push(Change::Inventory(Box::new(inventory.clone())));
    }
    for condition in &wanted.conditions {
        if !condition.is_on(node) {
            changes.push(Change::Condition(condition.clone()));
        }
    }
    // The pod network's first report will cause a status write, so the agent annotation waits to share that request.
    let shares_a_request = changes.iter().any(|change| change.stage() == Stage::Status);
    if shares_a_request || !wanted.awaits_network {
        changes.extend(agent_info(node, wanted));
    }
    changes
}

fn agent_info(node: &Node, wanted: &Wanted) -> Option<Change> {
    let mode = if wanted.machine.is_some() { AgentInfo::STANDALONE } else { AgentInfo::KUBELET };
    let published = node.annotations().get(agent_info::ANNOTATION).map(String::as_str);
    let Wanted { cluster_cidrs, warnings, silent_peers, .. } = wanted;
    let text = AgentInfo::of_this_release(mode, cluster_cidrs, warnings, silent_peers.as_deref(), published).to_text();
    if published == Some(&text) {
        return None;
    }
    Some(Change::AgentInfo(text))
}

fn has_addresses(node: &Node, addresses: &[NodeAddress]) -> bool {
    let present = node_addresses(node).map(|(kind, address)| format!("{kind} {address}"));
    present.eq(addresses.iter().map(NodeAddress::to_string))
}

/// The taint is removed only once the server's copy has the providerID and addresses. A refused label is no obstacle.
fn initialisation(node: &Node, wanted: &Wanted, found: &mut Difference) {
    if wanted.machine.is_some() || !is_uninitialized(node) || wanted.identity.awaits_cloud {
        return;
    }
    if provider_id(node).or(wanted.identity.provider_id.as_deref()).is_none() && !wanted.needs_no_provider_id {
        let problem = format!(
            "the taint {UNINITIALIZED} stays until the Node has a providerID; set --cloud-provider or --provider-id, \
             or say `--cloud-provider none`"
        );
        found.problems.insert(Problem::NoProviderId, problem);
        return;
    }
    let unfinished =
        |change: &Change| matches!(change, Change::ProviderId(_) | Change::Addresses(_) | Change::Ownership);
    let wrong_machine = found.problems.contains_key(&Problem::ProviderIdMismatch);
    if wanted.addresses.is_some() && !wrong_machine && !found.changes.iter().any(unfinished) {
        found.changes.push(Change::RemoveTaint);
    }
}
