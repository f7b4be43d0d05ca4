//! The one form into which the rules of nftables and iptables are read.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::base::ip::Family;
use crate::firewall::nat;
use crate::firewall::peer_filter::ACCEPT_MARK;
use crate::nftables::script::nft_keyword;

/// The comment on our rules in others' tables.
pub const COMMENT: &str = "kube-node-agent";
/// Where our table sets [`ACCEPT_MARK`] in the forward and input hooks.
pub const MARKING_PRIORITY: i64 = -140;

/// firewalld has no rule that matches a mark, so it must let others add one. An older file may lack the line.
pub const UNLOCK_FIREWALLD: &str = "sed -i -e '$aNftablesTableOwner=no' -e '/^NftablesTableOwner=/d' \
                                    /etc/firewalld/firewalld.conf && firewall-cmd --reload";

#[derive(PartialEq, Eq)]
pub struct Table {
    pub tool: Tool,
    /// Absent if the table sees both families.
    pub family: Option<Family>,
    pub name: String,
    /// Whether the kernel lets only the program that made it change it.
    pub is_owned: bool,
    pub chains: BTreeMap<String, Chain>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tool {
    /// With the program that edits the table.
    Iptables(&'static str),
    Nft,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Hook {
    Prerouting,
    Input,
    Forward,
    Output,
    Postrouting,
}

#[derive(Default, PartialEq, Eq)]
pub struct Chain {
    pub hook: Option<Hook>,
    pub has_drop_policy: bool,
    /// Whether packets meet it before they get [`ACCEPT_MARK`].
    pub precedes_mark: bool,
    pub rules: Vec<Rule>,
}

#[derive(PartialEq, Eq)]
pub struct Rule {
    pub tests: Vec<Test>,
    pub action: Action,
    /// Its line number in iptables, or its handle in nftables.
    pub id: u64,
    /// Whether it has [`COMMENT`] for a comment.
    pub is_ours: bool,
}

#[derive(PartialEq, Eq)]
pub enum Action {
    /// Sets a mark or stops connection tracking, for later rules to go by, and lets the packet go on.
    Tag,
    End(Verdict),
    Jump(String),
    Goto(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    Accepted,
    Dropped,
    /// Back to the calling chain, or on to the policy.
    Returned,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Field {
    Family,
    Source,
    Destination,
    DestinationType,
    FromLink,
    ToLink,
    Protocol,
    Port,
    IcmpType,
    /// A state or a status of connection tracking.
    State,
    Mark,
    Unknown,
}

/// Holds if the field has any of the values. Ranges are `LOW-HIGH`, and a link's name may end in `*`.
#[derive(Clone, PartialEq, Eq)]
pub struct Test {
    pub field: Field,
    pub negated: bool,
    pub values: Vec<String>,
}

impl Rule {
    pub fn skips_the_rest(&self) -> bool {
        matches!(self.action, Action::Goto(_) | Action::End(Verdict::Returned))
    }
}

impl Test {
    pub const UNKNOWN: Test = Test { field: Field::Unknown, negated: false, values: Vec::new() };
}

impl Hook {
    pub fn iptables_chain(self) -> String {
        format!("{self:?}").to_uppercase()
    }

    pub fn named(name: &str) -> Option<Hook> {
        match name.to_lowercase().as_str() {
            "prerouting" => Some(Hook::Prerouting),
            "output" => Some(Hook::Output),
            "input" => Some(Hook::Input),
            "forward" => Some(Hook::Forward),
            "postrouting" => Some(Hook::Postrouting),
            _ => None,
        }
    }
}

impl Table {
    pub fn nft_family(&self) -> &'static str {
        self.family.map_or("inet", nft_keyword)
    }

    /// Names one of its chains for a message.
    pub fn describe(&self, chain: &str) -> String {
        match self.tool {
            Tool::Iptables(program) => format!("chain {chain} of {program}'s table {}", self.name),
            Tool::Nft => format!("chain {chain} of the nftables table {} {}", self.nft_family(), self.name),
        }
    }

    /// Combines nft's listing of this table with iptables', so that each base chain appears once. nft hides the details
    /// and comments of iptables' rules, and iptables hides the chains that it did not make.
    pub fn merge_with_iptables(mut self, by_iptables: Table) -> Vec<Table> {
        if self.chains.keys().all(|chain| by_iptables.chains.contains_key(chain)) {
            return vec![by_iptables];
        }
        let mut shares_a_chain = false;
        for (name, chain) in &mut self.chains {
            if by_iptables.chains.contains_key(name) {
                shares_a_chain |= chain.hook.take().is_some();
            }
        }
        if shares_a_chain { vec![by_iptables, self] } else { vec![self] }
    }
}

/// False for our own tables, and for those that only translate or deal with particular Services.
pub fn filters_in_general(table: &str) -> bool {
    !["nat", "kube-proxy", "cni_hostport"].contains(&table) && !is_ours(table)
}

pub fn is_ours(table: &str) -> bool {
    table.starts_with(nat::TABLE)
}

/// The value and mask of a test for [`ACCEPT_MARK`], as iptables has them.
pub fn mark_test() -> String {
    format!("{ACCEPT_MARK:#x}/{ACCEPT_MARK:#x}")
}
