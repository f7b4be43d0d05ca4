//! Reconciles the peer filter and its sets. It is a task of its own, so that a slow disk cannot delay a new peer.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep};

use super::inputs::RuleInputs;
use super::marks;
use super::members::{Element, Members, SETS};
use super::rules::{self, TABLE};
use crate::api::NodeEvent;
use crate::base::retry::{Backoff, RateLimiter, until};
use crate::config::NetworkConfig;
use crate::health::{Health, Readiness, Severity};
use crate::netlink;
use crate::network::{Report, Synced};
use crate::nftables::{ManagedTable, OwnTables, Reconciled};
use crate::peers::Peer;

const SUBJECT: &str = "the peer filter";
const RECHECK: Duration = Duration::from_secs(10);

/// Whether anything has switched conntrack on in this network namespace. Our own connections then have entries.
pub fn is_tracking_connections() -> bool {
    std::fs::read_to_string("/proc/sys/net/netfilter/nf_conntrack_count").is_ok_and(|count| count.trim() != "0")
}

pub struct PeerFilterTask<T> {
    config: NetworkConfig,
    tables: T,
    is_tracking: fn() -> bool,
    health: Rc<Health>,
    readiness: Readiness,
    table: ManagedTable,
    /// The table's text, keyed by its inputs: the report, the number of netmasks and whether conntrack is on.
    definition: Option<((Report, usize, bool), String)>,
    members: Members,
    /// Whether there is a list of peers, if only a stored one.
    has_list: bool,
    /// Whether the kernel's sets match `members`, apart from its pending changes.
    are_sets_current: bool,
}

impl<T: OwnTables> PeerFilterTask<T> {
    pub fn new(config: NetworkConfig, tables: T, is_tracking: fn() -> bool, health: Rc<Health>) -> PeerFilterTask<T> {
        PeerFilterTask {
            members: Members::new(config.cluster_cidrs.clone()),
            config,
            tables,
            is_tracking,
            readiness: Readiness::new(health.clone(), SUBJECT),
            health,
            table: ManagedTable::new(TABLE, "only peers may use the tunnel", marks::is_shielded),
            definition: None,
            has_list: false,
            are_sets_current: false,
        }
    }

    /// `peers` gets each change before the report that it leads to. Returns only if the settings need no peer filter.
    pub async fn run(
        mut self,
        mut reports: watch::Receiver<Option<Report>>,
        mut peers: mpsc::UnboundedReceiver<NodeEvent<Rc<Peer>>>,
    ) {
        if !rules::is_wanted(&self.config) {
            drop(peers);
            return self.remove_table(reports).await;
        }
        let inherited = self.read_sets(TABLE).await.unwrap_or_default();
        self.members.inherit(inherited.into_iter().collect());
        let mut limiter = RateLimiter::new(Duration::from_secs(1), 10);
        let mut retry = Backoff::new(Duration::from_millis(50), RECHECK);
        let mut is_tracking = false;
        loop {
            let report = reports.borrow_and_update().clone();
            while let Ok(event) = peers.try_recv() {
                self.note(event);
            }
            is_tracking = is_tracking || (self.is_tracking)();
            if let Some(report) = report.filter(|report| self.may_filter(report)) {
                self.readiness.clone().supervised(self.keep(&report, is_tracking)).await;
            }
            // A new peer is shut out for as long as the sets are behind.
            if self.are_sets_current {
                retry.reset();
            }
            let recheck_at = Instant::now() + if self.are_sets_current { RECHECK } else { retry.delay() };
            let netmask_count = self.members.netmasks().len();
            // Most wake-ups are for one peer, and need no look at the rules.
            loop {
                tokio::select! {
                    Some(event) = peers.recv() => self.note(event),
                    () = until(self.members.next_expiry()) => self.members.expire(Instant::now()),
                    Ok(()) = reports.changed() => break,
                    () = tokio::time::sleep_until(recheck_at) => break,
                    _ = self.tables.touched(&[TABLE]) => {
                        limiter.wait().await;
                        self.table.invalidate();
                        break;
                    }
                }
                let has_failed = self.are_sets_current && self.write_changes().is_err();
                if has_failed || self.members.netmasks().len() != netmask_count {
                    break;
                }
            }
        }
    }

    fn note(&mut self, event: NodeEvent<Rc<Peer>>) {
        self.has_list |= matches!(event, NodeEvent::Listed(_));
        self.members.note(event, Instant::now());
    }

