//! Policy routing that keeps pod traffic from the agent's routes. The kernel says which way a packet goes, and the
//! rules are read only to name the one that sent it there.

mod detour;
mod judge;
#[cfg(test)]
mod tests;

pub use detour::{Detour, Traffic};
use judge::Scene;

use crate::base::ip::Family;
use crate::cni::Pods;
use crate::config::NetworkConfig;
use crate::netlink::{Containers, Error, Rule};
use crate::network::Report;

/// At most two in each family.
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
            let scene = Scene { cluster_cidr, hosts_pods: config.hosts_pods, report, pods };
            detours.extend(first(kernel, &scene, &rules).await?);
        }
    }
    Ok(detours)
}

/// The first that is certain, and the first suspect: each may explain the failure of another peer.
async fn first(kernel: &mut Containers, scene: &Scene<'_>, rules: &[Rule]) -> Result<Vec<Detour>, Error> {
    let (mut certain, mut suspect) = (None, None);
    for mut packet in scene.packets().into_iter().flat_map(|packet| judge::in_each_protocol(packet, rules)) {
        let mut answer = kernel.answer(packet.route_query()).await?;
        // A connection is routed once to learn its source, and then again with it.
        if packet.source.is_none()
            && let Some(chosen) = answer.and_then(|answer| answer.route.source)
            && judge::culprit(&packet, answer, rules).is_none()
        {
            packet.source = Some(chosen);
            answer = kernel.answer(packet.route_query()).await?;
        }
        if let Some(detour) = scene.detour(&packet, answer, rules) {
            if detour.is_certain {
                certain.get_or_insert(detour);
                continue;
            }
            suspect.get_or_insert(detour);
        }
        for marked in judge::marked(packet, rules) {
            if suspect.is_none() {
                suspect = scene.detour(&marked, kernel.answer(marked.route_query()).await?, rules);
            }
        }
    }
    Ok(certain.into_iter().chain(suspect).collect())
}
