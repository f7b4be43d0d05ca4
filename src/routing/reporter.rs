//! Makes the report of the pod network that the other tasks read. Pure.

use std::collections::{BTreeMap, BTreeSet};

use ipnet::IpNet;

use super::fault::Fault;
use super::surroundings::surroundings;
use super::transport::{self, vxlan};
use super::underlay;
use crate::base::ip::Family;
use crate::config::{Encrypt, Routing};
use crate::network::{Availability, Awaited, Report, Synced, UnfitPodCidr, View};
use crate::peers::Announcement;
use crate::wireguard;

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
            awaits_peers: view.knows_peers() && !view.has_peer_list,
            availability: availability(view, fault),
            announcement: self.announcement(view),
            pod_cidrs: view.pod_cidrs(),
            pod_mtu: transport::pod_mtu(view),
            advertised_links: advertised_links(view),
            underlays: Family::BOTH.into_iter().filter_map(|family| underlay::of(view, family)).collect(),
            exit_bridges: exit_bridges(view),
            sample_routes: underlay::sample_routes(view),
            hosts_in_cluster_range: view.hosts_in_cluster_range().collect(),
            surroundings: surroundings(view),
            has_held_moves: false,
        }
    }

    fn announcement(&mut self, view: &View<'_>) -> Option<Announcement> {
        let config = view.config;
        for family in Family::BOTH {
            if view.routes_family(family)
                && let Some(uplink) = view.uplink(family)
                && uplink.link.enabled
            {
                self.prefixes.insert(family, uplink.prefix);
                self.routing = Some(view.routing());
            }
        }
        // With --adopt-routes, peers leave the old tunnel as soon as they see the announcement, so ours must work
        // first.
        if config.adopt_routes && !self.has_announced && vxlan::is_allowed(config) && !vxlan::is_listening(view) {
            return None;
        }
        let offer = wireguard::offer(view);
        // Peers go back to plain routes as soon as they see `off`, so the plain path to each must be ready first.
        if config.encrypt.is_off() && offer.is_some() && view.synced != Synced::Everything {
            return None;
        }
        self.has_announced = true;
        // They are for choosing direct routes, which a host that routes nothing does not take.
        let prefixes = self.prefixes.values().copied().filter(|_| config.routing != Routing::Off).collect();
        let mut announcement = Announcement::new(self.routing?, prefixes, config.vni, config.port);
        announcement.encrypt = config.encrypt;
        announcement.wireguard = offer.map(Box::new);
        Some(announcement)
    }
}

/// The links that must keep accepting router advertisements. Empty until IPv6 is up.
fn advertised_links(view: &View<'_>) -> BTreeSet<String> {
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
    let to_peers = kernel.peer_ranges().keys().copied().filter(|link| kernel.has_peer_routes(*link));
    let is_bridge = |index: &u32| kernel.links.get(index).is_some_and(|link| link.kind == "bridge");
    uplinks.chain(to_gateways).chain(to_peers).filter(is_bridge).collect()
}

pub fn unfit_pod_cidr(view: &View<'_>) -> Option<UnfitPodCidr> {
    for cidr in view.local.pod_cidrs.iter().copied() {
        if view.routes_family(Family::of_net(cidr))
            && let Some(why) = view.misplaced(cidr)
        {
            return Some(UnfitPodCidr { cidr, why });
        }
    }
    None
}

/// Whether what the peers and the Service range leave of `range` is less than the smallest of the peers' pod CIDRs.
fn is_full(view: &View<'_>, range: IpNet) -> bool {
    let size = |net: &IpNet| 2_f64.powi((net.max_prefix_len() - net.prefix_len()).into());
    let claims = || view.peers.all().flat_map(|peer| &peer.pod_cidrs).filter(|cidr| range.contains(*cidr));
    let services = view.config.service_cidrs.iter().filter(|services| range.contains(*services));
    let left = size(&range) - claims().chain(services).map(size).sum::<f64>();
    claims().map(size).reduce(f64::min).is_some_and(|smallest| left < smallest)
}

/// A problem with one peer is never a fault, since NetworkUnavailable taints the Node.
fn availability(view: &View<'_>, fault: Option<Fault>) -> Availability {
    if let Some(fault) = fault {
        return Availability::Fault(fault.to_string());
    }
    if let Some(unfit) = unfit_pod_cidr(view) {
        return Availability::Fault(unfit.to_string());
    }
    if view.config.encrypt == Encrypt::Require
        && let Some(address) = view.hosts_in_cluster_range().next()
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
        let ranges = Family::BOTH.map(|family| family.nets_in(&view.config.cluster_cidrs));
        let full =
            ranges.into_iter().filter(|ranges| ranges.clone().all(|range| is_full(view, range))).flatten().next();
        return Availability::Pending(full.map_or(Awaited::PodCidr, Awaited::FreePodCidr));
    }
    let has_uplink = Family::BOTH.into_iter().any(|family| view.uplink(family).is_some());
    if !has_uplink && view.config.routing != Routing::Off {
        return Availability::Pending(Awaited::Address);
    }
    Availability::Available
}
