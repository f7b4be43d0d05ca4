//! What the rest of the agent needs to know of the pod network. Pure.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use ipnet::IpNet;

use super::peer::Announcement;
use super::tunnel;
use super::view::View;
use crate::base::ip::Family;
use crate::config::Routing;

#[derive(Clone, Debug, PartialEq)]
pub enum Availability {
    Pending(&'static str),
    Available,
    Fault(String),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Report {
    /// The Node's pod CIDRs and addresses that this report was made for.
    pub for_pod_cidrs: Vec<IpNet>,
    pub for_addresses: Vec<IpAddr>,
    pub availability: Availability,
    /// The value for our annotation, once it is known.
    pub announcement: Option<String>,
    /// Those of our pod CIDRs that are fit to use.
    pub pod_cidrs: Vec<IpNet>,
    /// False while they are only the stored ones, which may be out of date.
    pub confirmed: bool,
    pub pod_mtu: Option<u32>,
    /// The interfaces that must go on hearing router advertisements; empty until IPv6 is up.
    pub advertised_links: BTreeSet<String>,
}

/// Keeps each family's on-link prefix while its link is down, so that a flap does not change what peers are told.
#[derive(Default)]
pub struct Reporter {
    prefixes: BTreeMap<Family, IpNet>,
    announcing: bool,
}

impl Reporter {
    pub fn report(&mut self, view: &View<'_>, fault: Option<String>) -> Report {
        let (config, kernel) = (view.config, view.kernel);
        let uplinks = || Family::BOTH.into_iter().filter_map(|family| Some((family, view.uplink(family)?)));
        self.prefixes.extend(
            uplinks().filter(|(_, uplink)| uplink.link.enabled).map(|(family, uplink)| (family, uplink.prefix)),
        );
        self.prefixes.retain(|family, _| view.cluster_cidr(*family).is_some());
        let announcement =
            Announcement::new(config.routing, self.prefixes.values().copied().collect(), config.vni, config.port);
        // Adopting peers leave a tunnel that works as soon as they see the announcement, so ours must work first.
        let pod_cidrs = view.pod_cidrs();
        let listening = !pod_cidrs.is_empty()
            && pod_cidrs.iter().all(|cidr| {
                view.uplink(Family::of_net(*cidr)).is_none() || tunnel::ready(view, Family::of_net(*cidr)).is_some()
            });
        self.announcing |= listening || !(config.adopt_routes && view.may_tunnel());
        let advertised = kernel.default_routes.iter().filter(|route| route.is_from_router_advertisement());
        let links = advertised.filter_map(|route| route.link).chain(uplinks().map(|(_, uplink)| uplink.link.index));
        Report {
            for_pod_cidrs: kernel.scope.pod_cidrs.clone(),
            for_addresses: kernel.scope.addresses.clone(),
            availability: availability(view, fault),
            announcement: (self.announcing && !self.prefixes.is_empty()).then(|| announcement.to_text()),
            pod_cidrs,
            confirmed: view.confirmed,
            pod_mtu: view.pod_mtu(),
            advertised_links: links
                .filter(|_| view.uplink(Family::V6).is_some())
                .map(|link| kernel.link_name(link))
                .collect(),
        }
    }
}

/// A peer's trouble is never a fault, since NetworkUnavailable taints the Node.
fn availability(view: &View<'_>, fault: Option<String>) -> Availability {
    let routed = |cidr: &&IpNet| view.cluster_cidr(Family::of_net(**cidr)).is_some();
    let misplaced = view.kernel.scope.pod_cidrs.iter().filter(routed).find_map(|cidr| {
        let why = view.misplaced(*cidr)?;
        Some(format!("this Node's pod CIDR {cidr} cannot be used: {why}; correct --cluster-cidr or delete the Node"))
    });
    match fault.or(misplaced) {
        Some(fault) => Availability::Fault(fault),
        None if !view.complete => Availability::Pending("reading the peer list"),
        None if view.has_node && view.pod_cidrs().is_empty() => Availability::Pending(
            "waiting for a pod CIDR, from kube-controller-manager's --allocate-node-cidrs or from --pod-cidr",
        ),
        None if view.has_node
            && view.config.routing != Routing::Off
            && Family::BOTH.iter().all(|family| view.uplink(*family).is_none()) =>
        {
            Availability::Pending("waiting for the Node to have an InternalIP that is on this host")
        }
        None => Availability::Available,
    }
}
