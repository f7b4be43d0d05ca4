//! Whether the agent's own nftables tables are in place.

use crate::config::Encrypt;
use crate::faults::facts::Evidence;
use crate::faults::fault::{HostFault, Topic};
use crate::faults::findings::Findings;

const UNREAD: &str = "nftables cannot be read, which needs root";

pub fn encryption(Evidence { config, report, facts }: Evidence<'_>, findings: &mut Findings) {
    if report.surroundings.has_plain_peer {
        findings.warnings.push(HostFault::PeerNotEncrypted);
    }
    match facts.has_guard {
        Some(true) => findings.passed(Topic::Guard, "the table that drops plain pod traffic is in place"),
        Some(false) => findings.faults.push(HostFault::GuardMissing),
        None if config.encrypt == Encrypt::Require => findings.unknown(Topic::Guard, UNREAD),
        None => {}
    }
}

pub fn tunnel_filter(evidence: Evidence<'_>, findings: &mut Findings) {
    match evidence.facts.has_tunnel_filter {
        Some(true) => {
            findings.passed(Topic::TunnelFilter, "the table that admits only peers to the tunnel is in place")
        }
        Some(false) => findings.faults.push(HostFault::TunnelUnfiltered),
        None => {}
    }
}

pub fn pod_filter(Evidence { config, facts, .. }: Evidence<'_>, findings: &mut Findings) {
    match facts.has_pod_filter {
        Some(true) => findings.passed(Topic::PodFilter, "the table for pods' sources and hostPorts is in place"),
        Some(false) => findings.faults.push(HostFault::PodsUnfiltered),
        None if config.cni_conf_dir.is_some() => findings.unknown(Topic::PodFilter, UNREAD),
        None => {}
    }
}

pub fn nat(Evidence { config, facts, .. }: Evidence<'_>, findings: &mut Findings) {
    match facts.has_nat {
        Some(true) => findings.passed(Topic::Nat, "the table that translates pods' traffic to the outside is in place"),
        Some(false) => findings.faults.push(HostFault::NatMissing),
        None if config.masquerade => {
            findings.unknown(Topic::Nat, format!("--masquerade-except leaves nothing to translate, or {UNREAD}"));
        }
        None => {}
    }
}
