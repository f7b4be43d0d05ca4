//! Probes peers with calls between the stand-in pods. A peer that loses one gets a few more, which tell a block from
//! chance, and then enough to measure its loss.

use std::collections::{BTreeMap, BTreeSet};
use std::iter::repeat_n;
use std::net::IpAddr;
use std::time::Duration;

use super::outcome::Protocol;
use super::sockets::Network;
use super::target::Callee;
use crate::stand_in::CallKind::{self, Echo, Tcp, TcpBack, Udp, UdpBack};
use crate::stand_in::{Call, Progress};

/// UDP comes twice, so that each protocol has two round trips in which to show loss.
const FIRST_CALLS: [CallKind; 5] = [Tcp, Udp, Udp, TcpBack, UdpBack];
pub const EVERY_KIND: [CallKind; 5] = [Tcp, Udp, TcpBack, UdpBack, Echo];
/// One answer among the first call and these will do, so a Service with one dead endpoint among several passes.
pub const RETRIES: usize = 8;
/// Beyond this many failing peers, as for `probe` in a large cluster, each call is repeated only twice.
const FEW_PEERS: usize = 16;
/// With this many, a third of the packets lost one way is told from a twentieth lost both ways.
const MEASURING_CALLS: u32 = 96;
const MAX_MEASURED: usize = 3;
/// Of round trips. It lies between those two.
const TOO_MUCH_LOSS: u32 = 20;

/// How one peer's stand-in was reached.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reach {
    Passed(Duration),
    Lossy {
        protocol: Protocol,
        percent: u32,
    },
    /// No call of this kind was done, but something came back. `begins` is true if small packets of that kind did.
    Blocked {
        kind: CallKind,
        begins: bool,
    },
    Silent,
}

#[derive(Clone, Copy, Default)]
struct Count {
    made: u32,
    begun: u32,
    done: u32,
}

#[derive(Clone, Default)]
struct Tally {
    counts: BTreeMap<CallKind, Count>,
    rtt: Option<Duration>,
}

/// What the first calls of a round have shown, of the peers that are not cut off.
#[derive(Clone, Copy, Default)]
pub struct Totals {
    pub round_trips: u32,
    pub lost: u32,
    pub has_peer_with_services: bool,
}

#[derive(Default)]
pub struct CallProber {
    /// The stand-ins whose loss was too high last time, and is measured whatever their first calls show.
    lossy: BTreeSet<IpAddr>,
    pub totals: Totals,
}

impl CallProber {
    /// One outcome for each.
    pub async fn probe(&mut self, network: &impl Network, callees: &[Callee]) -> Vec<Reach> {
        let mut tallies = vec![Tally::default(); callees.len()];
        let all = Vec::from_iter(0..callees.len());
        let answers = call(network, callees, &mut tallies, &all, &FIRST_CALLS).await;
        let after_first = tallies.clone();

        let failing = Vec::from_iter(all.iter().copied().filter(|it| tallies[*it].lost(&FIRST_CALLS) > 0));
        let retries = EVERY_KIND.repeat(if failing.len() > FEW_PEERS { 2 } else { RETRIES });
        call(network, callees, &mut tallies, &failing, &retries).await;

        let loses_some = |place: usize, kind: CallKind| {
            tallies[place].count(kind).done > 0 && tallies[place].lost(&[kind]) > after_first[place].lost(&[kind])
        };
        let may_be_lossy =
            |it: &usize| self.lossy.contains(&callees[*it].address) || loses_some(*it, Tcp) || loses_some(*it, Udp);
        let measured = Vec::from_iter(all.iter().copied().filter(may_be_lossy).take(MAX_MEASURED));
        call(network, callees, &mut tallies, &measured, &[Tcp, Udp].repeat(MEASURING_CALLS as usize)).await;

        let reaches = Vec::from_iter(tallies.iter().map(Tally::reach));
        self.lossy.clear();
        self.totals = Totals { has_peer_with_services: answers.iter().any(|it| it.has_services), ..Totals::default() };
        for ((callee, first), reach) in callees.iter().zip(after_first).zip(&reaches) {
            if let Reach::Lossy { .. } = reach {
                self.lossy.insert(callee.address);
            }
            if let Reach::Lossy { .. } | Reach::Passed(_) = reach {
                self.totals.round_trips += first.round_trips(Tcp) + first.round_trips(Udp);
                self.totals.lost += first.lost(&[Tcp, Udp]);
            }
        }
        reaches
    }
}

/// Makes one call of each of the `kinds` to the callees in these `places`.
async fn call(
    network: &impl Network,
    callees: &[Callee],
    tallies: &mut [Tally],
    places: &[usize],
    kinds: &[CallKind],
) -> Vec<Progress> {
    let calls = Vec::from_iter(places.iter().flat_map(|place| kinds.iter().map(|kind| callees[*place].call(*kind))));
    let answers = network.call(&calls).await;
    let called = places.iter().flat_map(|place| repeat_n(*place, kinds.len()));
    for ((place, call), progress) in called.zip(&calls).zip(&answers) {
        tallies[place].note(call.kind, progress);
    }
    answers
}

/// Whether each call gets done, at once or when it is repeated.
pub async fn get_through(network: &impl Network, calls: &[Call]) -> Vec<bool> {
    let mut done = Vec::from_iter(network.call(calls).await.iter().map(|progress| progress.is_done));
    let failed = Vec::from_iter((0..calls.len()).filter(|place| !done[*place]));
    let again = failed.repeat(if failed.len() > FEW_PEERS { 2 } else { RETRIES });
    let answers = network.call(&Vec::from_iter(again.iter().map(|place| calls[*place]))).await;
    for (place, progress) in again.into_iter().zip(answers) {
        done[place] |= progress.is_done;
    }
    done
}

impl Tally {
    fn note(&mut self, kind: CallKind, progress: &Progress) {
        let count = self.counts.entry(kind).or_default();
        count.made += 1;
        count.begun += u32::from(progress.rtt.is_some());
        count.done += u32::from(progress.is_done);
        self.rtt = self.rtt.into_iter().chain(progress.rtt).min();
    }

    fn count(&self, kind: CallKind) -> Count {
        self.counts.get(&kind).copied().unwrap_or_default()
    }

    fn lost(&self, kinds: &[CallKind]) -> u32 {
        self.counts.iter().filter(|(kind, _)| kinds.contains(kind)).map(|(_, count)| count.made - count.done).sum()
    }

    /// A TCP call that has begun goes on to a second.
    fn round_trips(&self, kind: CallKind) -> u32 {
        let count = self.count(kind);
        count.made + if kind == Tcp { count.begun } else { 0 }
    }

    fn reach(&self) -> Reach {
        for (kind, protocol) in [(Tcp, Protocol::Tcp), (Udp, Protocol::Udp)] {
            let count = self.count(kind);
            let percent = (100 * self.lost(&[kind])).checked_div(self.round_trips(kind)).unwrap_or(0);
            if count.made >= MEASURING_CALLS && count.done > 0 && percent >= TOO_MUCH_LOSS {
                return Reach::Lossy { protocol, percent };
            }
        }
        let Some(rtt) = self.rtt else { return Reach::Silent };
        match FIRST_CALLS.into_iter().find(|kind| self.count(*kind).done == 0) {
            Some(kind) => Reach::Blocked { kind, begins: self.count(kind).begun > 0 },
            None => Reach::Passed(rtt),
        }
    }
}
