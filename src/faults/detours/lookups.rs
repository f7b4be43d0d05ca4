//! Chooses the packets to look up routes for, and finds the rule that explains a wrong result. Pure.

use std::collections::BTreeSet;
use std::net::IpAddr;

use ipnet::IpNet;

use super::detour::{Detour, Traffic};
use crate::base::ip::Family;
use crate::cni::{Pod, Pods};
use crate::netlink::{Action, Route, RouteLookup, RouteQuery, Rule, is_standard_table};
use crate::network::Report;

/// Each mark costs one route lookup for every packet.
const MAX_MARKS: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Packet<'a> {
    /// Absent where the kernel chooses it.
    pub source: Option<IpAddr>,
    pub destination: IpAddr,
    /// The link that it comes in by, unless it is this host's own.
    pub ingress: Option<(u32, &'a str)>,
    pub mark: Option<u32>,
    pub protocol: Option<u8>,
    pub egress: Egress,
    pub traffic: Traffic,
}

impl Packet<'_> {
    fn own(source: Option<IpAddr>, destination: IpAddr, egress: Egress, traffic: Traffic) -> Self {
        Packet { source, destination, ingress: None, mark: None, protocol: None, egress, traffic }
    }

    pub fn route_query(&self) -> RouteQuery {
        let from_link = self.ingress.map(|(index, _)| index);
        let Packet { source, destination, mark, protocol, .. } = *self;
        RouteQuery { source, destination, from_link, vrf: None, mark, protocol }
    }
}

/// The packet with each mark that a rule asks for. Whether a firewall sets that mark on it is not known.
pub fn marked<'a>(packet: Packet<'a>, rules: &[Rule]) -> Vec<Packet<'a>> {
    let marks: BTreeSet<u32> = rules.iter().filter(|rule| !rule.inverted).filter_map(|rule| rule.mark).collect();
    marks.into_iter().take(MAX_MARKS).map(|mark| Packet { mark: Some(mark), ..packet }).collect()
}

/// The packet, and the same in each protocol that it may have and that a rule asks for.
pub fn in_each_protocol<'a>(packet: Packet<'a>, rules: &[Rule]) -> Vec<Packet<'a>> {
    let (tcp, udp) = (nix::libc::IPPROTO_TCP as u8, nix::libc::IPPROTO_UDP as u8);
    let possible = if matches!(packet.traffic, Traffic::Tunnel(_)) { vec![udp] } else { vec![tcp, udp] };
    let asked_for =
        possible.into_iter().map(Some).filter(|protocol| rules.iter().any(|rule| rule.protocol == *protocol));
    [None].into_iter().chain(asked_for).map(|protocol| Packet { protocol, ..packet }).collect()
}

/// Where a packet should go.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Egress {
    Hop {
        link: u32,
        gateway: Option<IpAddr>,
    },
    /// It is for a pod that does not exist, so only the main table should have a say.
    Nowhere,
    /// Out of this link, to any router. Another link may do as well.
    Uplink(u32),
}

/// The rule that keeps a packet from its expected egress. A rule whose table gives the same route does no harm.
pub fn diverting_rule<'a>(packet: &Packet<'_>, lookup: Option<RouteLookup>, rules: &'a [Rule]) -> Option<&'a Rule> {
    let in_link = packet.ingress.map_or("lo", |(_, name)| name);
    let mut matching = rules.iter().filter(|rule| rule.matches(packet.route_query(), in_link));
    let Some(RouteLookup { route, table }) = lookup else {
        // A failed lookup does not say which table was used.
        let refusing = matching.clone().find(|rule| matches!(rule.action, Action::Reject(_)));
        return match packet.egress {
            // The main table has this route, so a reject route in some rule's table must have matched.
            Egress::Hop { .. } => refusing.or_else(|| matching.next()),
            Egress::Uplink(_) => refusing,
            Egress::Nowhere => None,
        };
    };
    let is_right = match packet.egress {
        Egress::Hop { link, gateway } => (route.link, route.gateway) == (Some(link), gateway),
        Egress::Nowhere => route.link.is_none(),
        Egress::Uplink(link) => route.link == Some(link),
    };
    if is_right || is_standard_table(table) {
        return None;
    }
    // The kernel used this table, so a rule for it is named even if we cannot tell why it matched, as with `uidrange`.
    let leads_there = |rule: &&Rule| rule.action == Action::LookUp(table);
    matching.find(leads_there).or_else(|| rules.iter().find(leads_there))
}

