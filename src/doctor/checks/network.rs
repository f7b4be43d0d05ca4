//! Ranges, the MTU and forwarding.

use std::path::Path;

use ipnet::IpNet;

use crate::base::device::POD_BRIDGE;
use crate::base::ip::Family;
use crate::base::text::join;
use crate::cni;
use crate::config::NetworkConfig;
use crate::doctor::finding::{Finding, fail, failures, pass, skip};
use crate::doctor::remedy::{RESTART, edit, install, note, quote};
use crate::faults::HostFault;
use crate::network::forwarding;
use crate::snapshot::Surroundings;

pub fn pod_cidr(
    registered: bool,
    pod_cidrs: &[IpNet],
    around: &Surroundings,
    config: &NetworkConfig,
    file: &Path,
) -> Finding {
    if !registered {
        return skip("the Node is not registered yet");
    }
    let is_routed = |cidr: &IpNet| Family::of_net(*cidr).net_in(&config.cluster_cidrs).is_some();
    if !pod_cidrs.iter().any(is_routed) {
        let cluster = join(&config.cluster_cidrs, ",");
        let change = format!(
            "Run kube-controller-manager with --allocate-node-cidrs --cluster-cidr={cluster}, \
             or set podCIDR to a part of that range that no other Node has."
        );
        return fail(format!("the Node has no pod CIDR for {cluster}"), edit(file, change));
    }
    let too_small = pod_cidrs.iter().find(|cidr| is_routed(cidr) && !cni::has_room_for_a_pod(**cidr));
    if let (Some(cidr), Some(_)) = (too_small, &config.cni_conf_dir) {
        let change =
            "Lower kube-controller-manager's --node-cidr-mask-size, or set a wider podCIDR. Then delete the Node.";
        return fail(HostFault::PodCidrTooSmall(*cidr).to_string(), edit(file, change));
    }
    match &around.unfit_pod_cidr {
        Some(unfit) => {
            fail(unfit.to_string(), edit(file, "Set clusterCIDR to kube-controller-manager's --cluster-cidr."))
        }
        None => pass(join(pod_cidrs, ", ")),
    }
}

pub fn overlap(around: &Surroundings, file: &Path) -> Finding {
    let found = around.overlapping.iter().map(|(net, link)| {
        let change = "Move that network elsewhere, or give the cluster another range and set clusterCIDR to it.";
        (format!("the cluster range overlaps the connected network {net} on {link}"), edit(file, change))
    });
    failures(found).unwrap_or_else(|| pass("no connected network overlaps the cluster range"))
}

/// One inside the cluster range does no harm: the allocator and the fence both leave it out.
pub fn service_range(config: &NetworkConfig, services: &[IpNet], file: &Path) -> Finding {
    let pairs = services.iter().flat_map(|service| config.cluster_cidrs.iter().map(move |range| (range, service)));
    let found = pairs.filter(|(range, service)| service.contains(*range)).map(|(range, service)| {
        let change = "Correct clusterCIDR or serviceCIDR. If both are the cluster's own, one of the two must move.";
        (format!("the cluster range {range} lies inside the Service range {service}"), edit(file, change))
    });
    failures(found).unwrap_or_else(|| match services {
        [] => skip("the Service range is unknown; set --service-cidr"),
        _ => pass(format!("{} leaves room for pods", join(services, ","))),
    })
}

/// `written` is the MTU in our CNI file.
pub fn mtu(config: &NetworkConfig, around: &Surroundings, written: Option<u32>, file: &Path) -> Finding {
    let (Some(wanted), Some(exit)) = (around.pod_mtu, around.exits.iter().min_by_key(|exit| exit.room)) else {
        return skip("needs an address, to find the uplink");
    };
    let uplink = format!("{} (MTU {})", exit.link, exit.mtu);
    let most = exit.room.max(around.ipv6_floor.unwrap_or(0));
    if wanted > most {
        return fail(
            format!("--mtu is {wanted}, but {uplink} has room for only {}", exit.room),
            edit(file, format!("Remove mtu, or set mtu: {most}")),
        );
    }
    let mut found: Vec<(String, String)> = Vec::new();
    if let Some(narrow) = &around.narrow_uplink {
        let first = note("If the network beneath has room for it, on every Node and in the link's own settings:");
        found.push((narrow.to_string(), format!("{first}\nip link set {} mtu {}", quote(&narrow.link), narrow.needed)));
    }
    if let Some(mtu) = written
        && mtu != wanted
    {
        found.push((format!("the CNI file has MTU {mtu}, not {wanted}"), RESTART.to_owned()));
    }
    // Whoever else writes the CNI file is free to choose less.
    if let Some(mtu) = around.bridge_mtu
        && (mtu > wanted || (mtu < wanted && config.cni_conf_dir.is_some()))
    {
        let pods = note("Running pods keep their MTU, so create them again after this:");
        let bridge = POD_BRIDGE;
        found.push((
            format!("{bridge} has MTU {mtu}, not {wanted}"),
            format!("{pods}\nip link set {bridge} mtu {wanted}"),
        ));
    }
    failures(found).unwrap_or_else(|| {
        if wanted > exit.room {
            pass(format!("{wanted} is the least that IPv6 allows; {uplink} has room for {} in a tunnel", exit.room))
        } else {
            pass(format!("{wanted} fits {uplink}"))
        }
    })
}

pub fn forwarding(off: &[Family], accept_ra: &[String]) -> Finding {
    let set = |setting: &str, value: u8| format!("echo {value} > {}", quote(format!("/proc/sys/{setting}")));
    let found = off.iter().map(|family| {
        let mut commands: Vec<String> = Vec::new();
        if *family == Family::V6 {
            commands.extend(accept_ra.iter().map(|setting| set(setting, 2)));
        }
        commands.push(set(forwarding::setting(*family), 1));
        (format!("{family} forwarding is off, so pods reach no other host"), commands.join("\n"))
    });
    failures(found).unwrap_or_else(|| pass("forwarding is on"))
}

pub fn tunnel_filter(is_in_place: bool, lacks_nft: bool) -> Finding {
    if is_in_place {
        return pass("the table that admits only peers to the tunnel is in place");
    }
    let remedy = if lacks_nft { install("nftables") } else { RESTART.to_owned() };
    fail(HostFault::TunnelUnfiltered.to_string(), remedy)
}
