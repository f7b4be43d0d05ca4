//! This host's own addresses, for clouds whose metadata gives a port's MAC but not its address. Pure.

use std::net::IpAddr;

use super::instance::Instance;
use crate::base::ip::Family;
use crate::base::text;

/// An address of this host, with the MAC of its interface. Of one interface's, the best comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LocalAddress {
    pub mac: [u8; 6],
    pub address: IpAddr,
    pub tentative: bool,
}

/// The host's usable addresses. When a link flaps, its IPv6 addresses vanish and come back tentative, while the cloud
/// still assigns them. So a published address is kept until its port has another.
pub fn stabilized(now: &[LocalAddress], before: &[LocalAddress], previous: &Instance) -> Vec<LocalAddress> {
    let is_published = |entry: &LocalAddress| previous.has_internal_ip(entry.address);
    let mut kept: Vec<_> = now.iter().copied().filter(|entry| !entry.tentative || is_published(entry)).collect();
    for old in before.iter().copied().filter(is_published) {
        let is_successor =
            |new: &LocalAddress| new.mac == old.mac && Family::of(new.address) == Family::of(old.address);
        if !kept.iter().any(is_successor) {
            kept.push(old);
        }
    }
    kept
}

/// A port's addresses of one family, a published one first: a floating address may sit on the port too.
pub fn on_port(local: &[LocalAddress], mac: &str, family: Family, previous: &Instance) -> Vec<IpAddr> {
    let on_port = local.iter().filter(|entry| entry.has_mac(mac) && Family::of(entry.address) == family);
    let mut addresses: Vec<IpAddr> = on_port.map(|entry| entry.address).collect();
    addresses.sort_by_key(|address| !previous.has_internal_ip(*address));
    addresses
}

impl LocalAddress {
    fn has_mac(&self, mac: &str) -> bool {
        text::join(self.mac.map(|byte| format!("{byte:02x}")), ":").eq_ignore_ascii_case(mac)
    }

    /// On the interface whose MAC is 02:00:00:00:00:`port`.
    #[cfg(test)]
    pub(super) fn on(port: u8, address: &str) -> LocalAddress {
        LocalAddress { mac: [2, 0, 0, 0, 0, port], address: address.parse().unwrap(), tentative: false }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::node_address::AddressType::InternalIP;

    #[test]
    fn a_published_address_stands_until_its_port_has_another() {
        let (published, other) = (LocalAddress::on(10, "2001:db8::a"), LocalAddress::on(10, "2001:db8::b"));
        let tentative = |entry| LocalAddress { tentative: true, ..entry };
        let mut previous = Instance::default();
        previous.add_address(InternalIP, "2001:db8::a");
        for (now, before, expected) in [
            (vec![other, tentative(published)], vec![], "2001:db8::a 2001:db8::b"),
            (vec![tentative(other)], vec![], ""),
            (vec![], vec![published, other], "2001:db8::a"),
            (vec![tentative(other)], vec![published], "2001:db8::a"),
            (vec![LocalAddress::on(10, "192.0.2.10"), LocalAddress::on(11, "fd00::1")], vec![published], "2001:db8::a"),
            (vec![other], vec![published], "2001:db8::b"),
        ] {
            let found = on_port(&stabilized(&now, &before, &previous), "02:00:00:00:00:0A", Family::V6, &previous);
            assert_eq!(text::join(found, " "), expected, "{now:?} after {before:?}");
        }
    }
}
