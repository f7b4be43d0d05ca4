//! Whether a peer's pod CIDR can be probed, and how. Pure.

use std::net::{IpAddr, SocketAddr};
use std::rc::Rc;

use ipnet::IpNet;

use super::outcome::{Outcome, ProbeFailure, Probed, Skip};
use crate::base::device::Device;
use crate::base::ip::Family;
use crate::config::Routing;
use crate::faults::{Detour, Findings, HostFault, Traffic};
use crate::network::{UnusableCidr, View};
use crate::peers::{Announcement, Peer, probe_address};
use crate::routing::{Reason, State, Statuses, responder_route, transport};
use crate::stand_in::{Call, CallKind, Profile};
use crate::wireguard;

/// One pod CIDR of one peer.
#[derive(Clone, Debug)]
pub struct PeerRange {
    pub node: Rc<str>,
    pub pod_cidr: Option<IpNet>,
    pub state: State,
    pub plan: ProbePlan,
}

#[derive(Clone, Debug)]
pub enum ProbePlan {
    Send(Target),
    /// The outcome is known without a probe.
    Known(Outcome),
}

#[derive(Clone, Debug)]
pub struct Target {
    /// In our pod CIDR. A routes-only host has none, and sends from its own address.
    pub source: Option<IpAddr>,
    /// In the peer's pod CIDR.
    pub destination: IpAddr,
    /// The peer's own address.
    pub host: IpAddr,
    /// The link on which that is a neighbour.
    pub host_link: Option<u32>,
    pub path: ProbePath,
    /// The size of the full-size probe.
    pub mtu: u32,
    pub new_pod_mtu: u32,
    /// What `--mtu` cannot go below, where pods have IPv6.
    pub ipv6_floor: Option<u32>,
    pub host_link_mtu: Option<u32>,
    pub peer_has_fault: bool,
    pub suspect_rule: Option<Box<Detour>>,
    /// Whether both hosts' firewalls let echoes pass.
    pub takes_echoes: bool,
    pub stand_in: Option<Callee>,
    /// Whether our stand-in is to call the peer. Calls cost more than echoes, so the service makes them in turns.
    pub is_called: bool,
}

/// A peer's stand-in pod.
#[derive(Clone, Copy, Debug)]
pub struct Callee {
    pub address: IpAddr,
    pub mtu: u16,
}

impl Callee {
    pub fn call(self, kind: CallKind) -> Call {
        Call { kind, to: self.address, mtu: self.mtu }
    }
}

impl Target {
    pub fn callee(&self) -> Option<Callee> {
        self.stand_in.filter(|_| self.is_called)
    }

