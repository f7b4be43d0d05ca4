//! The packets that must get through for the pod network to work. Pure.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;

use super::packet::{Packet, Payload};
use super::rules::Hook;

/// Reserved addresses that stand for the world outside the cluster. No packet is sent to them.
const OUTSIDE_IPV4: IpAddr = IpAddr::V4(Ipv4Addr::new(203, 0, 113, 1));
const OUTSIDE_IPV6: IpAddr = IpAddr::V6(Ipv6Addr::new(0x3fff, 0, 0, 0, 0, 0, 0, 1));

/// Stands for the link of any pod that our plugin has attached.
pub const ANY_POD_LINK: &str = "kna000000000000";

/// One family's pod traffic. A link that is absent is not known.
#[derive(Clone, Copy)]
pub struct PodTraffic {
    pub cluster_cidr: IpNet,
    /// This host's.
    pub pod_cidr: IpNet,
}

impl PodTraffic {
    /// What the forward hook sees of the pods behind `pod_link`: their packets to each other, to and from the peers
    /// behind `peer_links`, and to and from the outside. The last stand for NodePorts and hostPorts too.
    pub fn forwarded<'a>(&self, pod_link: &'a str, peer_links: &[&'a str], uplink: Option<&'a str>) -> Vec<Packet<'a>> {
        let outside = if self.pod_cidr.addr().is_ipv4() { OUTSIDE_IPV4 } else { OUTSIDE_IPV6 };
        let mut ways: Vec<(IpNet, &str)> = vec![(self.pod_cidr, pod_link)];
        ways.extend(peer_links.iter().copied().chain(uplink).map(|link| (self.cluster_cidr, link)));
        ways.extend(uplink.map(|link| (outside.into(), link)));
        let mut packets = Vec::new();
        for (destination, link) in ways {
            for payload in [Payload::ANY_TCP, Payload::ANY_UDP] {
                let (source, from_link, to_link) = (self.pod_cidr, Some(pod_link), Some(link));
                let packet =
                    Packet { hook: Hook::Forward, source, destination, from_link, to_link, payload, is_marked: false };
                packets.extend([packet, packet.reversed()]);
            }
        }
        packets
    }

    /// A peer's echo request to this host's own address in its pod range, and the answer.
    pub fn probe_from_peers<'a>(&self, link: Option<&'a str>) -> [Packet<'a>; 2] {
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
    pub fn probe_to_peers<'a>(&self, link: Option<&'a str>) -> [Packet<'a>; 2] {
        let [inbound, outbound] = self.probe_from_peers(link);
        [Packet { payload: Payload::EchoRequest, ..outbound }, Packet { payload: Payload::EchoReply, ..inbound }]
    }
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
