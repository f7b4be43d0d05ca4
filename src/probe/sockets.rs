//! All that probing asks of the network. Tests put a scripted one in its place.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use futures_util::future::select_all;
use nix::sys::socket::{setsockopt, sockopt};
use rustix::net::sockopt::{Ipv4PathMtuDiscovery, Ipv6PathMtuDiscovery, set_ip_mtu_discover, set_ipv6_mtu_discover};
use socket2::{Domain, Protocol, Socket, Type};
use tokio::net::{TcpSocket, UdpSocket};
use tokio::sync::watch;
use tokio::time::{Instant, timeout, timeout_at};

use super::echo::{self, Echo, Mark};
use super::refusal;
use super::trace::{self, Loss, Watched};
use crate::base::ip::Family;
use crate::netlink::{self, Netlink, Route, RouteQuery};
use crate::stand_in::{self, Absence, Call, Presence, Profile, Progress};

/// With 5% loss each way, one echo in 10,000 goes unanswered after this many.
const ATTEMPTS: u8 = 4;
const RESEND_AFTER: Duration = Duration::from_millis(250);
/// From the first try. It outlasts the second after which ARP and TCP try again.
const TIMEOUT: Duration = Duration::from_millis(1150);
/// Packets that wait for a neighbour count against the socket's buffer.
const BUFFER_BYTES: usize = 32 << 20;
const MAX_PACKET: usize = 65_535;
/// Holds an ICMP error as far as the ports of the packet that it quotes.
const QUOTE_BYTES: usize = 256;
/// `discard`, which hardly anything serves.
const CLOSED_PORT: u16 = 9;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the agent lacks CAP_NET_RAW, which probes need; run it as root or grant it that")]
    NoCapability,
    #[error("cannot open a socket for probes: {0}")]
    Socket(io::Error),
    #[error("cannot ask the kernel for a route: {0}")]
    Netlink(#[from] netlink::Error),
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Error {
        if error.kind() == io::ErrorKind::PermissionDenied { Error::NoCapability } else { Error::Socket(error) }
    }
}

pub trait Network {
    /// Sends each echo until it is answered, a few times at most. Returns each one's round-trip time.
    async fn ping(&self, echoes: &[Echo]) -> Result<Vec<Option<Duration>>, Error>;

    /// Opens a TCP connection to a closed port, and returns how long the refusal took.
    async fn connect_tcp(&self, source: Option<IpAddr>, destination: IpAddr) -> Option<Duration>;

    /// Those of these ports to which datagrams are refused.
    async fn refused(&self, ports: &BTreeSet<SocketAddr>) -> Result<BTreeSet<SocketAddr>, Error>;

    /// How the kernel would send, or `None` if it would not.
    async fn look_up(&self, source: Option<IpAddr>, destination: IpAddr) -> Result<Option<Route>, Error>;

    fn stand_in(&self) -> Result<Profile, Absence>;

    /// Has the stand-in make each call once.
    async fn call(&self, calls: &[Call]) -> Vec<Progress>;

    /// Has the stand-in tell its callers whether Services work here.
    fn tell_of_services(&self, has_services: bool);

    /// Whether a TCP connection from this host is accepted.
    async fn accepts(&self, destination: SocketAddr) -> bool;

    /// The watched packets that end on this host while `traffic` runs.
    async fn trace(&self, watched: &Watched, traffic: impl Future<Output = ()>) -> Vec<Loss>;
}

/// Sockets are open only while a probe is under way, so that others' ICMP never wakes the agent.
pub struct Sockets {
    identifier: u16,
    stand_in: watch::Receiver<Presence>,
}

impl Sockets {
    pub fn new(stand_in: watch::Receiver<Presence>) -> Sockets {
        Sockets { identifier: fastrand::u16(..), stand_in }
    }
}

impl Network for Sockets {
    async fn ping(&self, echoes: &[Echo]) -> Result<Vec<Option<Duration>>, Error> {
        let mut exchange = Exchange::open(echoes, self.identifier)?;
        let start = Instant::now();
        for attempt in 1..=ATTEMPTS {
            if exchange.unanswered == 0 {
                break;
            }
            exchange.send_unanswered().await;
            let wait = if attempt == ATTEMPTS { TIMEOUT } else { RESEND_AFTER * attempt.into() };
            // A process that was held up must still give its last try time to come back.
            exchange.receive_until((start + wait).max(Instant::now() + RESEND_AFTER / 2)).await;
        }
        Ok(exchange.rtts)
    }

