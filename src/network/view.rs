//! Everything that a plan is made from, and what follows from it for this host. Pure.

use std::net::IpAddr;

use ipnet::IpNet;

use super::kernel::Kernel;
use super::roster::Roster;
use crate::base::ip::Family;
use crate::config::{NetworkConfig, Routing};
use crate::netlink::Link;

const ETHERNET_MTU: u32 = 1500;

#[derive(Clone, Copy)]
pub struct View<'a> {
    pub config: &'a NetworkConfig,
    pub roster: &'a Roster,
    pub kernel: &'a Kernel,
    pub server: &'a [IpAddr],
    /// False in routes-only mode, where peers know nothing of this host.
    pub has_node: bool,
    /// Whether our own pod CIDRs came from the API server, and not from the state directory.
    pub confirmed: bool,
    /// Whether the peers came from it too. Until then nothing is removed or replaced.
    pub complete: bool,
}

/// How one family's packets leave this host.
#[derive(Clone, Copy, Debug)]
pub struct Uplink<'a> {
    pub address: IpAddr,
    /// What is reached from that address with no router between.
    pub prefix: IpNet,
    pub link: &'a Link,
    pub mtu: u32,
}

impl<'a> View<'a> {
    pub fn cluster_cidr(&self, family: Family) -> Option<IpNet> {
        family.net_in(&self.config.cluster_cidrs)
    }

    /// Our own pod CIDR, if it is fit to use.
    pub fn pod_cidr(&self, family: Family) -> Option<IpNet> {
        family.net_in(&self.kernel.scope.pod_cidrs).filter(|cidr| self.misplaced(*cidr).is_none())
    }

    pub fn pod_cidrs(&self) -> Vec<IpNet> {
        self.kernel.scope.pod_cidrs.iter().copied().filter(|cidr| self.misplaced(*cidr).is_none()).collect()
    }

    /// Why no Node, this one included, may have `cidr` routed to it.
    pub fn misplaced(&self, cidr: IpNet) -> Option<String> {
        let covered = |addresses: &[IpAddr]| addresses.iter().copied().find(|address| cidr.contains(address));
        if !self.config.cluster_cidrs.iter().any(|range| range.contains(&cidr)) {
            return Some("it is outside --cluster-cidr".to_owned());
        }
        let own =
            covered(&self.kernel.scope.addresses).map(|address| format!("it covers this host's address {address}"));
        own.or_else(|| covered(self.server).map(|address| format!("it covers the API server's address {address}")))
    }

    pub fn uplink(&self, family: Family) -> Option<Uplink<'a>> {
        let kernel = self.kernel;
        let address = family.address_in(&kernel.scope.addresses)?;
        let held = kernel.addresses.iter().find(|held| held.ip() == address)?;
        let link = kernel.links.get(&held.link)?;
        // A DHCPv6 address is a /128, and only a route tells what is on its link.
        let routed = kernel.connected.covering(address.into()).filter(|(_, route)| route.link == Some(link.index));
        let own = if held.has_prefix_route { held.net.trunc() } else { address.into() };
        let widest = routed.map(|(net, _)| net).chain([own]).min_by_key(IpNet::prefix_len).unwrap_or(own);
        if !link.leads_nowhere() {
            return Some(Uplink { address, prefix: widest, link, mtu: link.mtu });
        }
        let exits = kernel.default_routes.iter().filter_map(|route| kernel.links.get(&route.link?));
        let mtu = exits.filter(|exit| !exit.leads_nowhere()).map(|exit| exit.mtu).min().unwrap_or(ETHERNET_MTU);
        Some(Uplink { address, prefix: address.into(), link, mtu })
    }

    /// The link on which `address` is reached with no router between.
    pub fn link_to(&self, address: IpAddr) -> Option<u32> {
        let uplink = self.uplink(Family::of(address)).map(|uplink| uplink.link.index);
        let routes = self.kernel.connected.covering(address.into()).map(|(_, route)| route);
        let real = routes
            .filter(|route| !route.link.and_then(|link| self.kernel.links.get(&link)).is_some_and(Link::leads_nowhere));
        real.min_by_key(|route| {
            (route.link != uplink, u8::MAX - route.destination.prefix_len(), route.metric, route.link)
        })?
        .link
    }

    pub fn may_tunnel(&self) -> bool {
        matches!(self.config.routing, Routing::Auto | Routing::Vxlan)
    }

    /// The largest packet that a pod may send in this family.
    pub fn mtu(&self, family: Family) -> Option<u32> {
        let (overhead, least) = if family == Family::V4 { (50, 576) } else { (70, 1280) };
        let overhead = if self.may_tunnel() { overhead } else { 0 };
        self.config.mtu.or_else(|| Some(self.uplink(family)?.mtu.saturating_sub(overhead).max(least)))
    }

    /// Room for the tunnel is left even while no peer needs it, since running pods cannot be told later.
    pub fn pod_mtu(&self) -> Option<u32> {
        Family::BOTH.into_iter().filter_map(|family| self.mtu(family)).min()
    }
}
