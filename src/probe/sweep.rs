//! Probes any number of peers now, for the commands.

use std::collections::BTreeSet;
use std::net::IpAddr;

use super::edge::{Error, Sockets};
use super::examine::Examiner;
use super::outcome::Probed;
use super::target::{Approach, Subject};
use crate::faults::Findings;
use crate::netlink::{Neighbour, Netlink, Write};

/// Each takes a neighbour entry and a socket, and the default limit on either is 1,024.
const BATCH: usize = 500;

pub async fn sweep(mut subjects: Vec<Subject>, findings: &Findings) -> Result<Vec<Probed>, Error> {
    subjects.iter_mut().for_each(|subject| subject.adapt_to(findings));
    let mut examiner = Examiner::new(Sockets::new());
    if subjects.len() <= BATCH {
        return examiner.examine(&subjects).await;
    }
    // A full neighbour table would cut off the host's real traffic, and the kernel frees no entry that is fresh.
    // So each batch takes back the entries that it caused.
    let mut netlink = Netlink::open()?;
    let known: BTreeSet<(u32, IpAddr)> = netlink.neighbour_keys().await?;
    let mut probed = Vec::new();
    for batch in subjects.chunks(BATCH) {
        probed.append(&mut examiner.examine(batch).await?);
        let caused = neighbours(batch).filter(|key| !known.contains(key));
        let removals: Vec<Write> =
            caused.map(|(link, address)| Write::DeleteNeighbour(Neighbour { link, address, mac: [0; 6] })).collect();
        netlink.apply(&removals).await?;
    }
    Ok(probed)
}

/// The neighbour entries that probing these takes.
fn neighbours(subjects: &[Subject]) -> impl Iterator<Item = (u32, IpAddr)> {
    subjects.iter().filter_map(|subject| match &subject.approach {
        Approach::Send(target) => Some((target.host_link?, target.host)),
        Approach::Known(_) => None,
    })
}
