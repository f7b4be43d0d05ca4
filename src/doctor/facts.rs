//! Everything that the checks need, observed once.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

use ipnet::IpNet;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Node;

use super::cluster::{Cluster, Login};
use super::finding::Seen;
use super::host::{self, CniDirectory};
use super::pods::PodFacts;
use super::service::{self, Service};
use crate::base::ip::Family;
use crate::config::{Config, Mode, NetworkConfig};
use crate::firewall::simulator::Firewall;
use crate::kubelet::NodeIp;
use crate::machine::{Machine, has_net_admin};
use crate::network::forwarding;
use crate::node::{self, Identity};
use crate::peers::LocalNode;
use crate::probe::{self, Probed};
use crate::snapshot::survey::{self, Survey, kernel_failure};
use crate::snapshot::{Row, Snapshot, Surroundings};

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
    pub survey: Seen<Survey>,
    pub name: Seen<String>,
    pub identity: Seen<Identity>,
    pub login: Login,
    pub cluster: Cluster,
    pub has_net_admin: bool,
    pub kubelet: Seen<Option<u32>>,
    pub service: Seen<Service>,
    pub kubelets_node_ip: Seen<NodeIp>,
    pub booted_with_systemd: bool,
    /// Whether the credentials are to come from a file of kubeadm's that is not there yet.
    pub awaits_kubeadm: bool,
    pub network: Option<NetworkFacts>,
}

pub struct NetworkFacts {
    pub config: NetworkConfig,
    /// Empty while unknown.
    pub pod_cidrs: Vec<IpNet>,
    pub surroundings: Seen<Surroundings>,
    pub rows: Seen<Vec<Row>>,
    pub probed: Seen<Vec<Probed>>,
    pub not_forwarding: Vec<Family>,
    /// The `accept_ra` settings under which IPv6 forwarding would cost the host its default route.
    pub accept_ra: Vec<String>,
    pub firewall: Seen<Firewall>,
    pub pods: Seen<PodFacts>,
    pub cni: Option<CniFacts>,
    /// Whether the module is loaded or built in.
    pub has_wireguard: bool,
}

pub struct CniFacts {
    pub path: PathBuf,
    pub directory: Seen<CniDirectory>,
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
        let cluster = Cluster::ask(&api, &config, &login, &name).await;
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
            service: service::find(&config.state_dir).await,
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
            facts.network = Some(facts.observe_network(network).await);
        }
        facts
    }

    fn own_node(&self) -> Option<&Node> {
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

    async fn observe_network(&self, config: NetworkConfig) -> NetworkFacts {
        let local = self.local_node();
        let pod_cidrs = local.pod_cidrs.clone();
        let server = self.survey.as_ref().map_or(&[][..], |survey| &survey.server);
        let snapshot = Snapshot::take(&config, local, server).await.map_err(|error| kernel_failure(error).to_string());
        let surroundings = snapshot.as_ref().map(Snapshot::surroundings).map_err(String::clone);
        let advertised_links = surroundings.iter().flat_map(|around| &around.advertised_links);
        let families = config.cluster_cidrs.iter().copied().map(Family::of_net);
        let firewall = if self.has_net_admin {
            Ok(Firewall::read().await)
        } else {
            Err("reading the firewall needs root".to_owned())
        };
        let pods = match &snapshot {
            Ok(snapshot) => {
                Ok(PodFacts::observe(&config, &snapshot.report(), firewall.clone().unwrap_or_default()).await)
            }
            Err(why) => Err(why.clone()),
        };
        let cni = config
            .cni_conf_dir
            .as_ref()
            .map(|path| CniFacts { path: path.clone(), directory: CniDirectory::read(path) });
        let with_peers = self.with_peers(snapshot);
        let findings = pods.as_ref().map(|pods| pods.findings.clone()).unwrap_or_default();
        let probed = match &with_peers {
            Ok(snapshot) => probe::sweep(snapshot.subjects(), &findings).await.map_err(|error| error.to_string()),
            Err(why) => Err(why.clone()),
        };
        NetworkFacts {
            rows: with_peers.map(|snapshot| snapshot.inspect().peers),
            probed,
            pod_cidrs,
            not_forwarding: families.filter(|family| !forwarding::is_on(*family)).collect(),
            accept_ra: advertised_links.filter_map(|link| forwarding::endangered_accept_ra(link)).collect(),
            surroundings,
            firewall,
            pods,
            cni,
            has_wireguard: Path::new("/sys/module/wireguard").exists(),
            config,
        }
    }

    fn with_peers(&self, snapshot: Seen<Snapshot>) -> Seen<Snapshot> {
        let peers = self.cluster.peers.clone()?;
        if !self.config.is(Mode::RoutesOnly) {
            // Without our own Node, its range would pass for a stale one.
            self.cluster.node.as_ref()?;
        }
        let mut snapshot = snapshot?;
        snapshot.set_peers(peers);
        Ok(snapshot)
    }
}
