//! The last complete peer list, for a boot while the API server is down.

use std::net::IpAddr;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};
use tokio::task::JoinHandle;
use tokio::time::Instant;

use super::local::OwnNode;
use super::peer::Peer;
use crate::base::store::{self, Stored};
use crate::health::{Health, Severity};

const DELAY: Duration = Duration::from_millis(500);
/// A longer list is saved more seldom, so that the cost per minute does not grow with the cluster.
const DELAY_PER_PEER: Duration = Duration::from_millis(12);

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct StoredPeers {
    /// Empty in routes-only mode.
    pub node: String,
    #[serde(rename = "podCIDRs")]
    pub pod_cidrs: Vec<IpNet>,
    pub kubelet_addresses: Option<Vec<IpAddr>>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_cloud_routes: bool,
    pub peers: Vec<Rc<Peer>>,
    /// The pod CIDRs of Nodes that were lately deleted.
    #[serde(rename = "departed", default, skip_serializing_if = "Vec::is_empty")]
    pub deleted_cidrs: Vec<IpNet>,
    /// The fence routes, which a boot restores before the service runs.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub fences: Vec<IpNet>,
    /// The addresses of the Service `kubernetes`. Absent if the API server has not been asked.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub service_addresses: Option<Vec<IpAddr>>,
}

impl Stored for StoredPeers {
    const FILE: &'static str = "peers.json";
    const VERSION: u32 = 1;
}

impl StoredPeers {
    /// A list that was stored under another name says nothing of this Node.
    pub fn is_for(&self, name: Option<&str>) -> bool {
        self.node == name.unwrap_or_default()
    }

    pub fn own_node(&self) -> OwnNode {
        OwnNode {
            pod_cidrs: self.pod_cidrs.clone(),
            kubelet_addresses: self.kubelet_addresses.clone(),
            has_cloud_routes: self.has_cloud_routes,
        }
    }
}

/// Gathers changes into one write, made in the background so that a slow disk delays no route.
pub struct Saver {
    state_dir: PathBuf,
    health: Rc<Health>,
    due: Option<Instant>,
    writing: Option<JoinHandle<Option<()>>>,
}

impl Saver {
    pub fn new(state_dir: PathBuf, health: Rc<Health>) -> Saver {
        Saver { state_dir, health, due: None, writing: None }
    }

    pub fn due(&self) -> Option<Instant> {
        self.due
    }

    /// For a change that a reboot must not lose, whatever the size of the list.
    pub fn schedule_soon(&mut self) {
        self.due = Some(Instant::now() + DELAY);
    }

    pub fn schedule(&mut self, peer_count: usize) {
        if self.due.is_none() {
            self.due = Some(Instant::now() + DELAY + DELAY_PER_PEER * peer_count as u32);
        }
    }

    /// Starts the write that is due, or puts it off while the last one is still under way.
    pub fn start(&mut self, list: StoredPeers) {
        self.due = None;
        if self.writing.is_some() {
            self.schedule(list.peers.len());
            return;
        }
        let state_dir = self.state_dir.clone();
        let health = self.health.clone();
        self.writing = Some(tokio::task::spawn_local(async move {
            health.track("the stored peer list", Severity::Warning, store::save(&state_dir, &list).await)
        }));
    }

    /// Returns when the write that is under way has ended. If it failed, another is due.
    pub async fn written(&mut self, peer_count: usize) {
        let Some(writing) = &mut self.writing else { return std::future::pending().await };
        let has_failed = !matches!(writing.await, Ok(Some(())));
        self.writing = None;
        if has_failed {
            self.schedule(peer_count);
        }
    }

    /// As [`Saver::written`], but returns at once if none is under way, and tries nothing again.
    pub async fn finish(&mut self) {
        if let Some(writing) = self.writing.take() {
            writing.await.ok();
        }
    }
}
