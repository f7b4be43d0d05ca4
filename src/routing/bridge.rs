//! A range that the pods' bridge has kept from an earlier pod CIDR. The CNI plugin replaces an IPv4 one only with the
//! next pod, and an IPv6 one never. Pure.

use ipnet::IpNet;

use super::path::{self, Choice, PodCidrClaim};
use crate::base::device::POD_BRIDGE;
use crate::base::ip;
use crate::netlink::Write;
use crate::network::View;

/// Removes each address of the bridge that keeps this peer from being routed. A range that no peer claims stays, as
/// pods may still run in it. Nothing is removed on a host with no Node, whose pods are another program's.
pub fn stale_addresses(view: &View<'_>, claim: &PodCidrClaim<'_>) -> Vec<Write> {
    if !view.may_remove() || !view.local.has_node() || !matches!(path::choose(view, claim), Choice::Route(_)) {
        return Vec::new();
    }
    let is_stale = |(net, link): &(IpNet, u32)| {
        view.kernel.link_name(*link) == POD_BRIDGE
            && view.misplaced(*net).is_none()
            && !view.local.pod_cidrs.contains(net)
    };
    let subnets = view.kernel.subnets_overlapping(claim.cidr).filter(is_stale);
    subnets.filter_map(|(net, link)| Some(Write::DeleteAddress { link, net: ip::gateway_of(net)? })).collect()
}
