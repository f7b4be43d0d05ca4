//! The faults that a host can have, and the names under which each is reported.

use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::detours::Detour;
use crate::base::ip::Family;
use crate::config::{AcceptForwarding, NetworkConfig};
use crate::firewall::simulator::Hook;
use crate::network::{NarrowUplink, UplinkMtu};

/// Addresses are sorted.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum HostFault {
    GuardMissing,
    PodCidrTooSmall(IpNet),
    /// The cluster has a range in this family, and the Node a pod CIDR only in the other.
    PodCidrMissing(Family),
    /// With the directories that it should be in.
    PluginMissing(Vec<PathBuf>),
    CniFileMissing(PathBuf),
    /// This other CNI file sorts before ours.
    CniFileShadowed(PathBuf),
    /// CRI-O takes this other CNI file after a boot, until the agent has run.
    CniFileFollowed(PathBuf),
    PodsUnfiltered,
    PodsStranded {
        addresses: Vec<IpAddr>,
        pod_cidrs: Vec<IpNet>,
    },
    PodsUnrouted {
        addresses: Vec<IpAddr>,
    },
    /// With the `accept_ra` settings under which switching it on would cost the host its default route.
    ForwardingOff {
        family: Family,
        accept_ra: Vec<String>,
    },
    LinkForwardingOff {
        links: Vec<String>,
    },
    Misrouted(Detour),
    FirewallDrops {
        traffic: Blocked,
        rule: Box<DroppingRule>,
    },
    FirewalldLocked(Blocked),
    NatMissing,
    /// These five are what the stand-in pod meets. An address is one that it calls in vain.
    PodsNotForwarded(Family),
    HostCannotReachPods(Family),
    NothingTranslates(SocketAddr),
    PodsCannotReachApi(SocketAddr),
    ServicesUnreachable(SocketAddr),
    TunnelUnfiltered,
    PeerNotEncrypted,
    NetworkOverlaps {
        net: IpNet,
        link: String,
    },
    ServiceRangeCovers {
        range: IpNet,
        services: IpNet,
    },
    MtuTooLarge {
        wanted: u32,
        uplink: UplinkMtu,
        most: u32,
    },
    UplinkTooNarrow(NarrowUplink),
    CniFileMtu {
        found: u32,
        wanted: u32,
    },
}

/// What a firewall drops.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Blocked {
    /// Forwarded traffic of this cluster range.
    Pods(IpNet),
    /// This host's connections to its pods, and their neighbour discovery.
    HostAndPods(Family),
    /// Connections from this cluster range to this port of the host.
    PodsToApi(IpNet, u16),
    /// Its connections to Services, whose addresses are the host's own under IPVS.
    PodsToServices(IpNet),
    Vxlan(Family, u16),
    Wireguard(Family, u16),
}

/// A rule or a policy that was seen to drop a packet, with all that it takes to put another rule before it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DroppingRule {
    /// The iptables program that edits the table. Absent if nft does.
    pub iptables: Option<String>,
    pub nft_family: String,
    pub table: String,
    pub hook: Hook,
    pub base_chain: String,
    pub chain: String,
    /// Absent for a policy.
    pub text: Option<String>,
    /// Whether the packet would have met a rule at the end of the base chain.
    pub reaches_end: bool,
    pub manager: Option<Manager>,
}

/// A firewall that stores its rules, and has commands of its own for them.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Manager {
    Ufw,
    Firewalld { owns_table: bool },
}

impl Manager {
    /// ufw's commands add no rule before those of its chains named `before`.
    pub fn ufw_if(chain: &str, is_its_policy: bool) -> Option<Manager> {
        (is_its_policy || (chain.starts_with("ufw") && !chain.contains("before"))).then_some(Manager::Ufw)
    }
}

impl DroppingRule {
    /// Those refuse a Service that has no endpoints.
    pub fn is_kube_proxys(&self) -> bool {
        self.table == "kube-proxy" || self.chain == "KUBE-SERVICES"
    }

    /// kube-router and Calico can be set to cut off every pod that Kubernetes does not list.
    pub fn is_network_policy(&self) -> bool {
        let chains = ["KUBE-NWPLCY-", "KUBE-POD-FW-", "KUBE-ROUTER-", "cali-from-wl-", "cali-to-wl-"];
        chains.iter().any(|start| self.chain.starts_with(start))
    }
}

/// What a fault is about. Each is one of `doctor`'s checks, and one line on the health board.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Topic {
    PodCidr,
    Overlap,
    ServiceRange,
    Guard,
    /// `doctor` checks this for each peer.
    Encryption,
    Mtu,
    Pods,
    Forwarding,
    PodFilter,
    Firewall,
    TunnelPort,
    TunnelFilter,
    WireguardPort,
    Nat,
    HostToPod,
    PodToApi,
    Services,
    CniPlugins,
    CniFile,
}

