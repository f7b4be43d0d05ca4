//! The links and networks around the pod network, for `doctor`. Pure.

use std::collections::BTreeSet;
use std::net::IpAddr;

use ipnet::IpNet;

use crate::base::device::POD_BRIDGE;
use crate::base::ip::Family;
use crate::network::{UnfitPodCidr, View};
use crate::peers::Offer;
use crate::routing::transport;
use crate::routing::transport::vxlan::NarrowUplink;
use crate::{routing, wireguard};

/// One family's uplink.
#[derive(Clone, Debug)]
pub struct Exit {
    pub address: IpAddr,
    pub link: String,
    pub vrf: Option<String>,
    pub mtu: u32,
    /// The largest pod MTU that fits through it.
    pub room: u32,
}

#[derive(Clone, Debug, Default)]
pub struct Surroundings {
    pub exits: Vec<Exit>,
    pub unfit_pod_cidr: Option<UnfitPodCidr>,
    pub pod_mtu: Option<u32>,
    /// The MTU that pods with IPv6 have even where it does not fit.
    pub ipv6_floor: Option<u32>,
    pub narrow_uplink: Option<NarrowUplink>,
    /// Absent while no pod is attached, as an empty bridge takes the MTU of its first port.
    pub bridge_mtu: Option<u32>,
    /// Connected networks that overlap the cluster range and are not the pod network's own, with their links.
    pub overlapping: Vec<(IpNet, String)>,
    pub advertised_links: BTreeSet<String>,
    pub wireguard: WireguardDevice,
}

#[derive(Clone, Debug, Default)]
pub enum WireguardDevice {
    #[default]
    Down,
    /// Reading it needs root.
    Unread,
    Listening(Offer),
}

impl Surroundings {
    pub fn new(view: &View<'_>) -> Surroundings {
        Surroundings {
            exits: Family::BOTH.into_iter().filter_map(|family| exit(view, family)).collect(),
            unfit_pod_cidr: routing::unfit_pod_cidr(view),
            pod_mtu: transport::pod_mtu(view),
            ipv6_floor: transport::ipv6_floor(view),
            narrow_uplink: NarrowUplink::find(view),
            bridge_mtu: bridge_mtu(view),
            overlapping: overlapping(view),
            advertised_links: routing::advertised_links(view),
            wireguard: wireguard_device(view),
        }
    }
}

fn exit(view: &View<'_>, family: Family) -> Option<Exit> {
    let uplink = view.uplink(family)?;
    let room = transport::room(view, family)?;
    Some(Exit {
        address: uplink.address,
        link: uplink.link.name.clone(),
        vrf: uplink.vrf.map(|vrf| vrf.name.clone()),
        mtu: uplink.mtu,
        room,
    })
}

fn wireguard_device(view: &View<'_>) -> WireguardDevice {
    match (wireguard::ready(view), wireguard::offer(view)) {
        (None, _) => WireguardDevice::Down,
        (Some(_), None) => WireguardDevice::Unread,
        (Some(_), Some(offer)) => WireguardDevice::Listening(offer),
    }
}

fn bridge_mtu(view: &View<'_>) -> Option<u32> {
    let links = &view.kernel.links;
    let bridge = links.values().find(|link| link.name == POD_BRIDGE)?;
    let has_port = links.values().any(|link| link.controller == Some(bridge.index));
    if has_port { Some(bridge.mtu) } else { None }
}

fn overlapping(view: &View<'_>) -> Vec<(IpNet, String)> {
    let mut found = Vec::new();
    for range in &view.config.cluster_cidrs {
        for (net, link) in view.kernel.subnets_overlapping(*range) {
            let link = view.kernel.link_name(link);
            let is_for_own_pods = link == POD_BRIDGE || view.local.pod_cidrs.iter().any(|own| own.contains(&net));
            if !is_for_own_pods {
                found.push((net, link));
            }
        }
    }
    found
}
