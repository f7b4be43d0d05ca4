//! The hold-down: a selection that may be about to improve is not published at once. Pure.

use std::collections::BTreeMap;
use std::fmt;
use std::net::IpAddr;
use std::time::Duration;

use tokio::time::Instant;

use super::eligibility::unusable;
use super::host::Host;
use super::pick::{Pick, Rule};
use super::selection::Selection;
use super::stored::{StoredAddress, StoredChoice};
use crate::base::ip::Family;

/// Outlasts a link flap or a DHCP exchange.
const WAIT_FOR_ADDRESS: Duration = Duration::from_secs(5);
const WAIT_FOR_FAMILY: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Awaited {
    /// The address chosen before, which is gone or unusable.
    Address(IpAddr),
    /// Any address of a family that was asked for.
    Family(Family),
}

impl Awaited {
    fn longest_wait(self) -> Duration {
        match self {
            Awaited::Address(_) => WAIT_FOR_ADDRESS,
            Awaited::Family(_) => WAIT_FOR_FAMILY,
        }
    }
}

impl fmt::Display for Awaited {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Awaited::Address(address) => write!(out, "{address}, the address chosen before"),
            Awaited::Family(family) => write!(out, "an {family} address"),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verdict {
    Publish,
    Wait { awaited: Awaited, until: Instant },
}

#[derive(Default)]
pub struct HoldDown {
    /// An expired deadline stays for as long as its subject is missing, so that one absence is waited for once.
    deadlines: BTreeMap<Awaited, Instant>,
    has_published: bool,
}

impl HoldDown {
    pub fn judge(&mut self, selection: &Selection, host: &Host, stored: &StoredChoice, now: Instant) -> Verdict {
        let missing = self.missing(selection, host, stored);
        self.deadlines.retain(|awaited, _| missing.contains(awaited));
        for awaited in missing {
            self.deadlines.entry(awaited).or_insert(now + awaited.longest_wait());
        }
        let running = self.deadlines.iter().filter(|(_, until)| now < **until);
        match running.min_by_key(|(_, until)| **until) {
            Some((&awaited, &until)) => Verdict::Wait { awaited, until },
            None => {
                self.has_published = true;
                Verdict::Publish
            }
        }
    }

    fn missing(&self, selection: &Selection, host: &Host, stored: &StoredChoice) -> Vec<Awaited> {
        let mut missing = Vec::new();
        // A provider's list does not grow by our waiting.
        if !selection.from_provider {
            missing.extend(selection.missing.iter().copied().map(Awaited::Family));
        }
        for pick in &selection.picks {
            if let Some(before) = displaced_by(pick, stored)
                && self.may_return(before, pick, host)
            {
                missing.push(Awaited::Address(before.address));
            }
        }
        missing
    }

    fn may_return(&self, before: &StoredAddress, pick: &Pick, host: &Host) -> bool {
        if let Some(present) = host.find(before.address) {
            // If it is usable, the settings ruled it out, and they will not change.
            return unusable(host, present).is_some();
        }
        let took_its_place = pick.interface == before.interface
            && pick.family() == Family::of(before.address)
            && pick.rule != Rule::Provisional;
        // At start, an interface may still be receiving its addresses one by one.
        let was_replaced = took_its_place && self.has_published;
        !was_replaced
    }
}

/// The stored address that a freshly ranked pick would replace.
fn displaced_by<'a>(pick: &Pick, stored: &'a StoredChoice) -> Option<&'a StoredAddress> {
    if matches!(pick.rule, Rule::Pinned(_) | Rule::Provider | Rule::Remembered) {
        return None;
    }
    // With no family stated, an IPv6 pick may replace a lone IPv4 address.
    let lone_ipv4 = stored.of(Family::V4).filter(|_| stored.chosen.len() == 1);
    stored.of(pick.family()).or(lone_ipv4)
}
