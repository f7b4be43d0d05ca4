//! Probes any number of peers now, for the commands.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::rc::Rc;

use tokio::sync::watch;

use super::outcome::Probed;
use super::own;
use super::prober::{Failing, Prober};
use super::sample::PEERS_PER_ROUND;
use super::sockets::{Error, Network, Sockets};
use super::summary::summarise;
use super::target::PeerRange;
use crate::config::NetworkConfig;
use crate::faults::Findings;
use crate::netlink::{Neighbour, Netlink, Write};
use crate::network::Report;
use crate::stand_in::{Absence, Presence, Profile, StandIn};

/// Each takes a neighbour entry and a socket, and the default limit on either is 1,024.
const BATCH: usize = 500;

pub struct Sweep<'a> {
    prober: Prober<Sockets>,
    stand_in: Presence,
    /// This host's, from before any probe.
    findings: &'a Findings,
    /// The first few.
    failed: Vec<PeerRange>,
}

impl<'a> Sweep<'a> {
    /// `stand_in` is the service's, which must go on answering.
    pub fn new(stand_in: Result<Profile, Absence>, findings: &'a Findings) -> Sweep<'a> {
        let opened = stand_in.and_then(|profile| {
            if !findings.faults.is_empty() {
                return Err(Absence::HostHasFault);
            }
            StandIn::open(profile)
                .map_err(|error| Absence::Failed(format!("cannot listen at the stand-in pod: {error}")))
        });
        let stand_in = opened.map_or_else(Presence::Absent, |stand_in| Presence::Attached(Rc::new(stand_in)));
        let prober = Prober::new(Sockets::new(watch::channel(stand_in.clone()).1));
        Sweep { prober, stand_in, findings, failed: Vec::new() }
    }

    pub async fn probe_peers(&mut self, mut ranges: Vec<PeerRange>) -> Result<Vec<Probed>, Error> {
        ranges.iter_mut().for_each(|range| range.adapt_to(self.findings, self.stand_in.profile().ok()));
        let probed = listening(&self.stand_in, in_batches(&mut self.prober, &ranges)).await?;
        let failed = ranges.into_iter().zip(&probed).filter(|(range, it)| it.is_broken() && range.target().is_some());
        self.failed.extend(failed.map(|(range, _)| range).take(PEERS_PER_ROUND.saturating_sub(self.failed.len())));
        Ok(probed)
    }

    /// Makes the stand-in's own checks, and traces what has failed. `probed` are the peers' outcomes.
    pub async fn examine_host(
        self,
        config: &NetworkConfig,
        report: &Report,
        probed: &[Probed],
        expects_services: bool,
    ) -> Findings {
        let network = &self.prober.network;
        let examine = async {
            let mut failing = Failing {
                targets: self.failed.iter().filter_map(PeerRange::target).collect(),
                has_own_fault: false,
                expects_services,
            };
            let own = match network.stand_in() {
                Ok(stand_in) => {
                    failing.expects_services |= own::finds_kube_proxy(network).await;
                    Ok(own::observe(network, &stand_in, failing.expects_services).await.judge(config))
                }
                Err(absence) => Err(absence.to_string()),
            };
            failing.has_own_fault = own.as_ref().is_ok_and(|own| !own.faults.is_empty());
            summarise(config, probed, own, self.prober.trace(config, report, failing).await)
        };
        listening(&self.stand_in, examine).await
    }
}

/// Follows the stand-in's packets for as long as `work` takes.
async fn listening<T>(stand_in: &Presence, work: impl Future<Output = T>) -> T {
    let listen = async {
        if let Presence::Attached(stand_in) = stand_in {
            let error = stand_in.listen().await;
            tracing::warn!("the stand-in pod has lost its link, so its calls fail: {error}");
        }
        std::future::pending().await
    };
    tokio::select! {
        done = work => done,
        never = listen => never,
    }
}

async fn in_batches(prober: &mut Prober<Sockets>, ranges: &[PeerRange]) -> Result<Vec<Probed>, Error> {
    if ranges.len() <= BATCH {
        return prober.probe(ranges).await;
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
    ranges.iter().filter_map(PeerRange::target).filter_map(|target| Some((target.host_link?, target.host)))
}
