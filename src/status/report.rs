//! The Nodes in the order to read them in: causes before effects, and the rare before the common.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::observed::{Agent, Observed};
use super::verdict::{Rank, State, judge};
use crate::base::text::join;
use crate::config::Encrypt;
use crate::node::Warning;

pub struct Report {
    pub groups: Vec<Group>,
}

/// The Nodes that share a reason.
pub struct Group {
    pub state: State,
    pub reason: String,
    /// One of each kind of message comes before the second of any, so that the first few lines show the variety.
    pub lines: Vec<Line>,
}

pub struct Line {
    pub node: String,
    pub agent: Option<Agent>,
    pub encrypt: Option<Encrypt>,
    pub last_heartbeat: Option<Timestamp>,
    pub message: String,
}

impl Line {
    pub fn warnings(&self) -> &[Warning] {
        self.agent.as_ref().map_or(&[], |agent| &agent.warnings)
    }
}

impl Report {
    pub fn new(nodes: &[Observed], now: Timestamp) -> Report {
        let mut by_reason: BTreeMap<(Rank, String), Vec<Line>> = BTreeMap::new();
        for node in nodes {
            let verdict = judge(node, nodes, now);
            by_reason.entry((verdict.rank, verdict.reason)).or_default().push(Line {
                node: node.name.clone(),
                agent: node.agent.clone(),
                encrypt: node.encrypt,
                last_heartbeat: node.last_heartbeat(),
                message: verdict.message,
            });
        }
        let mut ranked = Vec::from_iter(by_reason);
        ranked.sort_by_key(|((rank, _), lines)| (*rank, lines.len()));
        let groups = ranked.into_iter().map(|((rank, reason), lines)| Group {
            state: rank.state(),
            reason,
            lines: most_varied_first(lines),
        });
        Report { groups: groups.collect() }
    }

    pub fn lines(&self) -> impl Iterator<Item = &Line> {
        self.groups.iter().flat_map(|group| &group.lines)
    }

    pub fn count(&self, state: State) -> usize {
        self.groups.iter().filter(|group| group.state == state).map(|group| group.lines.len()).sum()
    }
}

fn most_varied_first(mut lines: Vec<Line>) -> Vec<Line> {
    lines.sort_by(|a, b| a.node.cmp(&b.node));
    let mut by_wording: BTreeMap<String, Vec<Line>> = BTreeMap::new();
    for line in lines {
        let warnings = join(line.warnings().iter().map(|warning| &warning.reason), " ");
        by_wording.entry(wording(&line.message) + &warnings).or_default().push(line);
    }
    let mut kinds = Vec::from_iter(by_wording.into_values());
    kinds.sort_by_key(Vec::len);

    let mut interleaved: Vec<(usize, Line)> = kinds.into_iter().flat_map(|kind| kind.into_iter().enumerate()).collect();
    interleaved.sort_by_key(|(index, _)| *index);
    interleaved.into_iter().map(|(_, line)| line).collect()
}

/// A message without the words that hold a digit, which removes most names, addresses and counts.
fn wording(message: &str) -> String {
    message.split_whitespace().filter(|word| !word.contains(|c: char| c.is_ascii_digit())).collect()
}
