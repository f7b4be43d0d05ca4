//! `routes`: wanted against installed.

use super::output::{Format, json, show, table};
use crate::agent::Failure;
use crate::api;
use crate::config::{Config, Mode, NetworkConfig, Routing};
use crate::network::{self, Inspection, Peer};
use crate::survey::{Survey, kernel_failure, quiet_api};

pub async fn print(config: &Config, format: Format) -> Result<(), Failure> {
    let no_range =
        || Failure::Config("--cluster-cidr (clusterCIDR) is needed: without it the agent makes no routes".to_owned());
    let network = config.network.as_ref().ok_or_else(no_range)?;
    let inspection = inspect(config, network, &Survey::take(config).await?).await?;
    if format == Format::Json {
        return show(&json(&inspection)?);
    }
    let rows = inspection.peers.into_iter().map(|row| {
        let cidr = row.pod_cidr.map(|cidr| cidr.to_string());
        [row.node, cidr, Some(row.state.to_owned()), row.wanted, row.installed, Some(row.reason)]
            .map(Option::unwrap_or_default)
    });
    show(&table(["NODE", "POD-CIDR", "STATE", "WANTED", "INSTALLED", "REASON"], rows))
}

async fn inspect(config: &Config, network: &NetworkConfig, survey: &Survey) -> Result<Inspection, Failure> {
    let name = (!config.is(Mode::RoutesOnly)).then(|| survey.name(config)).transpose()?;
    let only = name.as_deref().filter(|_| network.routing == Routing::Off);
    let (nodes, _) = api::list(&quiet_api(config), only, Peer::from_node)
        .await
        .map_err(|error| Failure::Other(format!("cannot list Nodes: {}", error.advise(api::PEERS_REMEDY))))?;
    let addresses = name.as_ref().map(|_| survey.selection.ips()).unwrap_or_default();
    network::inspect(network, name.as_deref(), nodes, addresses, &survey.server).await.map_err(kernel_failure)
}
