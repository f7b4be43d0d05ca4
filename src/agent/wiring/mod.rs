//! Starts the tasks and joins them with channels. Those that need the Node's name start once it is known.

mod addresses;
mod network;
mod node;

use std::net::IpAddr;
use std::rc::Rc;

use tokio::net::UnixListener;
use tokio::sync::{Notify, mpsc, watch};
use tokio::task::JoinSet;

use crate::address::Published;
use crate::api::Api;
use crate::base::failure::Failure;
use crate::base::pod;
use crate::cloud::{Instance, Notice, Provider};
use crate::cluster_settings::{Follower, Start, ThisCluster};
use crate::config::{Config, HostSettings, Mode, NetworkConfig, StoredSettings};
use crate::faults::{Findings, await_confinement};
use crate::health::{Health, Readiness};
use crate::host::LookRequest;
use crate::machine::Machine;
use crate::netlink;
use crate::network::Report;
use crate::nftables::Shields;
use crate::node::{Identity, Warning, certified_name, is_named_by_certificate, node_name};
use crate::peers::{OwnNode, RecordState, Records, WantedRecord};
use crate::probe::Diagnosis;
use crate::routing::{Query, RoutingHandle};
use crate::snapshot::SnapshotServer;
use crate::stand_in::Presence;

/// A reader that falls this far behind makes the watch wait.
const EVENTS_IN_FLIGHT: usize = 64;

/// A task ends only with a failure, or when it has nothing left to do.
pub type Tasks = JoinSet<Result<(), Failure>>;

pub struct Wiring {
    /// Stands in for the tasks that have yet to start.
    readiness: Readiness,
    config: Rc<Config>,
    /// Whether the agent ends as soon as it is ready. It then publishes nothing that must be kept up to date.
    once: bool,
    health: Rc<Health>,
    machine: Rc<Machine>,
    api: Rc<Api>,
    shields: Rc<Shields>,
    stopping: watch::Receiver<bool>,
    latest: Latest,
    routing: RoutingHandle,
    looks: mpsc::Sender<LookRequest>,
}

/// The channels between features. Each holds only its latest value, and wakes a reader only when that changes.
#[derive(Default)]
struct Latest {
    /// The API server's addresses, from the resolver.
    server: watch::Sender<Option<Vec<IpAddr>>>,
    server_port: watch::Sender<Option<u16>>,
    awaits_server: watch::Sender<bool>,
    /// From the cloud.
    instance: watch::Sender<Option<Instance>>,
    notices: watch::Sender<Option<Vec<Notice>>>,
    addresses: watch::Sender<Published>,
    /// The kubelet's `--node-ip`, from the Node. A choice of addresses names the value that it answers, and the Node
    /// task ignores one for any other.
    provided: watch::Sender<Option<String>>,
    /// The Node's pod CIDRs, and a kubelet's addresses.
    own: watch::Sender<Option<OwnNode>>,
    clone_conflict: watch::Sender<Option<String>>,
    /// From routing. It names the `LocalNode` that it was made for, and the Node task ignores one for any other.
    report: watch::Sender<Option<Report>>,
    /// These three end in the Node's condition and annotations, which change none of this Node's routes.
    findings: watch::Sender<Option<Findings>>,
    diagnosis: watch::Sender<Option<Diagnosis>>,
    stand_in: watch::Sender<Presence>,
    expects_services: watch::Sender<bool>,
    settings_warnings: watch::Sender<Option<Vec<Warning>>>,
    /// Whether the cluster has records.
    records: watch::Sender<Records>,
    wanted_record: watch::Sender<WantedRecord>,
    /// It decides a label, which is no part of the record.
    record: watch::Sender<RecordState>,
}

/// The receiving ends of requests to tasks that have yet to start.
pub struct Requests {
    pub queries: mpsc::Receiver<Query>,
    pub looks: mpsc::Receiver<LookRequest>,
    pub plugin_calls: Option<UnixListener>,
}

fn netlink_failure(error: netlink::Error) -> Failure {
    Failure::Other(format!("cannot open a netlink socket: {error}"))
}

pub fn spawn<T>(tasks: &mut Tasks, task: impl Future<Output = T> + 'static) {
    tasks.spawn_local(async {
        task.await;
        Ok(())
    });
}

