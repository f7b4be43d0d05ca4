//! Starts the tasks of the pod network.

use std::net::IpAddr;
use std::rc::Rc;

use futures_util::future::{OptionFuture, join};
use tokio::sync::{mpsc, watch};

use super::{EVENTS_IN_FLIGHT, Requests, Tasks, Wiring, netlink_failure, spawn};
use crate::api::NodeEvent;
use crate::base::failure::Failure;
use crate::config::{Encrypt, Mode, NetworkConfig, Routing};
use crate::firewall::peer_filter::{self, PeerFilterTask};
use crate::firewall::{nat, pod_filter};
use crate::health::{Readiness, Severity};
use crate::host::{HostChannels, HostTask, ThisHost, flannel};
use crate::network::Linux;
use crate::nftables::HostTables;
use crate::peers::{Peer, PeerSource, RecordTask};
use crate::probe::{self, ProbeInputs, ProbeTask, Sockets};
use crate::routing::{self, RoutingTask};
use crate::stand_in::{StandInInputs, keep_stand_in};
use crate::wireguard::guard;

/// What the peers' task tells routing.
struct FromCluster {
    peers: mpsc::Receiver<NodeEvent<Rc<Peer>>>,
    unverified: mpsc::Receiver<Vec<Rc<Peer>>>,
}

fn host_tables(network: &NetworkConfig) -> Vec<&'static str> {
    let tables = [
        network.masquerade.then_some(nat::TABLE),
        network.cni_conf_dir.is_some().then_some(pod_filter::TABLE),
        (network.encrypt == Encrypt::Require).then_some(guard::TABLE),
    ];
    tables.into_iter().flatten().collect()
}

impl Wiring {
    /// Deletes the shields of the tables that these settings no longer keep.
    pub(super) fn drop_unwanted_shields(&self) {
        let network = self.config.network.as_ref();
        let mut wanted = network.map(host_tables).unwrap_or_default();
        wanted.extend(network.is_some_and(peer_filter::is_wanted).then_some(peer_filter::TABLE));
        let dropped = self.shields.keep_only(&wanted).map_err(|error| {
            format!(
                "cannot delete the shield of an nftables table that is no longer wanted: {error}; restart the agent"
            )
        });
        self.health.track("the shields of earlier settings", Severity::Fault, dropped);
    }

    pub(super) fn lift_guard(&self, tasks: &mut Tasks) {
        if self.config.network.as_ref().is_none_or(|network| network.encrypt != Encrypt::Require) {
            let readiness = Readiness::new(self.health.clone(), "the removal of the guard");
            spawn(tasks, guard::lift(self.config.state_dir.clone(), readiness));
        }
    }

    pub(super) fn start_pod_network(
        &self,
        network: &NetworkConfig,
        name: Option<String>,
        requests: Requests,
        tasks: &mut Tasks,
    ) -> Result<(), Failure> {
        let Wiring { config, health, latest, .. } = self;

        let channels = HostChannels {
            reports: latest.report.subscribe(),
            requests: requests.looks,
            plugin_calls: requests.plugin_calls,
            findings: (!self.once).then(|| latest.findings.clone()),
        };
        let tables = self.open_tables(!host_tables(network).is_empty());
        let host = ThisHost::open(network);
        spawn(tasks, HostTask::new(network.clone(), &config.state_dir, host, tables, health.clone(), channels).run());

        let (admissions, admitted) = mpsc::unbounded_channel();
        let tables = self.open_tables(peer_filter::is_wanted(network));
        let task = PeerFilterTask::new(network.clone(), tables, peer_filter::is_tracking_connections, health.clone());
        spawn(tasks, task.run(latest.report.subscribe(), admitted));

        // A suspect's Node is read at a limited rate, and changes a route only where its record was wrong.
        let (suspects, failing) = mpsc::channel(EVENTS_IN_FLIGHT);
        let FromCluster { peers, unverified } = self.start_peers(network, name.as_deref(), failing, tasks);
        let is_for_fences = routing::is_fenced(network) && network.service_cidrs.is_empty();
        let kubernetes_service =
            self.find_service(is_for_fences || (network.cni_conf_dir.is_some() && !self.once), tasks);
        let service_addresses =
            if is_for_fences { kubernetes_service.clone() } else { watch::channel(Some(Vec::new())).1 };
        let inputs = routing::Inputs {
            name,
            peers,
            unverified,
            admissions,
            own: latest.own.subscribe(),
            addresses: latest.addresses.subscribe(),
            server: latest.server.subscribe(),
            service_addresses,
            queries: requests.queries,
            stopping: self.stopping.clone(),
            once: self.once,
        };
        let kernel = Linux::open(&network.cluster_cidrs).map_err(netlink_failure)?;
        let task =
            RoutingTask::new(network.clone(), &config.state_dir, kernel, health.clone(), inputs, latest.report.clone());
        spawn(tasks, task.run());

        if !self.once {
            self.start_probes(network, suspects, kubernetes_service, tasks);
        }
        if network.adopt_routes {
            spawn(tasks, flannel::retire_devices());
        }
        Ok(())
    }

