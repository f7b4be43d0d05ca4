//! The containers on this host, as its kernel sees them: veth pairs whose far end is in another network namespace.

use std::net::IpAddr;

use nix::errno::Errno;
use nix::libc;
use rtnetlink::packet_core::NLM_F_ACK;

use super::decode::{self, decode};
use super::encode::{self, nested};
use super::rules::{self, Rule};
use super::socket::{Error, Message, Request, Socket, number};
use super::types::{Link, Object, Route, RouteQuery};
use crate::base::ip::{self, Family};

/// The sizes of `struct ifinfomsg` and `struct rtmsg`.
pub(super) const LINK_HEADER: usize = 16;
const ROUTE_HEADER: usize = 12;
const IFA_TARGET_NETNSID: u16 = 10;

pub struct Veth {
    pub link: Link,
    /// The ID that the far end's namespace has in ours, and the far end's index there.
    namespace: u32,
    far_index: u32,
}

/// The route that the kernel would take, and the table that it found it in.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct RouteLookup {
    pub route: Route,
    pub table: u32,
}

pub struct Containers(pub(super) Socket);

impl Containers {
    pub fn open() -> Result<Containers, Error> {
        Ok(Containers(Socket::open(libc::NETLINK_ROUTE)?))
    }

    pub async fn link_named(&mut self, name: &str) -> Result<Option<Link>, Error> {
        let payload = [vec![0; LINK_HEADER], nested(&[(libc::IFLA_IFNAME, format!("{name}\0").into())])].concat();
        let request = Request { kind: libc::RTM_GETLINK, flags: NLM_F_ACK, payload };
        match self.0.collect(request, link).await {
            Err(error) if error.is(Errno::ENODEV) => Ok(None),
            outcome => Ok(outcome?.pop()),
        }
    }

    pub async fn veths(&mut self) -> Result<Vec<Veth>, Error> {
        self.0.collect(encode::dump_links(), veth).await
    }

    pub async fn has_ports(&mut self, bridge: u32) -> Result<bool, Error> {
        Ok(self.0.collect(encode::dump_links(), link).await?.iter().any(|link| link.controller == Some(bridge)))
    }

    /// The addresses of a link in our own namespace, apart from link-local ones.
    pub async fn addresses(&mut self, link: u32) -> Result<Vec<IpAddr>, Error> {
        self.addresses_in(None, link).await
    }

    /// The addresses of the far end. This needs CAP_NET_ADMIN.
    pub async fn far_addresses(&mut self, veth: &Veth) -> Result<Vec<IpAddr>, Error> {
        match self.addresses_in(Some(veth.namespace), veth.far_index).await {
            // The namespace has just gone.
            Err(error) if error.is(Errno::EINVAL) => Ok(Vec::new()),
            outcome => outcome,
        }
    }

    async fn addresses_in(&mut self, namespace: Option<u32>, link: u32) -> Result<Vec<IpAddr>, Error> {
        let mut found = Vec::new();
        for family in Family::BOTH {
            let mut request = encode::dump_addresses(family, Some(link));
            if let Some(namespace) = namespace {
                request.payload.extend(nested(&[(IFA_TARGET_NETNSID, namespace.to_ne_bytes().into())]));
            }
            let pick = |message: Message<'_>| match decode(message) {
                Ok(Some((_, Object::Address(address)))) if Family::of(address.ip()) == family => Some(address.ip()),
                _ => None,
            };
            match self.0.collect(request, pick).await {
                Err(error) if error.is(Errno::ENODEV) => {}
                outcome => found.extend(outcome?.into_iter().filter(|ip| ip::unfit_for_node(*ip).is_none())),
            }
        }
        Ok(found)
    }

    /// The link by which the kernel would send to `address`, if it would.
    pub async fn link_towards(&mut self, address: IpAddr) -> Result<Option<u32>, Error> {
        Ok(self.look_up(RouteQuery::to(address)).await?.and_then(|found| found.route.link))
    }

    /// As `ip route get`: the route and table that the kernel would use for such a packet, if any.
    pub async fn look_up(&mut self, query: RouteQuery) -> Result<Option<RouteLookup>, Error> {
        let mut found = None;
        let request = [encode::look_up(query)];
        self.0.exchange(&request, |message| found = route_lookup(message)).await?;
        Ok(found)
    }

    /// In the order in which the kernel tries them.
    pub async fn rules(&mut self, family: Family) -> Result<Vec<Rule>, Error> {
        rules::dump(&mut self.0, family, rules::decode).await
    }
}

fn route_lookup(message: Message<'_>) -> Option<RouteLookup> {
    Some(RouteLookup {
        route: decode::route(message.payload)?,
        table: number(message.payload.get(ROUTE_HEADER..)?, libc::RTA_TABLE)?,
    })
}

fn link(message: Message<'_>) -> Option<Link> {
    if let Ok(Some((_, Object::Link(link)))) = decode(message) { Some(link) } else { None }
}

fn veth(message: Message<'_>) -> Option<Veth> {
    let attributes = message.payload.get(LINK_HEADER..)?;
    let namespace = number(attributes, libc::IFLA_LINK_NETNSID)?;
    let far_index = number(attributes, libc::IFLA_LINK)?;
    let link = link(message).filter(|link| link.kind == "veth")?;
    Some(Veth { link, namespace, far_index })
}
