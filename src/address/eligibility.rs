//! Why an address cannot be the Node's. Pure.

use std::fmt::Display;
use std::net::IpAddr;

use super::host::Host;
use crate::base::ip::{self, Family};
use crate::config::{AddressConfig, Filter};
use crate::netlink::Address;

/// Why an address is not a candidate.
pub fn ineligible(host: &Host, config: &AddressConfig, address: &Address) -> Option<String> {
    let cluster_range = config.cluster_cidrs.iter().find(|range| range.contains(&address.ip()));
    unusable(host, address)
        .or_else(|| filtered_out(config, address.ip(), Some(&host.interface(address))))
        .or_else(|| cluster_range.map(|range| format!("inside the cluster range {range}")))
}

/// Why an address cannot be used at this moment.
pub fn unusable(host: &Host, address: &Address) -> Option<String> {
    if let Some(kind) = ip::unfit_for_node(address.ip()) {
        return Some(format!("a {kind} address"));
    }
    let link = host.link(address);
    let reason = if link.is_some_and(|link| link.has_our_name()) {
        "on the agent's own tunnel device"
    } else if link.is_some_and(|link| !link.enabled) {
        "its interface is down"
    } else if link.is_some_and(|link| !link.carrier) {
        "its interface has no carrier"
    } else if address.duplicate {
        "another host has it: duplicate address detection failed"
    } else if address.tentative {
        "tentative: duplicate address detection is still running"
    } else if address.temporary {
        "a temporary privacy address"
    } else if address.host_scope {
        "its scope is this host only"
    } else {
        return None;
    };
    Some(reason.to_owned())
}

/// Why `--interface` or `--subnet` rules an address out.
pub fn filtered_out(config: &AddressConfig, address: IpAddr, interface: Option<&str>) -> Option<String> {
    if let Some(name) = interface
        && let Some(reason) = refusal("--interface", config.interfaces.iter(), |glob| glob.matches(name))
    {
        return Some(reason);
    }
    // A range says nothing about the other family.
    let subnets = config.subnets.iter().filter(|filter| Family::of_net(filter.pattern) == Family::of(address));
    refusal("--subnet", subnets, |net| net.contains(&address))
}

/// An exclusion always wins. If there are inclusions, one must match.
fn refusal<'a, T: Display + 'a>(
    flag: &str,
    filters: impl Iterator<Item = &'a Filter<T>>,
    matches: impl Fn(&T) -> bool,
) -> Option<String> {
    let (exclusions, inclusions): (Vec<_>, Vec<_>) = filters.partition(|filter| filter.excludes);
    if let Some(filter) = exclusions.iter().find(|filter| matches(&filter.pattern)) {
        return Some(format!("excluded by {flag} !{}", filter.pattern));
    }
    if !inclusions.is_empty() && !inclusions.iter().any(|filter| matches(&filter.pattern)) {
        return Some(format!("not matched by {flag}"));
    }
    None
}
