//! The pod network for `routes`, `probe` and `doctor`: what is wanted, beside what the kernel holds now.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::rc::Rc;

use futures_util::future::join_all;
use ipnet::IpNet;
use k8s_openapi::api::core::v1::Node;

use super::client::{Service, ask_service};
use super::rows::{Row, rows};
use super::state::Snapshot;
use super::survey::{self, Survey, kernel_failure};
use crate::api::Api;
use crate::base::failure::Failure;
use crate::base::prefix_map::EVERYWHERE;
use crate::base::text::printable;
use crate::config::{Config, Mode, NetworkConfig};
use crate::faults::Findings;
use crate::machine::Machine;
use crate::network::{Availability, Desired, Mirror, Report, Synced, View};
use crate::peers::{LocalNode, Peer};
use crate::probe::{PeerRange, Probed, Sweep};
use crate::routing::{Reporter, Statuses};
use crate::stand_in::{Absence, Profile};
use crate::{api, faults, network, node, routing};

pub struct PodNetwork {
    desired: Desired,
    mirror: Mirror,
    /// Absent if the service did not answer.
    from_service: Option<FromService>,
}

/// What only a running service knows.
struct FromService {
    reads_records: bool,
    refused_routes: Vec<(IpNet, String)>,
    routing_fault: Option<String>,
    findings: Findings,
    stand_in: Result<Profile, Absence>,
    expects_services: bool,
}

impl PodNetwork {
    /// The service's while it runs, and otherwise what it would make of these settings.
    pub async fn find(config: &Config) -> Result<PodNetwork, Failure> {
        let (Ok(Service::Answering { status, .. }), Some(snapshot)) = ask_service().await else {
            return PodNetwork::from_cluster(config).await;
        };
        let network = PodNetwork::from_snapshot(snapshot).await?;
        if !network.is_synced() {
            let why = printable(&status.obstacles.join("; "));
            if network.peers().next().is_none() {
                return Err(Failure::Other(format!("the service has no list of peers yet: {why}")));
            }
            tracing::warn!("the service goes by its stored list of peers, which may be out of date: {why}");
        }
        Ok(network)
    }

    pub async fn from_snapshot(snapshot: Snapshot) -> Result<PodNetwork, Failure> {
        let Snapshot { config, name, addresses, server, peers, synced, is_drained, .. } = snapshot;
        let Snapshot { reads_records, refused_routes, routing_fault, findings, stand_in, expects_services, .. } =
            snapshot;
        let listed = peers.peers.clone();
        let mut desired = Desired { server, synced, is_drained, ..Desired::restore(config, peers, name.as_deref()) };
        desired.replace_peers(listed);
        desired.local.addresses = addresses;
        PodNetwork::new(
            desired,
            Some(FromService { reads_records, refused_routes, routing_fault, findings, stand_in, expects_services }),
        )
        .await
    }

    /// Needs no API server. [`PodNetwork::set_peers`] completes it.
    pub async fn without_peers(
        config: &NetworkConfig,
        local: LocalNode,
        server: &[IpAddr],
    ) -> Result<PodNetwork, Failure> {
        let desired = Desired { synced: Synced::OwnNode, ..Desired::new(config.clone(), local, server.to_vec()) };
        PodNetwork::new(desired, None).await
    }

    async fn new(desired: Desired, from_service: Option<FromService>) -> Result<PodNetwork, Failure> {
        let mirror = network::snapshot(desired.scope()).await.map_err(kernel_failure)?;
        Ok(PodNetwork { desired, mirror, from_service })
    }

    async fn from_cluster(config: &Config) -> Result<PodNetwork, Failure> {
        let Some(network) = &config.network else {
            let why = "--cluster-cidr (clusterCIDR) is needed: without it the agent makes no routes";
            return Err(Failure::Config(why.to_owned()));
        };
        let api = survey::quiet_api(config);
        let instance = survey::instance(config).await?;
        let (survey, local) = if config.is(Mode::RoutesOnly) {
            (Survey::with(config, instance, None).await?, LocalNode::default())
        } else {
            let name = survey::name(config, &Machine::read(), instance.as_ref()).map_err(Failure::Config)?;
            let unread = |error: api::Error| Failure::Other(format!("cannot read Node {name}: {error}"));
            let own: Option<Node> = api.find_node(&name).await.map_err(unread)?;
            let survey = Survey::with(config, instance, own.as_ref()).await?;
            let local = node::observed_local_node(config, &name, own.as_ref(), &survey.selection.ips());
            (survey, local)
        };
        let mut found = PodNetwork::without_peers(network, local, &survey.server).await?;
        let mut peers: Vec<Peer> = Vec::new();
        if found.view().knows_peers() {
            let unlisted = |error: api::Error| format!("cannot list Nodes: {}", error.advise(api::PEERS_REMEDY));
            (peers, _) = api::list(&api, api::Selection::Nodes, Peer::from_node)
                .await
                .map_err(|error| Failure::Other(unlisted(error)))?;
        }
        found.set_peers(peers);
        Ok(found)
    }

