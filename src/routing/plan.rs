//! The difference between the routes that are wanted and those installed. Pure.
//!
//! Planning is by region: a range that no claim straddles. The kernel's mirror and the peers are indexed by prefix, so
//! a change to one peer plans only its region, whatever the size of the cluster. A full pass runs the same code on
//! `0.0.0.0/0` and `::/0`.

use std::collections::BTreeSet;

use ipnet::IpNet;

use super::fence;
use super::path::{self, AdoptionBlocker, Choice, PodCidrClaim, Reason};
use super::status::{RouteVerdict, State};
use super::transport::{self, Path, vxlan};
use crate::base::device::Device;
use crate::base::ip::Family;
use crate::config::Encrypt;
use crate::netlink::{OUR_PROTOCOL, Route, RouteKind, Write};
use crate::network::{Moves, NextHop, View};
use crate::peers::{Peer, probe_address};
use crate::wireguard;

/// High, so that another plugin's route to our own pod CIDR wins.
const OWN_METRIC: u32 = 1_000_000;

#[derive(Debug, Default)]
pub struct Plan {
    pub steps: Vec<Step>,
    pub verdicts: Vec<RouteVerdict>,
    /// The devices that some peer's path leads through.
    pub devices: BTreeSet<Device>,
    /// The links on which a peer may send IPv4 in plain while our route to it is encrypted.
    pub changeover_links: BTreeSet<u32>,
    /// The links of both plain paths, for each peer whose IPv4 route moves from one to the other.
    pub moving_links: BTreeSet<u32>,
    /// The pod CIDRs that stay on their old path, as their move is not due.
    pub held_moves: Vec<IpNet>,
}

#[derive(Clone, Copy, Debug)]
pub struct Step {
    /// Absent for a fence, and for the removal of a tunnel entry that no route uses.
    pub destination: Option<IpNet>,
    pub write: Write,
}

pub fn plan(view: &View<'_>, region: IpNet) -> Plan {
    let mut planner =
        Planner { view, entries: vxlan::Entries::new(*view, region), plan: Plan::default(), settled: BTreeSet::new() };
    if let Some(own) = view.pod_cidr(Family::of_net(region)) {
        if region.contains(&own) {
            planner.route_own(own);
        }
        if view.knows_peers()
            && let Some(responder) = responder_route(own)
            && region.contains(&responder.destination)
        {
            planner.install(responder, planner.rivals(responder, Route::is_ours));
        }
    }
    for (claim, validity) in path::judge_claims(view, region) {
        let is_to_be_encrypted = validity.is_ok() && !view.config.encrypt.is_off();
        let choice = match validity {
            Ok(()) => path::choose(view, &claim),
            Err(reason) => Choice::Skip(reason),
        };
        let mut verdict = match choice {
            Choice::Route(path) => planner.route(&claim, path),
            Choice::LeaveToCloud => verdict(&claim, State::Cloud, None, None),
            Choice::Hold(reason) => planner.hold(&claim, reason),
            Choice::Skip(reason) => planner.skip(&claim, reason),
        };
        let stays_encrypted = verdict.state == State::Held && wireguard::leads_to(view, claim.cidr);
        if is_to_be_encrypted && verdict.state != State::Encrypted && !stays_encrypted {
            verdict.exposure = wireguard::exposure(view, claim.peer, claim.cidr);
        }
        planner.plan.verdicts.push(verdict);
    }
    let mut plan = planner.finish(region);
    let fences = fence::plan(view, region, &plan.verdicts);
    let step = |write| Step { destination: None, write };
    plan.steps.splice(..0, fences.additions.into_iter().map(step));
    plan.steps.extend(fences.removals.into_iter().map(step));
    plan
}

/// Packets for pods that do not exist must not loop through the default gateway.
pub fn own_route(cidr: IpNet) -> Route {
    Route {
        destination: cidr,
        protocol: OUR_PROTOCOL,
        kind: RouteKind::Unreachable,
        metric: OWN_METRIC,
        ..Route::default()
    }
}

/// Makes the kernel answer probes, before any pod exists and with no interface's address to disturb.
pub fn responder_route(own: IpNet) -> Option<Route> {
    let destination = IpNet::from(probe_address(own)?);
    let metric = default_metric(destination);
    Some(Route { destination, protocol: OUR_PROTOCOL, kind: RouteKind::Local, metric, ..Route::default() })
}

fn default_metric(destination: IpNet) -> u32 {
    if destination.addr().is_ipv4() { 0 } else { 1024 }
}

/// Linux compares each new IPv4 route with all others that have its link and metric, so each range has a metric of
/// its own. Stays below [`OWN_METRIC`].
fn peer_metric(cidr: IpNet) -> u32 {
    match cidr {
        IpNet::V4(range) => 1 + range.network().to_bits().unbounded_shr((32 - range.prefix_len()).into()) % (1 << 16),
        IpNet::V6(_) => default_metric(cidr),
    }
}

