//! Everything that the checks need, observed once.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Node;

use super::cluster::{Cluster, Login};
use super::finding::Observed;
use super::host;
use crate::api::Api;
use crate::config::{Config, Mode, NetworkConfig};
use crate::faults::Findings;
use crate::kubelet::NodeIp;
use crate::machine::{Machine, has_net_admin};
use crate::node::{self, Identity, differing_write_once_fields, needs_duplicate_check};
use crate::peers::{LocalNode, Peer};
use crate::probe::{self, Probed};
use crate::snapshot::survey::Survey;
use crate::snapshot::{PodNetwork, Row, Service, Snapshot, ask_service, survey};

const METADATA_DEADLINE: Duration = Duration::from_secs(12);

pub struct Facts {
    pub config: Config,
    pub file: PathBuf,
    pub command_line: Vec<OsString>,
    /// A setting that does not fit this machine.
    pub bad_config: Option<String>,
    pub now: Timestamp,
    pub machine: Machine,
    pub metadata_failure: Option<String>,
    pub survey: Observed<Survey>,
    pub name: Observed<String>,
    pub identity: Observed<Identity>,
    pub login: Login,
    pub cluster: Cluster,
    pub has_net_admin: bool,
    pub kubelet: Observed<Option<u32>>,
    pub service: Observed<Service>,
    pub kubelets_node_ip: Observed<NodeIp>,
    pub booted_with_systemd: bool,
    /// Whether the credentials are to come from a file of kubeadm's that is not there yet.
    pub awaits_kubeadm: bool,
    /// Whether the service runs with other settings for the pod network than `doctor` was given.
    pub has_other_settings: bool,
    /// Absent without a cluster range.
    pub network: Option<Observed<NetworkFacts>>,
}

pub struct NetworkFacts {
    pub network: PodNetwork,
    pub findings: Findings,
    /// Whether the findings are the service's, and not `doctor`'s own.
    pub is_from_service: bool,
    pub rows: Observed<Vec<Row>>,
    pub probed: Observed<Vec<Probed>>,
    /// Whether the module is loaded or built in.
    pub has_wireguard: bool,
}

impl Facts {
    pub async fn observe(config: Config, file: &Path) -> Facts {
        let asked = tokio::time::timeout(METADATA_DEADLINE, survey::instance(&config));
        let ((login, api), asked) = tokio::join!(Login::attempt(&config), asked);
        let instance = match asked {
            Ok(answer) => answer.map_err(|failure| failure.to_string()),
            Err(_) => Err("cloud metadata: no answer in time".to_owned()),
        };

        let machine = Machine::read();
        let known = instance.as_ref().ok().and_then(Option::as_ref);
        let mut bad_config = None;
        let name = if config.is(Mode::RoutesOnly) {
            Err("routes-only mode has no Node".to_owned())
        } else if instance.is_err() && config.node.name.is_none() {
            Err("needs cloud metadata, for the name".to_owned())
        } else {
            survey::name(&config, &machine, known).inspect_err(|why| bad_config = Some(why.clone()))
        };
        let identity = name.clone().and_then(|name| {
            Identity::new(&config, &machine, &name, known).inspect_err(|why| bad_config = Some(why.clone()))
        });
        let (mut cluster, (service, snapshot)) =
            tokio::join!(Cluster::ask(&api, &config, &login, &name), ask_service());
        // Settings that differ from the service's are ones to try out, so `doctor` then looks for itself.
        let has_other_settings = snapshot.as_ref().is_some_and(|it| config.network.as_ref() != Some(&it.config));
        let snapshot = snapshot.filter(|_| !has_other_settings);
        let lacks_own_values = match (&identity, &cluster.node) {
            (Ok(identity), Ok(own)) => {
                differing_write_once_fields(own.as_ref(), identity).iter().any(|it| needs_duplicate_check(&config, it))
            }
            _ => false,
        };
        let has_cloud_routes = matches!(&cluster.node, Ok(Some(own)) if node::has_cloud_routes(own));
        if lacks_own_values || ((config.routes_peers() || has_cloud_routes) && snapshot.is_none()) {
            cluster.list_nodes(&api, &login).await;
        }
        let own = cluster.node.as_ref().ok().and_then(Option::as_ref);
        let survey = Survey::with(&config, known.cloned(), own).await.map_err(|failure| failure.to_string());
        let mut facts = Facts {
            cluster,
            file: file.to_owned(),
            command_line: std::env::args_os().collect(),
            now: Timestamp::now(),
            metadata_failure: instance.err(),
            has_net_admin: has_net_admin(),
            kubelet: host::running_kubelet(),
            service,
            has_other_settings,
            kubelets_node_ip: host::kubelets_node_ip(),
            booted_with_systemd: Path::new("/run/systemd/system").exists(),
            awaits_kubeadm: config.is(Mode::Kubelet) && host::awaits_kubeadm(&login.kubeconfig),
            network: None,
            config,
            bad_config,
            machine,
            survey,
            name,
            identity,
            login,
        };
        if let Some(network) = facts.config.network.clone() {
            facts.network = Some(facts.observe_network(&network, snapshot, &api).await);
        }
        facts
    }