    async fn connect_tcp(&self, source: Option<IpAddr>, destination: IpAddr) -> Option<Duration> {
        let socket = bound(Family::of(destination), Type::STREAM, Protocol::TCP, source).ok()?;
        let connecting = TcpSocket::from_std_stream(socket.into()).connect((destination, CLOSED_PORT).into());
        let start = Instant::now();
        match timeout(TIMEOUT, connecting).await.ok()? {
            Err(error) if error.kind() != io::ErrorKind::ConnectionRefused => None,
            _ => Some(start.elapsed()),
        }
    }

    async fn refused(&self, ports: &BTreeSet<SocketAddr>) -> Result<BTreeSet<SocketAddr>, Error> {
        let (v4, v6) = tokio::try_join!(refused_in(Family::V4, ports), refused_in(Family::V6, ports))?;
        Ok(&v4 | &v6)
    }

    async fn look_up(&self, source: Option<IpAddr>, destination: IpAddr) -> Result<Option<Route>, Error> {
        Ok(Netlink::open()?.look_up(RouteQuery { source, ..RouteQuery::to(destination) }).await?)
    }

    fn stand_in(&self) -> Result<Profile, Absence> {
        self.stand_in.borrow().profile().cloned()
    }

    async fn call(&self, calls: &[Call]) -> Vec<Progress> {
        let presence = self.stand_in.borrow().clone();
        match presence {
            Presence::Attached(stand_in) => stand_in.call(calls).await,
            Presence::Unknown | Presence::Absent(_) => vec![Progress::default(); calls.len()],
        }
    }

    fn tell_of_services(&self, has_services: bool) {
        if let Presence::Attached(stand_in) = &*self.stand_in.borrow() {
            stand_in.has_services.set(has_services);
        }
    }

    async fn accepts(&self, destination: SocketAddr) -> bool {
        let connect = async {
            let socket = Socket::new(Domain::for_address(destination), Type::STREAM.nonblocking(), None)?;
            // A reset ends the connection, so nothing of it is left at either end.
            socket.set_linger(Some(Duration::ZERO))?;
            if destination.port() == stand_in::PORT {
                // Under `ip vrf exec` every socket starts out in that VRF, and the pods' routes are not there.
                socket.bind_device(None).ok();
                let anywhere = unspecified(Family::of(destination.ip()));
                socket.bind(&SocketAddr::new(anywhere, stand_in::any_calling_port()).into())?;
            }
            TcpSocket::from_std_stream(socket.into()).connect(destination).await
        };
        matches!(timeout(TIMEOUT, connect).await, Ok(Ok(_)))
    }

    async fn trace(&self, watched: &Watched, traffic: impl Future<Output = ()>) -> Vec<Loss> {
        let traced = trace::trace(watched, traffic).await;
        traced.inspect_err(|error| tracing::debug!("cannot trace the probes that fail: {error}")).unwrap_or_default()
    }
}

/// A host sends about one "port unreachable" a second, and pods' tunnelled packets may use it up. So every one that
/// names the port counts, whichever packet it answers.
async fn refused_in(family: Family, ports: &BTreeSet<SocketAddr>) -> io::Result<BTreeSet<SocketAddr>> {
    let mut pending: BTreeSet<SocketAddr> =
        ports.iter().copied().filter(|port| Family::of(port.ip()) == family).collect();
    let mut refused = BTreeSet::new();
    if pending.is_empty() {
        return Ok(refused);
    }
    let listener = icmp_socket(family, None)?;
    let sender = bound(family, Type::DGRAM, Protocol::UDP, None)?;
    let mut buffer = [0; QUOTE_BYTES];
    let end = Instant::now() + TIMEOUT;
    while !pending.is_empty() && Instant::now() < end {
        for port in &pending {
            // A tunnel drops a datagram as short as this.
            sender.send_to(&[0], &(*port).into()).ok();
        }
        let next_try = end.min(Instant::now() + RESEND_AFTER / 2);
        while !pending.is_empty() && Instant::now() < next_try {
            let Ok(Ok(length)) = timeout_at(next_try, listener.recv(&mut buffer)).await else { continue };
            if let Some(port) = refusal::parse(family, &buffer[..length])
                && pending.remove(&port)
            {
                refused.insert(port);
            }
        }
    }
    Ok(refused)
}

/// One call of [`Network::ping`].
struct Exchange<'a> {
    echoes: &'a [Echo],
    identifier: u16,
    token: u64,
    sockets: BTreeMap<(Family, Option<IpAddr>), UdpSocket>,
    /// For each echo, the moment of each try.
    sent_at: Vec<Vec<Instant>>,
    rtts: Vec<Option<Duration>>,
    unanswered: usize,
    buffer: Vec<u8>,
}

