//! What is desired beside what the kernel holds, and what follows from the two for this host. Pure.

use std::cmp::Reverse;
use std::net::IpAddr;
use std::ops::Deref;

use ipnet::IpNet;

use super::desired::{Desired, Synced};
use super::mirror::Mirror;
use crate::base::ip::Family;
use crate::config::{NetworkConfig, Routing};
use crate::netlink::{self, Address, Link};
use crate::peers::{OwnNode, StoredPeers};

const ETHERNET_MTU: u32 = 1500;

/// Dereferences to [`Desired`].
#[derive(Clone, Copy)]
pub struct View<'a> {
    desired: &'a Desired,
    pub config: &'a NetworkConfig,
    pub kernel: &'a Mirror,
}

impl<'a> Deref for View<'a> {
    // A reference, so that what is borrowed from it can outlive the view.
    type Target = &'a Desired;

    fn deref(&self) -> &&'a Desired {
        &self.desired
    }
}

/// How one family's packets leave this host.
#[derive(Clone, Copy, Debug)]
pub struct Uplink<'a> {
    pub address: IpAddr,
    /// What is reached from that address with no router between.
    pub prefix: IpNet,
    pub link: &'a Link,
    pub mtu: u32,
    pub vrf: Option<&'a Link>,
}

/// Why no Node, this one included, may have a range routed to it.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum UnusableCidr {
    #[error("it is outside --cluster-cidr")]
    OutsideCluster,
    #[error("it covers this host's address {0}")]
    CoversThisHost(IpAddr),
    #[error("it covers the API server's address {0}")]
    CoversServer(IpAddr),
}

