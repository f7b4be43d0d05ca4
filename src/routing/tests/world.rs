//! A dual-stack host whose tunnels are up, and peers for it.

use std::net::IpAddr;
use std::rc::Rc;
use std::sync::LazyLock;

use ipnet::IpNet;

use crate::base::device::Device;
use crate::base::ip::Family;
use crate::base::prefix_map::EVERYWHERE;
use crate::config::NetworkConfig;
use crate::config::tests::parse;
use crate::netlink::{Address, Link, Route, Vxlan, Write};
use crate::network::{Desired, Mirror, Synced, View};
pub use crate::peers::testing::peer;
use crate::peers::{LocalNode, OwnNode, Peer, tunnel_mac};
use crate::routing::plan::plan;
use crate::routing::status::RouteVerdict;

pub const ETH0: u32 = 2;
pub const FLANNEL: u32 = 3;
pub const TUNNEL4: u32 = 4;
pub const TUNNEL6: u32 = 6;
pub const WIREGUARD: u32 = 7;
pub const BIRD: u8 = 12;

pub fn net(text: &str) -> IpNet {
    text.parse().unwrap()
}

pub fn ip(text: &str) -> IpAddr {
    text.parse().unwrap()
}

pub fn config(settings: &str) -> NetworkConfig {
    fn read(settings: &str) -> NetworkConfig {
        parse(&format!("clusterCIDR: 10.244.0.0/16,fd00:244::/32\n{settings}")).unwrap().network.unwrap()
    }
    // Parsing takes longer than a property's whole case.
    static PLAIN: LazyLock<NetworkConfig> = LazyLock::new(|| read(""));
    if settings.is_empty() { PLAIN.clone() } else { read(settings) }
}

pub fn own_node() -> OwnNode {
    OwnNode { pod_cidrs: vec![net("10.244.1.0/24"), net("fd00:244:0:1::/64")], ..OwnNode::default() }
}

pub fn link(index: u32, name: &str, kind: &str) -> Link {
    Link { index, name: name.into(), kind: kind.into(), enabled: true, carrier: true, mtu: 1500, ..Link::default() }
}

pub fn address(link: u32, net: IpNet) -> Address {
    Address { link, net, has_prefix_route: true, ..Address::default() }
}

pub fn subnet_route(address: IpNet) -> Route {
    Route { destination: address.trunc(), protocol: 2, link: Some(ETH0), ..Route::default() }
}

#[derive(Debug)]
pub struct World {
    pub desired: Desired,
    pub kernel: Mirror,
}

impl World {
    pub fn new(settings: &str, peers: Vec<Peer>) -> World {
        World::at("192.0.2.11/24", settings, peers)
    }

    pub fn at(ipv4: &str, settings: &str, peers: Vec<Peer>) -> World {
        let held = [net(ipv4), net("2001:db8::11/64")];
        let local = LocalNode::decide("n1", own_node(), &held.map(|held| held.addr()));
        let mut links = vec![link(ETH0, "eth0", ""), link(FLANNEL, "flannel.1", "vxlan")];
        let mut addresses = Vec::from(held.map(|held| address(ETH0, held)));
        for (family, index, mtu) in [(Family::V4, TUNNEL4, 1450), (Family::V6, TUNNEL6, 1430)] {
            let own = family.net_in(&local.pod_cidrs).unwrap();
            let vxlan = Vxlan { vni: 107, port: 8473, local: family.address_in(&local.addresses), ..Vxlan::default() };
            let plain = link(index, Device::Vxlan(family).name(), "vxlan");
            links.push(Link { mtu, mac: Some(tunnel_mac(own)), vxlan: Some(vxlan), ..plain });
            addresses.push(address(index, own.network().into()));
        }
        let mut desired = Desired { synced: Synced::Everything, ..Desired::new(config(settings), local, Vec::new()) };
        desired.replace_peers(peers.into_iter().map(Rc::new));
        let links = links.into_iter().map(|link| (link.index, link)).collect();
        let kernel = Mirror::new(desired.scope(), links, addresses, held.map(subnet_route).into());
        World { desired, kernel }
    }

    pub fn view(&self) -> View<'_> {
        View::new(&self.desired, &self.kernel)
    }

    pub fn note_write(&mut self, write: Write) {
        self.kernel.note_write(self.desired.scope(), write);
    }

    /// What a full pass would write.
    pub fn writes(&self) -> Vec<Write> {
        EVERYWHERE.into_iter().flat_map(|region| plan(&self.view(), region).steps).map(|step| step.write).collect()
    }

    pub fn converge_region(&mut self, region: IpNet) {
        for step in plan(&self.view(), region).steps {
            self.note_write(step.write);
        }
    }

    pub fn converge(&mut self) {
        for region in EVERYWHERE {
            self.converge_region(region);
        }
    }

    pub fn verdict(&self, node: &str) -> RouteVerdict {
        let mut verdicts = EVERYWHERE.into_iter().flat_map(|region| plan(&self.view(), region).verdicts);
        verdicts.find(|verdict| &*verdict.node == node).unwrap()
    }

    pub fn routes(&self, keep: fn(&Route) -> bool) -> Vec<Route> {
        self.kernel.routes.values().copied().filter(keep).collect()
    }
}
