//! What the firewall does to pod traffic, to the tunnel, and for NAT.

use std::net::IpAddr;
use std::path::Path;

use ipnet::IpNet;

use crate::base::device::{Device, POD_BRIDGE};
use crate::base::ip::Family;
use crate::cni::bridge_filter::BridgeFilter;
use crate::config::{AcceptForwarding, Encrypt, NetworkConfig};
use crate::doctor::finding::{Finding, fail, failures, pass, skip};
use crate::doctor::pods::PodFacts;
use crate::doctor::remedy::{self, RESTART, note, quote};
use crate::firewall::peer_filter::ACCEPT_MARK;
use crate::firewall::simulator::{
    Fate, Firewall, Hook, Packet, Passage, Payload, PodTraffic, Tool, UNLOCK_FIREWALLD, mark_test, seen_in_vrf,
    tunnel_packets,
};
use crate::network::Underlay;
use crate::nftables::script::nft_keyword;
use crate::snapshot::Exit;

const PEERS_TRIED: usize = 256;
const NO_UPLINK: &str = "needs an address, to find the uplink";

pub struct Scene<'a> {
    pub firewall: &'a Firewall,
    pub config: &'a NetworkConfig,
    pub pod_cidrs: &'a [IpNet],
    pub exits: &'a [Exit],
    pub peers: Vec<IpAddr>,
    pub may_tunnel: bool,
    pub pods: Option<&'a PodFacts>,
    pub file: &'a Path,
}

/// What a remedy lets through.
#[derive(Clone, Copy)]
enum Opening {
    Range(IpNet),
    Port(u16),
}

impl<'a> Scene<'a> {
    /// Each routed family's cluster range and uplink.
    fn families(&self) -> impl Iterator<Item = (IpNet, &'a Exit)> {
        self.exits.iter().filter_map(|exit| Some((Family::of(exit.address).net_in(&self.config.cluster_cidrs)?, exit)))
    }

    fn traffic(&self, cluster_cidr: IpNet) -> PodTraffic<'a> {
        let pod_cidr = Family::of_net(cluster_cidr).net_in(self.pod_cidrs).unwrap_or(cluster_cidr);
        PodTraffic { cluster_cidr, pod_cidr, pod_link: Some(POD_BRIDGE) }
    }

    fn is_ours_to_open(&self, packet: &Packet<'_>) -> bool {
        match self.config.accept_forwarding {
            AcceptForwarding::Off => false,
            AcceptForwarding::Marked => matches!(packet.hook, Hook::Forward | Hook::Input),
            AcceptForwarding::All => packet.hook == Hook::Forward,
        }
    }

    fn judge(&self, traffic: &str, packets: Vec<(Packet<'_>, Opening)>) -> Finding {
        let mut dropped = Vec::new();
        let mut doubt = self.firewall.gaps.first().cloned();
        for (packet, opening) in &packets {
            let packet = packet.marked(self.firewall.marks(self.config));
            for passage in self.firewall.passages(&packet).iter().filter(|it| it.may_drop()) {
                if passage.is_certain() && passage.table.is_locked_by_firewalld() && self.is_ours_to_open(&packet) {
                    return fail(format!("firewalld drops {traffic}, and owns its table"), UNLOCK_FIREWALLD);
                } else if passage.is_certain() {
                    dropped.push((format!("{passage} drops {traffic}"), open(passage, opening)));
                } else {
                    doubt =
                        Some(format!("{passage} drops {traffic}, unless a rule that doctor cannot judge accepts it"));
                }
            }
        }
        if let Some(Finding::Fail { detail, remedy }) = failures(dropped) {
            return fail(detail, format!("{remedy}\n{}", note("Add the same to the rules that are loaded at boot.")));
        }
        if let Some(doubt) = doubt {
            return skip(doubt);
        }
        if packets.is_empty() {
            return skip(NO_UPLINK);
        }
        pass(format!("no policy or general rule drops {traffic}"))
    }
}

pub fn forwarded(scene: &Scene<'_>) -> Finding {
    let mut packets = Vec::new();
    for (cluster, exit) in scene.families() {
        let family = Family::of_net(cluster);
        let traffic = scene.traffic(cluster);
        let mut needed = Vec::new();
        if scene.config.encrypt != Encrypt::Require {
            needed.extend(traffic.with_peers(Some(&exit.link)));
        }
        if !scene.config.encrypt.is_off() {
            needed.extend(traffic.with_peers(Some(Device::Wireguard.name())));
        }
        if scene.may_tunnel {
            needed.extend(traffic.with_peers(Some(Device::Vxlan(family).name())));
        }
        let peers = scene.pods.iter().flat_map(|pods| &pods.underlays).flat_map(Underlay::peer_ranges);
        for (range, link) in peers.filter(|(range, _)| cluster.contains(range)) {
            needed.extend(traffic.with_range(range, Some(link)));
        }
        if scene.pods.is_some_and(|pods| pods.bridge_filter.get(&family) == Some(&BridgeFilter::On)) {
            needed.extend(traffic.on_this_host());
        }
        if scene.config.masquerade {
            needed.extend(traffic.leaving(&exit.link, &[]));
        }
        packets.extend(needed.into_iter().map(|packet| (packet, Opening::Range(cluster))));
    }
    match scene.judge("forwarded pod traffic", packets) {
        Finding::Fail { detail, remedy } if !scene.config.accept_forwarding.is_on() => fail(
            detail,
            format!(
                "{}\n{remedy}",
                note(
                    "Set acceptForwarding: auto, or true with a CNI file of your own, to have the service do this, or:"
                )
            ),
        ),
        finding => finding,
    }
}

