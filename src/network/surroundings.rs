//! The links and networks around the pod network, as the service would see them. Needs no API server.

use std::collections::BTreeSet;
use std::net::IpAddr;

use ipnet::IpNet;

use super::cni;
use super::kernel::{Kernel, Scope};
use super::report::{Availability, Reporter};
use super::roster::Roster;
use super::view::View;
use crate::base::ip::Family;
use crate::config::NetworkConfig;
use crate::netlink::{self, Netlink};

/// One family's uplink.
#[derive(Clone, Debug)]
pub struct Exit {
    pub address: IpAddr,
    pub link: String,
    pub mtu: u32,
    /// The largest pod MTU that fits through it.
    pub room: u32,
}

#[derive(Clone, Debug, Default)]
pub struct Surroundings {
    pub exits: Vec<Exit>,
    /// Why one of our own pod CIDRs cannot be used.
    pub pod_cidr_fault: Option<String>,
    pub pod_mtu: Option<u32>,
    /// Absent while no pod is attached, as an empty bridge takes the MTU of its first port.
    pub bridge_mtu: Option<u32>,
    /// Connected networks that overlap the cluster range and are not the pod network's own, with their links.
    pub overlapping: Vec<(IpNet, String)>,
    pub advertised_links: BTreeSet<String>,
}

impl Surroundings {
    pub async fn read(
        config: &NetworkConfig,
        pod_cidrs: Vec<IpNet>,
        addresses: Vec<IpAddr>,
        server: &[IpAddr],
    ) -> Result<Surroundings, netlink::Error> {
        let scope = Scope { cluster_cidrs: config.cluster_cidrs.clone(), pod_cidrs, addresses };
        let kernel = &Kernel::read(&mut Netlink::open()?, scope, |_| Ok(())).await?;
        let view = View {
            config,
            roster: &Roster::default(),
            kernel,
            server,
            has_node: true,
            confirmed: true,
            complete: false,
        };
        let unset = View { config: &NetworkConfig { mtu: None, ..config.clone() }, ..view };
        let exit = |family| {
            let (uplink, room) = view.uplink(family).zip(unset.mtu(family))?;
            Some(Exit { address: uplink.address, link: uplink.link.name.clone(), mtu: uplink.mtu, room })
        };
        let bridge = kernel.links.values().find(|link| link.name == cni::BRIDGE);
        let bridge = bridge.filter(|bridge| kernel.links.values().any(|link| link.controller == Some(bridge.index)));
        let overlapping = (config.cluster_cidrs.iter().flat_map(|range| kernel.connected.overlapping(*range)))
            .filter(|(_, route)| route.is_automatic() && !kernel.leads_into_tunnel(route))
            .filter(|(net, _)| !kernel.scope.pod_cidrs.iter().any(|own| own.contains(net)))
            .filter_map(|(net, route)| Some((net, kernel.link_name(route.link?))))
            .filter(|(_, link)| link != cni::BRIDGE);
        let report = Reporter::default().report(&view, None);
        Ok(Surroundings {
            exits: Family::BOTH.into_iter().filter_map(exit).collect(),
            pod_cidr_fault: if let Availability::Fault(fault) = report.availability { Some(fault) } else { None },
            pod_mtu: report.pod_mtu,
            bridge_mtu: bridge.map(|bridge| bridge.mtu),
            overlapping: overlapping.collect(),
            advertised_links: report.advertised_links,
        })
    }
}
