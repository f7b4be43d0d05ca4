//! The difference between the routes and tunnel entries that are wanted and those installed. Pure.
//!
//! Planning is by region: a range that no claim straddles. The whole address space is one too, so a change to
//! one peer and a full pass run the same code.

use std::collections::BTreeSet;
use std::net::{Ipv4Addr, Ipv6Addr};
use std::rc::Rc;

use ipnet::{IpNet, Ipv4Net, Ipv6Net};

use super::path::{Path, paths};
use super::peer::{ANNOTATION, Peer};
use super::tunnel::{self, Tunnel};
use super::view::View;
use crate::base::ip::{self, Family};
use crate::netlink::{Forward, Neighbour, OUR_PROTOCOL, Route, RouteKind, Write};

pub const EVERYWHERE: [IpNet; 2] = [
    IpNet::V4(Ipv4Net::new_assert(Ipv4Addr::UNSPECIFIED, 0)),
    IpNet::V6(Ipv6Net::new_assert(Ipv6Addr::UNSPECIFIED, 0)),
];
pub const AWAITS_ADOPTION: &str = "it will be adopted once that Node runs kube-node-agent";
/// High, so that a pod bridge's route to our own pod CIDR wins.
const OWN_METRIC: u32 = 1_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum State {
    Direct,
    Tunnel,
    Waiting,
    Skipped,
    Conflict,
    Failed,
}

impl State {
    pub const ALL: [State; 6] =
        [State::Direct, State::Tunnel, State::Waiting, State::Skipped, State::Conflict, State::Failed];

    pub fn name(self) -> &'static str {
        match self {
            State::Direct => "direct",
            State::Tunnel => "tunnel",
            State::Waiting => "waiting",
            State::Skipped => "skipped",
            State::Conflict => "conflict",
            State::Failed => "failed",
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Verdict {
    pub node: Rc<str>,
    pub pod_cidr: IpNet,
    pub state: State,
    pub wanted: Option<Route>,
    pub problem: Option<String>,
}

#[derive(Debug, Default)]
pub struct Plan {
    /// Each with the destination that it serves, if it serves one.
    pub writes: Vec<(Option<IpNet>, Write)>,
    pub verdicts: Vec<Verdict>,
    pub needs_tunnel: bool,
}

/// The region that must be planned when something at `net` changes.
pub fn region(view: &View<'_>, net: IpNet) -> IpNet {
    let can_win = |claim: &IpNet| {
        view.misplaced(*claim).is_none() && !view.kernel.scope.pod_cidrs.iter().any(|own| ip::overlap(*own, *claim))
    };
    view.roster.claims.covering(net).map(|(claim, _)| claim).find(can_win).unwrap_or(net)
}

pub fn own_route(cidr: IpNet) -> Route {
    Route {
        destination: cidr,
        protocol: OUR_PROTOCOL,
        kind: RouteKind::Unreachable,
        metric: OWN_METRIC,
        ..Route::default()
    }
}

pub fn plan(view: &View<'_>, region: IpNet) -> Plan {
    let family = Family::of_net(region);
    let tunnel = tunnel::ready(view, family);
    let mut planner = Planner { view, tunnel, plan: Plan::default(), kept: BTreeSet::new(), tunnelled: Vec::new() };
    if let Some(own) = view.pod_cidr(family).filter(|own| region.contains(own)) {
        planner.route_own(own);
    }
    for (cidr, peer, path) in paths(view, region) {
        planner.route_peer(cidr, peer, path);
    }
    if view.complete {
        planner.prune_routes(region);
        planner.prune_entries(region);
    }
    planner.plan
}

struct Planner<'a> {
    view: &'a View<'a>,
    tunnel: Option<Tunnel>,
    plan: Plan,
    /// Destinations whose routes have been dealt with.
    kept: BTreeSet<IpNet>,
    /// Destinations whose tunnel entries stay.
    tunnelled: Vec<IpNet>,
}

impl Planner<'_> {
    fn route_own(&mut self, cidr: IpNet) {
        let wanted = own_route(cidr);
        let taken = self.view.kernel.routes.at(cidr).iter().any(|route| !route.is_ours() && route.metric == OWN_METRIC);
        self.install(wanted, !taken, Route::is_ours);
    }

