//! An imagined packet, and whether a rule's tests match it. Pure.

use ipnet::IpNet;

use super::Hook;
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
pub enum Field {
    Family,
    Source,
    Destination,
    DestinationType,
    FromLink,
    ToLink,
    Protocol,
    Port,
    /// A state or a status of connection tracking.
    State,
    Mark,
    Unknown,
}

/// Holds if the field has any of the values. Ranges are `LOW-HIGH`, and a link's name may end in `*`.
#[derive(Clone)]
pub struct Test {
    pub field: Field,
    pub negated: bool,
    pub values: Vec<String>,
}

impl Test {
    pub const UNKNOWN: Test = Test { field: Field::Unknown, negated: false, values: Vec::new() };
}

impl Packet<'_> {
    pub fn family(&self) -> Family {
        Family::of_net(self.destination)
    }

    /// `None` if that cannot be told.
    pub(super) fn passes(&self, tests: &[Test]) -> Option<bool> {
        let answers = tests.iter().map(|test| {
            let found = any(test.values.iter().map(|value| self.has(test.field, value)));
            found.filter(|_| test.field != Field::Unknown).map(|found| found == test.negated)
        });
        any(answers).map(|one_fails| !one_fails)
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

fn any(answers: impl Iterator<Item = Option<bool>>) -> Option<bool> {
    let mut result = Some(false);
    for answer in answers {
        match answer {
            Some(true) => return answer,
            Some(false) => {}
            None => result = None,
        }
    }
    result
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
    if last < low || high < first { Some(false) } else { (low <= first && last <= high).then_some(true) }
}
