//! The pod CIDRs of Nodes that were lately deleted. Pure.

use std::time::Duration;

use ipnet::IpNet;
use tokio::time::Instant;

use crate::api::NODE_LIMIT;
use crate::base::prefix_map::{EVERYWHERE, PrefixMap};

/// Well beyond the quarter of an hour for which TCP repeats itself to a pod that is gone.
const LIFETIME: Duration = Duration::from_secs(3600);
const MOST: usize = 2 * NODE_LIMIT;

#[derive(Debug, Default)]
pub struct Departed {
    since: PrefixMap<Instant>,
    count: usize,
}

impl Departed {
    pub fn insert(&mut self, range: IpNet, now: Instant) {
        self.count -= usize::from(self.since.remove(range, |_| true));
        if self.count < MOST {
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
