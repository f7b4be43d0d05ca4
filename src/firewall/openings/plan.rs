//! Plans the rules of `--accept-forwarding` in other programs' chains. An accept in a table of our own would not do,
//! since a drop in any table is final. Pure.

use std::rc::Rc;

use ipnet::IpNet;

use crate::base::device::POD_BRIDGE;
use crate::base::ip::{self, Family};
use crate::base::prefix_map::{ALL_IPV4, ALL_IPV6};
use crate::config::{AcceptForwarding, NetworkConfig};
use crate::firewall::simulator::{
    ANY_POD_LINK, Action, Chain, ChainResult, Field, Firewall, Hook, Packet, Payload, PodTraffic, Rule, Table, Tool,
    Verdict, blocks, filters_in_general, mark_test, tunnel_packets,
};
use crate::network::Report;
use crate::routing::transport::vxlan;

/// What one of our rules accepts.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Opening {
    From(IpNet),
    To(IpNet),
    Marked,
}

/// Numbers are the IDs of rules.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Change {
    Append,
    InsertBefore(u64),
    /// To an earlier place, in one transaction.
    Move {
        from: u64,
        before: u64,
    },
    Remove(u64),
}

pub struct Edit {
    pub table: Rc<Table>,
    pub chain: String,
    pub opening: Opening,
    pub change: Change,
}

/// Rules that belong together, and the packets that they must let through.
pub struct Requirement<'a> {
    openings: Vec<Opening>,
    packets: Vec<Packet<'a>>,
}

pub fn requirements<'a>(config: &NetworkConfig, report: &'a Report) -> Vec<Requirement<'a>> {
    let ranges = config.cluster_cidrs.iter().copied();
    match config.accept_forwarding {
        AcceptForwarding::Off => Vec::new(),
        AcceptForwarding::Marked => {
            let packets = ranges.flat_map(|range| [forwarded(range, report), tunnelled(config, range, report)]);
            let packets = packets.flatten().map(|packet| packet.marked(true)).collect();
            vec![Requirement { openings: vec![Opening::Marked], packets }]
        }
        AcceptForwarding::All => {
            let openings = |range| vec![Opening::From(range), Opening::To(range)];
            ranges.map(|range| Requirement { openings: openings(range), packets: forwarded(range, report) }).collect()
        }
    }
}

fn forwarded(cluster_cidr: IpNet, report: &Report) -> Vec<Packet<'_>> {
    let family = Family::of_net(cluster_cidr);
    let pod_cidr = family.net_in(&report.pod_cidrs).unwrap_or(cluster_cidr);
    let underlay = report.underlay(family);
    let peer_links = Vec::from_iter(underlay.iter().flat_map(|it| &it.peer_links).map(String::as_str));
    let (traffic, uplink) = (PodTraffic { cluster_cidr, pod_cidr }, underlay.map(|it| it.uplink.as_str()));
    [ANY_POD_LINK, POD_BRIDGE].into_iter().flat_map(|link| traffic.forwarded(link, &peer_links, uplink)).collect()
}

/// The packets that arrive at the tunnels' ports. They are made up even if the report has no address, so that an
/// existing rule is not removed meanwhile.
fn tunnelled<'a>(config: &NetworkConfig, cluster_cidr: IpNet, report: &'a Report) -> Vec<Packet<'a>> {
    let family = Family::of_net(cluster_cidr);
    let anyone = if family == Family::V4 { ALL_IPV4 } else { ALL_IPV6 };
    let underlay = report.underlay(family);
    let own = underlay.map_or(anyone.addr(), |underlay| underlay.address);
    let link = underlay.map_or("", |underlay| underlay.vrf.as_ref().unwrap_or(&underlay.uplink));
    let peers = [anyone].into_iter().chain(underlay.and_then(|underlay| underlay.tunnel_peer).map(IpNet::from));
    let ports = [(config.port, vxlan::is_allowed(config)), (config.wireguard_port, !config.encrypt.is_off())];
    let ports = ports.into_iter().filter(|(_, is_used)| *is_used).map(|(port, _)| Payload::Udp(port));
    peers.flat_map(|peer| ports.clone().map(move |port| tunnel_packets(own, peer, link, port)[0])).collect()
}

/// The next round of edits. Rules are removed from a chain only when none is left to add, so that no packet is lost.
pub fn edits(firewall: &Firewall, requirements: &[Requirement<'_>]) -> Vec<Edit> {
    let mut edits = Vec::new();
    for table in firewall.tables.iter().filter(|table| filters_in_general(&table.name) && !table.is_owned) {
        for (name, chain) in &table.chains {
            if !matches!(chain.hook, Some(Hook::Forward | Hook::Input)) {
                continue;
            }
            let base_chain = BaseChain { firewall, table, name, chain };
            let applicable = Vec::from_iter(requirements.iter().filter_map(|it| base_chain.applicable_part(it)));
            for (opening, change) in base_chain.changes(&applicable) {
                edits.push(Edit { table: table.clone(), chain: name.clone(), opening, change });
            }
        }
    }
    edits
}

/// A base chain, with its table and the firewall that it is in.
struct BaseChain<'a> {
    firewall: &'a Firewall,
    table: &'a Table,
    name: &'a str,
    chain: &'a Chain,
}

