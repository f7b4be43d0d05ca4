//! WireGuard on this host, and the peers that are not encrypted.

use std::path::Path;

use super::peers::{Problem, first_few};
use crate::base::device::Device;
use crate::config::{Encrypt, NetworkConfig};
use crate::doctor::finding::{Finding, Observed, fail, failures, given, pass, skip};
use crate::doctor::remedy::{RESTART, edit, note, quote};
use crate::netlink::wireguard::Handshake;
use crate::network::View;
use crate::routing::State;
use crate::snapshot::{Remark, Row, RowState};
use crate::wireguard;
use crate::wireguard::PlaintextCause;

pub fn device(view: &View<'_>, has_module: bool, file: &Path) -> Finding {
    let name = Device::Wireguard;
    let config = view.config;
    match (wireguard::ready(view), wireguard::offer(view)) {
        (_, Some(offer)) if offer.port == config.wireguard_port => {
            pass(format!("{name} listens on UDP port {} with the public key {}", offer.port, offer.key))
        }
        (_, Some(offer)) => fail(
            format!("{name} listens on UDP port {}, not {}", offer.port, config.wireguard_port),
            edit(file, "If another program holds that port, set wireguardPort to a free one."),
        ),
        (Some(_), None) => skip(format!("reading {name} needs root")),
        (None, None) if has_module => fail(
            format!("{name} is not up"),
            format!("{}\n{RESTART}", note("If it stays down, the service's log says why.")),
        ),
        (None, None) => fail(
            format!("{name} is not up, and the kernel has not loaded WireGuard"),
            format!(
                "{}\nmodprobe wireguard",
                note("It is part of Linux since 5.6. Install the kernel's modules, then:")
            ),
        ),
    }
}

/// Under `prefer`, a peer fails the check only if it has `encrypt` on and is still not encrypted.
pub fn peers(rows: &Observed<Vec<Row>>, config: &NetworkConfig) -> Finding {
    given(rows, |rows| {
        let exposed: Vec<(&str, PlaintextCause)> =
            rows.iter().filter_map(|row| Some((row.node.as_deref()?, row.exposure?))).collect();
        if exposed.iter().any(|(_, exposure)| *exposure == PlaintextCause::NoDevice) {
            return skip("needs WireGuard on this host; see `wireguard`");
        }
        let is_by_choice = |exposure: PlaintextCause| {
            config.encrypt == Encrypt::Prefer && matches!(exposure, PlaintextCause::NoAgent | PlaintextCause::OffThere)
        };
        let mut found: Vec<Problem> = rows.iter().filter_map(shared_key).collect();
        found.extend(exposed.iter().filter(|(_, exposure)| !is_by_choice(*exposure)).map(|it| problem(*it, config)));
        found.dedup();
        if let Some(failure) = failures(first_few(found, "kube-node-agent routes")) {
            return failure;
        }
        let encrypted = || rows.iter().filter(|row| row.state == RowState::Peer(State::Encrypted));
        let shaken = encrypted().filter(|row| row.handshake.is_some_and(|last| last != Handshake::Never)).count();
        let mut detail =
            format!("{} peers' pod CIDRs are encrypted, {shaken} with a handshake seen", encrypted().count());
        if let Some((node, exposure)) = exposed.first() {
            detail += &format!("; {} are NOT, such as that of Node {node}: {exposure}", exposed.len());
        }
        pass(detail)
    })
}

fn shared_key(row: &Row) -> Option<Problem> {
    let Some(remark @ Remark::SharesKey(_)) = &row.reason else { return None };
    let remedy = format!("{}\n{}", note("On both of those Nodes, in their state directories:"), replace_key());
    Some((format!("Node {}: {remark}", row.node.as_deref()?), remedy))
}

fn problem((node, exposure): (&str, PlaintextCause), config: &NetworkConfig) -> Problem {
    let then_look = |advice: String| format!("{}\nkube-node-agent probe {}", note(advice), quote(node));
    let remedy = match exposure {
        PlaintextCause::HasOurKey => {
            format!("{}\n{}", note(format!("On Node {node}, in its state directory:")), replace_key())
        }
        PlaintextCause::AwaitsHandshake => then_look(format!(
            "Allow UDP port {} between the Nodes in every firewall on the way, then:",
            config.wireguard_port
        )),
        PlaintextCause::NoKey | PlaintextCause::Unreadable => then_look(format!("Run doctor on Node {node}, then:")),
        _ => then_look(format!("Run this release on Node {node} with encrypt: prefer or require, then:")),
    };
    (format!("Node {node} is not encrypted: {exposure}"), remedy)
}

fn replace_key() -> String {
    format!("rm /var/lib/kube-node-agent/wireguard.json && {RESTART}")
}
