//! Probes some targets at once with echoes between the hosts, and finds out why those that fail do.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::time::Duration;

use futures_util::future::join_all;

use super::echo::{Echo, SMALL};
use super::outcome::{KernelPath, Outcome, ProbeFailure};
use super::sockets::{Error, Network};
use super::target::{ProbePath, Target};
use crate::netlink::{Route, RouteKind};

/// Sizes tried at once in the search for the largest that passes.
const SIZES_PER_STEP: u32 = 16;

#[derive(Default)]
pub struct EchoProber {
    /// Narrow paths mostly share one hop, so the last size found is tried first.
    last_narrow_mtu: Option<u32>,
}

impl EchoProber {
    /// One outcome for each target.
    pub async fn probe(&mut self, network: &impl Network, targets: &[&Target]) -> Result<Vec<Outcome>, Error> {
        let mut outcomes: BTreeMap<usize, Outcome> = BTreeMap::new();
        let mut narrow: Vec<MtuSearch<'_>> = Vec::new();
        let mut silent: Vec<(usize, &Target)> = Vec::new();
        let echoes: Vec<Echo> =
            targets.iter().flat_map(|target| [echo(target, SMALL), echo(target, target.mtu)]).collect();
        let rtts = network.ping(&echoes).await?;
        for ((index, target), pair) in targets.iter().copied().enumerate().zip(rtts.as_chunks::<2>().0) {
            match *pair {
                [small, Some(full)] => {
                    outcomes.insert(index, Outcome::Passed { rtt: small.unwrap_or(full), mtu: target.mtu });
                }
                [Some(rtt), None] => narrow.push(MtuSearch::new(index, target, rtt)),
                [None, None] => silent.push((index, target)),
            }
        }

        // One target is searched first, so that its MTU is the first guess for the others.
        if self.last_narrow_mtu.is_none()
            && let Some(first) = narrow.first_chunk_mut::<1>()
        {
            self.search(network, first).await?;
        }
        self.search(network, &mut narrow).await?;
        outcomes.extend(narrow.iter().map(|search| (search.index, search.outcome())));
        outcomes.extend(diagnose(network, &silent).await?);
        Ok(outcomes.into_values().collect())
    }

