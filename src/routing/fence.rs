//! Fences: `unreachable` routes that keep packets for pods from the default route. Pure.
//!
//! Their metric is the highest, so each lies beneath the real routes and takes over in the instant that one goes.

use std::collections::BTreeSet;

use ipnet::IpNet;

use super::path::Reason;
use super::status::RouteVerdict;
use crate::base::ip;
use crate::config::{Encrypt, NetworkConfig, Routing};
use crate::netlink::{FENCE_METRIC, Route, Write};
use crate::network::View;

/// What goes before a region's other writes, and what after them.
pub struct Fences {
    pub additions: Vec<Write>,
    pub removals: Vec<Write>,
}

/// `verdicts` are those of the region's claims.
pub fn plan(view: &View<'_>, region: IpNet, verdicts: &[RouteVerdict]) -> Fences {
    let installed: BTreeSet<IpNet> = view.kernel.fences.overlapping(region).map(|(range, _)| range).collect();
    // Behind a proxy the server's address may never be known, and pods must not start before the fence stands.
    let awaits_server = view.server.is_empty() && view.local.pod_cidrs.is_empty() && !view.may_remove();
    let knows_hosts = !view.local.addresses.is_empty() && !awaits_server;
    let is_in_cluster = |range: &IpNet| view.config.cluster_cidrs.iter().any(|cluster| cluster.contains(range));
    let may_hide_server = |range: &IpNet| view.holds_host(*range) || !is_in_cluster(range);
    let clusters = view.config.cluster_cidrs.iter().copied().filter(|cluster| ip::overlap(*cluster, region));
    let wanted = if !is_fenced(view.config) {
        BTreeSet::new()
    } else if knows_hosts && view.service_addresses.is_some() {
        clusters.flat_map(|cluster| wanted(view, cluster, region, verdicts)).collect()
    } else {
        // What stands is kept. A fence from a wider cluster range shrinks to the ranges that are left of it.
        let was_fenced = |cluster: &IpNet| installed.iter().any(|fence| fence.contains(cluster));
        let narrowed = clusters.filter(was_fenced).filter(|cluster| !would_divert(view, &BTreeSet::new(), *cluster));
        installed.iter().copied().chain(narrowed).filter(|range| !may_hide_server(range)).collect()
    };
    // A fence over the API server goes at once, as it would block the peer list that other removals wait for. One from
    // a wider cluster range may be over the server behind a balancer.
    let may_go = |range: &&IpNet| view.may_remove() || may_hide_server(range);
    Fences {
        additions: wanted.difference(&installed).map(|range| Write::AddRoute(Route::fence(*range))).collect(),
        removals: installed
            .difference(&wanted)
            .filter(may_go)
            .map(|it| Write::DeleteRoute(Route::fence(*it)))
            .collect(),
    }
}

/// Where the agent makes no tunnel, the default gateway may have routes to the pods that the agent does not route.
pub fn is_fenced(config: &NetworkConfig) -> bool {
    matches!(config.routing, Routing::Auto | Routing::Vxlan) || config.encrypt == Encrypt::Require
}

/// The fences in one of the cluster's ranges that overlap `region`.
fn wanted(view: &View<'_>, cluster: IpNet, region: IpNet, verdicts: &[RouteVerdict]) -> BTreeSet<IpNet> {
    let is_valid = |verdict: &&RouteVerdict| !verdict.reason.as_ref().is_some_and(Reason::voids_claim);
    let valid_claims: BTreeSet<IpNet> = verdicts.iter().filter(is_valid).map(|verdict| verdict.pod_cidr).collect();

    // A host's packet to a Service needs a route before kube-proxy's rules see it.
    let mut gaps = view.config.service_cidrs.clone();
    let holds_services = view.service_addresses.iter().flatten().any(|address| cluster.contains(address));
    // Other machines, or Services, may be anywhere in such a range, so only what is known to be for pods is fenced.
    let ranges: Vec<IpNet> = if view.holds_host(cluster) || holds_services {
        let known = verdicts.iter().map(|verdict| verdict.pod_cidr).chain(view.deleted_cidrs.overlapping(region));
        let known = known.filter(|range| cluster.contains(range));
        known.filter(|range| valid_claims.contains(range) || is_clear_of_machines(view, *range)).collect()
    } else {
        // Such a Node is not routed, but it may be the API server behind a balancer on this host.
        gaps.extend(view.peers.addresses().within(cluster).map(|(address, _)| address));
        vec![cluster]
    };
    let parts = ranges.into_iter().flat_map(|range| without(range, &gaps));
    parts.filter(|part| ip::overlap(*part, region) && !would_divert(view, &valid_claims, *part)).collect()
}

fn is_clear_of_machines(view: &View<'_>, range: IpNet) -> bool {
    view.misplaced(range).is_none()
        && !view.local.pod_cidrs.iter().any(|own| ip::overlap(*own, range))
        && view.peers.addresses().within(range).next().is_none()
}

/// Whether a fence would win over a working route, as the longer prefix or by its metric.
fn would_divert(view: &View<'_>, valid_claims: &BTreeSet<IpNet>, fence: IpNet) -> bool {
    let is_wider = |range: IpNet| range != fence && range.contains(&fence);
    let loses = |(range, route): (IpNet, &Route)| !route.is_ours() && (is_wider(range) || route.metric >= FENCE_METRIC);
    view.peers.claims().covering(fence).any(|(claim, _)| is_wider(claim) && valid_claims.contains(&claim))
        || view.pod_cidrs().into_iter().any(is_wider)
        || view.kernel.subnets_overlapping(fence).any(|(subnet, _)| is_wider(subnet))
        || view.kernel.routes.covering(fence).any(loses)
}

/// The fewest prefixes that cover `range` but for the `holes`.
fn without(range: IpNet, holes: &[IpNet]) -> Vec<IpNet> {
    if holes.iter().any(|hole| hole.contains(&range)) {
        return Vec::new();
    }
    let holes: Vec<IpNet> = holes.iter().copied().filter(|hole| range.contains(hole)).collect();
    if holes.is_empty() {
        return vec![range];
    }
    let halves = range.subnets(range.prefix_len() + 1).into_iter().flatten();
    halves.flat_map(|half| without(half, &holes)).collect()
}
