//! Faults of this host that break its pods' traffic, most of them while probes between hosts still pass.

use std::fmt;
use std::net::IpAddr;
use std::path::PathBuf;

use ipnet::IpNet;

use super::detours::Detour;
use crate::base::device::POD_BRIDGE;
use crate::base::ip::Family;
use crate::base::text::{join, printable};
use crate::cni;
use crate::cni::bridge_filter::{self, MODULE};
use crate::firewall::simulator::UNLOCK_FIREWALLD;
use crate::network::forwarding;

const ADDRESSES_NAMED: usize = 5;
const SEE_DOCTOR: &str = "`kube-node-agent doctor` prints the commands";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Findings {
    /// The first cause first.
    pub faults: Vec<HostFault>,
    /// No faults, but they may explain a probe that fails.
    pub suspect_rules: Vec<Detour>,
    /// This host does not answer echo requests to its pod range, so its silence says nothing of its pods.
    pub drops_probes: bool,
    /// The families in which this host's firewall drops its own probes, or the answers to them.
    pub cannot_probe: Vec<Family>,
    /// The largest MTU of a running pod, if that is more than new pods get.
    pub old_pod_mtu: Option<u32>,
}

/// A `chain` is in the words of the program that shows it. Addresses are sorted.
#[derive(Clone, Debug, PartialEq)]
pub enum HostFault {
    PodCidrTooSmall(IpNet),
    PluginsMissing { names: Vec<&'static str>, searched: Vec<PathBuf> },
    PluginsTooOld(Vec<PathBuf>),
    BridgeDown,
    PodsStranded { addresses: Vec<IpAddr>, pod_cidrs: Vec<IpNet> },
    PodsUnrouted { addresses: Vec<IpAddr> },
    ForwardingOff(Family),
    LinkForwardingOff { links: Vec<String> },
    FirewallDropsPods { chain: String, cluster_cidr: IpNet },
    FirewallDropsTunnel { chain: String, family: Family, port: u16 },
    FirewalldLocked,
    Misrouted(Detour),
    NatMissing,
    GuardMissing,
    TunnelUnfiltered,
    BridgeFilterMissing,
    BridgeFilterOff(Family),
}

impl HostFault {
    /// For the Node's condition.
    pub fn reason(&self) -> &'static str {
        match self {
            HostFault::PodCidrTooSmall(_) => "PodCIDRTooSmall",
            HostFault::PluginsMissing { .. } | HostFault::PluginsTooOld(_) => "CNIPluginsMissing",
            HostFault::BridgeDown => "BridgeDown",
            HostFault::PodsStranded { .. } => "PodsStranded",
            HostFault::PodsUnrouted { .. } => "PodsUnrouted",
            HostFault::ForwardingOff(_) | HostFault::LinkForwardingOff { .. } => "ForwardingOff",
            HostFault::FirewallDropsPods { .. } | HostFault::FirewalldLocked => "FirewallDropsPods",
            HostFault::FirewallDropsTunnel { .. } => "FirewallDropsTunnel",
            HostFault::Misrouted(_) => "Misrouted",
            HostFault::NatMissing => "NATMissing",
            HostFault::GuardMissing => "GuardMissing",
            HostFault::TunnelUnfiltered => "TunnelUnfiltered",
            HostFault::BridgeFilterMissing | HostFault::BridgeFilterOff(_) => "BridgeNetfilterOff",
        }
    }

