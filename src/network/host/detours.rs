//! Policy routing that takes pods' packets another way than the host's own, which probes therefore cannot meet.

use std::net::IpAddr;

use ipnet::IpNet;

use super::pods::Pod;
use crate::base::ip::Family;
use crate::netlink::{Containers, Error, Route};
use crate::network::peers::probe_address;
use crate::network::report::Report;

/// Asks the kernel about one pod here and one peer behind each link, and returns the first peer's range that differs.
pub async fn first(
    kernel: &mut Containers,
    report: &Report,
    bridge: u32,
    pods: &[Pod],
) -> Result<Option<IpNet>, Error> {
    for pod_cidr in report.pod_cidrs.iter().copied() {
        let mut addresses = pods.iter().filter(|pod| pod.is_on_bridge).flat_map(|pod| &pod.addresses);
        let Some(pod) = addresses.find(|address| pod_cidr.contains(*address)) else { continue };
        let Some(underlay) = report.underlay(Family::of_net(pod_cidr)) else { continue };
        for range in underlay.peer_links.values().filter_map(|ranges| ranges.first()) {
            let Some(peer) = range.hosts().nth(2) else { continue };
            if differs(kernel, Ends { host: probe_address(pod_cidr), pod: *pod, bridge, peer }).await? {
                return Ok(Some(*range));
            }
        }
    }
    Ok(None)
}

struct Ends {
    /// Where probes start.
    host: Option<IpAddr>,
    pod: IpAddr,
    bridge: u32,
    /// An address that a peer's pod may have.
    peer: IpAddr,
}

async fn differs(kernel: &mut Containers, Ends { host, pod, bridge, peer }: Ends) -> Result<bool, Error> {
    let next_hop = |route: Option<Route>| route.and_then(|route| Some((route.link?, route.gateway)));
    let probes_way = next_hop(kernel.route(host, peer, None).await?);
    // Where probes find no way either, they say so themselves.
    let Some((peer_link, _)) = probes_way else { return Ok(false) };
    let outbound = next_hop(kernel.route(Some(pod), peer, Some(bridge)).await?);
    let inbound = next_hop(kernel.route(Some(peer), pod, Some(peer_link)).await?);
    Ok(outbound != probes_way || inbound != Some((bridge, None)))
}
