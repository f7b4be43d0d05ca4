//! Reads a rule that has dropped a packet, in the words of the program that made it.

use nix::libc;

use super::journeys::Dropper;
use crate::base::ip::Family;
use crate::faults::{DroppingRule, Manager};
use crate::firewall::simulator::iptables;
use crate::netlink::Nftables;
use crate::nftables::program;
use crate::nftables::script::is_plain_name;

const LISTING_BYTES: u64 = 16 << 20;

pub async fn name(kernel: &mut Nftables, dropper: &Dropper) -> DroppingRule {
    let (nft_family, family) = match i32::from(dropper.family) {
        libc::NFPROTO_IPV4 => ("ip", Some(Family::V4)),
        libc::NFPROTO_IPV6 => ("ip6", Some(Family::V6)),
        libc::NFPROTO_ARP => ("arp", None),
        libc::NFPROTO_BRIDGE => ("bridge", None),
        libc::NFPROTO_NETDEV => ("netdev", None),
        _ => ("inet", None),
    };
    let (iptables, text) = match by_iptables(kernel, dropper, family).await {
        Some((program, text)) => (Some(program.to_owned()), text),
        None => (None, by_nft(dropper, nft_family).await),
    };
    let manager = if dropper.table == "firewalld" {
        Some(Manager::Firewalld { owns_table: kernel.is_owned(&dropper.table).await.unwrap_or(false) })
    } else {
        Manager::ufw_if(&dropper.chain, dropper.rule.is_none() && dropper.has_passed_ufw)
    };
    DroppingRule {
        iptables,
        nft_family: nft_family.to_owned(),
        table: dropper.table.clone(),
        hook: dropper.hook,
        base_chain: dropper.base_chain.clone(),
        chain: dropper.chain.clone(),
        text: dropper.rule.map(|handle| text.unwrap_or_else(|| format!("handle {handle}"))),
        reaches_end: dropper.reaches_end,
        manager,
    }
}

/// The program and the rule's text. `None` unless iptables made the chain, and can list it.
async fn by_iptables(
    kernel: &mut Nftables,
    dropper: &Dropper,
    family: Option<Family>,
) -> Option<(&'static str, Option<String>)> {
    let Dropper { table, chain, base_chain, .. } = dropper;
    if !iptables::TABLES.contains(&table.as_str()) || *base_chain != dropper.hook.iptables_chain() {
        return None;
    }
    let name = iptables::Programs::of(family?).nft;
    let listing = program::output(name, &["-t", table, "-S", chain], LISTING_BYTES).await.ok()?;
    let handles = kernel.rule_handles(dropper.family, table, chain).await.ok()?;
    let mut rules = handles.into_iter().zip(listing.lines().filter(|line| line.starts_with("-A ")));
    Some((name, rules.find(|(handle, _)| Some(*handle) == dropper.rule).map(|(_, line)| line.to_owned())))
}

async fn by_nft(Dropper { table, chain, rule, .. }: &Dropper, family: &str) -> Option<String> {
    let end = format!(" # handle {}", rule.filter(|_| is_plain_name(table) && is_plain_name(chain))?);
    let arguments = ["--handle", "--stateless", "--terse", "list", "chain", family, table, chain];
    let listing = program::output("nft", &arguments, LISTING_BYTES).await.ok()?;
    // The lines of the table and the chain have handles too.
    let mut rules = listing.lines().filter_map(|line| line.strip_suffix(&end)).filter(|line| !line.ends_with('{'));
    rules.next().map(|rule| rule.trim().to_owned())
}
