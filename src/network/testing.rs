//! A host in good order, for tests to break.

use std::collections::BTreeSet;

use super::desired::Synced;
use super::report::{Availability, Report, Underlay};
use crate::config::NetworkConfig;
use crate::config::tests::parse;
use crate::peers::LocalNode;

pub fn config() -> NetworkConfig {
    let settings = "clusterCIDR: 10.244.0.0/16,fd00:244::/48\nmasquerade: true\ncniConfDir: /etc/cni/net.d";
    parse(settings).unwrap().network.unwrap()
}

/// IPv4 reaches its peers through the tunnel, and IPv6 directly.
pub fn report() -> Report {
    let underlay = |address: &str, link: &str, tunnel_peer| Underlay {
        address: address.parse().unwrap(),
        uplink: "eth0".to_owned(),
        uplink_index: 2,
        vrf: None,
        peer_links: [link.to_owned()].into(),
        tunnel_peer,
    };
    Report {
        local: LocalNode::default(),
        synced: Synced::Everything,
        availability: Availability::Available,
        announcement: None,
        pod_cidrs: vec!["10.244.1.0/24".parse().unwrap(), "fd00:244:0:1::/64".parse().unwrap()],
        pod_mtu: Some(1450),
        advertised_links: BTreeSet::new(),
        underlays: vec![
            underlay("192.0.2.11", "kube-vxlan4", Some([198, 51, 100, 12].into())),
            underlay("2001:db8::11", "eth0", None),
        ],
        exit_bridges: BTreeSet::new(),
        sample_routes: Vec::new(),
        hosts_in_cluster_range: Vec::new(),
        surroundings: Default::default(),
        has_held_moves: false,
        awaits_peers: false,
    }
}
