//! The reasons that probes give for a Node's `PodNetworkDegraded` condition, which agents and `status` read.

pub const DEGRADED: &str = "PodNetworkDegraded";
pub const NETWORK_UNAVAILABLE: &str = "NetworkUnavailable";
/// The only reason that says that packets were seen to get through.
pub const PROBES_PASS: &str = "ProbesPass";

/// The reason of a condition that failed probes have made true.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ProbeReason {
    ClusterCidrMismatch,
    NoUplink,
    Misrouted,
    PeerNotRouted,
    EncryptionNeeded,
    SharedKey,
    PeerUnreachable,
    TunnelBlocked,
    PeerTunnelDown,
    PodAddressesDropped,
    PathTooNarrow,
    PodTrafficFiltered,
    PacketLoss,
    PodsCutOff,
    PeerFault,
    /// `status` shows it for the peer, so no condition has it.
    AgentSilent,
}

/// Where a degraded Node says that the fault lies. Each may be an effect of those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum FaultLocation {
    Host,
    Path,
    Peer,
}

impl ProbeReason {
    const NAMES: [(ProbeReason, &'static str); 16] = [
        (ProbeReason::ClusterCidrMismatch, "ClusterCIDRMismatch"),
        (ProbeReason::NoUplink, "NoUplink"),
        (ProbeReason::Misrouted, "Misrouted"),
        (ProbeReason::PeerNotRouted, "PeerNotRouted"),
        (ProbeReason::EncryptionNeeded, "EncryptionNeeded"),
        (ProbeReason::SharedKey, "SharedKey"),
        (ProbeReason::PeerUnreachable, "PeerUnreachable"),
        (ProbeReason::TunnelBlocked, "TunnelBlocked"),
        (ProbeReason::PeerTunnelDown, "PeerTunnelDown"),
        (ProbeReason::PodAddressesDropped, "PodAddressesDropped"),
        (ProbeReason::PathTooNarrow, "PathTooNarrow"),
        (ProbeReason::PodTrafficFiltered, "PodTrafficFiltered"),
        (ProbeReason::PacketLoss, "PacketLoss"),
        (ProbeReason::PodsCutOff, "PodsCutOff"),
        (ProbeReason::PeerFault, "PeerFault"),
        (ProbeReason::AgentSilent, "AgentSilent"),
    ];

    /// As it is written on the Node.
    pub fn name(self) -> &'static str {
        ProbeReason::NAMES.iter().find(|(reason, _)| *reason == self).map_or("Unknown", |(_, name)| name)
    }

    fn parse(text: &str) -> Option<ProbeReason> {
        ProbeReason::NAMES.iter().find(|(_, name)| *name == text).map(|(reason, _)| *reason)
    }

    pub fn location(self) -> FaultLocation {
        use ProbeReason::*;
        match self {
            ClusterCidrMismatch | NoUplink | Misrouted | PodsCutOff => FaultLocation::Host,
            PeerNotRouted | EncryptionNeeded | SharedKey | PeerUnreachable | TunnelBlocked | PeerTunnelDown
            | PodAddressesDropped | PathTooNarrow | PodTrafficFiltered | PacketLoss => FaultLocation::Path,
            PeerFault | AgentSilent => FaultLocation::Peer,
        }
    }
}

impl FaultLocation {
    /// For a reason that was read from a Node. One that does not come from probes is a fault of that host.
    pub fn of(reason: &str) -> FaultLocation {
        ProbeReason::parse(reason).map_or(FaultLocation::Host, ProbeReason::location)
    }
}