/// A bridge joins a pod's IPv6 fragments, and on a link with a larger MTU than the pods' they would leave as one packet,
/// which the peer cannot hand to its pod. The fragments of a routed pod leave as they came.
fn route_mtu(view: &View<'_>, cidr: IpNet, link: u32) -> Option<u32> {
    if !view.kernel.has_pod_bridge || cidr.addr().is_ipv4() || view.config.cni_conf_dir.is_none() {
        return None;
    }
    let pods = transport::pod_mtu(view)?;
    (pods < view.kernel.links.get(&link)?.mtu).then_some(pods)
}

fn peer_route(view: &View<'_>, cidr: IpNet, hop: &NextHop) -> Route {
    Route {
        destination: cidr,
        protocol: OUR_PROTOCOL,
        metric: peer_metric(cidr),
        link: Some(hop.link),
        gateway: hop.gateway,
        source: hop.source,
        mtu: route_mtu(view, cidr, hop.link),
        onlink: hop.onlink,
        ..Route::default()
    }
}

struct Planner<'a> {
    view: &'a View<'a>,
    entries: vxlan::Entries<'a>,
    plan: Plan,
    /// Destinations whose routes have been dealt with, and so are not stale.
    settled: BTreeSet<IpNet>,
}

impl Planner<'_> {
    fn route_own(&mut self, cidr: IpNet) {
        let wanted = own_route(cidr);
        let installed = self.view.kernel.routes.at(cidr);
        if installed.iter().any(|route| !route.is_ours() && route.metric == OWN_METRIC) {
            self.give_way(wanted);
        } else {
            self.install(wanted, self.rivals(wanted, Route::is_ours));
        }
    }

    fn route(&mut self, claim: &PodCidrClaim<'_>, path: Path) -> RouteVerdict {
        let PodCidrClaim { cidr, peer } = *claim;
        self.plan.devices.extend(path.device(Family::of_net(cidr)));
        let path = self.time_move(claim, path);
        if path == Path::Wireguard {
            self.prepare_changeover(claim);
        }
        let hop = match path {
            Path::Direct(path) => Some(path.next_hop()),
            Path::Vxlan(path) => self.entries.next_hop(cidr, path),
            Path::Wireguard => wireguard::next_hop(self.view, Family::of_net(cidr)),
        };
        let Some(hop) = hop else { return self.hold(claim, Reason::TunnelDown) };
        let wanted = peer_route(self.view, cidr, &hop);
        for write in hop.writes {
            self.write(cidr, write);
        }
        if let Some(conflict) = self.conflict(claim) {
            self.give_way(wanted);
            return verdict(claim, State::Conflict, Some(wanted), Some(conflict));
        }
        // With no conflict, any other program's route here is one to adopt.
        self.install(wanted, self.rivals(wanted, |_| true));
        self.unroute_stranded_pods(cidr);
        if let Some(shadow) = self.shadow(wanted) {
            return verdict(claim, State::Conflict, Some(wanted), Some(shadow));
        }
        let reason = match &peer.bad_announcement {
            Some(flaw) if self.view.local.has_node() => Some(Reason::DirectUnreadable(flaw.clone())),
            _ => None,
        };
        verdict(claim, State::of(path), Some(wanted), reason)
    }

    /// The path to use for now, where `wanted` would move the route between the direct path and the tunnel.
    fn time_move(&mut self, claim: &PodCidrClaim<'_>, wanted: Path) -> Path {
        let (view, family) = (self.view, Family::of_net(claim.cidr));
        let Moves::Due(due) = &view.moves else { return wanted };
        let Some(installed) = path::other_plain_path(view, claim, wanted) else { return wanted };
        if family == Family::V4 {
            self.plan.moving_links.extend([installed, wanted].iter().filter_map(|path| path.link(view, family)));
        }
        if due.contains(&claim.cidr) {
            return wanted;
        }
        self.plan.held_moves.push(claim.cidr);
        installed
    }

    /// Pods that still run in a range that this Node once had must not hide those of the peer that has it now.
    fn unroute_stranded_pods(&mut self, cidr: IpNet) {
        let view = self.view;
        for (_, route) in view.kernel.routes.within(cidr).filter(|(_, route)| route.is_to_pod() && view.may_remove()) {
            self.write(cidr, Write::DeleteRoute(*route));
        }
    }

    /// Keeps the plain path open for what an encrypted peer still sends by it, or soon will.
    fn prepare_changeover(&mut self, claim: &PodCidrClaim<'_>) {
        let view = self.view;
        let family = Family::of_net(claim.cidr);
        let mut links: Vec<u32> = Vec::new();
        match view.config.encrypt {
            Encrypt::Prefer if !wireguard::leads_to(view, claim.cidr) => {
                links.extend(view.kernel.routes.at(claim.cidr).iter().filter_map(|route| route.link));
            }
            Encrypt::Off => {
                if let Choice::Route(plain) = path::choose_plain(view, claim) {
                    self.plan.devices.extend(plain.device(family));
                    links.extend(plain.link(view, family));
                }
            }
            Encrypt::Prefer | Encrypt::Require => {}
        }
        if family == Family::V4 {
            self.plan.changeover_links.extend(links);
        }
    }

    fn hold(&mut self, claim: &PodCidrClaim<'_>, reason: Reason) -> RouteVerdict {
        // A route through a drained device is not held, or the device could never be deleted.
        if !(self.view.is_drained && wireguard::leads_to(self.view, claim.cidr)) {
            self.settled.insert(claim.cidr);
        }
        self.entries.keep(claim.cidr);
        let state = if matches!(reason, Reason::HeldUnreadable(_)) { State::Held } else { State::Waiting };
        verdict(claim, state, None, Some(reason))
    }

    fn skip(&self, claim: &PodCidrClaim<'_>, reason: Reason) -> RouteVerdict {
        if reason.is_off_link()
            && let Some(conflict @ Reason::ForeignRoute { obstacle: AdoptionBlocker::AwaitsAdoption, .. }) =
                self.conflict(claim)
        {
            return verdict(claim, State::Conflict, None, Some(conflict));
        }
        verdict(claim, State::Skipped, None, Some(reason))
    }

    /// Another program's route to this destination that must stay.
    fn conflict(&self, claim: &PodCidrClaim<'_>) -> Option<Reason> {
        let kernel = self.view.kernel;
        for route in kernel.routes.at(claim.cidr).iter().filter(|route| !route.is_ours()) {
            if let Some(obstacle) = self.obstacle(route, claim.peer) {
                return Some(Reason::ForeignRoute { route: kernel.describe(route), obstacle });
            }
        }
        None
    }

    /// Another program's route to a part of the range, which wins as the longer prefix.
    fn shadow(&self, wanted: Route) -> Option<Reason> {
        let kernel = self.view.kernel;
        for (part, route) in kernel.routes.within(wanted.destination) {
            let leads_elsewhere = (route.link, route.gateway) != (wanted.link, wanted.gateway);
            if part != wanted.destination && !route.is_ours() && !route.is_to_pod() && leads_elsewhere {
                return Some(Reason::Shadowed { part, route: kernel.describe(route) });
            }
        }
        None
    }

    fn obstacle(&self, foreign: &Route, peer: &Peer) -> Option<AdoptionBlocker> {
        if foreign.is_automatic() || foreign.multipath || foreign.kind != RouteKind::Unicast {
            Some(AdoptionBlocker::NotAdoptable)
        } else if !self.view.config.adopt_routes {
            Some(AdoptionBlocker::AdoptionOff)
        } else if self.view.kernel.leads_into_tunnel(foreign) && peer.announcement.is_none() {
            Some(AdoptionBlocker::AwaitsAdoption)
        } else {
            None
        }
    }

    /// The other routes to the same destination that we may replace.
    fn rivals(&self, wanted: Route, may_replace: fn(&Route) -> bool) -> Vec<Route> {
        let installed = self.view.kernel.routes.at(wanted.destination);
        installed.iter().copied().filter(|route| *route != wanted && may_replace(route)).collect()
    }

    /// Puts `wanted` in the place of its rivals, with no moment in which the destination has no route.
    fn install(&mut self, wanted: Route, mut rivals: Vec<Route>) {
        let cidr = wanted.destination;
        self.settled.insert(cidr);
        if !rivals.is_empty() && !self.view.may_remove() {
            return;
        }
        if !self.view.kernel.routes.at(cidr).contains(&wanted) {
            match rivals.iter().position(|rival| rival.metric == wanted.metric) {
                Some(replaced) => {
                    rivals.remove(replaced);
                    self.write(cidr, Write::ReplaceRoute(wanted));
                }
                None => self.write(cidr, Write::AddRoute(wanted)),
            }
        }
        for rival in rivals {
            self.write(cidr, Write::DeleteRoute(rival));
        }
    }

    /// Adds nothing beside another program's route. If ours is there already it stays, unless it is wrong.
    fn give_way(&mut self, wanted: Route) {
        self.settled.insert(wanted.destination);
        if self.view.may_remove() {
            for wrong in self.rivals(wanted, Route::is_ours) {
                self.write(wanted.destination, Write::DeleteRoute(wrong));
            }
        }
    }

    fn write(&mut self, cidr: IpNet, write: Write) {
        self.plan.steps.push(Step { destination: Some(cidr), write });
    }

    /// Removes what is ours and serves nothing that was planned.
    fn finish(self, region: IpNet) -> Plan {
        let Planner { view, entries, mut plan, settled } = self;
        if !view.may_remove() {
            return plan;
        }
        for (net, route) in view.kernel.routes.within(region) {
            if route.is_ours() && !settled.contains(&net) {
                plan.steps.push(Step { destination: Some(net), write: Write::DeleteRoute(*route) });
            }
        }
        plan.steps.extend(entries.prune().into_iter().map(|write| Step { destination: None, write }));
        plan
    }
}

fn verdict(claim: &PodCidrClaim<'_>, state: State, wanted: Option<Route>, reason: Option<Reason>) -> RouteVerdict {
    RouteVerdict { node: claim.peer.name.clone(), pod_cidr: claim.cidr, state, wanted, reason, exposure: None }
}
