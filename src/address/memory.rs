//! The addresses chosen before, and how long a new choice waits for them to come back. Pure.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::choice::{Basis, Pick, unusable};
use super::host::Host;
use super::selection::Selection;
use crate::base::ip::Family;
use crate::base::store::Stored;

/// Outlasts a link flap or a DHCP exchange.
const WAIT_FOR_ADDRESS: Duration = Duration::from_secs(5);
const WAIT_FOR_FAMILY: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Remembered {
    pub address: IpAddr,
    pub interface: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Memory {
    pub chosen: Vec<Remembered>,
}

impl Stored for Memory {
    const FILE: &'static str = "address.json";
    const VERSION: u32 = 1;
}

impl Memory {
    pub fn of(&self, family: Family) -> Option<&Remembered> {
        self.chosen.iter().find(|remembered| Family::of(remembered.address) == family)
    }

    pub fn knows_interface(&self, name: &str) -> bool {
        self.chosen.iter().any(|remembered| remembered.interface == name)
    }

    /// Until the API server's address is known, a default route is no proof of the right interface.
    pub fn learn(&mut self, picks: &[Pick], knows_server: bool) {
        let is_firm = |pick: &&Pick| match pick.basis {
            Basis::Provisional => false,
            Basis::DefaultRoute => knows_server,
            _ => true,
        };
        for pick in picks.iter().filter(is_firm) {
            self.chosen.retain(|old| Family::of(old.address) != Family::of(pick.address));
            self.chosen.push(Remembered { address: pick.address, interface: pick.interface.clone() });
        }
        self.chosen.sort_by_key(|remembered| remembered.address);
    }
}

/// Holds back a selection that may be about to improve.
#[derive(Default)]
pub struct Patience {
    /// When each thing that is awaited was first missed.
    missed_since: BTreeMap<String, Instant>,
    has_published: bool,
}

impl Patience {
    /// Says what to wait for and until when, or `None` if the selection is to be published now.
    pub fn hold(
        &mut self,
        selection: &Selection,
        host: &Host,
        memory: &Memory,
        now: Instant,
    ) -> Option<(String, Instant)> {
        let late = selection.missing.iter().filter(|_| !selection.from_provider);
        let families = late.map(|family| (format!("an {family} address"), WAIT_FOR_FAMILY));
        let away = selection.picks.iter().filter_map(|pick| self.away(pick, host, memory));
        let addresses = away.map(|address| (format!("{address}, the address chosen before"), WAIT_FOR_ADDRESS));
        let awaited: BTreeMap<String, Duration> = families.chain(addresses).collect();
        self.missed_since.retain(|what, _| awaited.contains_key(what));
        let deadline =
            |(what, wait): (String, Duration)| (what.clone(), *self.missed_since.entry(what).or_insert(now) + wait);
        let hold = awaited.into_iter().map(deadline).filter(|(_, until)| now < *until).min_by_key(|(_, until)| *until);
        self.has_published |= hold.is_none();
        hold
    }

    /// The remembered address that `pick` would displace, if it may yet return.
    fn away(&self, pick: &Pick, host: &Host, memory: &Memory) -> Option<IpAddr> {
        let before = match pick.basis {
            Basis::Pinned(_) | Basis::Provider | Basis::Remembered => return None,
            // With no family stated, the pick may stand in for one of the other family.
            _ => memory.of(Family::of(pick.address)).or(memory.of(Family::V4).filter(|_| memory.chosen.len() == 1))?,
        };
        let may_return = match host.find(before.address) {
            Some(present) => unusable(host, present).is_some(),
            None => {
                let successor =
                    pick.interface == before.interface && pick.address.is_ipv4() == before.address.is_ipv4();
                !(self.has_published && successor && pick.basis != Basis::Provisional)
            }
        };
        may_return.then_some(before.address)
    }
}
