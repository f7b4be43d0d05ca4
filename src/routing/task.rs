//! The routing loop. It owns what is desired, feeds it to the router, and tells the rest of the agent how it went.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Duration;

use ipnet::IpNet;
use tokio::sync::{mpsc, watch};
use tokio::time::Instant;

use super::fault::Fault;
use super::handle::Query;
use super::pending::Cause;
use super::reporter::Reporter;
use super::router::{MISSING_ROUTES, Router};
use crate::address::Published;
use crate::api::{NODE_LIMIT, NodeEvent};
use crate::base::device::Device;
use crate::base::prefix_map::EVERYWHERE;
use crate::base::retry::{RateLimiter, jittered, until};
use crate::base::{publish, store};
use crate::config::{Encrypt, NetworkConfig};
use crate::health::{Health, Readiness, Severity};
use crate::network::{Availability, Desired, Kernel, Moves, Report, Synced, View};
use crate::peers::{LocalNode, OwnNode, Peer, Saver, StoredPeers};
use crate::wireguard::{self, Drain, key};

/// Long enough to try each endpoint of a new peer.
const TIME_TO_ENCRYPT: Duration = Duration::from_secs(60);
/// Both ends of a pair wait this long from when they learn of a new path, and so move at nearly the same moment.
const BEFORE_A_MOVE: Duration = Duration::from_secs(5);
const RESYNC_INTERVAL: Duration = Duration::from_secs(300);

pub struct Inputs {
    /// Absent in routes-only mode.
    pub name: Option<String>,
    pub peers: mpsc::Receiver<NodeEvent<Rc<Peer>>>,
    /// At a first start, the peers as their records have them, while the Nodes are still being read.
    pub unverified: mpsc::Receiver<Vec<Rc<Peer>>>,
    /// Takes each change to the peers, and the stored list, for the tunnel's filter.
    pub admissions: mpsc::UnboundedSender<NodeEvent<Rc<Peer>>>,
    /// Absent until the API server has answered.
    pub own: watch::Receiver<Option<OwnNode>>,
    pub addresses: watch::Receiver<Published>,
    pub server: watch::Receiver<Option<Vec<IpAddr>>>,
    /// Absent until the API server has answered.
    pub service_addresses: watch::Receiver<Option<Vec<IpAddr>>>,
    pub queries: mpsc::Receiver<Query>,
    pub stopping: watch::Receiver<bool>,
    /// Whether the process ends as soon as it is ready.
    pub once: bool,
}

pub struct RoutingTask<K> {
    health: Rc<Health>,
    readiness: Readiness,
    inputs: Inputs,
    output: watch::Sender<Option<Report>>,
    state_dir: PathBuf,
    desired: Desired,
    router: Router<K>,
    reporter: Reporter,
    saver: Saver,
    /// Keeps a fight with another program from spinning.
    repair_limiter: RateLimiter,
    /// Since when some peer has failed to encrypt. Polling WireGuard keeps the passes coming meanwhile.
    plain_since: Option<Instant>,
    drain: Drain,
    /// When each held route moves between the direct path and the tunnel.
    move_times: BTreeMap<IpNet, Instant>,
}

impl<K: Kernel> RoutingTask<K> {
    pub fn new(
        config: NetworkConfig,
        state_dir: &Path,
        kernel: K,
        health: Rc<Health>,
        inputs: Inputs,
        output: watch::Sender<Option<Report>>,
    ) -> RoutingTask<K> {
        RoutingTask {
            readiness: Readiness::new(health.clone(), "the pod network"),
            desired: Desired::restore(config, StoredPeers::default(), inputs.name.as_deref()),
            router: Router::new(kernel, state_dir),
            state_dir: state_dir.to_owned(),
            drain: Drain::default(),
            move_times: BTreeMap::new(),
            reporter: Reporter::default(),
            plain_since: None,
            saver: Saver::new(state_dir.to_owned(), health.clone()),
            repair_limiter: RateLimiter::new(Duration::from_millis(100), 50),
            health,
            inputs,
            output,
        }
    }

