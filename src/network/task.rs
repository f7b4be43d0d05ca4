//! Feeds the router from the watch, the kernel and our own Node, and stores what it last knew.

use std::net::IpAddr;
use std::rc::Rc;
use std::time::Duration;

use ipnet::IpNet;
use tokio::sync::{mpsc, watch};
use tokio::task::JoinHandle;
use tokio::time::Instant;

use super::peer::Peer;
use super::plan::EVERYWHERE;
use super::report::{Availability, Report, Reporter};
use super::roster::Roster;
use super::router::Router;
use super::stored::LastKnown;
use crate::address::Published;
use crate::api::NodeEvent;
use crate::base::retry::{Backoff, RateLimiter, jittered, until};
use crate::base::{publish, store};
use crate::config::{Config, NetworkConfig, Routing};
use crate::health::{Health, Severity};
use crate::{host, netlink};

pub const SUBJECT: &str = "the pod network";
const RECHECK: Duration = Duration::from_secs(300);
const SAVE_DELAY: Duration = Duration::from_millis(500);
/// A longer list is saved more seldom, so that the cost per minute does not grow with the cluster.
const SAVE_DELAY_PER_PEER: Duration = Duration::from_millis(12);

/// What the API server says of our own Node. All empty if there is none.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct OwnNode {
    pub pod_cidrs: Vec<IpNet>,
    /// The InternalIPs, where the kubelet sets them: peers go by those, whatever we would choose.
    pub kubelet_addresses: Option<Vec<IpAddr>>,
}

pub struct Inputs {
    /// Absent in routes-only mode.
    pub name: Option<String>,
    pub peers: mpsc::Receiver<NodeEvent<Peer>>,
    pub own: watch::Receiver<Option<OwnNode>>,
    pub addresses: watch::Receiver<Published>,
    pub server: watch::Receiver<Option<Vec<IpAddr>>>,
    pub stopping: watch::Receiver<bool>,
}

struct Task {
    config: Rc<Config>,
    health: Rc<Health>,
    inputs: Inputs,
    router: Router,
    reporter: Reporter,
    own: OwnNode,
    listed: bool,
    /// Whether what we want has changed since the last pass.
    wishes_changed: bool,
    save_at: Option<Instant>,
    saving: Option<JoinHandle<()>>,
}

/// Returns once `stopping` is set and the peer list is saved.
pub async fn run(
    config: Rc<Config>,
    network: NetworkConfig,
    health: Rc<Health>,
    inputs: Inputs,
    output: watch::Sender<Option<Report>>,
) -> Result<(), netlink::Error> {
    let listed = network.routing == Routing::Off;
    let router = Router::open(network, inputs.name.is_some(), health.clone())?;
    let own = OwnNode::default();
    let mut task = Task {
        config,
        health,
        inputs,
        router,
        reporter: Reporter::default(),
        own,
        listed,
        wishes_changed: true,
        save_at: None,
        saving: None,
    };
    task.restore();
    let powerless = !host::has_net_admin();
    let mut limiter = RateLimiter::new(Duration::from_millis(100), 50);
    let mut backoff = Backoff::new(Duration::from_millis(40), Duration::from_secs(30));
    let (mut recheck_at, mut retry_at) = (Instant::now() + jittered(RECHECK, 0.1), None);
    // A stored range must not be routed before it has been checked against the server's address.
    task.inputs.server.wait_for(Option::is_some).await.ok();
    loop {
        task.read_inputs();
        if task.router.has_work() {
            let repairing = !std::mem::take(&mut task.wishes_changed);
            if repairing {
                limiter.wait().await;
            }
            task.router.absorb_events();
            let started = Instant::now();
            task.health.supervised(SUBJECT, task.router.converge(repairing && retry_at.is_none())).await;
            task.health.metrics.reconcile_seconds.observe(started.elapsed().as_secs_f64());
            retry_at = task
                .router
                .failing
                .then(|| retry_at.filter(|at| *at > started).unwrap_or_else(|| started + backoff.delay()));
            if retry_at.is_none() {
                backoff.reset();
            }
            task.announce(&output, powerless);
        }
        tokio::select! {
            Some(event) = task.inputs.peers.recv() => task.note(event),
            () = task.router.monitor.readable() => task.router.absorb_events(),
            Ok(()) = task.inputs.own.changed() => {}
            Ok(()) = task.inputs.addresses.changed() => {}
            Ok(()) = task.inputs.server.changed() => {}
            () = until(retry_at) => task.router.stale = true,
            () = until(Some(recheck_at)) => {
                (task.router.stale, recheck_at) = (true, Instant::now() + jittered(RECHECK, 0.1));
                task.schedule_save();
            }
            () = until(task.save_at) => task.save(),
            _ = task.inputs.stopping.changed() => {
                task.flush().await;
                return Ok(());
            }
        }
    }
}

impl Task {
    fn name(&self) -> &str {
        self.inputs.name.as_deref().unwrap_or_default()
    }

