//! Room in the kernel's neighbour tables. Each peer on this host's subnets takes an entry while there is traffic to
//! it, and a full table drops packets in silence.

use std::collections::BTreeSet;

use ipnet::IpNet;

use crate::base::ip::Family;
use crate::health::{Health, Severity};
use crate::network::{Kernel, View};

/// The entries that are left for pods and other machines: half of the kernel's default limit.
const SPARE: u32 = 512;
/// Counting takes a walk over all peers, so it waits until their number has changed by about this much.
const STEP: usize = 64;

#[derive(Default)]
pub struct NeighbourLimits {
    steps_counted: usize,
}

impl NeighbourLimits {
    /// Raises the limits as far as the peers need, and never lowers them.
    pub async fn keep(&mut self, kernel: &mut impl Kernel, view: &View<'_>, resynced: bool, health: &Health) {
        let steps = view.peers.all().len() / STEP;
        if std::mem::replace(&mut self.steps_counted, steps) == steps && !resynced {
            return;
        }
        for family in Family::BOTH {
            let made = raise_limits(kernel, family, peers_on_link(view, family)).await;
            health.track(&format!("the {family} neighbour table"), Severity::Warning, made);
        }
    }
}

fn peers_on_link(view: &View<'_>, family: Family) -> u32 {
    let subnets = view.kernel.connected.values().map(|route| route.destination);
    let subnets: BTreeSet<IpNet> = subnets.filter(|subnet| Family::of_net(*subnet) == family).collect();
    let outermost = subnets.into_iter().filter(|it| view.kernel.connected.covering(*it).all(|(net, _)| net == *it));
    outermost.map(|subnet| view.peers.addresses().within(subnet).count() as u32).sum()
}

async fn raise_limits(kernel: &mut impl Kernel, family: Family, peers: u32) -> Result<(), String> {
    // In IPv6 a peer's link-local address takes an entry too.
    let (name, entries) = if family == Family::V4 { ("ipv4", peers) } else { ("ipv6", 2 * peers) };
    if entries <= SPARE {
        return Ok(());
    }
    // Above the soft limit the kernel evicts entries after five seconds, and at the hard one it makes no more.
    let soft = (entries + SPARE).next_power_of_two();
    let hard = 2 * soft;
    let why = format!("{peers} peers are on this host's subnets");
    let mut raise = |limit, least| kernel.raise_sysctl(&format!("net/{name}/neigh/default/{limit}"), least, &why);
    let raised = raise("gc_thresh3", hard).and_then(|()| raise("gc_thresh2", soft));
    match kernel.neighbour_limit(family).await {
        Ok(limit) if limit < entries + SPARE => Err(format!(
            "{why}, and the {family} neighbour table holds only {limit} entries, so packets to some may be dropped; \
             the agent cannot raise that, so set net.{name}.neigh.default.gc_thresh2 to {soft} and gc_thresh3 to \
             {hard} on the host itself"
        )),
        Ok(_) => Ok(()),
        Err(_) => raised,
    }
}