impl Topic {
    pub fn name(self) -> &'static str {
        match self {
            Topic::PodCidr => "pod-cidr",
            Topic::Overlap => "overlap",
            Topic::ServiceRange => "service-range",
            Topic::Guard => "guard",
            Topic::Encryption => "encryption",
            Topic::Mtu => "mtu",
            Topic::Pods => "pods",
            Topic::Forwarding => "forwarding",
            Topic::PodFilter => "pod-filter",
            Topic::Firewall => "firewall",
            Topic::TunnelPort => "tunnel-port",
            Topic::TunnelFilter => "tunnel-filter",
            Topic::WireguardPort => "wireguard-port",
            Topic::Nat => "nat",
            Topic::HostToPod => "host-to-pod",
            Topic::PodToApi => "pod-to-api",
            Topic::Services => "services",
            Topic::CniPlugins => "cni-plugins",
            Topic::CniFile => "cni-file",
        }
    }
}

impl Blocked {
    pub fn topic(self) -> Topic {
        match self {
            Blocked::Pods(_) => Topic::Firewall,
            Blocked::HostAndPods(_) => Topic::HostToPod,
            Blocked::PodsToApi(..) => Topic::PodToApi,
            Blocked::PodsToServices(_) => Topic::Services,
            Blocked::Vxlan(..) => Topic::TunnelPort,
            Blocked::Wireguard(..) => Topic::WireguardPort,
        }
    }
}

impl HostFault {
    /// For the Node's condition, `status` and `doctor`.
    pub fn reason(&self) -> &'static str {
        self.names().0
    }

    pub fn topic(&self) -> Topic {
        self.names().1
    }

    fn names(&self) -> (&'static str, Topic) {
        use HostFault::*;
        match self {
            GuardMissing => ("GuardMissing", Topic::Guard),
            PodCidrTooSmall(_) => ("PodCIDRTooSmall", Topic::PodCidr),
            PodCidrMissing(_) => ("PodCIDRMissing", Topic::PodCidr),
            PluginMissing(_) => ("CNIPluginsMissing", Topic::CniPlugins),
            CniFileMissing(_) => ("CNIFileMissing", Topic::CniFile),
            CniFileShadowed(_) | CniFileFollowed(_) => ("OtherCNIFile", Topic::CniFile),
            PodsUnfiltered => ("PodsUnfiltered", Topic::PodFilter),
            PodsStranded { .. } => ("PodsStranded", Topic::Pods),
            PodsUnrouted { .. } => ("PodsUnrouted", Topic::Pods),
            ForwardingOff { .. } | LinkForwardingOff { .. } => ("ForwardingOff", Topic::Forwarding),
            Misrouted(_) | PodsNotForwarded(_) => ("Misrouted", Topic::Pods),
            FirewallDrops { traffic: traffic @ (Blocked::Vxlan(..) | Blocked::Wireguard(..)), .. } => {
                ("FirewallDropsTunnel", traffic.topic())
            }
            FirewallDrops { traffic, .. } => ("FirewallDropsPods", traffic.topic()),
            HostCannotReachPods(_) => ("HostCannotReachPods", Topic::HostToPod),
            PodsCannotReachApi(_) => ("PodsCannotReachAPI", Topic::PodToApi),
            ServicesUnreachable(_) => ("ServicesUnreachable", Topic::Services),
            FirewalldLocked(traffic) => ("FirewallDropsPods", traffic.topic()),
            NatMissing | NothingTranslates(_) => ("NATMissing", Topic::Nat),
            TunnelUnfiltered => ("TunnelUnfiltered", Topic::TunnelFilter),
            PeerNotEncrypted => ("PeerNotEncrypted", Topic::Encryption),
            NetworkOverlaps { .. } => ("NetworkOverlaps", Topic::Overlap),
            ServiceRangeCovers { .. } => ("ServiceRangeOverlaps", Topic::ServiceRange),
            MtuTooLarge { .. } | UplinkTooNarrow(_) | CniFileMtu { .. } => ("MTUMismatch", Topic::Mtu),
        }
    }

    /// Whether the service fixes this by itself, where it can.
    pub fn is_repaired_by_service(&self, config: &NetworkConfig) -> bool {
        use HostFault::*;
        match self {
            GuardMissing | CniFileMissing(_) | CniFileMtu { .. } | ForwardingOff { .. } => true,
            NatMissing | PluginMissing(_) | PodsUnfiltered | TunnelUnfiltered => true,
            FirewallDrops { traffic: Blocked::Vxlan(..) | Blocked::Wireguard(..), rule } => {
                config.accept_forwarding == AcceptForwarding::Marked && rule.hook == Hook::Input
            }
            _ => false,
        }
    }
}
