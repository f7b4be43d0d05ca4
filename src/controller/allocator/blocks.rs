//! The blocks of a subnet, numbered from 0, and how many of a range's are in use. Pure.

use std::net::IpAddr;
use std::ops::Range;

use ipnet::IpNet;
use serde::Serialize;

use crate::base::ip::{self, bits};
use crate::config::{PodRange, Subnet};

fn host_bits(subnet: Subnet) -> u8 {
    subnet.cidr.max_prefix_len() - subnet.mask_size
}

pub fn count(subnet: Subnet) -> u128 {
    1 << (subnet.mask_size - subnet.cidr.prefix_len())
}

pub fn block(subnet: Subnet, number: u128) -> Option<IpNet> {
    let first = bits(subnet.cidr.network()) + (number << host_bits(subnet));
    IpNet::new(ip::from_bits(subnet.cidr, first), subnet.mask_size).ok()
}

/// The numbers of the blocks that `net` overlaps.
pub fn touched_by(subnet: Subnet, net: IpNet) -> Range<u128> {
    if !ip::overlap(subnet.cidr, net) {
        return 0..0;
    }
    let part = if net.contains(&subnet.cidr) { subnet.cidr } else { net };
    let number = |address: IpAddr| (bits(address) - bits(subnet.cidr.network())) >> host_bits(subnet);
    number(part.network())..number(part.broadcast()) + 1
}

pub fn is_block_of(subnet: Subnet, net: IpNet) -> bool {
    subnet.cidr.contains(&net) && net.prefix_len() == subnet.mask_size
}

/// How many blocks overlap none of `taken`.
fn count_free<'a>(subnet: Subnet, taken: impl Iterator<Item = &'a IpNet>) -> u128 {
    let mut spans: Vec<Range<u128>> = taken.map(|net| touched_by(subnet, *net)).collect();
    spans.sort_by_key(|span| span.start);
    let (mut free, mut next) = (0, 0);
    for span in spans {
        free += span.start.saturating_sub(next);
        next = next.max(span.end);
    }
    free + count(subnet) - next
}

/// With both families, the figures are those of the family that runs out first.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct RangeUse {
    pub cidr: String,
    pub node_selector: String,
    /// Those that are clear of the Service ranges.
    pub blocks: u64,
    pub used: u64,
    /// The free blocks in this range, and in the others that would take any Node which this one takes.
    pub spare: u64,
}

/// `held` are all Nodes' pod CIDRs.
pub fn usage(ranges: &[PodRange], services: &[IpNet], held: &[IpNet]) -> Vec<RangeUse> {
    let room = |range: &PodRange, held: &[IpNet]| -> u64 {
        let free = range.subnets.iter().map(|subnet| count_free(*subnet, services.iter().chain(held))).min();
        free.unwrap_or(0).try_into().unwrap_or(u64::MAX)
    };
    let free: Vec<(&PodRange, u64)> = ranges.iter().map(|range| (range, room(range, held))).collect();
    let of_range = |&(range, own): &(&PodRange, u64)| {
        let blocks = room(range, &[]);
        let others = free.iter().filter(|(other, _)| other.selector.selects_all() || other.selector == range.selector);
        RangeUse {
            cidr: range.name(),
            node_selector: range.selector.to_string(),
            blocks,
            used: blocks - own,
            spare: others.map(|(_, free)| *free).fold(0, u64::saturating_add),
        }
    };
    free.iter().map(of_range).collect()
}
