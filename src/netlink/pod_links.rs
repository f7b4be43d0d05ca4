//! The writes that attach a pod, in the host's network namespace or in the pod's.

use std::net::IpAddr;
use std::os::fd::{AsRawFd, BorrowedFd};

use netlink_packet_route::address::{AddressAttribute, AddressFlags};
use netlink_packet_route::link::{InfoData, InfoKind, InfoVeth, LinkAttribute, LinkInfo, LinkMessage};
use netlink_packet_route::neighbour::{NeighbourFlags, NeighbourMessage, NeighbourState};
use nix::errno::Errno;
use nix::libc;
use rtnetlink::LinkUnspec;
use rtnetlink::packet_core::NLM_F_ACK;

use super::containers::{Containers, LINK_HEADER};
use super::encode::{self, CREATE, REPLACE, request};
use super::socket::{Error, Request, attribute};
use super::types::{Mac, Route, Write};
use crate::base::ip::Family;

const IF_OPER_UP: u8 = 6;

pub struct VethEnd<'a> {
    pub name: &'a str,
    /// udev would replace one that the kernel chose.
    pub mac: Mac,
}

impl VethEnd<'_> {
    fn message(&self, mtu: u32) -> LinkMessage {
        let mut message = LinkMessage::default();
        message.attributes = vec![
            LinkAttribute::IfName(self.name.to_owned()),
            LinkAttribute::Address(self.mac.to_vec()),
            LinkAttribute::Mtu(mtu),
            // The default is a queue for each processor, of which only one is used.
            LinkAttribute::NumTxQueues(1),
            LinkAttribute::NumRxQueues(1),
        ];
        message
    }
}

impl Containers {
    async fn send(&mut self, request: Request) -> Result<(), Error> {
        self.0.request(request, |_| {}).await
    }

    /// Both ends are made down, and `far` in `namespace` if there is one. Fails with `EEXIST` if either name is taken.
    pub async fn create_veth(
        &mut self,
        near: &VethEnd<'_>,
        far: &VethEnd<'_>,
        namespace: Option<BorrowedFd<'_>>,
        mtu: u32,
    ) -> Result<(), Error> {
        let (mut message, mut peer) = (near.message(mtu), far.message(mtu));
        peer.attributes.extend(namespace.map(|namespace| LinkAttribute::NetNsFd(namespace.as_raw_fd())));
        let info = vec![LinkInfo::Kind(InfoKind::Veth), LinkInfo::Data(InfoData::Veth(InfoVeth::Peer(peer)))];
        message.attributes.push(LinkAttribute::LinkInfo(info));
        self.send(request(libc::RTM_NEWLINK, CREATE, &message)).await
    }

    pub async fn set_up(&mut self, link: u32) -> Result<(), Error> {
        self.send(request(libc::RTM_SETLINK, NLM_F_ACK, &LinkUnspec::new_with_index(link).up().build())).await
    }

    pub async fn set_up_without_arp(&mut self, link: u32) -> Result<(), Error> {
        let message = LinkUnspec::new_with_index(link).arp(false).up().build();
        self.send(request(libc::RTM_SETLINK, NLM_F_ACK, &message)).await
    }

    /// Whether the link carries packets, which it does only a moment after both ends are up.
    pub async fn is_operational(&mut self, link: u32) -> Result<bool, Error> {
        let question = request(libc::RTM_GETLINK, NLM_F_ACK, &LinkUnspec::new_with_index(link).build());
        let state = |payload: &[u8]| attribute(payload.get(LINK_HEADER..)?, libc::IFLA_OPERSTATE)?.first().copied();
        Ok(self.0.collect(question, |message| state(message.payload)).await? == [IF_OPER_UP])
    }

    /// A link that has gone already is no error.
    pub async fn delete_link(&mut self, link: u32) -> Result<(), Error> {
        match self.send(encode::write(&Write::DeleteLink(link))).await {
            Err(error) if error.is(Errno::ENODEV) => Ok(()),
            outcome => outcome,
        }
    }

    /// With no subnet, and no duplicate address detection.
    pub async fn add_address(&mut self, link: u32, address: IpAddr) -> Result<(), Error> {
        let mut message = encode::address(link, address.into());
        if address.is_ipv6() {
            message.attributes.push(AddressAttribute::Flags(AddressFlags::Nodad | AddressFlags::Noprefixroute));
        }
        self.send(request(libc::RTM_NEWADDR, CREATE, &message)).await
    }

    /// Fails with `EEXIST` if a route has the same destination and metric.
    pub async fn add_route(&mut self, route: Route) -> Result<(), Error> {
        self.send(encode::write(&Write::AddRoute(route))).await
    }

    /// Has this host answer for `address` to its neighbours on `link`.
    pub async fn add_proxy_neighbour(&mut self, link: u32, address: IpAddr) -> Result<(), Error> {
        self.send(request(libc::RTM_NEWNEIGH, REPLACE, &proxy_neighbour(link, address))).await
    }

    /// An entry that does not exist is no error.
    pub async fn delete_proxy_neighbour(&mut self, link: u32, address: IpAddr) -> Result<(), Error> {
        match self.send(request(libc::RTM_DELNEIGH, NLM_F_ACK, &proxy_neighbour(link, address))).await {
            Err(error) if error.is(Errno::ENOENT) || error.is(Errno::ENODEV) => Ok(()),
            outcome => outcome,
        }
    }
}

fn proxy_neighbour(link: u32, address: IpAddr) -> NeighbourMessage {
    let mut message = NeighbourMessage::default();
    message.header.family = encode::kernel_family(Family::of(address));
    message.header.ifindex = link;
    message.header.state = NeighbourState::Permanent;
    message.header.flags = NeighbourFlags::Proxy;
    message.attributes.push(encode::destination(address));
    message
}
