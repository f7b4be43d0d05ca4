//! Peers for tests.

use ipnet::IpNet;

use super::announcement::Announcement;
use super::peer::Peer;
use crate::config::Routing;

/// `address` has the length of the peer's subnet. With no `routing` it runs no agent.
pub fn peer(name: &str, cidr: &str, address: &str, routing: Option<Routing>) -> Peer {
    let address: IpNet = address.parse().unwrap();
    Peer {
        name: name.into(),
        ready: true,
        has_fault: false,
        created: 0,
        pod_cidrs: [cidr.parse().unwrap()].into(),
        addresses: [address.addr()].into(),
        announcement: routing.map(|routing| Announcement::new(routing, vec![address.trunc()], 107, 8473)),
        bad_address: None,
        bad_announcement: None,
    }
}
