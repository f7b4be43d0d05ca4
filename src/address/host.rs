//! What the kernel says about this host's addresses, and the routes that select among them.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use socket2::{Domain, Socket, Type};

use super::stored::StoredChoice;
use crate::base::ip;
use crate::cloud::LocalAddress;
use crate::netlink::{self, Address, Link, Links, Netlink, Route, RouteKind, RouteQuery};

/// Documentation addresses, which only a default route should match.
const OFF_LINK_V4: Ipv4Addr = Ipv4Addr::new(203, 0, 113, 254);
const OFF_LINK_V6: Ipv6Addr = Ipv6Addr::new(0x3fff, 0, 0, 0, 0, 0, 0, 1);

#[derive(Clone, Debug, Default)]
pub struct Host {
    pub links: Links,
    pub addresses: Vec<Address>,
    /// The best first.
    pub default_routes: Vec<Route>,
    /// Addresses that are set explicitly as a route's preferred source (`src`).
    pub named_sources: BTreeSet<IpAddr>,
    pub server: Vec<IpAddr>,
    /// How the kernel reaches the API server, unless that is on this host.
    pub toward_server: Vec<Route>,
    /// The VRF that this process runs in.
    pub vrf: Option<u32>,
}

impl Host {
    pub async fn read(netlink: &mut Netlink, server: &[IpAddr], stored: &StoredChoice) -> Result<Host, netlink::Error> {
        let mut host = Host { links: netlink.links().await?, server: server.to_vec(), ..Host::default() };
        host.vrf = own_vrf(&host.links);
        let mut default_routes = netlink
            .routes(|route| {
                if !route.is_automatic() && !route.is_ours() {
                    host.named_sources.extend(route.source);
                }
                // The main table's default routes do not apply inside a VRF.
                route.is_default() && host.vrf.is_none()
            })
            .await?;
        default_routes.sort_by_key(|route| route.metric);
        // A route through a nexthop object may not show its link.
        for route in default_routes.iter_mut().filter(|route| route.link.is_none()) {
            let off_link = if route.destination.addr().is_ipv4() { OFF_LINK_V4.into() } else { OFF_LINK_V6.into() };
            if let Some(found) = netlink.look_up(RouteQuery::to(off_link)).await? {
                route.link = found.link;
                route.gateway = found.gateway;
            }
        }
        for address in server {
            if let Some(route) = netlink.look_up(RouteQuery { vrf: host.vrf, ..RouteQuery::to(*address) }).await?
                && route.kind == RouteKind::Unicast
            {
                host.toward_server.push(route);
            }
        }
        let routed_links: BTreeSet<u32> =
            default_routes.iter().chain(&host.toward_server).filter_map(|r| r.link).collect();
        let matters = |link: &Link| routed_links.contains(&link.index) || stored.has_interface(&link.name);
        host.addresses = netlink.addresses(&host.links, matters).await?;
        host.default_routes = default_routes;
        Ok(host)
    }

    /// With links and addresses, and no routes.
    pub async fn read_addresses() -> Result<Host, netlink::Error> {
        let mut netlink = Netlink::open()?;
        let links = netlink.links().await?;
        let addresses = netlink.addresses(&links, |link| link.kind.is_empty()).await?;
        Ok(Host { links, addresses, ..Host::default() })
    }

    pub fn link(&self, address: &Address) -> Option<&Link> {
        self.links.get(&address.link)
    }

    pub fn interface(&self, address: &Address) -> String {
        self.link(address).map_or_else(|| format!("link {}", address.link), |link| link.name.clone())
    }

    /// A copy may linger on a link that is down or has become a port, and an unnumbered tunnel borrows one.
    pub fn find(&self, ip: IpAddr) -> Option<&Address> {
        let copies = self.addresses.iter().filter(|address| address.ip() == ip);
        copies.min_by_key(|address| {
            let is_dead = self.link(address).is_some_and(|link| !link.enabled || !link.carrier);
            let is_on_our_tunnel = self.link(address).is_some_and(Link::has_our_name);
            (is_on_our_tunnel, is_dead, self.is_on_port(address), address.net.prefix_len())
        })
    }

    pub fn is_on_port(&self, address: &Address) -> bool {
        self.link(address).is_some_and(|link| netlink::is_port(&self.links, link))
    }

    pub fn interface_holding(&self, ip: IpAddr) -> Option<String> {
        self.find(ip).map(|address| self.interface(address))
    }

    /// No route leads to the API server, and it is not on this host either.
    pub fn lacks_route_to_server(&self) -> bool {
        let is_local = |ip: &IpAddr| ip.is_loopback() || self.find(*ip).is_some();
        self.toward_server.is_empty() && !self.server.iter().all(is_local)
    }

    /// The addresses that connections to the API server start from.
    pub fn server_sources(&self) -> Vec<IpAddr> {
        self.toward_server.iter().filter_map(|route| route.source).collect()
    }
}

/// `ip vrf exec` binds every new socket of a process to the VRF, but not its netlink route look-ups.
fn own_vrf(links: &Links) -> Option<u32> {
    let name = Socket::new(Domain::IPV4, Type::DGRAM, None).ok()?.device().ok()??;
    links.values().find(|link| link.is_vrf() && link.name.as_bytes() == name).map(|link| link.index)
}

/// For a cloud whose metadata gives a port's MAC but not its address.
pub async fn local_addresses() -> Result<Vec<LocalAddress>, netlink::Error> {
    let Host { links, addresses, .. } = Host::read_addresses().await?;
    let mut local = Vec::new();
    for address in addresses {
        if address.temporary || address.duplicate || ip::unfit_for_node(address.ip()).is_some() {
            continue;
        }
        if let Some(mac) = links.get(&address.link).and_then(|link| link.mac) {
            local.push(LocalAddress { mac, address: address.ip(), tentative: address.tentative });
        }
    }
    Ok(local)
}