    /// Returns once `stopping` is set and the peer list is saved.
    pub async fn run(mut self) {
        let name = self.inputs.name.as_deref();
        if let Some(stored) = store::load::<StoredPeers>(&self.state_dir).await.filter(|stored| stored.is_for(name)) {
            self.desired = Desired::restore(self.desired.config.clone(), stored, name);
            self.admit_all();
        }
        if let Some(name) = name.filter(|_| !self.desired.config.encrypt.is_off()) {
            self.desired.key = key::load_or_make(&self.state_dir, name, &self.health).await;
        }
        if !self.inputs.once {
            self.desired.moves = Moves::Due(BTreeSet::new());
        }
        self.router.resume(&self.desired).await;
        // A stored range must not be routed before it has been checked against the server's address.
        self.inputs.server.wait_for(Option::is_some).await.ok();
        let mut resync_at = Instant::now() + jittered(RESYNC_INTERVAL, 0.1);
        loop {
            self.read_inputs();
            if let Some(cause) = self.router.pending() {
                self.pass(cause).await;
            }
            let retry_at = self.router.next_retry();
            tokio::select! {
                Some(event) = self.inputs.peers.recv() => self.note_peers(event),
                Some(peers) = self.inputs.unverified.recv() => self.note_unverified(peers),
                () = self.router.readable() => self.router.read_events(&self.desired),
                Ok(()) = self.inputs.own.changed() => {}
                Ok(()) = self.inputs.addresses.changed() => {}
                Ok(()) = self.inputs.server.changed() => {}
                Ok(()) = self.inputs.service_addresses.changed() => {}
                Some(query) = self.inputs.queries.recv() => {
                    query(&View::new(&self.desired, self.router.mirror()), self.router.statuses());
                }
                () = until(retry_at) => self.router.request_due_retries(Instant::now()),
                () = tokio::time::sleep_until(resync_at) => {
                    resync_at = Instant::now() + jittered(RESYNC_INTERVAL, 0.1);
                    self.desired.deleted_cidrs.expire(Instant::now());
                    self.router.request_resync(Cause::Drift);
                    self.schedule_save();
                }
                () = until(self.drain.ends) => self.end_drain(),
                () = until(self.move_times.values().min().copied()) => self.release_due_moves(),
                () = until(self.saver.due()) => self.save(),
                () = self.saver.written(self.desired.peers.all().len()) => {}
                _ = self.inputs.stopping.changed() => break,
            }
        }
        self.saver.finish().await;
        if self.saver.due().is_some() {
            self.save();
            self.saver.finish().await;
        }
    }

    fn read_inputs(&mut self) {
        while let Ok(event) = self.inputs.peers.try_recv() {
            self.note_peers(event);
        }
        if let Some(name) = &self.inputs.name {
            let from_server = self.inputs.own.borrow_and_update().clone();
            let is_synced = from_server.is_some();
            let own = from_server.unwrap_or_else(|| self.desired.local.own_node());
            let local = LocalNode::decide(name, own, &self.inputs.addresses.borrow_and_update().ips);
            if is_synced {
                self.set_synced(self.desired.synced.with_own_node());
            }
            self.set_local(local);
        }
        let service_addresses = self.inputs.service_addresses.borrow_and_update().clone();
        if service_addresses.is_some() && service_addresses != self.desired.service_addresses {
            self.desired.service_addresses = service_addresses;
            self.schedule_save();
            self.router.peers_changed(EVERYWHERE);
        }
        let server = self.inputs.server.borrow_and_update().clone().unwrap_or_default();
        if server != self.desired.server {
            self.desired.server = server;
            self.schedule_save();
            self.router.request_resync(Cause::DesiredState);
        }
    }

    fn set_local(&mut self, local: LocalNode) {
        if local == self.desired.local {
            return;
        }
        if self.desired.synced == Synced::Everything {
            self.saver.schedule_soon();
        }
        self.desired.local = local;
        self.router.request_resync(Cause::DesiredState);
    }

    fn set_synced(&mut self, synced: Synced) {
        if synced == self.desired.synced {
            return;
        }
        self.desired.synced = synced;
        // Nothing may be removed until our own Node is known too, so the peers alone need no resync.
        if synced.has_own_node() {
            self.router.request_resync(Cause::DesiredState);
        }
        if synced == Synced::Everything {
            self.saver.schedule_soon();
        }
    }

    fn note_peers(&mut self, event: NodeEvent<Rc<Peer>>) {
        let former_claims = self.desired.peers.affected_claims(&event);
        let touched = match event {
            NodeEvent::Listed(nodes) => {
                let own = nodes.iter().find(|node| self.desired.local.is_named(&node.name));
                self.drain.note_own_node(&self.desired, own.map(Rc::as_ref));
                self.desired.replace_peers(nodes);
                self.admit_all();
                self.set_synced(self.desired.synced.with_peers());
                EVERYWHERE.to_vec()
            }
            NodeEvent::Changed(node) if self.desired.local.is_named(&node.name) => {
                return self.drain.note_own_node(&self.desired, Some(&node));
            }
            // The watch refuses Nodes that are added past the limit. This is for one that comes as a mere change.
            NodeEvent::Changed(peer)
                if self.desired.peers.all().len() >= NODE_LIMIT && self.desired.peers.get(&peer.name).is_none() =>
            {
                return;
            }
            NodeEvent::Changed(peer) => {
                let touched = self.desired.peers.update(peer.clone());
                if !touched.is_empty() {
                    self.inputs.admissions.send(NodeEvent::Changed(peer)).ok();
                }
                touched
            }
            NodeEvent::Deleted(peer) => {
                self.inputs.admissions.send(NodeEvent::Deleted(peer.clone())).ok();
                self.desired.peers.remove(&peer.name)
            }
        };
        self.desired.note_deleted_cidrs(former_claims, Instant::now());
        if !touched.is_empty() {
            self.router.peers_changed(self.desired.widen(touched));
            self.schedule_save();
        }
    }

