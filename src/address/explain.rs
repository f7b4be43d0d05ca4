//! Why each address was chosen or passed over. Pure.

use std::net::IpAddr;

use super::eligibility::{filtered_out, ineligible};
use super::evidence::Evidence;
use super::pick::{Pick, Rule};
use super::ranking::Ranking;
use super::selection::{Candidate, Selection};
use crate::base::ip::Family;
use crate::base::node_address::NodeAddress;
use crate::base::text::join;
use crate::netlink::Address;

/// Every address of the host and of the provider's list, the chosen ones first.
pub fn explain(evidence: Evidence<'_>, selection: &Selection) -> Vec<Candidate> {
    let Evidence { host, config, .. } = evidence;
    let v4 = Ranking::new(host, config, Family::V4);
    let v6 = Ranking::new(host, config, Family::V6);
    let mut candidates = Vec::new();
    for address in &host.addresses {
        let ranking = if address.ip().is_ipv4() { &v4 } else { &v6 };
        candidates.push(held_by_host(evidence, selection, ranking, address));
    }
    for address in evidence.from_provider.iter().filter_map(NodeAddress::ip) {
        if host.find(address).is_none() {
            candidates.push(listed_by_provider(evidence, selection, address, None));
        }
    }
    candidates.sort_by_key(|candidate| !candidate.chosen);
    candidates
}

fn held_by_host(evidence: Evidence<'_>, selection: &Selection, ranking: &Ranking<'_>, held: &Address) -> Candidate {
    let address = held.ip();
    let interface = evidence.host.interface(held);
    if let Some(pick) = selection.pick_of(Family::of(address))
        && pick.address == address
        && pick.interface == interface
    {
        return Candidate { address, interface, chosen: true, reason: pick.rule.to_string() };
    }
    if evidence.provider_lists(address) {
        return listed_by_provider(evidence, selection, address, Some(interface));
    }
    Candidate { address, interface, chosen: false, reason: why_passed_over(evidence, selection, ranking, held) }
}

fn listed_by_provider(
    evidence: Evidence<'_>,
    selection: &Selection,
    address: IpAddr,
    interface: Option<String>,
) -> Candidate {
    let chosen = selection.publishes(address);
    let reason = if chosen {
        Rule::Provider.to_string()
    } else if let Some(reason) = filtered_out(evidence.config, address, interface.as_deref()) {
        reason
    } else {
        "listed by the cloud provider, but a named node IP of its type replaces it".to_owned()
    };
    Candidate { address, interface: interface.unwrap_or_default(), chosen, reason }
}

/// For an address of the host that is neither picked nor on the provider's list.
fn why_passed_over(evidence: Evidence<'_>, selection: &Selection, ranking: &Ranking<'_>, held: &Address) -> String {
    if let Some(flaw) = ineligible(evidence.host, evidence.config, held) {
        return flaw;
    }
    if selection.failure.is_some() {
        return "usable, but not the address that was named".to_owned();
    }
    if evidence.has_provider() {
        if selection.publishes(held.ip()) {
            return Rule::Provider.to_string();
        }
        return "not listed by the cloud provider".to_owned();
    }
    if let Some(winner) = selection.pick_of(Family::of(held.ip())) {
        return ranking.why_it_lost(held, winner);
    }
    let in_use = join(selection.picks.iter().map(Pick::family), " and ");
    format!("usable, but only {in_use} is in use; see --ip-family")
}