    /// A filter that lacks this Node's address or its peers would cut a working tunnel, or one that peers are about to
    /// use.
    fn may_filter(&self, report: &Report) -> bool {
        let is_tunnelling = report.underlays.iter().any(|underlay| underlay.tunnel_peer.is_some());
        !report.local.addresses.is_empty() && (self.has_list || !(is_tunnelling || self.config.adopt_routes))
    }

    async fn keep(&mut self, report: &Report, is_tracking: bool) {
        let is_synced = report.synced == Synced::Everything;
        self.members.set_own(&report.local.addresses, self.config.port, Instant::now());
        if is_synced {
            self.members.inherit(Vec::new());
        }
        let wanted = self.definition(report, is_tracking);
        let elements = || rules::elements(self.members.all());
        // Until everything is synced, the devices keep their earlier port and VNI, so the earlier filter stays too.
        let may_stay = |found: &str| !is_synced && found.contains("drop");
        let outcome = match self.table.keep(&mut self.tables, wanted, elements, may_stay, &self.health).await {
            Ok(outcome) => outcome,
            Err(error) => {
                self.are_sets_current = false;
                let message = format!("cannot filter the tunnel, so any machine can send packets through it: {error}");
                return self.readiness.raise(Severity::Unmet, message);
            }
        };
        let is_current = outcome == Reconciled::Skipped && self.are_sets_current && self.write_changes().is_ok();
        match if is_current { Ok(()) } else { self.resync_sets().await } {
            Ok(()) if is_synced => self.readiness.clear(),
            Ok(()) => self.readiness.raise(Severity::Starting, "the peer filter is waiting for the list of peers"),
            // Another program never stopped changing nftables. The loop tries again.
            Err(netlink::Error::Interrupted) => {}
            Err(error) if error.is(nix::errno::Errno::ENOENT) => self.table.invalidate(),
            Err(error) => {
                let message = format!("cannot update the peer filter, so new peers cannot use the tunnel: {error}");
                self.readiness.raise(Severity::Fault, message);
            }
        }
    }

    /// Builds the text only when its inputs have changed. Netmasks are never removed, so their number shows a change.
    fn definition(&mut self, report: &Report, is_tracking: bool) -> String {
        let inputs = RuleInputs { config: &self.config, report, netmasks: self.members.netmasks() };
        let key = (report.clone(), inputs.netmasks.len(), is_tracking);
        self.definition.take_if(|(built_from, _)| *built_from != key);
        self.definition.get_or_insert_with(|| (key, rules::table(&inputs, is_tracking))).1.clone()
    }

    fn write_changes(&mut self) -> Result<(), netlink::Error> {
        let changes = self.members.take_changes();
        let written = self.table.copies().iter().try_for_each(|copy| self.tables.change_elements(copy, &changes));
        self.are_sets_current = written.is_ok();
        written
    }

    async fn resync_sets(&mut self) -> Result<(), netlink::Error> {
        self.are_sets_current = false;
        self.members.take_changes();
        for copy in self.table.copies() {
            let found = self.read_sets(&copy).await?;
            self.tables.change_elements(&copy, &self.members.difference(&found))?;
        }
        self.are_sets_current = true;
        Ok(())
    }

    async fn read_sets(&mut self, table: &str) -> Result<BTreeSet<Element>, netlink::Error> {
        let mut found = BTreeSet::new();
        for (set, _) in SETS {
            let keys = self.tables.elements(table, set).await?;
            found.extend(keys.iter().filter_map(|key| Element::from_key(set, key)));
        }
        Ok(found)
    }

    /// Removes the table of earlier settings, once routing has removed their tunnel.
    async fn remove_table(mut self, mut reports: watch::Receiver<Option<Report>>) {
        reports.wait_for(|report| report.as_ref().is_some_and(|it| it.synced == Synced::Everything)).await.ok();
        loop {
            match self.tables.remove(TABLE).await {
                Ok(was_there) => {
                    if was_there {
                        tracing::info!("removed the nftables table inet {TABLE}, as there is no tunnel");
                    }
                    return self.readiness.clear();
                }
                Err(error) => self.readiness.raise(Severity::Warning, format!("cannot remove inet {TABLE}: {error}")),
            }
            sleep(RECHECK).await;
        }
    }
}
