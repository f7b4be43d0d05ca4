//! Which nftables tables exist, and which one an event is about. Writing rules is left to the `nft` program.

mod sets;
mod shield;
pub mod trace;

use std::collections::BTreeSet;

use nix::errno::Errno;
use nix::libc;
use rtnetlink::packet_core::NLM_F_DUMP;
pub use sets::ElementChange;
pub use shield::TableCopy;

use super::encode::netfilter;
use super::socket::{Error, Message, Request, Socket, attribute, text};
use crate::base::ip::Family;

/// `struct nfgenmsg`, which begins with the table's family.
const HEADER: usize = 4;
/// Every message about a table or a part of one names the table in this attribute.
const NFTA_TABLE: u16 = 1;
const NFTA_TABLE_FLAGS: u16 = 2;
const NFT_TABLE_F_OWNER: u32 = 2;
const NFTA_RULE_CHAIN: u16 = 2;
const NFTA_RULE_HANDLE: u16 = 3;
const NFTA_CHAIN_NAME: u16 = 3;

/// A table that sees routed packets.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct TableId {
    /// Absent for `inet`, which sees both.
    pub family: Option<Family>,
    pub name: String,
}

#[derive(Debug, PartialEq)]
pub enum FirewallEvent {
    /// `chain` is absent if the change is to the table itself, or to one of its sets.
    Changed { table: TableId, chain: Option<String> },
    /// Something changed and we cannot tell what.
    Lost,
}

pub fn event(message: Message<'_>) -> Option<FirewallEvent> {
    let name_in = |kind| attribute(message.payload.get(HEADER..)?, kind).map(text);
    let chain = match i32::from(message.kind & 0xff) {
        libc::NFT_MSG_NEWGEN => return None,
        libc::NFT_MSG_NEWCHAIN | libc::NFT_MSG_DELCHAIN => name_in(NFTA_CHAIN_NAME),
        libc::NFT_MSG_NEWRULE | libc::NFT_MSG_DELRULE => name_in(NFTA_RULE_CHAIN),
        _ => None,
    };
    Some(FirewallEvent::Changed { table: table(message.payload)?, chain })
}

fn table(payload: &[u8]) -> Option<TableId> {
    let family = match i32::from(*payload.first()?) {
        libc::NFPROTO_INET => None,
        libc::NFPROTO_IPV4 => Some(Family::V4),
        libc::NFPROTO_IPV6 => Some(Family::V6),
        _ => return None,
    };
    Some(TableId { family, name: text(attribute(payload.get(HEADER..)?, NFTA_TABLE)?) })
}

fn c_string(name: &str) -> Vec<u8> {
    format!("{name}\0").into()
}

fn dump(kind: libc::c_int, family: libc::c_int, attributes: &[(u16, Vec<u8>)]) -> Request {
    request(kind, NLM_F_DUMP, family, attributes)
}

fn deletion(family: libc::c_int, table: &str) -> Request {
    request(libc::NFT_MSG_DELTABLE, 0, family, &[(NFTA_TABLE, c_string(table))])
}

fn request(kind: libc::c_int, flags: u16, family: libc::c_int, attributes: &[(u16, Vec<u8>)]) -> Request {
    netfilter(libc::NFNL_SUBSYS_NFTABLES, kind, flags, family, attributes)
}

pub struct Nftables(Socket);

impl Nftables {
    pub fn open() -> Result<Nftables, Error> {
        Ok(Nftables(Socket::open(libc::NETLINK_NETFILTER)?))
    }

    /// The netlink port, which events caused by this socket's writes carry.
    pub fn port(&self) -> u32 {
        self.0.port
    }

    /// The kernel makes all of the writes or none.
    fn transact(&mut self, mut writes: Vec<Request>) -> Result<(), Error> {
        let [high, low] = (libc::NFNL_SUBSYS_NFTABLES as u16).to_be_bytes();
        let bracket = |kind: libc::c_int| Request { kind: kind as u16, flags: 0, payload: vec![0, 0, high, low] };
        writes.insert(0, bracket(libc::NFNL_MSG_BATCH_BEGIN));
        writes.push(bracket(libc::NFNL_MSG_BATCH_END));
        self.0.submit(&writes)
    }

    pub async fn tables(&mut self) -> Result<Vec<TableId>, Error> {
        let request = dump(libc::NFT_MSG_GETTABLE, libc::NFPROTO_UNSPEC, &[]);
        self.0.collect(request, |message| table(message.payload)).await
    }

    /// Deletes the table of this name in each family that has one. It needs no list of the tables, which can repeat or
    /// leave out one while another program changes them.
    pub fn delete_everywhere(&mut self, name: &str) -> Result<(), Error> {
        use libc::{NFPROTO_ARP, NFPROTO_BRIDGE, NFPROTO_INET, NFPROTO_IPV4, NFPROTO_IPV6, NFPROTO_NETDEV};
        for family in [NFPROTO_INET, NFPROTO_IPV4, NFPROTO_IPV6, NFPROTO_NETDEV, NFPROTO_ARP, NFPROTO_BRIDGE] {
            match self.transact(vec![deletion(family, name)]) {
                Err(error) if !error.is(Errno::ENOENT) => return Err(error),
                _ => {}
            }
        }
        Ok(())
    }

    /// Deletes the tables of every family whose names begin so, and says whether there were any.
    pub async fn delete_tables(&mut self, prefix: &str) -> Result<bool, Error> {
        let mut names = BTreeSet::from_iter(self.tables().await?.into_iter().map(|table| table.name));
        names.retain(|name| name.starts_with(prefix));
        for name in &names {
            self.delete_everywhere(name)?;
        }
        Ok(!names.is_empty())
    }

    /// Whether only the program that made this `inet` table may change it.
    pub async fn is_owned(&mut self, name: &str) -> Result<bool, Error> {
        let flags = |message: Message<'_>| {
            let found = message
                .payload
                .get(HEADER..)
                .filter(|it| attribute(it, NFTA_TABLE).map(text).as_deref() == Some(name))?;
            Some(u32::from_be_bytes(*attribute(found, NFTA_TABLE_FLAGS)?.first_chunk()?))
        };
        let found = self.0.collect(dump(libc::NFT_MSG_GETTABLE, libc::NFPROTO_INET, &[]), flags).await?;
        Ok(found.iter().any(|flags| flags & NFT_TABLE_F_OWNER != 0))
    }

    /// The handles of a chain's rules, in their order.
    pub async fn rule_handles(&mut self, family: u8, table: &str, chain: &str) -> Result<Vec<u64>, Error> {
        let names = [(NFTA_TABLE, c_string(table)), (NFTA_RULE_CHAIN, c_string(chain))];
        let handle = |message: Message<'_>| {
            Some(u64::from_be_bytes(*attribute(message.payload.get(HEADER..)?, NFTA_RULE_HANDLE)?.first_chunk()?))
        };
        self.0.collect(dump(libc::NFT_MSG_GETRULE, family.into(), &names), handle).await
    }

    /// Whether there is an `inet` table of this name with a rule in it.
    pub async fn has_rules(&mut self, name: &str) -> Result<bool, Error> {
        let request = dump(libc::NFT_MSG_GETRULE, libc::NFPROTO_INET, &[(NFTA_TABLE, c_string(name))]);
        Ok(!self.0.collect(request, |_| Some(())).await?.is_empty())
    }
}
