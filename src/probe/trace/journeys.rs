//! Puts the trace's events together into each packet's way through this host. Pure.

use std::collections::BTreeMap;

use super::tables::Place;
use crate::firewall::simulator::Hook;
use crate::netlink::{TraceEvent, TraceVerdict};
use crate::stand_in::packet::Packet;

#[derive(Debug, PartialEq)]
pub struct Journey {
    pub first: Packet,
    pub last: Packet,
    pub end: End,
}

#[derive(Debug, PartialEq)]
pub enum End {
    Dropped(Dropper),
    /// By something other than nftables, in this hook.
    Taken(Hook),
    /// It passed prerouting, and came to no other hook.
    Unrouted,
}

/// The rule of nftables that has dropped a packet.
#[derive(Clone, Debug, PartialEq)]
pub struct Dropper {
    pub family: u8,
    pub table: String,
    pub hook: Hook,
    pub base_chain: String,
    pub chain: String,
    /// Absent for the base chain's policy.
    pub rule: Option<u64>,
    /// Whether the packet would have met a rule at the end of the base chain.
    pub reaches_end: bool,
    pub has_passed_ufw: bool,
}

/// A packet that may yet go on.
struct UnderWay {
    first: Packet,
    last: Packet,
    place: Place,
    base_chain: String,
    has_left_base_chain: bool,
    has_passed_ufw: bool,
}

pub struct Journeys<'a> {
    own_table: &'a str,
    under_way: BTreeMap<u32, UnderWay>,
    dropped: Vec<Journey>,
    has_gaps: bool,
}

impl<'a> Journeys<'a> {
    pub fn new(own_table: &'a str) -> Journeys<'a> {
        Journeys { own_table, under_way: BTreeMap::new(), dropped: Vec::new(), has_gaps: false }
    }

    /// `None` stands for events that were lost.
    pub fn note(&mut self, event: Option<TraceEvent>) {
        let Some(event) = event else { return self.has_gaps = true };
        let packet = Packet::from_network_layer(&event.headers);
        if event.table == self.own_table {
            if let Some((packet, place)) = packet.zip(Place::of_chain(&event.chain)) {
                self.note_place(event.packet, packet, place);
            }
            return;
        }
        // A packet that is not known here is one that another program traces.
        let Some(way) = self.under_way.get_mut(&event.packet) else { return };
        if !event.headers.is_empty() {
            (way.base_chain, way.has_left_base_chain, way.has_passed_ufw) = (event.chain.clone(), false, false);
            way.last = packet.unwrap_or(way.last);
        }
        way.has_passed_ufw |= event.chain.starts_with("ufw");
        way.has_left_base_chain |= event.verdict == TraceVerdict::Leave && event.chain == way.base_chain;
        if event.verdict == TraceVerdict::Drop
            && let Some(way) = self.under_way.remove(&event.packet)
        {
            let (Place::Before(hook) | Place::After(hook)) = way.place;
            let TraceEvent { family, table, chain, rule, .. } = event;
            let UnderWay { first, last, base_chain, has_left_base_chain, has_passed_ufw, .. } = way;
            let reaches_end = rule.is_none() && !has_left_base_chain;
            let dropper = Dropper { family, table, hook, base_chain, chain, rule, reaches_end, has_passed_ufw };
            self.dropped.push(Journey { first, last, end: End::Dropped(dropper) });
        }
    }

    fn note_place(&mut self, id: u32, packet: Packet, place: Place) {
        // The kernel gives a later packet of the same flow the same ID.
        let is_start = matches!(place, Place::Before(Hook::Prerouting | Hook::Output));
        let first = self.under_way.get(&id).filter(|_| !is_start).map_or(packet, |way| way.first);
        let base_chain = String::new();
        let way =
            UnderWay { first, last: packet, place, base_chain, has_left_base_chain: false, has_passed_ufw: false };
        self.under_way.insert(id, way);
    }

    /// Those that neither left this host nor arrived on it.
    pub fn ended(mut self) -> Vec<Journey> {
        for UnderWay { first, last, place, .. } in self.under_way.into_values().filter(|_| !self.has_gaps) {
            let end = match place {
                Place::Before(hook) => End::Taken(hook),
                Place::After(Hook::Prerouting) => End::Unrouted,
                Place::After(_) => continue,
            };
            self.dropped.push(Journey { first, last, end });
        }
        self.dropped
    }
}