    /// `nodes` is the complete list, and may include our own.
    pub fn set_peers(&mut self, nodes: Vec<Peer>) {
        if self.view().knows_peers() {
            self.desired.replace_peers(nodes.into_iter().map(Rc::new));
        }
        self.desired.synced = self.desired.synced.with_peers();
    }

    pub fn is_synced(&self) -> bool {
        self.desired.synced == Synced::Everything
    }

    pub fn view(&self) -> View<'_> {
        View::new(&self.desired, &self.mirror)
    }

    pub fn peers(&self) -> impl Iterator<Item = &Rc<Peer>> {
        self.desired.peers.all()
    }

    pub fn peer(&self, name: &str) -> Option<&Peer> {
        self.desired.peers.get(name).map(|peer| &**peer)
    }

    pub fn report(&self) -> Report {
        let mut report = Reporter::default().report(&self.view(), None);
        if let Some(fault) = self.from_service.as_ref().and_then(|service| service.routing_fault.clone()) {
            report.availability = Availability::Fault(fault);
        }
        report
    }

    pub async fn findings(&self) -> Findings {
        match &self.from_service {
            Some(service) => service.findings.clone(),
            None => faults::examine(&self.desired.config, &self.report()).await,
        }
    }

    pub fn rows(&self) -> Vec<Row> {
        rows(self.view(), self.from_service.as_ref().map_or(&[], |service| &service.refused_routes))
    }

    pub fn stand_in(&self) -> Result<Profile, Absence> {
        self.from_service.as_ref().map_or(Err(Absence::NoService), |service| service.stand_in.clone())
    }

    /// Probes the peers that `is_wanted` picks, in the order of their names. Also returns what probes show of this host.
    pub async fn probe(
        &mut self,
        api: &Api,
        findings: &Findings,
        is_wanted: impl Fn(&str) -> bool,
    ) -> Result<(Vec<Probed>, Findings), String> {
        let mut sweep = Sweep::new(self.stand_in(), findings);
        let mut probed = self.probe_peers(&mut sweep, is_wanted).await?;
        if self.from_service.as_ref().is_some_and(|service| service.reads_records) {
            let broken = probed.iter().filter(|result| result.is_broken()).map(|result| result.node.clone());
            let at_fault = self.read_health(api, broken.collect()).await;
            // What a failure is put down to depends on whether the peer reports a fault.
            if !at_fault.is_empty() {
                probed.retain(|result| !at_fault.contains(&result.node));
                probed.extend(self.probe_peers(&mut sweep, |name| at_fault.contains(name)).await?);
                probed.sort_by(|a, b| a.node.cmp(&b.node));
            }
        }
        let expects_services = self.from_service.as_ref().is_some_and(|service| service.expects_services);
        let of_host = sweep.examine_host(&self.desired.config, &self.report(), &probed, expects_services).await;
        Ok((probed, of_host))
    }

    async fn probe_peers(
        &self,
        sweep: &mut Sweep<'_>,
        is_wanted: impl Fn(&str) -> bool,
    ) -> Result<Vec<Probed>, String> {
        let view = self.view();
        let mut statuses = Statuses::default();
        for region in EVERYWHERE {
            statuses.replace(region, routing::plan(&view, region).verdicts);
        }
        let peers = self.peers().filter(|peer| is_wanted(&peer.name));
        let ranges = peers.flat_map(|peer| PeerRange::all_of(&view, &statuses, peer)).collect();
        sweep.probe_peers(ranges).await.map_err(|error| error.to_string())
    }

    /// Takes these peers' health from their Nodes, if the server answers. Returns those that newly report a fault.
    async fn read_health(&mut self, api: &Api, names: BTreeSet<Rc<str>>) -> BTreeSet<Rc<str>> {
        let lists: Vec<api::Selection<'_>> = if names.len() > api::FEW_NODES {
            vec![api::Selection::Nodes]
        } else {
            names.iter().map(|name| api::Selection::Node(name)).collect()
        };
        let answers = join_all(lists.into_iter().map(|selection| api::list(api, selection, Peer::from_node))).await;
        let mut at_fault = BTreeSet::new();
        for node in answers.into_iter().flatten().flat_map(|(nodes, _)| nodes) {
            let Some(known) = self.peer(&node.name).filter(|_| names.contains(&node.name)) else { continue };
            if node.has_fault && !known.has_fault {
                at_fault.insert(node.name.clone());
            }
            self.desired.peers.update(Rc::new(Peer { ready: node.ready, has_fault: node.has_fault, ..known.clone() }));
        }
        at_fault
    }
}
