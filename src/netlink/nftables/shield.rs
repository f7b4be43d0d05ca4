//! Copies a table into one that belongs to a socket (`flags owner`, since Linux 5.12). No one else can change such
//! a table, `flush ruleset` passes it over, and it goes when the socket is closed.

use nix::libc;
use rtnetlink::packet_core::{NLM_F_APPEND, NLM_F_CREATE};

use super::sets::dump_elements;
use super::{
    HEADER, NFT_TABLE_F_OWNER, NFTA_CHAIN_NAME, NFTA_RULE_CHAIN, NFTA_TABLE, NFTA_TABLE_FLAGS, Nftables, c_string,
    deletion, dump, request,
};
use crate::netlink::socket::{Error, Message, Request, attributes, text};

// From linux/netfilter/nf_tables.h.
const NFTA_SET_NAME: u16 = 2;
const NFTA_SET_ID: u16 = 10;
/// What is copied of each kind of object. The rest are handles and counts, which the kernel assigns.
/// A set's name, flags, key type and length, and nft's own notes.
const OF_SET: &[u16] = &[NFTA_SET_NAME, 3, 4, 5, 13];
/// The set's name and the elements.
const OF_ELEMENTS: &[u16] = &[2, 3];
/// A chain's name, hook, policy and type.
const OF_CHAIN: &[u16] = &[NFTA_CHAIN_NAME, 4, 5, 7];
/// A rule's chain and expressions.
const OF_RULE: &[u16] = &[NFTA_RULE_CHAIN, 4];

/// One set, chain, rule or run of elements, as its attributes.
struct Object(Vec<(u16, Vec<u8>)>);

impl Object {
    fn text(&self, kind: u16) -> String {
        self.0.iter().find(|(found, _)| *found == kind).map(|(_, value)| text(value)).unwrap_or_default()
    }

    fn creation(mut self, kind: libc::c_int, table: &str) -> Request {
        self.0.push((NFTA_TABLE, c_string(table)));
        // Without it, a rule would go before those that are there.
        let flags = if kind == libc::NFT_MSG_NEWRULE { NLM_F_CREATE | NLM_F_APPEND } else { NLM_F_CREATE };
        request(kind, flags, libc::NFPROTO_INET, &self.0)
    }
}

/// The writes that replace a shield in one step.
pub struct TableCopy(Vec<Request>);

impl Nftables {
    /// This socket then owns the shield.
    pub fn write_shield(&mut self, copy: TableCopy) -> Result<(), Error> {
        self.transact(copy.0)
    }

    pub fn delete_shield(&mut self, shield: &str) -> Result<(), Error> {
        self.transact(vec![deletion(libc::NFPROTO_INET, shield)])
    }

    /// Reads the sets of the `inet` table `table`, and the chains that `is_copied` takes, for the table `shield`.
    pub async fn copy(&mut self, table: &str, shield: &str, is_copied: fn(&str) -> bool) -> Result<TableCopy, Error> {
        let owned = [(NFTA_TABLE, c_string(shield)), (NFTA_TABLE_FLAGS, NFT_TABLE_F_OWNER.to_be_bytes().to_vec())];
        let mut batch = Vec::new();
        if self.tables().await?.iter().any(|found| found.family.is_none() && found.name == shield) {
            batch.push(deletion(libc::NFPROTO_INET, shield));
        }
        batch.push(request(libc::NFT_MSG_NEWTABLE, NLM_F_CREATE, libc::NFPROTO_INET, &owned));

        let all = |kind| dump(kind, libc::NFPROTO_INET, &[(NFTA_TABLE, c_string(table))]);
        for (id, mut set) in (1_u32..).zip(self.objects(table, all(libc::NFT_MSG_GETSET), OF_SET).await?) {
            let runs = self.objects(table, dump_elements(table, &set.text(NFTA_SET_NAME)), OF_ELEMENTS).await?;
            set.0.push((NFTA_SET_ID, id.to_be_bytes().to_vec()));
            batch.push(set.creation(libc::NFT_MSG_NEWSET, shield));
            batch.extend(runs.into_iter().map(|run| run.creation(libc::NFT_MSG_NEWSETELEM, shield)));
        }
        for chain in self.objects(table, all(libc::NFT_MSG_GETCHAIN), OF_CHAIN).await? {
            if is_copied(&chain.text(NFTA_CHAIN_NAME)) {
                batch.push(chain.creation(libc::NFT_MSG_NEWCHAIN, shield));
            }
        }
        // Every shielded table has rules. They are read last, so that an empty list reveals a flush during any read.
        let rules = self.objects(table, all(libc::NFT_MSG_GETRULE), OF_RULE).await?;
        if rules.is_empty() {
            return Err(Error::Interrupted);
        }
        for rule in rules.into_iter().filter(|rule| is_copied(&rule.text(NFTA_RULE_CHAIN))) {
            batch.push(rule.creation(libc::NFT_MSG_NEWRULE, shield));
        }
        Ok(TableCopy(batch))
    }

    async fn objects(&mut self, table: &str, dump: Request, kept: &[u16]) -> Result<Vec<Object>, Error> {
        let pick = |message: Message<'_>| {
            let found = attributes(message.payload.get(HEADER..).unwrap_or_default());
            let mut object = Object(found.map(|it| (it.kind(), it.value().to_vec())).collect());
            // A dump of chains has those of every table.
            let is_in_table = object.text(NFTA_TABLE) == table;
            object.0.retain(|(kind, _)| kept.contains(kind));
            is_in_table.then_some(object)
        };
        self.0.collect(dump, pick).await
    }
}
