//! Where a peer's WireGuard may be reached. Pure.

use std::net::{IpAddr, SocketAddr};

use crate::base::ip::{self, Family};
use crate::netlink::wireguard::PeerEntry;
use crate::network::View;
use crate::peers::Peer;

/// In the order to try them in: its InternalIPs, then its ExternalIPs. Any of them carries both families.
pub fn candidates(view: &View<'_>, peer: &Peer) -> Vec<SocketAddr> {
    let Some(offer) = peer.offer() else { return Vec::new() };
    let mut found: Vec<SocketAddr> = Vec::new();
    for address in peer.addresses.iter().chain(&offer.external) {
        let endpoint = SocketAddr::new(*address, offer.port);
        if is_worth_trying(view, *address) && !found.contains(&endpoint) {
            found.push(endpoint);
        }
    }
    found
}

fn is_worth_trying(view: &View<'_>, address: IpAddr) -> bool {
    let own = &view.local.addresses;
    let has_family = own.is_empty() || Family::of(address).address_in(own).is_some();
    // Its packets would be routed into the tunnel itself.
    let is_pod_address = view.is_pod_address(address);
    // Two sites behind NAT may well use the same private addresses.
    has_family && !is_pod_address && !own.contains(&address) && ip::unfit_for_node(address).is_none()
}

/// What the device holds for the peer's key.
pub fn entry_of<'a>(view: &View<'a>, peer: &Peer) -> Option<&'a PeerEntry> {
    view.kernel.wireguard.as_ref()?.entry(peer.offer()?.key)
}
