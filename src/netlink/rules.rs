//! Policy routing rules, as `ip rule` shows them. These are other programs', and are only read.

use std::fmt;

use ipnet::IpNet;
use netlink_packet_route::rule::{RuleAction, RuleAttribute, RuleFlags, RuleHeader};
use nix::errno::Errno;
use nix::libc;
use rtnetlink::packet_core::{Emitable, Parseable};

use super::encode;
use super::socket::{Error, Message, Socket, attributes};
use super::types::{OUR_PROTOCOL, RouteQuery};
use crate::base::ip::Family;

const MAIN_TABLE: u32 = libc::RT_TABLE_MAIN as u32;
const LOCAL_TABLE: u32 = libc::RT_TABLE_LOCAL as u32;
const DEFAULT_TABLE: u32 = libc::RT_TABLE_DEFAULT as u32;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Rule {
    pub priority: u32,
    pub inverted: bool,
    pub from: Option<IpNet>,
    pub to: Option<IpNet>,
    /// `lo` stands for this host's own packets.
    pub in_link: Option<String>,
    pub mark: Option<u32>,
    pub protocol: Option<u8>,
    /// It also matches on a port, a user, a VRF or the like.
    pub is_selective: bool,
    pub action: Action,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Action {
    LookUp(u32),
    /// `blackhole`, `unreachable` or `prohibit`.
    Reject(&'static str),
    #[default]
    Other,
}

/// Whether it is one of the three tables that every host consults.
pub fn is_standard_table(table: u32) -> bool {
    matches!(table, LOCAL_TABLE | MAIN_TABLE | DEFAULT_TABLE)
}

impl Rule {
    pub fn matches(&self, packet: RouteQuery, in_link: &str) -> bool {
        let RouteQuery { source, destination, mark, protocol, .. } = packet;
        let selected = !self.is_selective
            && self.mark.is_none_or(|wanted| mark == Some(wanted))
            && self.protocol.is_none_or(|wanted| protocol == Some(wanted))
            && self.from.is_none_or(|net| source.is_some_and(|source| net.contains(&source)))
            && self.to.is_none_or(|net| net.contains(&destination))
            && self.in_link.as_deref().is_none_or(|link| link == in_link);
        selected != self.inverted
    }

    /// Whether it can keep a packet from the main table.
    pub fn diverts(&self) -> bool {
        match self.action {
            Action::LookUp(table) => !is_standard_table(table),
            Action::Reject(_) => true,
            Action::Other => false,
        }
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let short = |net: IpNet| if net == IpNet::from(net.addr()) { net.addr().to_string() } else { net.to_string() };
        write!(out, "{}: ", self.priority)?;
        if self.inverted {
            out.write_str("not ")?;
        }
        write!(out, "from {}", self.from.map_or("all".to_owned(), short))?;
        if let Some(to) = self.to {
            write!(out, " to {}", short(to))?;
        }
        if let Some(mark) = self.mark {
            write!(out, " fwmark {mark:#x}")?;
        }
        if let Some(link) = &self.in_link {
            write!(out, " iif {link}")?;
        }
        match self.protocol.map(i32::from) {
            Some(libc::IPPROTO_TCP) => out.write_str(" ipproto tcp")?,
            Some(libc::IPPROTO_UDP) => out.write_str(" ipproto udp")?,
            Some(number) => write!(out, " ipproto {number}")?,
            None => {}
        }
        if self.is_selective {
            out.write_str(" ...")?;
        }
        match self.action {
            Action::LookUp(table) => write!(out, " lookup {table}"),
            Action::Reject(name) => write!(out, " {name}"),
            Action::Other => Ok(()),
        }
    }
}

/// The rules of one family that `decode` accepts, in the order in which the kernel tries them.
pub async fn dump<T>(
    socket: &mut Socket,
    family: Family,
    decode: impl Fn(&[u8]) -> Option<T>,
) -> Result<Vec<T>, Error> {
    // A kernel without IPv6 answers with the rules of the other families.
    let is_asked_for = |payload: &&[u8]| payload.first() == Some(&encode::kernel_family(family).into());
    let pick = |message: Message<'_>| Some(message.payload).filter(is_asked_for).and_then(&decode);
    match socket.collect(encode::dump_rules(family), pick).await {
        // This kernel has no policy routing.
        Err(error) if error.is(Errno::EAFNOSUPPORT) || error.is(Errno::EOPNOTSUPP) => Ok(Vec::new()),
        outcome => outcome,
    }
}

/// `None` for one of ours.
pub fn decode(payload: &[u8]) -> Option<Rule> {
    let header = RuleHeader::parse(payload).ok()?;
    let mut rule =
        Rule { inverted: header.flags.contains(RuleFlags::Invert), is_selective: header.tos != 0, ..Rule::default() };
    let mut table = u32::from(header.table);
    for raw in attributes(payload.get(header.buffer_len()..)?) {
        match RuleAttribute::parse(&raw) {
            Ok(RuleAttribute::Protocol(protocol)) if u8::from(protocol) == OUR_PROTOCOL => return None,
            Ok(RuleAttribute::Priority(priority)) => rule.priority = priority,
            Ok(RuleAttribute::Table(number)) => table = number,
            Ok(RuleAttribute::Source(address)) => rule.from = Some(IpNet::new(address, header.src_len).ok()?),
            Ok(RuleAttribute::Destination(address)) => rule.to = Some(IpNet::new(address, header.dst_len).ok()?),
            Ok(RuleAttribute::Iifname(name)) => rule.in_link = Some(name),
            Ok(RuleAttribute::IpProtocol(_)) => rule.protocol = raw.value().first().copied(),
            Ok(RuleAttribute::FwMark(mark @ 1..)) => rule.mark = Some(mark),
            Ok(
                RuleAttribute::Oifname(_)
                | RuleAttribute::L3MDev(true)
                | RuleAttribute::TunId(_)
                | RuleAttribute::UidRange(_)
                | RuleAttribute::SourcePortRange(_)
                | RuleAttribute::DestinationPortRange(_),
            ) => rule.is_selective = true,
            _ => {}
        }
    }
    rule.action = match header.action {
        RuleAction::ToTable => Action::LookUp(table),
        RuleAction::Blackhole => Action::Reject("blackhole"),
        RuleAction::Unreachable => Action::Reject("unreachable"),
        RuleAction::Prohibit => Action::Reject("prohibit"),
        _ => Action::Other,
    };
    Some(rule)
}
