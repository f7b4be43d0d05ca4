//! Whether this host's pods are attached, and their packets routed and forwarded.

use std::net::IpAddr;

use crate::base::ip::Family;
use crate::cni::Pods;
use crate::faults::detours::Detour;
use crate::faults::facts::{Evidence, pod_ranges};
use crate::faults::fault::{HostFault, Topic};
use crate::faults::findings::Findings;
use crate::network::Report;

pub fn attached(Evidence { config, report, facts }: Evidence<'_>, findings: &mut Findings) {
    findings.faults.extend(pod_faults(&facts.pods, report));
    match facts.pods.attached.as_ref().map(Vec::len) {
        None | Some(0) if !config.hosts_pods => {}
        None => findings.unknown(Topic::Pods, "reading the pods' addresses needs root"),
        Some(0) => findings.passed(Topic::Pods, "no pod is attached"),
        Some(_) if report.pod_cidrs.is_empty() => findings.unknown(Topic::Pods, "needs the Node's pod CIDR"),
        Some(count) => {
            findings.passed(Topic::Pods, format!("no pod is stranded or cut off from this host; {count} attached"));
        }
    }
}

fn pod_faults(pods: &Pods, report: &Report) -> Vec<HostFault> {
    let mut faults = Vec::new();
    // A stored pod CIDR may be older than the pods.
    if !report.synced.has_own_node() {
        return faults;
    }

    let mut stranded: Vec<IpAddr> = Vec::new();
    for pod in pods.iter().filter(|pod| pod.is_routed() || pod.is_on_bridge()) {
        // A pod that has an address in the range is free to have others too.
        for cidr in report.pod_cidrs.iter().filter(|cidr| !pod.addresses.iter().any(|own| cidr.contains(own))) {
            stranded.extend(Family::of_net(*cidr).address_in(&pod.addresses));
        }
    }
    stranded.sort();
    if !stranded.is_empty() {
        faults.push(HostFault::PodsStranded { addresses: stranded, pod_cidrs: report.pod_cidrs.clone() });
    }

    let mut unrouted: Vec<IpAddr> = pods.iter().flat_map(|pod| pod.unrouted.iter().copied()).collect();
    unrouted.sort();
    if !unrouted.is_empty() {
        faults.push(HostFault::PodsUnrouted { addresses: unrouted });
    }
    faults
}

pub fn forwarding(Evidence { config, report, facts }: Evidence<'_>, findings: &mut Findings) {
    if !config.hosts_pods {
        return;
    }
    findings.passed(Topic::Forwarding, "forwarding is on");
    for family in pod_ranges(config, report).iter().copied().map(Family::of_net) {
        if facts.not_forwarding.contains(&family) {
            let accept_ra = if family == Family::V6 { facts.accept_ra.clone() } else { Vec::new() };
            findings.faults.push(HostFault::ForwardingOff { family, accept_ra });
        } else if family == Family::V4 && !facts.links_not_forwarding.is_empty() {
            findings.faults.push(HostFault::LinkForwardingOff { links: facts.links_not_forwarding.clone() });
        }
    }
}

pub fn policy_routing(evidence: Evidence<'_>, findings: &mut Findings) {
    let (detours, suspects): (Vec<Detour>, _) = evidence.facts.detours.iter().cloned().partition(|it| it.is_certain);
    findings.suspect_rules = suspects;
    let faults = &mut findings.faults;
    // A rule that leads this host's packets elsewhere makes its pods look unrouted.
    let is_cause = |address: &IpAddr| detours.iter().any(|it| it.has_route && it.cluster_cidr.contains(address));
    faults.retain(|fault| !matches!(fault, HostFault::PodsUnrouted { addresses } if addresses.iter().all(is_cause)));
    // These faults make the kernel refuse a route too, whatever the rules.
    let trusts_refusals = !faults.iter().any(|fault| matches!(fault.topic(), Topic::Pods | Topic::Forwarding));
    faults.extend(detours.into_iter().filter(|it| it.has_route || trusts_refusals).map(HostFault::Misrouted));
}
