//! The pod CIDRs of recently deleted Nodes, which stay fenced. Pure.

use std::time::Duration;

use ipnet::IpNet;
use tokio::time::Instant;

use crate::api::NODE_LIMIT;
use crate::base::prefix_map::{EVERYWHERE, PrefixMap};

/// Well beyond the 15 minutes for which TCP retransmits to a pod that is gone.
const LIFETIME: Duration = Duration::from_secs(3600);
const MAX_ENTRIES: usize = 2 * NODE_LIMIT;

#[derive(Debug, Default)]
pub struct DeletedCidrs {
    since: PrefixMap<Instant>,
    count: usize,
}

impl DeletedCidrs {
    pub fn insert(&mut self, range: IpNet, now: Instant) {
        self.count -= usize::from(self.since.remove(range, |_| true));
        if self.count < MAX_ENTRIES {
            self.since.insert(range, now);
            self.count += 1;
        }
    }

    pub fn expire(&mut self, now: Instant) {
        let old = std::mem::take(self);
        for (range, since) in EVERYWHERE.into_iter().flat_map(|family| old.since.within(family)) {
            if now < *since + LIFETIME {
                self.insert(range, *since);
            }
        }
    }

    pub fn overlapping(&self, region: IpNet) -> impl Iterator<Item = IpNet> {
        self.since.overlapping(region).map(|(range, _)| range)
    }

    pub fn all(&self) -> Vec<IpNet> {
        EVERYWHERE.into_iter().flat_map(|family| self.overlapping(family)).collect()
    }
}