    fn restore(&mut self) {
        let last = store::load::<LastKnown>(&self.config.state_dir).filter(|last| last.node == self.name());
        let Some(LastKnown { pod_cidrs, kubelet_addresses, peers, .. }) = last else { return };
        self.own = OwnNode { pod_cidrs, kubelet_addresses };
        if !self.listed {
            self.router.roster = Roster::new(peers);
        }
    }

    fn read_inputs(&mut self) {
        while let Ok(event) = self.inputs.peers.try_recv() {
            self.note(event);
        }
        let own = self.inputs.own.borrow_and_update().clone();
        let confirmed = own.is_some() || self.inputs.name.is_none();
        let complete = self.listed && confirmed;
        if let Some(own) = own.filter(|own| *own != self.own) {
            self.own = own;
            self.save_at = Some(Instant::now() + SAVE_DELAY);
        }
        let addresses =
            self.own.kubelet_addresses.clone().unwrap_or_else(|| self.inputs.addresses.borrow().ips.clone());
        let server = self.inputs.server.borrow_and_update().clone().unwrap_or_default();
        let router = &mut self.router;
        if complete && !router.complete {
            self.save_at = Some(Instant::now() + SAVE_DELAY);
        }
        let now = (&self.own.pod_cidrs, &addresses, &server, confirmed, complete);
        if now != (&router.scope.pod_cidrs, &router.scope.addresses, &router.server, router.confirmed, router.complete)
        {
            (router.scope.pod_cidrs, router.scope.addresses) = (self.own.pod_cidrs.clone(), addresses);
            (router.server, router.confirmed, router.complete) = (server, confirmed, complete);
            (router.stale, self.wishes_changed) = (true, true);
        }
    }

    fn note(&mut self, event: NodeEvent<Peer>) {
        let touched = match event {
            NodeEvent::Listed(peers) => {
                // The old list goes first, so that two are never indexed at once.
                self.router.roster = Roster::default();
                self.router.roster =
                    Roster::new(peers.into_iter().filter(|peer| *peer.name != *self.name()).map(Rc::new));
                self.listed = true;
                EVERYWHERE.to_vec()
            }
            NodeEvent::Changed(peer) if *peer.name == *self.name() => return,
            NodeEvent::Changed(peer) => self.router.roster.update(peer),
            NodeEvent::Deleted(peer) => self.router.roster.remove(&peer.name),
        };
        if !touched.is_empty() {
            self.router.touch(touched);
            self.wishes_changed = true;
            self.schedule_save();
        }
    }

    fn announce(&mut self, output: &watch::Sender<Option<Report>>, powerless: bool) {
        let mut report = self.router.report(&mut self.reporter);
        if powerless {
            let fault = "cannot install routes: the agent lacks CAP_NET_ADMIN; run it as root or grant it that";
            report.availability = Availability::Fault(fault.to_owned());
        }
        self.router.ledger.publish(&self.health, report.availability == Availability::Available);
        match &report.availability {
            Availability::Fault(fault) => self.health.raise(SUBJECT, Severity::Fault, fault),
            Availability::Pending(what) if self.router.complete && !report.for_addresses.is_empty() => {
                self.health.raise(SUBJECT, Severity::Waiting, what)
            }
            Availability::Pending(what) => self.health.raise(SUBJECT, Severity::Starting, what),
            Availability::Available if self.router.first_failure => {
                self.health.raise(SUBJECT, Severity::Starting, "retrying a route");
            }
            Availability::Available => self.health.clear(SUBJECT),
        }
        publish(output, Some(report));
    }

    fn schedule_save(&mut self) {
        let delay = SAVE_DELAY + SAVE_DELAY_PER_PEER * self.router.roster.peers().len() as u32;
        self.save_at.get_or_insert(Instant::now() + delay);
    }

    /// Writes in the background, so that a slow disk delays no route.
    fn save(&mut self) {
        self.save_at = None;
        if self.saving.as_ref().is_some_and(|saving| !saving.is_finished()) {
            return self.schedule_save();
        }
        if !self.router.complete {
            return;
        }
        let OwnNode { pod_cidrs, kubelet_addresses } = self.own.clone();
        let peers = self.router.roster.peers().cloned().collect();
        let last = LastKnown { node: self.name().to_owned(), pod_cidrs, kubelet_addresses, peers };
        let (config, health) = (self.config.clone(), self.health.clone());
        self.saving = Some(tokio::task::spawn_local(async move {
            health.track("the stored peer list", Severity::Warning, store::save(&config.state_dir, &last).await);
        }));
    }

    async fn flush(&mut self) {
        while let Some(saving) = self.saving.take().or_else(|| self.save_at.and_then(|_| self.save_now())) {
            saving.await.ok();
        }
    }

    fn save_now(&mut self) -> Option<JoinHandle<()>> {
        self.save();
        self.saving.take()
    }
}
