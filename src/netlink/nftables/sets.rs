//! The elements of sets that have plain keys. Running `nft` for each change would cost many times as much.

use nix::libc;
use rtnetlink::packet_core::NLM_F_CREATE;

use super::{HEADER, NFTA_TABLE, Nftables, c_string, dump, request};
use crate::netlink::encode::nested;
use crate::netlink::socket::{Error, Request, attribute, attributes};

// From linux/netfilter/nf_tables.h.
const NFTA_SET_ELEM_LIST_SET: u16 = 2;
const NFTA_SET_ELEM_LIST_ELEMENTS: u16 = 3;
const NFTA_LIST_ELEM: u16 = 1;
const NFTA_SET_ELEM_KEY: u16 = 1;
const NFTA_DATA_VALUE: u16 = 1;
const NESTED: u16 = libc::NLA_F_NESTED as u16;
/// Keeps a transaction within a socket's default buffer.
const CHANGES_AT_ONCE: usize = 1000;

#[derive(Clone, Debug, PartialEq)]
pub struct ElementChange {
    pub set: &'static str,
    /// In network byte order.
    pub key: Vec<u8>,
    pub is_wanted: bool,
}

impl Nftables {
    /// The keys in a set of an `inet` table.
    pub async fn elements(&mut self, table: &str, set: &str) -> Result<Vec<Vec<u8>>, Error> {
        self.0.collect(dump_elements(table, set), |message| keys_in(message.payload)).await
    }

    /// Fails if an element to be deleted does not exist.
    pub fn change_elements(&mut self, table: &str, changes: &[ElementChange]) -> Result<(), Error> {
        let mut batches = changes.chunks(CHANGES_AT_ONCE);
        batches.try_for_each(|batch| self.transact(batch.iter().map(|change| write(table, change)).collect()))
    }
}

pub(super) fn dump_elements(table: &str, set: &str) -> Request {
    let names = [(NFTA_TABLE, c_string(table)), (NFTA_SET_ELEM_LIST_SET, c_string(set))];
    dump(libc::NFT_MSG_GETSETELEM, libc::NFPROTO_INET, &names)
}

fn keys_in(payload: &[u8]) -> Vec<Vec<u8>> {
    let list = payload.get(HEADER..).and_then(|rest| attribute(rest, NFTA_SET_ELEM_LIST_ELEMENTS));
    let key = |element: &[u8]| Some(attribute(attribute(element, NFTA_SET_ELEM_KEY)?, NFTA_DATA_VALUE)?.to_vec());
    attributes(list.unwrap_or_default()).filter_map(|element| key(element.value())).collect()
}

fn write(table: &str, change: &ElementChange) -> Request {
    let key = nested(&[(NFTA_SET_ELEM_KEY | NESTED, nested(&[(NFTA_DATA_VALUE, change.key.clone())]))]);
    let attributes = [
        (NFTA_TABLE, c_string(table)),
        (NFTA_SET_ELEM_LIST_SET, c_string(change.set)),
        (NFTA_SET_ELEM_LIST_ELEMENTS | NESTED, nested(&[(NFTA_LIST_ELEM | NESTED, key)])),
    ];
    let (kind, flags) =
        if change.is_wanted { (libc::NFT_MSG_NEWSETELEM, NLM_F_CREATE) } else { (libc::NFT_MSG_DELSETELEM, 0) };
    request(kind, flags, libc::NFPROTO_INET, &attributes)
}
