//! The agent's upkeep of what the plugin has made: which hostPorts are wanted, and what pods that are gone have left.
//!
//! A plugin makes a pod's link before its lease, and removes them in the same order. So a lease whose link is missing
//! belongs to a pod that is gone.

use std::collections::BTreeSet;
use std::io;
use std::net::IpAddr;

use ipnet::IpNet;
use nix::net::if_::if_nametoindex;

use super::host_ports::{Forward, HostPort, is_misdirected};
use super::leases::{Lease, Leases, free_addresses, with_leases};
use super::pods::{self, Pod};
use super::stand_in;
use crate::base::device::{POD_BRIDGE, POD_LINK_PREFIX};
use crate::base::ip::Family;
use crate::netlink::{self, Containers, Route, conntrack};

#[derive(Default)]
pub struct Sweep {
    pub forwards: Vec<Forward>,
    /// How many more pods each pod CIDR has room for.
    pub free_addresses: Vec<(Family, u128)>,
    /// The routes of the pods in this Node's pod CIDRs.
    routes: Vec<Route>,
    /// The leases in those ranges that have no link of ours. Those outside may belong to another network namespace,
    /// unless they have hostPorts on file: the plugin leaves such a lease to the service.
    unlinked: Vec<Lease>,
    /// The links that are gone and still have hostPorts on file.
    unlinked_ports: Vec<String>,
}

/// The leases that no pod holds. Returns none while a pod on the bridge shows no address: it may be about to get one, or
/// be a sandbox that hides it.
fn stale(unlinked: &[Lease], pods: &[Pod]) -> Vec<Lease> {
    if pods.iter().any(|pod| pod.is_on_bridge() && pod.addresses.is_empty()) {
        return Vec::new();
    }
    let is_held = |lease: &Lease| pods.iter().any(|pod| pod.addresses.contains(&lease.address));
    unlinked.iter().filter(|lease| !is_held(lease)).cloned().collect()
}

/// The link's index, or `None` if there is no such link.
fn index_of(link: &str) -> io::Result<Option<u32>> {
    match if_nametoindex(link) {
        Err(nix::errno::Errno::ENODEV) => Ok(None),
        index => Ok(Some(index?)),
    }
}

impl Sweep {
    pub async fn observe(pod_cidrs: &[IpNet]) -> Result<Sweep, String> {
        let pod_cidrs = pod_cidrs.to_vec();
        with_leases(move |leases| Sweep::read(&leases, &pod_cidrs)).await
    }

    fn read(leases: &Leases, pod_cidrs: &[IpNet]) -> io::Result<Sweep> {
        let mut sweep = Sweep::default();
        let all = leases.all()?;
        let of_pods = Vec::from_iter(all.iter().filter(|lease| lease.holder != stand_in::holder()).cloned());
        sweep.free_addresses =
            pod_cidrs.iter().map(|it| (Family::of_net(*it), free_addresses(*it, &of_pods))).collect();
        let with_ports = BTreeSet::from_iter(leases.links_with_ports()?);
        for lease in all {
            let link = lease.holder.link();
            let is_in_range = pod_cidrs.iter().any(|cidr| cidr.contains(&lease.address));
            let Some(index) = index_of(&link)? else {
                sweep.unlinked.extend((is_in_range || with_ports.contains(&link)).then_some(lease));
                continue;
            };
            sweep.routes.extend(is_in_range.then(|| Route::to_pod(lease.address, index)));
            if with_ports.contains(&link) {
                let ports: Vec<HostPort> = leases.ports(&link).unwrap_or_else(|error| {
                    tracing::warn!(
                        "the pod at {} gets no hostPort, as its file cannot be read: {error}",
                        lease.address
                    );
                    Vec::new()
                });
                sweep.forwards.extend(ports.into_iter().filter_map(|port| port.to_pod(lease.address)));
            }
        }
        // A port at one address goes before the same port at all.
        sweep.forwards.sort_by_key(|forward| forward.port.host_ip.is_none());
        for link in with_ports {
            sweep.unlinked_ports.extend(index_of(&link)?.is_none().then_some(link));
        }
        Ok(sweep)
    }