    async fn search(&mut self, network: &impl Network, searches: &mut [MtuSearch<'_>]) -> Result<(), Error> {
        loop {
            let mut tries: Vec<(usize, Echo)> = Vec::new();
            for (position, search) in searches.iter().enumerate() {
                let sizes = search.next_sizes(self.last_narrow_mtu);
                tries.extend(sizes.into_iter().map(|size| (position, echo(search.target, size))));
            }
            if tries.is_empty() {
                break;
            }
            let echoes: Vec<Echo> = tries.iter().map(|(_, echo)| *echo).collect();
            for ((position, echo), rtt) in tries.into_iter().zip(network.ping(&echoes).await?) {
                searches[position].note(echo.size, rtt.is_some());
            }
        }
        if let Some(narrow) = searches.iter().find(|search| search.passes < search.target.mtu) {
            self.last_narrow_mtu = Some(narrow.passes);
        }
        Ok(())
    }
}

/// For targets that answered no echo.
async fn diagnose(network: &impl Network, silent: &[(usize, &Target)]) -> Result<Vec<(usize, Outcome)>, Error> {
    let mut outcomes: Vec<(usize, Outcome)> = Vec::new();
    let mut routed: Vec<(usize, &Target)> = Vec::new();
    for (index, target) in silent.iter().copied() {
        let route = network.look_up(target.source, target.destination).await?;
        match fault_of_route(target, route) {
            Some(failure) => outcomes.push((index, Outcome::Failed(failure))),
            None => routed.push((index, target)),
        }
    }

    let to_host = |(_, target): &(usize, &Target)| Echo { source: None, destination: target.host, size: SMALL };
    let host_echoes: Vec<Echo> = routed.iter().map(to_host).collect();
    let ports: BTreeSet<SocketAddr> = routed.iter().filter_map(|(_, target)| tunnel_port(target)).collect();
    let connects = join_all(routed.iter().map(|(_, target)| network.connect_tcp(target.source, target.destination)));
    let (host_rtts, refused, tcp_rtts) = tokio::join!(network.ping(&host_echoes), network.refused(&ports), connects);
    let refused = refused?;
    for (((index, target), host_rtt), tcp_rtt) in routed.into_iter().zip(host_rtts?).zip(tcp_rtts) {
        let tunnel_refused = tunnel_port(target).is_some_and(|port| refused.contains(&port));
        let host_answers = host_rtt.is_some();
        outcomes.push((index, conclude(target, host_answers, tunnel_refused, tcp_rtt)));
    }
    Ok(outcomes)
}

fn tunnel_port(target: &Target) -> Option<SocketAddr> {
    match target.path {
        ProbePath::Tunnel { their_port, .. } | ProbePath::Encrypted { their_port, .. } => {
            Some(SocketAddr::new(target.host, their_port))
        }
        ProbePath::Direct | ProbePath::Cloud | ProbePath::Foreign(_) => None,
    }
}

/// For a target that answers no echo.
fn conclude(target: &Target, host_answers: bool, tunnel_refused: bool, tcp_rtt: Option<Duration>) -> Outcome {
    // A firewall that rejects pod addresses sends a TCP reset with the peer's address. It cannot see into a tunnel, so
    // a reset counts there, but on a direct path only if the host answers no echoes either.
    let is_peers_answer = tunnel_port(target).is_some() || !host_answers;
    if is_peers_answer && let Some(rtt) = tcp_rtt {
        return Outcome::PassedWithoutEchoes { rtt };
    }
    let failure = match &target.path {
        _ if target.peer_has_fault => ProbeFailure::PeerFault,
        ProbePath::Encrypted { shares_key_with: Some(other), .. } => ProbeFailure::SharedKey(other.clone()),
        ProbePath::Tunnel { their_port, .. } | ProbePath::Encrypted { their_port, .. } if tunnel_refused => {
            ProbeFailure::TunnelRefused(*their_port)
        }
        ProbePath::Encrypted { endpoints, .. } if !host_answers => ProbeFailure::NoEndpoint(endpoints.clone()),
        _ if !host_answers => {
            ProbeFailure::HostSilent { host: target.host, tunnel_port: tunnel_port(target).map(|to| to.port()) }
        }
        ProbePath::Tunnel { their_port, our_port, .. } => {
            ProbeFailure::TunnelBlocked { theirs: *their_port, ours: *our_port }
        }
        ProbePath::Encrypted { their_port, our_port, .. } => {
            ProbeFailure::WireguardBlocked { theirs: *their_port, ours: *our_port }
        }
        ProbePath::Direct | ProbePath::Foreign(_) => ProbeFailure::PodAddressesDropped,
        ProbePath::Cloud => ProbeFailure::DroppedByCloud,
    };
    let is_unexplained = !target.peer_has_fault && !tunnel_refused;
    Outcome::Failed(match target.suspect_rule.clone() {
        Some(rule) if is_unexplained => ProbeFailure::WithSuspectRule { failure: Box::new(failure), rule },
        _ => failure,
    })
}

pub fn echo(target: &Target, size: u32) -> Echo {
    Echo { source: target.source, destination: target.destination, size }
}

/// `route` is the kernel's own answer, so it takes policy rules into account.
fn fault_of_route(target: &Target, route: Option<Route>) -> Option<ProbeFailure> {
    let is_ours = match &target.path {
        ProbePath::Foreign(conflict) => return Some(ProbeFailure::NotRouted(conflict.clone())),
        ProbePath::Direct => route.is_some_and(|route| route.gateway == Some(target.host)),
        ProbePath::Cloud => route.is_some_and(|route| route.kind == RouteKind::Unicast),
        ProbePath::Tunnel { link, .. } | ProbePath::Encrypted { link, .. } => {
            route.is_some_and(|route| route.link == Some(*link))
        }
    };
    if is_ours {
        return None;
    }
    Some(ProbeFailure::Misrouted(match route {
        Some(Route { gateway: Some(gateway), .. }) => KernelPath::Via(gateway),
        Some(Route { kind: RouteKind::Unicast | RouteKind::Local, .. }) => KernelPath::Nearby,
        _ => KernelPath::Nowhere,
    }))
}

/// Searches for the path MTU to one target.
struct MtuSearch<'a> {
    index: usize,
    target: &'a Target,
    rtt: Duration,
    passes: u32,
    fails: u32,
}

impl<'a> MtuSearch<'a> {
    /// The full size gets another chance, as it may have been lost like any packet.
    fn new(index: usize, target: &'a Target, rtt: Duration) -> MtuSearch<'a> {
        MtuSearch { index, target, rtt, passes: SMALL, fails: target.mtu + 1 }
    }

    /// In rising order, and empty when the answer is known.
    fn next_sizes(&self, likely: Option<u32>) -> Vec<u32> {
        let open = self.passes + 1..self.fails;
        let mut sizes: Vec<u32> = likely.into_iter().flat_map(|mtu| [mtu, mtu + 1]).collect();
        sizes.retain(|size| open.contains(size));
        if sizes.is_empty() {
            let step = open.len().div_ceil(SIZES_PER_STEP as usize).max(1);
            sizes = open.rev().step_by(step).collect();
            sizes.reverse();
        }
        sizes
    }

    fn note(&mut self, size: u32, passed: bool) {
        if !passed {
            self.fails = self.fails.min(size);
            return;
        }
        self.passes = size;
        // A smaller packet was merely lost.
        if self.fails <= size {
            self.fails = self.target.mtu + 1;
        }
    }

    fn outcome(&self) -> Outcome {
        let MtuSearch { rtt, passes, .. } = *self;
        if passes >= self.target.mtu {
            Outcome::Passed { rtt, mtu: passes }
        } else if passes >= self.target.new_pod_mtu {
            Outcome::Failed(ProbeFailure::PodsTooWide { rtt, passes, wanted: self.target.mtu })
        } else if let Some(least) = self.target.ipv6_floor.filter(|least| passes < *least) {
            Outcome::Failed(ProbeFailure::TooNarrowForIpv6 { rtt, passes, least })
        } else {
            Outcome::Failed(ProbeFailure::Narrow { rtt, passes, wanted: self.target.new_pod_mtu })
        }
    }
}