impl BaseChain<'_> {
    /// The requirement, cut down to the packets that traverse this chain. `None` if there are none.
    fn applicable_part<'p>(&self, requirement: &Requirement<'p>) -> Option<Requirement<'p>> {
        let comes_here = |packet: &Packet<'_>| {
            self.chain.hook == Some(packet.hook)
                && self.table.family.is_none_or(|own| own == packet.family())
                && !(packet.is_marked && self.chain.precedes_mark)
        };
        let packets: Vec<Packet<'p>> = requirement.packets.iter().copied().filter(comes_here).collect();
        (!packets.is_empty()).then(|| Requirement { openings: requirement.openings.clone(), packets })
    }

    fn changes(&self, requirements: &[Requirement<'_>]) -> Vec<(Opening, Change)> {
        let rules = &self.chain.rules;
        let mut ours: Vec<(Opening, usize)> =
            rules.iter().enumerate().filter_map(|(place, rule)| Some((opening_of(rule)?, place))).collect();
        // Docker and ufw may set these chains' policy to DROP at any time, so the rules are added in advance.
        let is_at_risk = self.table.tool != Tool::Nft && self.table.name == "filter";
        // Our own outdated rules may be all that lets the packets through, so they need successors before they go.
        let wants_rules = is_at_risk || !ours.is_empty();

        let mut additions = Vec::new();
        for requirement in requirements.iter().filter(|requirement| wants_rules || self.drops(requirement)) {
            // Our rules go as late as possible, so that those of kube-proxy and network policies apply first.
            let first_drop = self.first_drop(requirement);
            let is_too_late = |place: usize| first_drop.is_some_and(|at| at < place) && self.drops(requirement);
            let is_right = |place: usize| !is_too_late(place) && !self.bypasses_other_rules(place, first_drop);
            for opening in requirement.openings.iter().copied() {
                // iptables removes the first of equal rules, so the last is the one to keep.
                if let Some(kept) = ours.iter().rposition(|(it, place)| *it == opening && is_right(*place)) {
                    ours.remove(kept);
                    continue;
                }
                let first = ours.iter().find(|(it, _)| *it == opening).map(|(_, place)| *place);
                let change = match (first_drop.map(|place| rules[place].id), first) {
                    (Some(before), Some(place)) if is_too_late(place) => Change::Move { from: rules[place].id, before },
                    (Some(before), _) => Change::InsertBefore(before),
                    (None, _) => Change::Append,
                };
                additions.push((opening, change));
            }
        }
        let awaits_mark =
            requirements.iter().any(|it| it.openings == [Opening::Marked]) && !self.firewall.has_marking_table;
        if !additions.is_empty() {
            return additions;
        }
        ours.retain(|(opening, _)| !awaits_mark || *opening == Opening::Marked);
        ours.into_iter().map(|(opening, place)| (opening, Change::Remove(rules[place].id))).collect()
    }

    /// Whether our rule at this position needlessly precedes one that may drop particular traffic.
    fn bypasses_other_rules(&self, place: usize, first_drop: Option<usize>) -> bool {
        let latest = first_drop.unwrap_or(self.chain.rules.len());
        let may_drop = |rule: &Rule| match &rule.action {
            // ufw empties its chains while it reloads, and a rule that moved meanwhile would end up behind their drops.
            Action::Jump(target) => self.table.chains.get(target).is_none_or(|chain| !chain.rules.is_empty()),
            action => matches!(action, Action::End(Verdict::Dropped) | Action::Goto(_)),
        };
        self.chain.rules.get(place..latest).is_some_and(|rules| rules.iter().any(may_drop))
    }

    fn drops(&self, requirement: &Requirement<'_>) -> bool {
        let result =
            |packet| ChainResult::through(self.table, self.name, self.chain, packet, self.firewall.tags(packet));
        requirement.packets.iter().any(|packet| result(packet).may_drop())
    }

    /// The place of the first rule that may drop one of the packets.
    fn first_drop(&self, requirement: &Requirement<'_>) -> Option<usize> {
        let places = requirement.packets.iter().filter_map(|packet| {
            let tags = self.firewall.tags(packet);
            self.chain.rules.iter().position(|rule| blocks(self.table, self.chain, rule, packet, tags))
        });
        places.min()
    }
}

fn opening_of(rule: &Rule) -> Option<Opening> {
    let mut tests = rule.tests.iter().filter(|test| test.field != Field::Family);
    let (true, Some(test), None) = (rule.is_ours, tests.next(), tests.next()) else { return None };
    let value = test.values.first()?;
    match test.field {
        Field::Source => ip::parse_net(value).map(Opening::From),
        Field::Destination => ip::parse_net(value).map(Opening::To),
        Field::Mark => (*value == mark_test()).then_some(Opening::Marked),
        _ => None,
    }
}

#[cfg(test)]
mod tests;
