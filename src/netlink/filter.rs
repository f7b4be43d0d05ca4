//! A BPF socket filter that drops events about other programs' routes and neighbours in the kernel, before they wake
//! the agent. A BGP daemon's routes or a busy ARP table then cost it nothing. Receivers must still check what gets
//! through.

use std::net::IpAddr;

use ipnet::IpNet;
use nix::libc;
use socket2::SockFilter;

use super::decode::RTA_VIA;
use super::types::OUR_PROTOCOL;

/// Events on links, addresses and default routes always pass.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Interest {
    /// Also our own routes, those with no gateway, and those that lead into these ranges.
    pub routes_into: Vec<IpNet>,
    /// Also routes that cover these addresses.
    pub routes_toward: Vec<IpAddr>,
    /// Also the neighbours and forwarding entries of these links.
    pub entries_of: Vec<u32>,
    /// But no route that the socket with this port wrote.
    pub except_from: Option<u32>,
}

// Offsets from the start of a message's netlink header.
const KIND: u32 = 4;
const SENDER: u32 = 12;
const ROUTE_PREFIX_LENGTH: u32 = 17;
const ROUTE_TABLE: u32 = 20;
const ROUTE_PROTOCOL: u32 = 21;
const ROUTE_ATTRIBUTES: u32 = 28;
const NEIGHBOUR_LINK: u32 = 20;
/// Keeps the program small: it runs for every route event, and the kernel limits its size.
const MAX_ADDRESSES: usize = 8;
const PASS: u32 = u32::MAX;
const DROP: u32 = 0;

type Program = Vec<SockFilter>;

fn op(code: u32, operand: u32) -> SockFilter {
    SockFilter::new(code as u16, 0, 0, operand)
}

fn load(size: u32, offset: u32) -> Program {
    vec![op(libc::BPF_LD | size | libc::BPF_ABS, offset)]
}

fn finish(verdict: u32) -> Program {
    vec![op(libc::BPF_RET, verdict)]
}

/// Skips `if_equal` instructions if the accumulator equals `value`, and else `if_not`.
fn compare(value: u32, if_equal: u8, if_not: u8) -> SockFilter {
    SockFilter::new((libc::BPF_JMP | libc::BPF_JEQ) as u16, if_equal, if_not, value)
}

/// Ends with `verdict` if the accumulator equals `value`.
fn finish_if(value: u32, verdict: u32) -> Program {
    sequence([vec![compare(value, 0, 1)], finish(verdict)])
}

fn finish_unless(value: u32, verdict: u32) -> Program {
    sequence([vec![compare(value, 1, 0)], finish(verdict)])
}

/// Runs `body` only for messages of two kinds. A comparison can skip at most 255 instructions, so the body is
/// skipped by a plain jump, which reaches further than any program is long.
fn for_kinds([first, second]: [u16; 2], body: Program) -> Program {
    let skip_body = op(libc::BPF_JMP | libc::BPF_JA, u32::try_from(body.len()).unwrap_or(u32::MAX));
    let head = vec![compare(first.to_be().into(), 2, 0), compare(second.to_be().into(), 1, 0), skip_body];
    sequence([head, body])
}

/// Loads the offset of a route's attribute, or zero if it has none such.
fn find(attribute: u16) -> Program {
    let search = (libc::SKF_AD_OFF + libc::SKF_AD_NLATTR) as u32;
    let start =
        [op(libc::BPF_LD | libc::BPF_IMM, ROUTE_ATTRIBUTES), op(libc::BPF_LDX | libc::BPF_IMM, attribute.into())];
    start.into_iter().chain(load(libc::BPF_W, search)).collect()
}

fn sequence(parts: impl IntoIterator<Item = Program>) -> Program {
    parts.into_iter().flatten().collect()
}

/// Loads are big-endian, while netlink's numbers are in the host's order.
fn word(value: u32) -> u32 {
    value.to_be()
}

