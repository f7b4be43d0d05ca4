//! The link and the leases of the stand-in pod. It is attached as any pod is, but both ends of its veth are in the
//! host's network namespace.

use std::io;
use std::net::IpAddr;
use std::path::Path;

use ipnet::IpNet;
use nix::errno::Errno;

use super::leases::{Attachment, Leases, from_the_top, with_leases};
use super::pods;
use crate::base::ip;
use crate::netlink::{self, Containers, Mac, Route, VethEnd};

pub const FAR_END: &str = "kna-stand-in";
/// That of the host's end.
pub const GATEWAY_MAC: Mac = [0x6a, 0x6b, 0x6e, 0x61, 0, 1];
/// No link has it, so the host's own stack ignores what reaches the far end.
pub const POD_MAC: Mac = [0x6a, 0x6b, 0x6e, 0x61, 0, 2];
const FAR_END_MAC: Mac = [0x6a, 0x6b, 0x6e, 0x61, 0, 3];
/// It takes an address only while this many are free, so that it does not come and go with each pod of a full Node.
const FREE_ADDRESSES_NEEDED: usize = 3;

pub struct Attached {
    pub addresses: Vec<IpAddr>,
    /// Whether the link has just been made.
    pub is_new: bool,
}

pub(super) fn holder() -> Attachment {
    Attachment { container_id: "kube-node-agent".to_owned(), interface: "stand-in".to_owned() }
}

/// The name of the host's end.
pub fn link() -> String {
    holder().link()
}

/// The address that it has or can take, and whether it has it. Pods get theirs from the other end of the range.
fn choose(leases: &Leases, range: IpNet, in_use: &[IpAddr]) -> io::Result<Option<(IpAddr, bool)>> {
    let mut free: Vec<IpAddr> = Vec::new();
    for address in from_the_top(range) {
        match leases.holder_of(address)? {
            Some(found) if found == holder() => return Ok(Some((address, true))),
            Some(_) => {}
            None if in_use.contains(&address) => {}
            None => free.push(address),
        }
        if free.len() == FREE_ADDRESSES_NEEDED {
            return Ok(Some((free[0], false)));
        }
    }
    Ok(None)
}

async fn choose_all(pod_cidrs: &[IpNet], in_use: Vec<IpAddr>) -> Result<Vec<(IpAddr, bool)>, String> {
    let ranges = pod_cidrs.to_vec();
    with_leases(move |leases| ranges.iter().filter_map(|it| choose(&leases, *it, &in_use).transpose()).collect()).await
}

/// Attaches it, or puts back what it has lost. `None` if no pod CIDR can spare an address.
pub async fn keep(pod_cidrs: &[IpNet], mtu: u32, src_valid_mark: bool) -> Result<Option<Attached>, String> {
    let failure = |error: netlink::Error| format!("cannot attach the stand-in pod: {error}");
    let mut kernel = Containers::open().map_err(failure)?;
    let mut chosen = choose_all(pod_cidrs, Vec::new()).await?;
    if chosen.iter().any(|(_, is_held)| !is_held) {
        // Another plugin's pods have their leases elsewhere.
        let running = pods::scan(&mut kernel, pod_cidrs).await.map_err(failure)?;
        chosen = choose_all(pod_cidrs, running.into_iter().flat_map(|pod| pod.addresses).collect()).await?;
    }
    if chosen.is_empty() {
        return remove().await.map(|_| None);
    }
    let addresses = Vec::from_iter(chosen.iter().map(|(address, _)| *address));
    let found = kernel.link_named(&link()).await.map_err(failure)?;
    let is_new = chosen.iter().any(|(_, is_held)| !is_held) || found.is_none_or(|link| link.mtu != mtu);
    if is_new {
        remove().await?;
        // The link comes first, as a lease with no link is freed.
        create_link(&mut kernel, mtu, addresses.iter().any(IpAddr::is_ipv6), src_valid_mark).await.map_err(failure)?;
        let wanted = addresses.clone();
        with_leases(move |leases| leases.lock()?.reserve_exactly(&holder(), &wanted)).await?;
    }
    connect(&mut kernel, pod_cidrs, &addresses).await.map_err(failure)?;
    Ok(Some(Attached { addresses, is_new }))
}

