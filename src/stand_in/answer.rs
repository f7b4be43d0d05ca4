//! What the stand-in sends in answer to a packet, whether it is the caller or the one called. Pure.

use std::net::SocketAddr;

use super::call::{PORT, is_calling_port, reset, syn};
use super::packet::{ACK, Body, Datagram, Message, MessageKind, PSH, Packet, Ports, SYN, Segment, segment_length};
use super::profile::Profile;
use crate::base::ip::Family;

/// `has_services` says whether Services were last seen to work on this Node.
pub fn answer(profile: &Profile, has_services: bool, packet: &Packet) -> Option<Packet> {
    if !profile.addresses.contains(&packet.destination) {
        return None;
    }
    let family = packet.family();
    let is_caller = profile.callers.iter().any(|range| range.contains(&packet.source));
    let is_server = |ports: Ports| profile.servers().any(|it| it == SocketAddr::new(packet.source, ports.source));
    let body = match packet.body {
        // Only this host is on the link.
        Body::Solicitation => Body::Advertisement,
        // The server never sees a whole connection, and keeps no half-open one.
        Body::Tcp(segment) if is_server(segment.ports) && segment.flags == SYN | ACK => {
            reset(segment.ports.reversed(), segment.acknowledged)
        }
        _ if !is_caller => return None,
        Body::Echo { is_reply: false, identifier, sequence: PORT } => {
            Body::Echo { is_reply: true, identifier, sequence: PORT }
        }
        Body::Tcp(segment) if is_call(segment.ports) => as_called(profile, family, segment)?,
        Body::Tcp(segment) if is_call(segment.ports.reversed()) => as_caller(profile, family, segment)?,
        Body::Udp(Datagram { ports, message: Some(message) }) if is_call(ports) => {
            let size = profile.size(family, message.size);
            let kind = if has_services { MessageKind::ReplyWithServices } else { MessageKind::Reply };
            let message_to = |ports: Ports| Body::Udp(Datagram { ports, message: Some(Message { kind, size }) });
            // A call back has the request's ports, so firewalls take it for a new connection and not for a reply.
            match message.kind {
                MessageKind::Request => message_to(ports.reversed()),
                MessageKind::CallBackByUdp => message_to(ports),
                MessageKind::CallBackByTcp => syn(ports, size),
                MessageKind::Reply | MessageKind::ReplyWithServices => return None,
            }
        }
        _ => return None,
    };
    Some(Packet { source: packet.destination, destination: packet.source, body })
}

fn is_call(ports: Ports) -> bool {
    is_calling_port(ports.source) && ports.destination == PORT
}

/// Accepts a connection, and sends back as much data as it gets.
fn as_called(profile: &Profile, family: Family, got: Segment) -> Option<Body> {
    let ports = got.ports.reversed();
    // A kernel may offer ECN in the upper flags.
    let segment = if got.flags & 0x3f == SYN {
        let acknowledged = got.sequence.wrapping_add(1);
        Segment { ports, sequence: !got.sequence, acknowledged, flags: SYN | ACK, length: 0 }
    } else if got.flags == PSH | ACK && got.length > 0 {
        let acknowledged = got.sequence.wrapping_add(got.length.into());
        let length = got.length.min(segment_length(family, profile.size(family, u16::MAX)));
        Segment { ports, sequence: got.acknowledged, acknowledged, flags: PSH | ACK, length }
    } else {
        return None;
    };
    Some(Body::Tcp(segment))
}

/// Sends one full packet over a connection that was accepted, and ends it when that has come back.
fn as_caller(profile: &Profile, family: Family, got: Segment) -> Option<Body> {
    let ports = got.ports.reversed();
    if got.flags == SYN | ACK {
        // The SYN's sequence number ends in the size.
        let size = profile.size(family, got.acknowledged.wrapping_sub(1) as u16);
        let (acknowledged, length) = (got.sequence.wrapping_add(1), segment_length(family, size));
        Some(Body::Tcp(Segment { ports, sequence: got.acknowledged, acknowledged, flags: PSH | ACK, length }))
    } else {
        (got.flags == PSH | ACK).then(|| reset(ports, got.acknowledged))
    }
}
