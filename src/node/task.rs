//! The loop that keeps the Node as we want it: read it, register or write it until nothing differs, and wait.

use std::rc::Rc;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;
use serde_json::json;
use tokio::time::Instant;

use super::agent_info::{Warning, Warnings};
use super::channels::{Inputs, Outputs};
use super::conditions::{ConditionKind, Pressure};
use super::events::Queue;
use super::identity::Identity;
use super::kubelet_watch::KubeletWatch;
use super::lease::{self, CLONE_SUBJECT, LeaseRequest, LeaseStatus, Overwrites, OwnerHint};
use super::ownership::check_ownership;
use super::problems::{Problems, Reporter, Topic};
use super::registered::RegisteredFile;
use super::registrar::{Registrar, register};
use super::standalone::{Heartbeat, HostStatus, READ_INTERVAL, ServerVersion};
use super::wanted::{NodeSources, Wanted};
use super::writer::{Progress, Writer};
use crate::api::{self, Api, NodeEvent};
use crate::base::publish;
use crate::base::retry::{Backoff, jittered, until};
use crate::config::{Config, Mode};
use crate::health::{Health, Readiness, Severity};
use crate::machine::Machine;
use crate::peers::WantedRecord;

/// The Node is someone else's, and the agent must stop.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Foreign(pub String);