/// What is known of one range of the cluster.
pub struct RangeFacts<'a> {
    pub cluster_cidr: IpNet,
    pub hosts_pods: bool,
    pub report: &'a Report,
    pub pods: &'a Pods,
}

impl<'a> RangeFacts<'a> {
    pub fn packets(&self) -> Vec<Packet<'a>> {
        let family = Family::of_net(self.cluster_cidr);
        let pod_cidr = family.net_in(&self.report.pod_cidrs);
        // An address in a VRF has that VRF's table to itself.
        let underlay = self.report.underlay(family).filter(|underlay| underlay.vrf.is_none());
        let mut own_sources = vec![None];
        own_sources.extend(underlay.map(|underlay| Some(underlay.address)));

        let mut packets = Vec::new();
        for (route, link_name) in self.report.sample_routes.iter().filter(|(route, _)| self.covers(route)) {
            let (Some(link), Some(peer)) = (route.link, some_pod(route.destination)) else { continue };
            let egress = Egress::Hop { link, gateway: route.gateway };
            let traffic = Traffic::HostToPeer(route.destination);
            packets.extend(own_sources.iter().map(|source| Packet::own(*source, peer, egress, traffic)));
            if self.hosts_pods
                && let Some((pod, address)) = pod_cidr.and_then(|cidr| self.running_pod(cidr))
            {
                let traffic = Traffic::Forwarded(route.destination);
                let outbound = Packet::own(Some(address), peer, egress, traffic);
                let inbound =
                    Packet::own(Some(peer), address, Egress::Hop { link: pod.link_index, gateway: None }, traffic);
                packets.push(Packet { ingress: Some((pod.link_index, &pod.link)), ..outbound });
                packets.push(Packet { ingress: Some((link, link_name)), ..inbound });
            }
        }
        if let Some(cidr) = pod_cidr.filter(|cidr| self.cluster_cidr.contains(cidr))
            && let Some((pod, egress)) = self.own_pod(cidr)
        {
            let traffic = Traffic::HostToOwnPods(cidr);
            packets.extend(own_sources.iter().map(|source| Packet::own(*source, pod, egress, traffic)));
        }
        if let Some(underlay) = underlay
            && let Some(peer) = underlay.tunnel_peer
        {
            let egress = Egress::Uplink(underlay.uplink_index);
            packets.push(Packet::own(Some(underlay.address), peer, egress, Traffic::Tunnel(peer)));
        }
        packets
    }

    pub fn detour(&self, packet: &Packet<'_>, lookup: Option<RouteLookup>, rules: &[Rule]) -> Option<Detour> {
        let has_route = lookup.is_some();
        let may_work = has_route && matches!(packet.egress, Egress::Uplink(_));
        Some(Detour {
            rule: diverting_rule(packet, lookup, rules)?.to_string(),
            traffic: packet.traffic,
            cluster_cidr: self.cluster_cidr,
            has_route,
            is_certain: packet.mark.is_none() && !may_work,
        })
    }

    fn covers(&self, route: &Route) -> bool {
        self.cluster_cidr.contains(&route.destination)
    }

    /// A running pod, and its address.
    fn running_pod(&self, pod_cidr: IpNet) -> Option<(&'a Pod, IpAddr)> {
        let mut pods = self.pods.iter();
        pods.find_map(|pod| Some((pod, *pod.addresses.iter().find(|address| pod_cidr.contains(*address))?)))
    }

    /// The address of a running pod, or else one that a future pod may get.
    fn own_pod(&self, pod_cidr: IpNet) -> Option<(IpAddr, Egress)> {
        match self.running_pod(pod_cidr) {
            Some((pod, address)) => Some((address, Egress::Hop { link: pod.link_index, gateway: None })),
            None if self.hosts_pods && self.pods.attached.is_some() => Some((some_pod(pod_cidr)?, Egress::Nowhere)),
            None => None,
        }
    }
}

/// An address that IPAM may give out.
fn some_pod(range: IpNet) -> Option<IpAddr> {
    range.hosts().nth(2)
}
