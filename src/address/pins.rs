//! The addresses that the operator or the kubelet named. Pure.

use std::net::IpAddr;

use super::eligibility::{filtered_out, unusable};
use super::evidence::Evidence;
use super::pick::{Pick, PinnedBy, Rule};
use crate::base::ip;
use crate::base::text::excerpt;

/// `--node-ip` wins over the kubelet's annotation. One address that cannot be used fails them all.
pub fn pins(evidence: Evidence<'_>) -> Result<Vec<Pick>, String> {
    let by_flag = &evidence.config.pinned;
    if by_flag.is_empty()
        && let Some(annotation) = evidence.provided
    {
        let by_kubelet = parse_annotation(annotation)?;
        return by_kubelet.into_iter().map(|address| pin(evidence, address, PinnedBy::Kubelet)).collect();
    }
    by_flag.iter().map(|address| pin(evidence, *address, PinnedBy::Flag)).collect()
}

fn pin(evidence: Evidence<'_>, address: IpAddr, by: PinnedBy) -> Result<Pick, String> {
    if let Some(flaw) = flaw(evidence, address) {
        return Err(format!("{address}, named by {by}, cannot be used: {flaw}; correct one or the other"));
    }
    let interface = evidence.host.interface_holding(address).unwrap_or_default();
    Ok(Pick { address, interface, rule: Rule::Pinned(by) })
}

fn flaw(evidence: Evidence<'_>, address: IpAddr) -> Option<String> {
    let Evidence { host, config, .. } = evidence;
    if evidence.provider_lists(address) {
        return None;
    }
    let Some(local) = host.find(address) else {
        return Some("no interface of this host has it".to_owned());
    };
    unusable(host, local).or_else(|| filtered_out(config, address, Some(&host.interface(local))))
}

fn parse_annotation(text: &str) -> Result<Vec<IpAddr>, String> {
    let addresses: Option<Vec<IpAddr>> = text.split(',').map(ip::parse_address).collect();
    match addresses.as_deref() {
        Some(&[only]) => Ok(vec![only]),
        Some(&[first, second]) if first.is_ipv4() != second.is_ipv4() => Ok(vec![first, second]),
        _ => Err(format!(
            "{}, {}, is not one address or one of each family; correct the kubelet's --node-ip",
            PinnedBy::Kubelet,
            excerpt(text)
        )),
    }
}
