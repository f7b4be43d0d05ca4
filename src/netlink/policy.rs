//! The policy routing rules that the agent writes. Like its routes, they carry its protocol number.

use ipnet::IpNet;
use netlink_packet_route::rule::{RuleAction, RuleAttribute, RuleHeader, RuleMessage};
use nix::libc;
use rtnetlink::packet_core::{Emitable, NLM_F_ACK, NLM_F_CREATE, NLM_F_EXCL, Parseable};

use super::socket::{Error, attributes};
use super::types::OUR_PROTOCOL;
use super::{Netlink, encode, rules};
use crate::base::ip::Family;

#[derive(Clone, Debug, PartialEq)]
pub struct OwnRule {
    pub family: Family,
    pub priority: u32,
    pub from: Option<IpNet>,
    pub to: Option<IpNet>,
    /// `lo` stands for this host's own packets.
    pub in_link: Option<String>,
    /// Bits of the packet's mark that must all be set.
    pub mark: Option<u32>,
    pub action: OwnAction,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum OwnAction {
    /// To the first rule of this priority.
    Goto(u32),
    /// Any route of the main table but the default one.
    MainWithoutDefault,
    Blackhole,
    Unreachable,
    Nop,
}

impl OwnRule {
    /// For every packet of the family.
    pub fn new(family: Family, priority: u32, action: OwnAction) -> OwnRule {
        OwnRule { family, priority, from: None, to: None, in_link: None, mark: None, action }
    }

    fn message(&self) -> RuleMessage {
        let mut message = RuleMessage::default();
        let RuleMessage { header, attributes, .. } = &mut message;
        header.family = encode::kernel_family(self.family);
        header.src_len = self.from.map_or(0, |net| net.prefix_len());
        header.dst_len = self.to.map_or(0, |net| net.prefix_len());
        attributes.extend([RuleAttribute::Priority(self.priority), RuleAttribute::Protocol(OUR_PROTOCOL.into())]);
        attributes.extend(self.from.map(|net| RuleAttribute::Source(net.addr())));
        attributes.extend(self.to.map(|net| RuleAttribute::Destination(net.addr())));
        attributes.extend(self.in_link.clone().map(RuleAttribute::Iifname));
        attributes.extend(self.mark.iter().flat_map(|it| [RuleAttribute::FwMark(*it), RuleAttribute::FwMask(*it)]));
        header.action = match self.action {
            OwnAction::Goto(priority) => {
                attributes.push(RuleAttribute::Goto(priority));
                RuleAction::Goto
            }
            OwnAction::MainWithoutDefault => {
                header.table = libc::RT_TABLE_MAIN;
                attributes.push(RuleAttribute::SuppressPrefixLen(0));
                RuleAction::ToTable
            }
            OwnAction::Blackhole => RuleAction::Blackhole,
            OwnAction::Unreachable => RuleAction::Unreachable,
            OwnAction::Nop => RuleAction::Nop,
        };
        message
    }
}

/// `None` for another program's rule.
fn decode(family: Family, payload: &[u8]) -> Option<OwnRule> {
    let header = RuleHeader::parse(payload).ok()?;
    let action = match header.action {
        RuleAction::ToTable => OwnAction::MainWithoutDefault,
        RuleAction::Blackhole => OwnAction::Blackhole,
        RuleAction::Unreachable => OwnAction::Unreachable,
        _ => OwnAction::Nop,
    };
    let (mut rule, mut is_ours) = (OwnRule::new(family, 0, action), false);
    for raw in attributes(payload.get(header.buffer_len()..)?) {
        match RuleAttribute::parse(&raw) {
            Ok(RuleAttribute::Protocol(protocol)) => is_ours = u8::from(protocol) == OUR_PROTOCOL,
            Ok(RuleAttribute::Priority(priority)) => rule.priority = priority,
            Ok(RuleAttribute::Source(address)) => rule.from = Some(IpNet::new(address, header.src_len).ok()?),
            Ok(RuleAttribute::Destination(address)) => rule.to = Some(IpNet::new(address, header.dst_len).ok()?),
            Ok(RuleAttribute::Iifname(name)) => rule.in_link = Some(name),
            Ok(RuleAttribute::FwMark(mark)) => rule.mark = Some(mark),
            Ok(RuleAttribute::Goto(priority)) => rule.action = OwnAction::Goto(priority),
            _ => {}
        }
    }
    is_ours.then_some(rule)
}

impl Netlink {
    pub async fn own_rules(&mut self) -> Result<Vec<OwnRule>, Error> {
        let mut found = Vec::new();
        for family in Family::BOTH {
            found.extend(rules::dump(&mut self.socket, family, |payload| decode(family, payload)).await?);
        }
        Ok(found)
    }

    pub async fn add_rule(&mut self, rule: &OwnRule) -> Result<(), Error> {
        let request = encode::request(libc::RTM_NEWRULE, NLM_F_ACK | NLM_F_CREATE | NLM_F_EXCL, &rule.message());
        self.socket.request(request, |_| {}).await
    }

    /// The kernel deletes the first rule that matches the fields given here, even one that has further selectors.
    pub async fn delete_rule(&mut self, rule: &OwnRule) -> Result<(), Error> {
        self.socket.request(encode::request(libc::RTM_DELRULE, NLM_F_ACK, &rule.message()), |_| {}).await
    }
}
