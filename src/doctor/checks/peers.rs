//! The routes to peers, and whether packets get through them.

use std::collections::BTreeSet;
use std::path::Path;

use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;

use crate::base::text::join;
use crate::doctor::finding::{Finding, fail, failures, pass, skip};
use crate::doctor::remedy::{RESTART, correct_cluster_range, edit, exempt, list_rules, note, quote};
use crate::network::UnusableCidr;
use crate::probe::{Outcome, ProbeFailure, Probed};
use crate::routing::{AdoptionBlocker, Reason, State};
use crate::snapshot::{PodNetwork, Remark, Row, RowState};
use crate::wireguard::PlaintextCause;

const PEERS_NAMED: usize = 5;

/// A detail and its remedy.
pub type Problem = (String, String);

pub fn routes(rows: &[Row], network: &PodNetwork, own: Option<&Node>, file: &Path) -> Finding {
    let peer_rows: Vec<&Row> = rows.iter().filter(|row| matches!(row.state, RowState::Peer(_))).collect();
    if let Some(finding) = wrong_cluster_range(&peer_rows, network, file) {
        return finding;
    }
    let mut found: Vec<Problem> = Vec::from_iter(missing_routes(rows));
    found.extend(first_few(
        peer_rows
            .iter()
            .filter_map(|row| late_claim(row, network, own, file).or_else(|| route_problem(row, file)))
            .collect(),
        "kube-node-agent routes",
    ));
    failures(found).unwrap_or_else(|| {
        let wanted = peer_rows.iter().filter(|row| row.wanted.is_some()).count();
        pass(format!("no peer is skipped or in conflict, and all {wanted} routes to peers are installed"))
    })
}

/// One stray Node is that Node's fault. But if most are outside our range, or one whose own agent accepts its pod
/// CIDR, the range is what is wrong.
fn wrong_cluster_range(rows: &[&Row], network: &PodNetwork, file: &Path) -> Option<Finding> {
    let config = network.view().config;
    let outside = Some(Remark::Planned(Reason::UnusableCidr(UnusableCidr::OutsideCluster)));
    let is_routed_family = |row: &&&Row| {
        row.pod_cidr.is_some_and(|cidr| {
            config.cluster_cidrs.iter().any(|range| range.addr().is_ipv4() == cidr.addr().is_ipv4())
        })
    };
    let claims: Vec<&&Row> = rows.iter().filter(is_routed_family).collect();
    let strays: Vec<&&Row> = claims.iter().copied().filter(|row| row.reason == outside).collect();
    let example = strays.first()?.pod_cidr?;
    let names: BTreeSet<&str> = strays.iter().filter_map(|row| row.node.as_deref()).collect();
    let mut stray_peers = network.peers().filter(|peer| names.contains(&*peer.name));
    let is_vouched_for = stray_peers.any(|peer| peer.announcement.is_some() && !peer.has_fault);
    if !is_vouched_for && strays.len() * 2 <= claims.len() {
        return None;
    }
    let detail = format!(
        "this host's --cluster-cidr {} leaves out {} of {} peers' pod CIDRs, such as {example}",
        join(&config.cluster_cidrs, ","),
        strays.len(),
        claims.len()
    );
    Some(fail(detail, correct_cluster_range(file)))
}

/// All in one finding, as they have one cause: the service has not put them there.
fn missing_routes(rows: &[Row]) -> Option<Problem> {
    let is_missing = |row: &&Row| match &row.reason {
        Some(
            Remark::NotInstalled
            | Remark::RouteDiffers
            | Remark::RestDiffers
            | Remark::NoResponder
            | Remark::Refused(_),
        ) => true,
        Some(Remark::Planned(_)) => row.state == RowState::Peer(State::Waiting),
        Some(Remark::NoPodCidr | Remark::Unclaimed | Remark::SharesKey(_)) | None => false,
    };
    let missing: Vec<&Row> = rows.iter().filter(is_missing).collect();
    let first = missing.first()?;
    let detail = format!(
        "{} wanted routes are not in place, such as {} of Node {}: {}",
        missing.len(),
        first.pod_cidr?,
        first.node.as_deref()?,
        first.reason.as_ref()?
    );
    Some((detail, format!("{}\n{RESTART}", note("If they stay missing, the service's log says why."))))
}

/// Of two Nodes on one range, the one that came later is at fault, and that may be ours.
fn late_claim(row: &Row, network: &PodNetwork, own: Option<&Node>, file: &Path) -> Option<Problem> {
    let Some(Remark::Planned(Reason::OverlapsOwn(own_cidr))) = &row.reason else { return None };
    let (own, other) = (own?, row.node.as_deref()?);
    if (own.creation_timestamp()?.0.as_second(), own.name_any().as_str()) < (network.peer(other)?.created, other) {
        return None;
    }
    let detail = format!("this Node's pod CIDR {own_cidr} overlaps {}, which Node {other} held first", row.pod_cidr?);
    let delete = note("Then, as the cluster's administrator, and with this Node's pods moved away:");
    let change = edit(file, "Set podCIDR to a free range, or remove it.");
    Some((detail, format!("{change}\n{delete}\nkubectl delete node {}", quote(own.name_any()))))
}

