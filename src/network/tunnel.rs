//! The VXLAN devices, one per family, and the entries that lead through them. Pure.

use std::net::{IpAddr, Ipv6Addr};

use ipnet::IpNet;
use nix::errno::Errno;

use super::view::View;
use crate::base::ip::{self, Family};
use crate::config::{NetworkConfig, Routing};
use crate::netlink::{self, Mac, Vxlan, Write, tunnel_name};

/// The MAC of the device that owns a pod CIDR. Folding keeps apart any ranges that differ within 40 adjacent bits.
pub fn mac(cidr: IpNet) -> Mac {
    let bits = match cidr.network() {
        IpAddr::V4(v4) => v4.to_bits().into(),
        IpAddr::V6(v6) => v6.to_bits(),
    };
    let [.., a, b, c, d, e] = (bits ^ bits >> 40 ^ bits >> 80 ^ bits >> 120).to_be_bytes();
    [0x6a, a, b, c, d, e]
}

/// The next hop towards a pod CIDR. It is only a key into the neighbour table, and never appears in a packet.
pub fn gateway(cidr: IpNet) -> IpAddr {
    let [a, b, c, d, e, f] = mac(cidr);
    match cidr {
        IpNet::V4(v4) => v4.network().into(),
        // Older kernels refuse an on-link gateway that another route covers, but never a link-local one.
        IpNet::V6(_) => Ipv6Addr::from([0xfe, 0x80, 0, 0, 0, 0, 0, 0, 0, 0, a, b, c, d, e, f]).into(),
    }
}

/// During a migration the tunnel must listen before any peer moves its route onto it.
pub fn is_always_needed(config: &NetworkConfig) -> bool {
    config.routing == Routing::Vxlan || config.adopt_routes
}

/// The writes that bring one family's device a step closer. A new dump must follow them.
pub fn plan(view: &View<'_>, family: Family, needed: bool) -> Result<Vec<Write>, String> {
    let writes = difference(view, family, needed)?;
    // A stored pod CIDR may be older than the device, so it may complete one but not undo it.
    let undoes = |write: &Write| {
        matches!(write, Write::DeleteLink(_) | Write::DeleteAddress { .. } | Write::ConfigureLink { mac: Some(_), .. })
    };
    Ok(if !view.confirmed && view.has_node && writes.iter().any(undoes) { Vec::new() } else { writes })
}

fn difference(view: &View<'_>, family: Family, needed: bool) -> Result<Vec<Write>, String> {
    let (name, existing) = (tunnel_name(family), view.kernel.tunnel(family));
    if !view.may_tunnel() || view.cluster_cidr(family).is_none() {
        let unwanted = existing.filter(|link| view.complete && link.vxlan.is_some());
        return Ok(Vec::from_iter(unwanted.map(|link| Write::DeleteLink(link.index))));
    }
    let (Some(cidr), Some(uplink), Some(mtu)) = (view.pod_cidr(family), view.uplink(family), view.mtu(family)) else {
        return Ok(Vec::new());
    };
    let mac = mac(cidr);
    let vxlan = Vxlan { vni: view.config.vni, port: view.config.port, local: Some(uplink.address), ..Vxlan::default() };
    let create = Write::CreateTunnel { name, vxlan, mac, mtu };
    let link = match existing {
        Some(link) if link.vxlan == Some(vxlan) && (needed || link.enabled) => link,
        Some(link) if link.vxlan == Some(vxlan) => return Ok(Vec::new()),
        Some(link) if link.vxlan.is_some() => return Ok(vec![Write::DeleteLink(link.index), create]),
        _ if !needed => return Ok(Vec::new()),
        Some(_) => return Err(format!("a device named {name} exists and is not the agent's; rename or delete it")),
        None => {
            let renamed = view.kernel.links.values().filter(|link| link.vxlan.is_some() && link.mac == Some(mac));
            return Ok(renamed.map(|link| Write::DeleteLink(link.index)).chain([create]).collect());
        }
    };
    let mut writes = Vec::new();
    let (mac, mtu) = (Some(mac).filter(|mac| link.mac != Some(*mac)), Some(mtu).filter(|mtu| link.mtu != *mtu));
    if !link.enabled || mac.is_some() || mtu.is_some() || link.controller.is_some() {
        writes.push(Write::ConfigureLink { link: link.index, mac, mtu });
    }
    // IPAM never hands out a range's first address, and peers route it back through the tunnel.
    let wanted = IpNet::from(cidr.network());
    let held =
        view.kernel.addresses.iter().filter(|held| held.link == link.index && ip::unfit_for_node(held.ip()).is_none());
    let held: Vec<IpNet> = held.map(|held| held.net).collect();
    writes.extend(
        held.iter().filter(|net| **net != wanted).map(|net| Write::DeleteAddress { link: link.index, net: *net }),
    );
    writes.extend((!held.contains(&wanted)).then_some(Write::AddAddress { link: link.index, net: wanted }));
    Ok(writes)
}

/// A device that routes can lead through.
#[derive(Clone, Copy, Debug)]
pub struct Tunnel {
    pub link: u32,
    pub source: IpAddr,
}

pub fn ready(view: &View<'_>, family: Family) -> Option<Tunnel> {
    let link = view.kernel.tunnel(family).filter(|link| link.vxlan.is_some())?.index;
    let source = view.uplink(family).and(view.pod_cidr(family))?.network();
    difference(view, family, true).is_ok_and(|writes| writes.is_empty()).then_some(Tunnel { link, source })
}

/// One of the writes that [`plan`] makes, in the past tense.
pub fn describe(write: &Write) -> String {
    match write {
        Write::CreateTunnel { vxlan, mtu, .. } => {
            format!("created with VNI {}, UDP port {} and MTU {mtu}", vxlan.vni, vxlan.port)
        }
        Write::ConfigureLink { mtu: Some(mtu), .. } => format!("set the MTU to {mtu}"),
        Write::ConfigureLink { .. } => "set up".to_owned(),
        Write::AddAddress { net, .. } => format!("added address {net}"),
        Write::DeleteAddress { net, .. } => format!("removed address {net}"),
        _ => "deleted, as it no longer matches the settings or the Node's address".to_owned(),
    }
}

pub fn remedy(error: &netlink::Error) -> &'static str {
    match () {
        () if error.is(Errno::EOPNOTSUPP) => {
            "; install the kernel's vxlan module (linux-modules-extra or kernel-modules) and run `modprobe vxlan`, \
             or use --routing direct"
        }
        () if error.is(Errno::EADDRINUSE) || error.is(Errno::EEXIST) => "; choose another --vxlan-port or --vxlan-vni",
        () => "",
    }
}
