//! Whether this host's firewall would drop the echoes of probes. That is never a fault: pods work without them, and
//! peers that were not told would take the silence for a broken path.

use crate::base::ip::Family;
use crate::faults::facts::Evidence;
use crate::faults::findings::Findings;
use crate::firewall::simulator::{Packet, PodTraffic};

pub fn check(Evidence { config, report, facts }: Evidence<'_>, findings: &mut Findings) {
    for cluster_cidr in config.cluster_cidrs.iter().copied() {
        let family = Family::of_net(cluster_cidr);
        let Some(pod_cidr) = family.net_in(&report.pod_cidrs) else { continue };
        let traffic = PodTraffic { cluster_cidr, pod_cidr };
        // Until there is a peer, they may come by any link.
        let links: Vec<Option<&str>> = match report.underlay(family).filter(|it| !it.peer_links.is_empty()) {
            Some(underlay) => underlay.peer_links.iter().map(|link| Some(link.as_str())).collect(),
            None => vec![None],
        };
        let is_dropped = |packet: Packet<'_>| facts.firewall.is_sure_to_drop(&packet);
        findings.drops_probes |= facts.ignoring_echoes.contains(&family)
            || links.iter().flat_map(|link| traffic.probe_from_peers(*link)).any(is_dropped);
        let cannot_probe = links.iter().flat_map(|link| traffic.probe_to_peers(*link)).any(is_dropped);
        if cannot_probe && !findings.cannot_probe.contains(&family) {
            findings.cannot_probe.push(family);
        }
    }
}
