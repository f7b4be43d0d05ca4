//! Which blocks are taken, and which one a Node gets. Pure. Choosing one costs the same whatever the number of Nodes.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use ipnet::IpNet;
use jiff::Timestamp;
use kube::core::SelectorExt;

use super::blocks;
use super::ledger::Reservation;
use super::node::{Node, Request};
use super::rules::Rules;
use crate::base::ip;
use crate::config::{PodRange, Subnet};
use crate::peers::{PeerIndex, tunnel_mac};

/// Why a Node gets no block now.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Shortage {
    #[error("no range in podRanges matches its labels; label it, or add a range for it")]
    NoRange,
    #[error("each range in podRanges that matches it is full; add one, or delete Nodes that are gone")]
    Full,
    #[error(
        "it waits until the agent on Node {node} routes {range}. If that lasts over a minute, see `kube-node-agent \
         status`, and upgrade that agent or take clusterCIDR out of its host's own settings"
    )]
    NotRouted { range: IpNet, node: Rc<str> },
    #[error("it waits for the cloud's labels, which podRanges may select by")]
    Uninitialized,
}

impl Shortage {
    /// The reason of its Event. The first is upstream's.
    pub fn reason(&self) -> Option<&'static str> {
        match self {
            Shortage::NoRange | Shortage::Full => Some("CIDRNotAvailable"),
            Shortage::NotRouted { .. } => Some("RangeNotRouted"),
            Shortage::Uninitialized => None,
        }
    }
}

/// A Node's name, and when its agent counts as stopped.
type Agents = BTreeMap<Rc<str>, Timestamp>;

#[derive(Default)]
pub struct Pool {
    nodes: PeerIndex,
    /// The Nodes that have no pod CIDR, the oldest first.
    requests: BTreeMap<(i64, Rc<str>), Box<Request>>,
    /// By the ranges that they route. Nearly all share one entry.
    agents: BTreeMap<Option<Vec<IpNet>>, Agents>,
    /// Each lasts until its Node has pod CIDRs or is gone.
    reservations: Vec<Reservation>,
    /// The number at which a search begins. It only moves on and round, so that freed blocks are used last.
    cursors: BTreeMap<Subnet, u128>,
    /// Spares a search of those that had no free block, until one may have been freed.
    full: BTreeSet<Subnet>,
}

impl Pool {
    pub fn new(nodes: Vec<Node>, mut reservations: Vec<Reservation>) -> Pool {
        let mut pool = Pool::default();
        nodes.into_iter().for_each(|node| pool.update(node));
        reservations.retain(|reservation| pool.request(&reservation.node).is_some());
        Pool { reservations, ..pool }
    }

    pub fn update(&mut self, Node { peer, request, agent }: Node) {
        let name = peer.name.clone();
        let before = self.nodes.get(&name).cloned();
        if before.is_some_and(|it| it.addresses != peer.addresses || it.created != peer.created) {
            self.full.clear();
        }
        self.forget(&name);
        match request {
            Some(request) => drop(self.requests.insert((peer.created, name.clone()), request)),
            None => self.end_reservations(&name, &peer.pod_cidrs),
        }
        if let Some(agent) = agent {
            self.agents.entry(agent.cluster_cidrs).or_default().insert(name, agent.silent_from);
        }
        self.nodes.update(peer);
    }

    /// A Node that a finalizer holds is not gone, and keeps its blocks.
    pub fn remove(&mut self, name: &Rc<str>) {
        self.forget(name);
        self.end_reservations(name, &[]);
        self.nodes.remove(name);
        self.full.clear();
    }

    fn forget(&mut self, name: &Rc<str>) {
        if let Some(known) = self.nodes.get(name) {
            self.requests.remove(&(known.created, name.clone()));
        }
        self.agents.retain(|_, agents| {
            agents.remove(name);
            !agents.is_empty()
        });
    }

    fn end_reservations(&mut self, name: &str, held: &[IpNet]) {
        for ended in self.reservations.extract_if(.., |reservation| *reservation.node == *name) {
            if ended.pod_cidrs != held {
                self.full.clear();
            }
        }
    }

    /// Call this when the Service ranges have changed.
    pub fn search_anew(&mut self) {
        self.full.clear();
    }

    pub fn request(&self, name: &Rc<str>) -> Option<&Request> {
        self.requests.get(&(self.nodes.get(name)?.created, name.clone())).map(Box::as_ref)
    }

    /// The Nodes that have no pod CIDR, the oldest first.
    pub fn waiting(&self) -> impl ExactSizeIterator<Item = (&Rc<str>, &Request)> {
        self.requests.iter().map(|((_, name), request)| (name, request.as_ref()))
    }

    pub fn reservations(&self) -> &[Reservation] {
        &self.reservations
    }

    /// Each Node's name with each of its pod CIDRs.
    pub fn held(&self) -> impl Iterator<Item = (&Rc<str>, IpNet)> {
        self.nodes.all().flat_map(|node| node.pod_cidrs.iter().map(|cidr| (&node.name, *cidr)))
    }

