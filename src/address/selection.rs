//! From pins, the provider's list and the ranking to the Node's address list. Pure.

use std::net::IpAddr;

use super::choice::{Basis, Candidate, Field, Pick, filtered_out, ineligible, unusable};
use super::host::Host;
use super::memory::Memory;
use crate::base::ip::{self, Family};
use crate::base::node_address::{AddressType, NodeAddress};
use crate::base::text::{excerpt, join};
use crate::config::AddressConfig;

const BY_FLAG: &str = "--node-ip";
const BY_KUBELET: &str = "the kubelet's provided-node-ip annotation";

#[derive(Clone, Copy)]
pub struct Question<'a> {
    pub host: &'a Host,
    pub config: &'a AddressConfig,
    /// The value of the kubelet's `provided-node-ip` annotation.
    pub provided: Option<&'a str>,
    /// Empty when there is no provider, or it lists no address.
    pub from_provider: &'a [NodeAddress],
    pub memory: &'a Memory,
    pub current: &'a [IpAddr],
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Selection {
    /// The host's main address in each family, in order.
    pub picks: Vec<Pick>,
    /// Without the Hostname that stands in when the provider gives none.
    pub addresses: Vec<NodeAddress>,
    pub candidates: Vec<Candidate>,
    pub from_provider: bool,
    /// Families that were asked for and have no address.
    pub missing: Vec<Family>,
    /// Why there is nothing fit to publish.
    pub failure: Option<String>,
    pub warning: Option<String>,
}

impl Selection {
    pub fn ips(&self) -> Vec<IpAddr> {
        self.picks.iter().map(|pick| pick.address).collect()
    }

    /// What is wrong, if the selection is not all that was asked for.
    pub fn shortfall(&self) -> Option<String> {
        let missing = join(&self.missing, " or ");
        let lack = match self.from_provider {
            true => format!(
                "the cloud provider gives no {missing} InternalIP; give the machine one (on Hetzner, set --cloud-network), \
                 or narrow --ip-family"
            ),
            false => format!("no usable {missing} address; add one, or narrow --ip-family"),
        };
        self.failure.clone().or((!missing.is_empty()).then_some(lack))
    }
}

pub fn select(question: Question<'_>) -> Selection {
    let mut selection = match pins(question) {
        Ok(pins) if question.from_provider.is_empty() => from_host(question, &pins),
        Ok(pins) => from_provider(question, &pins),
        Err(failure) => Selection { failure: Some(failure), ..Selection::default() },
    };
    if selection.addresses.is_empty() {
        let failure = "no usable address; `kube-node-agent addresses` gives the reason for each candidate";
        selection.failure.get_or_insert_with(|| failure.to_owned());
    } else {
        let external = question.config.external.iter().map(|ip| NodeAddress::new(AddressType::ExternalIP, ip));
        let new: Vec<NodeAddress> = external.filter(|address| !selection.addresses.contains(address)).collect();
        selection.addresses.extend(new);
    }
    selection.from_provider = !question.from_provider.is_empty();
    selection.candidates = explain(question, &selection);
    selection
}

/// The addresses that the operator or the kubelet named, each checked.
fn pins(question: Question<'_>) -> Result<Vec<Pick>, String> {
    let (by, ips) = match question.provided.filter(|_| question.config.pinned.is_empty()) {
        None => (BY_FLAG, question.config.pinned.clone()),
        Some(text) => (BY_KUBELET, parse_provided(text)?),
    };
    let Question { host, config, .. } = question;
    let check = |address: IpAddr| {
        let local = host.find(address);
        let interface = local.map(|local| host.interface(local));
        let listed = question.from_provider.iter().any(|entry| entry.ip() == Some(address));
        let flaw = match local {
            _ if listed => None,
            Some(local) => unusable(host, local).or_else(|| filtered_out(config, address, interface.as_deref())),
            None => Some("no interface of this host has it".to_owned()),
        };
        match flaw {
            Some(flaw) => Err(format!("{address}, named by {by}, cannot be used: {flaw}; correct one or the other")),
            None => Ok(Pick { address, interface: interface.unwrap_or_default(), basis: Basis::Pinned(by) }),
        }
    };
    ips.into_iter().map(check).collect()
}

