//! The selection when a cloud provider lists the addresses. Pure.

use std::net::IpAddr;

use super::eligibility::filtered_out;
use super::evidence::Evidence;
use super::pick::{Pick, PinnedBy, Rule};
use super::selection::Selection;
use crate::base::ip::Family;
use crate::base::node_address::{AddressType, NodeAddress};
use crate::config::AddressConfig;

/// The external cloud controller's rule: pinned entries first, then the entries of types that no pin matched.
/// Azure's node manager has its own, and leaves the list as it is.
pub fn from_provider(evidence: Evidence<'_>, pins: &[Pick]) -> Selection {
    let keeps_whole_list = evidence.config.keeps_whole_list;
    let mut addresses = Vec::new();
    let mut warning = None;
    for pin in pins {
        if !evidence.provider_lists(pin.address) {
            // Upstream refuses this and never initialises the Node, although the address works.
            addresses.push(NodeAddress::new(AddressType::InternalIP, pin.address));
            warning = Some(format!(
                "{} is {} and is on this host, but the cloud provider does not list it",
                pin.address, pin.rule
            ));
        } else if !keeps_whole_list {
            addresses.extend(evidence.from_provider.iter().filter(|entry| entry.ip() == Some(pin.address)).cloned());
        }
    }
    let pinned_types: Vec<AddressType> = addresses.iter().map(|entry| entry.kind).collect();
    for entry in evidence.from_provider {
        let is_displaced = !keeps_whole_list && pinned_types.contains(&entry.kind);
        let is_pinned = pins.iter().any(|pin| entry.ip() == Some(pin.address));
        if !is_displaced && (is_pinned || passes_filters(evidence, entry)) {
            addresses.push(entry.clone());
        }
    }
    if addresses.iter().all(|entry| entry.ip().is_none()) {
        return Selection::failed("the cloud provider lists no IP address that passes --interface and --subnet");
    }
    let picks = in_family_order(first_of_each_family(evidence, &addresses, pins), &evidence.config.families);
    let missing = missing_families(evidence.config, &addresses, &picks);
    Selection { picks, addresses, missing, warning, ..Selection::default() }
}

fn internal_ip(entry: &NodeAddress) -> Option<IpAddr> {
    if entry.kind == AddressType::InternalIP { entry.ip() } else { None }
}

/// `--interface` and `--subnet` apply only to InternalIPs.
fn passes_filters(evidence: Evidence<'_>, entry: &NodeAddress) -> bool {
    let Some(address) = internal_ip(entry) else { return true };
    let interface = evidence.host.interface_holding(address);
    filtered_out(evidence.config, address, interface.as_deref()).is_none()
}

fn first_of_each_family(evidence: Evidence<'_>, addresses: &[NodeAddress], pins: &[Pick]) -> Vec<Pick> {
    let mut picks: Vec<Pick> = Vec::new();
    for address in addresses.iter().filter_map(internal_ip) {
        if picks.iter().any(|pick| pick.family() == Family::of(address)) {
            continue;
        }
        if let Some(pin) = pins.iter().find(|pin| pin.address == address) {
            picks.push(pin.clone());
        } else {
            let interface = evidence.host.interface_holding(address).unwrap_or_default();
            picks.push(Pick { address, interface, rule: Rule::Provider });
        }
    }
    picks
}

/// Leaves out the families that were not asked for. The kubelet's pins stay, at the front and in their order.
fn in_family_order(mut picks: Vec<Pick>, families: &[Family]) -> Vec<Pick> {
    if families.is_empty() {
        return picks;
    }
    let place = |pick: &Pick| match pick.rule {
        Rule::Pinned(PinnedBy::Kubelet) => Some(0),
        _ => families.iter().position(|family| *family == pick.family()),
    };
    picks.retain(|pick| place(pick).is_some());
    picks.sort_by_key(place);
    picks
}

/// An ExternalIP satisfies its family, unless that family has a cluster range: pods are routed between InternalIPs.
fn missing_families(config: &AddressConfig, addresses: &[NodeAddress], picks: &[Pick]) -> Vec<Family> {
    let is_served = |family: Family| {
        let routes_pods = family.net_in(&config.cluster_cidrs).is_some();
        if routes_pods {
            picks.iter().any(|pick| pick.family() == family)
        } else {
            addresses.iter().filter_map(NodeAddress::ip).any(|address| Family::of(address) == family)
        }
    };
    config.families.iter().copied().filter(|family| !is_served(*family)).collect()
}
