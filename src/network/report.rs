//! What the rest of the agent needs to know of the pod network. Pure.

use std::collections::BTreeSet;
use std::net::IpAddr;

use ipnet::IpNet;

use super::desired::Synced;
use super::surroundings::Surroundings;
use super::view::UnusableCidr;
use crate::base::ip::Family;
use crate::netlink::Route;
use crate::peers::{Announcement, LocalNode};

#[derive(Clone, Debug, PartialEq)]
pub enum Availability {
    Pending(Awaited),
    Available,
    Fault(String),
}

#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum Awaited {
    #[error("reading the peer list")]
    PeerList,
    #[error(
        "waiting for a pod CIDR, from kube-controller-manager's --allocate-node-cidrs, our controller or --pod-cidr"
    )]
    PodCidr,
    #[error(
        "the range is full: other Nodes hold all of {0}, so this one gets no pod CIDR; delete Nodes that are gone, or \
         widen the cluster's range"
    )]
    FreePodCidr(IpNet),
    #[error("waiting for the Node to have an InternalIP that is on this host")]
    Address,
}

#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
#[error("this Node's pod CIDR {cidr} cannot be used: {why}; correct --cluster-cidr or delete the Node")]
pub struct UnfitPodCidr {
    pub cidr: IpNet,
    pub why: UnusableCidr,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Report {
    /// What this report was made for. A reader that knows of a later change must not use it.
    pub local: LocalNode,
    pub synced: Synced,
    /// A host that routes nothing is synced without its peers, and may still want them for its probes.
    pub awaits_peers: bool,
    pub availability: Availability,
    /// What peers need for routing, once it is known.
    pub announcement: Option<Announcement>,
    /// Those of our pod CIDRs that are fit to use.
    pub pod_cidrs: Vec<IpNet>,
    pub pod_mtu: Option<u32>,
    pub advertised_links: BTreeSet<String>,
    pub underlays: Vec<Underlay>,
    /// The bridges, by index, that lead to the Node's network, to peers or to a gateway.
    pub exit_bridges: BTreeSet<u32>,
    /// A few of our routes to peers, each with its link's name.
    pub sample_routes: Vec<(Route, String)>,
    /// The addresses of this host and the API server that lie in the cluster range.
    pub hosts_in_cluster_range: Vec<IpAddr>,
    pub surroundings: Surroundings,
    /// Whether a route waits to move between the direct path and the tunnel.
    pub has_held_moves: bool,
}

impl Report {
    /// Whether this host or the API server is in this part of the cluster range, so that other machines may be too.
    pub fn holds_host(&self, range: IpNet) -> bool {
        self.local.addresses.iter().chain(&self.hosts_in_cluster_range).any(|host| range.contains(host))
    }

    pub fn underlay(&self, family: Family) -> Option<&Underlay> {
        self.underlays.iter().find(|underlay| Family::of(underlay.address) == family)
    }
}

/// What carries one family's pod traffic.
#[derive(Clone, Debug, PartialEq)]
pub struct Underlay {
    pub address: IpAddr,
    pub uplink: String,
    pub uplink_index: u32,
    pub vrf: Option<String>,
    /// The links that our routes to peers lead through.
    pub peer_links: BTreeSet<String>,
    /// The address of one peer that is reached through the tunnel, if any is.
    pub tunnel_peer: Option<IpAddr>,
}
