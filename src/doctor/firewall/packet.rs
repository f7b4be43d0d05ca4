//! An imagined packet, and whether a rule's tests match it. Pure.

use ipnet::IpNet;

use super::rules::{Field, Hook, Test};
use crate::base::ip::{self, Family};

/// The first packet of a connection: unmarked, and between any addresses of two ranges.
#[derive(Clone, Copy)]
pub struct Packet<'a> {
    pub hook: Hook,
    pub source: IpNet,
    pub destination: IpNet,
    pub from_link: &'a str,
    pub to_link: &'a str,
    /// Without one it stands for traffic in general, which no rule about one protocol or port decides.
    pub udp_port: Option<u16>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Match {
    Yes,
    No,
    /// It depends on something that an imagined packet does not have, or that we cannot read.
    Maybe,
}

impl Packet<'_> {
    pub fn family(&self) -> Family {
        Family::of_net(self.destination)
    }

    /// A rule matches if all of its tests hold.
    pub(super) fn matches(&self, tests: &[Test]) -> Match {
        let mut matched = Match::Yes;
        for test in tests {
            match self.has_any(test.field, &test.values) {
                Some(found) if found == test.negated => return Match::No,
                Some(_) => {}
                None => matched = Match::Maybe,
            }
        }
        matched
    }

    /// `None` if that cannot be told.
    fn has_any(&self, field: Field, values: &[String]) -> Option<bool> {
        if field == Field::Unknown {
            return None;
        }
        let mut found = Some(false);
        for value in values {
            match self.has(field, value) {
                Some(true) => return Some(true),
                Some(false) => {}
                None => found = None,
            }
        }
        found
    }

    fn has(&self, field: Field, value: &str) -> Option<bool> {
        let is_link = |name: &str| value.strip_suffix('*').map_or(name == value, |start| name.starts_with(start));
        let is = |word: &str| value.eq_ignore_ascii_case(word);
        match field {
            Field::Family => Some(is(&self.family().to_string())),
            Field::Source => within(self.source, value),
            Field::Destination => within(self.destination, value),
            Field::DestinationType => Some(is(if self.hook == Hook::Input { "local" } else { "unicast" })),
            Field::FromLink => Some(is_link(self.from_link)),
            Field::ToLink => Some(is_link(self.to_link)),
            Field::Protocol => Some(self.udp_port.is_some() && (is("udp") || is("17"))),
            Field::Port => {
                let (low, high) = value.split_once('-').unwrap_or((value, value));
                let ports = low.parse().ok()?..=high.parse().ok()?;
                Some(self.udp_port.is_some_and(|port| ports.contains(&port)))
            }
            Field::State => Some(is("new")),
            Field::Mark => Some(["0", "0x0"].contains(&value.split('/').next()?)),
            Field::Unknown => None,
        }
    }
}

/// Undecided when only part of `range` lies within.
fn within(range: IpNet, value: &str) -> Option<bool> {
    let (low, high) = match value.split_once('-') {
        Some((low, high)) => (ip::parse_address(low)?, ip::parse_address(high)?),
        None => {
            let net = ip::parse_net(value).or_else(|| ip::parse_address(value).map(IpNet::from))?;
            (net.network(), net.broadcast())
        }
    };
    let (first, last) = (range.network(), range.broadcast());
    if last < low || high < first {
        Some(false)
    } else if low <= first && last <= high {
        Some(true)
    } else {
        None
    }
}