fn leading_word(address: IpAddr) -> u32 {
    match address {
        IpAddr::V4(v4) => v4.to_bits(),
        IpAddr::V6(v6) => (v6.to_bits() >> 96) as u32,
    }
}

/// Loads the first 32 bits of a route's destination.
fn destination() -> Program {
    let value = vec![op(libc::BPF_MISC | libc::BPF_TAX, 0), op(libc::BPF_LD | libc::BPF_W | libc::BPF_IND, 4)];
    sequence([find(libc::RTA_DST), value])
}

/// Compares the destination with `address`, as far as the prefix goes and at most 32 bits.
fn pass_if_covering(address: IpAddr) -> Program {
    let store_bits_to_ignore = vec![
        SockFilter::new((libc::BPF_JMP | libc::BPF_JGT) as u16, 0, 1, 32),
        op(libc::BPF_LD | libc::BPF_IMM, 32),
        op(libc::BPF_ALU | libc::BPF_NEG, 0),
        op(libc::BPF_ALU | libc::BPF_ADD, 32),
        op(libc::BPF_ST, 0),
    ];
    let difference = vec![
        op(libc::BPF_ALU | libc::BPF_XOR, leading_word(address)),
        op(libc::BPF_LDX | libc::BPF_MEM, 0),
        op(libc::BPF_ALU | libc::BPF_RSH | libc::BPF_X, 0),
    ];
    sequence([
        load(libc::BPF_B, ROUTE_PREFIX_LENGTH),
        store_bits_to_ignore,
        destination(),
        difference,
        finish_if(0, PASS),
    ])
}

fn routes(interest: &Interest) -> Program {
    let mut parts: Vec<Program> = Vec::new();
    if let Some(port) = interest.except_from {
        parts.extend([load(libc::BPF_W, SENDER), finish_if(word(port), DROP)]);
    }
    if !interest.routes_into.is_empty() {
        parts.extend([load(libc::BPF_B, ROUTE_PROTOCOL), finish_if(OUR_PROTOCOL.into(), PASS)]);
    }
    parts.extend([load(libc::BPF_B, ROUTE_TABLE), finish_unless(libc::RT_TABLE_MAIN.into(), DROP)]);
    parts.extend([load(libc::BPF_B, ROUTE_PREFIX_LENGTH), finish_if(0, PASS)]);
    parts.extend(interest.routes_toward.iter().take(MAX_ADDRESSES).map(|address| pass_if_covering(*address)));
    if !interest.routes_into.is_empty() {
        for range in &interest.routes_into {
            let mask = vec![op(libc::BPF_ALU | libc::BPF_AND, leading_word(range.netmask()))];
            parts.extend([destination(), mask, finish_if(leading_word(range.addr()), PASS)]);
        }
        // What is left matters only if it is a connected route: one with a link and no next hop.
        for hop in [libc::RTA_GATEWAY, RTA_VIA, libc::RTA_MULTIPATH] {
            parts.extend([find(hop), finish_unless(0, DROP)]);
        }
        parts.extend([find(libc::RTA_OIF), finish_unless(0, PASS)]);
    }
    parts.push(finish(DROP));
    sequence(parts)
}

fn neighbours(interest: &Interest) -> Program {
    let mut parts = vec![load(libc::BPF_W, NEIGHBOUR_LINK)];
    for link in &interest.entries_of {
        parts.push(finish_if(word(*link), PASS));
    }
    parts.push(finish(DROP));
    sequence(parts)
}

pub fn program(interest: &Interest) -> Program {
    sequence([
        load(libc::BPF_H, KIND),
        for_kinds([libc::RTM_NEWROUTE, libc::RTM_DELROUTE], routes(interest)),
        for_kinds([libc::RTM_NEWNEIGH, libc::RTM_DELNEIGH], neighbours(interest)),
        finish(PASS),
    ])
}

#[cfg(test)]
mod tests;
