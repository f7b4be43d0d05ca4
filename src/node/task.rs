//! Keeps a copy of our Node, registers it when there is none, and has it written whenever something changes.

use std::collections::BTreeMap;
use std::time::Duration;

use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;
use tokio::sync::{mpsc, watch};
use tokio::time::Instant;

use super::conditions::Pressure;
use super::events::Event;
use super::identity::Identity;
use super::record::{Registered, check_ownership};
use super::sync::{Foreign, Progress, Remainder, Writer};
use super::wanted::{Facts, Wanted, own_node, provided_node_ip};
use crate::address::Published;
use crate::api::{self, Api, NodeEvent};
use crate::base::publish;
use crate::base::retry::{Backoff, RateLimiter, jittered, until};
use crate::base::store::{self, Stored};
use crate::cloud::{Instance, Notice};
use crate::config::{Config, Mode};
use crate::health::{Health, Severity};
use crate::host::Machine;
use crate::host::resources::Resources;
use crate::network::{OwnNode, Report};

pub const SUBJECT: &str = "the Node";
/// The kubelet's periods for reading the host and for reporting an unchanged status.
const READ_INTERVAL: Duration = Duration::from_secs(10);
const REPORT_INTERVAL: Duration = Duration::from_secs(300);
const VERSION_INTERVAL: Duration = Duration::from_secs(3600);

pub struct Inputs {
    /// The resource versions that the watch on our Node sees.
    pub versions: mpsc::Receiver<NodeEvent<String>>,
    pub addresses: watch::Receiver<Published>,
    pub instance: watch::Receiver<Option<Instance>>,
    pub notices: watch::Receiver<Option<Vec<Notice>>>,
    pub network: watch::Receiver<Option<Report>>,
}

pub struct Outputs {
    pub uid: watch::Sender<Option<String>>,
    pub own: watch::Sender<Option<OwnNode>>,
    pub provided: watch::Sender<Option<String>>,
}

enum Stop {
    Api(api::Error),
    Foreign(String),
}

impl From<api::Error> for Stop {
    fn from(error: api::Error) -> Stop {
        Stop::Api(error)
    }
}

struct Task<'a> {
    api: &'a Api,
    config: &'a Config,
    health: &'a Health,
    machine: &'a Machine,
    name: &'a str,
    inputs: Inputs,
    outputs: Outputs,
    writer: Writer,
    node: Option<Node>,
    /// Whether the server's copy may differ from `node`.
    stale: bool,
    has_existed: bool,
    /// Keeps us from racing a controller that deletes the Node on sight.
    registrations: RateLimiter,
    register_at: Option<Instant>,
    heartbeat_at: Instant,
    server_version: Option<(String, Instant)>,
    pressure: Pressure,
    /// The UID in the state directory's marker; the outer `None` is "unknown".
    marked: Option<Option<String>>,
    problems: BTreeMap<String, (&'static str, String)>,
}

/// Returns only if the Node turns out to be someone else's.
pub async fn run(
    api: &Api,
    config: &Config,
    health: &Health,
    machine: &Machine,
    name: &str,
    inputs: Inputs,
    outputs: Outputs,
) -> Foreign {
    let mut task = Task {
        api,
        config,
        health,
        machine,
        name,
        inputs,
        outputs,
        writer: Writer::default(),
        node: None,
        stale: true,
        has_existed: false,
        registrations: RateLimiter::new(Duration::from_secs(10), 4),
        register_at: None,
        heartbeat_at: Instant::now() + jittered(REPORT_INTERVAL / 2, 1.0),
        server_version: None,
        pressure: Pressure::default(),
        marked: None,
        problems: BTreeMap::new(),
    };
    let mut backoff = Backoff::for_api();
    loop {
        match health.supervised(SUBJECT, task.pass()).await {
            Ok(retry_at) => {
                backoff.reset();
                task.wait(retry_at).await;
            }
            Err(Stop::Foreign(why)) => return Foreign(why),
            Err(Stop::Api(error)) => {
                task.stale = true;
                if !error.is_general() && !matches!(error.code(), Some(404 | 409)) {
                    let remedy = format!("the agent needs the identity system:node:{name}, or its own from rbac.yaml");
                    health.raise(
                        SUBJECT,
                        Severity::Fault,
                        format!("cannot read or register Node {name}: {}", error.advise(&remedy)),
                    );
                } else if !health.has(SUBJECT) {
                    health.raise(SUBJECT, Severity::Starting, "updating the Node");
                }
                api.pause(&mut backoff, &error).await;
            }
        }
    }
}

