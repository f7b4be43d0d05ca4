//! The pod CIDRs and addresses of a Node, as the API server shows it. Pure.

use std::net::IpAddr;

use ipnet::IpNet;
use k8s_openapi::api::core::v1::Node;

use crate::base::ip;
use crate::base::ip::Family;

/// The Node's addresses as type and text.
pub fn node_addresses(node: &Node) -> impl Iterator<Item = (&str, &str)> {
    let addresses = node.status.iter().flat_map(|status| status.addresses.iter().flatten());
    addresses.map(|entry| (entry.type_.as_str(), entry.address.as_str()))
}

pub fn node_pod_cidrs(node: &Node) -> Vec<IpNet> {
    let texts = node.spec.iter().flat_map(|spec| spec.pod_cidrs.iter().flatten());
    texts.filter_map(|text| ip::parse_net(text)).collect()
}

/// The first of each family that has this type, in the Node's order.
pub fn first_ips(node: &Node, kind: &str, keep: fn(IpAddr) -> bool) -> Vec<IpAddr> {
    let mut first: Vec<IpAddr> = Vec::new();
    for address in node_addresses(node).filter(|(found, _)| *found == kind).filter_map(|(_, it)| ip::parse_address(it))
    {
        if Family::of(address).address_in(&first).is_none() && keep(address) {
            first.push(address);
        }
    }
    first
}
