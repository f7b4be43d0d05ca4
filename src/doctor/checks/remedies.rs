//! The commands that fix each fault of this host.

use std::net::IpAddr;
use std::path::Path;

use super::firewall;
use crate::base::text::join;
use crate::config::NetworkConfig;
use crate::doctor::remedy::{self, RESTART, as_administrator, edit, exempt, install, list_rules, note, quote};
use crate::faults::{Findings, HostFault};
use crate::firewall::simulator::UNLOCK_FIREWALLD;
use crate::network::forwarding;

/// `findings` hold the fault, and `file` is the config file.
pub fn of(fault: &HostFault, findings: &Findings, config: &NetworkConfig, file: &Path) -> String {
    let set = |setting: &str, value: u8| format!("echo {value} > {}", quote(format!("/proc/sys/{setting}")));
    let noted = |advice: &str, commands: String| format!("{}\n{commands}", note(advice));
    match fault {
        HostFault::GuardMissing | HostFault::NatMissing | HostFault::TunnelUnfiltered | HostFault::PodsUnfiltered => {
            format!("command -v nft || {}\n{RESTART}", install("nftables"))
        }
        HostFault::PodCidrTooSmall(_) => edit(
            file,
            "Lower kube-controller-manager's --node-cidr-mask-size, or set a wider podCIDR. Then delete the Node.",
        ),
        HostFault::PluginMissing(_) | HostFault::CniFileMissing(_) | HostFault::CniFileMtu { .. } => RESTART.to_owned(),
        HostFault::CniFileShadowed(other) | HostFault::CniFileFollowed(other) => {
            format!("mv {0} {0}.disabled", remedy::path(other))
        }
        HostFault::PodsStranded { addresses, .. } => find_pods(addresses),
        HostFault::PodsUnrouted { addresses } => noted(
            "If this shows another program's route, remove that. Otherwise go on.",
            format!("ip route get {}\n{}", join(addresses.first(), ""), find_pods(addresses)),
        ),
        HostFault::ForwardingOff { family, accept_ra } => {
            join(accept_ra.iter().map(|it| set(it, 2)).chain([set(forwarding::setting(*family), 1)]), "\n")
        }
        HostFault::LinkForwardingOff { links } => {
            join(links.iter().map(|link| set(&forwarding::link_setting(link), 1)), "\n")
        }
        HostFault::Misrouted(detour) => exempt(detour),
        HostFault::FirewallDrops { traffic, rule } => firewall::admit(*traffic, rule, findings, config),
        HostFault::PodsNotForwarded(_) | HostFault::HostCannotReachPods(_) => list_rules(),
        HostFault::PodsCannotReachApi(server) => noted(
            "Remove what keeps pods' packets from this route or from NAT, here or on the way to the server.",
            format!("ip route get {}; ip rule; ip -6 rule; nft list ruleset", server.ip()),
        ),
        HostFault::ServicesUnreachable(_) => as_administrator(format!(
            "{}\nkubectl -n kube-system get pods -l k8s-app=kube-proxy -o wide",
            note("Read the log of this Node's pod in this list, and delete it, so that it starts anew."),
        )),
        HostFault::PodCidrMissing(_) => as_administrator(format!(
            "{}\nkubectl get nodes -o wide",
            note("A pod CIDR cannot be added. Drain and delete this Node, and restart its kubelet or agent."),
        )),
        HostFault::FirewalldLocked(_) => UNLOCK_FIREWALLD.to_owned(),
        HostFault::NothingTranslates(_) => {
            edit(file, "Unless your network is to route replies back to pods, set masquerade: true")
        }
        HostFault::PeerNotEncrypted => "kube-node-agent routes".to_owned(),
        HostFault::NetworkOverlaps { .. } => {
            edit(file, "Move that network elsewhere, or give the cluster another range and set clusterCIDR to it.")
        }
        HostFault::ServiceRangeCovers { .. } => {
            edit(file, "Correct clusterCIDR or serviceCIDR. If both are the cluster's own, one of the two must move.")
        }
        HostFault::MtuTooLarge { most, .. } => edit(file, format!("Remove mtu, or set mtu: {most}")),
        HostFault::UplinkTooNarrow(narrow) => noted(
            "If the network beneath has room for it, on every Node and in the link's own settings:",
            format!("ip link set {} mtu {}", quote(&narrow.link), narrow.needed),
        ),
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