    /// That of the calls' full packets.
    pub fn call_size(&self) -> u32 {
        self.stand_in.map_or(0, |callee| callee.mtu.into())
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum ProbePath {
    Direct,
    Cloud,
    Tunnel {
        link: u32,
        their_port: u16,
        our_port: u16,
    },
    Encrypted {
        link: u32,
        their_port: u16,
        our_port: u16,
        endpoints: Vec<SocketAddr>,
        shares_key_with: Option<Rc<str>>,
    },
    Foreign(Reason),
}

impl PeerRange {
    /// One for each pod CIDR of the peer, or one that says that it has none.
    pub fn all_of(view: &View<'_>, statuses: &Statuses, peer: &Peer) -> Vec<PeerRange> {
        if peer.pod_cidrs.is_empty() {
            let plan = ProbePlan::Known(Outcome::Skipped(Skip::NoPodCidr));
            return vec![PeerRange { node: peer.name.clone(), pod_cidr: None, state: State::Waiting, plan }];
        }
        let mut ranges = Vec::new();
        for cidr in peer.pod_cidrs.iter().copied() {
            // A family that this host was not told to route is none of its business.
            if view.routes_family(Family::of_net(cidr))
                && let Some(status) = statuses.get(&peer.name, cidr)
            {
                let plan = match target(view, peer, cidr, status.state, status.reason.as_deref()) {
                    Ok(target) => ProbePlan::Send(target),
                    Err(outcome) => ProbePlan::Known(outcome),
                };
                ranges.push(PeerRange { node: peer.name.clone(), pod_cidr: Some(cidr), state: status.state, plan });
            }
        }
        ranges
    }

    /// Takes into account what is known of this host's rules, firewall and running pods, and of its stand-in.
    pub fn adapt_to(&mut self, findings: &Findings, own: Option<&Profile>) {
        // Probes start from another address than the traffic that the rule takes, and would pass.
        for fault in &findings.faults {
            if let HostFault::Misrouted(detour) = fault
                && self.pod_cidr.is_some_and(|cidr| detour.peer_range() == Some(cidr))
            {
                self.plan = ProbePlan::Known(Outcome::Failed(ProbeFailure::RuleInTheWay(Box::new(detour.clone()))));
            }
        }
        let ProbePlan::Send(target) = &mut self.plan else { return };
        target.suspect_rule = findings.suspect_rules.iter().find_map(|rule| applied_to(target, rule)).map(Box::new);
        let family = Family::of(target.destination);
        let own = own.filter(|own| own.address(family).is_some());
        let with_shared_size =
            |(theirs, own): (Callee, &Profile)| Callee { mtu: own.size(family, theirs.mtu), ..theirs };
        target.stand_in = target.stand_in.zip(own).map(with_shared_size);
        let skip = if target.takes_echoes { Skip::FilteredHere } else { Skip::Filtered };
        target.takes_echoes &= !findings.cannot_probe.contains(&family);
        target.is_called = own.is_some() && (target.is_called || !target.takes_echoes);
        if !target.takes_echoes && target.stand_in.is_none() {
            self.plan = ProbePlan::Known(Outcome::Skipped(skip));
            return;
        }
        // Probes are as large as older pods' packets, up to the link's MTU. This host itself reports larger ones to the
        // pod.
        if matches!(target.path, ProbePath::Direct | ProbePath::Cloud)
            && let (Some(old_pod_mtu), Some(link_mtu)) = (findings.old_pod_mtu, target.host_link_mtu)
        {
            target.mtu = target.mtu.max(old_pod_mtu.min(link_mtu));
        }
    }

    pub fn target(&self) -> Option<&Target> {
        match &self.plan {
            ProbePlan::Send(target) => Some(target),
            ProbePlan::Known(_) => None,
        }
    }

    pub fn is_skipped(&self) -> bool {
        matches!(self.plan, ProbePlan::Known(Outcome::Skipped(_)))
    }

    pub fn with(&self, outcome: Outcome) -> Probed {
        Probed { node: self.node.clone(), pod_cidr: self.pod_cidr, path: self.state.name(), outcome }
    }
}

fn target(view: &View<'_>, peer: &Peer, cidr: IpNet, state: State, reason: Option<&Reason>) -> Result<Target, Outcome> {
    let Some(theirs) = &peer.announcement else {
        return Err(Outcome::Skipped(if peer.bad_announcement.is_some() { Skip::Unreadable } else { Skip::NoAgent }));
    };
    // The controller gives no route to a Node that routes itself.
    if state == State::Cloud && theirs.routing != Routing::Off {
        return Err(Outcome::Skipped(Skip::OtherRouting));
    }
    // Another program's route may well work, and only packets can tell.
    let foreign = reason.filter(|reason| matches!(reason, Reason::ForeignRoute { .. }));
    if let Some(reason) = reason
        && foreign.is_none()
    {
        return Err(without_route(view, peer, state, reason));
    }
    let stand_in = peer.stand_in().and_then(|offer| {
        Some(Callee { address: *offer.addresses.iter().find(|address| cidr.contains(*address))?, mtu: offer.mtu })
    });
    if !peer.answers_probes() && stand_in.is_none() {
        return Err(Outcome::Skipped(Skip::Filtered));
    }
    let family = Family::of_net(cidr);
    let destination = probe_address(cidr).ok_or(Outcome::Skipped(Skip::RangeTooSmall))?;
    let source = if view.local.has_node() { Some(own_address(view, family)?) } else { None };
    let path = match foreign {
        Some(reason) => ProbePath::Foreign(reason.clone()),
        None => encrypted_path(view, state, peer).unwrap_or_else(|| plain_path(view, family, state, theirs)),
    };
    let host = match &path {
        // Behind NAT, its InternalIP may be that of another machine here.
        ProbePath::Encrypted { endpoints, .. } => {
            let addresses = || endpoints.iter().map(SocketAddr::ip).chain(peer.addresses.iter().copied());
            addresses().find(|address| !peer.addresses.contains(address)).or(addresses().next())
        }
        // A cloud's route leads to a machine, which needs no address of that family.
        ProbePath::Cloud => family.address_in(&peer.addresses).or(peer.addresses.first().copied()),
        _ => family.address_in(&peer.addresses),
    };
    let host = host.ok_or(Outcome::Failed(ProbeFailure::NotRouted(Reason::NoAddress(family))))?;
    let host_link = view.link_to(host);
    let link_mtu = host_link.and_then(|link| view.kernel.links.get(&link)).map(|link| link.mtu);
    let mtu = full_size(view, &path, link_mtu).ok_or(Outcome::Skipped(Skip::NoSource))?;
    Ok(Target {
        source,
        destination,
        host,
        host_link,
        path,
        mtu,
        new_pod_mtu: mtu,
        ipv6_floor: transport::ipv6_floor(view),
        host_link_mtu: link_mtu,
        peer_has_fault: peer.has_fault,
        suspect_rule: None,
        takes_echoes: peer.answers_probes(),
        stand_in,
        is_called: true,
    })
}

/// A rule that was seen with one peer may take the same traffic with any other.
fn applied_to(target: &Target, suspect: &Detour) -> Option<Detour> {
    if !suspect.cluster_cidr.contains(&target.destination) {
        return None;
    }
    match (suspect.traffic, &target.path) {
        (Traffic::Tunnel(_), ProbePath::Tunnel { .. }) => {
            Some(Detour { traffic: Traffic::Tunnel(target.host), ..suspect.clone() })
        }
        (Traffic::Tunnel(_), _) => None,
        _ => Some(suspect.clone()),
    }
}

/// The pods' MTU, unless IPv6 forces more on them than the first link takes. This host then tells them to send less.
fn full_size(view: &View<'_>, path: &ProbePath, host_link_mtu: Option<u32>) -> Option<u32> {
    let pod_mtu = transport::pod_mtu(view).or(host_link_mtu)?;
    let first_link_mtu = match path {
        ProbePath::Tunnel { link, .. } => view.kernel.links.get(link).map(|link| link.mtu),
        // Pods may be set up for a plain path already, while the device waits for peers to leave it.
        ProbePath::Encrypted { link, .. } => return Some(pod_mtu.min(view.kernel.links.get(link)?.mtu)),
        ProbePath::Direct | ProbePath::Cloud | ProbePath::Foreign(_) => host_link_mtu,
    };
    match first_link_mtu {
        Some(link_mtu) if Some(pod_mtu) == transport::ipv6_floor(view) => Some(pod_mtu.min(link_mtu)),
        _ => Some(pod_mtu),
    }
}

/// For a peer that runs an agent, and so expects a route from us.
fn without_route(view: &View<'_>, peer: &Peer, state: State, reason: &Reason) -> Outcome {
    Outcome::Failed(match reason {
        Reason::PeerRequires(_) | Reason::PeerRequiresNode => ProbeFailure::MustEncrypt(reason.clone()),
        Reason::OffLinkRoutesOnly(_) => return Outcome::Skipped(Skip::OutOfReach),
        _ if state == State::Waiting => ProbeFailure::ThisHostNotReady(reason.clone()),
        // Each end of a mismatch sees the other outside its range, and the first to report may be the correct one.
        Reason::UnusableCidr(UnusableCidr::OutsideCluster) if peer.has_fault && leaves_most_peers_out(view) => {
            ProbeFailure::OutsideOurRange
        }
        Reason::UnusableCidr(UnusableCidr::OutsideCluster) | Reason::NoAddress(_) if peer.has_fault => {
            ProbeFailure::PeerFault
        }
        Reason::UnusableCidr(UnusableCidr::OutsideCluster) => ProbeFailure::OutsideOurRange,
        _ => ProbeFailure::NotRouted(reason.clone()),
    })
}

fn leaves_most_peers_out(view: &View<'_>) -> bool {
    let is_outside = |cidr: &IpNet| {
        view.routes_family(Family::of_net(*cidr)) && view.misplaced(*cidr) == Some(UnusableCidr::OutsideCluster)
    };
    let outside = view.peers.all().filter(|peer| peer.pod_cidrs.iter().any(is_outside)).count();
    outside > 1 && outside * 2 > view.peers.all().len()
}

/// This Node's probe address, if its local route is installed.
fn own_address(view: &View<'_>, family: Family) -> Result<IpAddr, Outcome> {
    match view.pod_cidr(family).and_then(responder_route) {
        Some(route) if view.kernel.routes.at(route.destination).contains(&route) => Ok(route.destination.addr()),
        _ => Err(Outcome::Skipped(Skip::NoSource)),
    }
}

fn encrypted_path(view: &View<'_>, state: State, peer: &Peer) -> Option<ProbePath> {
    let link = wireguard::ready(view).filter(|_| state == State::Encrypted)?;
    Some(ProbePath::Encrypted {
        link,
        their_port: peer.offer()?.port,
        our_port: view.config.wireguard_port,
        endpoints: wireguard::candidates(view, peer),
        shares_key_with: view.peers.sharing_key_with(peer),
    })
}

fn plain_path(view: &View<'_>, family: Family, state: State, theirs: &Announcement) -> ProbePath {
    match view.kernel.link_named(Device::Vxlan(family)) {
        Some(device) if state == State::Tunnel => {
            ProbePath::Tunnel { link: device.index, their_port: theirs.port, our_port: view.config.port }
        }
        _ if state == State::Cloud => ProbePath::Cloud,
        _ => ProbePath::Direct,
    }
}
