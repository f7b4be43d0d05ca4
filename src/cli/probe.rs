//! `probe`: whether packets reach each peer's pod CIDR.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;

use ipnet::IpNet;
use serde::Serialize;

use super::output::{Format, json, show, table};
use crate::base::failure::Failure;
use crate::base::text::{excerpt, join};
use crate::config::Config;
use crate::faults::Findings;
use crate::network::Availability;
use crate::probe::{Outcome, Probed};
use crate::snapshot::{PodNetwork, Row, survey};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Line {
    node: String,
    #[serde(rename = "podCIDR")]
    pod_cidr: Option<IpNet>,
    path: &'static str,
    state: &'static str,
    rtt_ms: Option<f64>,
    mtu: Option<u32>,
    /// The reason that the Node's condition would have for this failure.
    code: Option<&'static str>,
    reason: String,
    endpoint: Option<SocketAddr>,
    unencrypted: String,
}

pub async fn print(config: &Config, nodes: &[String], format: Format) -> Result<(), Failure> {
    let mut network = PodNetwork::find(config).await?;
    let names = known_names(&network, nodes)?;
    let findings = network.findings().await;
    let is_wanted = |name: &str| names.is_empty() || names.contains(name);
    let mut probed = network.probe(&survey::quiet_api(config), &findings, is_wanted).await.map_err(Failure::Other)?;
    probed.sort_by_key(|result| !result.is_broken());
    let broken = probed.iter().filter(|result| result.is_broken()).count();
    let encrypts = !network.view().config.encrypt.is_off();
    let rows = if encrypts { network.rows() } else { Vec::new() };
    let rows: BTreeMap<_, &Row> = rows.iter().map(|row| ((row.node.as_deref(), row.pod_cidr), row)).collect();
    let row_of = |result: &Probed| rows.get(&(Some(&*result.node), result.pod_cidr)).copied();
    let lines: Vec<Line> = probed.iter().map(|result| line(&network, result, row_of(result))).collect();
    show(&match format {
        Format::Json => json(&BTreeMap::from([("peers", lines)]))?,
        Format::Table => as_table(lines, encrypts),
    })?;

    // Probes start and end at hosts, so they pass where a host stops its own pods' packets.
    if let Some(fault) = fault_of_this_host(network.report().availability, &findings) {
        return Err(Failure::Other(format!("this host breaks pod traffic: {fault}")));
    }
    if broken > 0 {
        return Err(Failure::Other(format!(
            "{broken} of {} pod CIDRs are not reached as they should be",
            probed.len()
        )));
    }
    Ok(())
}

fn known_names(network: &PodNetwork, nodes: &[String]) -> Result<BTreeSet<String>, Failure> {
    let names: BTreeSet<String> = nodes.iter().map(|name| name.to_lowercase()).collect();
    for name in &names {
        if network.view().local.is_named(name) {
            return Err(Failure::Other(format!("Node {name} is this host; name its peers, or probe it from one")));
        }
        if network.peer(name).is_none() {
            return Err(Failure::Other(format!(
                "no peer is named {}; `kube-node-agent routes` lists them",
                excerpt(name)
            )));
        }
    }
    Ok(names)
}

fn fault_of_this_host(availability: Availability, findings: &Findings) -> Option<String> {
    if let Availability::Fault(fault) = availability {
        return Some(fault);
    }
    findings.faults.first().map(ToString::to_string)
}

fn line(network: &PodNetwork, result: &Probed, row: Option<&Row>) -> Line {
    let mut reason = result.outcome.explanation();
    if let Some(peer) = network.peer(&result.node) {
        if result.is_broken() && !peer.ready {
            reason = format!("the Node is not Ready, and {reason}");
        }
        if peer.has_fault && matches!(result.outcome, Outcome::Passed { .. }) {
            reason = "its host answers, but reports a fault of its own; `kube-node-agent status` names it".to_owned();
        }
    }
    Line {
        node: result.node.to_string(),
        pod_cidr: result.pod_cidr,
        path: result.path,
        state: result.outcome.state(),
        rtt_ms: result.outcome.rtt().map(|rtt| rtt.as_micros() as f64 / 1000.0),
        mtu: result.outcome.mtu(),
        code: match &result.outcome {
            Outcome::Failed(failure) => Some(failure.reason()),
            _ => None,
        },
        reason,
        endpoint: row.and_then(|row| row.endpoint),
        unencrypted: join(row.and_then(|row| row.exposure), ""),
    }
}

fn as_table(lines: Vec<Line>, encrypts: bool) -> String {
    let rows = lines.into_iter().map(|line| {
        let shows_unencrypted = line.reason.is_empty() && !line.unencrypted.is_empty();
        [
            line.node,
            join(line.pod_cidr, ""),
            line.path.to_owned(),
            line.state.to_owned(),
            line.rtt_ms.map(|rtt| format!("{rtt:.2} ms")).unwrap_or_default(),
            join(line.mtu, ""),
            join(line.endpoint, ""),
            if shows_unencrypted { format!("not encrypted: {}", line.unencrypted) } else { line.reason },
        ]
    });
    if encrypts {
        return table(["NODE", "POD-CIDR", "PATH", "STATE", "RTT", "MTU", "ENDPOINT", "REASON"], rows);
    }
    let plain = rows.map(|[node, cidr, path, state, rtt, mtu, _, reason]| [node, cidr, path, state, rtt, mtu, reason]);
    table(["NODE", "POD-CIDR", "PATH", "STATE", "RTT", "MTU", "REASON"], plain)
}