    /// Must come after the hostPorts' rules and flows, which may have led to the addresses that this frees.
    pub async fn apply(self, cluster_cidrs: &[IpNet]) -> Result<(), String> {
        let failure = |error: netlink::Error| format!("cannot look after this host's pods: {error}");
        let mut kernel = Containers::open().map_err(failure)?;
        let mut gone: Vec<Lease> = Vec::new();
        if !self.unlinked.is_empty() {
            gone = stale(&self.unlinked, &pods::scan(&mut kernel, cluster_cidrs).await.map_err(failure)?);
        }
        if !(gone.is_empty() && self.unlinked_ports.is_empty()) {
            let ports = self.unlinked_ports;
            with_leases(move |leases| release(&leases, &gone, &ports)).await?;
        }
        restore_routes(&mut kernel, &self.routes).await.map_err(failure)?;
        delete_empty_bridge(&mut kernel, cluster_cidrs).await.map_err(failure)
    }

    /// Deletes the conntrack entries that would keep a client from a hostPort's present pod.
    pub async fn redirect_flows(&self) -> Result<usize, netlink::Error> {
        let had_ports = |lease: &&Lease| self.unlinked_ports.contains(&lease.holder.link());
        let gone: Vec<IpAddr> = self.unlinked.iter().filter(had_ports).map(|lease| lease.address).collect();
        if gone.is_empty() && self.forwards.is_empty() {
            return Ok(0);
        }
        let mut kernel = netlink::Netlink::open()?;
        let links = kernel.links().await?;
        let held = kernel.addresses(&links, |link| !link.name.starts_with(POD_LINK_PREFIX)).await?;
        let own: Vec<IpAddr> = held.iter().map(netlink::Address::ip).collect();
        conntrack::forget_flows(|flow| is_misdirected(flow, &self.forwards, &gone, &own)).await
    }
}

/// Looks again under the lock, as a plugin may have freed an address and given it to another pod.
fn release(leases: &Leases, gone: &[Lease], ports: &[String]) -> io::Result<()> {
    let leases = leases.lock()?;
    for lease in leases.all()?.iter().filter(|lease| gone.contains(lease)) {
        if index_of(&lease.holder.link())?.is_none() {
            leases.release(lease.address)?;
            tracing::info!("released {}: its pod is gone", lease.address);
        }
    }
    for link in ports {
        if index_of(link)?.is_none() {
            leases.set_ports(link, &[])?;
        }
    }
    Ok(())
}

/// A pod whose packets another program's route takes is left to be reported as a fault.
async fn restore_routes(kernel: &mut Containers, routes: &[Route]) -> Result<(), netlink::Error> {
    for route in routes {
        // It fails for a link that is down, as while its pod is being attached.
        if kernel.link_towards(route.destination.addr()).await?.is_none() && kernel.add_route(*route).await.is_ok() {
            tracing::debug!("added the route to the pod at {}", route.destination.addr());
        }
    }
    Ok(())
}

/// A bridge of that name with no address in the cluster range is another program's.
async fn delete_empty_bridge(kernel: &mut Containers, cluster_cidrs: &[IpNet]) -> Result<(), netlink::Error> {
    let Some(bridge) = kernel.link_named(POD_BRIDGE).await?.filter(|link| link.kind == "bridge") else { return Ok(()) };
    let is_in_cluster = |address: &IpAddr| cluster_cidrs.iter().any(|range| range.contains(address));
    if kernel.addresses(bridge.index).await?.iter().any(is_in_cluster) && !kernel.has_ports(bridge.index).await? {
        kernel.delete_link(bridge.index).await?;
        tracing::info!("deleted the bridge {POD_BRIDGE}: its last pod is gone");
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cni::leases::Attachment;

    #[test]
    fn a_lease_is_stale_only_when_no_pod_can_hold_it() {
        let addresses = |text: &str| -> Vec<IpAddr> { text.split_whitespace().map(|it| it.parse().unwrap()).collect() };
        let pod = |link: &str, own: &str| Pod { link: link.to_owned(), addresses: addresses(own), ..Pod::default() };
        let holder = Attachment { container_id: "a".into(), interface: "eth0".into() };
        let leased = addresses("10.244.1.2 10.244.1.3 fd00:244:0:1::2");
        let leases = Vec::from_iter(leased.into_iter().map(|address| Lease { address, holder: holder.clone() }));
        for (pods, expected) in [
            (vec![], "10.244.1.2 10.244.1.3 fd00:244:0:1::2"),
            (vec![pod("veth0", "10.244.1.2 fd00:244:0:1::2"), pod("kna0", "")], "10.244.1.3"),
            (vec![pod("cni0", "10.244.1.2")], "10.244.1.3 fd00:244:0:1::2"),
            (vec![pod("cni0", "10.244.1.2"), pod("cni0", "")], ""),
        ] {
            let found = Vec::from_iter(stale(&leases, &pods).into_iter().map(|lease| lease.address));
            assert_eq!(found, addresses(expected), "{pods:?}");
        }
    }
}
