//! The guard's `ip rule`s, which survive a flush of nftables. They let a plain packet through only if the guard's table
//! has marked it, so they change nothing while the table exists, and block plain pod traffic once it is gone.

use ipnet::IpNet;

use super::table::{Guard, MARK};
use crate::base::device::{Device, POD_BRIDGE, routed_pod_links};
use crate::base::ip::Family;
use crate::base::sysctl::{self, WHY_MARKS, mark_setting};
use crate::netlink::{Containers, Error, Netlink, OwnAction, OwnRule};

// Priorities, in the order in which a packet meets them.
const SERVICES: u32 = 107;
const ADMIT: u32 = 108;
const DROP_SOURCE: u32 = 109;
const DROP_DESTINATION: u32 = 110;
const LOOK_UP: u32 = 111;
const NO_DEFAULT: u32 = 112;
const END: u32 = 113;

/// In an order in which they can be added with no loss. `elsewhere` are those of this Node's pod CIDRs whose pods
/// are on unknown links.
fn wanted(guard: &Guard, links: &[String], elsewhere: &[IpNet]) -> Vec<OwnRule> {
    let mut rules = Vec::new();
    for family in Family::BOTH {
        let guarded = Vec::from_iter(guard.guarded().filter(|range| Family::of_net(*range) == family));
        if guarded.is_empty() {
            continue;
        }
        let rule = |priority, action| OwnRule::new(family, priority, action);
        let admit = rule(ADMIT, OwnAction::Goto(LOOK_UP));
        let shared = family.nets_in(&guard.shared_cidrs);
        let elsewhere = family.net_in(elsewhere);

        rules.push(rule(END, OwnAction::Nop));
        let services = family.nets_in(&guard.service_cidrs);
        rules.extend(services.map(|range| OwnRule { to: Some(range), ..rule(SERVICES, OwnAction::Goto(END)) }));
        for pods in guarded.iter().copied() {
            let to_shared = shared.clone().map(|range| (Some(pods), Some(range)));
            for (from, to) in [(None, Some(pods))].into_iter().chain(to_shared) {
                rules.push(OwnRule { from, to, ..rule(LOOK_UP, OwnAction::MainWithoutDefault) });
                rules.push(OwnRule { from, to, ..rule(NO_DEFAULT, OwnAction::Unreachable) });
            }
        }

        // The mark comes first, as it spares nearly every packet the rules for each pod's link.
        rules.push(OwnRule { mark: Some(MARK), ..admit.clone() });
        let trusted = ["lo"].into_iter().chain(links.iter().map(String::as_str));
        rules.extend(trusted.map(|link| OwnRule { in_link: Some(link.to_owned()), ..admit.clone() }));
        rules.extend(elsewhere.map(|pods| OwnRule { from: Some(pods), ..admit }));
        for pods in guarded {
            rules.push(OwnRule { from: Some(pods), ..rule(DROP_SOURCE, OwnAction::Blackhole) });
            let to_pods = OwnRule { to: Some(pods), ..rule(DROP_DESTINATION, OwnAction::Blackhole) };
            // Links that are not known cannot be given the setting for `rp_filter`, which IPv6 does not have.
            if elsewhere.is_none() || family == Family::V6 {
                rules.push(to_pods);
            } else {
                rules.extend(shared.clone().map(|range| OwnRule { from: Some(range), ..to_pods.clone() }));
            }
        }
    }
    rules
}

/// The links whose packets pass with no table to mark them. A rule cannot match a name by its beginning.
fn trusted_links() -> Result<Vec<String>, String> {
    let pods = routed_pod_links().map_err(|error| format!("cannot list the pods' links: {error}"))?;
    Ok([Device::Wireguard.name(), POD_BRIDGE].map(str::to_owned).into_iter().chain(pods).collect())
}

pub async fn keep(guard: &Guard) -> Result<(), String> {
    let links = trusted_links()?;
    links.iter().try_for_each(|link| sysctl::raise(&mark_setting(link), 1, WHY_MARKS))?;
    let changed = async { converge(wanted(guard, &links, &off_the_bridge(&guard.pod_cidrs).await?)).await }.await;
    if changed.map_err(|error| format!("cannot write the guard's ip rules: {error}"))? {
        tracing::info!("wrote the ip rules {SERVICES} to {END}: --encrypt is require");
    }
    Ok(())
}

/// Says whether there were any.
pub async fn remove() -> Result<bool, String> {
    let removed = converge(Vec::new()).await.map_err(|error| format!("cannot remove the guard's ip rules: {error}"))?;
    if removed {
        for setting in trusted_links()?.iter().map(|link| mark_setting(link)).filter(|it| sysctl::is_set(it)) {
            sysctl::write(&setting, "0", "--encrypt is not require")?;
        }
    }
    Ok(removed)
}

async fn off_the_bridge(pod_cidrs: &[IpNet]) -> Result<Vec<IpNet>, Error> {
    let mut kernel = Containers::open()?;
    let bridge = kernel.link_named(POD_BRIDGE).await?.map(|link| link.index);
    let mut elsewhere = Vec::new();
    for range in pod_cidrs {
        let some_pod = range.hosts().nth(2).unwrap_or(range.addr());
        if bridge.is_none() || kernel.link_towards(some_pod).await? != bridge {
            elsewhere.push(*range);
        }
    }
    Ok(elsewhere)
}

/// Says whether anything changed but the rules for single links, which come and go with pods.
async fn converge(wanted: Vec<OwnRule>) -> Result<bool, Error> {
    let mut netlink = Netlink::open()?;
    let installed = netlink.own_rules().await?;
    let missing: Vec<&OwnRule> = wanted.iter().filter(|rule| !installed.contains(rule)).collect();
    let mut stale: Vec<&OwnRule> = installed.iter().filter(|rule| !wanted.contains(rule)).collect();
    // A rule that drops must not outlast those that make its exceptions.
    stale.sort_by_key(|rule| !matches!(rule.action, OwnAction::Blackhole | OwnAction::Unreachable));
    for rule in &missing {
        netlink.add_rule(rule).await?;
    }
    for rule in &stale {
        netlink.delete_rule(rule).await?;
    }
    Ok(missing.iter().chain(&stale).any(|rule| rule.in_link.is_none()))
}
