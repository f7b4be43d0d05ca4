//! The kernel's notifications. Subscribe before dumping, or a change between the two is missed.

use std::io;

use nix::libc;
use nix::sys::socket::{setsockopt, sockopt};
use rtnetlink::sys::{AsyncSocket, AsyncSocketExt, SocketAddr, TokioSocket};
use socket2::SockRef;

use super::decode::decode;
use super::filter::{self, Interest};
use super::nftables::trace::{self, TraceEvent};
use super::nftables::{self, FirewallEvent};
use super::socket::{DATAGRAM, Error, messages};
use super::types::Event;

/// Room for a flush of every route of a large cluster. The kernel uses only what is queued.
const QUEUE_BYTES: usize = 8 << 20;
/// So that an endless stream of events cannot keep the other loops waiting.
const DATAGRAMS_AT_ONCE: usize = 16_384;

struct Subscription {
    socket: TokioSocket,
    buffer: Vec<u8>,
    /// The outcome of the read that ended a wait, until it is drained.
    first: Option<io::Result<SocketAddr>>,
}

impl Subscription {
    fn open(protocol: libc::c_int, groups: &[u32]) -> io::Result<Subscription> {
        let mut socket = TokioSocket::new(protocol as isize)?;
        let raw = socket.socket_mut();
        raw.bind_auto()?;
        // This needs CAP_NET_ADMIN. Without it the queue overruns sooner, which only costs a new dump.
        setsockopt(raw, sockopt::RcvBufForce, &QUEUE_BYTES).ok();
        for group in groups {
            raw.add_membership(*group)?;
        }
        Ok(Subscription { socket, buffer: Vec::with_capacity(DATAGRAM), first: None })
    }

    async fn readable(&mut self) {
        if self.first.is_none() {
            self.buffer.clear();
            self.first = Some(self.socket.recv_from(&mut self.buffer).await);
        }
    }

    /// Hands over each queued datagram, or `None` where some were lost or remain unread.
    fn drain(&mut self, mut on_datagram: impl FnMut(Option<&[u8]>)) {
        for _ in 0..DATAGRAMS_AT_ONCE {
            let sender = match self.first.take() {
                Some(outcome) => outcome,
                None => {
                    self.buffer.clear();
                    self.socket.socket_ref().recv_from(&mut self.buffer, 0).map(|(_, sender)| sender)
                }
            };
            match sender {
                Ok(sender) if sender.port_number() == 0 => on_datagram(Some(&self.buffer)),
                // Messages from other processes are ignored.
                Ok(_) => {}
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return,
                Err(_) => on_datagram(None),
            }
        }
        on_datagram(None);
    }
}

pub struct Monitor(Subscription);

impl Monitor {
    pub fn open(interest: &Interest) -> Result<Monitor, Error> {
        let groups = [
            libc::RTNLGRP_LINK,
            libc::RTNLGRP_NEIGH,
            libc::RTNLGRP_IPV4_IFADDR,
            libc::RTNLGRP_IPV6_IFADDR,
            libc::RTNLGRP_IPV4_ROUTE,
            libc::RTNLGRP_IPV6_ROUTE,
        ];
        let monitor = Monitor(Subscription::open(libc::NETLINK_ROUTE, &groups)?);
        monitor.narrow(interest)?;
        Ok(monitor)
    }

    pub fn narrow(&self, interest: &Interest) -> Result<(), Error> {
        Ok(SockRef::from(self.0.socket.socket_ref()).attach_filter(&filter::program(interest))?)
    }

    /// Returns when there may be events. Call [`Monitor::drain`] before waiting again.
    pub async fn readable(&mut self) {
        self.0.readable().await;
    }

    /// Returns after an event that `matters`.
    pub async fn wait_for(&mut self, matters: impl Fn(Event) -> bool) {
        let mut seen = false;
        while !seen {
            self.readable().await;
            self.drain(|event| seen = seen || matters(event));
        }
    }

    pub fn drain(&mut self, mut on_event: impl FnMut(Event)) {
        self.0.drain(|datagram| match datagram {
            Some(datagram) => events(datagram).for_each(&mut on_event),
            None => on_event(Event::Lost),
        });
    }
}

pub fn events(datagram: &[u8]) -> impl Iterator<Item = Event> {
    messages(datagram).filter_map(|message| match message.and_then(decode) {
        Ok(Some((verb, object))) => Some(Event::Changed(verb, object)),
        Ok(None) => None,
        Err(_) => Some(Event::Lost),
    })
}

/// Notifications of changes to nftables.
pub struct FirewallMonitor(Subscription);

impl FirewallMonitor {
    pub fn open() -> Result<FirewallMonitor, Error> {
        Ok(FirewallMonitor(Subscription::open(libc::NETLINK_NETFILTER, &[libc::NFNLGRP_NFTABLES as u32])?))
    }

    /// Returns when there may be events. Call [`FirewallMonitor::drain`] before waiting again.
    pub async fn readable(&mut self) {
        self.0.readable().await;
    }

    pub fn drain(&mut self, mut on_event: impl FnMut(FirewallEvent)) {
        self.0.drain(|datagram| match datagram {
            Some(datagram) => messages(datagram).flatten().filter_map(nftables::event).for_each(&mut on_event),
            None => on_event(FirewallEvent::Lost),
        });
    }

    /// Waits until anyone but the socket with `own_port` may have changed some of these tables, and returns their names.
    pub async fn touched<'a>(&mut self, names: &[&'a str], own_port: Option<u32>) -> Vec<&'a str> {
        let mut untouched = names.to_vec();
        while untouched.len() == names.len() {
            self.readable().await;
            self.0.drain(|datagram| {
                let Some(datagram) = datagram else { return untouched.clear() };
                let by_others = messages(datagram).flatten().filter(|message| Some(message.port) != own_port);
                for event in by_others.filter_map(nftables::event) {
                    untouched
                        .retain(|name| matches!(&event, FirewallEvent::Changed { table, .. } if table.name != *name));
                }
            });
        }
        names.iter().copied().filter(|name| !untouched.contains(name)).collect()
    }
}

/// The kernel traces packets only while there is one of these.
pub struct TraceMonitor(Subscription);

impl TraceMonitor {
    pub fn open() -> Result<TraceMonitor, Error> {
        Ok(TraceMonitor(Subscription::open(libc::NETLINK_NETFILTER, &[libc::NFNLGRP_NFTRACE as u32])?))
    }

    pub async fn readable(&mut self) {
        self.0.readable().await;
    }

    /// The events so far. `None` stands where some were lost.
    pub fn drain(&mut self, mut on_event: impl FnMut(Option<TraceEvent>)) {
        self.0.drain(|datagram| match datagram {
            Some(datagram) => trace_events(datagram).for_each(|event| on_event(Some(event))),
            None => on_event(None),
        });
    }
}

pub fn trace_events(datagram: &[u8]) -> impl Iterator<Item = TraceEvent> {
    messages(datagram).flatten().filter_map(trace::event)
}
