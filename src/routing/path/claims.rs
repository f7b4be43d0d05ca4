//! Which claims to pod CIDRs are valid. A Node can claim any range, so a false claim must not displace a true one.

use std::collections::BTreeMap;

use ipnet::IpNet;

use super::reason::Reason;
use crate::base::ip;
use crate::base::prefix_map::ALL_IPV6;
use crate::network::View;
use crate::peers::Peer;

pub struct PodCidrClaim<'a> {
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

/// Every claim inside `region`, the best ranked first, with the reason if it is invalid.
pub fn judge_claims<'a>(
    view: &View<'a>,
    region: IpNet,
) -> impl Iterator<Item = (PodCidrClaim<'a>, Result<(), Reason>)> {
    let mut claims: Vec<PodCidrClaim<'a>> =
        view.peers.claims().within(region).map(|(cidr, peer)| PodCidrClaim { cidr, peer }).collect();
    claims.sort_by_cached_key(|claim| (spans_two_claims(view, claim.cidr), claim.peer.rank()));
    let mut winners: BTreeMap<IpNet, &Peer> = BTreeMap::new();
    claims.into_iter().map(move |claim| {
        let verdict = check_alone(view, &claim).and_then(|()| check_against(&winners, claim.cidr));
        if verdict.is_ok() {
            winners.insert(claim.cidr, claim.peer);
        }
        (claim, verdict)
    })
}

/// Whether a claim covers two disjoint claims. A Node has one range in a family, so the wide claim is the false one.
fn spans_two_claims(view: &View<'_>, cidr: IpNet) -> bool {
    // They come in order, so unless each lies within the one before, two neighbours lie apart.
    let inside = || view.peers.claims().within(cidr).map(|(claim, _)| claim);
    inside().zip(inside().skip(1)).any(|(first, second)| !ip::overlap(first, second))
}

/// A Node whose address the claim must not cover. Any Node can list any address, so this takes the claimant's own
/// address, or two others in a cluster whose Nodes have addresses in the cluster range.
fn covered_node<'a>(view: &View<'a>, claim: &PodCidrClaim<'_>) -> Option<(IpNet, &'a Peer)> {
    let covered = || view.peers.addresses().within(claim.cidr).map(|(address, node)| (address, &**node));
    let has_two = || view.nodes_live_in_cluster_range() && covered().nth(1).is_some();
    covered().find(|(_, node)| node.name == claim.peer.name).or_else(|| covered().next().filter(|_| has_two()))
}

fn overlapped_own(view: &View<'_>, cidr: IpNet) -> Option<IpNet> {
    view.local.pod_cidrs.iter().copied().find(|own| ip::overlap(*own, cidr))
}

fn check_alone(view: &View<'_>, claim: &PodCidrClaim<'_>) -> Result<(), Reason> {
    let PodCidrClaim { cidr, peer } = *claim;
    if let Some(misplaced) = view.misplaced(cidr) {
        return Err(Reason::UnusableCidr(misplaced));
    }
    if let Some(own) = overlapped_own(view, cidr) {
        return Err(Reason::OverlapsOwn(own));
    }
    if let Some((net, link)) = view.kernel.subnets_overlapping(cidr).next() {
        return Err(Reason::OverlapsSubnet { net, link: view.kernel.link_name(link) });
    }
    if let Some((address, node)) = covered_node(view, claim) {
        return Err(Reason::CoversNode { address: address.addr(), node: node.name.clone() });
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::prefix_map::ALL_IPV4;
    use crate::routing::tests::{World, peer};

    /// Each Node is its name, pod CIDR and address. The oldest comes first, and only `hostile` is Ready.
    fn losers(own_address: &str, nodes: &[[&str; 3]]) -> Vec<String> {
        let peers = nodes.iter().zip(1..).map(|([name, cidr, address], created)| Peer {
            created,
            ready: *name == "hostile",
            ..peer(name, cidr, &format!("{address}/24"), None)
        });
        let world = World::at(own_address, "", peers.collect());
        let view = world.view();
        let lost = judge_claims(&view, ALL_IPV4).filter(|(_, verdict)| verdict.is_err());
        lost.map(|(claim, _)| claim.peer.name.to_string()).collect()
    }

    #[test]
    fn one_nodes_claim_cuts_off_neither_older_nodes_nor_many_younger_ones() {
        let (a, b) = (["a", "10.244.4.0/24", "192.0.2.12"], ["b", "10.244.5.0/24", "192.0.2.13"]);
        let claiming = |cidr| ["hostile", cidr, "192.0.2.66"];
        for nodes in [
            [claiming("10.244.4.0/22"), a, b],
            [a, claiming("10.244.4.0/22"), b],
            [a, b, claiming("10.244.4.0/24")],
            [a, b, claiming("10.244.4.128/25")],
        ] {
            assert_eq!(losers("192.0.2.11/24", &nodes), ["hostile"], "{nodes:?}");
        }
    }

    #[test]
    fn one_nodes_address_costs_no_other_its_range() {
        let a = ["a", "10.244.4.0/24", "10.244.0.12"];
        let (x, y) = (["x", "10.244.8.0/24", "10.244.4.8"], ["y", "10.244.9.0/24", "10.244.4.9"]);
        for (own_address, nodes, expected) in [
            ("10.244.0.11/24", &[x, a][..], &[][..]),
            ("10.244.0.11/24", &[a, x, y], &["a"]),
            ("192.0.2.11/24", &[x, y, a], &[]),
            ("192.0.2.11/24", &[["a", "10.244.4.0/24", "10.244.4.1"]], &["a"]),
        ] {
            assert_eq!(losers(own_address, nodes), expected, "{nodes:?}");
        }
    }
}
