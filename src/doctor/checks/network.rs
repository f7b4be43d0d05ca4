//! Ranges, peers, the MTU and forwarding.

use std::path::Path;

use ipnet::IpNet;

use crate::base::ip::{self, Family};
use crate::base::text::join;
use crate::config::NetworkConfig;
use crate::doctor::finding::{Finding, fail, failures, pass, skip};
use crate::doctor::remedy::{RESTART, edit, note, quote};
use crate::network::{Row, Surroundings, cni, forwarding};

const PEERS_NAMED: usize = 5;

pub fn pod_cidr(
    registered: bool,
    pod_cidrs: &[IpNet],
    around: &Surroundings,
    config: &NetworkConfig,
    file: &Path,
) -> Finding {
    let cluster = join(&config.cluster_cidrs, ",");
    let routed = pod_cidrs.iter().filter(|cidr| Family::of_net(**cidr).net_in(&config.cluster_cidrs).is_some());
    match &around.pod_cidr_fault {
        _ if !registered => skip("the Node is not registered yet"),
        _ if routed.count() == 0 => {
            let change = format!(
                "Run kube-controller-manager with --allocate-node-cidrs --cluster-cidr={cluster}, \
                 or set podCIDR to a part of that range that no other Node has."
            );
            fail(format!("the Node has no pod CIDR for {cluster}"), edit(file, change))
        }
        Some(fault) => fail(fault, edit(file, "Set clusterCIDR to kube-controller-manager's --cluster-cidr.")),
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

pub fn service_range(config: &NetworkConfig, services: &[IpNet], file: &Path) -> Finding {
    let pairs = services.iter().flat_map(|service| config.cluster_cidrs.iter().map(move |range| (range, service)));
    let found = pairs.filter(|(range, service)| ip::overlap(**range, **service)).map(|(range, service)| {
        let change = "Correct clusterCIDR or serviceCIDR. If both are the cluster's own, one of the two must move.";
        (format!("the cluster range {range} overlaps the Service range {service}"), edit(file, change))
    });
    failures(found).unwrap_or_else(|| match services {
        [] => skip("the Service range is unknown; set --service-cidr"),
        _ => pass(format!("{} is apart from the cluster range", join(services, ","))),
    })
}

pub fn peers(rows: &[Row]) -> Finding {
    let troubled: Vec<&Row> = rows.iter().filter(|row| ["skipped", "conflict"].contains(&row.state)).collect();
    let named = troubled.iter().take(PEERS_NAMED).map(|row| {
        let (node, cidr) = (row.node.as_deref().unwrap_or_default(), join(row.pod_cidr, ""));
        let remedy = match row.state {
            _ if row.awaits_adoption() => note(format!("Leave this route, and start the agent on Node {node}.")),
            "conflict" => format!("{}\nip route del {cidr}", note("Stop the program that made this route, then:")),
            _ => format!("{}\nkubectl describe node {}", note(format!("Mend or delete Node {node}.")), quote(node)),
        };
        (format!("{cidr} of Node {node} is not routed: {}", row.reason), remedy)
    });
    let more = troubled.len().saturating_sub(PEERS_NAMED);
    let more = (more > 0).then(|| (format!("and {more} more"), "kube-node-agent routes".to_owned()));
    failures(named.chain(more)).unwrap_or_else(|| {
        let peers = rows.iter().filter(|row| !["own", "stale"].contains(&row.state));
        let installed = peers.clone().filter(|row| row.wanted.is_some() && row.installed.is_some()).count();
        pass(format!("no peer is skipped or in conflict; {installed} of {} routes are installed", peers.count()))
    })
}

/// `written` is the MTU in our CNI file.
pub fn mtu(config: &NetworkConfig, around: &Surroundings, written: Option<u32>, file: &Path) -> Finding {
    let (Some(wanted), Some(exit)) = (around.pod_mtu, around.exits.iter().min_by_key(|exit| exit.room)) else {
        return skip("needs an address, to find the uplink");
    };
    let uplink = format!("{} (MTU {})", exit.link, exit.mtu);
    if wanted > exit.room {
        return fail(
            format!("--mtu is {wanted}, but {uplink} has room for only {}", exit.room),
            edit(file, format!("Remove mtu, or set mtu: {}", exit.room)),
        );
    }
    let in_file = written.filter(|mtu| *mtu != wanted);
    let in_file = in_file.map(|mtu| (format!("the CNI file has MTU {mtu}, not {wanted}"), RESTART.to_owned()));
    // Whoever else writes the CNI file is free to choose less.
    let on_bridge = around.bridge_mtu.filter(|mtu| *mtu > wanted || *mtu < wanted && config.cni_conf_dir.is_some());
    let on_bridge = on_bridge.map(|mtu| {
        let pods = note("Running pods keep their MTU, so create them again after this:");
        let bridge = cni::BRIDGE;
        (format!("{bridge} has MTU {mtu}, not {wanted}"), format!("{pods}\nip link set {bridge} mtu {wanted}"))
    });
    failures(in_file.into_iter().chain(on_bridge)).unwrap_or_else(|| pass(format!("{wanted} fits {uplink}")))
}

pub fn forwarding(off: &[Family], accept_ra: &[String]) -> Finding {
    let set = |setting: &str, value| format!("echo {value} > {}", quote(format!("/proc/sys/{setting}")));
    let found = off.iter().map(|family| {
        let first = accept_ra.iter().filter(|_| *family == Family::V6).map(|setting| set(setting, 2));
        let commands = first.chain([set(forwarding::setting(*family), 1)]);
        (format!("{family} forwarding is off, so pods reach no other host"), join(commands, "\n"))
    });
    failures(found).unwrap_or_else(|| pass("forwarding is on"))
}
