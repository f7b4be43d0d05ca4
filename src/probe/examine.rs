//! Probes some targets at once, and finds out why those that fail do.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::time::Duration;

use futures_util::future::join_all;

use super::echo::{Echo, SMALL};
use super::edge::{Error, Network};
use super::outcome::{Detour, Failure, Outcome, Probed};
use super::target::{Approach, Subject, Target, Way};
use crate::netlink::{Route, RouteKind};

/// Sizes tried at once in the search for the largest that passes.
const SIZES_PER_STEP: u32 = 16;

/// What the first echoes showed.
enum Sign {
    FullSize { rtt: Duration },
    SmallOnly { rtt: Duration },
    Nothing,
}

pub struct Examiner<N> {
    network: N,
    /// Narrow paths mostly share one hop, so the last size found is tried first.
    last_narrow_mtu: Option<u32>,
}

impl<N: Network> Examiner<N> {
    pub fn new(network: N) -> Examiner<N> {
        Examiner { network, last_narrow_mtu: None }
    }

    pub async fn examine(&mut self, subjects: &[Subject]) -> Result<Vec<Probed>, Error> {
        let mut outcomes: Vec<Option<Outcome>> = Vec::new();
        let mut targets: Vec<(usize, &Target)> = Vec::new();
        for (index, subject) in subjects.iter().enumerate() {
            match &subject.approach {
                Approach::Known(outcome) => outcomes.push(Some(outcome.clone())),
                Approach::Send(target) => {
                    outcomes.push(None);
                    targets.push((index, target));
                }
            }
        }

        let mut narrow: Vec<Search<'_>> = Vec::new();
        let mut silent: Vec<(usize, &Target)> = Vec::new();
        let signs = self.first_signs(&targets).await?;
        for ((index, target), sign) in targets.into_iter().zip(signs) {
            match sign {
                Sign::FullSize { rtt } => outcomes[index] = Some(Outcome::Passed { rtt, mtu: target.mtu }),
                Sign::SmallOnly { rtt } => narrow.push(Search::new(index, target, rtt)),
                Sign::Nothing => silent.push((index, target)),
            }
        }

        self.find_mtus(&mut narrow).await?;
        for search in narrow {
            outcomes[search.index] = Some(search.outcome());
        }
        for (index, outcome) in self.diagnose(&silent).await? {
            outcomes[index] = Some(outcome);
        }
        Ok(subjects.iter().zip(outcomes).filter_map(|(subject, outcome)| Some(subject.with(outcome?))).collect())
    }

    async fn first_signs(&self, targets: &[(usize, &Target)]) -> Result<Vec<Sign>, Error> {
        let echoes: Vec<Echo> =
            targets.iter().flat_map(|(_, target)| [echo(target, SMALL), echo(target, target.mtu)]).collect();
        let rtts = self.network.ping(&echoes).await?;
        let signs = rtts.as_chunks::<2>().0.iter().map(|pair| match *pair {
            [small, Some(full)] => Sign::FullSize { rtt: small.unwrap_or(full) },
            [Some(rtt), None] => Sign::SmallOnly { rtt },
            [None, None] => Sign::Nothing,
        });
        Ok(signs.collect())
    }

