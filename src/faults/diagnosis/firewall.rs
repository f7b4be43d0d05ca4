//! What the host's firewall does to pod traffic, to the tunnels and to probes.

use std::net::IpAddr;

use ipnet::IpNet;

use crate::base::device::{Device, POD_BRIDGE};
use crate::base::ip::Family;
use crate::cni::Pod;
use crate::config::{AcceptForwarding, Encrypt, NetworkConfig, Routing};
use crate::faults::facts::{Evidence, pod_ranges};
use crate::faults::fault::{Blocked, DroppingChain, HostFault, Topic};
use crate::faults::findings::Findings;
use crate::firewall::simulator::{
    ANY_POD_LINK, ChainResult, Hook, Packet, Payload, PodTraffic, Tool, seen_in_vrf, tunnel_packets,
};
use crate::network::Underlay;
use crate::routing::transport::vxlan;

/// Packets of one kind that must get through.
struct Flow<'a> {
    traffic: Blocked,
    packets: Vec<Packet<'a>>,
    /// A drop is a fault if such packets flow now, and a warning if they only may.
    is_in_use: bool,
}

pub fn check(evidence: Evidence<'_>, findings: &mut Findings) {
    let Evidence { config, report, facts } = evidence;
    let mut flows: Vec<Flow<'_>> = Vec::new();
    if config.hosts_pods {
        let traffic = pod_ranges(config, report).iter().flat_map(|pod_cidr| pod_traffic(evidence, *pod_cidr));
        flows.extend(traffic.flat_map(|traffic| forwarded(evidence, traffic)));
    }
    for underlay in &report.underlays {
        flows.extend(tunnelled(evidence, underlay));
    }
    for (topic, applies, what) in [
        (Topic::Firewall, config.hosts_pods, "forwarded pod traffic".to_owned()),
        (Topic::TunnelPort, vxlan::is_allowed(config), format!("the tunnel's UDP port {}", config.port)),
        (Topic::WireguardPort, !config.encrypt.is_off(), format!("WireGuard's UDP port {}", config.wireguard_port)),
    ] {
        match facts.firewall.gaps.first() {
            _ if !applies => {}
            Some(gap) => findings.unknown(topic, gap),
            None if report.underlays.is_empty() => findings.unknown(topic, "needs an address, to find the uplink"),
            None => findings.passed(topic, format!("no policy or general rule drops {what}")),
        }
    }
    for flow in &flows {
        judge(evidence, flow, findings);
    }

    for traffic in report.pod_cidrs.iter().filter_map(|pod_cidr| pod_traffic(evidence, *pod_cidr).pop()) {
        let family = Family::of_net(traffic.pod_cidr);
        let is_dropped =
            |packet: Packet<'_>| facts.firewall.chain_results(&packet).iter().any(|it| it.is_sure_to_drop());
        let links = || peer_links(evidence, family).into_iter();
        findings.drops_probes |= facts.ignoring_echoes.contains(&family)
            || links().flat_map(|link| traffic.probe_from_peers(link)).any(is_dropped);
        if links().flat_map(|link| traffic.probe_to_peers(link)).any(is_dropped) {
            findings.cannot_probe.push(family);
        }
    }
}

fn judge(Evidence { config, facts, .. }: Evidence<'_>, flow: &Flow<'_>, findings: &mut Findings) {
    let Flow { traffic, is_in_use, .. } = *flow;
    for packet in flow.packets.iter().map(|packet| packet.marked(facts.firewall.marks(config))) {
        for chain in facts.firewall.chain_results(&packet).iter().filter(|chain| chain.may_drop()) {
            if !chain.is_certain() {
                let doubt = format!("{chain} drops {traffic}, unless a rule that the agent cannot judge accepts it");
                findings.unknown(traffic.topic(), doubt);
                continue;
            }
            let fault = if chain.table.is_locked_by_firewalld() && is_ours_to_open(config, packet.hook) {
                HostFault::FirewalldLocked(traffic)
            } else {
                HostFault::FirewallDrops { traffic, chain: describe(chain) }
            };
            if !findings.all().any(|known| *known == fault) {
                let list = if is_in_use { &mut findings.faults } else { &mut findings.warnings };
                list.push(fault);
            }
        }
    }
}

fn is_ours_to_open(config: &NetworkConfig, hook: Hook) -> bool {
    match config.accept_forwarding {
        AcceptForwarding::Off => false,
        AcceptForwarding::Marked => matches!(hook, Hook::Forward | Hook::Input),
        AcceptForwarding::All => hook == Hook::Forward,
    }
}

fn describe(chain: &ChainResult<'_>) -> DroppingChain {
    DroppingChain {
        description: chain.to_string(),
        iptables: match chain.table.tool {
            Tool::Iptables(program) => Some(program.to_owned()),
            Tool::Nft => None,
        },
        nft_family: chain.table.nft_family().to_owned(),
        table: chain.table.name.clone(),
        name: chain.chain.to_owned(),
        reaches_end: chain.reaches_end,
        sees_mark: chain.sees_mark,
    }
}

