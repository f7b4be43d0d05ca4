//! Legacy iptables has no trace, so the rule that took a packet there is known by its counter.

use std::collections::BTreeMap;
use std::fs;

use crate::base::ip::Family;
use crate::faults::{DroppingRule, Manager};
use crate::firewall::simulator::{Hook, iptables};
use crate::nftables::program;

const LISTING_BYTES: u64 = 16 << 20;

/// A rule or a policy that drops.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Counter {
    family: Family,
    table: String,
    chain: String,
    /// Absent for a policy.
    rule: Option<String>,
    is_beside_ufw: bool,
}

/// The packets that each has dropped.
pub type Counters = BTreeMap<Counter, u64>;

pub async fn read_counters() -> Counters {
    let mut counters = Counters::new();
    for family in Family::BOTH {
        let programs = iptables::Programs::of(family);
        let tables = fs::read_to_string(programs.legacy_tables).unwrap_or_default();
        // No rule can drop there.
        for table in tables.lines().filter(|table| *table != "nat") {
            let saved =
                program::output(&format!("{}-save", programs.legacy), &["-c", "-t", table], LISTING_BYTES).await;
            counters.extend(parse(&saved.unwrap_or_default(), family));
        }
    }
    counters
}

/// Reads one table as `iptables-save -c` prints it.
pub fn parse(saved: &str, family: Family) -> Counters {
    let table = saved.lines().find_map(|line| line.strip_prefix('*')).unwrap_or_default();
    let is_beside_ufw = saved.contains("\n:ufw");
    let read = |line: &str| {
        let words = Vec::from_iter(line.split(' '));
        let drops = words.windows(2).any(|pair| matches!(pair, ["-j", "DROP" | "REJECT"]));
        let (chain, rule, count) = match words[..] {
            [chain, "DROP", count] => (chain.strip_prefix(':')?, None, count),
            [count, "-A", chain, ..] if drops => (chain, Some(words[1..].join(" ")), count),
            _ => return None,
        };
        let counter = Counter { family, table: table.to_owned(), chain: chain.to_owned(), rule, is_beside_ufw };
        Some((counter, count.strip_prefix('[')?.split(':').next()?.parse::<u64>().ok()?))
    };
    let mut counters = Counters::new();
    for (counter, packets) in saved.lines().filter_map(read) {
        let sum = counters.entry(counter).or_default();
        *sum = sum.saturating_add(packets);
    }
    counters
}

pub fn rises(before: &Counters, mut after: Counters) -> Counters {
    after.retain(|counter, packets| {
        *packets = packets.saturating_sub(before.get(counter).copied().unwrap_or(*packets));
        *packets > 0
    });
    after
}

/// Others' packets are dropped meanwhile too, so it is the counter whose rise comes closest to the packets `taken`.
pub fn culprit(rises: &Counters, family: Family, hook: Hook, taken: u64) -> Option<DroppingRule> {
    let may_be =
        |counter: &Counter| counter.family == family && Hook::named(&counter.chain).is_none_or(|it| it == hook);
    let candidates = rises.iter().filter(|(counter, _)| may_be(counter));
    let (counter, _) = candidates.min_by_key(|(_, rise)| (**rise < taken, rise.abs_diff(taken)))?;
    Some(DroppingRule {
        iptables: Some(iptables::Programs::of(family).legacy.to_owned()),
        nft_family: String::new(),
        table: counter.table.clone(),
        hook,
        base_chain: hook.iptables_chain(),
        chain: counter.chain.clone(),
        text: counter.rule.clone(),
        reaches_end: counter.rule.is_none(),
        manager: Manager::ufw_if(&counter.chain, counter.rule.is_none() && counter.is_beside_ufw),
    })
}
