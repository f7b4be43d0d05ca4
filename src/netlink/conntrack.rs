//! The kernel's table of tracked connections.

use std::net::{IpAddr, SocketAddr};

use nix::errno::Errno;
use nix::libc::{self, NFNL_SUBSYS_CTNETLINK};
use rtnetlink::packet_core::{NLM_F_ACK, NLM_F_DUMP, parse_ip};

use super::encode::netfilter;
use super::socket::{Error, Request, Socket, attribute};

/// `struct nfgenmsg`, which begins with the family.
const HEADER: usize = 4;
// From linux/netfilter/nfnetlink_conntrack.h and nf_conntrack_common.h.
const IPCTNL_MSG_CT_GET: libc::c_int = 1;
const IPCTNL_MSG_CT_DELETE: libc::c_int = 2;
const CTA_TUPLE_ORIG: u16 = 1;
const CTA_TUPLE_REPLY: u16 = 2;
const CTA_STATUS: u16 = 3;
const CTA_ID: u16 = 12;
const CTA_ZONE: u16 = 18;
const CTA_TUPLE_IP: u16 = 1;
const CTA_TUPLE_PROTO: u16 = 2;
const CTA_IP_V4_SRC: u16 = 1;
const CTA_IP_V4_DST: u16 = 2;
const CTA_IP_V6_SRC: u16 = 3;
const CTA_IP_V6_DST: u16 = 4;
const CTA_PROTO_NUM: u16 = 1;
const CTA_PROTO_DST_PORT: u16 = 3;
const IPS_SRC_NAT: u32 = 1 << 4;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Flow {
    pub source: IpAddr,
    /// After any translation, as of a Service's address.
    pub destination: IpAddr,
    /// The address and port that the source sent to. The port is 0 in a protocol that has none.
    pub called: SocketAddr,
    pub protocol: u8,
    pub has_source_nat: bool,
}

impl Flow {
    pub fn is_tcp(&self) -> bool {
        self.protocol == libc::IPPROTO_TCP as u8
    }
}

fn address_in(tuple: &[u8], v4: u16, v6: u16) -> Option<IpAddr> {
    let addresses = attribute(tuple, CTA_TUPLE_IP)?;
    parse_ip(attribute(addresses, v4).or(attribute(addresses, v6))?).ok()
}

fn flow(payload: &[u8]) -> Option<Flow> {
    let entry = payload.get(HEADER..)?;
    let original = attribute(entry, CTA_TUPLE_ORIG)?;
    let transport = attribute(original, CTA_TUPLE_PROTO)?;
    let port = attribute(transport, CTA_PROTO_DST_PORT).and_then(<[u8]>::first_chunk).map(|it| u16::from_be_bytes(*it));
    let status = u32::from_be_bytes(attribute(entry, CTA_STATUS)?.try_into().ok()?);
    Some(Flow {
        source: address_in(original, CTA_IP_V4_SRC, CTA_IP_V6_SRC)?,
        destination: address_in(attribute(entry, CTA_TUPLE_REPLY)?, CTA_IP_V4_SRC, CTA_IP_V6_SRC)?,
        called: SocketAddr::new(address_in(original, CTA_IP_V4_DST, CTA_IP_V6_DST)?, port.unwrap_or(0)),
        protocol: *attribute(transport, CTA_PROTO_NUM)?.first()?,
        has_source_nat: status & IPS_SRC_NAT != 0,
    })
}

/// Without its tuple, a deletion would empty the whole table. The ID protects a newer entry with the same tuple.
fn deletion(payload: &[u8]) -> Option<Request> {
    let entry = payload.get(HEADER..)?;
    let mut identity = vec![(CTA_TUPLE_ORIG | libc::NLA_F_NESTED as u16, attribute(entry, CTA_TUPLE_ORIG)?.to_vec())];
    for kind in [CTA_ID, CTA_ZONE] {
        identity.extend(attribute(entry, kind).map(|value| (kind, value.to_vec())));
    }
    Some(netfilter(NFNL_SUBSYS_CTNETLINK, IPCTNL_MSG_CT_DELETE, NLM_F_ACK, (*payload.first()?).into(), &identity))
}

/// Deletes the entries of these flows, so that their next packet passes NAT as a new connection. Says how many there
/// were.
pub async fn forget_flows(is_chosen: impl Fn(Flow) -> bool) -> Result<usize, Error> {
    let mut socket = Socket::open(libc::NETLINK_NETFILTER)?;
    let dump = netfilter(NFNL_SUBSYS_CTNETLINK, IPCTNL_MSG_CT_GET, NLM_F_DUMP, libc::AF_UNSPEC, &[]);
    let pick = |payload: &[u8]| flow(payload).filter(|flow| is_chosen(*flow)).and_then(|_| deletion(payload));
    let deletions = socket.collect(dump, |message| pick(message.payload)).await?;
    let count = deletions.len();
    for deletion in deletions {
        match socket.request(deletion, |_| {}).await {
            Err(error) if !error.is(Errno::ENOENT) => return Err(error),
            _ => {}
        }
    }
    Ok(count)
}
