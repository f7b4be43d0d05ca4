//! What the rest of the agent needs to know of the pod network. Pure.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use ipnet::IpNet;

use super::peer::Announcement;
use super::view::View;
use crate::base::ip::Family;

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
    pub pod_mtu: Option<u32>,
    /// The interfaces that must go on hearing router advertisements; empty until IPv6 is up.
    pub advertised_links: BTreeSet<String>,
}

/// Keeps each family's on-link prefix while its link is down, so that a flap does not change what peers are told.
#[derive(Default)]
pub struct Reporter(BTreeMap<Family, IpNet>);

impl Reporter {
    pub fn report(&mut self, view: &View<'_>, fault: Option<String>) -> Report {
        let (config, kernel) = (view.config, view.kernel);
        let uplinks = || Family::BOTH.into_iter().filter_map(|family| Some((family, view.uplink(family)?)));
        self.0.extend(
            uplinks().filter(|(_, uplink)| uplink.link.enabled).map(|(family, uplink)| (family, uplink.prefix)),
        );
        self.0.retain(|family, _| view.cluster_cidr(*family).is_some());
        let announcement =
            Announcement::new(config.routing, self.0.values().copied().collect(), config.vni, config.port);
        let advertised = kernel.default_routes.iter().filter(|route| route.is_from_router_advertisement());
        let links = advertised.filter_map(|route| route.link).chain(uplinks().map(|(_, uplink)| uplink.link.index));
        Report {
            for_pod_cidrs: kernel.scope.pod_cidrs.clone(),
            for_addresses: kernel.scope.addresses.clone(),
            availability: availability(view, fault),
            announcement: (!self.0.is_empty()).then(|| announcement.to_text()),
            pod_cidrs: view.pod_cidrs(),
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
        None => Availability::Available,
    }
}