impl Wiring {
    pub fn new(
        config: Rc<Config>,
        health: Rc<Health>,
        shields: Rc<Shields>,
        once: bool,
        stopping: watch::Receiver<bool>,
    ) -> Result<(Wiring, Requests), Failure> {
        let api = Api::new(&config.kubeconfig, health.clone())
            .awaiting_kubeconfig(config.bootstrap_kubeconfig.is_some() || config.is_default_worker)
            .obeying_retry_after(once);
        let (routing, queries) = RoutingHandle::new();
        let (looks, look_requests) = mpsc::channel(1);
        let wiring = Wiring {
            readiness: Readiness::new(health.clone(), "the Node's name"),
            config,
            once,
            health,
            machine: Rc::new(Machine::read()),
            api: Rc::new(api),
            shields,
            stopping,
            latest: Latest::default(),
            routing,
            looks,
        };
        wiring.check()?;
        Ok((wiring, Requests { queries, looks: look_requests, plugin_calls: None }))
    }

    pub fn start(&self, tasks: &mut Tasks) {
        self.announce();
        self.start_resolver(tasks);
        self.drop_unwanted_shields();
        self.lift_guard(tasks);
        self.start_cloud(tasks);
        self.start_addresses(tasks);
    }

    pub fn finish(&self, name: Option<String>, requests: Requests, tasks: &mut Tasks) -> Result<(), Failure> {
        if let Some(name) = &name {
            self.start_node(name.as_str().into(), tasks);
        }
        if let Some(network) = &self.config.network {
            self.start_pod_network(network, name, requests, tasks)?;
        }
        self.readiness.clear();
        Ok(())
    }

    pub fn follower(
        &self,
        host: Rc<HostSettings>,
        stored: StoredSettings,
        start: Start,
        reread: Rc<Notify>,
    ) -> Follower<ThisCluster> {
        let report = self.latest.report.subscribe();
        Follower {
            cluster: ThisCluster { api: self.api.clone(), routing: self.routing.clone(), report },
            health: self.health.clone(),
            readiness: Readiness::new(self.health.clone(), "a reading of the cluster's settings"),
            warnings: self.latest.settings_warnings.clone(),
            host,
            stored,
            start,
            reread,
        }
    }

    pub async fn await_confinement(&self, node: &str) {
        tracing::info!("running in a pod: {}", pod::LIMITS);
        await_confinement(&self.api, node, &self.health).await;
    }

    pub fn snapshot_server(&self) -> SnapshotServer {
        SnapshotServer {
            health: self.health.clone(),
            clone_conflict: self.latest.clone_conflict.subscribe(),
            settings_warnings: self.latest.settings_warnings.subscribe(),
            report: self.latest.report.subscribe(),
            records: self.latest.records.subscribe(),
            stand_in: self.latest.stand_in.subscribe(),
            expects_services: self.latest.expects_services.subscribe(),
            routing: self.routing.clone(),
            looks: self.looks.clone(),
        }
    }

    fn has_node(&self) -> bool {
        !self.config.is(Mode::RoutesOnly)
    }

    /// Finds what is wrong with the name or the providerID before anything is written.
    fn check(&self) -> Result<(), Failure> {
        if self.has_node() {
            Identity::new(&self.config, &self.machine, "name", None).map_err(Failure::Config)?;
            if self.config.cloud.is_none() && !is_named_by_certificate(&self.config) {
                node_name(&self.config, &self.machine, None, None).map_err(Failure::Config)?;
            }
        }
        Ok(())
    }

    /// Says what will not be done, and what was detected.
    fn announce(&self) {
        let config = &self.config;
        if config.network.is_none() {
            tracing::info!("no --cluster-cidr, so no route is touched and NetworkUnavailable is left to others");
        }
        if let Some(held_off) = config.network.as_ref().and_then(NetworkConfig::describe_held_off) {
            tracing::info!("{held_off}");
        }
        match (config.stated_provider, &config.cloud) {
            (Some(Provider::Auto), Some(cloud)) => tracing::info!("DMI shows the cloud provider {}", cloud.provider),
            (Some(Provider::Auto), None) => {
                tracing::warn!("DMI shows no known cloud; if this is one, name it in --cloud-provider")
            }
            _ => {}
        }
    }

    /// Absent in routes-only mode. Without `--node-name`, the kubeconfig or the cloud may have to come first.
    pub async fn node_name(&self) -> Result<Option<String>, Failure> {
        if !self.has_node() {
            return Ok(None);
        }
        let user = if is_named_by_certificate(&self.config) { self.api.certified_user().await } else { None };
        let named = self.config.node.name.is_some() || user.as_deref().and_then(certified_name).is_some();
        if self.config.cloud.is_some() && !named {
            self.latest.instance.subscribe().wait_for(Option::is_some).await.ok();
        }
        node_name(&self.config, &self.machine, self.latest.instance.borrow().as_ref(), user.as_deref())
            .map(Some)
            .map_err(Failure::Config)
    }
}
