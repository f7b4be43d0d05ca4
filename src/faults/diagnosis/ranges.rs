//! Whether the cluster's range and this Node's pod CIDRs leave room for pods.

use crate::base::ip::Family;
use crate::base::text::join;
use crate::cni;
use crate::faults::facts::Evidence;
use crate::faults::fault::{HostFault, Topic};
use crate::faults::findings::Findings;

pub fn check(Evidence { config, report, .. }: Evidence<'_>, findings: &mut Findings) {
    // Another program's CNI file may have other needs.
    if config.cni_conf_dir.is_some() {
        let too_small = report.pod_cidrs.iter().copied().filter(|cidr| !cni::has_room_for_a_pod(*cidr));
        findings.faults.extend(too_small.map(HostFault::PodCidrTooSmall));
    }

    let own = &report.local.pod_cidrs;
    if config.hosts_pods && report.synced.has_own_node() && !own.is_empty() {
        let missing = Family::all_in(&config.cluster_cidrs).into_iter().filter(|it| it.net_in(own).is_none());
        findings.warnings.extend(missing.map(HostFault::PodCidrMissing));
    }

    findings.passed(Topic::Overlap, "no connected network overlaps the cluster range");
    let overlapping = report.surroundings.overlapping.iter().cloned();
    findings.warnings.extend(overlapping.map(|(net, link)| HostFault::NetworkOverlaps { net, link }));

    if !config.service_cidrs.is_empty() {
        findings.passed(Topic::ServiceRange, format!("{} leaves room for pods", join(&config.service_cidrs, ",")));
    } else if report.local.has_node() {
        findings.unknown(Topic::ServiceRange, "the Service range is unknown; set --service-cidr");
    }
    // A Service range inside the cluster range does no harm: the allocator and the fence both leave it out.
    for services in config.service_cidrs.iter().copied() {
        let covered = config.cluster_cidrs.iter().copied().filter(|range| services.contains(range));
        findings.warnings.extend(covered.map(|range| HostFault::ServiceRangeCovers { range, services }));
    }
}