/// To and from each peer's address.
fn port_packets<'a>(scene: &Scene<'a>, port: u16, may_be_untracked: bool) -> Vec<(Packet<'a>, Opening)> {
    let mut packets = Vec::new();
    for (_, exit) in scene.families() {
        let peers = scene.peers.iter().filter(|peer| Family::of(**peer) == Family::of(exit.address));
        let mut peers: Vec<IpAddr> = peers.take(PEERS_TRIED).copied().collect();
        if peers.is_empty() {
            // A peer to come is most like this host.
            peers.push(exit.address);
        }
        let is_untracked = may_be_untracked && scene.firewall.untracks_tunnel(Family::of(exit.address));
        let payload = if is_untracked { Payload::UntrackedUdp(port) } else { Payload::Udp(port) };
        for peer in peers {
            let both = tunnel_packets(exit.address, peer.into(), &exit.link, payload);
            packets
                .extend(seen_in_vrf(both, exit.vrf.as_deref()).into_iter().map(|packet| (packet, Opening::Port(port))));
        }
    }
    packets
}

pub fn wireguard_port(scene: &Scene<'_>) -> Finding {
    let port = scene.config.wireguard_port;
    scene.judge(&format!("WireGuard's UDP port {port}"), port_packets(scene, port, false))
}

pub fn tunnel_port(scene: &Scene<'_>) -> Finding {
    let port = scene.config.port;
    scene.judge(&format!("the tunnel's UDP port {port}"), port_packets(scene, port, true))
}

/// The rule goes in the very chain that drops, as an accept in another table would not save the packet. It goes
/// last where that will do, so that network policies and kube-proxy still have their say.
fn open(passage: &Passage<'_>, opening: &Opening) -> String {
    let table = quote(&passage.table.name);
    let chain = quote(passage.chain);
    let (flag, verb) = if passage.reaches_end { ("-A", "add") } else { ("-I", "insert") };
    let firewalld = |change| format!("firewall-cmd --permanent {change} && firewall-cmd --reload");
    let iptables = |program, test| format!("{program} -t {table} {flag} {chain} {test} -j ACCEPT");
    let nft = |test| format!("nft {verb} rule {} {table} {chain} {test} accept", passage.table.nft_family());
    match (passage.table.tool, opening) {
        (Tool::Iptables(program), _) if passage.sees_mark => {
            iptables(program, format!("-m mark --mark {}", mark_test()))
        }
        (Tool::Nft, _) if passage.sees_mark => nft(format!("meta mark and {ACCEPT_MARK:#x} == {ACCEPT_MARK:#x}")),
        (Tool::Iptables(program), Opening::Range(range)) => {
            ["-s", "-d"].map(|side| iptables(program, format!("{side} {range}"))).join("\n")
        }
        (Tool::Iptables(program), Opening::Port(port)) => iptables(program, format!("-p udp --dport {port}")),
        (Tool::Nft, Opening::Range(range)) if table == "firewalld" => {
            firewalld(format!("--zone=trusted --add-source={range}"))
        }
        (Tool::Nft, Opening::Port(port)) if table == "firewalld" => firewalld(format!("--add-port={port}/udp")),
        (Tool::Nft, Opening::Range(range)) => {
            let ip = nft_keyword(Family::of_net(*range));
            ["saddr", "daddr"].map(|side| nft(format!("{ip} {side} {range}"))).join("\n")
        }
        (Tool::Nft, Opening::Port(port)) => nft(format!("udp dport {port}")),
    }
}

pub fn nat(scene: &Scene<'_>) -> Finding {
    let masquerade = scene.config.masquerade;
    let firewall = scene.firewall;
    if masquerade && firewall.lacks_nft {
        return fail("--masquerade needs the nft program, which is not installed", remedy::install("nftables"));
    }
    let mut translators = Vec::new();
    for (cluster, exit) in scene.families().filter(|(cluster, _)| masquerade || cluster.addr().is_ipv4()) {
        let Some(leaving) = scene.traffic(cluster).leaving(&exit.link, &scene.config.masquerade_except) else {
            continue;
        };
        let packet = Packet { hook: Hook::Postrouting, ..leaving };
        let mut passages = firewall.passages(&packet);
        passages.retain(|passage| passage.fates.contains(&Fate::Translated));
        if let Some(passage) = passages.iter().find(|passage| passage.is_certain()) {
            translators.push(passage.to_string());
            continue;
        }
        if let Some(passage) = passages.first() {
            return skip(format!("{passage} may translate only some pod traffic"));
        }
        if let Some(gap) = firewall.gaps.first() {
            return skip(gap);
        }
        let lacking = format!("nothing translates traffic from {} that leaves the cluster", packet.source);
        if masquerade {
            return fail(format!("{lacking}; the service adds the rule once the Node has a pod CIDR"), RESTART);
        }
        let change = "Unless your network routes replies back to pods, set masquerade: true";
        return fail(lacking, remedy::edit(scene.file, change));
    }
    if scene.families().next().is_none() {
        return skip(NO_UPLINK);
    }
    if translators.is_empty() {
        return skip("--masquerade-except leaves nothing to translate");
    }
    translators.dedup();
    pass(format!("pod traffic that leaves the cluster is translated by {}", translators.join(" and ")))
}
