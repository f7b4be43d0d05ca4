//! What the node task hears from other tasks, and what it tells them.

use k8s_openapi::api::core::v1::Node;
use tokio::sync::{mpsc, watch};

use super::agent_info::Warning;
use super::lease::{LeaseRequest, LeaseStatus};
use super::wanted::{own_node, provided_node_ip};
use crate::address::Published;
use crate::api::NodeEvent;
use crate::base::publish;
use crate::cloud::{Instance, Notice};
use crate::faults::{CredentialFault, Findings};
use crate::network::Report;
use crate::peers::{OwnNode, RecordState, WantedRecord};
use crate::probe::Diagnosis;
use crate::stand_in::Presence;

pub struct Inputs {
    /// The resource versions that the watch on our Node sees.
    pub versions: mpsc::Receiver<NodeEvent<String>>,
    pub addresses: watch::Receiver<Published>,
    pub instance: watch::Receiver<Option<Instance>>,
    pub notices: watch::Receiver<Option<Vec<Notice>>>,
    pub network: watch::Receiver<Option<Report>>,
    pub findings: watch::Receiver<Option<Findings>>,
    pub credential_faults: watch::Receiver<Option<Vec<CredentialFault>>>,
    pub settings_warnings: watch::Receiver<Option<Vec<Warning>>>,
    pub diagnosis: watch::Receiver<Option<Diagnosis>>,
    pub stand_in: watch::Receiver<Presence>,
    pub record: watch::Receiver<RecordState>,
    /// Only in standalone mode does it change.
    pub lease_status: watch::Receiver<LeaseStatus>,
}

impl Inputs {
    /// Waits for any input to change. If that is the watch, returns a new list, or else its latest event: only that
    /// one counts, so that the echoes of our own writes cost no request.
    pub(super) async fn changed(&mut self) -> Option<NodeEvent<String>> {
        tokio::select! {
            Some(mut latest) = self.versions.recv() => {
                while let Ok(later) = self.versions.try_recv() {
                    if !matches!(latest, NodeEvent::Listed(_)) {
                        latest = later;
                    }
                }
                Some(latest)
            }
            Ok(()) = self.addresses.changed() => None,
            Ok(()) = self.instance.changed() => None,
            Ok(()) = self.notices.changed() => None,
            Ok(()) = self.network.changed() => None,
            Ok(()) = self.findings.changed() => None,
            Ok(()) = self.credential_faults.changed() => None,
            Ok(()) = self.settings_warnings.changed() => None,
            Ok(()) = self.diagnosis.changed() => None,
            Ok(()) = self.stand_in.changed() => None,
            Ok(()) = self.record.changed() => None,
            Ok(()) = self.lease_status.changed() => None,
            else => std::future::pending().await,
        }
    }
}

pub struct Outputs {
    pub lease_request: watch::Sender<Option<LeaseRequest>>,
    pub own: watch::Sender<Option<OwnNode>>,
    pub provided: watch::Sender<Option<String>>,
    pub record: watch::Sender<WantedRecord>,
    /// Why the Node is left to another machine, while it is.
    pub clone_conflict: watch::Sender<Option<String>>,
}

impl Outputs {
    pub(super) fn publish(&self, node: Option<&Node>, standalone: bool) {
        let own = node.map(|node| own_node(node, standalone)).unwrap_or_default();
        let provided = node.and_then(|node| provided_node_ip(node, standalone));
        publish(&self.own, Some(own));
        publish(&self.provided, provided.map(str::to_owned));
    }
}
