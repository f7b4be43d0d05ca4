//! What the rest of the agent needs to know of the pod network. Pure.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use ipnet::IpNet;

use super::desired::Synced;
use super::underlay::{self, Underlay};
use super::view::{Misplaced, View};
use crate::base::ip::Family;
use crate::config::{Encrypt, Routing};
use crate::netlink::Route;
use crate::peers::{Announcement, LocalNode};
use crate::routing::{Fault, transport};
use crate::wireguard;

#[derive(Clone, Debug, PartialEq)]
pub enum Availability {
    Pending(Awaited),
    Available,
    Fault(String),
}

#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum Awaited {
    #[error("reading the peer list")]
    PeerList,
    #[error("waiting for a pod CIDR, from kube-controller-manager's --allocate-node-cidrs or from --pod-cidr")]
    PodCidr,
    #[error("waiting for the Node to have an InternalIP that is on this host")]
    Address,
}

#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
#[error("this Node's pod CIDR {cidr} cannot be used: {why}; correct --cluster-cidr or delete the Node")]
pub struct UnfitPodCidr {
    cidr: IpNet,
    why: Misplaced,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Report {
    /// What this report was made for. A reader that knows of a later change must not use it.
    pub local: LocalNode,
    pub synced: Synced,
    pub availability: Availability,
    /// What peers need for routing, once it is known.
    pub announcement: Option<Announcement>,
    /// Those of our pod CIDRs that are fit to use.
    pub pod_cidrs: Vec<IpNet>,
    pub pod_mtu: Option<u32>,
    pub advertised_links: BTreeSet<String>,
    pub underlays: Vec<Underlay>,
    /// The bridges, by index, that lead to the Node's network, to peers or to a gateway.
    pub exit_bridges: BTreeSet<u32>,
    /// A few of our routes to peers, each with its link's name.
    pub sample_routes: Vec<(Route, String)>,
    /// An address of this host or the API server that lies in the cluster range.
    pub host_in_cluster_range: Option<IpAddr>,
}

impl Report {
    pub fn underlay(&self, family: Family) -> Option<&Underlay> {
        self.underlays.iter().find(|underlay| Family::of(underlay.address) == family)
    }
}

/// Remembers what peers were told, so that a link that flaps does not change it.
#[derive(Default)]
pub struct Reporter {
    prefixes: BTreeMap<Family, IpNet>,
    routing: Option<Routing>,
    has_announced: bool,
}

impl Reporter {
    pub fn report(&mut self, view: &View<'_>, fault: Option<Fault>) -> Report {
        Report {
            local: view.local.clone(),
            synced: view.synced,
            availability: availability(view, fault),
            announcement: self.announcement(view),
            pod_cidrs: view.pod_cidrs(),
            pod_mtu: transport::pod_mtu(view),
            advertised_links: advertised_links(view),
            underlays: Family::BOTH.into_iter().filter_map(|family| Underlay::of(view, family)).collect(),
            exit_bridges: exit_bridges(view),
            sample_routes: underlay::sample_routes(view),
            host_in_cluster_range: view.host_in_cluster_range(),
        }
    }

    fn announcement(&mut self, view: &View<'_>) -> Option<Announcement> {
        let config = view.config;
        for family in Family::BOTH {
            if view.cluster_cidr(family).is_some()
                && let Some(uplink) = view.uplink(family)
                && uplink.link.enabled
            {
                self.prefixes.insert(family, uplink.prefix);
                self.routing = Some(view.routing());
            }
        }
        // Adopting peers leave a tunnel that works as soon as they see the announcement, so ours must work first.
        if config.adopt_routes && !self.has_announced && !transport::is_listening(view) {
            return None;
        }
        let offer = wireguard::offer(view);
        // Peers go back to plain routes as soon as they see `off`, so each one's must have been prepared.
        if config.encrypt.is_off() && offer.is_some() && view.synced != Synced::Everything {
            return None;
        }
        self.has_announced = true;
        let prefixes = self.prefixes.values().copied().collect();
        let mut announcement = Announcement::new(self.routing?, prefixes, config.vni, config.port);
        announcement.encrypt = config.encrypt;
        announcement.wireguard = offer.map(Box::new);
        Some(announcement)
    }
}

/// The interfaces that must go on hearing router advertisements; empty until IPv6 is up.
pub fn advertised_links(view: &View<'_>) -> BTreeSet<String> {
    if view.uplink(Family::V6).is_none() {
        return BTreeSet::new();
    }
    let advertised = view.kernel.default_routes.iter().filter(|route| route.is_from_router_advertisement());
    let uplinks = Family::BOTH.into_iter().filter_map(|family| view.uplink(family));
    let links = advertised.filter_map(|route| route.link).chain(uplinks.map(|uplink| uplink.link.index));
    links.map(|link| view.kernel.link_name(link)).collect()
}

fn exit_bridges(view: &View<'_>) -> BTreeSet<u32> {
    let kernel = view.kernel;
    let uplinks = Family::BOTH.into_iter().filter_map(|family| Some(view.uplink(family)?.link.index));
    let to_gateways = kernel.default_routes.iter().filter_map(|route| route.link);
    let to_peers = kernel.peer_ranges().iter().filter(|(_, ranges)| !ranges.is_empty()).map(|(link, _)| *link);
    let is_bridge = |index: &u32| kernel.links.get(index).is_some_and(|link| link.kind == "bridge");
    uplinks.chain(to_gateways).chain(to_peers).filter(is_bridge).collect()
}

pub fn unfit_pod_cidr(view: &View<'_>) -> Option<UnfitPodCidr> {
    for cidr in view.local.pod_cidrs.iter().copied() {
        let is_routed_family = view.cluster_cidr(Family::of_net(cidr)).is_some();
        if is_routed_family && let Some(why) = view.misplaced(cidr) {
            return Some(UnfitPodCidr { cidr, why });
        }
    }
    None
}

/// A peer's trouble is never a fault, since NetworkUnavailable taints the Node.
fn availability(view: &View<'_>, fault: Option<Fault>) -> Availability {
    if let Some(fault) = fault {
        return Availability::Fault(fault.to_string());
    }
    if let Some(unfit) = unfit_pod_cidr(view) {
        return Availability::Fault(unfit.to_string());
    }
    if view.config.encrypt == Encrypt::Require
        && let Some(address) = view.host_in_cluster_range()
    {
        return Availability::Fault(format!(
            "--encrypt require cannot tell pods from hosts, as the host address {address} is inside --cluster-cidr; \
             give the pods a range of their own, or use --encrypt prefer"
        ));
    }
    if view.synced != Synced::Everything {
        return Availability::Pending(Awaited::PeerList);
    }
    if !view.local.has_node() {
        return Availability::Available;
    }
    if view.pod_cidrs().is_empty() {
        return Availability::Pending(Awaited::PodCidr);
    }
    let has_uplink = Family::BOTH.into_iter().any(|family| view.uplink(family).is_some());
    if !has_uplink && view.config.routing != Routing::Off {
        return Availability::Pending(Awaited::Address);
    }
    Availability::Available
}
