//! The entries that lead through the VXLAN device. Pure.
//!
//! A route names a gateway, a neighbour entry gives that gateway's MAC, and an FDB entry gives the host behind the
//! MAC. Both keys follow from the pod CIDR alone.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv6Addr};

use ipnet::IpNet;

use super::device::{self, Tunnel};
use crate::base::device::Device;
use crate::base::ip::Family;
use crate::netlink::{FdbEntry, Mac, Neighbour, Write};
use crate::network::{NextHop, View};
use crate::peers::tunnel_mac;

/// Where a peer receives.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Path {
    pub remote: IpAddr,
    pub port: u16,
    pub vni: u32,
}

pub struct Entries<'a> {
    view: View<'a>,
    region: IpNet,
    tunnel: Option<Tunnel>,
    /// Destinations whose entries stay.
    kept: Vec<IpNet>,
}

impl<'a> Entries<'a> {
    pub fn new(view: View<'a>, region: IpNet) -> Entries<'a> {
        Entries { view, region, tunnel: device::ready(&view, Family::of_net(region)), kept: Vec::new() }
    }

    pub fn keep(&mut self, cidr: IpNet) {
        self.kept.push(cidr);
    }

    pub fn next_hop(&mut self, cidr: IpNet, path: Path) -> Option<NextHop> {
        let Tunnel { link, source } = self.tunnel?;
        let View { config, kernel, .. } = self.view;
        self.keep(cidr);
        let mac = tunnel_mac(cidr);
        let mut writes = Vec::new();

        // The kernel leaves out a port or VNI that is the device's own.
        let port = if path.port == config.port { None } else { Some(path.port) };
        let vni = if path.vni == config.vni { None } else { Some(path.vni) };
        let fdb_entry = FdbEntry { link, mac, remote: Some(path.remote), port, vni, permanent: true };
        let must_write = match kernel.fdb.get(&(link, mac)) {
            None => true,
            Some(installed) => *installed != fdb_entry && self.view.may_remove(),
        };
        if must_write {
            writes.push(Write::SetFdbEntry(fdb_entry));
        }

        let neighbour = Neighbour { link, address: gateway(cidr), mac };
        if kernel.neighbours.get(&(link, neighbour.address)) != Some(&neighbour) {
            writes.push(Write::SetNeighbour(neighbour));
        }
        Some(NextHop { link, gateway: Some(neighbour.address), onlink: source.is_ipv4(), source: Some(source), writes })
    }

    /// Deletes the region's entries that no kept destination has.
    pub fn prune(self) -> Vec<Write> {
        let kernel = self.view.kernel;
        let Some(device) = kernel.link_named(Device::Vxlan(Family::of_net(self.region))) else { return Vec::new() };
        let link = device.index;
        let (mut gateways, mut macs) = self.keys_in_region(link);
        for cidr in &self.kept {
            gateways.remove(&gateway(*cidr));
            macs.remove(&tunnel_mac(*cidr));
        }
        let neighbours = gateways.into_iter().filter_map(|address| kernel.neighbours.get(&(link, address)));
        let fdb_entries = macs.into_iter().filter_map(|mac| kernel.fdb.get(&(link, mac)));
        let mut writes: Vec<Write> = neighbours.map(|entry| Write::DeleteNeighbour(*entry)).collect();
        writes.extend(fdb_entries.map(|entry| Write::DeleteFdbEntry(*entry)));
        writes
    }

    /// The keys of the neighbours and FDB entries that this region's plan answers for.
    fn keys_in_region(&self, link: u32) -> (BTreeSet<IpAddr>, BTreeSet<Mac>) {
        let (kernel, peers) = (self.view.kernel, &self.view.peers);
        if self.region.prefix_len() == 0 {
            let gateways = kernel.neighbours.values().filter(|entry| entry.link == link).map(|entry| entry.address);
            let macs = kernel.fdb.values().filter(|entry| entry.link == link).map(|entry| entry.mac);
            return (gateways.collect(), macs.collect());
        }
        // An entry was made for a range that is still routed or claimed, or else for the one that just changed.
        let mut ranges = vec![self.region];
        ranges.extend(kernel.routes.within(self.region).map(|(net, _)| net));
        ranges.extend(peers.claims().within(self.region).map(|(net, _)| net));
        (ranges.iter().copied().map(gateway).collect(), ranges.iter().copied().map(tunnel_mac).collect())
    }
}

/// The host that our route to `cidr` leads to, if it leads through the device.
pub fn installed_remote(view: &View<'_>, cidr: IpNet) -> Option<IpAddr> {
    let link = view.kernel.link_named(Device::Vxlan(Family::of_net(cidr)))?.index;
    view.kernel.routes.at(cidr).iter().find(|route| route.is_ours() && route.link == Some(link))?;
    view.kernel.fdb.get(&(link, tunnel_mac(cidr)))?.remote
}

/// The next hop towards a pod CIDR. It is only a key into the neighbour table, and never appears in a packet.
fn gateway(cidr: IpNet) -> IpAddr {
    match cidr {
        IpNet::V4(v4) => v4.network().into(),
        IpNet::V6(_) => {
            // Older kernels refuse an on-link gateway that another route covers, but never a link-local one.
            let [a, b, c, d, e, f] = tunnel_mac(cidr);
            Ipv6Addr::from([0xfe, 0x80, 0, 0, 0, 0, 0, 0, 0, 0, a, b, c, d, e, f]).into()
        }
    }
}