    fn route_peer(&mut self, cidr: IpNet, peer: &Peer, path: Path) {
        // The kernel's defaults, so that a route can take the place of another tool's in one step.
        let metric = if cidr.addr().is_ipv4() { 0 } else { 1024 };
        let base = Route { destination: cidr, protocol: OUR_PROTOCOL, metric, ..Route::default() };
        self.plan.needs_tunnel |= matches!(path, Path::Tunnel { .. });
        let (mut state, wanted, mut problem) = match (path, self.tunnel) {
            (Path::Direct { gateway, link }, _) => {
                (State::Direct, Some(Route { link: Some(link), gateway: Some(gateway), ..base }), None)
            }
            (Path::Tunnel { remote, port, vni }, Some(Tunnel { link, source })) => {
                let config = self.view.config;
                let (port, vni) =
                    (Some(port).filter(|port| *port != config.port), Some(vni).filter(|vni| *vni != config.vni));
                self.lead_through_tunnel(
                    cidr,
                    Forward { link, mac: tunnel::mac(cidr), remote: Some(remote), port, vni, permanent: true },
                );
                let (gateway, onlink) = (Some(tunnel::gateway(cidr)), source.is_ipv4());
                (State::Tunnel, Some(Route { link: Some(link), gateway, source: Some(source), onlink, ..base }), None)
            }
            (Path::Tunnel { .. }, None) => self.hold(cidr, "it needs the tunnel, which is not up on this host"),
            (Path::Hold(why), _) => self.hold(cidr, why),
            (Path::OffLink(why), _) => match self.obstacle(cidr, peer).filter(|it| it.ends_with(AWAITS_ADOPTION)) {
                Some(obstacle) => (State::Conflict, None, Some(obstacle)),
                None => (State::Skipped, None, Some(why)),
            },
            (Path::Skip(why), _) => (State::Skipped, None, Some(why)),
        };
        if let Some(wanted) = wanted {
            match self.obstacle(cidr, peer) {
                None => self.install(wanted, true, |_| true),
                Some(obstacle) => {
                    self.install(wanted, false, Route::is_ours);
                    (state, problem) = (State::Conflict, Some(obstacle));
                }
            }
            let garbled = peer.bad_announcement.as_ref().filter(|_| self.view.has_node);
            problem = problem.or(garbled.map(|why| format!("routed directly, but its {ANNOTATION} annotation {why}")));
        }
        self.plan.verdicts.push(Verdict { node: peer.name.clone(), pod_cidr: cidr, state, wanted, problem });
    }

    fn hold(&mut self, cidr: IpNet, why: &str) -> (State, Option<Route>, Option<String>) {
        self.kept.insert(cidr);
        self.tunnelled.push(cidr);
        (State::Waiting, None, Some(why.to_owned()))
    }

    /// Why another program's route to this destination must stay.
    fn obstacle(&self, cidr: IpNet, peer: &Peer) -> Option<String> {
        let kernel = self.view.kernel;
        kernel.routes.at(cidr).iter().filter(|route| !route.is_ours()).find_map(|route| {
            let remedy = match () {
                () if route.is_automatic() || route.multipath || route.kind != RouteKind::Unicast => "remove it",
                () if !self.view.config.adopt_routes => "remove it, or pass --adopt-routes",
                () if kernel.leads_into_tunnel(route) && peer.announcement.is_none() => AWAITS_ADOPTION,
                () => return None,
            };
            Some(format!("another program's route is in the way ({}); {remedy}", kernel.describe(route)))
        })
    }

