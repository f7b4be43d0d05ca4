//! The VXLAN device of one family. Pure.

use std::net::IpAddr;

use nix::errno::Errno;

use crate::base::device::Device;
use crate::base::ip::Family;
use crate::config::{Encrypt, NetworkConfig, Routing};
use crate::netlink::{self, Link, Mac, Vxlan, Write};
use crate::network::{self, NameTaken, View, inner_mtu, is_disruptive};
use crate::peers::tunnel_mac;

/// A device that routes can lead through.
#[derive(Clone, Copy, Debug)]
pub struct Tunnel {
    pub link: u32,
    pub source: IpAddr,
}

/// The device as it should be.
struct Spec {
    /// These can be set only when it is made.
    vxlan: Vxlan,
    mac: Mac,
    mtu: u32,
    address: IpAddr,
}

pub fn is_allowed(config: &NetworkConfig) -> bool {
    matches!(config.routing, Routing::Auto | Routing::Vxlan) && config.encrypt != Encrypt::Require
}

/// During a migration the tunnel must listen before any peer moves its route onto it.
pub fn is_always_needed(config: &NetworkConfig) -> bool {
    config.routing == Routing::Vxlan || config.adopt_routes
}

/// The outer IP, UDP and VXLAN headers, and the inner Ethernet one.
pub fn overhead(family: Family) -> u32 {
    match family {
        Family::V4 => 50,
        Family::V6 => 70,
    }
}

pub fn device_writes(view: &View<'_>, family: Family, needed: bool) -> Result<Vec<Write>, NameTaken> {
    let existing = view.kernel.link_named(Device::Vxlan(family));
    if !is_wanted(view, family) {
        return Ok(match existing {
            Some(link) if link.vxlan.is_some() && view.may_remove() => vec![Write::DeleteLink(link.index)],
            _ => Vec::new(),
        });
    }
    let Some(spec) = spec(view, family) else { return Ok(Vec::new()) };
    let writes = difference(view, Device::Vxlan(family), &spec, needed)?;
    // A stored pod CIDR may be older than the device, so it may add to the device but remove nothing from it.
    if !view.synced.has_own_node() && writes.iter().any(is_disruptive) {
        return Ok(Vec::new());
    }
    Ok(writes)
}

pub fn ready(view: &View<'_>, family: Family) -> Option<Tunnel> {
    if !is_wanted(view, family) {
        return None;
    }
    let link = view.kernel.link_named(Device::Vxlan(family))?;
    let spec = spec(view, family)?;
    if link.vxlan != Some(spec.vxlan) || !adjustments(view, link, &spec).is_empty() {
        return None;
    }
    Some(Tunnel { link: link.index, source: spec.address })
}

/// Whether the tunnel is up in every family in which it can be.
pub fn is_listening(view: &View<'_>) -> bool {
    let families: Vec<Family> = view.pod_cidrs().into_iter().map(Family::of_net).collect();
    let is_settled = |family: &Family| view.uplink(*family).is_none() || ready(view, *family).is_some();
    !families.is_empty() && families.iter().all(is_settled)
}

pub fn remedy(error: &netlink::Error) -> Option<&'static str> {
    if error.is(Errno::EOPNOTSUPP) {
        Some(
            "install the kernel's vxlan module (linux-modules-extra or kernel-modules) and run `modprobe vxlan`, \
             or use --routing direct",
        )
    } else if error.is(Errno::EADDRINUSE) || error.is(Errno::EEXIST) {
        Some("choose another --vxlan-port or --vxlan-vni")
    } else {
        None
    }
}

fn is_wanted(view: &View<'_>, family: Family) -> bool {
    is_allowed(view.config) && view.routes_family(family)
}

/// `None` until this Node has a pod CIDR and an address in the family.
fn spec(view: &View<'_>, family: Family) -> Option<Spec> {
    let cidr = view.pod_cidr(family)?;
    let uplink = view.uplink(family)?;
    Some(Spec {
        vxlan: Vxlan {
            vni: view.config.vni,
            port: view.config.port,
            local: Some(uplink.address),
            // The tunnel then sends and listens in the VRF, while the pods' side of it stays in the main table.
            parent: uplink.vrf.map(|vrf| vrf.index),
            ..Vxlan::default()
        },
        mac: tunnel_mac(cidr),
        mtu: view.config.mtu.unwrap_or(inner_mtu(uplink.mtu, overhead(family), family)),
        // IPAM never hands out a range's first address, and peers route it back through the tunnel.
        address: cidr.network(),
    })
}

fn difference(view: &View<'_>, device: Device, spec: &Spec, needed: bool) -> Result<Vec<Write>, NameTaken> {
    let create = Write::CreateVxlan { name: device.name(), vxlan: spec.vxlan, mac: spec.mac, mtu: spec.mtu };
    let Some(link) = view.kernel.link_named(device) else {
        if !needed {
            return Ok(Vec::new());
        }
        // Ours under another name would still hold the VNI.
        let renamed = view.kernel.links.values().filter(|link| link.vxlan.is_some() && link.mac == Some(spec.mac));
        let mut writes: Vec<Write> = renamed.map(|link| Write::DeleteLink(link.index)).collect();
        writes.push(create);
        return Ok(writes);
    };
    match link.vxlan {
        None if needed => Err(NameTaken(device)),
        None => Ok(Vec::new()),
        Some(vxlan) if vxlan != spec.vxlan => Ok(vec![Write::DeleteLink(link.index), create]),
        Some(_) if needed || link.enabled => Ok(adjustments(view, link, spec)),
        // One that could not be brought up is no fault while no peer needs it.
        Some(_) => Ok(Vec::new()),
    }
}

fn adjustments(view: &View<'_>, link: &Link, spec: &Spec) -> Vec<Write> {
    network::adjustments(view, link, Some(spec.mac), Some(spec.mtu), &[spec.address.into()])
}
