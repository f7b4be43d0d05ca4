//! From pins, the provider's list and the ranking to the Node's address list. Pure.

use super::evidence::Evidence;
use super::explain::explain;
use super::host::Host;
use super::pick::{Pick, PinnedBy, Rule};
use super::pins::pins;
use super::provider::from_provider;
use super::ranking::{NonUplink, Ranking};
use super::selection::Selection;
use super::vrf;
use crate::base::ip::Family;
use crate::base::node_address::{AddressType, NodeAddress};
use crate::config::AddressConfig;

const NO_ADDRESS: &str = "no usable address; `kube-node-agent addresses` gives the reason for each candidate";

pub fn select(evidence: Evidence<'_>) -> Selection {
    let mut selection = match pins(evidence) {
        Ok(pins) if evidence.has_provider() => from_provider(evidence, &pins),
        Ok(pins) => from_host(evidence, &pins),
        Err(failure) => Selection::failed(failure),
    };
    if !selection.addresses.is_empty() {
        for address in &evidence.config.external {
            let entry = NodeAddress::new(AddressType::ExternalIP, address);
            if !selection.addresses.contains(&entry) {
                selection.addresses.push(entry);
            }
        }
    } else if selection.failure.is_none() {
        selection.failure = Some(NO_ADDRESS.to_owned());
    }
    if selection.warning.is_none() {
        selection.warning =
            selection.picks.iter().find_map(|pick| vrf::unreachable_server_warning(evidence.host, pick));
    }
    selection.from_provider = evidence.has_provider();
    selection.candidates = explain(evidence, &selection);
    selection
}

fn from_host(evidence: Evidence<'_>, pins: &[Pick]) -> Selection {
    let mut selection = Selection::default();
    let families = wanted_families(&evidence.config.families, pins);
    if families.is_empty() {
        selection.picks.extend(choose_either_family(evidence, pins));
    }
    for family in families {
        match choose(evidence, pins, family) {
            Some(pick) => selection.picks.push(pick),
            None => selection.missing.push(family),
        }
    }
    for pick in &selection.picks {
        selection.addresses.push(NodeAddress::new(AddressType::InternalIP, pick.address));
    }
    selection
}

/// The kubelet's order stands, since it decides which address pods see as their host's.
fn wanted_families(configured: &[Family], pins: &[Pick]) -> Vec<Family> {
    let by_kubelet = pins.iter().filter(|pin| pin.rule == Rule::Pinned(PinnedBy::Kubelet));
    let mut families: Vec<Family> = by_kubelet.map(Pick::family).collect();
    for family in configured {
        if !families.contains(family) {
            families.push(*family);
        }
    }
    families
}

fn choose(evidence: Evidence<'_>, pins: &[Pick], family: Family) -> Option<Pick> {
    if let Some(pin) = pins.iter().find(|pin| pin.family() == family) {
        return Some(pin.clone());
    }
    let remembered = evidence.stored.of(family).map(|stored| stored.address);
    Ranking::new(evidence.host, evidence.config, family).choose(remembered, evidence.current)
}

/// IPv4, except that an address that no route selects, such as docker0's, must not hide a working IPv6 uplink.
fn choose_either_family(evidence: Evidence<'_>, pins: &[Pick]) -> Option<Pick> {
    let is_last_resort = |pick: &Pick| {
        let non_uplink = evidence.host.find(pick.address).and_then(|held| NonUplink::holding(evidence.host, held));
        pick.rule == Rule::Provisional && non_uplink.is_some()
    };
    match (choose(evidence, pins, Family::V4), choose(evidence, pins, Family::V6)) {
        (Some(v4), Some(v6)) if is_last_resort(&v4) && !is_last_resort(&v6) => Some(v6),
        (v4, v6) => v4.or(v6),
    }
}

/// Whether knowing the way to the API server could have moved the selection to another interface.
pub fn depends_on_server_route(selection: &Selection, host: &Host, config: &AddressConfig) -> bool {
    let has_rivals = |pick: &Pick| Ranking::new(host, config, pick.family()).spans_interfaces();
    selection.picks.iter().any(|pick| pick.is_made_without_server_route() && has_rivals(pick))
}
