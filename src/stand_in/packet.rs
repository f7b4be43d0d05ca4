//! The packets that the stand-in knows, from and to bytes. Pure.
//!
//! Only headers are read. Checksums are not checked, as the kernel leaves them unfinished on a veth.

use std::net::{IpAddr, Ipv6Addr};

use bytes::Buf;

use crate::base::ip::{Family, checksum};
use crate::cni::stand_in::{GATEWAY_MAC, POD_MAC};

pub const ETHERNET_HEADER: usize = 14;
pub const IPV4: u16 = 0x0800;
pub const ARP: u16 = 0x0806;
pub const IPV6: u16 = 0x86dd;
pub const ICMP: u8 = 1;
pub const TCP: u8 = 6;
pub const UDP: u8 = 17;
pub const ICMPV6: u8 = 58;
pub const NEIGHBOUR_SOLICITATION: u8 = 135;
pub const NEIGHBOUR_ADVERTISEMENT: u8 = 136;

pub const SYN: u8 = 0x02;
pub const RST: u8 = 0x04;
pub const PSH: u8 = 0x08;
pub const ACK: u8 = 0x10;

/// For Ethernet and IPv4.
const ARP_START: [u8; 7] = [0, 1, 8, 0, 6, 4, 0];
/// Neighbour discovery has it, which shows that no router has forwarded the packet.
const LINK_LOCAL_HOP_LIMIT: u8 = 255;
const TCP_HEADER: u16 = 20;
/// Begins the payload of our datagrams.
pub const MAGIC: [u8; 4] = *b"kna1";

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Packet {
    pub source: IpAddr,
    pub destination: IpAddr,
    pub body: Body,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Body {
    /// Asks for the destination's MAC, by ARP or neighbour discovery.
    Solicitation,
    /// Gives the source's.
    Advertisement,
    Echo {
        is_reply: bool,
        identifier: u16,
        sequence: u16,
    },
    Tcp(Segment),
    Udp(Datagram),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Ports {
    pub source: u16,
    pub destination: u16,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Segment {
    pub ports: Ports,
    pub sequence: u32,
    pub acknowledged: u32,
    pub flags: u8,
    /// Of the data, which is all zeros.
    pub length: u16,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Datagram {
    pub ports: Ports,
    /// Absent if no stand-in has sent it.
    pub message: Option<Message>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Message {
    pub kind: MessageKind,
    /// Of a whole IP packet: this one, or the one that it asks for.
    pub size: u16,
}

/// Peers of other releases read these numbers. A stand-in ignores one that it does not know.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum MessageKind {
    Request = 1,
    Reply = 2,
    /// A reply from a Node on which Services work.
    ReplyWithServices = 3,
    CallBackByTcp = 4,
    CallBackByUdp = 5,
}

impl Ports {
    pub fn reversed(self) -> Ports {
        Ports { source: self.destination, destination: self.source }
    }
}

fn ip_header(family: Family) -> u16 {
    match family {
        Family::V4 => 20,
        Family::V6 => 40,
    }
}

/// How much data a TCP packet of this size holds.
pub fn segment_length(family: Family, size: u16) -> u16 {
    size.saturating_sub(ip_header(family) + TCP_HEADER)
}

impl Packet {
    pub fn family(&self) -> Family {
        Family::of(self.destination)
    }

    pub fn ports(&self) -> Option<Ports> {
        match self.body {
            Body::Tcp(Segment { ports, .. }) | Body::Udp(Datagram { ports, .. }) => Some(ports),
            Body::Solicitation | Body::Advertisement | Body::Echo { .. } => None,
        }
    }

    /// `frame` may be cut off after the headers.
    pub fn from_frame(frame: &[u8]) -> Option<Packet> {
        Packet::from_network_layer(frame.get(ETHERNET_HEADER..)?)
    }

    pub fn from_network_layer(bytes: &[u8]) -> Option<Packet> {
        let length_at = |offset: usize| bytes.get(offset..)?.try_get_u16().ok();
        match bytes.first()? >> 4 {
            4 => {
                let header = u16::from(bytes[0] & 0x0f) * 4;
                let (source, destination) = (address_at::<4>(bytes, 12)?, address_at::<4>(bytes, 16)?);
                let length = length_at(2)?.checked_sub(header)?;
                let body = read_body(bytes[9], bytes.get(header.into()..)?, length)?;
                Some(Packet { source, destination, body })
            }
            6 => {
                let (source, destination) = (address_at::<16>(bytes, 8)?, address_at::<16>(bytes, 24)?);
                let (payload, is_from_link) = (&bytes[40..], bytes[7] == LINK_LOCAL_HOP_LIMIT);
                Some(match (bytes[6], *payload.first()?) {
                    // nftables' trace cuts the target off.
                    (ICMPV6, NEIGHBOUR_SOLICITATION) if is_from_link => {
                        let destination = address_at::<16>(payload, 8).unwrap_or(destination);
                        Packet { source, destination, body: Body::Solicitation }
                    }
                    (ICMPV6, NEIGHBOUR_ADVERTISEMENT) if is_from_link => {
                        let source = address_at::<16>(payload, 8).unwrap_or(source);
                        Packet { source, destination, body: Body::Advertisement }
                    }
                    (protocol, _) => Packet { source, destination, body: read_body(protocol, payload, length_at(4)?)? },
                })
            }
            _ => {
                let body = match bytes.strip_prefix(&ARP_START)?.first()? {
                    1 => Body::Solicitation,
                    2 => Body::Advertisement,
                    _ => return None,
                };
                Some(Packet { source: address_at::<4>(bytes, 14)?, destination: address_at::<4>(bytes, 24)?, body })
            }
        }
    }

    /// From the stand-in to its host.
    pub fn to_frame(self) -> Vec<u8> {
        let (source, destination) = (octets(self.source), octets(self.destination));
        let (kind, packet) = match (self.family(), self.body) {
            (Family::V4, Body::Solicitation) => {
                (ARP, [&ARP_START[..], &[1], &POD_MAC, &source, &[0; 6], &destination].concat())
            }
            (Family::V4, Body::Advertisement) => {
                (ARP, [&ARP_START[..], &[2], &POD_MAC, &source, &GATEWAY_MAC, &destination].concat())
            }
            (Family::V4, _) => (IPV4, self.to_ip_packet()),
            (Family::V6, _) => (IPV6, self.to_ip_packet()),
        };
        [&GATEWAY_MAC[..], &POD_MAC, &kind.to_be_bytes(), &packet].concat()
    }

    fn to_ip_packet(self) -> Vec<u8> {
        let (protocol, mut payload) = self.payload();
        let (destination, hop_limit) = match (self.body, self.destination) {
            (Body::Solicitation, IpAddr::V6(target)) => (solicited_node(target).into(), LINK_LOCAL_HOP_LIMIT),
            (Body::Advertisement, destination) => (destination, LINK_LOCAL_HOP_LIMIT),
            (_, destination) => (destination, 64),
        };
        let ends = [octets(self.source), octets(destination)].concat();
        let length = payload.len() as u16;

        let pseudo_header =
            if protocol == ICMP { Vec::new() } else { [&ends[..], &[0, protocol], &length.to_be_bytes()].concat() };
        let (offset, sum) = match (protocol, checksum(&[&pseudo_header[..], &payload].concat())) {
            (TCP, sum) => (16, sum),
            // In UDP, zero means that there is none.
            (UDP, 0) => (6, 0xffff),
            (UDP, sum) => (6, sum),
            (_, sum) => (2, sum),
        };
        payload[offset..offset + 2].copy_from_slice(&sum.to_be_bytes());

        if self.family() == Family::V6 {
            return [&[0x60, 0, 0, 0][..], &length.to_be_bytes(), &[protocol, hop_limit], &ends, &payload].concat();
        }
        let total = length.saturating_add(ip_header(Family::V4)).to_be_bytes();
        let dont_fragment = [0, 0, 0x40, 0];
        let mut header = [&[0x45, 0][..], &total, &dont_fragment, &[hop_limit, protocol, 0, 0], &ends].concat();
        let sum = checksum(&header);
        header[10..12].copy_from_slice(&sum.to_be_bytes());
        [header, payload].concat()
    }

    /// The protocol, and its bytes with no checksum.
    fn payload(&self) -> (u8, Vec<u8>) {
        let ports = |ports: Ports| [ports.source.to_be_bytes(), ports.destination.to_be_bytes()].concat();
        match self.body {
            Body::Solicitation => {
                let start = [NEIGHBOUR_SOLICITATION, 0, 0, 0, 0, 0, 0, 0];
                (ICMPV6, [&start[..], &octets(self.destination), &[1, 1], &POD_MAC].concat())
            }
            Body::Advertisement => {
                let solicited_and_overriding = [NEIGHBOUR_ADVERTISEMENT, 0, 0, 0, 0x60, 0, 0, 0];
                (ICMPV6, [&solicited_and_overriding[..], &octets(self.source), &[2, 1], &POD_MAC].concat())
            }
            Body::Echo { is_reply, identifier, sequence } => {
                let (protocol, kind) = match (self.family(), is_reply) {
                    (Family::V4, false) => (ICMP, 8),
                    (Family::V4, true) => (ICMP, 0),
                    (Family::V6, false) => (ICMPV6, 128),
                    (Family::V6, true) => (ICMPV6, 129),
                };
                (protocol, [[kind, 0], [0, 0], identifier.to_be_bytes(), sequence.to_be_bytes()].concat())
            }
            Body::Tcp(segment) => {
                // Some firewalls drop a SYN that names no maximum segment size. This one is 1220.
                let options: &[u8] = if segment.flags & SYN == 0 { &[] } else { &[2, 4, 0x04, 0xc4] };
                let header_words = (TCP_HEADER as u8 + options.len() as u8) / 4;
                let numbers = [segment.sequence.to_be_bytes(), segment.acknowledged.to_be_bytes()].concat();
                let rest = [header_words << 4, segment.flags, 0xff, 0xff, 0, 0, 0, 0];
                let data = vec![0; segment.length.into()];
                (TCP, [&ports(segment.ports)[..], &numbers, &rest, options, &data].concat())
            }
            Body::Udp(datagram) => {
                let mut bytes = [ports(datagram.ports), vec![0; 4]].concat();
                if let Some(Message { kind, size }) = datagram.message {
                    bytes.extend([&MAGIC[..], &[kind as u8], &size.to_be_bytes()].concat());
                    if !matches!(kind, MessageKind::CallBackByTcp | MessageKind::CallBackByUdp) {
                        bytes.resize(bytes.len().max(size.saturating_sub(ip_header(self.family())).into()), 0);
                    }
                }
                let length = (bytes.len() as u16).to_be_bytes();
                bytes[4..6].copy_from_slice(&length);
                (UDP, bytes)
            }
        }
    }
}

/// `length` is the whole payload's, as the IP header gives it.
fn read_body(protocol: u8, mut bytes: &[u8], length: u16) -> Option<Body> {
    let [first, second] = [bytes.try_get_u16().ok()?, bytes.try_get_u16().ok()?];
    let ports = Ports { source: first, destination: second };
    match protocol {
        TCP => {
            let [sequence, acknowledged] = [bytes.try_get_u32().ok()?, bytes.try_get_u32().ok()?];
            let [header_words, flags] = *bytes.first_chunk()?;
            let length = length.checked_sub(u16::from(header_words >> 4) * 4)?;
            Some(Body::Tcp(Segment { ports, sequence, acknowledged, flags, length }))
        }
        UDP => Some(Body::Udp(Datagram { ports, message: bytes.get(4..).and_then(read_message) })),
        _ => {
            let is_reply = match (protocol, first.to_be_bytes()) {
                (ICMP, [8, 0]) | (ICMPV6, [128, 0]) => false,
                (ICMP, [0, 0]) | (ICMPV6, [129, 0]) => true,
                _ => return None,
            };
            Some(Body::Echo { is_reply, identifier: bytes.try_get_u16().ok()?, sequence: bytes.try_get_u16().ok()? })
        }
    }
}

fn read_message(bytes: &[u8]) -> Option<Message> {
    use MessageKind::*;
    let [number, high, low] = *bytes.strip_prefix(&MAGIC)?.first_chunk()?;
    let kinds = [Request, Reply, ReplyWithServices, CallBackByTcp, CallBackByUdp];
    Some(Message { kind: kinds.into_iter().find(|kind| *kind as u8 == number)?, size: u16::from_be_bytes([high, low]) })
}

fn address_at<const N: usize>(bytes: &[u8], offset: usize) -> Option<IpAddr>
where
    IpAddr: From<[u8; N]>,
{
    Some(IpAddr::from(*bytes.get(offset..)?.first_chunk::<N>()?))
}

fn octets(address: IpAddr) -> Vec<u8> {
    match address {
        IpAddr::V4(v4) => v4.octets().into(),
        IpAddr::V6(v6) => v6.octets().into(),
    }
}

/// The multicast address at which the owner of `target` hears solicitations.
fn solicited_node(target: Ipv6Addr) -> Ipv6Addr {
    Ipv6Addr::from_bits(0xff02_0000_0000_0000_0000_0001_ff00_0000 | target.to_bits() & 0xff_ffff)
}
