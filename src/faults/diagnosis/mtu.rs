//! Whether the pods' MTU fits the uplink, and is the one in use.

use crate::cni::CniDirectory;
use crate::faults::facts::Evidence;
use crate::faults::fault::{HostFault, Topic};
use crate::faults::findings::Findings;
use crate::network::UplinkMtu;

pub fn check(Evidence { report, facts, .. }: Evidence<'_>, findings: &mut Findings) {
    let widest_pod = facts.pods.iter().map(|pod| pod.mtu).max();
    findings.old_pod_mtu = widest_pod.filter(|widest| report.pod_mtu.is_some_and(|mtu| *widest > mtu));
    let around = &report.surroundings;
    let (Some(wanted), Some(uplink)) = (report.pod_mtu, &around.tightest_uplink) else {
        if report.local.has_node() {
            findings.unknown(Topic::Mtu, "needs an address, to find the uplink");
        }
        return;
    };
    let UplinkMtu { link, mtu, room } = uplink;
    findings.passed(
        Topic::Mtu,
        if wanted > *room {
            format!("{wanted} is the least that IPv6 allows; {link} (MTU {mtu}) has room for {room} in a tunnel")
        } else {
            format!("{wanted} fits {link} (MTU {mtu})")
        },
    );

    let most = uplink.room.max(around.ipv6_floor.unwrap_or(0));
    if wanted > most {
        return findings.warnings.push(HostFault::MtuTooLarge { wanted, uplink: uplink.clone(), most });
    }
    findings.warnings.extend(around.narrow_uplink.clone().map(HostFault::UplinkTooNarrow));
    if let Some(Ok(CniDirectory { mtu: Some(found), .. })) = facts.cni_directory
        && found != wanted
    {
        findings.warnings.push(HostFault::CniFileMtu { found, wanted });
    }
}
