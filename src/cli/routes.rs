//! `routes`: wanted against installed.

use std::collections::BTreeMap;

use super::output::{Format, json, show, table};
use crate::base::failure::Failure;
use crate::base::text::join;
use crate::config::Config;
use crate::netlink::wireguard::Handshake;
use crate::snapshot::{PodNetwork, Row};

pub async fn print(config: &Config, format: Format) -> Result<(), Failure> {
    let network = PodNetwork::find(config).await?;
    let rows = network.rows();
    if format == Format::Json {
        return show(&json(&BTreeMap::from([("peers", rows)]))?);
    }
    let rows = rows.iter().map(cells);
    if network.view().config.encrypt.is_off() {
        let plain = rows
            .map(|[node, cidr, state, wanted, installed, _, reason]| [node, cidr, state, wanted, installed, reason]);
        return show(&table(["NODE", "POD-CIDR", "STATE", "WANTED", "INSTALLED", "REASON"], plain));
    }
    show(&table(["NODE", "POD-CIDR", "STATE", "WANTED", "INSTALLED", "ENDPOINT", "REASON"], rows))
}

fn cells(row: &Row) -> [String; 7] {
    let reason = match (&row.reason, row.exposure, row.handshake) {
        (Some(reason), ..) => reason.to_string(),
        (None, Some(exposure), _) => format!("not encrypted: {exposure}"),
        (None, None, Some(Handshake::Never)) => "no handshake yet; `kube-node-agent probe` tries one".to_owned(),
        (None, None, _) => String::new(),
    };
    [
        row.node.clone().unwrap_or_default(),
        join(row.pod_cidr, ""),
        row.state.name().to_owned(),
        row.wanted.clone().unwrap_or_default(),
        row.installed.clone().unwrap_or_default(),
        join(row.endpoint, ""),
        reason,
    ]
}
