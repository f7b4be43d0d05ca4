//! Which claims to pod CIDRs stand. A Node can claim any range, so none may cost a sound peer its own.

use std::collections::BTreeMap;

use ipnet::IpNet;

use super::reason::Reason;
use crate::base::ip;
use crate::network::peers::Peer;
use crate::network::prefix_map::ALL_IPV6;
use crate::network::view::View;

pub struct Claim<'a> {
    pub cidr: IpNet,
    pub peer: &'a Peer,
}

/// The region that must be planned when something at `net` changes. Nothing outside it depends on what is inside,
/// so regions can be planned one by one.
pub fn region(view: &View<'_>, net: IpNet) -> IpNet {
    let can_win = |claim: &IpNet| view.misplaced(*claim).is_none() && overlapped_own(view, *claim).is_none();
    let widest = view.peers.claims().covering(net).map(|(claim, _)| claim).find(can_win).unwrap_or(net);
    if widest.addr().is_ipv4() {
        return widest;
    }
    // Ranges far apart can share a tunnel MAC, and so a place in the ranking and their tunnel entries.
    let claimed = view.peers.claims().within(widest).map(|(claim, _)| claim);
    let routed = view.kernel.routes.within(widest).map(|(destination, _)| destination);
    let mut ranges = claimed.chain(routed).chain([net]);
    if ranges.any(|range| !view.peers.mac_collisions(range).is_empty()) { ALL_IPV6 } else { widest }
}

/// Every claim inside `region`, the best ranked first, and why it does not stand if it does not.
pub fn judge_claims<'a>(view: &View<'a>, region: IpNet) -> impl Iterator<Item = (Claim<'a>, Result<(), Reason>)> {
    let mut claims: Vec<Claim<'a>> =
        view.peers.claims().within(region).map(|(cidr, peer)| Claim { cidr, peer }).collect();
    claims.sort_by_key(|claim| claim.peer.rank());
    let mut winners: BTreeMap<IpNet, &Peer> = BTreeMap::new();
    claims.into_iter().map(move |claim| {
        let verdict = check_alone(view, &claim).and_then(|()| check_against(&winners, claim.cidr));
        if verdict.is_ok() {
            winners.insert(claim.cidr, claim.peer);
        }
        (claim, verdict)
    })
}

fn overlapped_own(view: &View<'_>, cidr: IpNet) -> Option<IpNet> {
    view.local.pod_cidrs.iter().copied().find(|own| ip::overlap(*own, cidr))
}

fn check_alone(view: &View<'_>, claim: &Claim<'_>) -> Result<(), Reason> {
    let Claim { cidr, peer } = *claim;
    if let Some(misplaced) = view.misplaced(cidr) {
        return Err(Reason::Misplaced(misplaced));
    }
    if let Some(own) = overlapped_own(view, cidr) {
        return Err(Reason::OverlapsOwn(own));
    }
    if let Some((net, link)) = view.kernel.subnets_overlapping(cidr).next() {
        return Err(Reason::OverlapsSubnet { net, link: view.kernel.link_name(link) });
    }
    for (address, other) in view.peers.addresses().within(cidr) {
        // Where Nodes live outside the cluster range, an address inside it must not cost another Node its route.
        if other.name == peer.name || view.nodes_live_in_cluster_range() {
            return Err(Reason::CoversNode { address: address.addr(), node: other.name.clone() });
        }
    }
    for (net, other) in view.peers.mac_collisions(cidr) {
        if view.misplaced(net).is_none() && other.rank() < peer.rank() {
            return Err(Reason::MacCollision { net, node: other.name.clone() });
        }
    }
    Ok(())
}

fn check_against(winners: &BTreeMap<IpNet, &Peer>, cidr: IpNet) -> Result<(), Reason> {
    // Winners never overlap each other, so only the two nearest can overlap this claim.
    let before = winners.range(..cidr).next_back();
    let after = winners.range(cidr..).next();
    for (net, winner) in [before, after].into_iter().flatten() {
        if ip::overlap(*net, cidr) {
            return Err(Reason::Outranked { net: *net, node: winner.name.clone() });
        }
    }
    Ok(())
}
