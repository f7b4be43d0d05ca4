//! Starts the tasks and joins them with channels. Those that need the Node's name start once it is known.

use std::net::IpAddr;
use std::rc::Rc;

use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;

use super::metadata::{self, ThisCloud};
use super::server;
use crate::address::{self, Published};
use crate::api::wire::{self, Object};
use crate::api::{self, Api, Selection};
use crate::base::failure::Failure;
use crate::cloud::{Instance, Notice, Provider, Source};
use crate::config::{Config, Encrypt, Mode, NetworkConfig, Notices, Routing};
use crate::faults::{Findings, FindingsTask, Observer, ServiceObserver};
use crate::firewall::openings::{FirewallFeed, FirewallTask};
use crate::firewall::peer_filter::{self, PeerTableTask};
use crate::firewall::simulator::Follower;
use crate::health::{Health, Readiness};
use crate::host::{HostTask, ThisHost};
use crate::machine::Machine;
use crate::network::{Linux, Report};
use crate::nftables::HostTables;
use crate::node::{self, Identity, LeaseChannels, LeaseTask, NodeTask};
use crate::peers::{self, OwnNode, PeerSource, RecordTask, Records};
use crate::probe::{Diagnosis, ProbeInputs, ProbeTask, Sockets};
use crate::routing::{self, Query, RoutingHandle, RoutingTask};
use crate::wireguard::guard;
use crate::{kubelet, netlink};

/// A reader that falls this far behind makes the watch wait.
const EVENTS_IN_FLIGHT: usize = 64;

/// A task ends only with a failure, or when it has nothing left to do.
pub type Tasks = JoinSet<Result<(), Failure>>;

pub struct Wiring {
    /// Stands in for the tasks that have yet to start.
    readiness: Readiness,
    config: Rc<Config>,
    health: Rc<Health>,
    machine: Rc<Machine>,
    api: Rc<Api>,
    server: watch::Sender<Option<Vec<IpAddr>>>,
    awaits_server: watch::Sender<bool>,
    instance: watch::Sender<Option<Instance>>,
    notices: watch::Sender<Option<Vec<Notice>>>,
    provided: watch::Sender<Option<String>>,
    addresses: watch::Sender<Published>,
    own: watch::Sender<Option<OwnNode>>,
    report: watch::Sender<Option<Report>>,
    findings: watch::Sender<Option<Findings>>,
    diagnosis: watch::Sender<Option<Diagnosis>>,
    records: watch::Sender<Records>,
}

fn netlink_failure(error: netlink::Error) -> Failure {
    Failure::Other(format!("cannot open a netlink socket: {error}"))
}

fn spawn(tasks: &mut Tasks, task: impl Future<Output = ()> + 'static) {
    tasks.spawn_local(async {
        task.await;
        Ok(())
    });
}

impl Wiring {
    pub fn new(config: Rc<Config>, health: Rc<Health>, once: bool) -> Result<Wiring, Failure> {
        let api = Api::new(&config.kubeconfig, health.clone())
            .awaiting_kubeconfig(config.bootstrap_kubeconfig.is_some())
            .obeying_retry_after(once);
        let wiring = Wiring {
            readiness: Readiness::new(health.clone(), "the Node's name"),
            config,
            health,
            machine: Rc::new(Machine::read()),
            api: Rc::new(api),
            server: watch::Sender::default(),
            awaits_server: watch::Sender::default(),
            instance: watch::Sender::default(),
            notices: watch::Sender::default(),
            provided: watch::Sender::default(),
            addresses: watch::Sender::default(),
            diagnosis: watch::Sender::default(),
            records: watch::Sender::default(),
            own: watch::Sender::default(),
            report: watch::Sender::default(),
            findings: watch::Sender::default(),
        };
        wiring.check()?;
        Ok(wiring)
    }

    pub fn start(&self, once: bool, tasks: &mut Tasks) {
        self.announce();
        self.start_server(once, tasks);
        self.lift_guard(tasks);
        self.start_cloud(tasks);
        self.start_addresses(tasks);
    }

    fn has_node(&self) -> bool {
        !self.config.is(Mode::RoutesOnly)
    }

