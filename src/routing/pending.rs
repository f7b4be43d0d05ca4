//! What the next pass must cover, and why. Pure.

use std::collections::BTreeSet;

use ipnet::IpNet;

use crate::base::ip;
use crate::base::prefix_map::EVERYWHERE;
use crate::network::{Desired, Impact, taken_by};

/// Of several causes, the greatest is kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cause {
    /// A failed write is due again, or a WireGuard timer has expired.
    Retry,
    /// The kernel's state has changed or may have, so a write is a repair.
    Drift,
    /// What we want has changed.
    DesiredState,
}

#[derive(Debug, Default, PartialEq)]
pub enum Pending {
    #[default]
    Nothing,
    /// Plan around these ranges, from the mirror.
    Ranges(Cause, BTreeSet<IpNet>),
    /// Dump the kernel's tables anew, and plan everything.
    Resync(Cause),
}

impl Pending {
    pub fn cause(&self) -> Option<Cause> {
        match self {
            Pending::Nothing => None,
            Pending::Ranges(cause, _) | Pending::Resync(cause) => Some(*cause),
        }
    }

    pub fn add_range(&mut self, cause: Cause, range: IpNet) {
        match self {
            Pending::Nothing => *self = Pending::Ranges(cause, BTreeSet::from([range])),
            Pending::Ranges(known, ranges) => {
                *known = cause.max(*known);
                ranges.insert(range);
            }
            Pending::Resync(known) => *known = cause.max(*known),
        }
    }

    /// Asks for a pass that plans no range.
    pub fn add_empty_pass(&mut self) {
        if *self == Pending::Nothing {
            *self = Pending::Ranges(Cause::Retry, BTreeSet::new());
        }
    }

    pub fn add_resync(&mut self, cause: Cause) {
        *self = Pending::Resync(self.cause().map_or(cause, |known| cause.max(known)));
    }

    pub fn add_impact(&mut self, impact: Impact, desired: &Desired) {
        match impact {
            Impact::None => {}
            Impact::Destination(net) => self.add_range(Cause::Drift, net),
            Impact::Connected(net) => self.add_connected(net, desired),
            Impact::Address(held) => {
                let peers = taken_by(held).flat_map(|address| desired.peers.addresses().at(address.into()));
                peers.flat_map(|peer| &peer.pod_cidrs).for_each(|range| self.add_range(Cause::Drift, *range));
            }
            Impact::Everything => self.add_everything(),
            Impact::Unknown => self.add_resync(Cause::Drift),
        }
    }

    fn add_connected(&mut self, net: IpNet, desired: &Desired) {
        let is_our_subnet = desired.local.addresses.iter().any(|own| net.contains(own));
        let holds_peers = desired.peers.addresses().within(net).next().is_some();
        if is_our_subnet {
            self.add_resync(Cause::Drift);
        } else if holds_peers {
            self.add_everything();
        } else if desired.config.cluster_cidrs.iter().any(|range| ip::overlap(*range, net)) {
            self.add_range(Cause::Drift, net);
        }
    }

    fn add_everything(&mut self) {
        for range in EVERYWHERE {
            self.add_range(Cause::Drift, range);
        }
    }
}