    /// Its line on the health board, which no other fault of the same look has.
    pub fn subject(&self) -> String {
        match self {
            HostFault::PodCidrTooSmall(cidr) => format!("the size of the {} pod CIDR", Family::of_net(*cidr)),
            HostFault::PluginsMissing { .. } => "the CNI plugins".to_owned(),
            HostFault::PluginsTooOld(_) => "the CNI plugins' version".to_owned(),
            HostFault::BridgeDown => format!("the bridge {POD_BRIDGE}"),
            HostFault::PodsStranded { .. } => "the pods' addresses".to_owned(),
            HostFault::PodsUnrouted { .. } => "the route to this host's pods".to_owned(),
            HostFault::ForwardingOff(family) => format!("{family} forwarding"),
            HostFault::LinkForwardingOff { .. } => "forwarding on each link".to_owned(),
            HostFault::FirewallDropsPods { cluster_cidr, .. } => {
                format!("the firewall for {} pod traffic", Family::of_net(*cluster_cidr))
            }
            HostFault::FirewallDropsTunnel { family, .. } => format!("the firewall for the {family} tunnel"),
            HostFault::FirewalldLocked => "firewalld's table".to_owned(),
            HostFault::Misrouted(detour) => format!("{} policy routing", Family::of_net(detour.cluster_cidr)),
            HostFault::NatMissing => "the pods' way out of the cluster".to_owned(),
            HostFault::GuardMissing => "the refusal of plain pod traffic".to_owned(),
            HostFault::TunnelUnfiltered => "who may use the tunnel".to_owned(),
            HostFault::BridgeFilterMissing => format!("the module {MODULE}"),
            HostFault::BridgeFilterOff(family) => format!("{family} Services on this Node"),
        }
    }
}

/// The cause and its remedy, on one line.
impl fmt::Display for HostFault {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            HostFault::PodCidrTooSmall(cidr) => write!(
                out,
                "this Node's pod CIDR {cidr} has no address for a pod, so none starts; give Nodes a /{} or wider, and \
                 delete this one so that it gets another",
                cidr.max_prefix_len() - 2,
            ),
            HostFault::PluginsMissing { names, searched } => write!(
                out,
                "no pod can start without the CNI plugins {}, which are not in {}; install them there: {SEE_DOCTOR}",
                names.join(", "),
                files(searched),
            ),
            HostFault::PluginsTooOld(old) => write!(
                out,
                "no pod can start, as {} does not know cniVersion {}; install CNI plugins 0.8 or later",
                files(old),
                cni::VERSION,
            ),
            HostFault::BridgeFilterMissing => write!(
                out,
                "the kernel module {MODULE} is not loaded, so pods reach no Service, such as DNS, whose backend is on \
                 this Node; run `modprobe {MODULE}`, after installing the kernel's modules if need be",
            ),
            HostFault::BridgeFilterOff(family) => write!(
                out,
                "{} is 0, so pods reach no Service, such as DNS, whose backend is on this Node; set it to 1 in \
                 /etc/sysctl.d",
                bridge_filter::setting(*family),
            ),
            HostFault::BridgeDown => {
                write!(out, "{POD_BRIDGE} is down while pods are attached to it; run `ip link set {POD_BRIDGE} up`")
            }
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
                 if {POD_BRIDGE} or its address was removed, delete those pods so that they are made again",
                a_few(addresses),
            ),
            HostFault::ForwardingOff(family) => write!(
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
            HostFault::FirewallDropsPods { chain, cluster_cidr } => write!(
                out,
                "{} drops forwarded pod traffic; accept that of {cluster_cidr} there, by hand where \
                 --accept-forwarding does not: {SEE_DOCTOR}",
                shortened(chain),
            ),
            HostFault::FirewallDropsTunnel { chain, family, port } => write!(
                out,
                "{} drops the {family} tunnel's UDP port {port}; accept that port there: {SEE_DOCTOR}",
                shortened(chain),
            ),
            HostFault::FirewalldLocked => write!(
                out,
                "firewalld drops pod traffic, and owns its table, so the agent cannot add its rule; run \
                 `{UNLOCK_FIREWALLD}`",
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

fn a_few(items: &[impl fmt::Display]) -> String {
    let named = join(items.iter().take(ADDRESSES_NAMED), ", ");
    match items.len().saturating_sub(ADDRESSES_NAMED) {
        0 => named,
        more => format!("{named} and {more} more"),
    }
}

fn files(paths: &[PathBuf]) -> String {
    printable(&a_few(&Vec::from_iter(paths.iter().map(|path| path.display()))))
}

/// Whoever makes a table or a chain is free to name it.
fn shortened(chain: &str) -> String {
    printable(chain).chars().take(160).collect()
}