    /// Finds what is wrong with the name or the providerID before anything is written.
    fn check(&self) -> Result<(), Failure> {
        if self.has_node() {
            Identity::new(&self.config, &self.machine, "name", None).map_err(Failure::Config)?;
            if self.config.cloud.is_none() && !node::is_named_by_certificate(&self.config) {
                node::node_name(&self.config, &self.machine, None, None).map_err(Failure::Config)?;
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

    fn start_server(&self, once: bool, tasks: &mut Tasks) {
        let task = server::ServerTask {
            config: self.config.clone(),
            api: self.api.clone(),
            health: self.health.clone(),
            addresses: self.server.clone(),
            // A single pass would end at an address that is out of date.
            trusts_stored: !once,
            is_awaited: self.awaits_server.clone(),
        };
        spawn(tasks, task.run());
    }

    fn lift_guard(&self, tasks: &mut Tasks) {
        if self.config.network.as_ref().is_none_or(|network| network.encrypt != Encrypt::Require) {
            let readiness = Readiness::new(self.health.clone(), "the removal of the guard");
            spawn(tasks, guard::lift(self.config.state_dir.clone(), readiness));
        }
    }

    fn start_cloud(&self, tasks: &mut Tasks) {
        let cloud = if self.has_node() { self.config.cloud.clone() } else { None };
        let polls_notices =
            self.config.notices != Notices::Off && cloud.as_ref().is_some_and(|cloud| cloud.provider.has_notices());
        if !polls_notices {
            self.notices.send_replace(Some(Vec::new()));
        }
        let Some(cloud) = cloud else { return };
        let source = Rc::new(Source::new(cloud));
        let refresh = metadata::refresh(
            ThisCloud::open(source.clone(), &self.health),
            self.config.clone(),
            self.health.clone(),
            self.machine.boot_id.clone(),
            self.instance.clone(),
        );
        spawn(tasks, refresh);
        if polls_notices {
            spawn(tasks, metadata::poll_notices(source, self.health.clone(), self.notices.clone()));
        }
    }

    fn start_addresses(&self, tasks: &mut Tasks) {
        let inputs = address::Inputs {
            awaits_server: self.awaits_server.subscribe(),
            server: self.server.subscribe(),
            instance: self.instance.subscribe(),
            provided: self.provided.subscribe(),
        };
        let api = self.api.clone();
        let reconnect = move || api.reconnect();
        let task = address::run(self.config.clone(), self.health.clone(), inputs, self.addresses.clone(), reconnect);
        tasks.spawn_local(async { task.await.map_err(netlink_failure) });
    }

    /// Absent in routes-only mode. Without `--node-name`, the kubeconfig or the cloud may have to come first.
    pub async fn node_name(&self) -> Result<Option<String>, Failure> {
        if !self.has_node() {
            return Ok(None);
        }
        let user = if node::is_named_by_certificate(&self.config) { self.api.certified_user().await } else { None };
        let named = self.config.node.name.is_some() || user.as_deref().and_then(node::certified_name).is_some();
        if self.config.cloud.is_some() && !named {
            self.instance.subscribe().wait_for(Option::is_some).await.ok();
        }
        node::node_name(&self.config, &self.machine, self.instance.borrow().as_ref(), user.as_deref())
            .map(Some)
            .map_err(Failure::Config)
    }

    pub fn finish(
        &self,
        name: Option<String>,
        once: bool,
        stopping: watch::Receiver<bool>,
        tasks: &mut Tasks,
    ) -> Result<(), Failure> {
        if let Some(name) = &name {
            self.start_credentials(name.clone(), tasks);
            self.start_node(name.as_str().into(), once, stopping.clone(), tasks);
            if self.config.is(Mode::Kubelet) {
                self.start_kubelet(name.clone(), tasks);
            }
        }
        if let Some(network) = &self.config.network {
            let firewall = self.start_host(network, tasks);
            let (routing, queries) = RoutingHandle::new();
            let (suspects, failing) = mpsc::channel(EVENTS_IN_FLIGHT);
            self.start_routing(network, name, queries, failing, stopping, tasks)?;
            // A single pass would leave a verdict behind that nothing keeps true.
            if !once {
                self.start_findings(network, firewall, tasks);
                self.start_probes(network, routing, suspects, tasks);
            }
        }
        self.readiness.clear();
        Ok(())
    }

    fn start_credentials(&self, name: String, tasks: &mut Tasks) {
        let api = self.api.clone();
        let bootstrap = self.config.bootstrap_kubeconfig.clone();
        spawn(tasks, async move { api::maintain_certificate(&api, bootstrap.as_deref(), &name).await });
    }

    fn start_node(&self, name: Rc<str>, once: bool, stopping: watch::Receiver<bool>, tasks: &mut Tasks) {
        let (events, versions) = mpsc::channel(EVENTS_IN_FLIGHT);
        let api = self.api.clone();
        let watched = name.clone();
        spawn(tasks, async move {
            api::follow(&api, Selection::Node(&watched), wire::Node::resource_version, events).await
        });

        let lease_request = watch::Sender::default();
        let lease_status = watch::Sender::default();
        if self.config.is(Mode::Standalone) {
            let channels = LeaseChannels { request: lease_request.subscribe(), status: lease_status.clone(), stopping };
            let state_dir = &self.config.state_dir;
            spawn(
                tasks,
                LeaseTask::new(self.api.clone(), self.health.clone(), name.clone(), state_dir, channels).run(),
            );
        }

        // A single pass would leave a record behind that nothing keeps true.
        let keeps_record = !once && self.config.routes_peers();
        let published =
            watch::Sender::new(if keeps_record { peers::RecordState::Unknown } else { peers::RecordState::No });
        let record = watch::Sender::default();
        if keeps_record {
            let task = RecordTask {
                api: self.api.clone(),
                health: self.health.clone(),
                name: name.clone(),
                wanted: record.subscribe(),
                records: self.records.subscribe(),
                published: published.clone(),
            };
            spawn(tasks, task.run());
        }

        let inputs = node::Inputs {
            versions,
            addresses: self.addresses.subscribe(),
            instance: self.instance.subscribe(),
            notices: self.notices.subscribe(),
            network: self.report.subscribe(),
            findings: self.findings.subscribe(),
            diagnosis: self.diagnosis.subscribe(),
            record: published.subscribe(),
            lease_status: lease_status.subscribe(),
        };
        let outputs = node::Outputs { lease_request, record, own: self.own.clone(), provided: self.provided.clone() };
        let Wiring { api, config, health, machine, .. } = self;
        let task = NodeTask::new(api.clone(), config.clone(), health.clone(), machine.clone(), name, inputs, outputs);
        tasks.spawn_local(async move { Err(Failure::Config(task.run().await.0)) });
    }

    fn start_kubelet(&self, node_name: String, tasks: &mut Tasks) {
        let inputs = kubelet::Inputs {
            addresses: self.addresses.subscribe(),
            own: self.own.subscribe(),
            provided: self.provided.subscribe(),
        };
        let host = kubelet::ThisHost { api: self.api.clone(), node_name };
        spawn(tasks, kubelet::run(host, self.health.clone(), inputs));
    }

    fn start_host(&self, network: &NetworkConfig, tasks: &mut Tasks) -> FirewallFeed {
        let firewall = FirewallTask::new(network.clone(), Follower::open(network), self.health.clone());
        let feed = firewall.feed();
        spawn(tasks, firewall.run(self.report.subscribe()));
        let tables = self.open_tables(network.masquerade || network.encrypt == Encrypt::Require);
        let task = HostTask::new(network.clone(), &self.config.state_dir, ThisHost, tables, self.health.clone());
        spawn(tasks, task.run(self.report.subscribe(), feed.readings.clone()));
        feed
    }

    fn open_tables(&self, keeps_any: bool) -> HostTables {
        if keeps_any { HostTables::watched(&self.health) } else { HostTables::open() }
    }

    /// Not for `--once`, whose exit code is about what the agent manages.
    fn start_findings(&self, network: &NetworkConfig, firewall: FirewallFeed, tasks: &mut Tasks) {
        let observer = ServiceObserver { observer: Observer::open(), firewall };
        let task = FindingsTask::new(network.clone(), observer, self.health.clone(), self.findings.clone());
        spawn(tasks, task.run(self.report.subscribe()));
    }

    fn start_probes(
        &self,
        network: &NetworkConfig,
        routing: RoutingHandle,
        suspects: mpsc::Sender<Rc<str>>,
        tasks: &mut Tasks,
    ) {
        let inputs =
            ProbeInputs { routing, suspects, report: self.report.subscribe(), findings: self.findings.subscribe() };
        let task = ProbeTask::new(network.clone(), Sockets::new(), self.health.clone(), inputs, self.diagnosis.clone());
        spawn(tasks, task.run());
    }

    fn start_service_lookup(&self, network: &NetworkConfig, tasks: &mut Tasks) -> watch::Receiver<Option<Vec<IpAddr>>> {
        if !routing::is_fenced(network) || !network.service_cidrs.is_empty() {
            return watch::channel(Some(Vec::new())).1;
        }
        let (output, addresses) = watch::channel(None);
        spawn(tasks, routing::find_service_addresses(self.api.clone(), output));
        addresses
    }

    fn start_routing(
        &self,
        network: &NetworkConfig,
        name: Option<String>,
        queries: mpsc::Receiver<Query>,
        failing: mpsc::Receiver<Rc<str>>,
        stopping: watch::Receiver<bool>,
        tasks: &mut Tasks,
    ) -> Result<(), Failure> {
        let (events, peers) = mpsc::channel(EVENTS_IN_FLIGHT);
        if network.routing != Routing::Off {
            let source = PeerSource {
                api: self.api.clone(),
                health: self.health.clone(),
                state_dir: self.config.state_dir.clone(),
                name: name.clone(),
                peers: events,
                suspects: failing,
                records: self.records.clone(),
            };
            spawn(tasks, source.run());
        }
        let (admissions, admitted) = mpsc::unbounded_channel();
        let tables = self.open_tables(peer_filter::is_wanted(network));
        let task =
            PeerTableTask::new(network.clone(), tables, peer_filter::is_tracking_connections, self.health.clone());
        spawn(tasks, task.run(self.report.subscribe(), admitted));
        let inputs = routing::Inputs {
            name,
            peers,
            admissions,
            own: self.own.subscribe(),
            addresses: self.addresses.subscribe(),
            server: self.server.subscribe(),
            service_addresses: self.start_service_lookup(network, tasks),
            queries,
            stopping,
        };
        let kernel = Linux::open(&network.cluster_cidrs).map_err(netlink_failure)?;
        let state_dir = &self.config.state_dir;
        let task =
            RoutingTask::new(network.clone(), state_dir, kernel, self.health.clone(), inputs, self.report.clone());
        spawn(tasks, task.run());
        Ok(())
    }
}
