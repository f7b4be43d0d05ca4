//! A call: its first packet, and how far the packets that come back show it to have got.

use std::net::IpAddr;
use std::time::Duration;

use super::packet::{ACK, Body, Datagram, Message, MessageKind, PSH, Packet, Ports, RST, SYN, Segment};

/// Where stand-ins answer, in TCP and UDP.
pub const PORT: u16 = 10_107;
/// Calls come from here up. By default Linux gives these ports to no client, so the socket's filter can tell calls from the rest.
pub const FIRST_CALLING_PORT: u16 = 0xf000;

pub fn is_calling_port(port: u16) -> bool {
    port >= FIRST_CALLING_PORT
}

pub fn any_calling_port() -> u16 {
    fastrand::u16(FIRST_CALLING_PORT..)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum CallKind {
    /// A connection to a stand-in, with one full packet each way.
    Tcp,
    /// One full datagram each way.
    Udp,
    /// Asks a stand-in to open a connection to ours, and to send a full packet over it.
    TcpBack,
    /// Asks it for a full datagram that is no reply.
    UdpBack,
    Echo,
    /// A SYN to a host, which is done when it is accepted or refused.
    Knock,
    /// A SYN to this port of a server, which is done when it is accepted.
    Connect(u16),
    /// Asks for the gateway's MAC.
    Solicit,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Call {
    pub kind: CallKind,
    pub to: IpAddr,
    /// The largest packet that the other end takes.
    pub mtu: u16,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Progress {
    /// Until the first answer.
    pub rtt: Option<Duration>,
    pub is_done: bool,
    /// Whether the other end has said that Services work on its Node.
    pub has_services: bool,
}

/// Tells the calls that are under way apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct CallId {
    pub to: IpAddr,
    /// Absent for a solicitation.
    pub port: Option<u16>,
}

impl CallId {
    /// For a packet that has come to the stand-in.
    pub fn of(packet: &Packet) -> CallId {
        let port = match (packet.body, packet.ports()) {
            (Body::Echo { identifier, .. }, _) => Some(identifier),
            (_, Some(Ports { source, destination: PORT })) => Some(source),
            (_, ports) => ports.map(|ports| ports.destination),
        };
        CallId { to: packet.source, port }
    }
}

/// The sequence number ends in `size`, so that the answer tells how large the next packet is to be.
pub fn syn(ports: Ports, size: u16) -> Body {
    let sequence = u32::from(fastrand::u16(..)) << 16 | u32::from(size);
    Body::Tcp(Segment { ports, sequence, acknowledged: 0, flags: SYN, length: 0 })
}

pub fn reset(ports: Ports, sequence: u32) -> Body {
    Body::Tcp(Segment { ports, sequence, acknowledged: 0, flags: RST, length: 0 })
}

impl Call {
    /// For a call in which no packet is of full size.
    pub fn small(kind: CallKind, to: IpAddr) -> Call {
        Call { kind, to, mtu: 0 }
    }

    pub fn id(&self, port: u16) -> CallId {
        CallId { to: self.to, port: (self.kind != CallKind::Solicit).then_some(port) }
    }

    /// `port` must be a new one each time, as firewalls judge only a connection's first packet.
    pub fn first_packet(&self, source: IpAddr, port: u16, size: u16) -> Packet {
        let ports = Ports { source: port, destination: PORT };
        let message = |kind: MessageKind| Body::Udp(Datagram { ports, message: Some(Message { kind, size }) });
        let body = match self.kind {
            CallKind::Tcp | CallKind::Knock => syn(ports, size),
            CallKind::Connect(destination) => syn(Ports { destination, ..ports }, size),
            CallKind::Udp => message(MessageKind::Request),
            CallKind::TcpBack => message(MessageKind::CallBackByTcp),
            CallKind::UdpBack => message(MessageKind::CallBackByUdp),
            CallKind::Echo => Body::Echo { is_reply: false, identifier: port, sequence: PORT },
            CallKind::Solicit => Body::Solicitation,
        };
        Packet { source, destination: self.to, body }
    }
}

impl Progress {
    /// Takes in a packet that has the call's ID, and says whether it was a step of the call.
    pub fn note(&mut self, kind: CallKind, packet: &Packet, elapsed: Duration) -> bool {
        const ACCEPTED: u8 = SYN | ACK;
        const DATA: u8 = PSH | ACK;
        let is_new_connection = packet.ports().is_some_and(|ports| ports.destination == PORT);
        let is_last_step = match (kind, is_new_connection, packet.body) {
            (CallKind::Tcp, false, Body::Tcp(Segment { flags: ACCEPTED, .. }))
            | (CallKind::TcpBack, true, Body::Tcp(Segment { flags: SYN, .. })) => false,
            (CallKind::Tcp, false, Body::Tcp(Segment { flags: DATA, .. }))
            | (CallKind::TcpBack, true, Body::Tcp(Segment { flags: DATA, .. }))
            | (CallKind::Connect(_), false, Body::Tcp(Segment { flags: ACCEPTED, .. }))
            | (CallKind::Knock, false, Body::Tcp(_))
            | (CallKind::Echo, _, Body::Echo { is_reply: true, .. })
            | (CallKind::Solicit, _, Body::Advertisement) => true,
            (CallKind::Udp, false, Body::Udp(Datagram { message: Some(message), .. }))
            | (CallKind::UdpBack, true, Body::Udp(Datagram { message: Some(message), .. })) => {
                self.has_services = message.kind == MessageKind::ReplyWithServices;
                true
            }
            _ => return false,
        };
        self.rtt.get_or_insert(elapsed);
        self.is_done |= is_last_step;
        true
    }
}
