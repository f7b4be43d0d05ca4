//! Address families, and addresses as Kubernetes spells them.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Family {
    V4,
    V6,
}

impl Family {
    pub const BOTH: [Family; 2] = [Family::V4, Family::V6];

    pub fn of(address: IpAddr) -> Family {
        if address.is_ipv4() { Family::V4 } else { Family::V6 }
    }

    pub fn name(self) -> &'static str {
        match self {
            Family::V4 => "IPv4",
            Family::V6 => "IPv6",
        }
    }

    pub fn of_net(net: IpNet) -> Family {
        Family::of(net.addr())
    }

    pub fn address_in(self, addresses: &[IpAddr]) -> Option<IpAddr> {
        addresses.iter().copied().find(|address| Family::of(*address) == self)
    }

    pub fn net_in(self, nets: &[IpNet]) -> Option<IpNet> {
        self.nets_in(nets).next()
    }

    pub fn nets_in(self, nets: &[IpNet]) -> impl Iterator<Item = IpNet> + Clone {
        nets.iter().copied().filter(move |net| Family::of_net(*net) == self)
    }

    /// Each once, in the order in which they first appear.
    pub fn all_in(nets: &[IpNet]) -> Vec<Family> {
        let mut families: Vec<Family> = Family::BOTH.into_iter().filter(|it| it.net_in(nets).is_some()).collect();
        families.sort_by_key(|family| nets.first().is_some_and(|first| Family::of_net(*first) != *family));
        families
    }
}

impl fmt::Display for Family {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(self.name())
    }
}

/// Reads an address as the API server does: leading zeros are decimal, and IPv4-mapped is IPv4.
pub fn parse_address(text: &str) -> Option<IpAddr> {
    if let Ok(address) = text.parse::<IpAddr>() {
        return Some(address.to_canonical());
    }
    let octets: Vec<u8> = text.split('.').map(decimal).collect::<Option<_>>()?;
    Some(Ipv4Addr::from(<[u8; 4]>::try_from(octets).ok()?).into())
}

/// Reads a CIDR as the API server does, and clears its host bits.
pub fn parse_net(text: &str) -> Option<IpNet> {
    let (address_text, length) = text.split_once('/')?;
    let address = parse_address(address_text)?;
    let mapped_bits = if address.is_ipv4() && address_text.contains(':') { 96 } else { 0 };
    Some(IpNet::new(address, decimal(length)?.checked_sub(mapped_bits)?).ok()?.trunc())
}

fn decimal(text: &str) -> Option<u8> {
    if text.starts_with('+') { None } else { text.parse().ok() }
}

/// The range's second address, with its prefix length, which is its pods' gateway.
pub fn gateway_of(range: IpNet) -> Option<IpNet> {
    let address = from_bits(range, bits(range.network()) | 1);
    IpNet::new(address, range.prefix_len()).ok().filter(|_| range.contains(&address))
}

pub fn bits(address: IpAddr) -> u128 {
    match address {
        IpAddr::V4(v4) => v4.to_bits().into(),
        IpAddr::V6(v6) => v6.to_bits(),
    }
}

/// The inverse of [`bits`], in the family of `range`.
pub fn from_bits(range: IpNet, bits: u128) -> IpAddr {
    match range {
        IpNet::V4(_) => Ipv4Addr::from_bits(bits as u32).into(),
        IpNet::V6(_) => Ipv6Addr::from_bits(bits).into(),
    }
}

/// Cuts the bits into pieces of 40, and combines those by exclusive or. A tunnel's MAC is made so from its pod CIDR.
pub fn fold(bits: u128) -> u64 {
    ((bits ^ (bits >> 40) ^ (bits >> 80) ^ (bits >> 120)) & ((1 << 40) - 1)) as u64
}

pub fn overlap(a: IpNet, b: IpNet) -> bool {
    a.contains(&b) || b.contains(&a)
}

/// The first of `ranges` that holds all of `part`.
pub fn range_around(ranges: &[IpNet], part: IpNet) -> Option<IpNet> {
    ranges.iter().copied().find(|range| range.contains(&part))
}

/// Two of the ranges that overlap, if any do.
pub fn first_overlap(ranges: &[IpNet]) -> Option<(IpNet, IpNet)> {
    let mut pairs = ranges.iter().enumerate().flat_map(|(index, a)| ranges[index + 1..].iter().map(move |b| (*a, *b)));
    pairs.find(|(a, b)| overlap(*a, *b))
}

/// The kind of address that this is, if no Node can be reached at that kind.
pub fn unfit_for_node(address: IpAddr) -> Option<&'static str> {
    let is_link_local = match address {
        IpAddr::V4(v4) => v4.is_link_local(),
        IpAddr::V6(v6) => v6.is_unicast_link_local(),
    };
    if address.is_unspecified() {
        Some("unspecified")
    } else if address.is_loopback() {
        Some("loopback")
    } else if address.is_multicast() {
        Some("multicast")
    } else if address == Ipv4Addr::BROADCAST {
        Some("broadcast")
    } else if is_link_local {
        Some("link-local")
    } else {
        None
    }
}

/// The Internet checksum of RFC 1071.
pub fn checksum(message: &[u8]) -> u16 {
    let (words, odd_byte) = message.as_chunks::<2>();
    let mut sum: u32 = words.iter().map(|word| u32::from(u16::from_be_bytes(*word))).sum();
    if let [last] = odd_byte {
        sum += u32::from(*last) << 8;
    }
    while sum > 0xffff {
        sum = (sum & 0xffff) + (sum >> 16);
    }
    !(sum as u16)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_read_as_the_api_server_reads_them() {
        for (text, expected) in [
            ("010.0.0.1", Some("10.0.0.1")),
            ("::ffff:192.0.2.1", Some("192.0.2.1")),
            ("2001:DB8:0:0::A", Some("2001:db8::a")),
            ("10.0.0", None),
            ("10.0.0.256", None),
            ("+10.0.0.1", None),
            ("not an ip", None),
        ] {
            assert_eq!(parse_address(text).map(|a| a.to_string()).as_deref(), expected, "{text}");
        }
    }

    #[test]
    fn ranges_lose_host_bits_and_odd_spellings() {
        for (text, expected) in [
            ("10.244.1.7/024", Some("10.244.1.0/24")),
            ("::ffff:10.244.1.0/120", Some("10.244.1.0/24")),
            ("::ffff:10.244.1.0/24", None),
            ("FD00::1/64", Some("fd00::/64")),
            ("10.0.0.0/33", None),
            ("10.0.0.0", None),
        ] {
            assert_eq!(parse_net(text).map(|n| n.to_string()).as_deref(), expected, "{text}");
        }
    }
}
