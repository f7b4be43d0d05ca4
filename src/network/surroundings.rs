//! The links, networks and peers around the pod network, from which this host's faults are judged.

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Surroundings {
    /// The uplink with the least room for pods' packets.
    pub tightest_uplink: Option<UplinkMtu>,
    /// The MTU that pods with IPv6 have even where it does not fit.
    pub ipv6_floor: Option<u32>,
    pub narrow_uplink: Option<NarrowUplink>,
    /// Connected networks that overlap the cluster range and are not the pod network's own, with their links.
    pub overlapping: Vec<(IpNet, String)>,
    /// Whether the traffic to a peer has stayed unencrypted for a while, although both ends have `encrypt` on.
    pub has_plain_peer: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct UplinkMtu {
    pub link: String,
    pub mtu: u32,
    /// The largest pod MTU that fits through it.
    pub room: u32,
}

/// An uplink with no room for IPv6 inside the tunnel. The kernel does not fragment the tunnel's IPv6 packets, and no
/// sender can be asked for less than 1280 bytes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NarrowUplink {
    pub link: String,
    pub mtu: u32,
    pub needed: u32,
}
