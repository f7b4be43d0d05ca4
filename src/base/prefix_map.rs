//! Values by prefix, with look-ups whose cost does not grow with their number.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{Ipv4Addr, Ipv6Addr};

use ipnet::{IpNet, Ipv4Net, Ipv6Net};
use smallvec::SmallVec;

pub const ALL_IPV4: IpNet = IpNet::V4(Ipv4Net::new_assert(Ipv4Addr::UNSPECIFIED, 0));
pub const ALL_IPV6: IpNet = IpNet::V6(Ipv6Net::new_assert(Ipv6Addr::UNSPECIFIED, 0));
pub const EVERYWHERE: [IpNet; 2] = [ALL_IPV4, ALL_IPV6];

#[derive(Clone, Debug)]
pub struct PrefixMap<T> {
    values: BTreeMap<IpNet, SmallVec<[T; 1]>>,
    /// Every prefix length that was ever inserted. A search for covering entries tries only these.
    lengths: BTreeSet<u8>,
}

impl<T> Default for PrefixMap<T> {
    fn default() -> PrefixMap<T> {
        PrefixMap { values: BTreeMap::new(), lengths: BTreeSet::new() }
    }
}

/// Prefixes sort by address and then by length, so those inside `net` stand together.
pub fn span(net: IpNet) -> std::ops::RangeInclusive<IpNet> {
    net..=net.broadcast().into()
}

impl<T> PrefixMap<T> {
    pub fn insert(&mut self, net: IpNet, value: T) {
        self.lengths.insert(net.prefix_len());
        self.values.entry(net).or_default().push(value);
    }

    /// Removes the first value at `net` that matches, and says whether there was one.
    pub fn remove(&mut self, net: IpNet, matches: impl Fn(&T) -> bool) -> bool {
        let Some(values) = self.values.get_mut(&net) else { return false };
        let Some(index) = values.iter().position(matches) else { return false };
        values.remove(index);
        if values.is_empty() {
            self.values.remove(&net);
        }
        true
    }

    /// Removes and returns the values at `net` or inside it.
    pub fn take_within(&mut self, net: IpNet) -> impl Iterator<Item = T> {
        self.values.extract_if(span(net), |_, _| true).flat_map(|(_, values)| values)
    }

    pub fn at(&self, net: IpNet) -> &[T] {
        self.values.get(&net).map_or(&[], SmallVec::as_slice)
    }

    pub fn values(&self) -> impl Iterator<Item = &T> {
        self.values.values().flatten()
    }

    /// Entries at `net` or inside it.
    pub fn within(&self, net: IpNet) -> impl Iterator<Item = (IpNet, &T)> {
        self.values.range(span(net)).flat_map(|(net, values)| values.iter().map(|value| (*net, value)))
    }

    /// Entries at `net` or around it, the widest first.
    pub fn covering(&self, net: IpNet) -> impl Iterator<Item = (IpNet, &T)> {
        let lengths = self.lengths.range(..=net.prefix_len());
        let wider = lengths.filter_map(move |length| IpNet::new(net.addr(), *length).ok());
        wider.map(|net| net.trunc()).flat_map(|net| self.at(net).iter().map(move |value| (net, value)))
    }

    /// An entry at `net` itself comes twice.
    pub fn overlapping(&self, net: IpNet) -> impl Iterator<Item = (IpNet, &T)> {
        self.covering(net).chain(self.within(net))
    }
}
