//! From facts to faults. Only what is certain counts: a rule that cannot be judged is no fault. Pure.

use std::net::IpAddr;

use ipnet::IpNet;

use super::detours::Detour;
use super::facts::HostFacts;
use super::fault::{Findings, HostFault};
use crate::base::device::POD_BRIDGE;
use crate::base::ip::Family;
use crate::cni::bridge_filter::BridgeFilter;
use crate::cni::{self, Pods};
use crate::config::{NetworkConfig, Routing};
use crate::firewall::simulator::{self, Firewall, Packet, Passage, Payload, PodTraffic};
use crate::network::{Report, Underlay};

pub fn diagnose(config: &NetworkConfig, report: &Report, facts: &HostFacts) -> Findings {
    let scene = Scene { config, report, facts };
    let mut faults = pod_faults(&facts.pods, report);
    if config.hosts_pods {
        faults.extend(scene.forwarding_faults());
    }
    let (detours, suspect_rules): (Vec<_>, _) = facts.detours.iter().cloned().partition(|detour| detour.is_certain);
    add_detours(&mut faults, &detours);
    if config.hosts_pods {
        faults.extend(report.pod_cidrs.iter().filter_map(|pod_cidr| scene.dropped_pod_traffic(*pod_cidr)));
    }
    faults.extend(Family::BOTH.into_iter().filter_map(|family| scene.dropped_tunnel(family)));
    faults.dedup();
    if facts.lacks_nat && !report.pod_cidrs.is_empty() {
        faults.push(HostFault::NatMissing);
    }
    faults.extend(bridge_filter_faults(facts));
    if facts.has_tunnel_filter == Some(false) {
        faults.push(HostFault::TunnelUnfiltered);
    }
    faults.splice(0..0, scene.why_no_pod_starts());
    if facts.has_guard == Some(false) {
        faults.insert(0, HostFault::GuardMissing);
    }
    let pod_cidrs = || report.pod_cidrs.iter().copied();
    let widest_pod = facts.pods.attached.iter().flatten().map(|pod| pod.mtu).max();
    Findings {
        faults,
        suspect_rules,
        drops_probes: pod_cidrs().any(|pod_cidr| scene.drops_probes(pod_cidr)),
        cannot_probe: pod_cidrs().filter(|pod_cidr| scene.drops_own_probes(*pod_cidr)).map(Family::of_net).collect(),
        old_pod_mtu: widest_pod.filter(|widest| report.pod_mtu.is_some_and(|mtu| *widest > mtu)),
    }
}

fn add_detours(faults: &mut Vec<HostFault>, detours: &[Detour]) {
    // A rule that leads this host's packets elsewhere makes its pods look unrouted.
    let is_cause = |address: &IpAddr| detours.iter().any(|it| it.has_route && it.cluster_cidr.contains(address));
    faults.retain(|fault| !matches!(fault, HostFault::PodsUnrouted { addresses } if addresses.iter().all(is_cause)));
    // The faults so far make the kernel refuse a route too, whatever the rules.
    let trusts_refusals = faults.is_empty();
    faults.extend(detours.iter().filter(|it| it.has_route || trusts_refusals).cloned().map(HostFault::Misrouted));
}

fn pod_faults(pods: &Pods, report: &Report) -> Vec<HostFault> {
    let Some(attached) = &pods.attached else { return Vec::new() };
    let on_bridge = || attached.iter().filter(|pod| pod.is_on_bridge);
    let mut faults = Vec::new();

    let bridge_is_down = pods.bridge.as_ref().is_some_and(|bridge| !bridge.enabled) && on_bridge().next().is_some();
    if bridge_is_down {
        faults.push(HostFault::BridgeDown);
    }
    // A stored pod CIDR may be older than the pods.
    if !report.synced.has_own_node() {
        return faults;
    }

    let mut stranded: Vec<IpAddr> = Vec::new();
    for pod in on_bridge() {
        // A pod that has an address in the range is free to have others too.
        for cidr in report.pod_cidrs.iter().filter(|cidr| !pod.addresses.iter().any(|own| cidr.contains(own))) {
            stranded.extend(Family::of_net(*cidr).address_in(&pod.addresses));
        }
    }
    stranded.sort();
    if !stranded.is_empty() {
        faults.push(HostFault::PodsStranded { addresses: stranded, pod_cidrs: report.pod_cidrs.clone() });
    }

    let mut unrouted: Vec<IpAddr> = attached.iter().flat_map(|pod| pod.unrouted.iter().copied()).collect();
    unrouted.sort();
    if !unrouted.is_empty() && !bridge_is_down {
        faults.push(HostFault::PodsUnrouted { addresses: unrouted });
    }
    faults
}

fn bridge_filter_faults(facts: &HostFacts) -> Vec<HostFault> {
    let mut faults = Vec::new();
    for (family, filter) in &facts.bridge_filter {
        match filter {
            BridgeFilter::On => {}
            BridgeFilter::Off => faults.push(HostFault::BridgeFilterOff(*family)),
            BridgeFilter::NoModule => return vec![HostFault::BridgeFilterMissing],
        }
    }
    faults
}

struct Scene<'a> {
    config: &'a NetworkConfig,
    report: &'a Report,
    facts: &'a HostFacts,
}

