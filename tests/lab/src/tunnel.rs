//! Forged packets for the VXLAN tunnel.

use std::net::{IpAddr, Ipv4Addr};

/// What a peer's tunnel device would send for a datagram to a pod of the Node whose pod CIDR begins at `block`. Either
/// family's tunnel takes IPv4.
pub fn tunnelled_datagram(block: IpAddr, from: Ipv4Addr, to: Ipv4Addr, port: u16, text: &str) -> Vec<u8> {
    let length = |header: u16| (header + text.len() as u16).to_be_bytes();
    let mut ip = [&[0x45, 0][..], &length(28), &[0, 0, 0, 0, 64, 17, 0, 0], &from.octets(), &to.octets()].concat();
    let sum: u32 = ip.chunks(2).map(|word| u32::from(u16::from_be_bytes([word[0], word[1]]))).sum();
    ip[10..12].copy_from_slice(&(!((sum & 0xffff) + (sum >> 16)) as u16).to_be_bytes());
    let udp = [port.to_be_bytes(), port.to_be_bytes(), length(8), [0, 0]].concat();
    [&[8, 0, 0, 0, 0, 0, 107, 0][..], &tunnel_mac(block), &[2, 0, 0, 0, 0, 9, 8, 0], &ip, &udp, text.as_bytes()]
        .concat()
}

fn tunnel_mac(block: IpAddr) -> [u8; 6] {
    let bits = match block {
        IpAddr::V4(address) => address.to_bits().into(),
        IpAddr::V6(address) => address.to_bits(),
    };
    let [.., a, b, c, d, e] = (bits ^ (bits >> 40) ^ (bits >> 80) ^ (bits >> 120)).to_be_bytes();
    [0x6a, a, b, c, d, e]
}