fn route_problem(row: &Row, file: &Path) -> Option<Problem> {
    let node = row.node.as_deref()?;
    let cidr = row.pod_cidr?;
    let Some(Remark::Planned(reason)) = &row.reason else { return None };
    let delete = |range| format!("{}\nip route del {range}", note("Stop the program that made this route, then:"));
    let remedy = match reason {
        Reason::HeldUnreadable(_) => {
            let remedy = note(format!("Install the release that Node {node} runs, or restart its agent. Then:"));
            return Some((format!("{cidr} of Node {node}: {reason}"), format!("{remedy}\n{RESTART}")));
        }
        Reason::ForeignRoute { obstacle: AdoptionBlocker::AwaitsAdoption, .. } => {
            note(format!("Leave this route, and start the agent on Node {node}."))
        }
        Reason::ForeignRoute { .. } => delete(cidr),
        Reason::Shadowed { part, .. } => delete(*part),
        Reason::PeerRequires(PlaintextCause::OffHere) => edit(file, "Set encrypt: prefer or require"),
        Reason::PeerRequiresNode => {
            edit(file, "Set mode: standalone, with credentials for a Node, and encrypt: prefer")
        }
        Reason::Unencrypted(_) | Reason::PeerRequires(_) => {
            format!("{}\nkube-node-agent routes", note("Fix what `wireguard` or `encryption` names, then:"))
        }
        Reason::InVrf(_) => edit(file, format!("Set routing: auto, here and on Node {node}.")),
        _ if row.state == RowState::Peer(State::Skipped) => {
            format!("{}\nkubectl describe node {}", note(format!("Fix or delete Node {node}.")), quote(node))
        }
        _ => return None,
    };
    Some((format!("{cidr} of Node {node} is not routed: {reason}"), remedy))
}

/// Leaves out ranges whose routes are wrong, which [`routes`] reports, and Nodes that are not Ready.
pub fn probes(probed: &[Probed], rows: &[Row], network: &PodNetwork, file: &Path) -> Finding {
    let amiss: BTreeSet<_> =
        rows.iter().filter(|row| row.reason.is_some()).map(|row| (row.node.as_deref(), row.pod_cidr)).collect();
    let down: BTreeSet<&str> = network.peers().filter(|peer| !peer.ready).map(|peer| &*peer.name).collect();
    let mut found: Vec<Problem> = Vec::new();
    let mut reasons: BTreeSet<&'static str> = BTreeSet::new();
    let mut passed: usize = 0;
    for Probed { node, pod_cidr, outcome, .. } in probed {
        match outcome {
            Outcome::Called { .. } | Outcome::Passed { .. } | Outcome::PassedWithoutEchoes { .. } => passed += 1,
            Outcome::Failed(failure) if !down.contains(&**node) && !amiss.contains(&(Some(&**node), *pod_cidr)) => {
                let detail = format!("Node {node}, pod CIDR {}: {failure}", join(pod_cidr, ""));
                reasons.insert(failure.reason());
                found.push((detail, probe_remedy(node, failure, file)));
            }
            Outcome::Failed(_) | Outcome::Skipped(_) => {}
        }
    }
    if let Some(failure) = failures(first_few(found, "kube-node-agent probe")) {
        return failure.because(reasons);
    }
    if passed == 0 {
        return skip("no Ready peer can be probed; `kube-node-agent probe` says why");
    }
    pass(format!("packets reach {passed} of {} peers' pod CIDRs, and no other is known to fail", probed.len()))
}

fn probe_remedy(node: &str, failure: &ProbeFailure, file: &Path) -> String {
    let then_probe = |advice: String| format!("{}\nkube-node-agent probe {}", note(advice), quote(node));
    match failure {
        ProbeFailure::Narrow { passes, .. } => edit(file, format!("On every Node, set mtu: {passes}")),
        ProbeFailure::PodAddressesDropped => edit(file, format!("If doctor passes on Node {node}, set routing: vxlan")),
        ProbeFailure::TunnelBlocked { theirs, .. } | ProbeFailure::WireguardBlocked { theirs, .. } => {
            then_probe(format!("Allow UDP port {theirs} between the Nodes in every firewall on the way, then:"))
        }
        ProbeFailure::Misrouted(_) => list_rules(),
        ProbeFailure::RuleInTheWay(detour) => exempt(detour),
        ProbeFailure::WithSuspectRule { failure, .. } => probe_remedy(node, failure, file),
        ProbeFailure::PodsTooWide { .. } => {
            then_probe("Delete the pods that are older than the setting, then:".to_owned())
        }
        ProbeFailure::TooNarrowForIpv6 { .. } => {
            then_probe(format!("Raise the MTU of the links between this host and Node {node}, then:"))
        }
        ProbeFailure::Filtered(_) => then_probe(format!(
            "If doctor passes on Node {node}, let every filter on the way pass the cluster range. Then:"
        )),
        ProbeFailure::DroppedByCloud => then_probe(
            "Admit the pod ranges in the security groups, and name every route table in routeTables. Then:".to_owned(),
        ),
        ProbeFailure::PodsCutOff => then_probe("Remove what stops the packets of this host's pods, then:".to_owned()),
        ProbeFailure::HostSilent { .. } | ProbeFailure::NoEndpoint(_) | ProbeFailure::Lossy { .. } => {
            then_probe(format!("Fix the network between this host and Node {node}, then:"))
        }
        _ => then_probe(format!("Run doctor on Node {node}, then:")),
    }
}

pub fn first_few(mut found: Vec<Problem>, lists_all: &str) -> Vec<Problem> {
    if found.len() > PEERS_NAMED {
        let more = found.len() - PEERS_NAMED;
        found.truncate(PEERS_NAMED);
        found.push((format!("and {more} more"), lists_all.to_owned()));
    }
    found
}