impl<'a> Exchange<'a> {
    fn open(echoes: &'a [Echo], identifier: u16) -> io::Result<Exchange<'a>> {
        let mut sockets = BTreeMap::new();
        for echo in echoes {
            if let std::collections::btree_map::Entry::Vacant(place) = sockets.entry((echo.family(), echo.source)) {
                place.insert(icmp_socket(echo.family(), echo.source)?);
            }
        }
        Ok(Exchange {
            echoes,
            identifier,
            token: fastrand::u64(..),
            sockets,
            sent_at: vec![Vec::new(); echoes.len()],
            rtts: vec![None; echoes.len()],
            unanswered: echoes.len(),
            buffer: Vec::with_capacity(MAX_PACKET),
        })
    }

    async fn send_unanswered(&mut self) {
        for (index, echo) in self.echoes.iter().enumerate() {
            let Some(socket) = self.sockets.get(&(echo.family(), echo.source)) else { continue };
            if self.rtts[index].is_some() {
                continue;
            }
            let mark = Mark { token: self.token, index: index as u32, attempt: self.sent_at[index].len() as u8 };
            self.sent_at[index].push(Instant::now());
            // A packet that the kernel will not send is lost like any other, and the diagnosis finds out why.
            let message = echo.request(self.identifier, mark);
            timeout(RESEND_AFTER, socket.send_to(&message, (echo.destination, 0))).await.ok();
        }
    }

    async fn receive_until(&mut self, deadline: Instant) {
        while self.unanswered > 0 && Instant::now() < deadline {
            let readable = select_all(self.sockets.values().map(|socket| Box::pin(socket.readable())));
            let timed_out = timeout_at(deadline, readable).await.is_err();
            self.read_replies();
            if timed_out {
                return;
            }
        }
    }

    /// Reads no more than could be ours, so that a flood of ICMP cannot hold the thread.
    fn read_replies(&mut self) {
        let most = self.echoes.len() * usize::from(ATTEMPTS);
        for ((family, _), socket) in &self.sockets {
            for _ in 0..most {
                self.buffer.clear();
                if socket.try_recv_buf(&mut self.buffer).is_err() {
                    break;
                }
                let Some((mark, length)) = echo::parse_reply(*family, &self.buffer) else { continue };
                let index = mark.index as usize;
                let is_whole = self.echoes.get(index).is_some_and(|echo| echo.message_length() == length);
                if mark.token == self.token
                    && is_whole
                    && self.rtts[index].is_none()
                    && let Some(sent_at) = self.sent_at[index].get(usize::from(mark.attempt))
                {
                    self.rtts[index] = Some(sent_at.elapsed());
                    self.unanswered -= 1;
                }
            }
        }
    }
}

fn unspecified(family: Family) -> IpAddr {
    match family {
        Family::V4 => Ipv4Addr::UNSPECIFIED.into(),
        Family::V6 => Ipv6Addr::UNSPECIFIED.into(),
    }
}

fn bound(family: Family, kind: Type, protocol: Protocol, source: Option<IpAddr>) -> io::Result<Socket> {
    let address = SocketAddr::new(source.unwrap_or(unspecified(family)), 0);
    let socket = Socket::new(Domain::for_address(address), kind.nonblocking(), Some(protocol))?;
    // Our probe address is local by a route, and no interface need hold it.
    match family {
        Family::V4 => socket.set_freebind_v4(true)?,
        Family::V6 => socket.set_freebind_v6(true)?,
    }
    // Under `ip vrf exec` every socket starts out in that VRF, and the pods' routes are not there.
    if source.is_some() {
        socket.bind_device(None).ok();
    }
    socket.bind(&address.into())?;
    // Without the right to enlarge them, the buffers still hold the service's few packets.
    setsockopt(&socket, sockopt::SndBufForce, &BUFFER_BYTES).ok();
    setsockopt(&socket, sockopt::RcvBufForce, &BUFFER_BYTES).ok();
    Ok(socket)
}

/// A raw socket, which tokio drives like any other that carries datagrams.
fn icmp_socket(family: Family, source: Option<IpAddr>) -> io::Result<UdpSocket> {
    let protocol = match family {
        Family::V4 => Protocol::ICMPV4,
        Family::V6 => Protocol::ICMPV6,
    };
    let socket = bound(family, Type::RAW, protocol, source)?;
    // Forbids fragmentation, and ignores what the kernel has learnt of the path, which may be out of date.
    match family {
        Family::V4 => set_ip_mtu_discover(&socket, Ipv4PathMtuDiscovery::PROBE)?,
        Family::V6 => set_ipv6_mtu_discover(&socket, Ipv6PathMtuDiscovery::PROBE)?,
    }
    UdpSocket::from_std(socket.into())
}
