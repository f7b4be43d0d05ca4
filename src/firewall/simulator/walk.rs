//! Walks a simulated packet through a table's chains. Pure.

use std::collections::{BTreeMap, BTreeSet};

use super::packet::{Match, Packet, Tags};
use super::rules::{Action, Chain, Rule, Table, Verdict};

/// The kernel's own limit on nested jumps in nftables is 16.
const DEPTH_LIMIT: usize = 64;

/// What one base chain may do with a packet. Several verdicts mean that it depends on rules that we cannot judge.
pub struct ChainResult<'a> {
    pub table: &'a Table,
    pub chain: &'a str,
    pub verdicts: BTreeSet<Verdict>,
}

impl<'a> ChainResult<'a> {
    pub fn through(table: &'a Table, name: &'a str, chain: &Chain, packet: &Packet<'_>, tags: Tags) -> ChainResult<'a> {
        let packet = packet.marked(packet.is_marked && !chain.precedes_mark);
        let mut verdicts = Walk::new(table, &packet, tags).chain(name, 0);
        if verdicts.remove(&Verdict::Returned) {
            verdicts.insert(if chain.has_drop_policy { Verdict::Dropped } else { Verdict::Accepted });
        }
        ChainResult { table, chain: name, verdicts }
    }

    pub fn may_drop(&self) -> bool {
        self.verdicts.contains(&Verdict::Dropped)
    }
}

/// Whether one rule of a base chain may drop the packet, or hand it to a policy that does.
pub fn blocks(table: &Table, chain: &Chain, rule: &Rule, packet: &Packet<'_>, tags: Tags) -> bool {
    let verdicts = Walk::new(table, packet, tags).rules(std::slice::from_ref(rule), tags, 0);
    let meets_policy = rule.skips_the_rest() && packet.matches(&rule.tests, tags) != Match::No;
    verdicts.contains(&Verdict::Dropped) || (meets_policy && chain.has_drop_policy)
}

/// Whether the chain could drop the packet, counting the rules that only may match. A [`ChainResult`] leaves those out.
pub fn could_drop(result: &ChainResult<'_>, packet: &Packet<'_>, tags: Tags) -> bool {
    let mut walk = Walk { counts_possible_drops: true, ..Walk::new(result.table, packet, tags) };
    walk.chain(result.chain, 0).contains(&Verdict::Dropped)
}

struct Walk<'a> {
    counts_possible_drops: bool,
    table: &'a Table,
    packet: &'a Packet<'a>,
    tags: Tags,
    /// So that a chain is walked once, however many rules jump to it.
    walked: BTreeMap<&'a str, BTreeSet<Verdict>>,
}

impl<'a> Walk<'a> {
    fn new(table: &'a Table, packet: &'a Packet<'a>, tags: Tags) -> Walk<'a> {
        Walk { counts_possible_drops: false, table, packet, tags, walked: BTreeMap::new() }
    }

    /// Every verdict that the packet may meet in this chain and those that it leads to.
    fn chain(&mut self, name: &'a str, depth: usize) -> BTreeSet<Verdict> {
        if let Some(known) = self.walked.get(name) {
            return known.clone();
        }
        // kube-proxy accepts there what it has marked itself, which is only traffic to Services.
        let tags = if name == "KUBE-FORWARD" { Tags::None } else { self.tags };
        let verdicts = match self.table.chains.get(name) {
            Some(chain) if depth < DEPTH_LIMIT => self.rules(&chain.rules, tags, depth),
            _ => BTreeSet::from([Verdict::Returned]),
        };
        self.walked.insert(name, verdicts.clone());
        verdicts
    }

    fn rules(&mut self, rules: &'a [Rule], tags: Tags, depth: usize) -> BTreeSet<Verdict> {
        let mut verdicts = BTreeSet::new();
        for rule in rules {
            let matched = self.packet.matches(&rule.tests, tags);
            if matched == Match::No {
                continue;
            }
            let mut outcomes = match &rule.action {
                Action::Tag => continue,
                Action::End(verdict) => BTreeSet::from([*verdict]),
                Action::Jump(target) | Action::Goto(target) => self.chain(target, depth + 1),
            };
            // After a jump, a return leads to the next rule here. After a goto, it leaves this chain too.
            let mut may_go_on = false;
            if matches!(rule.action, Action::Jump(_)) {
                may_go_on = outcomes.remove(&Verdict::Returned);
            }
            if matched == Match::Maybe {
                // A drop that may or may not apply is aimed at particular traffic, such as a Service with no endpoints.
                if !self.counts_possible_drops {
                    outcomes.remove(&Verdict::Dropped);
                }
                may_go_on = true;
            }
            verdicts.extend(outcomes);
            if !may_go_on {
                return verdicts;
            }
        }
        verdicts.insert(Verdict::Returned);
        verdicts
    }
}
