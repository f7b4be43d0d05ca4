//! All of the host's tables, gathered from nft and iptables.

use std::process::Stdio;
use std::time::Duration;
use std::{fs, io};

use tokio::process::Command;

use super::packet::Packet;
use super::rules::{Table, Tool};
use super::walk::Passage;
use super::{iptables, nft};
use crate::base::ip::Family;
use crate::network::host::nft as nft_program;

const DEADLINE: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Firewall {
    pub tables: Vec<Table>,
    /// Why some rules may not have been seen.
    pub gaps: Vec<String>,
    pub lacks_nft: bool,
}

impl Firewall {
    pub async fn read() -> Firewall {
        let mut firewall = Firewall::default();
        match nft_program::run(&["--json", "list", "ruleset"]).await {
            Ok(listing) => match nft::parse(&listing) {
                Some(tables) => firewall.tables = tables,
                None => firewall.gaps.push("nft's listing cannot be read".to_owned()),
            },
            Err(error) => {
                firewall.lacks_nft = matches!(error, nft_program::Error::Missing);
                firewall.gaps.push(error.to_string());
            }
        }
        for (family, modern, legacy, names) in [
            (Family::V4, "iptables-nft", "iptables-legacy", "/proc/net/ip_tables_names"),
            (Family::V6, "ip6tables-nft", "ip6tables-legacy", "/proc/net/ip6_tables_names"),
        ] {
            // nft lists these too, only with less detail, so a failure leaves no gap.
            firewall.prefer(iptables::parse(&save(modern).await.unwrap_or_default(), modern, family));
            let saved = match fs::read(names) {
                Ok(names) if names.is_empty() => continue,
                Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
                _ => save(legacy).await,
            };
            match saved {
                Ok(text) => firewall.tables.extend(iptables::parse(&text, legacy, family)),
                Err(error) => firewall.gaps.push(format!("cannot run {legacy}-save: {error}")),
            }
        }
        firewall
    }

    /// Takes iptables' account of a table in place of nft's, where it has all of the table's chains.
    fn prefer(&mut self, tables: Vec<Table>) {
        for table in tables {
            let is_same = |known: &&mut Table| {
                known.tool == Tool::Nft && known.family == table.family && known.name == table.name
            };
            match self.tables.iter_mut().find(is_same) {
                Some(known) if known.chains.keys().all(|chain| table.chains.contains_key(chain)) => *known = table,
                Some(_) => {}
                None => self.tables.push(table),
            }
        }
    }

    /// Every base chain that the packet meets. Any one of them can drop it.
    pub fn passages(&self, packet: &Packet<'_>) -> Vec<Passage<'_>> {
        let mut passages = Vec::new();
        for table in self.tables.iter().filter(|table| table.family.is_none_or(|family| family == packet.family())) {
            for (name, chain) in table.chains.iter().filter(|(_, chain)| chain.hook == Some(packet.hook)) {
                passages.push(Passage::through(table, name, chain, packet));
            }
        }
        passages
    }
}

async fn save(program: &str) -> io::Result<String> {
    let run = Command::new(format!("{program}-save")).stdin(Stdio::null()).kill_on_drop(true).output();
    let output = tokio::time::timeout(DEADLINE, run).await??;
    if !output.status.success() {
        return Err(io::Error::other(String::from_utf8_lossy(&output.stderr).trim().to_owned()));
    }
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}
