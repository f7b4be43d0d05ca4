//! ICMP's "port unreachable" as bytes. Pure.

use std::net::{IpAddr, SocketAddr};

use crate::base::ip::Family;

const ICMP_HEADER: usize = 8;
const IPV6_HEADER: usize = 40;
const UDP: u8 = 17;

/// Where the refused datagram was going, if what a raw socket received is a refusal of one.
pub fn parse(family: Family, received: &[u8]) -> Option<SocketAddr> {
    match family {
        Family::V4 => {
            let message = ipv4_payload(received)?;
            let quoted = message.get(ICMP_HEADER..)?;
            if !message.starts_with(&[3, 3]) || *quoted.get(9)? != UDP {
                return None;
            }
            let address: [u8; 4] = *quoted.get(16..)?.first_chunk()?;
            destination(address.into(), ipv4_payload(quoted)?)
        }
        Family::V6 => {
            let quoted = received.get(ICMP_HEADER..)?;
            if !received.starts_with(&[1, 4]) || *quoted.get(6)? != UDP {
                return None;
            }
            let address: [u8; 16] = *quoted.get(24..)?.first_chunk()?;
            destination(address.into(), quoted.get(IPV6_HEADER..)?)
        }
    }
}

pub fn ipv4_payload(packet: &[u8]) -> Option<&[u8]> {
    packet.get(usize::from(packet.first()? & 0x0f) * 4..)
}

fn destination(address: IpAddr, udp_header: &[u8]) -> Option<SocketAddr> {
    Some(SocketAddr::new(address, u16::from_be_bytes(*udp_header.get(2..)?.first_chunk()?)))
}

#[cfg(test)]
mod tests {
    use super::*;

    const UDP_TO_8473: [u8; 4] = [0xc0, 0x01, 0x21, 0x19];

    fn ipv4(protocol: u8, destination: [u8; 4], payload: &[u8]) -> Vec<u8> {
        [&[0x45, 0, 0, 0, 0, 0, 0, 0, 64, protocol, 0, 0, 203, 0, 113, 1], &destination[..], payload].concat()
    }

    fn error_v4(kind: [u8; 2], protocol: u8) -> Vec<u8> {
        let quoted = ipv4(protocol, [192, 0, 2, 12], &UDP_TO_8473);
        ipv4(1, [192, 0, 2, 11], &[&kind[..], &[0; 6], &quoted].concat())
    }

    fn error_v6(kind: [u8; 2], protocol: u8) -> Vec<u8> {
        let to = "2001:db8::12".parse::<std::net::Ipv6Addr>().unwrap().octets();
        [&kind[..], &[0; 6], &[0x60, 0, 0, 0, 0, 0, protocol, 64], &[1; 16], &to, &UDP_TO_8473].concat()
    }

    #[test]
    fn only_a_whole_refusal_of_a_datagram_names_a_port() {
        for (family, packet, expected) in [
            (Family::V4, error_v4([3, 3], UDP), Some("192.0.2.12:8473")),
            (Family::V4, error_v4([3, 1], UDP), None),
            (Family::V4, error_v4([3, 3], 6), None),
            (Family::V6, error_v6([1, 4], UDP), Some("[2001:db8::12]:8473")),
            (Family::V6, error_v6([1, 1], UDP), None),
            (Family::V6, error_v6([1, 4], 6), None),
        ] {
            assert_eq!(parse(family, &packet), expected.map(|text| text.parse().unwrap()), "{packet:?}");
            assert!((0..packet.len()).all(|length| parse(family, &packet[..length]).is_none()));
        }
    }
}
