//! What agents read of each other's `PodNetworkDegraded` condition.

pub const DEGRADED: &str = "PodNetworkDegraded";

/// These name a path to a peer, and so may be the effect of that peer's fault.
const PATH_REASONS: [&str; 7] = [
    "PeerNotRouted",
    "PeerFault",
    "PeerUnreachable",
    "TunnelBlocked",
    "PeerTunnelDown",
    "PodAddressesDropped",
    "PathTooNarrow",
];

/// Whether a Node that is degraded for this reason must itself be mended. So it is for any reason not known here.
pub fn is_own_fault(reason: &str) -> bool {
    !PATH_REASONS.contains(&reason)
}
