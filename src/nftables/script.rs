//! Pieces of nft's language, spelt as `nft list` prints them. Pure.

use ipnet::IpNet;

use crate::base::device::POD_LINKS;
use crate::base::ip::Family;

pub fn chain(name: &str, body: &str) -> String {
    format!("chain {name} {{\n{body}}}\n")
}

pub fn as_nft_prints(range: IpNet) -> String {
    if range.prefix_len() == range.max_prefix_len() { range.addr().to_string() } else { range.to_string() }
}

/// `rules` gets `ip` or `ip6`, and the number that ends the name of that family's sets.
pub fn for_each_family(rules: impl Fn(&str, u8) -> String) -> String {
    rules(nft_keyword(Family::V4), 4) + &rules(nft_keyword(Family::V6), 6)
}

/// `rules` gets `ip` or `ip6`, and the range.
pub fn for_each_range(ranges: &[IpNet], rules: impl Fn(&str, &str) -> String) -> String {
    ranges.iter().map(|range| rules(nft_keyword(Family::of_net(*range)), &as_nft_prints(*range))).collect()
}

pub fn nft_keyword(family: Family) -> &'static str {
    match family {
        Family::V4 => "ip",
        Family::V6 => "ip6",
    }
}

/// `rules` gets each pattern for the links that lead to pods, in quotes.
pub fn for_each_pod_link(rules: impl Fn(&str) -> String) -> String {
    POD_LINKS.iter().map(|link| rules(&format!("\"{link}\""))).collect()
}

/// Whether another program's name for a table, a chain or a link can stand in a script. nft cannot quote any other.
pub fn is_plain_name(name: &str) -> bool {
    !name.starts_with('-') && name.chars().all(|it| it.is_ascii_alphanumeric() || "_-./".contains(it))
}
