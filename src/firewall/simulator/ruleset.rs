//! All of the host's tables, gathered from nft and iptables.

use std::rc::Rc;

use super::iptables;
use super::packet::{Match, Packet, Tags};
use super::rules::{Action, Table, Tool, filters_in_general};
use super::walk::{self, ChainResult};
use crate::base::ip::Family;

#[derive(Clone, Default, PartialEq)]
pub struct Firewall {
    pub tables: Vec<Rc<Table>>,
    /// Why some rules may not have been seen.
    pub gaps: Vec<String>,
    pub has_marking_table: bool,
}

impl Firewall {
    pub fn count_rules(&self) -> usize {
        self.tables.iter().flat_map(|table| table.chains.values()).map(|chain| chain.rules.len()).sum()
    }

    pub fn has_legacy_tables(&self) -> bool {
        let legacy = Family::BOTH.map(|family| Tool::Iptables(iptables::Programs::of(family).legacy));
        self.tables.iter().any(|table| legacy.contains(&table.tool))
    }

    /// Whether any rule could drop the packet, even one that seems to be aimed at other traffic.
    pub fn could_drop(&self, packet: &Packet<'_>) -> bool {
        let tags = self.tags(packet);
        self.chain_results(packet).iter().any(|result| result.may_drop() || walk::could_drop(result, packet, tags))
    }

    pub fn is_sure_to_drop(&self, packet: &Packet<'_>) -> bool {
        self.chain_results(packet).iter().any(|result| result.may_drop() && result.verdicts.len() == 1)
    }

    /// Every base chain that the packet meets. Any one of them can drop it.
    pub(super) fn chain_results(&self, packet: &Packet<'_>) -> Vec<ChainResult<'_>> {
        let tags = self.tags(packet);
        let mut chain_results = Vec::new();
        for table in self.tables_for(packet) {
            for (name, chain) in table.chains.iter().filter(|(_, chain)| chain.hook == Some(packet.hook)) {
                chain_results.push(ChainResult::through(table, name, chain, packet, tags));
            }
        }
        chain_results
    }

    fn tables_for(&self, packet: &Packet<'_>) -> impl Iterator<Item = &Rc<Table>> {
        let family = packet.family();
        self.tables.iter().filter(move |table| table.family.is_none_or(|own| own == family))
    }

    /// Policy engines mark what they allow in one chain, and accept it in another.
    pub fn tags(&self, packet: &Packet<'_>) -> Tags {
        let tables = self.tables_for(packet).filter(|table| filters_in_general(&table.name));
        let mut rules = tables.flat_map(|table| table.chains.values()).flat_map(|chain| &chain.rules);
        let may_tag =
            rules.any(|rule| rule.action == Action::Tag && packet.matches(&rule.tests, Tags::Unknown) != Match::No);
        if may_tag || !self.gaps.is_empty() { Tags::Unknown } else { Tags::None }
    }
}
