//! Strict `rp_filter` while a pair of hosts changes its path: between plain and encrypted, or direct and tunnelled.
//!
//! The two cannot move at one instant, and a strict link drops what the slower still sends by it. So that link is
//! loose for the time of the change, and then gets its own setting back. That is 30 s after the last move, or up to
//! 80 s in a large cluster.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::device;
use super::peers::WireguardPeers;
use crate::base::device::Device;
use crate::base::store::{self, Stored};
use crate::base::sysctl::RpFilter;
use crate::health::{Health, Severity};
use crate::network::{Kernel, View};

const SUBJECT: &str = "rp_filter";
/// Added to the time that a peer may take to notice a handshake.
const MARGIN: Duration = Duration::from_secs(20);
const WHY: &str = "a peer may still send by another path than this host does";

/// The links' original settings. They are stored before they are changed, so that a crash leaves no link loose for
/// good.
#[derive(Default, Serialize, Deserialize)]
pub struct SavedRpFilters {
    pub links: BTreeMap<String, RpFilter>,
}

impl Stored for SavedRpFilters {
    const FILE: &'static str = "rp-filter.json";
    const VERSION: u32 = 1;
    const IS_CACHE: bool = false;
}

impl SavedRpFilters {
    /// A link that has gone, or that someone has set since, is left alone.
    pub fn restore(&self, kernel: &mut impl Kernel) -> Result<(), String> {
        for (link, before) in &self.links {
            if kernel.rp_filter(link) == Some(RpFilter::Loose) {
                kernel.set_rp_filter(link, *before, "no route is moving to another path any more")?;
            }
        }
        Ok(())
    }
}

pub struct ReversePath {
    state_dir: PathBuf,
    saved: SavedRpFilters,
    restore_at: Option<Instant>,
    /// Whether a link is loose for a move between the plain paths, which does not end with the encryption.
    has_plain_move: bool,
}

impl ReversePath {
    pub fn new(state_dir: &Path) -> ReversePath {
        ReversePath {
            state_dir: state_dir.to_owned(),
            saved: SavedRpFilters::default(),
            restore_at: None,
            has_plain_move: false,
        }
    }

    /// Takes over what an earlier run has left loose.
    pub async fn resume(&mut self, view: &View<'_>) {
        self.saved = store::load(&self.state_dir).await.unwrap_or_default();
        self.postpone(view);
    }

    pub fn restore_at(&self) -> Option<Instant> {
        self.restore_at
    }

    fn postpone(&mut self, view: &View<'_>) {
        let until = Instant::now() + WireguardPeers::slow_interval(view) + MARGIN;
        self.restore_at = if self.saved.links.is_empty() { None } else { Some(until) };
    }

    /// Makes those of the links loose that are strict, until peers have had time to move their routes.
    pub async fn loosen(&mut self, kernel: &mut impl Kernel, view: &View<'_>, links: &BTreeSet<u32>, health: &Health) {
        if links.is_empty() {
            return;
        }
        for link in &BTreeSet::from_iter(links.iter().map(|link| view.kernel.link_name(*link))) {
            let Some(own) = own_setting_if_strict(kernel, link) else { continue };
            self.saved.links.insert(link.clone(), own);
            let saved = store::save(&self.state_dir, &self.saved).await;
            let set = kernel.set_rp_filter(link, RpFilter::Loose, WHY);
            health.track(SUBJECT, Severity::Warning, set.and(saved));
        }
        self.postpone(view);
    }

    /// As [`ReversePath::loosen`], for a route that moves between the direct path and the tunnel.
    pub async fn loosen_for_move(
        &mut self,
        kernel: &mut impl Kernel,
        view: &View<'_>,
        links: &BTreeSet<u32>,
        health: &Health,
    ) {
        self.has_plain_move |= !links.is_empty();
        self.loosen(kernel, view, links, health).await;
    }

    /// udev may give a new device the host's default after we have set ours. WireGuard's is always loose, as it
    /// checks each packet's source against the peer that sent it.
    pub fn keep_loose(&self, kernel: &mut impl Kernel, health: &Health) {
        let changing = self.saved.links.keys().map(|link| (link.as_str(), WHY));
        for (link, why) in changing.chain([(Device::Wireguard.name(), "a peer may encrypt before this host does")]) {
            if own_setting_if_strict(kernel, link).is_some() {
                health.track(SUBJECT, Severity::Warning, kernel.set_rp_filter(link, RpFilter::Loose, why));
            }
        }
    }

    /// The links stay loose for as long as the device is being drained.
    pub async fn restore_if_due(&mut self, kernel: &mut impl Kernel, view: &View<'_>, health: &Health) {
        if !self.restore_at.is_some_and(|due| (view.is_drained && !self.has_plain_move) || due <= Instant::now()) {
            return;
        }
        if view.config.encrypt.is_off() && device::ready(view).is_some() {
            return self.postpone(view);
        }
        (self.restore_at, self.has_plain_move) = (None, false);
        if health.track(SUBJECT, Severity::Warning, self.saved.restore(kernel)).is_some() {
            self.saved = SavedRpFilters::default();
            let deleted = store::delete(&self.state_dir.join(SavedRpFilters::FILE)).await;
            let deleted = deleted.map_err(|error| format!("cannot remove {}: {error}", SavedRpFilters::FILE));
            health.track(SUBJECT, Severity::Warning, deleted);
        }
    }
}

/// The kernel goes by the greater of a link's setting and the one for all.
fn own_setting_if_strict(kernel: &impl Kernel, link: &str) -> Option<RpFilter> {
    let own = kernel.rp_filter(link)?;
    if own.max(kernel.rp_filter("all")?) == RpFilter::Strict { Some(own) } else { None }
}