    async fn find_mtus(&mut self, searches: &mut [Search<'_>]) -> Result<(), Error> {
        if self.last_narrow_mtu.is_none()
            && let Some(first) = searches.first_chunk_mut::<1>()
        {
            self.search(first).await?;
        }
        self.search(searches).await
    }

    async fn search(&mut self, searches: &mut [Search<'_>]) -> Result<(), Error> {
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
            for ((position, echo), rtt) in tries.into_iter().zip(self.network.ping(&echoes).await?) {
                searches[position].note(echo.size, rtt.is_some());
            }
        }
        if let Some(narrow) = searches.iter().find(|search| search.passes < search.target.mtu) {
            self.last_narrow_mtu = Some(narrow.passes);
        }
        Ok(())
    }

    /// For targets that answered no echo.
    async fn diagnose(&self, silent: &[(usize, &Target)]) -> Result<Vec<(usize, Outcome)>, Error> {
        let mut outcomes: Vec<(usize, Outcome)> = Vec::new();
        let mut routed: Vec<(usize, &Target)> = Vec::new();
        for (index, target) in silent.iter().copied() {
            let route = self.network.look_up(target.source, target.destination).await?;
            match fault_of_route(target, route) {
                Some(failure) => outcomes.push((index, Outcome::Failed(failure))),
                None => routed.push((index, target)),
            }
        }

        let to_host = |(_, target): &(usize, &Target)| Echo { source: None, destination: target.host, size: SMALL };
        let host_echoes: Vec<Echo> = routed.iter().map(to_host).collect();
        let ports: BTreeSet<SocketAddr> = routed.iter().filter_map(|(_, target)| tunnel_port(target)).collect();
        let knocks = join_all(routed.iter().map(|(_, target)| self.network.knock(target.source, target.destination)));
        let (host_rtts, refused, tcp_rtts) =
            tokio::join!(self.network.ping(&host_echoes), self.network.refused(&ports), knocks);
        let refused = refused?;
        for (((index, target), host_rtt), tcp_rtt) in routed.into_iter().zip(host_rtts?).zip(tcp_rtts) {
            let tunnel_refused = tunnel_port(target).is_some_and(|port| refused.contains(&port));
            let replies = Replies { host_answers: host_rtt.is_some(), tunnel_refused, tcp_rtt };
            outcomes.push((index, conclude(target, replies)));
        }
        Ok(outcomes)
    }
}

fn tunnel_port(target: &Target) -> Option<SocketAddr> {
    match target.way {
        Way::Tunnel { their_port, .. } | Way::Encrypted { their_port, .. } => {
            Some(SocketAddr::new(target.host, their_port))
        }
        Way::Direct | Way::Foreign(_) => None,
    }
}

/// What came back from a target that answers no echo.
struct Replies {
    host_answers: bool,
    tunnel_refused: bool,
    tcp_rtt: Option<Duration>,
}

fn conclude(target: &Target, replies: Replies) -> Outcome {
    // A firewall that rejects pod addresses answers TCP in the peer's name. None can see into the tunnel, and on a
    // direct path the answer counts only where echoes are filtered altogether.
    let is_peers_answer = tunnel_port(target).is_some() || !replies.host_answers;
    if is_peers_answer && let Some(rtt) = replies.tcp_rtt {
        return Outcome::PassedWithoutEchoes { rtt };
    }
    let failure = match &target.way {
        _ if target.peer_has_fault => Failure::PeerFault,
        Way::Encrypted { shares_key_with: Some(other), .. } => Failure::SharedKey(other.clone()),
        Way::Tunnel { their_port, .. } | Way::Encrypted { their_port, .. } if replies.tunnel_refused => {
            Failure::TunnelRefused(*their_port)
        }
        Way::Encrypted { endpoints, .. } if !replies.host_answers => Failure::NoEndpoint(endpoints.clone()),
        _ if !replies.host_answers => {
            Failure::HostSilent { host: target.host, tunnel_port: tunnel_port(target).map(|to| to.port()) }
        }
        Way::Tunnel { their_port, our_port, .. } => Failure::TunnelBlocked { theirs: *their_port, ours: *our_port },
        Way::Encrypted { their_port, our_port, .. } => {
            Failure::WireguardBlocked { theirs: *their_port, ours: *our_port }
        }
        Way::Direct | Way::Foreign(_) => Failure::PodAddressesDropped,
    };
    let is_unexplained = !target.peer_has_fault && !replies.tunnel_refused;
    Outcome::Failed(match target.suspect_rule.clone() {
        Some(rule) if is_unexplained => Failure::WithSuspectRule { failure: Box::new(failure), rule },
        _ => failure,
    })
}

fn echo(target: &Target, size: u32) -> Echo {
    Echo { source: target.source, destination: target.destination, size }
}

/// `route` is the kernel's own answer, so it takes policy rules into account.
fn fault_of_route(target: &Target, route: Option<Route>) -> Option<Failure> {
    let is_ours = match &target.way {
        Way::Foreign(conflict) => return Some(Failure::NotRouted(conflict.clone())),
        Way::Direct => route.is_some_and(|route| route.gateway == Some(target.host)),
        Way::Tunnel { link, .. } | Way::Encrypted { link, .. } => route.is_some_and(|route| route.link == Some(*link)),
    };
    if is_ours {
        return None;
    }
    Some(Failure::Misrouted(match route {
        Some(Route { gateway: Some(gateway), .. }) => Detour::Via(gateway),
        Some(Route { kind: RouteKind::Unicast | RouteKind::Local, .. }) => Detour::Nearby,
        _ => Detour::Nowhere,
    }))
}

/// Closes in on the largest packet that gets through to one target.
struct Search<'a> {
    index: usize,
    target: &'a Target,
    rtt: Duration,
    passes: u32,
    fails: u32,
}

impl<'a> Search<'a> {
    /// The full size gets another chance, as it may have been lost like any packet.
    fn new(index: usize, target: &'a Target, rtt: Duration) -> Search<'a> {
        Search { index, target, rtt, passes: SMALL, fails: target.mtu + 1 }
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
        let Search { rtt, passes, .. } = *self;
        if passes >= self.target.mtu {
            Outcome::Passed { rtt, mtu: passes }
        } else if passes >= self.target.new_pod_mtu {
            Outcome::Failed(Failure::PodsTooWide { rtt, passes, wanted: self.target.mtu })
        } else if let Some(least) = self.target.ipv6_floor.filter(|least| passes < *least) {
            Outcome::Failed(Failure::TooNarrowForIpv6 { rtt, passes, least })
        } else {
            Outcome::Failed(Failure::Narrow { rtt, passes, wanted: self.target.new_pod_mtu })
        }
    }
}