/// Early enough that the reading which follows it still falls within the interval.
fn next_report() -> Instant {
    Instant::now() + REPORT_INTERVAL - jittered(READ_INTERVAL, 1.0)
}

impl Task<'_> {
    fn standalone(&self) -> bool {
        self.config.is(Mode::Standalone)
    }

    async fn wait(&mut self, retry_at: Option<Instant>) {
        let tick = self.standalone().then(|| Instant::now() + jittered(READ_INTERVAL, 0.04));
        tokio::select! {
            Some(event) = self.inputs.versions.recv() => self.note(event),
            Ok(()) = self.inputs.addresses.changed() => {}
            Ok(()) = self.inputs.instance.changed() => {}
            Ok(()) = self.inputs.notices.changed() => {}
            Ok(()) = self.inputs.network.changed() => {}
            () = until(retry_at.into_iter().chain(tick).min()) => {}
        }
    }

    /// Only the latest sighting counts, so the echoes of our own writes cost no request.
    fn note(&mut self, mut event: NodeEvent<String>) {
        while let Ok(later) = self.inputs.versions.try_recv() {
            event = later;
        }
        let seen = match event {
            NodeEvent::Listed(mut versions) => {
                // A new list often follows a restart of the server, which may be an upgrade.
                self.server_version.take_if(|(_, read)| read.elapsed() > READ_INTERVAL);
                versions.pop()
            }
            NodeEvent::Changed(version) => Some(version),
            NodeEvent::Deleted(_) => None,
        };
        self.stale |= seen != self.node.as_ref().and_then(ResourceExt::resource_version);
    }

    /// Returns when something that was held back is due.
    async fn pass(&mut self) -> Result<Option<Instant>, Stop> {
        let resources = self.standalone().then(|| Resources::read(&self.config.state_dir));
        if resources.is_some() && self.server_version.as_ref().is_none_or(|(_, read)| read.elapsed() > VERSION_INTERVAL)
        {
            self.server_version = Some((self.api.server_version().await?, Instant::now()));
        }
        let retry_at = loop {
            if self.stale {
                let node = self.api.get(self.name).await?;
                self.adopt(node)?;
            }
            let wanted = self.wanted(resources.as_ref())?;
            let Some(node) = &self.node else {
                if let Some((severity, why)) = self.reason_not_to_register(&wanted) {
                    self.health.raise(SUBJECT, severity, why);
                    break self.register_at.filter(|at| *at > Instant::now());
                }
                let node = self.writer.register(self.api, &wanted).await?;
                self.heartbeat_at = next_report();
                self.adopt(Some(node))?;
                continue;
            };
            match self
                .writer
                .step(self.api, node, &wanted, self.standalone() && self.heartbeat_at <= Instant::now())
                .await?
            {
                Progress::Wrote(node) => self.adopt(Some(*node))?,
                Progress::Refused => self.stale = true,
                Progress::Settled(remainder) => break self.settle(&wanted, remainder).await,
            }
        };
        self.mark().await;
        Ok(retry_at)
    }

    fn identity(&self) -> Result<Identity, Stop> {
        Identity::new(self.config, self.machine, self.name, self.inputs.instance.borrow().as_ref())
            .map_err(Stop::Foreign)
    }

    fn wanted(&mut self, resources: Option<&Resources>) -> Result<Wanted, Stop> {
        let identity = self.identity()?;
        let (addresses, network, notices) =
            (self.inputs.addresses.borrow(), self.inputs.network.borrow(), self.inputs.notices.borrow());
        let host = resources.zip(self.server_version.as_ref()).map(|(resources, (version, _))| {
            (resources, self.pressure.conditions(resources, Instant::now()), version.as_str())
        });
        let Task { config, name, machine, .. } = *self;
        let (network, notices) = (network.as_ref(), notices.as_deref());
        Ok(Wanted::new(
            Facts { config, name, machine, identity, addresses: &addresses, network, notices, host },
            self.node.as_ref(),
        ))
    }

    fn adopt(&mut self, node: Option<Node>) -> Result<(), Stop> {
        let standalone = self.standalone();
        if let Some(node) = node.as_ref().filter(|_| standalone) {
            check_ownership(node, self.machine, self.identity()?.provider_id.as_deref()).map_err(Stop::Foreign)?;
        }
        let uid = node.as_ref().and_then(ResourceExt::uid);
        if uid != *self.outputs.uid.borrow() {
            self.writer.start_over();
            if self.node.is_some() {
                tracing::warn!("Node {} was deleted", self.name);
            }
        }
        let heartbeat =
            |node: &Option<Node>| super::conditions::find(node.as_ref()?, "Ready")?.last_heartbeat_time.clone();
        if self.node.is_some() && heartbeat(&node) != heartbeat(&self.node) {
            self.heartbeat_at = next_report();
        }
        publish(&self.outputs.uid, uid);
        publish(&self.outputs.own, Some(node.as_ref().map(|node| own_node(node, standalone)).unwrap_or_default()));
        publish(
            &self.outputs.provided,
            node.as_ref().and_then(|node| provided_node_ip(node, standalone)).map(str::to_owned),
        );
        self.has_existed |= node.is_some();
        self.register_at.take_if(|_| node.is_some());
        (self.node, self.stale) = (node, false);
        Ok(())
    }

    fn reason_not_to_register(&mut self, wanted: &Wanted) -> Option<(Severity, String)> {
        let (name, now) = (self.name, Instant::now());
        if !self.config.node.register {
            return Some((Severity::Waiting, format!("waiting for the kubelet to register Node {name}")));
        }
        if self.has_existed && !self.config.node.reregister {
            let why =
                format!("Node {name} was deleted and --reregister is off; restart the agent to register it again");
            return Some((Severity::Fault, why));
        }
        if wanted.addresses.is_none() || !wanted.identity.complete || wanted.awaits_network {
            return Some((Severity::Starting, format!("getting ready to register Node {name}")));
        }
        let at = *self.register_at.get_or_insert_with(|| now + jittered(self.registrations.delay(now), 0.5));
        (at > now).then(|| {
            (Severity::Waiting, format!("Node {name} keeps being deleted; pausing before registering it again"))
        })
    }

    async fn settle(&mut self, wanted: &Wanted, Remainder { mut problems, retry_at }: Remainder) -> Option<Instant> {
        for (subject, (_, message)) in &problems {
            self.health.raise(subject, Severity::Unmet, message);
        }
        // The address task has logged this one already.
        let unusable = self.inputs.addresses.borrow().problem.clone().filter(|_| wanted.owns_addresses);
        problems.extend(unusable.map(|message| (String::new(), ("AddressProblem", message))));
        for subject in self.problems.keys().filter(|subject| !problems.contains_key(*subject)) {
            self.health.clear(subject);
        }
        for (_, (reason, message)) in problems.iter().filter(|(subject, new)| self.problems.get(*subject) != Some(new))
        {
            self.writer.events.push(Event { warning: true, reason: (*reason).to_owned(), message: message.clone() });
        }
        self.problems = problems;
        self.mark().await;
        self.writer.events.send(self.api, self.name).await;

        let network_due =
            self.config.network.is_some() && wanted.conditions.iter().all(|it| it.kind != "NetworkUnavailable");
        let notices_due = wanted.cordon.is_none();
        if network_due
            || notices_due
            || !wanted.identity.complete
            || wanted.owns_addresses && wanted.addresses.is_none()
        {
            self.health.raise(SUBJECT, Severity::Starting, "completing the Node");
        } else {
            self.health.clear(SUBJECT);
        }
        retry_at
    }

    async fn mark(&mut self) {
        let uid = self.outputs.uid.borrow().clone();
        if self.marked.as_ref() == Some(&uid) || self.standalone() {
            return;
        }
        let done = match uid.clone() {
            Some(uid) => store::save(&self.config.state_dir, &Registered { uid }).await,
            None => store::remove(&self.config.state_dir.join(Registered::FILE))
                .map(drop)
                .map_err(|error| error.to_string()),
        };
        self.marked = self.health.track("the mark of registration", Severity::Warning, done).map(|()| uid);
    }
}
