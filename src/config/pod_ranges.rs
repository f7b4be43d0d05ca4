//! The cluster's setting `podRanges`: the ranges from which the controller gives Nodes their pod CIDRs. Pure.

use ipnet::IpNet;
use kube::core::Selector;
use serde::{Deserialize, Serialize};

use super::file::Items;
use super::{selector, values};
use crate::base::ip::{self, Family};
use crate::base::text::{excerpt, join};

pub const KEY: &str = "podRanges";
const MAX_RANGES: usize = 16;
/// A block needs addresses for its network, the gateway and a pod.
const FEWEST_HOST_BITS: u8 = 2;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "Written", into = "Written")]
pub struct PodRange {
    /// One for each family, in the order of a Node's pod CIDRs.
    pub subnets: Vec<Subnet>,
    pub selector: Selector,
}

/// A range in one family, cut into blocks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Subnet {
    pub cidr: IpNet,
    /// The prefix length of each block.
    pub mask_size: u8,
}

impl PodRange {
    pub fn cidrs(&self) -> impl Iterator<Item = IpNet> {
        self.subnets.iter().map(|subnet| subnet.cidr)
    }

    pub fn name(&self) -> String {
        join(self.cidrs(), ",")
    }
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Written {
    cidr: Items,
    node_mask_size: Option<Items>,
    node_selector: Option<Items>,
}

impl From<PodRange> for Written {
    fn from(range: PodRange) -> Written {
        let text = |text: String| Items(vec![text]);
        Written {
            cidr: text(range.name()),
            node_mask_size: Some(text(join(range.subnets.iter().map(|subnet| subnet.mask_size), ","))),
            node_selector: Some(text(range.selector.to_string())),
        }
    }
}

impl TryFrom<Written> for PodRange {
    type Error = String;

    fn try_from(written: Written) -> Result<PodRange, String> {
        let text = |items: Option<Items>| items.map(|items| items.0.join(",")).unwrap_or_default();
        let cidrs = written.cidr.0.join(",");
        let named = |why: String| format!("{KEY}: {}: {why}", excerpt(&cidrs));
        let selector = selector::parse(&text(written.node_selector));
        Ok(PodRange {
            subnets: subnets(&cidrs, &text(written.node_mask_size)).map_err(named)?,
            selector: selector.map_err(|why| named(format!("in its nodeSelector, {why}")))?,
        })
    }
}

fn subnets(cidrs: &str, mask_sizes: &str) -> Result<Vec<Subnet>, String> {
    let cidrs: Vec<IpNet> = values::flatten(&[values::list(values::range)(cidrs)?]);
    if cidrs.is_empty() || Family::all_in(&cidrs).len() < cidrs.len() {
        return Err("give one range, or one for IPv4 and one for IPv6; any other gets an entry of its own".to_owned());
    }
    let number = |text: &str| text.parse().map_err(|_| format!("nodeMaskSize {} is no prefix length", excerpt(text)));
    let mut sizes: Vec<u8> = values::flatten(&[values::list(number)(mask_sizes)?]);
    if sizes.is_empty() {
        sizes = cidrs.iter().map(|cidr| if cidr.addr().is_ipv4() { 24 } else { 64 }).collect();
    } else if sizes.len() != cidrs.len() {
        return Err("nodeMaskSize needs one number for each range, in their order, such as \"24,64\"".to_owned());
    }
    cidrs.into_iter().zip(sizes).map(|(cidr, mask_size)| checked(Subnet { cidr, mask_size })).collect()
}

fn checked(subnet @ Subnet { cidr, mask_size }: Subnet) -> Result<Subnet, String> {
    let longest = cidr.max_prefix_len() - FEWEST_HOST_BITS;
    if mask_size < cidr.prefix_len() {
        Err(format!("{cidr} holds no block of /{mask_size}; give a wider range, or a greater nodeMaskSize"))
    } else if mask_size > longest {
        Err(format!("a block of /{mask_size} has no room for a pod; give a nodeMaskSize of at most {longest}"))
    } else {
        Ok(subnet)
    }
}

/// All their CIDRs, if they may stand together. The first of those decides which family is a Node's primary one, so
/// ranges with both families come first.
pub fn cluster_cidrs(ranges: &[PodRange]) -> Result<Vec<IpNet>, String> {
    if ranges.len() > MAX_RANGES {
        return Err(format!("{KEY}: {} ranges are more than the limit of {MAX_RANGES}; give wider ones", ranges.len()));
    }
    let mut ordered = Vec::from_iter(ranges);
    ordered.sort_by_key(|range| range.subnets.len() == 1);
    let subnets = || ranges.iter().flat_map(|range| range.subnets.iter().copied());
    if let Some((a, b)) = subnets().find_map(|a| Some((a, subnets().find(|b| takes_macs_of(a, *b))?))) {
        return Err(format!(
            "{KEY}: the blocks of {} and {} would get the same tunnel MACs; give ranges that differ in their third group",
            a.cidr, b.cidr
        ));
    }
    let cidrs: Vec<IpNet> = ordered.into_iter().flat_map(PodRange::cidrs).collect();
    match ip::first_overlap(&cidrs) {
        Some((a, b)) => Err(format!("{KEY}: {a} overlaps {b}; give ranges that lie apart")),
        None => Ok(cidrs),
    }
}

/// Whether the Nodes in `a` could leave `b` with no usable block. The allocator skips a block whose tunnel MAC another
/// has, which does no harm where there are far more blocks than Nodes.
fn takes_macs_of(a: Subnet, b: Subnet) -> bool {
    const PLENTY_OF_BITS: u8 = 16;
    let varying = |subnet: Subnet| {
        let places = 128 - subnet.mask_size..128 - subnet.cidr.prefix_len();
        places.fold(0, |mask, place| mask | ip::fold(1 << place))
    };
    let are_apart = a.cidr.addr().is_ipv6() && b.cidr.addr().is_ipv6() && !ip::overlap(a.cidr, b.cidr);
    let difference = ip::fold(ip::bits(a.cidr.network()) ^ ip::bits(b.cidr.network()));
    are_apart && b.mask_size - b.cidr.prefix_len() < PLENTY_OF_BITS && difference & !(varying(a) | varying(b)) == 0
}
