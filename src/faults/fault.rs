//! The faults that a host can have, and the names under which each is reported.

use std::net::IpAddr;
use std::path::PathBuf;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::detours::Detour;
use crate::base::ip::Family;
use crate::config::{AcceptForwarding, NetworkConfig};
use crate::network::{NarrowUplink, UplinkMtu};

/// Addresses are sorted.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum HostFault {
    GuardMissing,
    PodCidrTooSmall(IpNet),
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
        chain: DroppingChain,
    },
    FirewalldLocked(Blocked),
    NatMissing,
    NothingTranslates(IpNet),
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
    Vxlan(Family, u16),
    Wireguard(Family, u16),
}

/// With all that it takes to add a rule to it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DroppingChain {
    /// In the words of the program that shows it.
    pub description: String,
    /// The iptables program that edits the table. Absent if nft does.
    pub iptables: Option<String>,
    pub nft_family: String,
    pub table: String,
    pub name: String,
    /// Whether only the chain's policy drops the packet.
    pub reaches_end: bool,
    /// Whether the packet bears the agent's mark there.
    pub sees_mark: bool,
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
            Topic::CniPlugins => "cni-plugins",
            Topic::CniFile => "cni-file",
        }
    }
}

impl Blocked {
    pub fn topic(self) -> Topic {
        match self {
            Blocked::Pods(_) => Topic::Firewall,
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
            PluginMissing(_) => ("CNIPluginsMissing", Topic::CniPlugins),
            CniFileMissing(_) => ("CNIFileMissing", Topic::CniFile),
            CniFileShadowed(_) | CniFileFollowed(_) => ("OtherCNIFile", Topic::CniFile),
            PodsUnfiltered => ("PodsUnfiltered", Topic::PodFilter),
            PodsStranded { .. } => ("PodsStranded", Topic::Pods),
            PodsUnrouted { .. } => ("PodsUnrouted", Topic::Pods),
            ForwardingOff { .. } | LinkForwardingOff { .. } => ("ForwardingOff", Topic::Forwarding),
            Misrouted(_) => ("Misrouted", Topic::Pods),
            FirewallDrops { traffic: Blocked::Pods(_), .. } => ("FirewallDropsPods", Topic::Firewall),
            FirewallDrops { traffic, .. } => ("FirewallDropsTunnel", traffic.topic()),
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
            FirewallDrops { traffic: Blocked::Pods(_), .. } => config.accept_forwarding.is_on(),
            FirewallDrops { .. } => config.accept_forwarding == AcceptForwarding::Marked,
            _ => false,
        }
    }
}
