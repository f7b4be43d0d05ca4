//! This Node as its peers see it. The service, the Node's writer and the commands all derive it here.

use std::net::IpAddr;

use ipnet::IpNet;

use crate::config::Routing;

/// What the API server says of our own Node. All empty if there is none.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct OwnNode {
    pub pod_cidrs: Vec<IpNet>,
    /// The InternalIPs, where the kubelet sets them.
    pub kubelet_addresses: Option<Vec<IpAddr>>,
    /// Whether our controller says that the cloud routes its pod CIDRs.
    pub has_cloud_routes: bool,
}

/// Who writes the Node's addresses.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum AddressOwner {
    #[default]
    Agent,
    Kubelet,
}

/// The default is a routes-only host, of which peers know nothing.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct LocalNode {
    pub name: Option<String>,
    pub pod_cidrs: Vec<IpNet>,
    /// Where peers send to, one per family.
    pub addresses: Vec<IpAddr>,
    pub address_owner: AddressOwner,
    pub has_cloud_routes: bool,
}

impl LocalNode {
    /// Peers go by the addresses on the Node, so a kubelet's outrank the `chosen` ones.
    pub fn decide(name: &str, own: OwnNode, chosen: &[IpAddr]) -> LocalNode {
        let (addresses, address_owner) = match own.kubelet_addresses {
            Some(addresses) => (addresses, AddressOwner::Kubelet),
            None => (chosen.to_vec(), AddressOwner::Agent),
        };
        let OwnNode { pod_cidrs, has_cloud_routes, .. } = own;
        LocalNode { name: Some(name.to_owned()), pod_cidrs, addresses, address_owner, has_cloud_routes }
    }

    /// The part that came from the API server.
    pub fn own_node(&self) -> OwnNode {
        let kubelet_addresses = match self.address_owner {
            AddressOwner::Kubelet => Some(self.addresses.clone()),
            AddressOwner::Agent => None,
        };
        OwnNode { pod_cidrs: self.pod_cidrs.clone(), kubelet_addresses, has_cloud_routes: self.has_cloud_routes }
    }

    /// Whether this host probes its peers, and answers their probes.
    pub fn knows_peers(&self, routing: Routing) -> bool {
        routing != Routing::Off || self.has_cloud_routes
    }

    pub fn has_node(&self) -> bool {
        self.name.is_some()
    }

    pub fn is_named(&self, name: &str) -> bool {
        self.name.as_deref() == Some(name)
    }
}
