//! `node`: the object that `run` would register.

use clap::ValueEnum;
use tokio::time::Instant;

use super::output::{json, show};
use crate::address::Published;
use crate::agent::Failure;
use crate::config::{Config, Mode};
use crate::host::resources::Resources;
use crate::network;
use crate::node::{Facts, Pressure, Wanted, registration};
use crate::survey::{Survey, kernel_failure, quiet_api};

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
    identity.pod_cidrs.as_ref().err().inspect(|problem| tracing::warn!("{problem}"));
    let (ips, addresses) = (survey.selection.ips(), Some(survey.selection.addresses.clone()));
    let mut report = None;
    if let Some(network) = &config.network {
        report = Some(network::first_report(network, ips.clone()).await.map_err(kernel_failure)?);
    }
    let resources = Resources::read(&config.state_dir);
    let standalone = config.is(Mode::Standalone);
    let version = if standalone { server_version(&config).await } else { String::new() };
    let facts = Facts {
        config: &config,
        name: &name,
        machine: &survey.machine,
        identity,
        addresses: &Published { ips, addresses, ..Published::default() },
        network: report.as_ref(),
        notices: None,
        host: standalone
            .then(|| (&resources, Pressure::default().conditions(&resources, Instant::now()), version.as_str())),
    };
    let node = registration(&Wanted::new(facts, None), jiff::Timestamp::now());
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
