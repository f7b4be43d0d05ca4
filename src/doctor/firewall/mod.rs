//! The host's packet filters, read into one form through which an imagined packet can be walked.

pub mod iptables;
pub mod nft;
mod packet;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::process::Stdio;
use std::time::Duration;
use std::{fs, io};

use tokio::process::Command;

pub use packet::Packet;

use crate::base::ip::Family;
use crate::network::masquerade;
use packet::Test;

const DEADLINE: Duration = Duration::from_secs(10);
/// The kernel's own limit on nested jumps in nftables is 16.
const DEPTH_LIMIT: usize = 64;

#[derive(Default)]
pub struct Firewall {
    pub tables: Vec<Table>,
    /// Why some rules may not have been seen.
    pub gaps: Vec<String>,
    pub lacks_nft: bool,
}

pub struct Table {
    pub tool: Tool,
    /// Absent if the table sees both families.
    pub family: Option<Family>,
    pub name: String,
    chains: BTreeMap<String, Chain>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Tool {
    /// With the program that edits the table.
    Iptables(&'static str),
    Nft,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Hook {
    Input,
    Forward,
    Postrouting,
}

#[derive(Default)]
struct Chain {
    hook: Option<Hook>,
    drops_the_rest: bool,
    rules: Vec<Rule>,
}

struct Rule {
    tests: Vec<Test>,
    action: Action,
}

enum Action {
    End(Fate),
    Jump(String),
    Goto(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fate {
    Accepted,
    Dropped,
    Translated,
    /// Back to the calling chain, or on to the policy.
    Returned,
}

/// What one base chain may do with a packet. Several fates mean that it depends on rules that we cannot judge.
pub struct Passage<'a> {
    pub table: &'a Table,
    pub chain: &'a str,
    pub fates: BTreeSet<Fate>,
    /// Whether the packet is sure to meet a rule that is appended to the chain.
    pub reaches_end: bool,
}

impl Hook {
    fn named(name: &str) -> Option<Hook> {
        match name.to_lowercase().as_str() {
            "input" => Some(Hook::Input),
            "forward" => Some(Hook::Forward),
            "postrouting" => Some(Hook::Postrouting),
            _ => None,
        }
    }
}

impl Firewall {
    pub async fn read() -> Firewall {
        let mut firewall = Firewall::default();
        match masquerade::nft(&["--json", "list", "ruleset"]).await {
            Ok(listing) => match nft::parse(&listing) {
                Some(tables) => firewall.tables = tables,
                None => firewall.gaps.push("nft's listing cannot be read".to_owned()),
            },
            Err(error) => {
                firewall.lacks_nft = matches!(error, masquerade::Error::Missing);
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
            match self
                .tables
                .iter_mut()
                .find(|known| known.tool == Tool::Nft && known.family == table.family && known.name == table.name)
            {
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
                let mut fates = table.walk(name, packet, 0, &mut BTreeMap::new());
                let may_leave = |rule: &Rule| matches!(rule.action, Action::Goto(_) | Action::End(Fate::Returned));
                let reaches_end = fates.iter().eq([&Fate::Returned]) && !chain.rules.iter().any(may_leave);
                if fates.remove(&Fate::Returned) {
                    fates.insert(if chain.drops_the_rest { Fate::Dropped } else { Fate::Accepted });
                }
                passages.push(Passage { table, chain: name, fates, reaches_end });
            }
        }
        passages
    }
}

impl Table {
    fn walk<'a>(
        &'a self,
        name: &'a str,
        packet: &Packet<'_>,
        depth: usize,
        walked: &mut BTreeMap<&'a str, BTreeSet<Fate>>,
    ) -> BTreeSet<Fate> {
        if let Some(known) = walked.get(name) {
            return known.clone();
        }
        let (mut fates, mut reaches_end) = (BTreeSet::new(), true);
        for rule in self.chains.get(name).filter(|_| depth < DEPTH_LIMIT).iter().flat_map(|chain| &chain.rules) {
            let matches = packet.passes(&rule.tests);
            let mut outcomes = match &rule.action {
                _ if matches == Some(false) => continue,
                Action::End(fate) => BTreeSet::from([*fate]),
                Action::Jump(target) | Action::Goto(target) => self.walk(target, packet, depth + 1, walked),
            };
            let comes_back = matches!(rule.action, Action::Jump(_)) && outcomes.remove(&Fate::Returned);
            // A drop that may or may not apply is aimed at particular traffic, such as a Service with no endpoints.
            fates.extend(outcomes.into_iter().filter(|fate| matches.is_some() || *fate != Fate::Dropped));
            if matches.is_some() && !comes_back {
                reaches_end = false;
                break;
            }
        }
        fates.extend(reaches_end.then_some(Fate::Returned));
        walked.insert(name, fates.clone());
        fates
    }

    pub fn nft_family(&self) -> &'static str {
        self.family.map_or("inet", nft::keyword)
    }
}

impl std::fmt::Display for Passage<'_> {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Passage { table, chain, .. } = self;
        match table.tool {
            Tool::Iptables(program) => write!(out, "chain {chain} of {program}'s table {}", table.name),
            Tool::Nft => write!(out, "chain {chain} of the nftables table {} {}", table.nft_family(), table.name),
        }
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
