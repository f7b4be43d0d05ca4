//! ICMP echoes as bytes. Pure.

use std::net::IpAddr;

use super::refusal::ipv4_payload;
use crate::base::ip::{Family, checksum};

const ICMP_HEADER: usize = 8;
/// Our payload starts with a token, the echo's index and the number of the try.
const MARK: usize = 8 + 4 + 1;
/// A whole IP packet with room for the mark in either family.
pub const SMALL: u32 = 64;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Echo {
    pub source: Option<IpAddr>,
    pub destination: IpAddr,
    /// Of the whole IP packet.
    pub size: u32,
}

/// Tells our replies from all other ICMP that a raw socket receives.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Mark {
    pub token: u64,
    pub index: u32,
    pub attempt: u8,
}

impl Echo {
    pub fn family(&self) -> Family {
        Family::of(self.destination)
    }

    /// The ICMP message. `identifier` should not vary, so that conntrack needs one entry for each peer.
    pub fn request(&self, identifier: u16, mark: Mark) -> Vec<u8> {
        let kind: u8 = match self.family() {
            Family::V4 => 8,
            Family::V6 => 128,
        };
        let mut message = vec![kind, 0, 0, 0];
        message.extend(identifier.to_be_bytes());
        message.extend(u16::from(mark.attempt).to_be_bytes());
        message.extend(mark.token.to_be_bytes());
        message.extend(mark.index.to_be_bytes());
        message.push(mark.attempt);
        message.resize(self.message_length(), 0);
        // ICMPv6's covers the addresses too, so the kernel computes it.
        if self.family() == Family::V4 {
            let checksum = checksum(&message);
            message[2..4].copy_from_slice(&checksum.to_be_bytes());
        }
        message
    }

    pub fn message_length(&self) -> usize {
        let ip_header = match self.family() {
            Family::V4 => 20,
            Family::V6 => 40,
        };
        (self.size as usize).saturating_sub(ip_header).max(ICMP_HEADER + MARK)
    }
}

/// The mark and the length of the ICMP message, if what a raw socket received is a sound echo reply.
pub fn parse_reply(family: Family, received: &[u8]) -> Option<(Mark, usize)> {
    let (message, reply_kind) = match family {
        // An IPv4 socket gets the IP header too, and messages whose checksum is wrong.
        Family::V4 => (ipv4_payload(received)?, 0),
        Family::V6 => (received, 129),
    };
    if *message.first()? != reply_kind || (family == Family::V4 && checksum(message) != 0) {
        return None;
    }
    let (token, rest) = message.get(ICMP_HEADER..)?.split_first_chunk()?;
    let (index, rest) = rest.split_first_chunk()?;
    let mark = Mark { token: u64::from_be_bytes(*token), index: u32::from_be_bytes(*index), attempt: *rest.first()? };
    Some((mark, message.len()))
}
