//! Lists one table of nftables, with either program.

use super::iptables;
use super::nft::{self, Detail};
use super::rules::Table;
use crate::netlink::TableId;
use crate::nftables::program;
use crate::nftables::script::{is_plain_name, nft_keyword};

/// `None` if the table is dormant.
pub async fn by_nft(id: &TableId, detail: Detail, limit: u64) -> Result<Option<Table>, program::Error> {
    // nft reads its arguments as a script.
    if !is_plain_name(&id.name) {
        return Err(program::Error::Failed("its name cannot be given to nft".to_owned()));
    }
    let mut arguments = vec!["--json", "list", "table", id.family.map_or("inet", nft_keyword), &id.name];
    if detail == Detail::Terse {
        arguments.insert(0, "--terse");
    }
    let listing = program::output("nft", &arguments, limit).await?;
    let mut tables =
        nft::parse(&listing, detail).ok_or(program::Error::Failed("its listing cannot be read".to_owned()))?;
    Ok(tables.pop())
}

/// nft shows the rules of iptables' tables with less detail.
pub async fn by_iptables(id: &TableId, limit: u64) -> Option<Table> {
    let family = id.family?;
    if !iptables::TABLES.contains(&id.name.as_str()) {
        return None;
    }
    // iptables-nft-save would fetch the nat table too, whichever it is asked for.
    let name = iptables::Programs::of(family).nft;
    let rules = program::output(name, &["-t", &id.name, "-S"], limit).await.ok()?;
    iptables::parse(&format!("*{}\n{rules}", id.name), name, family).pop()
}
