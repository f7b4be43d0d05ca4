//! Reads the host's firewall. It lists only the tables that may filter pod traffic in general, and an
//! nftables table only when it has changed: kube-proxy's rules can run to tens of megabytes.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::fs;
use std::rc::Rc;
use std::time::Duration;

use tokio::time::Instant;

use super::nft::Detail;
use super::rules::{Table, filters_in_general};
use super::ruleset::Firewall;
use super::{iptables, listing};
use crate::base::ip::Family;
use crate::config::NetworkConfig;
use crate::firewall::peer_filter;
use crate::netlink::{FirewallEvent, FirewallMonitor, Nftables, TableId};
use crate::nftables::program;

/// Room for some two thousand rules. Parsing takes many times this for a moment.
const LISTING_BYTES: u64 = 512 << 10;
/// Larger with `--accept-forwarding`, since a table that is not read gets no accept rule.
const EDITED_LISTING_BYTES: u64 = 16 << 20;
const RETRY_FAILED: Duration = Duration::from_secs(300);
const RETRY_TOO_LONG: Duration = Duration::from_secs(3600);

/// kube-proxy and the kubelet write these again and again, and their rules are about particular Services.
const SERVICE_CHAINS: [&str; 12] = [
    "KUBE-EXTERNAL-SERVICES",
    "KUBE-FIREWALL",
    "KUBE-FORWARD",
    "KUBE-IPVS-FILTER",
    "KUBE-IPVS-OUT-FILTER",
    "KUBE-KUBELET-CANARY",
    "KUBE-NODE-PORT",
    "KUBE-NODEPORTS",
    "KUBE-PROXY-CANARY",
    "KUBE-PROXY-FIREWALL",
    "KUBE-SERVICES",
    "KUBE-SOURCE-RANGES-FIREWALL",
];

enum Listing {
    /// Empty if the table is dormant.
    Read(Vec<Rc<Table>>),
    /// Too long with the elements of its sets, which tend to change all the time.
    Terse(Vec<Rc<Table>>),
    Failed {
        retry_at: Instant,
    },
    /// Not listed again when it changes, as a large table tends to change all the time.
    TooLong {
        retry_at: Instant,
    },
}

#[derive(Default)]
struct Listings(BTreeMap<TableId, Listing>);

impl Listings {
    /// Drops the listings that the event makes stale, and says whether the firewall must be read again.
    fn invalidate(&mut self, event: FirewallEvent) -> bool {
        let is_too_long = |listing: &Listing| matches!(listing, Listing::TooLong { .. });
        let FirewallEvent::Changed { table, chain } = event else {
            self.0.retain(|_, listing| is_too_long(listing));
            return true;
        };
        let is_unread = match (self.0.get(&table), chain) {
            (Some(Listing::TooLong { .. }), _) | (Some(Listing::Terse(_)), None) => true,
            (_, chain) => chain.is_some_and(|chain| SERVICE_CHAINS.contains(&chain.as_str())),
        };
        if is_unread || !filters_in_general(&table.name) {
            return false;
        }
        self.0.remove(&table);
        true
    }

    async fn update(&mut self, mut present: Vec<TableId>, limit: u64) {
        present.retain(|table| filters_in_general(&table.name));
        self.0.retain(|table, listing| match listing {
            Listing::Read(_) | Listing::Terse(_) => present.contains(table),
            Listing::Failed { retry_at } | Listing::TooLong { retry_at } => {
                present.contains(table) && Instant::now() < *retry_at
            }
        });
        for table in present {
            if let Entry::Vacant(entry) = self.0.entry(table) {
                let listing = list(entry.key(), limit).await;
                entry.insert(listing);
            }
        }
    }
}

pub struct FirewallReader {
    /// Absent if the kernel has no nftables, or we may not ask it.
    sockets: Option<(FirewallMonitor, Nftables)>,
    listings: Listings,
    /// The size limit of one listing, in bytes.
    limit: u64,
}

impl FirewallReader {
    pub fn open(config: &NetworkConfig) -> FirewallReader {
        FirewallReader::with_limit(if config.accept_forwarding.is_on() { EDITED_LISTING_BYTES } else { LISTING_BYTES })
    }

    pub fn for_editing() -> FirewallReader {
        FirewallReader::with_limit(EDITED_LISTING_BYTES)
    }

    fn with_limit(limit: u64) -> FirewallReader {
        FirewallReader {
            sockets: FirewallMonitor::open().ok().zip(Nftables::open().ok()),
            listings: Listings::default(),
            limit,
        }
    }

    /// Returns when nftables has changed in a way that matters. Legacy iptables sends no events.
    pub async fn changed(&mut self) {
        let Some((monitor, _)) = &mut self.sockets else { return std::future::pending().await };
        let mut matters = false;
        while !matters {
            monitor.readable().await;
            monitor.drain(|event| matters |= self.listings.invalidate(event));
        }
    }

