//! Policy routing that keeps pod traffic from the agent's routes. The kernel says which way a packet goes, and the
//! rules are read only to name the one that sent it there.

mod detour;
mod lookups;
#[cfg(test)]
mod tests;

pub use detour::{Detour, Traffic};
use lookups::RangeFacts;

use crate::base::ip::Family;
use crate::cni::Pods;
use crate::config::NetworkConfig;
use crate::netlink::{Containers, Error, Rule};
use crate::network::Report;

/// At most two in each range of the cluster.
pub async fn find(
    kernel: &mut Containers,
    config: &NetworkConfig,
    report: &Report,
    pods: &Pods,
) -> Result<Vec<Detour>, Error> {
    let mut detours = Vec::new();
    for cluster_cidr in config.cluster_cidrs.iter().copied() {
        let mut rules = kernel.rules(Family::of_net(cluster_cidr)).await?;
        rules.retain(Rule::diverts);
        if !rules.is_empty() {
            let facts = RangeFacts { cluster_cidr, hosts_pods: config.hosts_pods, report, pods };
            detours.extend(first(kernel, &facts, &rules).await?);
        }
    }
    Ok(detours)
}

/// The first certain detour and the first suspected one, since each may explain the failure of a different peer.
async fn first(kernel: &mut Containers, facts: &RangeFacts<'_>, rules: &[Rule]) -> Result<Vec<Detour>, Error> {
    let (mut certain, mut suspect) = (None, None);
    for mut packet in facts.packets().into_iter().flat_map(|packet| lookups::in_each_protocol(packet, rules)) {
        let mut lookup = kernel.look_up(packet.route_query()).await?;
        // A connection is routed once to learn its source, and then again with it.
        if packet.source.is_none()
            && let Some(chosen) = lookup.and_then(|lookup| lookup.route.source)
            && lookups::diverting_rule(&packet, lookup, rules).is_none()
        {
            packet.source = Some(chosen);
            lookup = kernel.look_up(packet.route_query()).await?;
        }
        if let Some(detour) = facts.detour(&packet, lookup, rules) {
            if detour.is_certain {
                certain.get_or_insert(detour);
                continue;
            }
            suspect.get_or_insert(detour);
        }
        for marked in lookups::marked(packet, rules) {
            if suspect.is_none() {
                suspect = facts.detour(&marked, kernel.look_up(marked.route_query()).await?, rules);
            }
        }
    }
    Ok(certain.into_iter().chain(suspect).collect())
}
