//! The moments at which the kernel announces changes to the agent's IPv4 routes. Polling would be too coarse.

use std::os::fd::{AsRawFd, OwnedFd};
use std::time::Instant;

use lab::Host;
use nix::libc;
use nix::sys::socket::{self, AddressFamily, MsgFlags, NetlinkAddr, SockFlag, SockProtocol, SockType, sockopt};
use nix::sys::time::TimeVal;

pub use nix::libc::{RTM_DELROUTE as DELETED, RTM_NEWROUTE as ADDED};

pub struct RouteEvents(OwnedFd);

impl RouteEvents {
    pub fn subscribe(host: &Host) -> Self {
        let open = || {
            socket::socket(AddressFamily::Netlink, SockType::Raw, SockFlag::SOCK_CLOEXEC, SockProtocol::NetlinkRoute)
        };
        let socket = host.inside(open).unwrap();
        socket::bind(socket.as_raw_fd(), &NetlinkAddr::new(0, libc::RTMGRP_IPV4_ROUTE as u32)).unwrap();
        socket::setsockopt(&socket, sockopt::ReceiveTimeout, &TimeVal::new(60, 0)).unwrap();
        Self(socket)
    }

    pub fn next(&self, kind: u16) -> Instant {
        const TYPE: usize = 4;
        const PROTOCOL: usize = 21;
        let mut message = [0; 64];
        loop {
            socket::recv(self.0.as_raw_fd(), &mut message, MsgFlags::empty()).expect("a change to a route");
            if message[TYPE..TYPE + 2] == kind.to_ne_bytes() && message[PROTOCOL] == 107 {
                return Instant::now();
            }
        }
    }
}
