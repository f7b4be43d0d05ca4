//! What the kernel says about this host's addresses and the routes that vouch for them.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use super::memory::Memory;
use crate::base::ip;
use crate::cloud::LocalAddress;
use crate::netlink::{self, Address, Link, Links, Netlink, Route, RouteKind};

/// Documentation addresses, which only a default route should match.
const FAR_V4: Ipv4Addr = Ipv4Addr::new(203, 0, 113, 254);
const FAR_V6: Ipv6Addr = Ipv6Addr::new(0x3fff, 0, 0, 0, 0, 0, 0, 1);

#[derive(Clone, Debug, Default)]
pub struct Host {
    pub links: Links,
    pub addresses: Vec<Address>,
    /// The best first.
    pub default_routes: Vec<Route>,
    /// Addresses that someone named as a route's source.
    pub named_sources: BTreeSet<IpAddr>,
    pub server: Vec<IpAddr>,
    /// How the kernel reaches the API server, unless that is on this host.
    pub toward_server: Vec<Route>,
}

impl Host {
    pub async fn read(netlink: &mut Netlink, server: &[IpAddr], memory: &Memory) -> Result<Host, netlink::Error> {
        let mut host = Host { links: netlink.links().await?, server: server.to_vec(), ..Host::default() };
        let mut default_routes = netlink
            .routes(|route| {
                host.named_sources.extend(route.source.filter(|_| !route.is_automatic() && !route.is_ours()));
                route.is_default()
            })
            .await?;
        default_routes.sort_by_key(|route| route.metric);
        // A route through a nexthop object may not show its link.
        for route in default_routes.iter_mut().filter(|route| route.link.is_none()) {
            let far = if route.destination.addr().is_ipv4() { FAR_V4.into() } else { FAR_V6.into() };
            if let Some(found) = netlink.look_up(far).await? {
                (route.link, route.gateway) = (found.link, found.gateway);
            }
        }
        for address in server {
            host.toward_server
                .extend(netlink.look_up(*address).await?.filter(|route| route.kind == RouteKind::Unicast));
        }
        let vouched: BTreeSet<u32> = default_routes.iter().chain(&host.toward_server).filter_map(|r| r.link).collect();
        let matters = |link: &Link| vouched.contains(&link.index) || memory.knows_interface(&link.name);
        host.addresses = netlink.addresses(&host.links, matters).await?;
        host.default_routes = default_routes;
        Ok(host)
    }

    pub fn link(&self, address: &Address) -> Option<&Link> {
        self.links.get(&address.link)
    }

    pub fn interface(&self, address: &Address) -> String {
        self.link(address).map_or_else(|| format!("link {}", address.link), |link| link.name.clone())
    }

    pub fn find(&self, ip: IpAddr) -> Option<&Address> {
        self.addresses.iter().find(|address| address.ip() == ip)
    }

    /// The addresses that connections to the API server start from.
    pub fn server_sources(&self) -> Vec<IpAddr> {
        self.toward_server.iter().filter_map(|route| route.source).collect()
    }
}

/// For a cloud whose metadata gives a port's MAC but not its address.
pub async fn local_addresses() -> Result<Vec<LocalAddress>, netlink::Error> {
    let mut netlink = Netlink::open()?;
    let links = netlink.links().await?;
    let addresses = netlink.addresses(&links, |link| link.kind.is_empty()).await?;
    let settled = |a: &&Address| !(a.temporary || a.tentative || a.duplicate) && ip::unfit_for_node(a.ip()).is_none();
    let with_mac =
        |address: &Address| Some(LocalAddress { mac: links.get(&address.link)?.mac?, address: address.ip() });
    Ok(addresses.iter().filter(settled).filter_map(with_mac).collect())
}
