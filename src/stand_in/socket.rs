//! The packet socket at the far end of the stand-in's veth.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::io::{self, Read};
use std::os::fd::AsRawFd;
use std::time::Duration;

use nix::ifaddrs::getifaddrs;
use nix::libc;
use nix::sys::socket::{bind, setsockopt, sockopt};
use socket2::{Domain, Protocol, SockRef, Socket, Type};
use tokio::net::UdpSocket;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout};

use super::answer::answer;
use super::call::{Call, CallId, CallKind, FIRST_CALLING_PORT, Progress, any_calling_port, reset};
use super::filter::{self, SNAP_LENGTH};
use super::packet::{Body, Packet};
use super::profile::Profile;
use crate::base::ip::Family;
use crate::base::retry::RateLimiter;
use crate::cni::stand_in::FAR_END;

/// From the last answer. It outlasts the second after which a host asks for a neighbour again.
const PATIENCE: Duration = Duration::from_millis(1150);
/// Beyond the first, calls start two at a time, or a slow link would lose some in its queue. That is about 2 Mbit/s.
const PACE: Duration = Duration::from_millis(10);
const FIRST_CALLS: usize = 24;
const CALLS_AT_ONCE: usize = 2;
const MOST_PACES: usize = 150;
/// Bounds what a flood of well-formed calls can cost.
const READ_INTERVAL: Duration = Duration::from_micros(50);
const READ_BURST: u32 = 20_000;
const BUFFER_BYTES: usize = 2 << 20;

pub struct StandIn {
    pub profile: Profile,
    /// Whether Services were last seen to work on this Node, which peers are told.
    pub has_services: Cell<bool>,
    /// tokio drives it like any other socket that carries datagrams.
    socket: UdpSocket,
    next_port: Cell<u16>,
    under_way: RefCell<BTreeMap<CallId, UnderWay>>,
    has_progressed: Notify,
}

struct UnderWay {
    kind: CallKind,
    started: Instant,
    progress: Progress,
}

impl StandIn {
    pub fn open(profile: Profile) -> io::Result<StandIn> {
        let every_protocol = Protocol::from(i32::from((libc::ETH_P_ALL as u16).to_be()));
        let socket = Socket::new(Domain::PACKET, Type::RAW.nonblocking(), Some(every_protocol))?;
        socket.attach_filter(&filter::program())?;
        // No safe function makes a link's address, but this one returns it.
        let mut addresses = getifaddrs()?.filter(|it| it.interface_name == FAR_END).filter_map(|it| it.address);
        let link = addresses.find_map(|address| address.as_link_addr().copied());
        bind(socket.as_raw_fd(), &link.ok_or(io::Error::from_raw_os_error(libc::ENODEV))?)?;
        // Until then it has heard every link.
        while (&socket).read(&mut [0]).is_ok() {}
        // Without the right to enlarge it, the buffer still holds a round of calls.
        setsockopt(&socket, sockopt::RcvBufForce, &BUFFER_BYTES).ok();
        Ok(StandIn {
            profile,
            has_services: Cell::new(false),
            socket: UdpSocket::from_std(socket.into())?,
            next_port: Cell::new(any_calling_port()),
            under_way: RefCell::default(),
            has_progressed: Notify::new(),
        })
    }

    /// For the service: follows our calls, and answers packets. Returns when the link has gone or is down.
    pub async fn serve(&self) -> io::Error {
        self.read(|packet| answer(&self.profile, self.has_services.get(), packet)).await
    }

    /// For a command: only follows our calls.
    pub async fn listen(&self) -> io::Error {
        self.read(|_| None).await
    }

    async fn read(&self, answer: impl Fn(&Packet) -> Option<Packet>) -> io::Error {
        let mut limiter = RateLimiter::new(READ_INTERVAL, READ_BURST);
        let mut frame = [0; SNAP_LENGTH];
        loop {
            let length = match self.socket.recv(&mut frame).await {
                Ok(length) => length,
                Err(error) => return error,
            };
            if let Some(packet) = Packet::from_frame(&frame[..length]) {
                self.note(&packet);
                answer(&packet).into_iter().for_each(|answer| self.send(answer));
            }
            limiter.wait().await;
        }
    }

    fn note(&self, packet: &Packet) {
        if let Some(call) = self.under_way.borrow_mut().get_mut(&CallId::of(packet))
            && call.progress.note(call.kind, packet, call.started.elapsed())
        {
            self.has_progressed.notify_waiters();
        }
    }

    /// A packet that the kernel will not take is lost like any other.
    fn send(&self, packet: Packet) {
        SockRef::from(&self.socket).send(&packet.to_frame()).ok();
    }

    /// Makes each call once, and returns how far each got.
    pub async fn call(&self, calls: &[Call]) -> Vec<Progress> {
        let (first, rest) = calls.split_at(calls.len().min(FIRST_CALLS));
        let mut started: Vec<Option<(CallId, Packet)>> = first.iter().map(|call| self.start(call)).collect();
        for some in rest.chunks(CALLS_AT_ONCE.max(rest.len() / MOST_PACES)) {
            sleep(PACE).await;
            started.extend(some.iter().map(|call| self.start(call)));
        }
        let progress = |id: &CallId| self.under_way.borrow().get(id).map(|call| call.progress).unwrap_or_default();
        let mut open = Vec::from_iter(started.iter().flatten().map(|(id, _)| *id));
        while !open.is_empty() && timeout(PATIENCE, self.has_progressed.notified()).await.is_ok() {
            open.retain(|id| !progress(id).is_done);
        }
        let outcomes = started.iter().map(|call| call.map(|(id, _)| progress(&id)).unwrap_or_default()).collect();
        started.into_iter().flatten().for_each(|(id, first)| self.end(id, first));
        outcomes
    }

    fn start(&self, call: &Call) -> Option<(CallId, Packet)> {
        let family = Family::of(call.to);
        let port = self.next_port.replace(self.next_port.get().wrapping_add(1).max(FIRST_CALLING_PORT));
        let first = call.first_packet(self.profile.address(family)?, port, self.profile.size(family, call.mtu));
        let under_way = UnderWay { kind: call.kind, started: Instant::now(), progress: Progress::default() };
        self.under_way.borrow_mut().insert(call.id(port), under_way);
        self.send(first);
        Some((call.id(port), first))
    }

    /// A server may have got a SYN whose answer was lost.
    fn end(&self, id: CallId, first: Packet) {
        if let Some(UnderWay { kind: CallKind::Connect(_), progress, .. }) = self.under_way.borrow_mut().remove(&id)
            && !progress.is_done
            && let Body::Tcp(syn) = first.body
        {
            self.send(Packet { body: reset(syn.ports, syn.sequence.wrapping_add(1)), ..first });
        }
    }
}
