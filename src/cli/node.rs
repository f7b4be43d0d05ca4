//! `node`: the object that `run` would register.

use clap::ValueEnum;

use super::output::{json, show};
use crate::address::Published;
use crate::base::failure::Failure;
use crate::config::{Config, Mode};
use crate::node::{HostStatus, NodeSources, Pressure, Wanted, local_node, registration};
use crate::snapshot::PodNetwork;
use crate::snapshot::survey::{Survey, quiet_api};

#[derive(Clone, Copy, ValueEnum)]
pub enum Format {
    Yaml,
    Json,
}

pub async fn print(mut config: Config, format: Format) -> Result<(), Failure> {
    if *config.mode.get_or_insert(Mode::Standalone) == Mode::RoutesOnly {
        return Err(Failure::Config("--mode (mode): routes-only registers no Node".to_owned()));
    }
    let survey = Survey::take(&config).await?;
    if let Some(failure) = &survey.selection.failure {
        return Err(Failure::Other(failure.clone()));
    }
    let name = survey.name(&config)?;
    let identity = survey.identity(&config, &name)?;
    if let Err(problem) = &identity.pod_cidrs {
        tracing::warn!("{problem}");
    }
    let ips = survey.selection.ips();
    let addresses = Some(survey.selection.addresses.clone());
    let mut report = None;
    if let Some(network) = &config.network {
        let local = local_node(&config, &name, None, &ips);
        report = Some(PodNetwork::without_peers(network, local, &[]).await?.report());
    }
    let mut host = None;
    if config.is(Mode::Standalone) {
        host = Some(HostStatus::read(&config.state_dir, &mut Pressure::default(), server_version(&config).await).await);
    }
    let sources = NodeSources {
        config: &config,
        name: &name,
        machine: &survey.machine,
        identity,
        addresses: &Published { ips, addresses, ..Published::default() },
        network: report.as_ref(),
        findings: None,
        diagnosis: None,
        stand_in: &Default::default(),
        notices: None,
        host: host.as_ref(),
    };
    let node = registration(&Wanted::new(sources, None), jiff::Timestamp::now());
    show(&match format {
        Format::Json => json(&node)?,
        Format::Yaml => serde_saphyr::to_string(&node).map_err(|error| Failure::Other(error.to_string()))?,
    })
}

async fn server_version(config: &Config) -> String {
    quiet_api(config).server_version().await.unwrap_or_else(|error| {
        tracing::warn!("kubeletVersion shows v0.0.0 in place of the API server's version: {error}");
        "v0.0.0".to_owned()
    })
}
