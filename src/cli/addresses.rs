//! `addresses`: the choice and its reasons.

use std::collections::BTreeMap;

use clap::ValueEnum;
use serde::Serialize;

use super::output::{json, show, table};
use crate::address::Candidate;
use crate::base::failure::Failure;
use crate::base::node_address::NodeAddress;
use crate::base::text::{join, printable};
use crate::config::Config;
use crate::node::with_hostname;
use crate::snapshot::survey::Survey;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Format {
    Table,
    Json,
    NodeIp,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Report<'a> {
    node_name: String,
    #[serde(rename = "providerID")]
    provider_id: Option<String>,
    labels: BTreeMap<String, String>,
    addresses: Vec<NodeAddress>,
    candidates: &'a [Candidate],
}

pub async fn print(config: &Config, format: Format) -> Result<(), Failure> {
    let survey = Survey::take(config).await?;
    let selection = &survey.selection;
    if let Some(warning) = &selection.warning {
        tracing::warn!("{warning}");
    }
    match format {
        Format::Json => show(&json(&report(config, &survey))?)?,
        Format::Table => show(&as_table(&report(config, &survey)))?,
        Format::NodeIp => show(&(node_ip(&survey).map_err(Failure::Other)? + "\n"))?,
    }
    selection.shortfall().map_or(Ok(()), |why| Err(Failure::Other(why)))
}

/// The value for the kubelet's `--node-ip`. A kubelet must not start with a partial or guessed one.
fn node_ip(survey: &Survey) -> Result<String, String> {
    if let Some(why) = survey.selection.shortfall() {
        return Err(why);
    }
    if let Some(why) = &survey.doubt {
        let remedy = "fix DNS, or name the address with --interface, --subnet or --node-ip";
        return Err(format!("cannot tell which interface leads to the API server, as {why}; {remedy}"));
    }
    if survey.selection.picks.is_empty() {
        return Err("the cloud provider lists no InternalIP".to_owned());
    }
    Ok(join(survey.selection.ips(), ","))
}

/// The addresses matter most here, so a name or a providerID that cannot be made is only a warning.
fn report<'a>(config: &Config, survey: &'a Survey) -> Report<'a> {
    let warn = |failure: &Failure| tracing::warn!("{failure}");
    let node_name = survey.name(config).inspect_err(warn).unwrap_or_else(|_| survey.machine.hostname.clone());
    let identity = survey.identity(config, &node_name).inspect_err(warn).ok();
    let mut addresses = survey.selection.addresses.clone();
    if !addresses.is_empty() {
        addresses = with_hostname(config, addresses, None, &node_name);
    }
    Report {
        provider_id: identity.as_ref().and_then(|identity| identity.provider_id.clone()),
        labels: identity
            .map(|identity| identity.extra_labels.into_iter().chain(identity.labels).collect())
            .unwrap_or_default(),
        addresses,
        candidates: &survey.selection.candidates,
        node_name,
    }
}

fn as_table(report: &Report<'_>) -> String {
    let mut facts = vec![("Node".to_owned(), report.node_name.clone())];
    facts.extend(report.provider_id.clone().map(|id| ("ProviderID".to_owned(), id)));
    facts.extend(report.addresses.iter().map(|entry| (format!("{:?}", entry.kind), entry.address.clone())));
    facts.extend(report.labels.iter().map(|(key, value)| ("Label".to_owned(), format!("{key}={value}"))));
    let summary: String = facts.iter().map(|(name, value)| format!("{name:12} {}\n", printable(value))).collect();
    let rows = report.candidates.iter().map(|candidate| {
        let chosen = if candidate.chosen { "yes" } else { "no" };
        [candidate.address.to_string(), candidate.interface.clone(), chosen.to_owned(), candidate.reason.clone()]
    });
    format!("{summary}\n{}", table(["ADDRESS", "INTERFACE", "CHOSEN", "REASON"], rows))
}
