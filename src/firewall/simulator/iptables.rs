//! Reads what `iptables-save` and `iptables -S` print. Pure.

use std::collections::BTreeMap;

use super::rules::{Action, COMMENT, Chain, Field, Hook, Rule, Table, Test, Tool, Verdict};
use crate::base::ip::Family;

pub const TABLES: [&str; 5] = ["filter", "mangle", "nat", "raw", "security"];

pub struct Programs {
    pub nft: &'static str,
    pub legacy: &'static str,
    /// The file that names the legacy tables that are loaded.
    pub legacy_tables: &'static str,
}

impl Programs {
    pub fn of(family: Family) -> Programs {
        match family {
            Family::V4 => {
                Programs { nft: "iptables-nft", legacy: "iptables-legacy", legacy_tables: "/proc/net/ip_tables_names" }
            }
            Family::V6 => Programs {
                nft: "ip6tables-nft",
                legacy: "ip6tables-legacy",
                legacy_tables: "/proc/net/ip6_tables_names",
            },
        }
    }
}

pub fn parse(saved: &str, program: &'static str, family: Family) -> Vec<Table> {
    let mut tables: Vec<Table> = Vec::new();
    let mut lines_by_chain: BTreeMap<&str, u64> = BTreeMap::new();
    for line in saved.lines() {
        if let Some(name) = line.strip_prefix('*') {
            lines_by_chain.clear();
            let tool = Tool::Iptables(program);
            tables.push(Table {
                tool,
                family: Some(family),
                name: name.to_owned(),
                is_owned: false,
                chains: Default::default(),
            });
        }
        let Some(table) = tables.last_mut() else { continue };
        if let Some(name) = line.strip_prefix("-N ") {
            table.chains.insert(name.to_owned(), Chain::default());
        } else if let Some((name, policy)) =
            line.strip_prefix(':').or(line.strip_prefix("-P ")).and_then(|rest| rest.split_once(' '))
        {
            // Only a built-in chain has a policy.
            let hook = if policy.starts_with('-') { None } else { Hook::named(name) };
            let precedes_mark = table.name == "mangle";
            let chain = Chain { hook, has_drop_policy: policy.starts_with("DROP"), precedes_mark, rules: Vec::new() };
            table.chains.insert(name.to_owned(), chain);
        } else if let Some((name, rest)) =
            line.strip_prefix("-A ").map(|rest| rest.split_once(' ').unwrap_or((rest, "")))
            && let Some(chain) = table.chains.get_mut(name)
        {
            let number = lines_by_chain.entry(name).or_default();
            *number += 1;
            chain.rules.extend(shlex::split(rest).and_then(|words| rule(&words, *number)));
        }
    }
    tables
}

/// `None` for a rule that only counts.
fn rule(words: &[String], id: u64) -> Option<Rule> {
    let is_ours = words.windows(2).any(|pair| pair == ["--comment", COMMENT]);
    let mut words = words.iter().map(String::as_str).peekable();
    let mut tests = Vec::new();
    loop {
        let negated = words.next_if_eq(&"!").is_some();
        let field = match words.next()? {
            "-j" => return Some(Rule { tests, action: target(words.next()?), id, is_ours }),
            "-g" => return Some(Rule { tests, action: Action::Goto(words.next()?.to_owned()), id, is_ours }),
            "-m" | "--comment" => {
                words.next();
                continue;
            }
            "-s" | "--src-range" => Field::Source,
            "-d" | "--dst-range" => Field::Destination,
            "-i" => Field::FromLink,
            "-o" => Field::ToLink,
            "-p" => Field::Protocol,
            "--dport" | "--dports" => Field::Port,
            "--icmp-type" | "--icmpv6-type" => Field::IcmpType,
            "--ctstate" | "--state" => Field::State,
            "--dst-type" => Field::DestinationType,
            "--mark" => Field::Mark,
            _ => {
                tests.push(Test::UNKNOWN);
                continue;
            }
        };
        let value = |text: &str| match field {
            Field::Port => text.replace(':', "-"),
            _ => text.strip_suffix('+').map_or_else(|| text.to_owned(), |start| format!("{start}*")),
        };
        tests.push(Test { field, negated, values: words.next()?.split(',').map(value).collect() });
    }
}

/// A target such as LOG is a jump to no chain, from which the packet comes straight back.
pub fn target(name: &str) -> Action {
    match name {
        // The program behind a queue decides, and is taken to let traffic in general pass.
        "ACCEPT" | "NFQUEUE" | "QUEUE" => Action::End(Verdict::Accepted),
        "MARK" | "CONNMARK" | "NOTRACK" | "CT" => Action::Tag,
        "DROP" | "REJECT" => Action::End(Verdict::Dropped),
        "RETURN" => Action::End(Verdict::Returned),
        chain => Action::Jump(chain.to_owned()),
    }
}
