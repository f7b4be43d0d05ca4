//! `routes`: wanted against installed.

use super::output::{Format, json, show, table};
use crate::agent::Failure;
use crate::base::text::join;
use crate::config::Config;
use crate::survey;

pub async fn print(config: &Config, format: Format) -> Result<(), Failure> {
    let inspection = survey::pod_network(config).await?.inspect();
    if format == Format::Json {
        return show(&json(&inspection)?);
    }
    let rows = inspection.peers.into_iter().map(|row| {
        [
            row.node.unwrap_or_default(),
            join(row.pod_cidr, ""),
            row.state.name().to_owned(),
            row.wanted.unwrap_or_default(),
            row.installed.unwrap_or_default(),
            join(row.reason, ""),
        ]
    });
    show(&table(["NODE", "POD-CIDR", "STATE", "WANTED", "INSTALLED", "REASON"], rows))
}