    /// Reserves blocks from the first range that matches the Node and has room. `None` if the Node needs none.
    pub fn reserve(&mut self, name: &Rc<str>, rules: &Rules, now: Timestamp) -> Option<Result<Reservation, Shortage>> {
        let request = self.request(name)?;
        if request.is_uninitialized && rules.ranges.iter().any(|range| !range.selector.selects_all()) {
            return Some(Err(Shortage::Uninitialized));
        }
        let resource_version = request.version.clone();
        let matching = Vec::from_iter(rules.ranges.iter().filter(|range| range.selector.matches(&request.labels)));
        Some(self.choose(name, &matching, &rules.services, now).map(|pod_cidrs| {
            let reservation = Reservation { node: name.clone(), resource_version, pod_cidrs };
            // One for other blocks stays, since a write that an earlier leader began may still arrive.
            self.reservations.retain(|other| (&other.node, &other.pod_cidrs) != (name, &reservation.pod_cidrs));
            self.reservations.push(reservation.clone());
            reservation
        }))
    }

    fn choose(
        &mut self,
        name: &str,
        ranges: &[&PodRange],
        services: &[IpNet],
        now: Timestamp,
    ) -> Result<Vec<IpNet>, Shortage> {
        for range in ranges {
            if let Some(reserved) = self.reserved_in(range, name, services) {
                return Ok(reserved);
            }
            let free: Option<Vec<IpNet>> = range.subnets.iter().map(|it| self.free_block(*it, services)).collect();
            let Some(free) = free else { continue };
            let chosen = || range.subnets.iter().copied().zip(free.iter().copied());
            // The Node waits, as a block from a later range could never be corrected.
            for (subnet, block) in chosen() {
                if let Some(node) = self.agent_that_lacks(block, subnet.cidr, now) {
                    return Err(Shortage::NotRouted { range: subnet.cidr, node });
                }
            }
            self.cursors.extend(chosen().map(|(subnet, block)| (subnet, blocks::touched_by(subnet, block).end)));
            return Ok(free);
        }
        Err(if ranges.is_empty() { Shortage::NoRange } else { Shortage::Full })
    }

    /// The blocks that the Node was to get before, if they still fit.
    fn reserved_in(&self, range: &PodRange, name: &str, services: &[IpNet]) -> Option<Vec<IpNet>> {
        let fits = |(subnet, block): (&Subnet, &IpNet)| {
            blocks::is_block_of(*subnet, *block) && self.in_the_way(*block, services).is_none()
        };
        let own = self.reservations.iter().filter(|reservation| *reservation.node == *name).map(|it| &it.pod_cidrs);
        let mut complete = own.filter(|blocks| blocks.len() == range.subnets.len());
        complete.find(|blocks| range.subnets.iter().zip(*blocks).all(fits)).cloned()
    }

    fn free_block(&mut self, subnet: Subnet, services: &[IpNet]) -> Option<IpNet> {
        if self.full.contains(&subnet) {
            return None;
        }
        let held = self.nodes.claims().within(subnet.cidr).map(|(net, _)| blocks::touched_by(subnet, net).end);
        let cursor = *self.cursors.entry(subnet).or_insert_with(|| held.max().unwrap_or(0));
        let found = [cursor..blocks::count(subnet), 0..cursor].into_iter().find_map(|mut numbers| {
            while !numbers.is_empty() {
                let block = blocks::block(subnet, numbers.start)?;
                match self.in_the_way(block, services).or_else(|| self.reserved_over(block)) {
                    Some(taken) => numbers.start = blocks::touched_by(subnet, taken).end,
                    None => return Some(block),
                }
            }
            None
        });
        if found.is_none() {
            self.full.insert(subnet);
        }
        found
    }

    /// A range that overlaps `block` and may not be given out. Agents would not route a block that covers a Node's
    /// address, or that has another's tunnel MAC.
    fn in_the_way(&self, block: IpNet, services: &[IpNet]) -> Option<IpNet> {
        let of_nodes = self.nodes.claims().overlapping(block).chain(self.nodes.addresses().within(block));
        let mut taken = services.iter().copied().filter(|it| ip::overlap(*it, block)).chain(of_nodes.map(|it| it.0));
        taken.next().or_else(|| self.nodes.mac_collisions(block).first().map(|_| block))
    }

    fn reserved_over(&self, block: IpNet) -> Option<IpNet> {
        let is_ipv6 = |net: IpNet| net.addr().is_ipv6();
        self.reservations.iter().flat_map(|reservation| reservation.pod_cidrs.iter().copied()).find_map(|other| {
            let shares_mac = is_ipv6(block) && is_ipv6(other) && tunnel_mac(block) == tunnel_mac(other);
            if ip::overlap(block, other) { Some(other) } else { shares_mac.then_some(block) }
        })
    }

    /// The Node of a running agent that would not route `block`. One that already leaves out a Node in `range` does not
    /// count: `status` names it, and it must not keep all new Nodes from working.
    fn agent_that_lacks(&self, block: IpNet, range: IpNet, now: Timestamp) -> Option<Rc<str>> {
        let in_use = || self.nodes.claims().within(range).map(|(cidr, _)| cidr);
        let lacks = |routed: &Option<Vec<IpNet>>| match routed {
            Some(routed) => {
                let routes = |cidr: IpNet| ip::range_around(routed, cidr).is_some();
                !routed.is_empty() && !routes(block) && in_use().all(routes)
            }
            None => in_use().next().is_none(),
        };
        let mut agents = self.agents.iter().filter(|(routed, _)| lacks(routed)).flat_map(|(_, agents)| agents);
        agents.find(|(_, silent_from)| now < **silent_from).map(|(name, _)| name.clone())
    }
}