    fn start_probes(
        &self,
        network: &NetworkConfig,
        suspects: mpsc::Sender<Rc<str>>,
        service_addresses: watch::Receiver<Option<Vec<IpAddr>>>,
        tasks: &mut Tasks,
    ) {
        let Wiring { health, latest, .. } = self;
        // This changes at most once.
        let (isolation, is_isolated) = watch::channel(false);
        let inputs = StandInInputs {
            report: latest.report.subscribe(),
            findings: latest.findings.subscribe(),
            server: latest.server.subscribe(),
            server_port: latest.server_port.subscribe(),
            service_addresses,
            is_isolated,
        };
        spawn(tasks, keep_stand_in(network.clone(), inputs, health.clone(), latest.stand_in.clone()));

        let inputs = ProbeInputs {
            routing: self.routing.clone(),
            suspects,
            report: latest.report.subscribe(),
            findings: latest.findings.subscribe(),
            stand_in: latest.stand_in.subscribe(),
            expects_services: latest.expects_services.clone(),
            isolation,
            is_worker: self.config.is(Mode::Kubelet),
        };
        let sockets = Sockets::new(latest.stand_in.subscribe());
        let task = ProbeTask::new(network.clone(), sockets, health.clone(), inputs, latest.diagnosis.clone());
        spawn(tasks, join(probe::remove_trace_tables(), task.run()));
    }

    /// Asks once for the addresses of the Service `kubernetes`.
    fn find_service(&self, is_needed: bool, tasks: &mut Tasks) -> watch::Receiver<Option<Vec<IpAddr>>> {
        let (output, addresses) = watch::channel(None);
        if is_needed {
            spawn(tasks, routing::find_service_addresses(self.api.clone(), output));
        }
        addresses
    }

    fn open_tables(&self, keeps_any: bool) -> HostTables {
        let shields = self.shields.clone();
        if keeps_any { HostTables::watched(shields, &self.health) } else { HostTables::open(shields) }
    }

    /// Reads the peers, and publishes this Node's record.
    fn start_peers(
        &self,
        network: &NetworkConfig,
        name: Option<&str>,
        suspects: mpsc::Receiver<Rc<str>>,
        tasks: &mut Tasks,
    ) -> FromCluster {
        let Wiring { api, config, health, latest, .. } = self;
        let (events, peers) = mpsc::channel(EVENTS_IN_FLIGHT);
        let (first_records, unverified) = mpsc::channel(1);
        let source = PeerSource {
            api: api.clone(),
            health: health.clone(),
            state_dir: config.state_dir.clone(),
            name: name.map(str::to_owned),
            peers: events,
            unverified: first_records,
            suspects,
            records: latest.records.clone(),
        };
        let publisher = name.filter(|_| !self.once).map(|name| RecordTask {
            api: api.clone(),
            health: health.clone(),
            name: name.into(),
            wanted: latest.wanted_record.subscribe(),
            records: latest.records.subscribe(),
            published: latest.record.clone(),
        });
        let publishing = OptionFuture::from(publisher.map(RecordTask::run));
        let (is_routing, mut own) = (network.routing != Routing::Off, latest.own.subscribe());
        spawn(tasks, async move {
            // A host that routes nothing needs its peers only to probe the controller's cloud routes.
            own.wait_for(|own| is_routing || own.as_ref().is_some_and(|own| own.has_cloud_routes)).await.ok();
            join(source.run(), publishing).await
        });
        FromCluster { peers, unverified }
    }
}
