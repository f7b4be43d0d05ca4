//! Probes peers by calls where both ends have a stand-in pod, and by echoes otherwise. Echoes also tell why calls fail.

use std::collections::BTreeSet;
use std::iter::repeat_n;
use std::net::IpAddr;

use super::by_call::{CallProber, EVERY_KIND, RETRIES, Reach, Totals, get_through};
use super::by_echo::{EchoProber, echo};
use super::echo::SMALL;
use super::outcome::{Filtered, Outcome, ProbeFailure, Probed};
use super::own;
use super::sockets::{Error, Network};
use super::target::{Callee, PeerRange, ProbePath, ProbePlan, Target};
use super::trace::{Tunnel, Watched, blame};
use crate::base::ip::Family;
use crate::config::NetworkConfig;
use crate::faults::HostFault;
use crate::network::Report;
use crate::stand_in::{Call, CallKind, Profile};

pub struct Prober<N> {
    pub network: N,
    by_call: CallProber,
    by_echo: EchoProber,
}

/// What has failed, and is to be sent again under the trace.
pub struct Failing<'a> {
    pub targets: Vec<&'a Target>,
    pub has_own_fault: bool,
    pub expects_services: bool,
}

impl<N: Network> Prober<N> {
    pub fn new(network: N) -> Prober<N> {
        Prober { network, by_call: CallProber::default(), by_echo: EchoProber::default() }
    }

    /// Those of the last call of `probe`.
    pub fn totals(&self) -> Totals {
        self.by_call.totals
    }

    pub async fn probe(&mut self, ranges: &[PeerRange]) -> Result<Vec<Probed>, Error> {
        let targets: Vec<&Target> = ranges.iter().filter_map(PeerRange::target).collect();
        let callees: Vec<Callee> = targets.iter().filter_map(|target| target.callee()).collect();
        let mut reaches = self.by_call.probe(&self.network, &callees).await.into_iter();
        let reaches = Vec::from_iter(targets.iter().map(|target| target.callee().and_then(|_| reaches.next())));

        let echoed = targets.iter().zip(&reaches).filter(|(target, reach)| needs_echoes(target, **reach));
        let echoed = Vec::from_iter(echoed.map(|(target, _)| *target));
        let by_echo = self.by_echo.probe(&self.network, &echoed).await?;
        let cut_off = self.knock(echoed.iter().copied().zip(&by_echo)).await;

        let mut by_echo = by_echo.into_iter();
        let mut outcomes = targets.iter().zip(reaches).filter_map(|(target, reach)| {
            let echoed = if needs_echoes(target, reach) { by_echo.next() } else { None };
            match reach {
                Some(reach) => Some(conclude(target, reach, echoed)),
                None if cut_off.contains(&target.destination) => Some(Outcome::Failed(ProbeFailure::PodsCutOff)),
                None => echoed,
            }
        });
        let probed = ranges.iter().filter_map(|range| match &range.plan {
            ProbePlan::Known(outcome) => Some(range.with(outcome.clone())),
            ProbePlan::Send(_) => Some(range.with(outcomes.next()?)),
        });
        Ok(probed.collect())
    }

    /// Has our stand-in call the peers that have none, at the address where they answer this host's echoes. Returns the
    /// addresses that answer it in no way.
    async fn knock(&self, echoed: impl Iterator<Item = (&Target, &Outcome)>) -> BTreeSet<IpAddr> {
        let is_due = |(target, outcome): &(&Target, &Outcome)| {
            target.is_called && target.stand_in.is_none() && matches!(outcome, Outcome::Passed { .. })
        };
        let mut silent = Vec::from_iter(echoed.filter(is_due).map(|(target, _)| target.destination));
        // A peer's firewall often admits echoes but no TCP, and this host's may forward TCP but no echoes.
        for kind in [CallKind::Echo, CallKind::Knock] {
            let calls = Vec::from_iter(silent.iter().map(|address| Call::small(kind, *address)));
            let mut is_answered = get_through(&self.network, &calls).await.into_iter();
            silent.retain(|_| is_answered.next() == Some(false));
        }
        silent.into_iter().collect()
    }