/// Says whether there was one. Leases with no link are left to the sweep, as they may be another network namespace's.
pub async fn remove() -> Result<bool, String> {
    let delete = async {
        let mut kernel = Containers::open()?;
        let Some(link) = kernel.link_named(&link()).await? else { return Ok(false) };
        kernel.delete_link(link.index).await.map(|()| true)
    };
    let was_there = delete.await.map_err(|error: netlink::Error| format!("cannot remove the stand-in pod: {error}"))?;
    if was_there {
        with_leases(|leases| leases.lock()?.release_all(&holder())).await?;
    }
    Ok(was_there)
}

async fn create_link(
    kernel: &mut Containers,
    mtu: u32,
    has_ipv6: bool,
    src_valid_mark: bool,
) -> Result<(), netlink::Error> {
    let near = link();
    let ends = [VethEnd { name: &near, mac: GATEWAY_MAC }, VethEnd { name: FAR_END, mac: FAR_END_MAC }];
    kernel.create_veth(&ends[0], &ends[1], None, mtu).await?;
    let set_up = || {
        if Path::new("/proc/sys/net/ipv6/conf").join(FAR_END).exists() {
            super::link_settings::set("ipv6", FAR_END, "disable_ipv6", "1")?;
        }
        super::link_settings::set_up_near_end(&near, has_ipv6, src_valid_mark)
    };
    set_up().map_err(netlink::Error::from)
}

async fn connect(kernel: &mut Containers, pod_cidrs: &[IpNet], addresses: &[IpAddr]) -> Result<(), netlink::Error> {
    let missing = || netlink::Error::from(io::Error::from(Errno::ENODEV));
    let near = kernel.link_named(&link()).await?.ok_or_else(missing)?;
    let far = kernel.link_named(FAR_END).await?.ok_or_else(missing)?;
    if !near.enabled || !far.enabled {
        kernel.set_up_without_arp(far.index).await?;
        kernel.set_up(near.index).await?;
    }
    let unless_there = |outcome: Result<(), netlink::Error>| match outcome {
        Err(error) if error.is(Errno::EEXIST) => Ok(()),
        outcome => outcome,
    };
    for address in addresses {
        unless_there(kernel.add_route(Route::to_pod(*address, near.index)).await)?;
        if let Some(gateway) = pod_cidrs.iter().find(|cidr| cidr.contains(address)).copied().and_then(ip::gateway_of) {
            unless_there(kernel.add_address(near.index, gateway.addr()).await)?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::testing::Scratch;

    #[test]
    fn it_takes_the_last_address_only_where_pods_can_spare_it() {
        for (range, pods, own, expected) in [
            ("10.0.0.0/24", "", "", Some(("10.0.0.254", false))),
            ("10.0.0.0/24", "10.0.0.254", "", Some(("10.0.0.253", false))),
            ("10.0.0.0/24", "", "10.0.0.253", Some(("10.0.0.253", true))),
            ("fd00::/64", "", "", Some(("fd00::fffe", false))),
            ("fd00::/120", "", "", Some(("fd00::ff", false))),
            ("10.0.0.0/30", "", "", None),
            ("10.0.0.0/29", "10.0.0.2 10.0.0.3", "", Some(("10.0.0.6", false))),
            ("10.0.0.0/29", "10.0.0.2 10.0.0.3 10.0.0.4", "", None),
            ("10.0.0.0/29", "10.0.0.2 10.0.0.3 10.0.0.4 10.0.0.5", "10.0.0.6", Some(("10.0.0.6", true))),
        ] {
            let scratch = Scratch::new();
            let leases = Leases { directory: scratch.path().into() }.lock().unwrap();
            let all = |text: &str| Vec::from_iter(text.split_whitespace().map(|it| it.parse().unwrap()));
            leases.reserve_exactly(&Attachment { container_id: "pod".into(), ..holder() }, &all(pods)).unwrap();
            leases.reserve_exactly(&holder(), &all(own)).unwrap();
            let expected = expected.map(|(address, is_held)| (address.parse().unwrap(), is_held));
            assert_eq!(choose(&leases, range.parse().unwrap(), &[]).unwrap(), expected, "{range} {pods}");
        }
    }
}
