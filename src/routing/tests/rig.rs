//! The routing loop on a scripted kernel, for tests with paused time.

use std::net::IpAddr;
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use tokio::sync::{mpsc, watch};
use tokio::task::JoinHandle;

use super::scripted::ScriptedKernel;
use super::world::*;
use crate::address::Published;
use crate::api::NodeEvent;
use crate::base::testing::pass;
use crate::health::{Health, Severity};
use crate::network::{Availability, Report};
use crate::peers::{OwnNode, Peer};
use crate::routing::task::{Inputs, RoutingTask};

pub const MOMENT: Duration = Duration::from_millis(1);
pub const SECOND: Duration = Duration::from_secs(1);
pub const MINUTE: Duration = Duration::from_secs(60);

pub struct Rig {
    pub kernel: ScriptedKernel,
    pub health: Rc<Health>,
    peers: mpsc::Sender<NodeEvent<Rc<Peer>>>,
    pub unverified: mpsc::Sender<Vec<Rc<Peer>>>,
    pub own: watch::Sender<Option<OwnNode>>,
    pub server: watch::Sender<Option<Vec<IpAddr>>>,
    pub report: watch::Receiver<Option<Report>>,
    stop: watch::Sender<bool>,
    task: JoinHandle<()>,
}

impl Rig {
    /// The API server has not answered yet.
    pub async fn start(kernel: ScriptedKernel, state_dir: &Path) -> Rig {
        Rig::with_settings("", kernel, state_dir).await
    }

    pub async fn with_settings(settings: &str, kernel: ScriptedKernel, state_dir: &Path) -> Rig {
        let health = Rc::new(Health::default());
        let (peers, events) = mpsc::channel(8);
        let (unverified, from_records) = mpsc::channel(1);
        let (own, stop) = (watch::Sender::new(None), watch::Sender::new(false));
        let server = watch::Sender::new(Some(Vec::new()));
        let inputs = Inputs {
            name: Some("n1".into()),
            peers: events,
            unverified: from_records,
            admissions: mpsc::unbounded_channel().0,
            own: own.subscribe(),
            addresses: watch::channel(Published { ips: vec![ip("192.0.2.11")], ..Published::default() }).1,
            server: server.subscribe(),
            service_addresses: watch::channel(Some(Vec::new())).1,
            queries: mpsc::channel(1).1,
            stopping: stop.subscribe(),
            once: false,
        };
        let (output, report) = watch::channel(None);
        let task = RoutingTask::new(config(settings), state_dir, kernel.clone(), health.clone(), inputs, output);
        assert!(!health.obstacles().is_empty(), "ready before it has run");
        let task = tokio::task::spawn_local(task.run());
        pass(MOMENT).await;
        Rig { kernel, health, peers, unverified, own, server, report, stop, task }
    }

    pub async fn synced(kernel: ScriptedKernel, state_dir: &Path, peers: Vec<Peer>) -> Rig {
        let rig = Rig::start(kernel, state_dir).await;
        rig.own.send_replace(Some(own_node()));
        rig.send(NodeEvent::Listed(peers)).await;
        rig
    }

    pub async fn send(&self, event: NodeEvent<Peer>) {
        self.peers.send(event.map(Rc::new)).await.unwrap();
        pass(MOMENT).await;
    }

    pub async fn stop(self) {
        self.stop.send_replace(true);
        self.task.await.unwrap();
    }

    pub fn availability(&self) -> Availability {
        self.report.borrow().as_ref().unwrap().availability.clone()
    }

    pub fn severities(&self) -> Vec<Severity> {
        self.health.concerns().iter().map(|concern| concern.severity).collect()
    }

    pub fn dumps(&self) -> usize {
        self.kernel.tables.borrow().dumps
    }

    pub fn attempts(&self) -> usize {
        self.kernel.tables.borrow().attempts.len()
    }
}
