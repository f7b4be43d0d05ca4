//! A simulated packet, and whether a rule's tests match it. Pure.

use ipnet::IpNet;

use super::rules::{Field, Hook, Test, mark_test};
use crate::base::ip::{self, Family};

/// A port that no rule is likely to be about.
const ANY_PORT: u16 = 47_391;

/// A packet between any addresses of two ranges. A link that is absent is not known.
#[derive(Clone, Copy)]
pub struct Packet<'a> {
    pub hook: Hook,
    pub source: IpNet,
    pub destination: IpNet,
    pub from_link: Option<&'a str>,
    pub to_link: Option<&'a str>,
    pub payload: Payload,
    /// Whether our table gives it the mark that our rules accept, in the forward and input hooks.
    pub is_marked: bool,
}

/// All but the reply are the first packet of a connection. A port is the destination's.
#[derive(Clone, Copy, PartialEq)]
pub enum Payload {
    Tcp(u16),
    Udp(u16),
    UntrackedUdp(u16),
    EchoRequest,
    EchoReply,
}

impl Payload {
    pub const ANY_TCP: Payload = Payload::Tcp(ANY_PORT);
    pub const ANY_UDP: Payload = Payload::Udp(ANY_PORT);

    fn port(self) -> Option<u16> {
        match self {
            Payload::Tcp(port) | Payload::Udp(port) | Payload::UntrackedUdp(port) => Some(port),
            Payload::EchoRequest | Payload::EchoReply => None,
        }
    }
}

/// Whether some rule may have marked the packet, or exempted it from connection tracking.
#[derive(Clone, Copy, PartialEq)]
pub enum Tags {
    None,
    Unknown,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Match {
    Yes,
    No,
    /// It depends on something that a simulated packet does not have, or that we cannot read.
    Maybe,
}

impl Packet<'_> {
    pub fn family(&self) -> Family {
        Family::of_net(self.destination)
    }

    /// The packet with or without our accept mark, which only the forward and input hooks see.
    pub fn marked(self, by_us: bool) -> Self {
        Packet { is_marked: by_us && matches!(self.hook, Hook::Forward | Hook::Input), ..self }
    }

    pub fn reversed(self) -> Self {
        Packet {
            source: self.destination,
            destination: self.source,
            from_link: self.to_link,
            to_link: self.from_link,
            ..self
        }
    }

    /// A rule matches if all of its tests hold.
    pub fn matches(&self, tests: &[Test], tags: Tags) -> Match {
        let mut matched = Match::Yes;
        for test in tests {
            match self.has_any(test.field, &test.values, tags) {
                Some(found) if found == test.negated => return Match::No,
                Some(_) => {}
                None => matched = Match::Maybe,
            }
        }
        matched
    }

    /// Whether the field has one of the values, or `None` if that is not known.
    fn has_any(&self, field: Field, values: &[String], tags: Tags) -> Option<bool> {
        if field == Field::Unknown {
            return None;
        }
        let mut found = Some(false);
        for value in values {
            match self.has(field, value, tags) {
                Some(true) => return Some(true),
                Some(false) => {}
                None => found = None,
            }
        }
        found
    }

    fn has(&self, field: Field, value: &str, tags: Tags) -> Option<bool> {
        let is_link = |name: &str| value.strip_suffix('*').map_or(name == value, |start| name.starts_with(start));
        let is = |word: &str| value.eq_ignore_ascii_case(word);
        match field {
            Field::Family => Some(is(&self.family().to_string())),
            Field::Source => within(self.source, value),
            Field::Destination => within(self.destination, value),
            Field::DestinationType => Some(is(if self.hook == Hook::Input { "local" } else { "unicast" })),
            Field::FromLink => self.from_link.map(is_link),
            Field::ToLink => self.to_link.map(is_link),
            Field::Protocol => Some(self.protocol_names().iter().copied().any(is)),
            Field::Port => {
                let (low, high) = value.split_once('-').unwrap_or((value, value));
                let ports = low.parse().ok()?..=high.parse().ok()?;
                Some(self.payload.port().is_some_and(|port| ports.contains(&port)))
            }
            Field::IcmpType if value.parse::<u8>().is_err() && value.starts_with(char::is_numeric) => {
                // A range, or a type with a code.
                None
            }
            Field::IcmpType => Some(self.icmp_type_names().iter().copied().any(is)),
            Field::State if matches!(self.payload, Payload::UntrackedUdp(_)) => Some(is("untracked")),
            Field::State if tags == Tags::Unknown && is("untracked") => None,
            Field::State if self.payload == Payload::EchoReply => {
                Some(["established", "confirmed", "seen-reply"].into_iter().any(is))
            }
            Field::State => Some(is("new")),
            Field::Mark if value == mark_test() => Some(self.is_marked),
            Field::Mark if tags == Tags::Unknown => None,
            Field::Mark => Some(["0", "0x0"].contains(&value.split('/').next()?)),
            Field::Unknown => None,
        }
    }

    fn protocol_names(&self) -> &'static [&'static str] {
        match (self.payload, self.family()) {
            (Payload::Tcp(_), _) => &["tcp", "6"],
            (Payload::Udp(_) | Payload::UntrackedUdp(_), _) => &["udp", "17"],
            (Payload::EchoRequest | Payload::EchoReply, Family::V4) => &["icmp", "1"],
            (Payload::EchoRequest | Payload::EchoReply, Family::V6) => &["icmpv6", "ipv6-icmp", "58"],
        }
    }

    fn icmp_type_names(&self) -> &'static [&'static str] {
        match (self.payload, self.family()) {
            (Payload::EchoRequest, Family::V4) => &["echo-request", "8", "any"],
            (Payload::EchoRequest, Family::V6) => &["echo-request", "128"],
            (Payload::EchoReply, Family::V4) => &["echo-reply", "0", "any"],
            (Payload::EchoReply, Family::V6) => &["echo-reply", "129"],
            (Payload::Tcp(_) | Payload::Udp(_) | Payload::UntrackedUdp(_), _) => &[],
        }
    }
}

/// Whether `range` lies within `value`, or `None` if only a part of it does.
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
