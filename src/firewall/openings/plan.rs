//! The rules of `--accept-forwarding`: which are wanted in others' chains, and where. An accept in a table of our own
//! would not do, as every table has its say. Pure.

use std::rc::Rc;

use ipnet::IpNet;

use crate::base::device::POD_BRIDGE;
use crate::base::ip::{self, Family};
use crate::base::prefix_map::{ALL_IPV4, ALL_IPV6};
use crate::config::{AcceptForwarding, NetworkConfig};
use crate::firewall::simulator::{
    Action, Chain, ChainResult, Field, Firewall, Hook, Packet, Payload, PodTraffic, Rule, Table, Tool, Verdict, blocks,
    filters_in_general, mark_test, tunnel_packets,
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
pub struct Need<'a> {
    openings: Vec<Opening>,
    packets: Vec<Packet<'a>>,
}

pub fn needs<'a>(config: &NetworkConfig, report: &'a Report) -> Vec<Need<'a>> {
    let ranges = config.cluster_cidrs.iter().copied();
    match config.accept_forwarding {
        AcceptForwarding::Off => Vec::new(),
        AcceptForwarding::Marked => {
            let packets = ranges.flat_map(|range| [forwarded(range, report), tunnelled(config, range, report)]);
            let packets = packets.flatten().map(|packet| packet.marked(true)).collect();
            vec![Need { openings: vec![Opening::Marked], packets }]
        }
        AcceptForwarding::All => {
            let openings = |range| vec![Opening::From(range), Opening::To(range)];
            ranges.map(|range| Need { openings: openings(range), packets: forwarded(range, report) }).collect()
        }
    }
}

fn forwarded(cluster_cidr: IpNet, report: &Report) -> Vec<Packet<'_>> {
    let family = Family::of_net(cluster_cidr);
    let pod_cidr = family.net_in(&report.pod_cidrs).unwrap_or(cluster_cidr);
    let traffic = PodTraffic { cluster_cidr, pod_cidr, pod_link: Some(POD_BRIDGE) };
    let mut packets = traffic.on_this_host();
    if let Some(underlay) = report.underlay(family) {
        for link in underlay.peer_links.keys().chain([&underlay.uplink]) {
            packets.extend(traffic.with_peers(Some(link)));
        }
        // The way back stands for replies, NodePorts and hostPorts.
        packets.extend(traffic.leaving(&underlay.uplink, &[]).into_iter().flat_map(|out| [out, out.reversed()]));
    }
    packets.retain(|packet| packet.hook == Hook::Forward);
    packets
}

/// What arrives at the tunnels' ports. A report without an address must not cost a rule that stands its place.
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

/// The next edits. A chain loses a rule only when it lacks none, so that no packet is lost.
pub fn edits(firewall: &Firewall, needs: &[Need<'_>]) -> Vec<Edit> {
    let mut edits = Vec::new();
    for table in firewall.tables.iter().filter(|table| filters_in_general(&table.name) && !table.is_owned) {
        for (name, chain) in &table.chains {
            if !matches!(chain.hook, Some(Hook::Forward | Hook::Input)) {
                continue;
            }
            let site = Site { firewall, table, name, chain };
            for (opening, change) in site.changes(&Vec::from_iter(needs.iter().filter_map(|need| site.share(need)))) {
                edits.push(Edit { table: table.clone(), chain: name.clone(), opening, change });
            }
        }
    }
    edits
}

/// One base chain.
struct Site<'a> {
    firewall: &'a Firewall,
    table: &'a Table,
    name: &'a str,
    chain: &'a Chain,
}

impl Site<'_> {
    /// The part of a need that this chain could meet.
    fn share<'p>(&self, need: &Need<'p>) -> Option<Need<'p>> {
        let comes_here = |packet: &Packet<'_>| {
            self.chain.hook == Some(packet.hook)
                && self.table.family.is_none_or(|own| own == packet.family())
                && !(packet.is_marked && self.chain.precedes_mark)
        };
        let packets: Vec<Packet<'p>> = need.packets.iter().copied().filter(comes_here).collect();
        (!packets.is_empty()).then(|| Need { openings: need.openings.clone(), packets })
    }

    fn changes(&self, needs: &[Need<'_>]) -> Vec<(Opening, Change)> {
        let rules = &self.chain.rules;
        let mut ours: Vec<(Opening, usize)> =
            rules.iter().enumerate().filter_map(|(place, rule)| Some((opening_of(rule)?, place))).collect();
        // Docker and ufw set these chains' policy to DROP at any time, and rules that are there already lose no packet.
        let is_at_risk = self.table.tool != Tool::Nft && self.table.name == "filter";
        // Even where the rules that are about to go let everything through.
        let wants_rules = is_at_risk || !ours.is_empty();

        let mut additions = Vec::new();
        for need in needs.iter().filter(|need| wants_rules || self.drops(need)) {
            // As late as will do, so that kube-proxy and network policies have their say first.
            let obstacle = self.obstacle(need);
            let is_too_late = |place: usize| obstacle.is_some_and(|at| at < place) && self.drops(need);
            let is_right = |place: usize| !is_too_late(place) && !self.overrules_others(place, obstacle);
            for opening in need.openings.iter().copied() {
                // iptables removes the first of equal rules, so the last is the one to keep.
                if let Some(kept) = ours.iter().rposition(|(it, place)| *it == opening && is_right(*place)) {
                    ours.remove(kept);
                    continue;
                }
                let first = ours.iter().find(|(it, _)| *it == opening).map(|(_, place)| *place);
                let change = match (obstacle.map(|place| rules[place].id), first) {
                    (Some(before), Some(place)) if is_too_late(place) => Change::Move { from: rules[place].id, before },
                    (Some(before), _) => Change::InsertBefore(before),
                    (None, _) => Change::Append,
                };
                additions.push((opening, change));
            }
        }
        let awaits_mark =
            needs.iter().any(|need| need.openings == [Opening::Marked]) && !self.firewall.has_marking_table;
        if !additions.is_empty() {
            return additions;
        }
        ours.retain(|(opening, _)| !awaits_mark || *opening == Opening::Marked);
        ours.into_iter().map(|(opening, place)| (opening, Change::Remove(rules[place].id))).collect()
    }

    /// Whether a rule of ours in this place comes before one that may drop particular traffic, and need not.
    fn overrules_others(&self, place: usize, obstacle: Option<usize>) -> bool {
        let latest = obstacle.unwrap_or(self.chain.rules.len());
        let may_drop = |rule: &Rule| match &rule.action {
            // ufw empties its chains while it reloads, and a rule that moved meanwhile would end up behind their drops.
            Action::Jump(target) => self.table.chains.get(target).is_none_or(|chain| !chain.rules.is_empty()),
            action => matches!(action, Action::End(Verdict::Dropped) | Action::Goto(_)),
        };
        self.chain.rules.get(place..latest).is_some_and(|rules| rules.iter().any(may_drop))
    }

    fn drops(&self, need: &Need<'_>) -> bool {
        let result =
            |packet| ChainResult::through(self.table, self.name, self.chain, packet, self.firewall.tags(packet));
        need.packets.iter().any(|packet| result(packet).may_drop())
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
