//! The difference between the cloud's routes and those that the Nodes need. Pure.
//!
//! A route has no name or tag, and two clusters may share a table and a range. So only its target shows whose it is.

use std::collections::{BTreeMap, BTreeSet};

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::interface::{Interface, Route, Write};
use super::node::{Located, Readiness};
use crate::base::ip;
use crate::base::prefix_map::PrefixMap;
use crate::controller::cluster::Document;

/// What outlasts a leader, so that a route can still be known for ours after its Node is gone.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Memory {
    /// The last good ones, as are the next.
    #[serde(rename = "clusterCIDRs")]
    pub cluster_cidrs: Vec<IpNet>,
    /// Where blocks come from: `podRanges`, or without those the same as above.
    #[serde(rename = "podRanges")]
    pub pod_ranges: Vec<IpNet>,
    pub routes: BTreeSet<OwnRoute>,
}

impl Document for Memory {
    const CONFIG_MAP: &'static str = "kube-node-agent-cloud-routes";
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct OwnRoute {
    pub destination: IpNet,
    pub machine: String,
    pub interface: String,
}

impl OwnRoute {
    fn is(&self, route: &Route) -> bool {
        route.machine.as_ref() == Some(&self.machine) || route.interface.as_ref() == Some(&self.interface)
    }
}

/// What one Node lacks.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Need {
    /// Each with the route that is ours once it is made.
    pub writes: Vec<(Write, Option<OwnRoute>)>,
    /// Why no write can give it all its routes.
    pub obstacle: Option<String>,
    /// Whether some table already leads to it.
    pub has_route: bool,
}

#[derive(Debug, Default)]
pub struct Plan<'a> {
    /// The oldest Node first. One with no pod CIDR, or whose machine is not listed, is left out.
    pub needs: Vec<(&'a str, Need)>,
    /// The deletions of our routes that no Node needs.
    pub stale: BTreeSet<Write>,
    /// The routes that are known to be ours, and that exist or are needed.
    pub own: BTreeSet<OwnRoute>,
}

struct Planner<'a> {
    tables: &'a BTreeSet<String>,
    memory: &'a Memory,
    installed: BTreeMap<(&'a str, IpNet), &'a Route>,
    /// The IDs of the Nodes' machines and of their interfaces. A lost Node's machine may have joined another cluster.
    targets: BTreeSet<&'a str>,
}

/// `nodes` are all of the cluster's, the oldest first.
pub fn plan<'a>(nodes: &[Located<'a>], routes: &[Route], tables: &BTreeSet<String>, memory: &Memory) -> Plan<'a> {
    let present = || nodes.iter().filter(|it| it.node.subject.readiness != Readiness::Lost);
    let interfaces = present().filter_map(|it| Some(it.machine?.interface.as_ref()?.id.as_str()));
    let planner = Planner {
        tables,
        memory,
        installed: routes.iter().map(|route| ((route.table.as_str(), route.destination), route)).collect(),
        targets: present().filter_map(|it| it.machine_id).chain(interfaces).collect(),
    };
    let mut plan = Plan::default();
    let mut held: PrefixMap<&str> = PrefixMap::default();
    for Located { node, machine_id, machine } in nodes.iter().copied() {
        let pod_cidrs = &node.subject.pod_cidrs;
        if let (Some(id), Some(interface)) = (machine_id, machine.and_then(|machine| machine.interface.as_ref()))
            && !pod_cidrs.is_empty()
        {
            let rival = pod_cidrs.iter().find_map(|cidr| held.overlapping(*cidr).next());
            let need = match rival {
                Some((cidr, other)) => Need {
                    obstacle: Some(format!(
                        "its pod CIDR overlaps {cidr} of the older Node {other}; delete one of them"
                    )),
                    ..Need::default()
                },
                None => planner.need(pod_cidrs, id, interface, &mut plan.own),
            };
            plan.needs.push((&node.name, need));
        }
        pod_cidrs.iter().for_each(|cidr| held.insert(*cidr, &node.name));
    }

    let size = |cidr: &IpNet| (cidr.max_prefix_len(), cidr.prefix_len());
    let block_sizes: BTreeSet<(u8, u8)> = nodes.iter().flat_map(|it| &it.node.subject.pod_cidrs).map(size).collect();
    // A list in which the cloud knows no Node's machine may be of the wrong account.
    let may_delete = nodes.iter().any(|it| it.machine.is_some());
    for route in routes {
        let remembered = planner.remembered(route);
        plan.own.extend(remembered.cloned());
        let is_in_range = ip::range_around(&memory.pod_ranges, route.destination).is_some();
        let is_a_block = is_in_range && block_sizes.contains(&size(&route.destination));
        let is_ours = remembered.is_some() || (is_a_block && planner.may_take(route));
        if may_delete && is_ours && held.at(route.destination).is_empty() {
            plan.stale.insert(Write::Delete { table: route.table.clone(), destination: route.destination });
        }
    }
    plan
}

impl Planner<'_> {
    fn need(&self, pod_cidrs: &[IpNet], machine: &str, interface: &Interface, own: &mut BTreeSet<OwnRoute>) -> Need {
        let mut need = Need::default();
        for destination in pod_cidrs.iter().copied() {
            let wanted = OwnRoute { destination, machine: machine.to_owned(), interface: interface.id.clone() };
            for table in self.tables {
                let installed = self.installed.get(&(table.as_str(), destination));
                // A stale read must not make us forget a route.
                own.extend(self.memory.routes.get(&wanted).cloned());
                let (table, interface) = (table.clone(), interface.id.clone());
                match installed {
                    Some(route) if wanted.is(route) => {
                        own.insert(wanted.clone());
                        need.has_route = true;
                    }
                    _ if ip::range_around(&self.memory.cluster_cidrs, destination).is_none() => {
                        need.obstacle = Some(format!("{destination} is outside clusterCIDR in the cluster's settings"));
                    }
                    None => need.writes.push((Write::Create { table, destination, interface }, Some(wanted.clone()))),
                    Some(route) if self.remembered(route).is_some() || self.may_take(route) => {
                        need.writes.push((Write::Replace { table, destination, interface }, Some(wanted.clone())));
                    }
                    Some(route) => {
                        let target = route.machine.as_ref().or(route.interface.as_ref()).map_or("a gateway", |id| id);
                        need.obstacle = Some(format!(
                            "{table} already routes {destination} to {target}, which is no Node of this cluster; delete \
                             that route, or give this cluster a range of its own"
                        ));
                    }
                }
            }
        }
        if interface.checks_source && need.obstacle.is_none() {
            need.writes.insert(0, (Write::StopSourceCheck { interface: interface.id.clone() }, None));
        }
        need
    }

    fn remembered(&self, route: &Route) -> Option<&OwnRoute> {
        let first = OwnRoute { destination: route.destination, machine: String::new(), interface: String::new() };
        let known = self.memory.routes.range(first..).take_while(|own| own.destination == route.destination);
        known.into_iter().find(|own| own.is(route))
    }

    /// Whether it leads to one of our machines, or to an interface whose machine is gone. The route to a stopped
    /// machine is a blackhole too, but still names the machine.
    fn may_take(&self, route: &Route) -> bool {
        let is_dead = route.is_blackhole && route.machine.is_none() && route.interface.is_some();
        is_dead || route.machine.iter().chain(&route.interface).any(|id| self.targets.contains(id.as_str()))
    }
}
