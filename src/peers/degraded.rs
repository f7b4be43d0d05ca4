//! What agents and `status` read of a Node's `PodNetworkDegraded` condition.

pub const DEGRADED: &str = "PodNetworkDegraded";
/// The only reason that says that packets were seen to get through.
pub const PROBES_PASS: &str = "ProbesPass";

/// Where a degraded Node says that the fault lies. Each may be an effect of those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Blame {
    Host,
    Path,
    Peer,
}

impl Blame {
    /// A reason that is not known here is taken for a fault of that host.
    pub fn of(reason: &str) -> Blame {
        match reason {
            "PeerFault" => Blame::Peer,
            "PeerNotRouted"
            | "EncryptionNeeded"
            | "SharedKey"
            | "PeerUnreachable"
            | "TunnelBlocked"
            | "PeerTunnelDown"
            | "PodAddressesDropped"
            | "PathTooNarrow" => Blame::Path,
            _ => Blame::Host,
        }
    }
}
