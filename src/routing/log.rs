//! The log lines and the count of repairs of one pass.

use ipnet::IpNet;

use super::path::Reason;
use super::status::{RouteVerdict, Statuses};
use crate::base::device::Device;
use crate::base::key::PublicKey;
use crate::base::text::join;
use crate::health::Health;
use crate::netlink::wireguard::Change;
use crate::netlink::{Route, RouteKind, Write};
use crate::network::{self, View};

/// Further lines are only counted, so that a large cluster does not flood the log.
const MAX_LINES: usize = 50;

/// Why a write was made.
#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    Install,
    /// It undoes someone else's change.
    Repair,
}

pub struct PassLog<'a> {
    health: &'a Health,
    changes: usize,
    problems: usize,
}

impl<'a> PassLog<'a> {
    pub fn new(health: &'a Health) -> PassLog<'a> {
        PassLog { health, changes: 0, problems: 0 }
    }

    pub fn device_written(&mut self, device: Device, write: &Write, purpose: Purpose) {
        self.count(purpose);
        self.change(purpose, || format!("{device}: {}", network::describe(write)));
    }

    /// For a route, or one of a transport's entries. Those are counted, and not logged.
    pub fn route_written(&mut self, view: &View<'_>, statuses: &Statuses, write: &Write, purpose: Purpose) {
        self.count(purpose);
        let (verb, route) = match write {
            Write::AddRoute(route) => ("added", route),
            Write::ReplaceRoute(route) => ("replaced", route),
            Write::DeleteRoute(route) => ("removed", route),
            _ => return,
        };
        self.change(purpose, || {
            let whose = whose_range(view, statuses, route, matches!(write, Write::DeleteRoute(_)));
            format!("{verb} route {} {}: {whose}", route.destination, view.kernel.describe(route))
        });
    }

    /// Trying a peer's endpoints in turn is routine, and no repair.
    pub fn wireguard_changed(&mut self, view: &View<'_>, change: &Change, purpose: Purpose) {
        let device = Device::Wireguard;
        let whose = |key: &PublicKey| match view.peers.with_key(*key).next() {
            Some(peer) => format!("Node {}", peer.name),
            None => format!("the key {key}"),
        };
        let line = || match change {
            Change::SetIdentity { port, .. } => format!("{device}: set this host's key and UDP port {port}"),
            Change::SetPeer { key, allow, .. } => format!("{device}: gave {} to {}", join(allow, ", "), whose(key)),
            Change::RemovePeer(key) => format!("{device}: removed {}", whose(key)),
            Change::Revoke(ranges) => format!("{device}: removed {} ranges from peers' allowed IPs", ranges.len()),
        };
        match change {
            Change::SetPeer { key, endpoint, keepalive, allow } if allow.is_empty() => {
                tracing::debug!("{device}: {} has keepalive {keepalive}, new endpoint {endpoint:?}", whose(key));
            }
            _ => {
                self.count(purpose);
                self.change(purpose, line);
            }
        }
    }

    pub fn problem(&mut self, verdict: &RouteVerdict, reason: &Reason) {
        let RouteVerdict { node, pod_cidr, .. } = verdict;
        self.problems += 1;
        if self.problems <= MAX_LINES {
            tracing::warn!("Node {node}, pod CIDR {pod_cidr}: {reason}");
        } else {
            tracing::debug!("Node {node}, pod CIDR {pod_cidr}: {reason}");
        }
    }

    pub fn close(self) {
        for (count, what) in [(self.changes, "route changes"), (self.problems, "peers with problems")] {
            if count > MAX_LINES {
                tracing::info!("and {} more {what}; `kube-node-agent routes` lists every peer", count - MAX_LINES);
            }
        }
    }

    fn count(&self, purpose: Purpose) {
        if purpose == Purpose::Repair {
            self.health.metrics.repairs.inc();
        }
    }

    fn change(&mut self, purpose: Purpose, line: impl FnOnce() -> String) {
        let why = match purpose {
            Purpose::Install => "",
            Purpose::Repair => ", after an outside change",
        };
        self.changes += 1;
        if self.changes <= MAX_LINES {
            tracing::info!("{}{why}", line());
        } else {
            tracing::debug!("{}{why}", line());
        }
    }
}

fn whose_range(view: &View<'_>, statuses: &Statuses, route: &Route, removed: bool) -> String {
    let cidr: IpNet = route.destination;
    if route.is_fence() {
        return if removed { "no longer needed" } else { "keeps pod traffic from the default route" }.to_owned();
    }
    if view.local.pod_cidrs.contains(&cidr) {
        return "this Node's own pod CIDR".to_owned();
    }
    if route.is_to_pod() {
        return "a pod of this host, in a range that is now another Node's".to_owned();
    }
    if route.is_our_local() {
        return if removed { "no longer this Node's probe address" } else { "where this Node answers probes" }
            .to_owned();
    }
    if route.kind == RouteKind::Unreachable {
        return "not this Node's pod CIDR".to_owned();
    }
    match view.peers.claims().at(cidr).iter().min_by_key(|peer| peer.rank()) {
        Some(peer) if removed => format!("no longer the route to Node {}", peer.name),
        Some(peer) => format!("the pod CIDR of Node {}", peer.name),
        None => match statuses.holder(cidr) {
            Some(node) => format!("no longer the pod CIDR of Node {node}"),
            None => "no Node's pod CIDR".to_owned(),
        },
    }
}
