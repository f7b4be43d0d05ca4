//! The rules of `--accept-forwarding`: which are wanted in others' chains, and where. An accept in a table of our own
//! would not do, as every table has its say. Pure.

use std::rc::Rc;

use ipnet::IpNet;

use super::packet::Packet;
use super::rules::{Action, Chain, Fate, Field, Hook, Rule, Table, Tool, filters_in_general};
use super::ruleset::Firewall;
use super::traffic::PodTraffic;
use super::walk::{Passage, blocks};
use crate::base::ip::{self, Family};
use crate::config::NetworkConfig;
use crate::network::host::cni;
use crate::network::report::Report;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Side {
    From,
    To,
}

/// A rule that accepts the packets from a range, or to it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Opening {
    pub side: Side,
    pub range: IpNet,
}

/// Numbers are the IDs of rules.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Change {
    Append,
    InsertBefore(u64),
    Remove(u64),
}

pub struct Edit {
    pub table: Rc<Table>,
    pub chain: String,
    pub opening: Opening,
    pub change: Change,
}

/// A cluster range, and the packets that its openings must let through.
pub struct Need<'a> {
    range: IpNet,
    packets: Vec<Packet<'a>>,
}

pub fn needs<'a>(config: &NetworkConfig, report: &'a Report) -> Vec<Need<'a>> {
    if !config.accept_forwarding.is_on() {
        return Vec::new();
    }
    let need = |range: &IpNet| {
        let family = Family::of_net(*range);
        let pod_cidr = family.net_in(&report.pod_cidrs).unwrap_or(*range);
        let traffic = PodTraffic { cluster_cidr: *range, pod_cidr, pod_link: Some(cni::BRIDGE) };
        let mut packets = traffic.on_this_host();
        if let Some(underlay) = report.underlay(family) {
            for link in underlay.peer_links.keys().chain([&underlay.uplink]) {
                packets.extend(traffic.with_peers(Some(link)));
            }
            packets.extend(traffic.leaving(&underlay.uplink, &[]));
        }
        packets.retain(|packet| packet.hook == Hook::Forward);
        Need { range: *range, packets }
    };
    config.cluster_cidrs.iter().map(need).collect()
}

/// The next edits. A chain that loses a rule gains none until it has been read again, since lines move.
pub fn edits(firewall: &Firewall, needs: &[Need<'_>]) -> Vec<Edit> {
    let mut edits = Vec::new();
    for table in firewall.tables.iter().filter(|table| filters_in_general(&table.name)) {
        let seen = needs.iter().filter(|need| table.family.is_none_or(|own| own == Family::of_net(need.range)));
        for (name, chain) in table.chains.iter().filter(|(_, chain)| chain.hook == Some(Hook::Forward)) {
            let site = Site { firewall, table, name, chain };
            for (opening, change) in site.changes(&seen.clone().collect::<Vec<_>>()) {
                edits.push(Edit { table: table.clone(), chain: name.clone(), opening, change });
            }
        }
    }
    edits
}

/// One base chain of forwarded packets.
struct Site<'a> {
    firewall: &'a Firewall,
    table: &'a Table,
    name: &'a str,
    chain: &'a Chain,
}

impl Site<'_> {
    fn changes(&self, needs: &[&Need<'_>]) -> Vec<(Opening, Change)> {
        let mut kept: Vec<Opening> = Vec::new();
        let mut too_early: Vec<(Opening, u64)> = Vec::new();
        let mut changes = Vec::new();
        for (place, rule) in self.chain.rules.iter().enumerate() {
            let Some(opening) = opening_of(rule) else { continue };
            let need = needs.iter().find(|need| need.range == opening.range);
            let is_too_late = |need: &&Need<'_>| self.drops(need) && self.obstacle(need).is_some_and(|at| at < place);
            if need.is_none_or(is_too_late) || kept.contains(&opening) {
                changes.push((opening, Change::Remove(rule.id)));
            } else if need.is_some_and(|need| self.overrules_others(need, place)) {
                too_early.push((opening, rule.id));
            } else {
                kept.push(opening);
            }
        }
        // Only once its successor stands, so that no packet is lost.
        let replaced = too_early.iter().filter(|(opening, _)| kept.contains(opening));
        changes.extend(replaced.map(|(opening, id)| (*opening, Change::Remove(*id))));
        if !changes.is_empty() {
            return changes;
        }

        // Docker and others set that chain's policy to DROP at any time, and rules that are there already lose no packet.
        let is_at_risk = self.table.tool != Tool::Nft && self.table.name == "filter";
        let must_move = |need: &Need<'_>| too_early.iter().any(|(opening, _)| opening.range == need.range);
        for need in needs.iter().filter(|need| is_at_risk || must_move(need) || self.drops(need)) {
            // As late as will do, so that kube-proxy and network policies have their say first.
            let change = match self.obstacle(need) {
                Some(place) => Change::InsertBefore(self.chain.rules[place].id),
                None => Change::Append,
            };
            let wanted = [Side::From, Side::To].map(|side| Opening { side, range: need.range });
            changes.extend(wanted.into_iter().filter(|it| !kept.contains(it)).map(|opening| (opening, change)));
        }
        changes
    }

    /// Whether a rule of ours in this place comes before one that may drop particular traffic, and need not.
    fn overrules_others(&self, need: &Need<'_>, place: usize) -> bool {
        let latest = self.obstacle(need).unwrap_or(self.chain.rules.len());
        let may_drop =
            |rule: &Rule| matches!(rule.action, Action::End(Fate::Dropped) | Action::Jump(_) | Action::Goto(_));
        self.chain.rules.get(place..latest).is_some_and(|rules| rules.iter().any(may_drop))
    }

    fn drops(&self, need: &Need<'_>) -> bool {
        let passage = |packet| Passage::through(self.table, self.name, self.chain, packet, self.firewall.tags(packet));
        need.packets.iter().any(|packet| passage(packet).may_drop())
    }

    /// The place of the first rule that may drop one of the packets.
    fn obstacle(&self, need: &Need<'_>) -> Option<usize> {
        let places = need.packets.iter().filter_map(|packet| {
            let tags = self.firewall.tags(packet);
            self.chain.rules.iter().position(|rule| blocks(self.table, self.chain, rule, packet, tags))
        });
        places.min()
    }
}