/// Why a reconciliation pass ended early.
#[derive(Debug, thiserror::Error)]
enum PassError {
    #[error(transparent)]
    Api(#[from] api::Error),
    #[error(transparent)]
    Foreign(#[from] Foreign),
}

pub struct NodeTask {
    api: Rc<Api>,
    config: Rc<Config>,
    health: Rc<Health>,
    readiness: Readiness,
    machine: Rc<Machine>,
    name: Rc<str>,
    inputs: Inputs,
    outputs: Outputs,
    /// Our copy of the Node, as the server last showed it.
    node: Option<Node>,
    registrar: Registrar,
    /// The UID of the last Node that this process created.
    registered: Option<String>,
    overwrites: Overwrites,
    writer: Writer,
    kubelet_watch: KubeletWatch,
    /// Only in standalone mode.
    ready_heartbeat: Heartbeat,
    /// Shows `status` that the agent is alive, beside a kubelet too.
    diagnosis_heartbeat: Heartbeat,
    server_version: ServerVersion,
    pressure: Pressure,
    reporter: Reporter,
    events: Queue,
    registered_file: RegisteredFile,
}

impl NodeTask {
    pub fn new(
        api: Rc<Api>,
        config: Rc<Config>,
        health: Rc<Health>,
        machine: Rc<Machine>,
        name: Rc<str>,
        inputs: Inputs,
        outputs: Outputs,
    ) -> NodeTask {
        NodeTask {
            readiness: Readiness::new(health.clone(), "the Node"),
            api,
            config,
            health,
            machine,
            name,
            inputs,
            outputs,
            node: None,
            registrar: Registrar::new(),
            registered: None,
            overwrites: Overwrites::default(),
            writer: Writer::default(),
            kubelet_watch: KubeletWatch::default(),
            ready_heartbeat: Heartbeat::new(ConditionKind::Ready, Instant::now()),
            diagnosis_heartbeat: Heartbeat::new(ConditionKind::PodNetworkDegraded, Instant::now()),
            server_version: ServerVersion::default(),
            pressure: Pressure::default(),
            reporter: Reporter::default(),
            events: Queue::default(),
            registered_file: RegisteredFile::default(),
        }
    }

    /// Returns only if the Node turns out to be someone else's.
    pub async fn run(mut self) -> Foreign {
        let readiness = self.readiness.clone();
        let mut backoff = Backoff::for_api();
        let mut is_stale = true;
        loop {
            match readiness.supervised(self.pass(is_stale)).await {
                Ok(retry_at) => {
                    backoff.reset();
                    is_stale = self.wait(retry_at).await;
                }
                Err(PassError::Api(error)) => {
                    self.report_failure(&error);
                    self.api.pause(&mut backoff, &error).await;
                    is_stale = true;
                }
                Err(PassError::Foreign(foreign)) => return foreign,
            }
        }
    }

    fn standalone(&self) -> bool {
        self.config.is(Mode::Standalone)
    }

    /// Waits until an input changes or a pass is due. Returns whether our copy of the Node is stale.
    async fn wait(&mut self, retry_at: Option<Instant>) -> bool {
        let next_reading = if self.standalone() { Some(Instant::now() + jittered(READ_INTERVAL, 0.04)) } else { None };
        let event = tokio::select! {
            event = self.inputs.changed() => event,
            () = until(retry_at) => None,
            () = until(next_reading) => None,
        };
        let seen_version = match event {
            None => return false,
            Some(NodeEvent::Listed(_)) => {
                // A new list often follows a restart of the server, which may be an upgrade. It may also follow a
                // restore of etcd, after which the same version can stand for other contents.
                self.server_version.forget_unless_recent();
                return true;
            }
            Some(NodeEvent::Changed(version)) => Some(version),
            Some(NodeEvent::Deleted(_)) => None,
        };
        seen_version != self.node.as_ref().and_then(Node::resource_version)
    }

    /// Writes all that can be written. Returns when something that was held back is due.
    async fn pass(&mut self, is_stale: bool) -> Result<Option<Instant>, PassError> {
        let server_version = if self.standalone() { Some(self.server_version.get(&self.api).await?) } else { None };
        if is_stale {
            self.read().await?;
        }
        let host = match server_version {
            Some(version) => Some(HostStatus::read(&self.config.state_dir, &mut self.pressure, version).await),
            None => None,
        };
        loop {
            if !self.writer.backs_off_from_host_fields(Instant::now()) {
                self.overwrites.count();
            }
            self.publish();
            if self.standalone() && !self.check_lease() {
                publish(&self.outputs.record, WantedRecord::Unknown);
                return Ok(None);
            }
            self.overwrites.note_chance_to_write();
            let wanted = self.wanted(host.as_ref())?;
            let as_wanted = self.node.as_ref().map(|node| wanted.with_addresses(node));
            publish(&self.outputs.record, WantedRecord::of(as_wanted.as_ref()));
            let Some(node) = &self.node else {
                if let Err(obstacle) = self.registrar.permit(&self.config.node, &wanted, Instant::now()) {
                    self.readiness.raise(obstacle.severity, obstacle.message);
                    self.update_registered_file().await;
                    return Ok(obstacle.ends_at);
                }
                self.register(&wanted).await?;
                continue;
            };
            let now = Instant::now();
            let has_diagnosis =
                wanted.conditions.iter().any(|it| it.kind == ConditionKind::PodNetworkDegraded && it.is_on(node));
            let heartbeat_due = (self.standalone() && self.ready_heartbeat.is_due(now))
                || (has_diagnosis && self.diagnosis_heartbeat.is_due(now));
            match self.writer.step(&self.api, &self.config, node, &wanted, heartbeat_due, &mut self.events).await? {
                Progress::Wrote(node) => self.update_copy(Some(*node))?,
                Progress::Refused => self.read().await?,
                Progress::Settled { problems, retry_at } => {
                    self.settle(&wanted, problems).await;
                    if self.warnings() != wanted.warnings {
                        continue;
                    }
                    // A heartbeat that is still due was held back, and `retry_at` says until when.
                    let next_heartbeat = Some(self.diagnosis_heartbeat.due_at()).filter(|due| *due > now);
                    return Ok(retry_at.into_iter().chain(next_heartbeat).min());
                }
            }
        }
    }

    async fn read(&mut self) -> Result<(), PassError> {
        let answer = self.api.get(&self.name).await?;
        Ok(self.update_copy(answer)?)
    }

    async fn register(&mut self, wanted: &Wanted) -> Result<(), PassError> {
        let node = register(&self.api, &self.config, wanted, &mut self.events).await?;
        self.registered = node.uid();
        self.ready_heartbeat.note_report(Instant::now());
        self.diagnosis_heartbeat.note_report(Instant::now());
        Ok(self.update_copy(Some(node))?)
    }

    /// Makes the server's answer our copy.
    fn update_copy(&mut self, answer: Option<Node>) -> Result<(), Foreign> {
        if let Some(node) = &answer {
            if self.standalone() {
                check_ownership(node, &self.machine, self.identity()?.provider_id.as_deref()).map_err(Foreign)?;
            }
            self.registrar.note_node_exists();
        }
        if let Some(before) = &self.node {
            if answer.as_ref().and_then(ResourceExt::uid) != before.uid() {
                tracing::warn!("Node {} was deleted", self.name);
                self.writer.reset();
            }
            if let Some(after) = &answer {
                self.overwrites.note_update(before, after, &self.machine, &self.inputs.addresses.borrow().ips);
            }
            self.kubelet_watch.note_update(before, answer.as_ref());
            self.ready_heartbeat.note_update(before, answer.as_ref(), Instant::now());
            self.diagnosis_heartbeat.note_update(before, answer.as_ref(), Instant::now());
        } else if let Some(node) = &answer {
            self.diagnosis_heartbeat.catch_up(node, Instant::now(), Timestamp::now());
        }
        self.node = answer;
        Ok(())
    }

    fn lease_request(&self) -> Option<LeaseRequest> {
        let chosen = &self.inputs.addresses.borrow().ips;
        Some(LeaseRequest::new(
            self.node.as_ref()?,
            self.registered.as_deref(),
            &self.machine,
            chosen,
            &self.overwrites,
        ))
    }

    fn publish(&self) {
        // The ranges of a Node that another machine holds are not this host's to use.
        let has_yielded = *self.inputs.lease_status.borrow() == LeaseStatus::Yielded;
        self.outputs.publish(if has_yielded { None } else { self.node.as_ref() }, self.standalone());
        publish(&self.outputs.lease_request, self.lease_request());
    }

    /// Whether the Lease lets us register or write the Node. If not, the health board says why.
    fn check_lease(&self) -> bool {
        let lease_status = self.inputs.lease_status.borrow().clone();
        let conflict =
            (lease_status == LeaseStatus::Yielded).then(|| lease::yielded_message(&self.name, self.node.as_ref()));
        self.health.track(CLONE_SUBJECT, Severity::Fault, conflict.clone().map_or(Ok(()), Err));
        publish(&self.outputs.clone_conflict, conflict);
        let lease_request = self.lease_request();
        match (&lease_status, &lease_request) {
            (LeaseStatus::Idle | LeaseStatus::Held(_), None) => return true,
            (LeaseStatus::Held(fingerprint), Some(lease_request)) if *fingerprint == lease_request.fingerprint => {
                return true;
            }
            _ => {}
        }
        // A restart is recognised only once the address is chosen, and should not log a wait for the Lease.
        let may_be_restart = self.inputs.addresses.borrow().ips.is_empty()
            || lease_request.is_some_and(|lease_request| lease_request.hint != OwnerHint::Unknown);
        if lease_status == LeaseStatus::Checking && !may_be_restart {
            self.readiness.raise(Severity::Waiting, lease::checking_message(&self.name));
        } else {
            self.readiness.raise(Severity::Starting, "the Node is not written until its Lease is held");
        }
        false
    }

    fn identity(&self) -> Result<Identity, Foreign> {
        Identity::new(&self.config, &self.machine, &self.name, self.inputs.instance.borrow().as_ref()).map_err(Foreign)
    }

    fn wanted(&self, host: Option<&HostStatus>) -> Result<Wanted, Foreign> {
        let addresses = self.inputs.addresses.borrow();
        let network = self.inputs.network.borrow();
        let notices = self.inputs.notices.borrow();
        let findings = self.inputs.findings.borrow();
        let diagnosis = self.inputs.diagnosis.borrow();
        let stand_in = self.inputs.stand_in.borrow();
        let sources = NodeSources {
            config: &self.config,
            name: &self.name,
            machine: &self.machine,
            identity: self.identity()?,
            addresses: &addresses,
            network: network.as_ref(),
            findings: findings.as_ref(),
            diagnosis: diagnosis.as_ref(),
            stand_in: &stand_in,
            notices: notices.as_deref(),
            host,
        };
        let mut wanted = Wanted::new(sources, self.node.as_ref());
        if self.node.as_ref().is_some_and(|node| self.inputs.record.borrow().wants_label(node)) {
            wanted.identity.labels.insert(api::RECORD_LABEL.to_owned(), "true".to_owned());
        }
        wanted.warnings = self.warnings();
        if self.kubelet_watch.wants_addresses_back() {
            wanted.owns_addresses = false;
            wanted.addresses = None;
        }
        Ok(wanted)
    }

    fn warnings(&self) -> Warnings {
        let of_host = match &*self.inputs.findings.borrow() {
            Some(findings) => Some(findings.warnings.iter().map(|it| Warning::new(it.reason(), it)).collect()),
            None if self.config.network.is_none() => Some(Vec::new()),
            None => None,
        };
        let credential_faults = self.inputs.credential_faults.borrow();
        let of_credentials =
            credential_faults.as_ref().map(|faults| faults.iter().map(|it| Warning::new(it.reason(), it)).collect());
        let sources = [
            ("host", of_host),
            ("credentials", of_credentials),
            ("node", self.reporter.warnings()),
            ("settings", self.inputs.settings_warnings.borrow().clone()),
        ];
        sources.into_iter().filter_map(|(source, warnings)| Some((source.to_owned(), warnings?))).collect()
    }

    /// Reports the Node's state: on the health board, in Events and in the registration file.
    async fn settle(&mut self, wanted: &Wanted, mut problems: Problems) {
        if wanted.owns_addresses
            && let Some(message) = &self.inputs.addresses.borrow().problem
        {
            problems.insert(Topic::Addresses, message.clone());
        }
        self.reporter.report(problems, &self.health, &mut self.events);
        self.update_registered_file().await;
        self.events.send(&self.api, &self.name, json!({"component": "kube-node-agent", "host": self.name})).await;
        if wanted.is_fully_known() {
            self.readiness.clear();
        } else {
            self.readiness
                .raise(Severity::Starting, "the Node still awaits its addresses, its routes or cloud metadata");
        }
    }

    async fn update_registered_file(&mut self) {
        if !self.standalone() {
            self.registered_file
                .update(self.node.as_ref().and_then(Node::uid), &self.config.state_dir, &self.health)
                .await;
        }
    }

    fn report_failure(&self, error: &api::Error) {
        if error.is_general() || error.is_stale_write() {
            // The client reports a server that is down, and the next pass repeats a write that met a conflict.
            self.readiness.hold_unready("updating the Node");
            return;
        }
        let name = &self.name;
        let remedy = format!("the agent needs the identity system:node:{name}, or its own from rbac.yaml");
        let message = format!("cannot read or register Node {name}: {}", error.advise(&remedy));
        self.readiness.raise(Severity::Fault, message);
    }
}
