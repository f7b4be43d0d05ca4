//! The commands that fix each fault of this host.

use std::net::IpAddr;
use std::path::Path;

use crate::base::ip::Family;
use crate::base::text::join;
use crate::config::NetworkConfig;
use crate::doctor::remedy::{self, RESTART, as_administrator, edit, exempt, install, note, quote};
use crate::faults::{Blocked, DroppingChain, HostFault};
use crate::firewall::peer_filter::ACCEPT_MARK;
use crate::firewall::simulator::{UNLOCK_FIREWALLD, mark_test};
use crate::network::forwarding;
use crate::nftables::script::nft_keyword;

/// `file` is the config file.
pub fn of(fault: &HostFault, config: &NetworkConfig, file: &Path) -> String {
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
        HostFault::FirewallDrops { traffic: traffic @ Blocked::Pods(_), chain }
            if !config.accept_forwarding.is_on() =>
        {
            noted(
                "Set acceptForwarding: auto, or true with a CNI file of your own, to have the service do this, or:",
                accept(*traffic, chain),
            )
        }
        HostFault::FirewallDrops { traffic, chain } => accept(*traffic, chain),
        HostFault::FirewalldLocked(_) => UNLOCK_FIREWALLD.to_owned(),
        HostFault::NothingTranslates(_) => {
            edit(file, "Unless your network routes replies back to pods, set masquerade: true")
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

/// The rule goes in the very chain that drops, as an accept in another table would not save the packet. It goes
/// last where that will do, so that network policies and kube-proxy still have their say.
fn accept(traffic: Blocked, chain: &DroppingChain) -> String {
    let (table, name) = (quote(&chain.table), quote(&chain.name));
    let (flag, verb) = if chain.reaches_end { ("-A", "add") } else { ("-I", "insert") };
    let firewalld = |change: String| format!("firewall-cmd --permanent {change} && firewall-cmd --reload");
    let iptables = |program: &str, test: String| format!("{program} -t {table} {flag} {name} {test} -j ACCEPT");
    let nft = |test: String| format!("nft {verb} rule {} {table} {name} {test} accept", chain.nft_family);
    let commands = match (chain.iptables.as_deref(), traffic) {
        (Some(program), _) if chain.sees_mark => iptables(program, format!("-m mark --mark {}", mark_test())),
        (None, _) if chain.sees_mark => nft(format!("meta mark and {ACCEPT_MARK:#x} == {ACCEPT_MARK:#x}")),
        (Some(program), Blocked::Pods(range)) => {
            ["-s", "-d"].map(|side| iptables(program, format!("{side} {range}"))).join("\n")
        }
        (None, Blocked::Pods(range)) if table == "firewalld" => {
            firewalld(format!("--zone=trusted --add-source={range}"))
        }
        (None, Blocked::Pods(range)) => {
            let ip = nft_keyword(Family::of_net(range));
            ["saddr", "daddr"].map(|side| nft(format!("{ip} {side} {range}"))).join("\n")
        }
        (program, Blocked::Vxlan(_, port) | Blocked::Wireguard(_, port)) => match program {
            Some(program) => iptables(program, format!("-p udp --dport {port}")),
            None if table == "firewalld" => firewalld(format!("--add-port={port}/udp")),
            None => nft(format!("udp dport {port}")),
        },
    };
    format!("{commands}\n{}", note("Add the same to the rules that are loaded at boot."))
}
