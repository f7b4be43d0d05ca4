//! Finds where on this host a failing probe's packets end, by sending them again under nftables' trace.

mod blame;
mod journeys;
mod legacy;
mod naming;
mod tables;
#[cfg(test)]
mod tests;

use std::pin::pin;

pub use blame::blame;
use journeys::{End, Journeys};
pub use tables::{Tunnel, Watched};

use crate::base::ip::Family;
use crate::faults::DroppingRule;
use crate::firewall::simulator::Hook;
use crate::netlink::{self, Nftables, TraceMonitor};
use crate::nftables::nft;
use crate::stand_in::packet::Packet;

/// The service and a command may trace at once, so each adds a number.
const TABLE_PREFIX: &str = "kube-node-agent-trace-";
/// Naming one takes a run of nft or iptables.
const MAX_RULES: usize = 8;

/// A packet that has ended on this host.
#[derive(Clone, Debug, PartialEq)]
pub struct Loss {
    /// As it was when it came, and when it ended. NAT may lie between.
    pub first: Packet,
    pub last: Packet,
    pub cause: Cause,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Cause {
    Rule(DroppingRule),
    NoRoute,
}

/// Removes the tables of a trace whose process was killed, and says whether there were any.
pub async fn remove_leftovers() -> Result<bool, netlink::Error> {
    Nftables::open()?.delete_tables(TABLE_PREFIX).await
}

/// Follows the `watched` packets while `traffic` runs.
pub async fn trace(watched: &Watched, traffic: impl Future<Output = ()>) -> Result<Vec<Loss>, netlink::Error> {
    let (mut monitor, mut kernel) = (TraceMonitor::open()?, Nftables::open()?);
    let name = format!("{TABLE_PREFIX}{:08x}", fastrand::u32(..));
    for table in tables::all(&name, watched) {
        // The kernel may lack a family of tables.
        if let Err(error) = nft::load(&table).await {
            tracing::debug!("cannot trace packets in one family of tables: {error}");
        }
    }
    let before = legacy::read_counters().await;
    let mut journeys = Journeys::new(&name);
    let (mut traffic, mut has_ended) = (pin!(traffic), false);
    // A packet makes an event in each chain, so the kernel's queue would not hold them all.
    while !has_ended {
        tokio::select! {
            () = &mut traffic => has_ended = true,
            () = monitor.readable() => {}
        }
        monitor.drain(|event| journeys.note(event));
    }
    let rises = legacy::rises(&before, legacy::read_counters().await);
    kernel.delete_everywhere(&name)?;

    let ended = journeys.ended();
    let taken = |family: Family, hook: Hook| {
        ended.iter().filter(|it| it.end == End::Taken(hook) && it.last.family() == family).count() as u64
    };
    let mut named: Vec<(&journeys::Dropper, DroppingRule)> = Vec::new();
    let mut losses = Vec::new();
    for journey in &ended {
        let family = journey.last.family();
        let rule = match &journey.end {
            End::Unrouted => {
                losses.push(Loss { first: journey.first, last: journey.last, cause: Cause::NoRoute });
                continue;
            }
            End::Taken(hook) => legacy::culprit(&rises, family, *hook, taken(family, *hook)),
            End::Dropped(dropper) => {
                if named.len() < MAX_RULES && !named.iter().any(|(known, _)| *known == dropper) {
                    named.push((dropper, naming::name(&mut kernel, dropper).await));
                }
                named.iter().find(|(known, _)| *known == dropper).map(|(_, rule)| rule.clone())
            }
        };
        losses.extend(rule.map(|rule| Loss { first: journey.first, last: journey.last, cause: Cause::Rule(rule) }));
    }
    Ok(losses)
}

#[cfg(fuzzing)]
pub fn fuzz(bytes: &[u8]) {
    let mut journeys = Journeys::new("t");
    netlink::trace_events(bytes).for_each(|event| journeys.note(Some(event)));
    std::hint::black_box((journeys.ended(), legacy::parse(&String::from_utf8_lossy(bytes), Family::V4)));
}