fn parse_provided(text: &str) -> Result<Vec<IpAddr>, String> {
    let ips: Option<Vec<IpAddr>> = text.split(',').map(ip::parse_address).collect();
    ips.filter(|ips| matches!(ips[..], [_]) || matches!(ips[..], [a, b] if a.is_ipv4() != b.is_ipv4())).ok_or_else(
        || {
            format!(
                "{BY_KUBELET}, {}, is not one address or one of each family; correct the kubelet's --node-ip",
                excerpt(text)
            )
        },
    )
}

fn from_host(question: Question<'_>, pins: &[Pick]) -> Selection {
    let choose = |family: Family| {
        let pinned = pins.iter().find(|pin| Family::of(pin.address) == family).cloned();
        let remembered = question.memory.of(family).map(|remembered| remembered.address);
        pinned.or_else(|| Field::new(question.host, question.config, family).choose(remembered, question.current))
    };
    // The kubelet's order stands, since it decides which address pods see as their host's.
    let by_kubelet = pins.iter().filter(|pin| pin.basis == Basis::Pinned(BY_KUBELET));
    let mut families: Vec<Family> = by_kubelet.map(|pin| Family::of(pin.address)).collect();
    let configured: Vec<Family> = question.config.families.iter().copied().filter(|f| !families.contains(f)).collect();
    families.extend(configured);

    let mut selection = Selection::default();
    for family in &families {
        match choose(*family) {
            Some(pick) => selection.picks.push(pick),
            None => selection.missing.push(*family),
        }
    }
    if families.is_empty() {
        // An IPv4 address that nothing vouches for, such as docker0's, must not hide a working IPv6 uplink.
        let picks = Family::BOTH.into_iter().filter_map(choose);
        selection
            .picks
            .extend(picks.min_by_key(|pick| pick.basis == Basis::Provisional && is_side_link(question, pick)));
    }
    selection.addresses =
        selection.picks.iter().map(|pick| NodeAddress::new(AddressType::InternalIP, pick.address)).collect();
    selection
}

fn is_side_link(question: Question<'_>, pick: &Pick) -> bool {
    let field = Field::new(question.host, question.config, Family::of(pick.address));
    question.host.find(pick.address).is_some_and(|address| field.sidelined(address).is_some())
}

