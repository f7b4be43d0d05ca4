//! Keeps the WireGuard device's peers in line with the routes. The kernel tells of no handshake and no outside
//! change, so the device is read again and again: often while peers are being sought, and seldom at rest.

mod liveness;
mod plan;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use ipnet::IpNet;
use liveness::Liveness;
pub use plan::RouteStates;
use plan::{Plan, Planner, Reading};
use tokio::time::Instant;

use super::{device, endpoints};
use crate::base::key::PublicKey;
use crate::health::Health;
use crate::netlink::wireguard::{Change, Handshake, PeerEntry};
use crate::network::View;

const QUICK: Duration = Duration::from_secs(1);
const SLOW: Duration = Duration::from_secs(10);
/// A reading costs in proportion to the peers, so with more of them it is taken more seldom.
const PEERS_PER_INTERVAL: f64 = 1000.0;
/// More keepalives than fit in this would pass for a handshake.
const SLOWEST: Duration = Duration::from_secs(60);
/// Time for each of a peer's four endpoints to be tried.
const HURRY: Duration = Duration::from_secs(40);

#[derive(Default)]
pub struct WireguardPeers {
    liveness: Liveness,
    /// The keys to plan next.
    touched: BTreeSet<PublicKey>,
    is_freshly_read: bool,
    next_reading: Option<Instant>,
    hurry_until: Option<Instant>,
}

impl WireguardPeers {
    pub fn next_reading(&self) -> Option<Instant> {
        self.next_reading
    }

    /// Until the next resync.
    pub fn pause(&mut self) {
        self.next_reading = None;
    }

    /// The longest that a handshake may go unnoticed, here or at a peer.
    pub fn slow_interval(view: &View<'_>) -> Duration {
        scaled(view, SLOW)
    }

    /// Returns the ranges that have waited for a handshake which has now come.
    pub fn note_reading(&mut self, view: &View<'_>, statuses: &dyn RouteStates, now: Instant) -> Vec<IpNet> {
        let Some(installed) = &view.kernel.wireguard else {
            *self = WireguardPeers::default();
            return Vec::new();
        };
        self.liveness.note_reading(&installed.interface, now);
        self.is_freshly_read = true;
        self.touched.extend(installed.interface.peers.keys().copied().chain(view.peers.keys()));
        let is_hurried = view.is_drained || self.hurry_until.is_some_and(|until| now < until);
        self.next_reading = Some(now + scaled(view, if is_hurried { QUICK } else { SLOW }));

        let in_session = installed.interface.peers.iter().filter(|(_, entry)| entry.handshake == Handshake::Recent);
        let nodes = in_session.flat_map(|(key, _)| view.peers.with_key(*key));
        nodes.flat_map(|node| plan::awaited_ranges(statuses, node)).collect()
    }

    /// After the routes of `region` were planned.
    pub fn note_region(&mut self, view: &View<'_>, region: IpNet) {
        let Some(installed) = &view.kernel.wireguard else { return };
        let nodes = view.peers.claims().within(region).chain(view.peers.addresses().within(region));
        self.touched.extend(nodes.filter_map(|(_, node)| node.offer()).map(|offer| offer.key));
        self.touched.extend(installed.owners_within(region));
    }

    /// For the keys that were touched since the last plan.
    pub fn plan(&mut self, view: &View<'_>, statuses: &dyn RouteStates) -> Plan {
        let keys = std::mem::take(&mut self.touched);
        let reading = if std::mem::take(&mut self.is_freshly_read) { Reading::Fresh } else { Reading::Old };
        match &view.kernel.wireguard {
            Some(installed) if device::ready(view).is_some() => {
                Planner { view: *view, statuses, installed, liveness: &self.liveness, reading }.plan(&keys)
            }
            _ => Plan::default(),
        }
    }

    /// After a plan was carried out, and before the mirror shows it.
    pub fn note_applied(&mut self, view: &View<'_>, plan: &Plan) {
        let now = Instant::now();
        for (key, endpoint) in &plan.published {
            self.liveness.note_published(*key, *endpoint);
        }
        for change in &plan.changes {
            let Change::SetPeer { key, endpoint, keepalive, .. } = change else { continue };
            // A peer that stays away is tried at the slow pace.
            if *keepalive != 0 && !self.liveness.is_unanswered(*key, now) {
                self.hurry_until = Some(now + HURRY);
                self.read_by(now + scaled(view, QUICK));
            }
            if endpoint.is_some() {
                self.liveness.note_new_endpoint(*key);
            }
        }
        if plan.needs_reading {
            self.read_by(now + scaled(view, QUICK) - QUICK);
        }
    }

    fn read_by(&mut self, latest: Instant) {
        self.next_reading = Some(self.next_reading.map_or(latest, |planned| planned.min(latest)));
    }

    pub fn publish(&self, view: &View<'_>, health: &Health) {
        if view.config.encrypt.is_off() {
            return;
        }
        let mut counts: BTreeMap<&str, i64> = BTreeMap::new();
        let now = Instant::now();
        for (key, entry) in view.kernel.wireguard.iter().flat_map(|installed| &installed.interface.peers) {
            *counts.entry(self.kind_of_endpoint(view, *key, entry, now)).or_default() += 1;
        }
        for kind in ["internal", "external", "learnt", "unanswered", "untried"] {
            health.metrics.set_wireguard_peers(kind, counts.get(kind).copied().unwrap_or_default());
        }
    }

    fn kind_of_endpoint(&self, view: &View<'_>, key: PublicKey, entry: &PeerEntry, now: Instant) -> &'static str {
        if self.liveness.is_unanswered(key, now) {
            return "unanswered";
        }
        let Some(endpoint) = entry.endpoint.filter(|_| entry.handshake != Handshake::Never) else { return "untried" };
        match view.peers.with_key(key).find(|node| endpoints::candidates(view, node).contains(&endpoint)) {
            Some(node) if node.addresses.contains(&endpoint.ip()) => "internal",
            Some(_) => "external",
            None => "learnt",
        }
    }
}

fn scaled(view: &View<'_>, interval: Duration) -> Duration {
    SLOWEST.min(interval.mul_f64(1.0 + view.peers.all().len() as f64 / PEERS_PER_INTERVAL))
}
