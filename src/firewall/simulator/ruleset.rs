//! All of the host's tables, gathered from nft and iptables.

use std::rc::Rc;
use std::{fs, io};

use super::packet::{Match, Packet, Tags};
use super::rules::{Action, Field, Table, Test, Tool, filters_in_general, is_ours};
use super::walk::{self, Passage};
use super::{iptables, listing, nft, program};
use crate::base::ip::Family;
use crate::base::text::printable;
use crate::config::{AcceptForwarding, NetworkConfig};
use crate::firewall::{nat, peer_filter};
use crate::netlink::TableId;
use crate::nftables;
use crate::nftables::script::nft_keyword;

#[derive(Clone, Default, PartialEq)]
pub struct Firewall {
    pub tables: Vec<Rc<Table>>,
    /// Why some rules may not have been seen.
    pub gaps: Vec<String>,
    pub lacks_nft: bool,
    pub has_marking_table: bool,
}

impl Firewall {
    /// Everything, whatever it costs. The service uses a `Follower`.
    pub async fn read() -> Firewall {
        let mut firewall = Firewall::default();
        match nftables::nft::run(&["list", "tables"]).await {
            Ok(names) => firewall.add_nft_tables(&names).await,
            Err(error) => {
                firewall.lacks_nft = matches!(error, nftables::nft::Error::Missing);
                firewall.gaps.push(error.to_string());
            }
        }
        for family in Family::BOTH {
            let iptables::Programs { nft: modern, legacy, legacy_tables: names } = iptables::Programs::of(family);
            // nft lists these too, only with less detail, so a failure leaves no gap.
            firewall.prefer(iptables::parse(&save(modern).await.unwrap_or_default(), modern, family));
            let saved = match fs::read(names) {
                Ok(names) if names.is_empty() => continue,
                Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
                _ => save(legacy).await,
            };
            match saved {
                Ok(text) => firewall.tables.extend(iptables::parse(&text, legacy, family).into_iter().map(Rc::new)),
                Err(error) => firewall.gaps.push(format!("cannot run {legacy}-save: {error}")),
            }
        }
        firewall
    }

    /// One by one, as our other tables hold every peer, and what they drop is meant to be dropped.
    async fn add_nft_tables(&mut self, names: &str) {
        for id in names.lines().filter_map(table_id) {
            self.has_marking_table |= id.name == peer_filter::TABLE;
            if is_ours(&id.name) && id.name != nat::TABLE {
                continue;
            }
            match listing::by_nft(&id, nft::Detail::Full, u32::MAX.into()).await {
                Ok(table) => self.tables.extend(table.map(Rc::new)),
                Err(error) => self.gaps.push(printable(&format!("cannot list the table {}: {error}", id.name))),
            }
        }
    }

    /// Whether what `--accept-forwarding auto` lets through bears our mark.
    pub fn marks(&self, config: &NetworkConfig) -> bool {
        config.accept_forwarding == AcceptForwarding::Marked && self.has_marking_table
    }

    pub fn count_rules(&self) -> usize {
        self.tables.iter().flat_map(|table| table.chains.values()).map(|chain| chain.rules.len()).sum()
    }

    pub fn has_legacy_tables(&self) -> bool {
        let legacy = Family::BOTH.map(|family| Tool::Iptables(iptables::Programs::of(family).legacy));
        self.tables.iter().any(|table| legacy.contains(&table.tool))
    }

    /// Takes iptables' account of a table in place of nft's, as far as it goes.
    fn prefer(&mut self, tables: Vec<Table>) {
        for table in tables {
            let is_same =
                |known: &Rc<Table>| known.tool == Tool::Nft && known.family == table.family && known.name == table.name;
            let by_nft =
                self.tables.iter().position(is_same).and_then(|place| Rc::into_inner(self.tables.remove(place)));
            match by_nft {
                Some(by_nft) => self.tables.extend(by_nft.told_by_both(table).into_iter().map(Rc::new)),
                None => self.tables.push(Rc::new(table)),
            }
        }
    }

    /// Whether any rule could drop the packet, even one that seems to be aimed at other traffic.
    pub fn could_drop(&self, packet: &Packet<'_>) -> bool {
        let tags = self.tags(packet);
        self.passages(packet).iter().any(|passage| passage.may_drop() || walk::could_drop(passage, packet, tags))
    }

    /// Every base chain that the packet meets. Any one of them can drop it.
    pub fn passages(&self, packet: &Packet<'_>) -> Vec<Passage<'_>> {
        let tags = self.tags(packet);
        let mut passages = Vec::new();
        for table in self.tables_for(packet) {
            for (name, chain) in table.chains.iter().filter(|(_, chain)| chain.hook == Some(packet.hook)) {
                passages.push(Passage::through(table, name, chain, packet, tags));
            }
        }
        passages
    }

    /// Whether our own table takes the tunnel's packets out of connection tracking. A `Follower` never lists it.
    pub fn untracks_tunnel(&self, family: Family) -> bool {
        let ours = self.tables.iter().filter(|table| table.name == nat::TABLE);
        let mut rules = ours.flat_map(|table| table.chains.values()).flat_map(|chain| &chain.rules);
        let is_for_family = |test: &Test| {
            test.field == Field::Family && test.values.iter().any(|it| it.eq_ignore_ascii_case(&family.to_string()))
        };
        rules.any(|rule| rule.action == Action::Tag && rule.tests.iter().any(is_for_family))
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

/// From a line of `nft list tables`. Absent for a table that sees no routed packets.
fn table_id(line: &str) -> Option<TableId> {
    let (keyword, name) = line.strip_prefix("table ")?.split_once(' ')?;
    let family = Family::BOTH.into_iter().find(|family| nft_keyword(*family) == keyword);
    (family.is_some() || keyword == "inet").then(|| TableId { family, name: name.to_owned() })
}

async fn save(iptables: &str) -> Result<String, program::Error> {
    program::output(&format!("{iptables}-save"), &[], u32::MAX.into()).await
}
