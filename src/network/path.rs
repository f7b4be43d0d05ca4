//! Whether a peer's pod CIDR may be routed, and which way. Pure.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::rc::Rc;

use ipnet::IpNet;

use super::peer::{ANNOTATION, Announcement, Peer};
use super::view::View;
use crate::base::ip::{self, Family};
use crate::config::Routing;

#[derive(Clone, Debug, PartialEq)]
pub enum Path {
    Direct {
        gateway: IpAddr,
        link: u32,
    },
    Tunnel {
        remote: IpAddr,
        port: u16,
        vni: u32,
    },
    /// Cannot be decided at the moment; whatever is installed stays.
    Hold(&'static str),
    /// A sound peer that offers no tunnel.
    OffLink(String),
    Skip(String),
}

/// The path for every claim inside `region`.
pub fn paths<'a>(view: &View<'a>, region: IpNet) -> Vec<(IpNet, &'a Peer, Path)> {
    let mut claims: Vec<(IpNet, &Peer)> =
        view.roster.claims.within(region).map(|(cidr, peer)| (cidr, &**peer)).collect();
    claims.sort_by_key(|(_, peer)| peer.rank());
    let mut winners: BTreeMap<IpNet, &Peer> = BTreeMap::new();
    let judge = |(cidr, peer)| {
        // Winners never overlap each other, so only the two nearest can overlap this claim.
        let nearest = winners.range(..cidr).next_back().into_iter().chain(winners.range(cidr..).next());
        let rival = nearest.map(|(net, rival)| (*net, *rival)).find(|(net, _)| ip::overlap(*net, cidr));
        let lost = |(net, rival): (IpNet, &Peer)| {
            format!(
                "it overlaps {net} of Node {}, which wins as Ready or older; delete one of the two Nodes",
                rival.name
            )
        };
        let path = invalid(view, peer, cidr).or(rival.map(lost)).map_or_else(
            || {
                winners.insert(cidr, peer);
                choose(view, peer, Family::of_net(cidr))
            },
            Path::Skip,
        );
        (cidr, peer, path)
    };
    claims.into_iter().map(judge).collect()
}

fn invalid(view: &View<'_>, peer: &Peer, cidr: IpNet) -> Option<String> {
    let kernel = view.kernel;
    let ours = || {
        let own = kernel.scope.pod_cidrs.iter().find(|own| ip::overlap(**own, cidr))?;
        Some(format!("it overlaps {own}, this Node's own pod CIDR; delete one of the two Nodes"))
    };
    let local = || {
        // Another overlay may hold the whole cluster range on its device while it is being replaced.
        let mut networks = kernel.connected.overlapping(cidr).filter(|(_, route)| route.is_automatic());
        let (net, route) = networks.find(|(_, route)| !kernel.leads_into_tunnel(route))?;
        Some(format!("it overlaps the connected network {net} on {}", kernel.link_name(route.link?)))
    };
    let node = || {
        // Where Nodes live outside the cluster range, an address inside it must not cost another Node its route.
        let counts = |other: &Peer| other.name == peer.name || nodes_live_in_cluster_range(view);
        let (address, other) = view.roster.addresses.within(cidr).find(|(_, other)| counts(other))?;
        Some(format!("it covers {}, the address of Node {}", address.addr(), other.name))
    };
    let twin = || {
        let wins = |(net, other): &(IpNet, &Rc<Peer>)| view.misplaced(*net).is_none() && other.rank() < peer.rank();
        let (net, other) = view.roster.twins(cidr).find(wins)?;
        Some(format!("its tunnel MAC is that of {net} of Node {}; give one of the two another range", other.name))
    };
    view.misplaced(cidr).or_else(ours).or_else(local).or_else(node).or_else(twin)
}

fn in_cluster_range(view: &View<'_>, address: &IpAddr) -> bool {
    view.config.cluster_cidrs.iter().any(|range| range.contains(address))
}

fn nodes_live_in_cluster_range(view: &View<'_>) -> bool {
    view.kernel.scope.addresses.iter().chain(view.server).any(|address| in_cluster_range(view, address))
}

fn choose(view: &View<'_>, peer: &Peer, family: Family) -> Path {
    let Some(address) = family.address_in(&peer.addresses) else {
        return Path::Skip(match &peer.bad_address {
            Some(text) => format!("the Node has no valid {family} InternalIP, only {text}"),
            None => format!("the Node has no {family} InternalIP"),
        });
    };
    if view.kernel.scope.addresses.contains(&address) {
        return Path::Skip(format!("its InternalIP {address} is this host's own"));
    }
    let direct = view.link_to(address).map(|link| Path::Direct { gateway: address, link });
    if in_cluster_range(view, &address) && !nodes_live_in_cluster_range(view) {
        match view.has_node {
            true if view.kernel.scope.addresses.is_empty() => {
                return Path::Hold("this host's address is not known yet");
            }
            false if direct.is_some() => {}
            _ => return Path::Skip(format!("its InternalIP {address} is inside --cluster-cidr")),
        }
    }
    let uplink = view.uplink(family).filter(|uplink| uplink.link.enabled);
    let announced = peer.announcement.as_ref().filter(|theirs| view.has_node && theirs.routing != Routing::Off);
    let (theirs, uplink) = match (announced, uplink, &direct) {
        (Some(theirs), Some(uplink), _) => (theirs, uplink),
        (None, _, Some(direct)) => return direct.clone(),
        (_, None, _) if view.has_node => return Path::Hold("this host has no working address in this family"),
        _ => return Path::OffLink(off_link(view, peer, address)),
    };
    // Both ends make this test on the same two prefixes, so replies take the way that requests came.
    let adjacent = uplink.prefix.contains(&address) && theirs.prefixes.iter().any(|net| net.contains(&uplink.address));
    let modes = [view.config.routing, theirs.routing];
    let (forbidden, forced) = (modes.contains(&Routing::Direct), modes.contains(&Routing::Vxlan));
    let Announcement { port, vni, .. } = *theirs;
    match direct {
        Some(direct) if adjacent && (forbidden || !forced) => direct,
        _ if forbidden => Path::Skip(format!(
            "{address} and this host are not on-link to each other, and one of them has --routing direct; use auto on both"
        )),
        _ => Path::Tunnel { remote: address, port, vni },
    }
}

fn off_link(view: &View<'_>, peer: &Peer, address: IpAddr) -> String {
    match &peer.bad_announcement {
        _ if !view.has_node => format!("{address} is not on-link, and routes-only mode makes no tunnel"),
        Some(why) => format!("{address} is not on-link, and its {ANNOTATION} annotation {why}"),
        None => format!("{address} is not on-link, and the Node offers no tunnel; run kube-node-agent there"),
    }
}
