//! Probes any number of peers now, for the commands.

use std::collections::BTreeSet;
use std::net::IpAddr;

use super::outcome::Probed;
use super::prober::Prober;
use super::sockets::{Error, Sockets};
use super::target::{PeerRange, ProbePlan};
use crate::faults::Findings;
use crate::netlink::{Neighbour, Netlink, Write};

/// Each takes a neighbour entry and a socket, and the default limit on either is 1,024.
const BATCH: usize = 500;

pub async fn sweep(mut ranges: Vec<PeerRange>, findings: &Findings) -> Result<Vec<Probed>, Error> {
    ranges.iter_mut().for_each(|range| range.adapt_to(findings));
    let mut prober = Prober::new(Sockets::new());
    if ranges.len() <= BATCH {
        return prober.probe(&ranges).await;
    }
    // A full neighbour table would cut off the host's real traffic, and the kernel frees no fresh entry. So each batch
    // deletes the entries that it caused.
    let mut netlink = Netlink::open()?;
    let known: BTreeSet<(u32, IpAddr)> = netlink.neighbour_keys().await?;
    let mut probed = Vec::new();
    for batch in ranges.chunks(BATCH) {
        probed.append(&mut prober.probe(batch).await?);
        let caused = neighbours(batch).filter(|key| !known.contains(key));
        let removals: Vec<Write> =
            caused.map(|(link, address)| Write::DeleteNeighbour(Neighbour { link, address, mac: [0; 6] })).collect();
        netlink.apply(&removals).await?;
    }
    Ok(probed)
}

/// The neighbour entries that probing these takes.
fn neighbours(ranges: &[PeerRange]) -> impl Iterator<Item = (u32, IpAddr)> {
    ranges.iter().filter_map(|range| match &range.plan {
        ProbePlan::Send(target) => Some((target.host_link?, target.host)),
        ProbePlan::Known(_) => None,
    })
}
