//! Starts the tasks and joins them with channels. Those that need the Node's name start once it is known.

use std::net::IpAddr;
use std::rc::Rc;
use std::time::Duration;

use tokio::sync::{mpsc, watch};

use super::{Failure, Tasks, metadata};
use crate::address::{self, Published};
use crate::api::{self, Api, wire};
use crate::base::publish;
use crate::base::retry::{Backoff, jittered};
use crate::cloud::{Instance, Notice, Provider, Source};
use crate::config::{Config, Mode, Notices, Routing};
use crate::health::{Health, Severity};
use crate::host::Machine;
use crate::netlink;
use crate::network::{self, OwnNode, Peer, Report};
use crate::node::{self, Identity};

const RESOLVE_INTERVAL: Duration = Duration::from_secs(300);
/// A reader that falls this far behind makes the watch wait.
const EVENTS_IN_FLIGHT: usize = 64;

pub struct Wiring {
    config: Rc<Config>,
    health: Rc<Health>,
    machine: Rc<Machine>,
    api: Rc<Api>,
    server: watch::Sender<Option<Vec<IpAddr>>>,
    instance: watch::Sender<Option<Instance>>,
    notices: watch::Sender<Option<Vec<Notice>>>,
    provided: watch::Sender<Option<String>>,
    addresses: watch::Sender<Published>,
    own: watch::Sender<Option<OwnNode>>,
    report: watch::Sender<Option<Report>>,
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
    pub fn start(config: Rc<Config>, health: Rc<Health>, tasks: &mut Tasks) -> Result<Wiring, Failure> {
        let api =
            Api::new(&config.kubeconfig, health.clone()).awaiting_kubeconfig(config.bootstrap_kubeconfig.is_some());
        let wiring = Wiring {
            config,
            health,
            machine: Rc::new(Machine::read()),
            api: Rc::new(api),
            server: watch::Sender::default(),
            instance: watch::Sender::default(),
            notices: watch::Sender::default(),
            provided: watch::Sender::default(),
            addresses: watch::Sender::default(),
            own: watch::Sender::default(),
            report: watch::Sender::default(),
        };
        wiring.check()?;
        wiring.announce();
        spawn(tasks, resolve_server(wiring.config.clone(), wiring.api.clone(), wiring.server.clone()));
        wiring.start_cloud(tasks);
        wiring.start_addresses(tasks);
        Ok(wiring)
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

    /// Says what will not be done, and puts on the board what must be before the agent is ready.
    fn announce(&self) {
        let config = &self.config;
        if config.network.is_none() {
            tracing::info!("no --cluster-cidr, so no route is touched and NetworkUnavailable is left to others");
        }
        match (config.stated_provider, &config.cloud) {
            (Some(Provider::Auto), Some(cloud)) => tracing::info!("DMI shows the cloud provider {}", cloud.provider),
            (Some(Provider::Auto), None) => {
                tracing::warn!("DMI shows no known cloud; if this is one, name it in --cloud-provider")
            }
            _ => {}
        }
        for (applies, subject) in [
            (self.has_node(), node::SUBJECT),
            (config.is(Mode::Standalone), node::lease::SUBJECT),
            (config.network.is_some(), network::SUBJECT),
            (config.network.is_some(), network::pods::SUBJECT),
        ] {
            if applies {
                self.health.raise(subject, Severity::Starting, format!("waiting for {subject}"));
            }
        }
    }

    fn start_cloud(&self, tasks: &mut Tasks) {
        let cloud = self.config.cloud.clone().filter(|_| self.has_node());
        let polls =
            self.config.notices != Notices::Off && cloud.as_ref().is_some_and(|cloud| cloud.provider.has_notices());
        if !polls {
            self.notices.send_replace(Some(Vec::new()));
        }
        let Some(source) = cloud.map(Source::new).map(Rc::new) else { return };
        let (config, health, boot_id) = (self.config.clone(), self.health.clone(), self.machine.boot_id.clone());
        spawn(tasks, metadata::refresh(source.clone(), config, health, boot_id, self.instance.clone()));
        if polls {
            spawn(tasks, metadata::poll_notices(source, self.health.clone(), self.notices.clone()));
        }
    }

    fn start_addresses(&self, tasks: &mut Tasks) {
        let (server, instance, provided) =
            (self.server.subscribe(), self.instance.subscribe(), self.provided.subscribe());
        let (inputs, api) = (address::Inputs { server, instance, provided }, self.api.clone());
        let task = address::run(self.config.clone(), self.health.clone(), inputs, self.addresses.clone(), move || {
            api.reconnect()
        });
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

    pub fn finish(&self, name: Option<String>, stopping: watch::Receiver<bool>, tasks: &mut Tasks) {
        if let Some(name) = &name {
            self.start_node(name.as_str().into(), tasks);
        }
        let Some(network) = self.config.network.clone() else { return };
        let (events, peers) = mpsc::channel(EVENTS_IN_FLIGHT);
        if network.routing != Routing::Off {
            let api = self.api.clone();
            spawn(tasks, async move { api::follow(&api, None, Peer::from_node, events).await });
        }
        let (config, health) = (self.config.clone(), self.health.clone());
        spawn(tasks, network::pods::run(config.clone(), network.clone(), health.clone(), self.report.subscribe()));
        let (own, addresses, server) = (self.own.subscribe(), self.addresses.subscribe(), self.server.subscribe());
        let inputs = network::Inputs { name, peers, own, addresses, server, stopping };
        let task = network::run(config, network, health, inputs, self.report.clone());
        tasks.spawn_local(async { task.await.map_err(netlink_failure) });
    }

    fn start_node(&self, name: Rc<str>, tasks: &mut Tasks) {
        let (events, versions) = mpsc::channel(EVENTS_IN_FLIGHT);
        let (uid, owner) = watch::channel(None);
        let shared = || (self.api.clone(), self.config.clone(), self.health.clone(), name.clone());

        let (api, config, _, name) = shared();
        spawn(tasks, async move { api::bootstrap::run(&api, config.bootstrap_kubeconfig.as_deref(), &name).await });
        let (api, _, _, name) = shared();
        spawn(tasks, async move { api::follow(&api, Some(&name), wire::Node::resource_version, events).await });
        if self.config.is(Mode::Standalone) {
            let (api, _, health, name) = shared();
            spawn(tasks, node::lease::LeaseTask::new(api, health, name, owner).run());
        }
        let inputs = node::Inputs {
            versions,
            addresses: self.addresses.subscribe(),
            instance: self.instance.subscribe(),
            notices: self.notices.subscribe(),
            network: self.report.subscribe(),
        };
        let outputs = node::Outputs { uid, own: self.own.clone(), provided: self.provided.clone() };
        let ((api, config, health, name), machine) = (shared(), self.machine.clone());
        let task = node::NodeTask::new(api, config, health, machine, name, inputs, outputs);
        tasks.spawn_local(async move { Err(Failure::Config(task.run().await.0)) });
    }
}

/// Keeps the last addresses that the server's name had. The API client reports whatever goes wrong here.
async fn resolve_server(config: Rc<Config>, api: Rc<Api>, output: watch::Sender<Option<Vec<IpAddr>>>) {
    let mut backoff = Backoff::for_api();
    loop {
        let found = api::server_addresses(&config.kubeconfig, config.bootstrap_kubeconfig.as_deref()).await.ok();
        let wait = if found.is_some() { jittered(RESOLVE_INTERVAL, 0.1) } else { backoff.delay() };
        let known = found.or_else(|| output.borrow().clone()).unwrap_or_default();
        publish(&output, Some(known));
        tokio::time::timeout(wait, api.kubeconfig_loaded()).await.ok();
    }
}