/// One for each kind of link that pods have. Another program's CNI file may attach them in any way.
fn pod_traffic<'a>(Evidence { config, facts, .. }: Evidence<'a>, pod_cidr: IpNet) -> Vec<PodTraffic<'a>> {
    let Some(cluster_cidr) = Family::of_net(pod_cidr).net_in(&config.cluster_cidrs) else { return Vec::new() };
    let mut links: Vec<Option<&str>> = Vec::new();
    if config.cni_conf_dir.is_some() {
        links.push(Some(ANY_POD_LINK));
    }
    if facts.pods.iter().any(Pod::is_on_bridge) {
        links.push(Some(POD_BRIDGE));
    }
    if links.is_empty() {
        links.push(None);
    }
    links.into_iter().map(|pod_link| PodTraffic { cluster_cidr, pod_cidr, pod_link }).collect()
}

/// The links by which pod traffic comes and goes. Until there is a peer, it may be any.
fn peer_links<'a>(Evidence { config, report, .. }: Evidence<'a>, family: Family) -> Vec<Option<&'a str>> {
    match report.underlay(family) {
        Some(underlay) if config.routing == Routing::Off => vec![Some(&underlay.uplink)],
        Some(underlay) if !underlay.peer_links.is_empty() => {
            underlay.peer_links.keys().map(|link| Some(link.as_str())).collect()
        }
        _ => vec![None],
    }
}

/// Pods' packets on the links that they take now, and then on those that they may take.
fn forwarded<'a>(evidence: Evidence<'a>, traffic: PodTraffic<'a>) -> [Flow<'a>; 2] {
    let Evidence { config, report, .. } = evidence;
    let family = Family::of_net(traffic.pod_cidr);
    let mut present =
        Vec::from_iter(peer_links(evidence, family).into_iter().flat_map(|link| traffic.with_peers(link)));
    // A bridge may pass packets between its pods unseen.
    if traffic.pod_link == Some(ANY_POD_LINK) {
        present.extend(traffic.on_this_host());
    }
    let mut possible: Vec<Packet<'a>> = Vec::new();
    if let Some(underlay) = report.underlay(family) {
        present.extend(underlay.peer_ranges().flat_map(|(range, link)| traffic.with_range(range, Some(link))));
        for (link, may_be_used) in [
            (underlay.uplink.as_str(), config.encrypt != Encrypt::Require),
            (Device::Wireguard.name(), !config.encrypt.is_off()),
            (Device::Vxlan(family).name(), vxlan::is_allowed(config)),
        ] {
            if may_be_used {
                possible.extend(traffic.with_peers(Some(link)));
            }
        }
        possible.extend(traffic.leaving(&underlay.uplink, &[]).filter(|_| config.masquerade));
    }
    let traffic = Blocked::Pods(traffic.cluster_cidr);
    [
        Flow { traffic, packets: present, is_in_use: !report.pod_cidrs.is_empty() },
        Flow { traffic, packets: possible, is_in_use: false },
    ]
}

/// The tunnels' own packets, to and from a few peers.
fn tunnelled<'a>(Evidence { config, report, facts }: Evidence<'a>, underlay: &'a Underlay) -> Vec<Flow<'a>> {
    let family = Family::of(underlay.address);
    let between = |peers: &[IpAddr], payload: Payload| -> Vec<Packet<'a>> {
        let both_ways =
            peers.iter().map(|peer| tunnel_packets(underlay.address, (*peer).into(), &underlay.uplink, payload));
        both_ways.flat_map(|packets| seen_in_vrf(packets, underlay.vrf.as_deref())).collect()
    };
    let mut peers = report.surroundings.peer_addresses.clone();
    peers.retain(|peer| Family::of(*peer) == family);
    let has_peers = !peers.is_empty();
    if !has_peers {
        // A peer to come is most like this host.
        peers.push(underlay.address);
    }

    let mut flows = Vec::new();
    if vxlan::is_allowed(config) {
        let is_untracked = facts.untracked.contains(&underlay.address);
        let payload = if is_untracked { Payload::UntrackedUdp(config.port) } else { Payload::Udp(config.port) };
        let traffic = Blocked::Vxlan(family, config.port);
        flows.push(Flow { traffic, packets: between(underlay.tunnel_peer.as_slice(), payload), is_in_use: true });
        flows.push(Flow { traffic, packets: between(&peers, payload), is_in_use: false });
    }
    if !config.encrypt.is_off() {
        // A closed port still admits the replies to this host's own handshakes, so WireGuard may work all the same.
        let is_in_use = has_peers && report.surroundings.lacks_handshake;
        let packets = between(&peers, Payload::Udp(config.wireguard_port));
        flows.push(Flow { traffic: Blocked::Wireguard(family, config.wireguard_port), packets, is_in_use });
    }
    flows
}