    pub async fn read(&mut self) -> Firewall {
        let mut firewall = Firewall::default();
        if let Some((monitor, nftables)) = &mut self.sockets {
            monitor.drain(|event| {
                self.listings.invalidate(event);
            });
            if let Ok(present) = nftables.tables().await {
                firewall.has_marking_table = present.iter().any(|table| table.name == peer_filter::TABLE);
                self.listings.update(present, self.limit).await;
            }
        }
        for (table, listing) in &self.listings.0 {
            match listing {
                Listing::Read(table) | Listing::Terse(table) => firewall.tables.extend(table.clone()),
                Listing::Failed { .. } => firewall.gaps.push(format!("cannot list the table {}", table.name)),
                Listing::TooLong { .. } => {
                    let limit = self.limit >> 10;
                    firewall.gaps.push(format!("the table {} is longer than the limit of {limit} KiB", table.name));
                }
            }
        }
        for family in Family::BOTH {
            add_legacy_tables(&mut firewall, family, self.limit).await;
        }
        firewall
    }
}

async fn list(id: &TableId, limit: u64) -> Listing {
    let by_iptables = listing::by_iptables(id, limit).await;
    let shared = |tables: Vec<Table>| tables.into_iter().map(Rc::new).collect();
    let failure = match (listing::by_nft(id, Detail::Full, LISTING_BYTES).await, by_iptables) {
        (Ok(Some(table)), Some(by_iptables)) => return Listing::Read(shared(table.merge_with_iptables(by_iptables))),
        (Ok(Some(table)), None) | (Err(_), Some(table)) => return Listing::Read(shared(vec![table])),
        (Ok(None), _) => return Listing::Read(Vec::new()),
        (Err(program::Error::TooLong), None) if limit > LISTING_BYTES => {
            match listing::by_nft(id, Detail::Terse, limit).await {
                Ok(table) => return Listing::Terse(shared(Vec::from_iter(table))),
                Err(failure) => failure,
            }
        }
        (Err(failure), None) => failure,
    };
    tracing::debug!("cannot list the nftables table {:?}, so its rules are not checked: {failure}", id.name);
    match failure {
        program::Error::TooLong if limit == LISTING_BYTES => {
            Listing::TooLong { retry_at: Instant::now() + RETRY_TOO_LONG }
        }
        program::Error::TooLong => Listing::TooLong { retry_at: Instant::now() + RETRY_FAILED },
        _ => Listing::Failed { retry_at: Instant::now() + RETRY_FAILED },
    }
}

async fn add_legacy_tables(firewall: &mut Firewall, family: Family, limit: u64) {
    let programs = iptables::Programs::of(family);
    let names = fs::read_to_string(programs.legacy_tables).unwrap_or_default();
    for name in names.lines().filter(|name| filters_in_general(name)) {
        match program::output(&format!("{}-save", programs.legacy), &["-t", name], limit).await {
            Ok(saved) => {
                firewall.tables.extend(iptables::parse(&saved, programs.legacy, family).into_iter().map(Rc::new));
            }
            Err(_) => firewall.gaps.push(format!("cannot list the legacy table {name}")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_change_that_may_bear_on_all_pods_is_worth_a_listing() {
        let id = |name: &str| TableId { family: Some(Family::V4), name: name.to_owned() };
        for (table, chain, matters) in [
            ("filter", Some("FORWARD"), true),
            ("filter", Some("KUBE-ROUTER-FORWARD"), true),
            ("filter", None, true),
            ("new", None, true),
            ("filter", Some("KUBE-SERVICES"), false),
            ("nat", Some("POSTROUTING"), false),
            ("kube-proxy", Some("filter-forward"), false),
            ("kube-node-agent", None, false),
            ("kube-node-agent-peers", None, false),
            ("kube-node-agent-peers", Some("forward"), false),
            ("bans", None, false),
            ("bans", Some("input"), true),
            ("blocklist", None, false),
        ] {
            let too_long = Listing::TooLong { retry_at: Instant::now() };
            let mut listings = Listings(
                [
                    (id("filter"), Listing::Read(Vec::new())),
                    (id("blocklist"), too_long),
                    (id("bans"), Listing::Terse(Vec::new())),
                ]
                .into(),
            );
            let event = FirewallEvent::Changed { table: id(table), chain: chain.map(str::to_owned) };
            assert_eq!(listings.invalidate(event), matters, "{table} {chain:?}");
            assert_eq!(listings.0.contains_key(&id("filter")), !matters || table != "filter", "{table} {chain:?}");
        }
    }
}
