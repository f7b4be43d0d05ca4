//! The addresses that work on this host now, whatever the settings say of them.

use std::net::IpAddr;

use super::eligibility::unusable;
use super::host::Host;
use crate::netlink::{self, Netlink};

pub async fn usable_addresses() -> Result<Vec<IpAddr>, netlink::Error> {
    let mut netlink = Netlink::open()?;
    let links = netlink.links().await?;
    let addresses = netlink.addresses(&links, |link| link.kind.is_empty()).await?;
    Ok(usable_on(&Host { links, addresses, ..Host::default() }))
}

pub fn usable_on(host: &Host) -> Vec<IpAddr> {
    host.addresses.iter().filter(|address| unusable(host, address).is_none()).map(|address| address.ip()).collect()
}
