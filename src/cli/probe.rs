//! `probe`: whether packets reach each peer's pod CIDR, and what the stand-in pod meets on this host.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;

use ipnet::IpNet;
use serde::Serialize;

use super::output::{Format, json, show, table};
use crate::base::failure::Failure;
use crate::base::text::{excerpt, join};
use crate::config::Config;
use crate::faults::{CheckResult, Findings, HostFault, Topic};
use crate::network::Availability;
use crate::probe::{Outcome, Probed};
use crate::snapshot::{PodNetwork, Row, survey};
use crate::stand_in::Absence;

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
    /// Why a peer that is ok was not called from pod to pod.
    not_checked: String,
}

/// One of the checks of this host.
#[derive(Serialize)]
struct Check {
    name: &'static str,
    state: &'static str,
    code: Option<&'static str>,
    reason: String,
}

#[derive(Serialize)]
struct Output {
    peers: Vec<Line>,
    checks: Vec<Check>,
}

pub async fn print(config: &Config, nodes: &[String], format: Format) -> Result<(), Failure> {
    let mut network = PodNetwork::find(config).await?;
    let names = known_names(&network, nodes)?;
    let mut findings = network.findings().await;
    let is_wanted = |name: &str| names.is_empty() || names.contains(name);
    let (mut probed, of_host) =
        network.probe(&survey::quiet_api(config), &findings, is_wanted).await.map_err(Failure::Other)?;
    probed.sort_by_key(|result| !result.is_broken());
    let broken = probed.iter().filter(|result| result.is_broken()).count();
    let encrypts = !network.view().config.encrypt.is_off();
    let rows = if encrypts { network.rows() } else { Vec::new() };
    let rows: BTreeMap<_, &Row> = rows.iter().map(|row| ((row.node.as_deref(), row.pod_cidr), row)).collect();
    let row_of = |result: &Probed| rows.get(&(Some(&*result.node), result.pod_cidr)).copied();
    let absence =
        network.stand_in().and(if findings.faults.is_empty() { Ok(()) } else { Err(Absence::HostHasFault) }).err();
    let peers = probed.iter().map(|result| line(&network, result, row_of(result), absence.as_ref())).collect();
    let output = Output { peers, checks: checks(&of_host) };
    show(&match format {
        Format::Json => json(&output)?,
        Format::Table => as_table(output.peers, encrypts) + &checks_as_table(output.checks),
    })?;

    findings.absorb(of_host);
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

fn checks(of_host: &Findings) -> Vec<Check> {
    let topics: BTreeSet<Topic> = of_host.checked.keys().copied().chain(of_host.all().map(HostFault::topic)).collect();
    let check = |topic: Topic| {
        let faults = Vec::from_iter(of_host.all().filter(|fault| fault.topic() == topic));
        let (state, reason) = match of_host.checked.get(&topic).filter(|_| faults.is_empty()) {
            Some(CheckResult::Passed(seen)) => ("ok", seen.clone()),
            Some(CheckResult::Unknown(why)) => ("skipped", why.clone()),
            None => ("failed", join(&faults, ". Also, ")),
        };
        Check { name: topic.name(), state, code: faults.first().map(|fault| fault.reason()), reason }
    };
    topics.into_iter().map(check).collect()
}

fn checks_as_table(checks: Vec<Check>) -> String {
    if checks.is_empty() {
        return String::new();
    }
    let rows = checks.into_iter().map(|check| [check.name.to_owned(), check.state.to_owned(), check.reason]);
    format!("\n{}", table(["THIS-HOST", "STATE", "REASON"], rows))
}

/// `absence` says why this host's stand-in made no calls, if so.
fn line(network: &PodNetwork, result: &Probed, row: Option<&Row>, absence: Option<&Absence>) -> Line {
    let mut reason = result.outcome.explanation();
    if let Some(peer) = network.peer(&result.node) {
        if result.is_broken() && !peer.ready {
            reason = format!("the Node is not Ready, and {reason}");
        }
        if peer.has_fault && matches!(result.outcome, Outcome::Called { .. } | Outcome::Passed { .. }) {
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
        not_checked: match (&result.outcome, absence) {
            (Outcome::Called { .. } | Outcome::Failed(_) | Outcome::Skipped(_), _) => String::new(),
            (_, Some(absence)) => format!("TCP, UDP and loss: {absence}"),
            (_, None) => "TCP, UDP and loss: both Nodes need a stand-in pod in this family".to_owned(),
        },
    }
}

fn as_table(lines: Vec<Line>, encrypts: bool) -> String {
    let rows = lines.into_iter().map(|line| {
        let remarks =
            [("", &line.reason), ("not encrypted: ", &line.unencrypted), ("not checked: ", &line.not_checked)];
        let remark = remarks.iter().find(|(_, text)| !text.is_empty()).map(|(title, text)| format!("{title}{text}"));
        [
            line.node,
            join(line.pod_cidr, ""),
            line.path.to_owned(),
            line.state.to_owned(),
            line.rtt_ms.map(|rtt| format!("{rtt:.2} ms")).unwrap_or_default(),
            join(line.mtu, ""),
            join(line.endpoint, ""),
            remark.unwrap_or_default(),
        ]
    });
    if encrypts {
        return table(["NODE", "POD-CIDR", "PATH", "STATE", "RTT", "MTU", "ENDPOINT", "REASON"], rows);
    }
    let plain = rows.map(|[node, cidr, path, state, rtt, mtu, _, reason]| [node, cidr, path, state, rtt, mtu, reason]);
    table(["NODE", "POD-CIDR", "PATH", "STATE", "RTT", "MTU", "REASON"], plain)
}