impl<'a> Scene<'a> {
    /// With our CNI file. Another may have other needs.
    fn why_no_pod_starts(&self) -> Vec<HostFault> {
        let Some(plugins) = &self.facts.plugins else { return Vec::new() };
        let too_small = self.report.pod_cidrs.iter().copied().filter(|cidr| !cni::has_room_for_a_pod(*cidr));
        let mut faults: Vec<HostFault> = too_small.map(HostFault::PodCidrTooSmall).collect();

        // A runtime whose settings we do not know has shown, with its first pod, that it finds them elsewhere.
        let may_be_elsewhere = plugins.stated.is_empty() && self.facts.pods.bridge.is_some();
        let names = plugins.missing();
        if !names.is_empty() && !may_be_elsewhere {
            faults.push(HostFault::PluginsMissing { names, searched: plugins.searched() });
        }
        let too_old = plugins.too_old();
        if !too_old.is_empty() && !may_be_elsewhere {
            faults.push(HostFault::PluginsTooOld(too_old));
        }
        faults
    }

    fn forwarding_faults(&self) -> Vec<HostFault> {
        let HostFacts { not_forwarding, links_not_forwarding, .. } = self.facts;
        let mut faults = Vec::new();
        for family in self.report.pod_cidrs.iter().copied().map(Family::of_net) {
            if not_forwarding.contains(&family) {
                faults.push(HostFault::ForwardingOff(family));
            } else if family == Family::V4 && !links_not_forwarding.is_empty() {
                faults.push(HostFault::LinkForwardingOff { links: links_not_forwarding.clone() });
            }
        }
        faults
    }

    /// The links by which pod traffic comes and goes. Until there is a peer, it may be any.
    fn peer_links(&self, family: Family) -> Vec<Option<&'a str>> {
        match self.report.underlay(family) {
            Some(underlay) if self.config.routing == Routing::Off => vec![Some(&underlay.uplink)],
            Some(underlay) if !underlay.peer_links.is_empty() => {
                underlay.peer_links.keys().map(|link| Some(link.as_str())).collect()
            }
            _ => vec![None],
        }
    }

    fn traffic(&self, pod_cidr: IpNet) -> Option<PodTraffic<'a>> {
        let cluster_cidr = Family::of_net(pod_cidr).net_in(&self.config.cluster_cidrs)?;
        // Someone else's CNI file may attach pods in any way.
        let uses_bridge = self.config.cni_conf_dir.is_some() || self.facts.pods.bridge.is_some();
        Some(PodTraffic { cluster_cidr, pod_cidr, pod_link: if uses_bridge { Some(POD_BRIDGE) } else { None } })
    }

    fn dropped_pod_traffic(&self, pod_cidr: IpNet) -> Option<HostFault> {
        let family = Family::of_net(pod_cidr);
        let traffic = self.traffic(pod_cidr)?;
        let mut packets: Vec<Packet<'_>> =
            self.peer_links(family).into_iter().flat_map(|link| traffic.with_peers(link)).collect();
        for (range, link) in self.report.underlay(family).into_iter().flat_map(Underlay::peer_ranges) {
            packets.extend(traffic.with_range(range, Some(link)));
        }
        if traffic.pod_link.is_some() && self.facts.bridge_filter.get(&family) == Some(&BridgeFilter::On) {
            packets.extend(traffic.on_this_host());
        }
        let passage = self.stop(packets)?;
        if passage.table.is_locked_by_firewalld() && self.config.accept_forwarding.is_on() {
            return Some(HostFault::FirewalldLocked);
        }
        Some(HostFault::FirewallDropsPods { chain: passage.to_string(), cluster_cidr: traffic.cluster_cidr })
    }

    fn dropped_tunnel(&self, family: Family) -> Option<HostFault> {
        let underlay = self.report.underlay(family)?;
        let port = self.config.port;
        let peer = IpNet::from(underlay.tunnel_peer?);
        let packets = simulator::tunnel_packets(underlay.address, peer, &underlay.uplink, Payload::Udp(port));
        let packets = simulator::seen_in_vrf(packets, underlay.vrf.as_deref());
        let passage = self.stop(packets)?;
        if passage.table.is_locked_by_firewalld() && passage.sees_mark {
            return Some(HostFault::FirewalldLocked);
        }
        Some(HostFault::FirewallDropsTunnel { chain: passage.to_string(), family, port })
    }

    /// Where one of these packets, which `--accept-forwarding auto` is meant to let through, is sure to be dropped.
    fn stop(&self, packets: Vec<Packet<'_>>) -> Option<Passage<'a>> {
        let marks = self.facts.firewall.marks(self.config);
        dropping_chain(&self.facts.firewall, &Vec::from_iter(packets.into_iter().map(|packet| packet.marked(marks))))
    }

    fn drops_probes(&self, pod_cidr: IpNet) -> bool {
        let family = Family::of_net(pod_cidr);
        let Some(traffic) = self.traffic(pod_cidr) else { return false };
        let packets: Vec<Packet<'_>> =
            self.peer_links(family).into_iter().flat_map(|link| traffic.probe_from_peers(link)).collect();
        self.facts.ignoring_echoes.contains(&family) || dropping_chain(&self.facts.firewall, &packets).is_some()
    }

    fn drops_own_probes(&self, pod_cidr: IpNet) -> bool {
        let Some(traffic) = self.traffic(pod_cidr) else { return false };
        let links = self.peer_links(Family::of_net(pod_cidr));
        let packets: Vec<Packet<'_>> = links.into_iter().flat_map(|link| traffic.probe_to_peers(link)).collect();
        dropping_chain(&self.facts.firewall, &packets).is_some()
    }
}

/// The first chain that is sure to drop one of the packets.
fn dropping_chain<'a>(firewall: &'a Firewall, packets: &[Packet<'_>]) -> Option<Passage<'a>> {
    let mut passages = packets.iter().flat_map(|packet| firewall.passages(packet));
    passages.find(|passage| passage.is_sure_to_drop())
}

#[cfg(test)]
mod tests;
