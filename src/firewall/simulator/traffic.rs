//! The packets that must get through for the pod network to work. Pure.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;

use super::packet::{Packet, Payload};
use super::rules::Hook;

/// Reserved addresses that stand for the world outside the cluster. No packet is sent to them.
const OUTSIDE: [IpAddr; 4] = [
    IpAddr::V4(Ipv4Addr::new(203, 0, 113, 1)),
    IpAddr::V4(Ipv4Addr::new(192, 88, 99, 1)),
    IpAddr::V6(Ipv6Addr::new(0x3fff, 0, 0, 0, 0, 0, 0, 1)),
    IpAddr::V6(Ipv6Addr::new(0x64, 0xff9b, 0, 0, 0, 0, 0, 1)),
];

/// Stands for the link of any pod that our plugin has attached.
pub const ANY_POD_LINK: &str = "kna000000000000";

/// One family's pod traffic. A link that is absent is not known.
#[derive(Clone, Copy)]
pub struct PodTraffic<'a> {
    pub cluster_cidr: IpNet,
    /// This host's.
    pub pod_cidr: IpNet,
    pub pod_link: Option<&'a str>,
}

impl<'a> PodTraffic<'a> {
    /// From a pod on this host.
    pub fn outbound(&self, destination: IpNet, to_link: Option<&'a str>) -> Packet<'a> {
        let (source, from_link) = (self.pod_cidr, self.pod_link);
        Packet {
            hook: Hook::Forward,
            source,
            destination,
            from_link,
            to_link,
            payload: Payload::ANY_TCP,
            is_marked: false,
        }
    }

    /// To and from the pods of the peers behind `link`.
    pub fn with_peers(&self, link: Option<&'a str>) -> Vec<Packet<'a>> {
        self.with_range(self.cluster_cidr, link)
    }

    /// To and from the pods in `range`.
    pub fn with_range(&self, range: IpNet, link: Option<&'a str>) -> Vec<Packet<'a>> {
        let outbound = self.outbound(range, link);
        [outbound, outbound.reversed()].into_iter().flat_map(forwarded).collect()
    }

    /// From a pod to the world outside the cluster and `except`. Absent if those seem to be the whole world.
    pub fn leaving(&self, uplink: &'a str, except: &[IpNet]) -> Option<Packet<'a>> {
        let candidates = OUTSIDE.into_iter().filter(|address| address.is_ipv4() == self.pod_cidr.addr().is_ipv4());
        let mut candidates = candidates.filter(|address| !except.iter().any(|range| range.contains(address)));
        Some(self.outbound(candidates.next()?.into(), Some(uplink)))
    }

    /// Between two pods on this host.
    pub fn on_this_host(&self) -> Vec<Packet<'a>> {
        forwarded(self.outbound(self.pod_cidr, self.pod_link))
    }

    /// A peer's echo request to this host's own address in its pod range, and the answer.
    pub fn probe_from_peers(&self, link: Option<&'a str>) -> [Packet<'a>; 2] {
        let request = Packet {
            hook: Hook::Input,
            source: self.cluster_cidr,
            destination: self.pod_cidr,
            from_link: link,
            to_link: None,
            payload: Payload::EchoRequest,
            is_marked: false,
        };
        [request, Packet { hook: Hook::Output, payload: Payload::EchoReply, ..request.reversed() }]
    }

    /// This host's echo request to a peer, and the answer.
    pub fn probe_to_peers(&self, link: Option<&'a str>) -> [Packet<'a>; 2] {
        let [inbound, outbound] = self.probe_from_peers(link);
        [Packet { payload: Payload::EchoRequest, ..outbound }, Packet { payload: Payload::EchoReply, ..inbound }]
    }
}

/// The packet as TCP and as UDP, at each hook that it passes.
fn forwarded(packet: Packet<'_>) -> Vec<Packet<'_>> {
    let mut packets = Vec::new();
    for hook in [Hook::Prerouting, Hook::Forward, Hook::Postrouting] {
        for payload in [Payload::ANY_TCP, Payload::ANY_UDP] {
            packets.push(Packet { hook, payload, ..packet });
        }
    }
    packets
}

/// The tunnel's packets from peers and to them. Both go to the same port, so neither is a reply.
pub fn tunnel_packets(own: IpAddr, peers: IpNet, uplink: &str, payload: Payload) -> [Packet<'_>; 2] {
    let inbound = Packet {
        hook: Hook::Input,
        source: peers,
        destination: own.into(),
        from_link: Some(uplink),
        to_link: None,
        payload,
        is_marked: false,
    };
    [inbound, Packet { hook: Hook::Output, ..inbound.reversed() }]
}

/// The tunnel's packets as netfilter sees them. In a VRF they arrive on the VRF's device, and pass the output hook
/// once for that and once for the uplink.
pub fn seen_in_vrf<'a>([inbound, outbound]: [Packet<'a>; 2], vrf: Option<&'a str>) -> Vec<Packet<'a>> {
    match vrf {
        Some(_) => vec![Packet { from_link: vrf, ..inbound }, Packet { to_link: vrf, ..outbound }, outbound],
        None => vec![inbound, outbound],
    }
}