/// The external cloud controller's rule: pinned entries first, then the entries of types that no pin matched.
fn from_provider(question: Question<'_>, pins: &[Pick]) -> Selection {
    let Question { host, config, .. } = question;
    let interface = |ip: IpAddr| host.find(ip).map(|local| host.interface(local));
    let mut selection = Selection::default();
    for pin in pins {
        let before = selection.addresses.len();
        selection
            .addresses
            .extend(question.from_provider.iter().filter(|entry| entry.ip() == Some(pin.address)).cloned());
        // Upstream refuses this and never initialises the Node, although the address works.
        if selection.addresses.len() == before {
            selection.addresses.push(NodeAddress::new(AddressType::InternalIP, pin.address));
            let note = format!(
                "{} is {} and is on this host, but the cloud provider does not list it",
                pin.address,
                pin.basis.explain()
            );
            selection.warning = Some(note);
        }
    }
    let matched: Vec<AddressType> = selection.addresses.iter().map(|entry| entry.kind).collect();
    let passes = |entry: &&NodeAddress| {
        let internal = entry.ip().filter(|_| entry.kind == AddressType::InternalIP);
        !matched.contains(&entry.kind)
            && internal.is_none_or(|ip| filtered_out(config, ip, interface(ip).as_deref()).is_none())
    };
    selection.addresses.extend(question.from_provider.iter().filter(passes).cloned());
    if selection.addresses.iter().all(|entry| entry.ip().is_none()) {
        let failure = "the cloud provider lists no IP address that passes --interface and --subnet";
        return Selection { failure: Some(failure.to_owned()), ..Selection::default() };
    }
    let internal = selection.addresses.iter().filter(|entry| entry.kind == AddressType::InternalIP);
    for address in internal.filter_map(NodeAddress::ip) {
        if Family::of(address).address_in(&selection.ips()).is_none() {
            let listed = Pick { address, interface: interface(address).unwrap_or_default(), basis: Basis::Provider };
            selection.picks.push(pins.iter().find(|pin| pin.address == address).cloned().unwrap_or(listed));
        }
    }
    if !config.families.is_empty() {
        let place = |pick: &Pick| match pick.basis {
            Basis::Pinned(BY_KUBELET) => Some(0),
            _ => config.families.iter().position(|family| *family == Family::of(pick.address)),
        };
        selection.picks.retain(|pick| place(pick).is_some());
        selection.picks.sort_by_key(place);
    }
    // An ExternalIP answers for its family, except that pods are routed between InternalIPs.
    let listed: Vec<IpAddr> = selection.addresses.iter().filter_map(NodeAddress::ip).collect();
    let lacks = |family: &Family| {
        let routed = family.net_in(&config.cluster_cidrs).is_some();
        family.address_in(&if routed { selection.ips() } else { listed.clone() }).is_none()
    };
    selection.missing = config.families.iter().copied().filter(lacks).collect();
    selection
}

fn explain(question: Question<'_>, selection: &Selection) -> Vec<Candidate> {
    let Question { host, config, .. } = question;
    let [v4, v6] = Family::BOTH.map(|family| Field::new(host, config, family));
    let published = |ip: IpAddr| selection.addresses.iter().any(|entry| entry.ip() == Some(ip));
    let listed = |ip: IpAddr| question.from_provider.iter().any(|entry| entry.ip() == Some(ip));
    let from_cloud = |ip: IpAddr, interface: &str| match (published(ip), listed(ip)) {
        (true, _) => Basis::Provider.explain(),
        (false, true) => filtered_out(config, ip, Some(interface).filter(|name| !name.is_empty()))
            .unwrap_or_else(|| "listed by the cloud provider, but a named node IP of its type replaces it".to_owned()),
        (false, false) => "not listed by the cloud provider".to_owned(),
    };
    let mut candidates = Vec::new();
    for address in &host.addresses {
        let (ip, interface) = (address.ip(), host.interface(address));
        let family = Family::of(ip);
        let winner = selection.picks.iter().find(|pick| Family::of(pick.address) == family);
        let won = winner.filter(|pick| pick.address == ip && pick.interface == interface);
        let reason = match (won, ineligible(host, config, address), winner) {
            (Some(pick), ..) => pick.basis.explain(),
            _ if listed(ip) => from_cloud(ip, &interface),
            (_, Some(flaw), _) => flaw,
            _ if selection.failure.is_some() => "usable, but not the address that was named".to_owned(),
            _ if !question.from_provider.is_empty() => from_cloud(ip, &interface),
            (.., Some(winner)) => if family == Family::V4 { &v4 } else { &v6 }.why_it_lost(address, winner),
            (.., None) => {
                let used = join(selection.picks.iter().map(|pick| Family::of(pick.address)), " and ");
                format!("usable, but only {used} is in use; see --ip-family")
            }
        };
        candidates.push(Candidate {
            address: ip,
            chosen: won.is_some() || (listed(ip) && published(ip)),
            interface,
            reason,
        });
    }
    for ip in question.from_provider.iter().filter_map(NodeAddress::ip).filter(|ip| host.find(*ip).is_none()) {
        candidates.push(Candidate {
            address: ip,
            interface: String::new(),
            chosen: published(ip),
            reason: from_cloud(ip, ""),
        });
    }
    candidates.sort_by_key(|candidate| !candidate.chosen);
    candidates
}