impl<'a> View<'a> {
    pub fn new(desired: &'a Desired, kernel: &'a Mirror) -> View<'a> {
        View { desired, config: &desired.config, kernel }
    }

    pub fn knows_peers(&self) -> bool {
        self.local.knows_peers(self.config.routing)
    }

    /// Without the fence routes, which only a boot needs.
    pub fn stored_peers(&self) -> StoredPeers {
        let OwnNode { pod_cidrs, kubelet_addresses, has_cloud_routes } = self.local.own_node();
        StoredPeers {
            node: self.local.name.clone().unwrap_or_default(),
            pod_cidrs,
            kubelet_addresses,
            has_cloud_routes,
            peers: self.peers.all().cloned().collect(),
            deleted_cidrs: self.deleted_cidrs.all(),
            fences: Vec::new(),
            service_addresses: self.service_addresses.clone(),
        }
    }

    /// Until the API server has answered, the stored peer list may only add what is missing.
    pub fn may_remove(&self) -> bool {
        self.synced == Synced::Everything
    }

    /// Whether the cluster has a range in this family.
    pub fn routes_family(&self, family: Family) -> bool {
        family.net_in(&self.config.cluster_cidrs).is_some()
    }

    /// Our own pod CIDR, if it is usable.
    pub fn pod_cidr(&self, family: Family) -> Option<IpNet> {
        family.net_in(&self.local.pod_cidrs).filter(|cidr| self.misplaced(*cidr).is_none())
    }

    pub fn pod_cidrs(&self) -> Vec<IpNet> {
        self.local.pod_cidrs.iter().copied().filter(|cidr| self.misplaced(*cidr).is_none()).collect()
    }

    pub fn misplaced(&self, cidr: IpNet) -> Option<UnusableCidr> {
        // On GCE the host holds the first address of its own IPv6 range, which neither a pod nor the bridge is given.
        let is_spare =
            |address: IpAddr| address.is_ipv6() && address == cidr.network() && self.local.pod_cidrs.contains(&cidr);
        let covered = |addresses: &[IpAddr]| {
            addresses.iter().copied().find(|address| cidr.contains(address) && !is_spare(*address))
        };
        if !self.config.cluster_cidrs.iter().any(|range| range.contains(&cidr)) {
            return Some(UnusableCidr::OutsideCluster);
        }
        if let Some(address) = covered(&self.local.addresses) {
            return Some(UnusableCidr::CoversThisHost(address));
        }
        covered(&self.server).map(UnusableCidr::CoversServer)
    }

    pub fn in_cluster_range(&self, address: IpAddr) -> bool {
        self.config.cluster_cidrs.iter().any(|range| range.contains(&address))
    }

    pub fn is_pod_address(&self, address: IpAddr) -> bool {
        self.in_cluster_range(address) && !self.nodes_live_in_cluster_range()
    }

    /// Some clusters carve the Nodes' subnet out of the cluster range.
    pub fn nodes_live_in_cluster_range(&self) -> bool {
        self.hosts_in_cluster_range().next().is_some()
    }

    /// The addresses of this host and the API server that lie in the cluster range.
    pub fn hosts_in_cluster_range(&self) -> impl Iterator<Item = IpAddr> {
        self.local.addresses.iter().chain(&self.server).copied().filter(|address| self.in_cluster_range(*address))
    }

    /// The mode that this Node announces and decides by. Where direct routes cannot be expected to work, `auto`
    /// means `vxlan`: peers of every release then tunnel too, and `direct` at either end still wins.
    pub fn routing(&self) -> Routing {
        let needs_tunnel = |cidr: &IpNet| match self.holder(Family::of_net(*cidr)) {
            Some((_, link)) => link.ignores_gateways() || netlink::vrf_of(&self.kernel.links, link).is_some(),
            None => false,
        };
        if self.config.routing == Routing::Auto && self.config.cluster_cidrs.iter().any(needs_tunnel) {
            return Routing::Vxlan;
        }
        self.config.routing
    }

    /// The Node's address and its link. A copy may linger on a link that is down or has become a port.
    fn holder(&self, family: Family) -> Option<(&'a Address, &'a Link)> {
        let Mirror { addresses, links, .. } = self.kernel;
        let address = family.address_in(&self.local.addresses)?;
        let copies = addresses.iter().filter(|held| held.ip() == address);
        let holders = copies.filter_map(|held| Some((held, links.get(&held.link)?)));
        // The tunnel holds the first address of the pod CIDR, which may be the Node's too.
        let holders = holders.filter(|(_, link)| !link.has_our_name());
        holders.min_by_key(|(held, link)| (!link.enabled, netlink::is_port(links, link), held.net.prefix_len()))
    }

    pub fn uplink(&self, family: Family) -> Option<Uplink<'a>> {
        let kernel = self.kernel;
        let (held, link) = self.holder(family)?;
        let address = held.ip();
        let vrf = netlink::vrf_of(&kernel.links, link);
        if link.is_vrf() {
            // A VRF's device serves as its loopback, and has an MTU that none of its links can carry.
            let members = kernel.links.values().filter(|member| member.controller == Some(link.index));
            let mtu = members.map(|member| member.mtu).min().unwrap_or(ETHERNET_MTU);
            return Some(Uplink { address, prefix: address.into(), link, mtu, vrf });
        }
        if link.leads_nowhere() {
            // The address is on loopback, as with BGP to the host, and packets leave by the default routes.
            let exits = kernel.default_routes.iter().filter_map(|route| kernel.link_of(route));
            let mtu = exits.filter(|exit| !exit.leads_nowhere()).map(|exit| exit.mtu).min().unwrap_or(ETHERNET_MTU);
            return Some(Uplink { address, prefix: address.into(), link, mtu, vrf });
        }
        let mut prefix = if held.has_prefix_route { held.net.trunc() } else { address.into() };
        // A DHCPv6 address is a /128, and only a route tells what is on its link.
        for (net, route) in kernel.connected.covering(address.into()) {
            if route.link == Some(link.index) && net.prefix_len() < prefix.prefix_len() {
                prefix = net;
            }
        }
        Some(Uplink { address, prefix, link, mtu: link.mtu, vrf })
    }

    /// The link by which packets really leave: the best default route's, if the address is on loopback.
    pub fn exit(&self, uplink: &Uplink<'a>) -> &'a Link {
        if !uplink.link.leads_nowhere() {
            return uplink.link;
        }
        let family = Family::of(uplink.address);
        let default = self.kernel.default_routes.iter().find(|route| Family::of_net(route.destination) == family);
        default.and_then(|route| self.kernel.link_of(route)).unwrap_or(uplink.link)
    }

    /// The link on which `address` is reached with no router between: the uplink if that will do, and otherwise
    /// the one that the kernel would take.
    pub fn link_to(&self, address: IpAddr) -> Option<u32> {
        let uplink = self.uplink(Family::of(address)).map(|uplink| uplink.link.index);
        let routes = self.kernel.connected.covering(address.into()).map(|(_, route)| route);
        let usable = routes.filter(|route| !self.kernel.link_of(route).is_some_and(Link::leads_nowhere));
        let best = usable.min_by_key(|route| {
            let is_other_link = route.link != uplink;
            (is_other_link, Reverse(route.destination.prefix_len()), route.metric, route.link)
        });
        best?.link
    }
}
