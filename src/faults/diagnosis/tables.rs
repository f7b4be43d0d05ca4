//! Whether the agent's own nftables tables are in place, and whether anything does NAT for pods.

use crate::base::ip::Family;
use crate::config::Encrypt;
use crate::faults::facts::{Evidence, pod_ranges, relies_on_others_for_nat};
use crate::faults::fault::{HostFault, Topic};
use crate::faults::findings::Findings;
use crate::firewall::simulator::{ANY_POD_LINK, Hook, Packet, PodTraffic, Verdict};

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

pub fn nat(evidence: Evidence<'_>, findings: &mut Findings) {
    let Evidence { config, facts, .. } = evidence;
    match facts.has_nat {
        Some(true) => findings.passed(Topic::Nat, "the table that translates pods' traffic to the outside is in place"),
        Some(false) => findings.faults.push(HostFault::NatMissing),
        None if config.masquerade => {
            findings.unknown(Topic::Nat, format!("--masquerade-except leaves nothing to translate, or {UNREAD}"));
        }
        None if relies_on_others_for_nat(config) => nat_by_others(evidence, findings),
        None => {}
    }
}

fn nat_by_others(Evidence { config, report, facts }: Evidence<'_>, findings: &mut Findings) {
    let ranges = Family::V4.net_in(&config.cluster_cidrs).zip(Family::V4.net_in(pod_ranges(config, report)));
    let packet = ranges.zip(report.underlay(Family::V4)).and_then(|((cluster_cidr, pod_cidr), underlay)| {
        let traffic = PodTraffic { cluster_cidr, pod_cidr, pod_link: Some(ANY_POD_LINK) };
        Some(Packet { hook: Hook::Postrouting, ..traffic.leaving(&underlay.uplink, &[])? })
    });
    let Some(packet) = packet else { return findings.unknown(Topic::Nat, "needs an address, to find the uplink") };
    let mut firewall = facts.firewall.clone();
    firewall.tables.extend(facts.nat_tables.tables.iter().cloned());
    firewall.gaps.extend(facts.nat_tables.gaps.iter().cloned());

    let mut chains = firewall.chain_results(&packet);
    chains.retain(|chain| chain.verdicts.contains(&Verdict::Translated));
    if let Some(chain) = chains.iter().find(|chain| chain.is_certain()) {
        findings.passed(Topic::Nat, format!("pod traffic that leaves the cluster is translated by {chain}"));
    } else if let Some(chain) = chains.first() {
        findings.unknown(Topic::Nat, format!("{chain} may translate only some pod traffic"));
    } else if let Some(gap) = firewall.gaps.first() {
        findings.unknown(Topic::Nat, gap);
    } else {
        findings.warnings.push(HostFault::NothingTranslates(packet.source));
    }
}