fn opening_of(rule: &Rule) -> Option<Opening> {
    let mut tests = rule.tests.iter().filter(|test| test.field != Field::Family);
    let (true, Some(test), None) = (rule.is_ours, tests.next(), tests.next()) else { return None };
    let side = match test.field {
        Field::Source => Side::From,
        Field::Destination => Side::To,
        _ => return None,
    };
    Some(Opening { side, range: ip::parse_net(test.values.first()?)? })
}

#[cfg(test)]
mod tests {
    use super::Change::{Append, InsertBefore, Remove};
    use super::*;
    use crate::config::AcceptForwarding;
    use crate::network::host::testing::{config, firewall, report};

    const FROM: &str = "-A FORWARD -s 10.244.0.0/16 -m comment --comment kube-node-agent -j ACCEPT";
    const TO: &str = "-A FORWARD -d 10.244.0.0/16 -m comment --comment kube-node-agent -j ACCEPT";

    fn changes(accept_forwarding: bool, rules: &str) -> Vec<Change> {
        let accept_forwarding = if accept_forwarding { AcceptForwarding::All } else { AcceptForwarding::Off };
        let (config, report) = (NetworkConfig { accept_forwarding, ..config() }, report());
        let rules = rules.replace("FROM", FROM).replace("TO", TO);
        edits(&firewall(Family::V4, &rules), &needs(&config, &report)).iter().map(|edit| edit.change).collect()
    }

    #[test]
    fn openings_stand_just_before_what_would_drop_pod_traffic() {
        for (rules, expected) in [
            ("-P FORWARD DROP", &[Append, Append][..]),
            ("-P FORWARD ACCEPT", &[Append, Append]),
            ("-P FORWARD DROP; FROM; TO", &[]),
            ("-P FORWARD DROP; FROM", &[Append]),
            ("-P FORWARD DROP; FROM; TO; FROM", &[Remove(3)]),
            ("-P FORWARD DROP; -A FORWARD -s 10.244.0.0/16 -j ACCEPT", &[Append, Append]),
            ("-P FORWARD ACCEPT; -A FORWARD; -A FORWARD -j LOG; -A FORWARD -j REJECT", &[InsertBefore(3); 2]),
            ("-P FORWARD ACCEPT; -N A; -A FORWARD -j A; -A A -i cni0 -j DROP", &[InsertBefore(1); 2]),
            ("-P FORWARD DROP; -N A; -A FORWARD -g A", &[InsertBefore(1); 2]),
            ("-P FORWARD ACCEPT; -A FORWARD -j DROP; FROM; TO", &[Remove(2), Remove(3)]),
            ("-P FORWARD ACCEPT; FROM; TO; -A FORWARD -j DROP", &[]),
            // A policy for one pod, and a Service with no endpoints, keep their effect.
            ("-P FORWARD DROP; -A FORWARD -d 10.244.1.7/32 -j REJECT", &[Append, Append]),
            ("-P FORWARD DROP; -A FORWARD -d 10.96.0.9/32 -j REJECT; FROM; TO", &[]),
            ("-P FORWARD DROP; -A FORWARD -s 10.9.0.0/16 -m comment --comment kube-node-agent -j ACCEPT", &[Remove(1)]),
            ("-P INPUT DROP", &[]),
        ] {
            assert_eq!(changes(true, rules), expected, "{rules}");
        }
    }

    #[test]
    fn without_the_setting_only_our_own_rules_go() {
        let rules = "-P FORWARD DROP; -A FORWARD -s 10.244.0.0/16 -j ACCEPT; FROM; TO";
        assert_eq!(changes(false, rules), [Remove(2), Remove(3)]);
    }
}