    pub fn clone_conflict(&self) -> Option<&str> {
        match &self.service {
            Ok(Service::Answering { status, .. }) => status.clone_conflict.as_deref(),
            _ => None,
        }
    }

    pub fn own_node(&self) -> Option<&Node> {
        self.cluster.node.as_ref().ok()?.as_ref()
    }

    fn local_node(&self) -> LocalNode {
        if self.config.is(Mode::RoutesOnly) {
            return LocalNode::default();
        }
        let name = self.name.as_deref().unwrap_or(&self.machine.hostname);
        let selected = self.survey.as_ref().map(|survey| survey.selection.ips()).unwrap_or_default();
        node::observed_local_node(&self.config, name, self.own_node(), &selected)
    }

    async fn observe_network(
        &self,
        config: &NetworkConfig,
        snapshot: Option<Snapshot>,
        api: &Api,
    ) -> Observed<NetworkFacts> {
        let is_from_service = snapshot.is_some();
        let server = self.survey.as_ref().map_or(&[][..], |survey| &survey.server);
        let network = match snapshot {
            Some(snapshot) => PodNetwork::from_snapshot(snapshot).await,
            None => PodNetwork::without_peers(config, self.local_node(), server).await,
        };
        let mut network = network.map_err(|failure| failure.to_string())?;
        let has_peers: Observed<()> = if !is_from_service {
            self.listed_peers().map(|peers| network.set_peers(peers))
        } else if network.is_synced() {
            Ok(())
        } else {
            Err("the service has yet to get its Node and its peers from the API server; see `service`".to_owned())
        };
        let mut findings = network.findings().await;
        let swept = match &has_peers {
            Ok(()) => network.probe(api, &findings, |_| true).await,
            Err(why) => Err(why.clone()),
        };
        let (probed, of_host) = match swept {
            Ok((probed, of_host)) => (Ok(probed), of_host),
            Err(why) => (Err(why.clone()), probe::not_checked(config, &why)),
        };
        findings.absorb(of_host);
        let rows = has_peers.map(|()| network.rows());
        let has_wireguard = Path::new("/sys/module/wireguard").exists();
        Ok(NetworkFacts { network, findings, is_from_service, rows, probed, has_wireguard })
    }

    fn listed_peers(&self) -> Observed<Vec<Peer>> {
        let peers = self.cluster.peers.clone().unwrap_or(Ok(Vec::new()))?;
        if !self.config.is(Mode::RoutesOnly) {
            // Without our own Node, its range would pass for a stale one.
            self.cluster.node.as_ref()?;
        }
        Ok(peers)
    }
}
