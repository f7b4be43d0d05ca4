//! Keeps the WireGuard device's peers in line with the routes. The kernel sends no event for a handshake or an outside
//! change, so the device is polled: often while endpoints are being tried, and seldom otherwise.

mod liveness;
mod plan;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use ipnet::IpNet;
use liveness::Liveness;
pub use plan::RouteStates;
use plan::{Plan, Planner};
use tokio::time::Instant;

use super::{device, endpoints};
use crate::base::device::Device;
use crate::base::key::PublicKey;
use crate::health::Health;
use crate::netlink;
use crate::netlink::wireguard::{Change, Handshake, PeerEntry};
use crate::network::{Desired, Kernel, Mirror, View, WireguardMirror};

const FAST_POLL: Duration = Duration::from_secs(1);
const SLOW_POLL: Duration = Duration::from_secs(10);
/// A reading costs in proportion to the peers, so with more of them it is taken more seldom.
const PEERS_THAT_DOUBLE_INTERVAL: f64 = 1000.0;
/// If polled more slowly, a peer's keepalives would add up to as many bytes as a handshake, and pass for one.
const SLOWEST_POLL: Duration = Duration::from_secs(60);
/// How long polling stays fast: long enough to try each of a peer's four endpoints.
const FAST_POLL_PERIOD: Duration = Duration::from_secs(40);

#[derive(Default)]
pub struct WireguardPeers {
    liveness: Liveness,
    /// The keys to plan next.
    touched: BTreeSet<PublicKey>,
    is_freshly_read: bool,
    next_reading: Option<Instant>,
    poll_fast_until: Option<Instant>,
}

impl WireguardPeers {
    pub fn next_reading(&self) -> Option<Instant> {
        self.next_reading
    }

    /// Stops polling until the next resync.
    pub fn pause(&mut self) {
        self.next_reading = None;
    }

    /// The longest that a handshake may go unnoticed, here or at a peer.
    pub fn slow_interval(view: &View<'_>) -> Duration {
        scaled(view, SLOW_POLL)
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
        let polls_fast = view.is_drained || self.poll_fast_until.is_some_and(|until| now < until);
        self.next_reading = Some(now + scaled(view, if polls_fast { FAST_POLL } else { SLOW_POLL }));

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

    /// Updates the device's peers for the keys that were touched, and returns the changes that it made.
    pub async fn converge(
        &mut self,
        kernel: &mut impl Kernel,
        desired: &Desired,
        mirror: &mut Mirror,
        statuses: &dyn RouteStates,
    ) -> Result<Vec<Change>, netlink::Error> {
        let view = View::new(desired, mirror);
        let plan = self.plan(&view, statuses);
        if !plan.changes.is_empty()
            && let Some(link) = device::ready(&view)
        {
            kernel.change_wireguard(link, &plan.changes).await?;
        }
        self.note_applied(&view, &plan);
        if let Some(installed) = &mut mirror.wireguard {
            plan.changes.iter().for_each(|change| installed.note_write(change));
        }
        Ok(plan.changes)
    }

    fn plan(&mut self, view: &View<'_>, statuses: &dyn RouteStates) -> Plan {
        let keys = std::mem::take(&mut self.touched);
        let is_freshly_read = std::mem::take(&mut self.is_freshly_read);
        match &view.kernel.wireguard {
            Some(installed) if device::ready(view).is_some() => {
                Planner { view: *view, statuses, installed, liveness: &self.liveness, is_freshly_read }.plan(&keys)
            }
            _ => Plan::default(),
        }
    }

    /// After a plan was carried out, and before the mirror shows it.
    fn note_applied(&mut self, view: &View<'_>, plan: &Plan) {
        let now = Instant::now();
        for (key, endpoint) in &plan.published {
            self.liveness.note_published(*key, *endpoint);
        }
        for change in &plan.changes {
            let Change::SetPeer { key, endpoint, keepalive, .. } = change else { continue };
            // A peer that has long been silent does not keep polling fast.
            if *keepalive != 0 && !self.liveness.is_unanswered(*key, now) {
                self.poll_fast_until = Some(now + FAST_POLL_PERIOD);
                self.read_by(now + scaled(view, FAST_POLL));
            }
            if endpoint.is_some() {
                self.liveness.note_new_endpoint(*key);
            }
        }
        if plan.needs_reading {
            self.read_by(now + scaled(view, FAST_POLL) - FAST_POLL);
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

/// Reads the device into the mirror, if there is a device.
pub async fn read_device(kernel: &mut impl Kernel, mirror: &mut Mirror) -> Result<(), netlink::Error> {
    if let Some(link) = mirror.own_device(Device::Wireguard).map(|link| link.index) {
        mirror.wireguard = Some(WireguardMirror::new(kernel.read_wireguard(link).await?));
    }
    Ok(())
}

fn scaled(view: &View<'_>, interval: Duration) -> Duration {
    SLOWEST_POLL.min(interval.mul_f64(1.0 + view.peers.all().len() as f64 / PEERS_THAT_DOUBLE_INTERVAL))
}