    /// Makes `wanted` the only route to its destination among those that we `control`.
    fn install(&mut self, wanted: Route, may_add: bool, control: fn(&Route) -> bool) {
        let (cidr, complete) = (wanted.destination, self.view.complete);
        self.kept.insert(cidr);
        let installed = self.view.kernel.routes.at(cidr);
        let mut others: Vec<Route> =
            installed.iter().filter(|route| control(route) && **route != wanted).copied().collect();
        if may_add && !installed.contains(&wanted) && (complete || others.is_empty()) {
            let in_the_way =
                others.iter().position(|route| route.metric == wanted.metric).map(|index| others.remove(index));
            self.write(cidr, if in_the_way.is_some() { Write::ReplaceRoute(wanted) } else { Write::AddRoute(wanted) });
        }
        others.into_iter().filter(|_| complete).for_each(|route| self.write(cidr, Write::DeleteRoute(route)));
    }

    fn lead_through_tunnel(&mut self, cidr: IpNet, forward: Forward) {
        let View { kernel, complete, .. } = *self.view;
        let neighbour = Neighbour { link: forward.link, address: tunnel::gateway(cidr), mac: forward.mac };
        self.tunnelled.push(cidr);
        if kernel.forwards.get(&(forward.link, forward.mac)).is_none_or(|found| complete && *found != forward) {
            self.write(cidr, Write::SetForward(forward));
        }
        if kernel.neighbours.get(&(neighbour.link, neighbour.address)) != Some(&neighbour) {
            self.write(cidr, Write::SetNeighbour(neighbour));
        }
    }

    fn prune_routes(&mut self, region: IpNet) {
        let stale =
            self.view.kernel.routes.within(region).filter(|(net, route)| route.is_ours() && !self.kept.contains(net));
        self.plan.writes.extend(stale.map(|(net, route)| (Some(net), Write::DeleteRoute(*route))));
    }

    fn prune_entries(&mut self, region: IpNet) {
        let kernel = self.view.kernel;
        let Some(link) = kernel.tunnel(Family::of_net(region)).map(|link| link.index) else { return };
        let (neighbours, forwards): (Vec<&Neighbour>, Vec<&Forward>) = if region.prefix_len() == 0 {
            let neighbours = kernel.neighbours.values().filter(|entry| entry.link == link).collect();
            (neighbours, kernel.forwards.values().filter(|entry| entry.link == link).collect())
        } else {
            // An entry's key follows from its destination, so those of this region need no search.
            let routed = kernel.routes.within(region).map(|(net, _)| net);
            let claimed = self.view.roster.claims.within(region).map(|(net, _)| net);
            let mut nets: BTreeSet<IpNet> = routed.chain(claimed).chain([region]).collect();
            nets.retain(|net| {
                self.view
                    .roster
                    .twins(*net)
                    .all(|(twin, _)| region.contains(&twin) || self.view.misplaced(twin).is_some())
            });
            let neighbours =
                nets.iter().filter_map(|net| kernel.neighbours.get(&(link, tunnel::gateway(*net)))).collect();
            (neighbours, nets.iter().filter_map(|net| kernel.forwards.get(&(link, tunnel::mac(*net)))).collect())
        };
        // Ranges that start at one address share their keys, so each entry is deleted once.
        let mut gateways: BTreeSet<_> = self.tunnelled.iter().map(|cidr| tunnel::gateway(*cidr)).collect();
        let mut macs: BTreeSet<_> = self.tunnelled.iter().map(|cidr| tunnel::mac(*cidr)).collect();
        let neighbours = neighbours.into_iter().filter(|entry| gateways.insert(entry.address));
        self.plan.writes.extend(neighbours.map(|entry| (None, Write::DeleteNeighbour(*entry))));
        let forwards = forwards.into_iter().filter(|entry| macs.insert(entry.mac));
        self.plan.writes.extend(forwards.map(|entry| (None, Write::DeleteForward(*entry))));
    }

    fn write(&mut self, cidr: IpNet, write: Write) {
        self.plan.writes.push((Some(cidr), write));
    }
}
