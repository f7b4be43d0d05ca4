//! The events of nftables' trace, which tell what each chain does with a packet that has `nftrace` set.

use nix::libc;

use super::HEADER;
use crate::netlink::socket::{Message, attribute, text};

// From linux/netfilter/nf_tables.h.
const NFTA_TRACE_TABLE: u16 = 1;
const NFTA_TRACE_CHAIN: u16 = 2;
const NFTA_TRACE_RULE_HANDLE: u16 = 3;
const NFTA_TRACE_VERDICT: u16 = 5;
const NFTA_TRACE_ID: u16 = 6;
const NFTA_TRACE_NETWORK_HEADER: u16 = 8;
const NFTA_TRACE_TRANSPORT_HEADER: u16 = 9;
const NFTA_TRACE_POLICY: u16 = 16;
const NFTA_VERDICT_CODE: u16 = 1;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct TraceEvent {
    /// The same for all events of one packet.
    pub packet: u32,
    /// The table's, as a number of netfilter's.
    pub family: u8,
    pub table: String,
    pub chain: String,
    /// The handle of the rule that has matched. Absent at the end of a chain.
    pub rule: Option<u64>,
    pub verdict: TraceVerdict,
    /// From the network header on. Only the first event in each base chain has them.
    pub headers: Vec<u8>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum TraceVerdict {
    Drop,
    /// `return` or `goto`, which skip the rest of a chain.
    Leave,
    #[default]
    Other,
}

pub fn event(message: Message<'_>) -> Option<TraceEvent> {
    if i32::from(message.kind & 0xff) != libc::NFT_MSG_TRACE {
        return None;
    }
    let value = |kind: u16| attribute(message.payload.get(HEADER..)?, kind);
    let code = value(NFTA_TRACE_POLICY).or_else(|| attribute(value(NFTA_TRACE_VERDICT)?, NFTA_VERDICT_CODE));
    let verdict = match i32::from_be_bytes(*code?.first_chunk()?) {
        libc::NFT_RETURN | libc::NFT_GOTO => TraceVerdict::Leave,
        // The upper bits may hold an error number.
        code if code & libc::NF_VERDICT_MASK == libc::NF_DROP => TraceVerdict::Drop,
        _ => TraceVerdict::Other,
    };
    Some(TraceEvent {
        packet: u32::from_be_bytes(*value(NFTA_TRACE_ID)?.first_chunk()?),
        family: *message.payload.first()?,
        table: text(value(NFTA_TRACE_TABLE)?),
        chain: text(value(NFTA_TRACE_CHAIN)?),
        rule: value(NFTA_TRACE_RULE_HANDLE).and_then(<[u8]>::first_chunk).map(|handle| u64::from_be_bytes(*handle)),
        verdict,
        headers: [NFTA_TRACE_NETWORK_HEADER, NFTA_TRACE_TRANSPORT_HEADER]
            .map(|it| value(it).unwrap_or_default())
            .concat(),
    })
}