    /// Like a stored list, these only add routes. Where machines live in the cluster range, a false record could divert
    /// their traffic, so there they are not used.
    fn note_unverified(&mut self, peers: Vec<Rc<Peer>>) {
        let has_list = self.desired.peers.all().len() > 0 || self.desired.synced == self.desired.synced.with_peers();
        if !has_list && !View::new(&self.desired, self.router.mirror()).nodes_live_in_cluster_range() {
            self.desired.replace_peers(peers);
            self.admit_all();
            self.router.peers_changed(EVERYWHERE);
        }
    }

    fn admit_all(&self) {
        self.inputs.admissions.send(NodeEvent::Listed(self.desired.peers.all().cloned().collect())).ok();
    }

    fn release_due_moves(&mut self) {
        let now = Instant::now();
        let due: BTreeSet<IpNet> = self.move_times.extract_if(.., |_, time| *time <= now).map(|(it, _)| it).collect();
        self.router.peers_changed(self.desired.widen(due.iter().copied().collect()));
        self.desired.moves = Moves::Due(due);
    }

    /// Peers can have learnt of this host's `routing` only once it has reached the API server.
    fn schedule_moves(&mut self) {
        if let Moves::Due(due) = &mut self.desired.moves {
            due.clear();
        }
        let time = Instant::now() + BEFORE_A_MOVE;
        for cidr in self.router.held_moves.drain(..).filter(|_| self.desired.synced == Synced::Everything) {
            self.move_times.entry(cidr).or_insert(time);
        }
    }

    fn end_drain(&mut self) {
        self.drain.finish(&mut self.desired);
        if self.router.mirror().own_device(Device::Wireguard).is_some() {
            self.router.request_resync(Cause::DesiredState);
        }
    }

    /// Returns the router's fault, unless that costs only the encryption and this host can do without.
    fn publish_encryption(&self) -> Option<Fault> {
        let encrypt = self.desired.config.encrypt;
        let fault = self.router.fault();
        let tolerated = fault.as_ref().filter(|fault| fault.is_of_wireguard() && encrypt != Encrypt::Require);
        let view = View::new(&self.desired, self.router.mirror());
        wireguard::report_health(&view, tolerated.map(Fault::to_string), &self.health);
        if !encrypt.is_off() {
            self.router.statuses().publish_exposures(&self.health, encrypt == Encrypt::Prefer && tolerated.is_none());
        }
        if tolerated.is_some() { None } else { fault }
    }

    async fn pass(&mut self, cause: Cause) {
        if cause == Cause::Drift {
            self.repair_limiter.wait().await;
        }
        self.router.read_events(&self.desired);
        let started = Instant::now();
        self.readiness.supervised(self.router.converge(&self.desired, &self.health)).await;
        self.health.metrics.reconcile_seconds.observe(started.elapsed().as_secs_f64());
        self.schedule_moves();
        self.publish();
        self.health.clear(MISSING_ROUTES);
    }

    fn publish(&mut self) {
        let fault = self.publish_encryption();
        let view = View::new(&self.desired, self.router.mirror());
        let mut report = self.reporter.report(&view, fault);
        report.has_held_moves = !self.move_times.is_empty();
        let is_plain = self.router.statuses().has_failed_encryption();
        self.plain_since = is_plain.then(|| self.plain_since.unwrap_or_else(Instant::now));
        report.surroundings.has_plain_peer = self.plain_since.is_some_and(|since| since.elapsed() >= TIME_TO_ENCRYPT);
        self.router.statuses().publish(&self.health, report.availability == Availability::Available);
        match &report.availability {
            Availability::Fault(fault) => self.readiness.raise(Severity::Fault, fault),
            Availability::Pending(awaited) => {
                // Until the other tasks have answered, they report what the agent is waiting for.
                let all_answered = report.synced == Synced::Everything && !report.local.addresses.is_empty();
                self.readiness.raise(if all_answered { Severity::Waiting } else { Severity::Starting }, awaited);
            }
            Availability::Available if self.desired.service_addresses.is_none() => {
                self.readiness.raise(Severity::Starting, "reading the address of the Service kubernetes");
            }
            Availability::Available if self.router.is_undecided() => {
                self.readiness.raise(Severity::Starting, "retrying a route");
            }
            Availability::Available => self.readiness.clear(),
        }
        publish(&self.output, Some(report));
    }

    /// Only a complete list is stored.
    fn schedule_save(&mut self) {
        if self.desired.synced == Synced::Everything {
            self.saver.schedule(self.desired.peers.all().len());
        }
    }

    fn save(&mut self) {
        let fences = self.router.mirror().fences.values().map(|fence| fence.destination).collect();
        self.saver.start(StoredPeers { fences, ..View::new(&self.desired, self.router.mirror()).stored_peers() });
    }
}
