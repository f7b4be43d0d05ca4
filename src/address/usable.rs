//! The addresses that work on this host now, whatever the settings say of them.

use std::net::IpAddr;

use super::eligibility::unusable;
use super::host::Host;
use crate::netlink;

pub async fn usable_addresses() -> Result<Vec<IpAddr>, netlink::Error> {
    Ok(usable_on(&Host::read_addresses().await?))
}

pub fn usable_on(host: &Host) -> Vec<IpAddr> {
    host.addresses.iter().filter(|address| unusable(host, address).is_none()).map(|address| address.ip()).collect()
}
