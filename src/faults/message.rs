//! Each fault in words: its cause and its remedy, on one line.

use std::fmt;
use std::path::{Path, PathBuf};

use super::fault::{Blocked, DroppingRule, HostFault};
use crate::base::ip::Family;
use crate::base::text::{join, printable};
use crate::cni;
use crate::firewall::simulator::UNLOCK_FIREWALLD;
use crate::network::{NarrowUplink, forwarding, least_mtu};

const ADDRESSES_NAMED: usize = 5;
const SEE_DOCTOR: &str = "`kube-node-agent doctor` prints the commands";

impl fmt::Display for HostFault {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            HostFault::PodCidrTooSmall(cidr) => write!(
                out,
                "this Node's pod CIDR {cidr} has no address for a pod, so none starts; give Nodes a /{} or wider, and \
                 delete this one so that it gets another",
                cidr.max_prefix_len() - 2,
            ),
            HostFault::PluginMissing(directories) => write!(
                out,
                "no pod can start or stop, as the CNI plugin {} is not in {}; restart the service, or see its log for \
                 why it cannot install the plugin",
                cni::PLUGIN,
                files(directories),
            ),
            HostFault::PodsUnfiltered => out.write_str(
                "the nftables table for this host's pods is not in place, so they can forge their addresses and have no \
                 hostPorts; install nftables, or see the service's log for why nft failed",
            ),
            HostFault::PodsStranded { addresses, pod_cidrs } => write!(
                out,
                "running pods are stranded at {}, outside this Node's pod CIDR {}; delete those pods, so that they \
                 are made again with new addresses",
                a_few(addresses),
                join(pod_cidrs, " and "),
            ),
            HostFault::PodsUnrouted { addresses } => write!(
                out,
                "this host has no route that leads to its pods at {}; remove any other route that covers them, or \
                 delete those pods so that they are made again",
                a_few(addresses),
            ),
            HostFault::ForwardingOff { family, .. } => write!(
                out,
                "{family} forwarding is off, so pods reach no other host; set {} to 1 in /etc/sysctl.d",
                forwarding::setting(*family),
            ),
            HostFault::LinkForwardingOff { links } => write!(
                out,
                "IPv4 forwarding is off on {}, so pod traffic that arrives there is dropped; set {} to 1",
                printable(&a_few(links)),
                printable(&a_few(&Vec::from_iter(links.iter().map(|link| forwarding::link_setting(link))))),
            ),
            HostFault::FirewallDrops { traffic: traffic @ Blocked::Pods(range), rule } => write!(
                out,
                "{rule} drops {traffic}; accept that of {range} there, by hand where --accept-forwarding does not: \
                 {SEE_DOCTOR}",
            ),
            HostFault::FirewallDrops { traffic, rule } => {
                write!(out, "{rule} drops {traffic}; accept that there: {SEE_DOCTOR}")
            }
            HostFault::PodsNotForwarded(family) => write!(
                out,
                "the kernel finds no route for some of the pods' {family} packets; look for an `ip rule` or a route \
                 that rejects them, and at rp_filter",
            ),
            HostFault::HostCannotReachPods(family) => write!(
                out,
                "this host cannot connect to its pods in {family}, so the kubelet's probes fail; look for an `ip rule`, \
                 a filter or an eBPF program that stops it",
            ),
            HostFault::PodsCannotReachApi(server) => write!(
                out,
                "pods cannot connect to the API server at {server}, although this host can; look for a rule or a route \
                 that keeps their packets from NAT, such as one of --masquerade-except, or for a filter on the way",
            ),
            HostFault::ServicesUnreachable(service) => write!(
                out,
                "pods reach the API server, but not its Service at {service}, so Services are dead on this Node; \
                 restart its kube-proxy, or restart the agent if this Node is to have none",
            ),
            HostFault::FirewalldLocked(traffic) => write!(
                out,
                "firewalld drops {traffic}, and owns its table, so the agent cannot add its rule; run \
                 `{UNLOCK_FIREWALLD}`",
            ),
            HostFault::CniFileMissing(file) => write!(
                out,
                "{} is missing, damaged or held since the boot, so the Node takes no pods; the service's log says why",
                path(file),
            ),
            HostFault::CniFileShadowed(other) => write!(
                out,
                "{} sorts before {}, so the container runtime takes it instead; rename it",
                path(other),
                cni::FILE,
            ),
            HostFault::CniFileFollowed(other) => write!(
                out,
                "after a boot, CRI-O would put pods on {} until the service has run; rename that file",
                path(other),
            ),
            HostFault::NothingTranslates(server) => write!(
                out,
                "pods cannot connect to the API server at {server}, although this host can, and the agent does no NAT \
                 for them; set --masquerade, or have your network route pod addresses",
            ),
            HostFault::PodCidrMissing(family) => write!(
                out,
                "this Node has no {family} pod CIDR, as it is older than the cluster's {family} range, so its pods have \
                 no {family} address; drain and delete the Node, so that it gets both",
            ),
            HostFault::NetworkOverlaps { net, link } => write!(
                out,
                "the cluster range overlaps the connected network {net} on {}, so no peer's pod CIDR there is routed; \
                 move one of the two",
                printable(link),
            ),
            HostFault::ServiceRangeCovers { range, services } => write!(
                out,
                "the cluster range {range} lies inside the Service range {services}, so pods and Services may get the \
                 same address; correct --cluster-cidr or --service-cidr",
            ),
            HostFault::MtuTooLarge { wanted, uplink, most } => write!(
                out,
                "--mtu is {wanted}, but {} (MTU {}) has room for only {}; remove the setting, or set it to {most}",
                printable(&uplink.link),
                uplink.mtu,
                uplink.room,
            ),
            HostFault::UplinkTooNarrow(NarrowUplink { link, mtu, needed }) => write!(
                out,
                "{} has MTU {mtu}, so the tunnel drops IPv6 packets of more than {} bytes, and pods send {least}; \
                 raise that MTU to {needed} on every Node, or use --routing direct if the link carries pod addresses. \
                 IPv4 is not affected",
                printable(link),
                (mtu + least_mtu(Family::V6)).saturating_sub(*needed),
                least = least_mtu(Family::V6),
            ),
            HostFault::CniFileMtu { found, wanted } => {
                write!(out, "the CNI file has MTU {found}, not {wanted}, and new pods get that; restart the service")
            }
            HostFault::PeerNotEncrypted => out.write_str(
                "the traffic to a peer that has --encrypt too is still not encrypted; `kube-node-agent routes` on this \
                 host says which and why",
            ),
            HostFault::Misrouted(detour) => detour.fmt(out),
            HostFault::GuardMissing => out.write_str(
                "the nftables table that --encrypt require needs is not in place, so plain pod traffic is accepted; \
                 install nftables, or see the service's log for why nft failed",
            ),
            HostFault::TunnelUnfiltered => out.write_str(
                "the nftables table that admits only peers to the tunnel is not in place, so any machine can send \
                 packets through it; install nftables, or see the service's log for why nft failed",
            ),
            HostFault::NatMissing => out.write_str(
                "the NAT that --masquerade asks for is not in place, so pods reach nothing outside the cluster; \
                 install nftables, or see the service's log for why nft failed",
            ),
        }
    }
}

