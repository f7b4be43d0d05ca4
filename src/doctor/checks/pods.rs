//! Whether this host's pods are attached to it as they should be.

use std::net::IpAddr;

use ipnet::IpNet;

use crate::base::device::POD_BRIDGE;
use crate::base::text::join;
use crate::cni::bridge_filter;
use crate::doctor::finding::{Finding, fail, failures, pass, skip};
use crate::doctor::pods::PodFacts;
use crate::doctor::remedy::{as_administrator, exempt, note, quote};
use crate::faults::HostFault;
use crate::network::forwarding;

pub fn pods(seen: &PodFacts, pod_cidrs: &[IpNet]) -> Finding {
    let found = seen.findings.faults.iter().filter_map(|fault| Some((fault.to_string(), remedy(fault)?)));
    if let Some(failure) = failures(found) {
        return failure;
    }
    match seen.count {
        None => skip("reading the pods' addresses needs root"),
        Some(0) => pass(format!("no pod is attached to {}", POD_BRIDGE)),
        Some(_) if pod_cidrs.is_empty() => skip("needs the Node's pod CIDR"),
        Some(count) => pass(format!("no pod is stranded or cut off from this host; {count} attached")),
    }
}

/// Absent for the faults that other checks are about.
fn remedy(fault: &HostFault) -> Option<String> {
    match fault {
        HostFault::BridgeDown => Some(format!("ip link set {} up", POD_BRIDGE)),
        HostFault::PodsStranded { addresses, .. } => Some(find_pods(addresses)),
        HostFault::PodsUnrouted { addresses } => {
            let look = note("If this shows another program's route, remove that. Otherwise go on.");
            Some(format!("{look}\nip route get {}\n{}", addresses.first()?, find_pods(addresses)))
        }
        HostFault::Misrouted(detour) => Some(exempt(detour)),
        _ => None,
    }
}

/// Only lists them: a pod on another Node may have one of these addresses by now.
fn find_pods(addresses: &[IpAddr]) -> String {
    let patterns = join(addresses.iter().map(|address| format!("-e {address}")), " ");
    let columns = "NAMESPACE:.metadata.namespace,NAME:.metadata.name,NODE:.spec.nodeName,IPS:.status.podIPs[*].ip";
    as_administrator(format!(
        "{}\nkubectl get pods -A -o custom-columns={} | grep -wF {patterns}",
        note("Of the pods that this lists, delete those on this Node, with kubectl delete pod -n NAMESPACE NAME."),
        quote(columns),
    ))
}

pub fn link_forwarding(seen: &PodFacts) -> Option<Finding> {
    for fault in &seen.findings.faults {
        if let HostFault::LinkForwardingOff { links } = fault {
            let files = links.iter().map(|link| quote(format!("/proc/sys/{}", forwarding::link_setting(link))));
            return Some(fail(fault.to_string(), join(files.map(|file| format!("echo 1 > {file}")), "\n")));
        }
    }
    None
}

pub fn bridge_filter(seen: &PodFacts) -> Finding {
    let found = seen.findings.faults.iter().filter_map(|fault| {
        let remedy = match fault {
            HostFault::BridgeFilterMissing => {
                let note = note(
                    "The service's unit loads it at each start. Some kernels have it in a package of extra modules.",
                );
                format!("{note}\nmodprobe {}", bridge_filter::MODULE)
            }
            HostFault::BridgeFilterOff(family) => format!("echo 1 > /proc/sys/{}", bridge_filter::setting(*family)),
            _ => return None,
        };
        Some((fault.to_string(), remedy))
    });
    failures(found).unwrap_or_else(|| pass(format!("{} is loaded and switched on", bridge_filter::MODULE)))
}
