//! Peers by the pod CIDRs that they claim.

use std::collections::BTreeSet;
use std::rc::Rc;

use ipnet::IpNet;

use super::announcement::tunnel_mac;
use super::peer::Peer;
use crate::base::ip;
use crate::base::prefix_map::{ALL_IPV6, PrefixMap};
use crate::netlink::Mac;

#[derive(Clone, Debug, Default)]
pub struct ClaimIndex {
    pub by_pod_cidr: PrefixMap<Rc<Peer>>,
    /// The IPv6 pod CIDRs by their tunnel MAC, which is too short to tell all of them apart.
    by_mac: BTreeSet<(Mac, IpNet)>,
}

impl ClaimIndex {
    pub fn insert(&mut self, peer: &Rc<Peer>) {
        for cidr in &peer.pod_cidrs {
            self.by_pod_cidr.insert(*cidr, peer.clone());
            if cidr.addr().is_ipv6() {
                self.by_mac.insert((tunnel_mac(*cidr), *cidr));
            }
        }
    }

    pub fn remove(&mut self, peer: &Peer) {
        for cidr in &peer.pod_cidrs {
            self.by_pod_cidr.remove(*cidr, |other| other.name == peer.name);
            if self.by_pod_cidr.at(*cidr).is_empty() {
                self.by_mac.remove(&(tunnel_mac(*cidr), *cidr));
            }
        }
    }

    /// The claims that lie apart from `cidr` and yet have its tunnel MAC.
    pub fn mac_collisions(&self, cidr: IpNet) -> Vec<(IpNet, &Rc<Peer>)> {
        let mut collisions = Vec::new();
        if cidr.addr().is_ipv4() {
            return collisions;
        }
        let mac = tunnel_mac(cidr);
        for (_, net) in self.by_mac.range((mac, ALL_IPV6)..).take_while(|(other, _)| *other == mac) {
            if !ip::overlap(*net, cidr) {
                collisions.extend(self.by_pod_cidr.at(*net).iter().map(|peer| (*net, peer)));
            }
        }
        collisions
    }

    /// The other peers against which this one's claims are ranked. One may come more than once.
    pub fn rivals<'a>(&'a self, peer: &'a Peer) -> impl Iterator<Item = &'a Rc<Peer>> {
        let near = |cidr: &IpNet| self.by_pod_cidr.overlapping(*cidr).chain(self.mac_collisions(*cidr));
        peer.pod_cidrs.iter().flat_map(near).map(|(_, other)| other).filter(|other| other.name != peer.name)
    }
}