    /// The faults that show where this host ends the packets of what is failing.
    pub async fn trace(&self, config: &NetworkConfig, report: &Report, failing: Failing<'_>) -> Vec<HostFault> {
        let stand_in = self.network.stand_in().ok();
        let (mut calls, mut echoes) = (Vec::<Call>::new(), Vec::new());
        for target in &failing.targets {
            match target.callee() {
                Some(callee) => calls.extend(EVERY_KIND.repeat(RETRIES).into_iter().map(|kind| callee.call(kind))),
                None if target.is_called => {
                    calls.extend(repeat_n(Call::small(CallKind::Knock, target.destination), RETRIES))
                }
                None => {}
            }
            echoes.extend([echo(target, SMALL), echo(target, target.mtu)]);
        }
        let own = stand_in.as_ref().filter(|_| failing.has_own_fault);
        let watched = watched(report, stand_in.as_ref(), own, &calls, &failing.targets);
        if watched.called.is_empty() && watched.tunnels.is_empty() {
            return Vec::new();
        }
        let check_own = async {
            if let Some(own) = own {
                own::observe(&self.network, own, failing.expects_services).await;
            }
        };
        let traffic = async { drop(tokio::join!(self.network.call(&calls), self.network.ping(&echoes), check_own)) };
        blame(config, stand_in.as_ref(), &self.network.trace(&watched, traffic).await)
    }
}

fn needs_echoes(target: &Target, reach: Option<Reach>) -> bool {
    target.takes_echoes
        && match reach {
            Some(Reach::Passed(_)) => target.call_size() < target.mtu,
            Some(Reach::Lossy { .. }) => false,
            Some(Reach::Blocked { .. } | Reach::Silent) | None => true,
        }
}

/// For a peer whose stand-in was called.
fn conclude(target: &Target, reach: Reach, echoed: Option<Outcome>) -> Outcome {
    let failure = match (reach, echoed) {
        // Older pods, or the peer's, send larger packets than the calls had.
        (Reach::Passed(_), Some(Outcome::Failed(failure))) if failure.what_passes().is_some() => failure,
        (Reach::Passed(rtt), _) => return Outcome::Called { rtt, mtu: target.call_size() },
        (_, Some(Outcome::Failed(failure))) => failure,
        _ if target.peer_has_fault => ProbeFailure::PeerFault,
        (Reach::Lossy { protocol, percent }, _) => ProbeFailure::Lossy { protocol, percent },
        (Reach::Blocked { kind, begins }, _) => ProbeFailure::Filtered(Filtered::of(kind, begins)),
        (Reach::Silent, Some(_)) => ProbeFailure::StandInSilent,
        (Reach::Silent, None) => ProbeFailure::NothingAnswers,
    };
    Outcome::Failed(failure)
}

/// `own` is the stand-in, if its checks of this host have failed.
fn watched(
    report: &Report,
    stand_in: Option<&Profile>,
    own: Option<&Profile>,
    calls: &[Call],
    targets: &[&Target],
) -> Watched {
    let mut called = BTreeSet::from_iter(calls.iter().map(|call| call.to));
    if let Some(own) = own {
        called.extend(own.gateways.iter().copied().chain(own.servers().map(|server| server.ip())));
    }
    let tunnels = targets.iter().filter_map(|target| match target.path {
        ProbePath::Tunnel { our_port, their_port, .. } | ProbePath::Encrypted { our_port, their_port, .. } => {
            Some(Tunnel { peer: target.host, our_port, their_port })
        }
        ProbePath::Direct | ProbePath::Cloud | ProbePath::Foreign(_) => None,
    });
    let underlays = Family::BOTH.into_iter().filter_map(|family| report.underlay(family));
    let links = BTreeSet::from_iter(underlays.flat_map(|it| it.peer_links.iter().chain([&it.uplink])).cloned());
    Watched {
        stand_in: stand_in.map(|it| it.addresses.clone()).unwrap_or_default(),
        called: called.into_iter().collect(),
        servers: own.map(|it| it.server.clone()).unwrap_or_default(),
        tunnels: tunnels.collect(),
        links: links.into_iter().collect(),
        is_on_bridge: !report.exit_bridges.is_empty(),
    }
}
