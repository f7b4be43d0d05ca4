//! Everything that the checks need, observed once.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

use ipnet::IpNet;
use jiff::Timestamp;

use super::cluster::{Cluster, Login};
use super::finding::Seen;
use super::firewall::Firewall;
use super::host::{self, CniDirectory, Plugins};
use crate::base::ip::Family;
use crate::config::{Config, Mode, NetworkConfig};
use crate::host::{Machine, has_net_admin};
use crate::network::{self, Row, Surroundings, forwarding};
use crate::node::{self, Identity};
use crate::survey::{self, Survey, kernel_failure};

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
    pub network: Option<NetworkFacts>,
}

pub struct NetworkFacts {
    pub config: NetworkConfig,
    /// Empty while unknown.
    pub pod_cidrs: Vec<IpNet>,
    pub surroundings: Seen<Surroundings>,
    pub rows: Seen<Vec<Row>>,
    pub not_forwarding: Vec<Family>,
    /// The `accept_ra` settings under which IPv6 forwarding would cost the host its default route.
    pub accept_ra: Vec<String>,
    pub firewall: Seen<Firewall>,
    pub cni: Option<(PathBuf, Seen<CniDirectory>, Plugins)>,
}

impl Facts {
    pub async fn observe(config: Config, file: &Path) -> Facts {
        let asked = tokio::time::timeout(METADATA_DEADLINE, survey::instance(&config));
        let ((login, api), asked) = tokio::join!(Login::attempt(&config), asked);
        let instance = asked.map_or(Err("cloud metadata: no answer in time".to_owned()), |answer| {
            answer.map_err(|failure| failure.to_string())
        });

        let (machine, known) = (Machine::read(), instance.as_ref().ok().and_then(Option::as_ref));
        let mut bad_config = None;
        let name = match () {
            () if config.is(Mode::RoutesOnly) => Err("routes-only mode has no Node".to_owned()),
            () if instance.is_err() && config.node.name.is_none() => Err("needs cloud metadata, for the name".into()),
            () => survey::name(&config, &machine, known).inspect_err(|why| bad_config = Some(why.clone())),
        };
        let identity = name.clone().and_then(|name| {
            Identity::new(&config, &machine, &name, known).inspect_err(|why| bad_config = Some(why.clone()))
        });
        let cluster = Cluster::ask(&api, &config, &login, &name).await;
        let provided =
            cluster.node.iter().flatten().find_map(|it| node::provided_node_ip(it, !config.is(Mode::Kubelet)));
        let survey = Survey::with(&config, known.cloned(), provided).await.map_err(|failure| failure.to_string());
        let mut facts = Facts {
            cluster,
            file: file.to_owned(),
            command_line: std::env::args_os().collect(),
            now: Timestamp::now(),
            metadata_failure: instance.err(),
            has_net_admin: has_net_admin(),
            kubelet: host::running_kubelet(),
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

    async fn observe_network(&self, config: NetworkConfig) -> NetworkFacts {
        let node = self.cluster.node.iter().flatten().next();
        let own = node.map(|node| node::own_node(node, !self.config.is(Mode::Kubelet))).unwrap_or_default();
        let kubelets = own.kubelet_addresses.filter(|addresses| !addresses.is_empty());
        let addresses = kubelets.or_else(|| Some(self.survey.as_ref().ok()?.selection.ips())).unwrap_or_default();
        let unreadable = |error| kernel_failure(error).to_string();
        let server = self.survey.as_ref().map_or(&[][..], |survey| &survey.server);
        let surroundings = Surroundings::read(&config, own.pod_cidrs.clone(), addresses.clone(), server).await;
        let rows = async {
            let peers = self.cluster.peers.clone()?;
            let (name, addresses) = match self.config.is(Mode::RoutesOnly) {
                true => (None, Vec::new()),
                false => (Some(self.name.as_deref()?), addresses),
            };
            network::inspect(&config, name, peers, addresses, server).await.map(|it| it.peers).map_err(unreadable)
        };
        let advertised = surroundings.iter().flat_map(|around| &around.advertised_links);
        let accept_ra = advertised.map(|link| format!("net/ipv6/conf/{link}/accept_ra"));
        let families = config.cluster_cidrs.iter().copied().map(Family::of_net);
        NetworkFacts {
            rows: rows.await,
            pod_cidrs: own.pod_cidrs,
            not_forwarding: families.filter(|family| !forwarding::is_on(*family)).collect(),
            accept_ra: accept_ra.filter(|setting| forwarding::read(setting).as_deref() == Some("1")).collect(),
            surroundings: surroundings.map_err(unreadable),
            firewall: match self.has_net_admin {
                true => Ok(Firewall::read().await),
                false => Err("reading the firewall needs root".to_owned()),
            },
            cni: (config.cni_conf_dir.as_ref()).map(|path| (path.clone(), CniDirectory::read(path), Plugins::find())),
            config,
        }
    }
}
