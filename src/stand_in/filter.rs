//! A BPF socket filter that drops, in the kernel, whatever is no part of a call. Such packets never wake the agent.

use nix::libc::{BPF_ABS, BPF_B, BPF_H, BPF_IMM, BPF_IND, BPF_JA, BPF_JEQ, BPF_JGE, BPF_JMP, BPF_JSET};
use nix::libc::{BPF_LD, BPF_LDX, BPF_MEM, BPF_MSH, BPF_RET, BPF_ST, BPF_W};
use socket2::SockFilter;

use super::call::{FIRST_CALLING_PORT, PORT};
use super::packet::{ACK, ARP, ETHERNET_HEADER, ICMP, ICMPV6, IPV4, IPV6, SYN, TCP, UDP};
use super::packet::{MAGIC, NEIGHBOUR_ADVERTISEMENT, NEIGHBOUR_SOLICITATION, PSH, RST};

/// The kernel copies only this much of a frame, which holds all headers.
pub const SNAP_LENGTH: usize = 128;

/// Where a jump leads.
#[derive(Clone, Copy, PartialEq)]
enum Label {
    Next,
    Ipv6,
    Protocol,
    Echo,
    Ports,
    ToOurPort,
    Content,
    Flags,
    Pass,
    Drop,
}

enum Line {
    Here(Label),
    Do(u32, u32),
    /// A comparison, its operand, and where to go on if it holds and if not.
    If(u32, u32, Label, Label),
}

pub fn program() -> Vec<SockFilter> {
    use Label::*;
    use Line::*;
    let network = ETHERNET_HEADER as u32;
    let load = |size: u32, offset: u32| Do(BPF_LD | size | BPF_ABS, offset);
    // The register X holds the length of the IP header, and the first word of memory the protocol.
    let load_transport = |size: u32, offset: u32| Do(BPF_LD | size | BPF_IND, network + offset);
    let is = |value: u16, then: Label, otherwise: Label| If(BPF_JEQ, value.into(), then, otherwise);
    let is_calling_port = |then: Label| If(BPF_JGE, FIRST_CALLING_PORT.into(), then, Drop);
    assemble(&[
        load(BPF_H, network - 2),
        is(ARP, Pass, Next),
        is(IPV6, Ipv6, Next),
        is(IPV4, Next, Drop),
        // No call is sent in fragments.
        load(BPF_H, network + 6),
        If(BPF_JSET, 0x3fff, Drop, Next),
        Do(BPF_LDX | BPF_B | BPF_MSH, network),
        load(BPF_B, network + 9),
        If(BPF_JA, 0, Protocol, Protocol),
        Here(Ipv6),
        Do(BPF_LDX | BPF_IMM, 40),
        load(BPF_B, network + 6),
        Here(Protocol),
        Do(BPF_ST, 0),
        is(TCP.into(), Ports, Next),
        is(UDP.into(), Ports, Next),
        is(ICMP.into(), Echo, Next),
        is(ICMPV6.into(), Next, Drop),
        load_transport(BPF_B, 0),
        is(NEIGHBOUR_SOLICITATION.into(), Pass, Next),
        is(NEIGHBOUR_ADVERTISEMENT.into(), Pass, Next),
        Here(Echo),
        load_transport(BPF_H, 6),
        is(PORT, Pass, Drop),
        Here(Ports),
        load_transport(BPF_H, 2),
        is(PORT, ToOurPort, Next),
        is_calling_port(Next),
        load_transport(BPF_H, 0),
        is(PORT, Content, Next),
        // What is left may be a server's SYN-ACK.
        Do(BPF_LD | BPF_MEM, 0),
        is(TCP.into(), Next, Drop),
        load_transport(BPF_B, 13),
        is((SYN | ACK).into(), Pass, Drop),
        Here(ToOurPort),
        load_transport(BPF_H, 0),
        is_calling_port(Next),
        Here(Content),
        Do(BPF_LD | BPF_MEM, 0),
        is(TCP.into(), Flags, Next),
        load_transport(BPF_W, 8),
        If(BPF_JEQ, u32::from_be_bytes(MAGIC), Pass, Drop),
        Here(Flags),
        load_transport(BPF_B, 13),
        If(BPF_JSET, (SYN | PSH | RST).into(), Pass, Drop),
        Here(Pass),
        Do(BPF_RET, SNAP_LENGTH as u32),
        Here(Drop),
        Do(BPF_RET, 0),
    ])
}

/// Jumps lead only forward.
fn assemble(lines: &[Line]) -> Vec<SockFilter> {
    let mut program = Vec::new();
    for (place, line) in lines.iter().enumerate() {
        let distance = |label: Label| {
            let is_target = |line: &&Line| label == Label::Next || matches!(line, Line::Here(here) if *here == label);
            let skipped = lines[place + 1..].iter().take_while(|line| !is_target(line));
            skipped.filter(|line| !matches!(line, Line::Here(_))).count() as u8
        };
        match *line {
            Line::Here(_) => {}
            Line::Do(code, operand) => program.push(SockFilter::new(code as u16, 0, 0, operand)),
            Line::If(BPF_JA, _, label, _) => {
                program.push(SockFilter::new((BPF_JMP | BPF_JA) as u16, 0, 0, distance(label).into()));
            }
            Line::If(test, operand, then, otherwise) => {
                program.push(SockFilter::new((BPF_JMP | test) as u16, distance(then), distance(otherwise), operand));
            }
        }
    }
    program
}