impl fmt::Display for Blocked {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Blocked::Pods(_) => out.write_str("forwarded pod traffic"),
            Blocked::HostAndPods(family) => write!(out, "{family} packets between this host and its pods"),
            Blocked::PodsToApi(_, port) => write!(out, "pods' connections to the API server's port {port}"),
            Blocked::PodsToServices(_) => out.write_str("pods' connections to Services"),
            Blocked::Vxlan(family, port) => write!(out, "the {family} tunnel's UDP port {port}"),
            Blocked::Wireguard(family, port) => write!(out, "WireGuard's UDP port {port} in {family}"),
        }
    }
}

impl fmt::Display for DroppingRule {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (chain, table) = (shortened(&self.chain), shortened(&self.table));
        match &self.text {
            Some(text) => write!(out, "the rule [{}] in chain {chain}", shortened(text))?,
            None => write!(out, "the policy of chain {chain}")?,
        }
        match &self.iptables {
            Some(program) => write!(out, " of {program}'s table {table}"),
            None => write!(out, " of the nftables table {} {table}", self.nft_family),
        }
    }
}

fn a_few(items: &[impl fmt::Display]) -> String {
    let named = join(items.iter().take(ADDRESSES_NAMED), ", ");
    match items.len().saturating_sub(ADDRESSES_NAMED) {
        0 => named,
        more => format!("{named} and {more} more"),
    }
}

fn path(file: &Path) -> String {
    shortened(&file.to_string_lossy())
}

fn files(paths: &[PathBuf]) -> String {
    printable(&a_few(&Vec::from_iter(paths.iter().map(|path| path.display()))))
}

/// For text that another program has chosen, such as the name of a chain.
fn shortened(text: &str) -> String {
    printable(text).chars().take(160).collect()
}
