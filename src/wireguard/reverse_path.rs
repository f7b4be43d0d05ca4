//! Strict `rp_filter` while a pair of hosts changes between plain and encrypted routes.
//!
//! The two cannot move at one instant, and a strict link drops what the slower still sends in plain. So that link is
//! loose for the time of the change, and then gets its own setting back.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use crate::base::device::Device;
use crate::base::store::{self, Stored};
use crate::base::sysctl::RpFilter;
use crate::health::{Health, Severity};
use crate::network::Kernel;

const SUBJECT: &str = "rp_filter";
const WHY: &str = "a peer may send in plain while this host encrypts";

/// Each link's own setting from before. It is stored first, so that a crash leaves no link loose for good.
#[derive(Default, Serialize, Deserialize)]
pub struct Loosened {
    pub links: BTreeMap<String, RpFilter>,
}

impl Stored for Loosened {
    const FILE: &'static str = "rp-filter.json";
    const VERSION: u32 = 1;
    const IS_CACHE: bool = false;
}

impl Loosened {
    /// A link that has gone, or that someone has set since, is left alone.
    pub fn restore(&self, kernel: &mut impl Kernel) -> Result<(), String> {
        for (link, before) in &self.links {
            if kernel.rp_filter(link) == Some(RpFilter::Loose) {
                kernel.set_rp_filter(link, *before, "no pair of hosts is changing over any more")?;
            }
        }
        Ok(())
    }
}

pub struct ReversePath {
    state_dir: PathBuf,
    loosened: Loosened,
    restore_at: Option<Instant>,
}

impl ReversePath {
    pub fn new(state_dir: &Path) -> ReversePath {
        ReversePath { state_dir: state_dir.to_owned(), loosened: Loosened::default(), restore_at: None }
    }

    /// Takes over what an earlier run has left loose.
    pub async fn resume(&mut self, until: Instant) {
        self.loosened = store::load(&self.state_dir).await.unwrap_or_default();
        self.postpone(until);
    }

    pub fn restore_at(&self) -> Option<Instant> {
        self.restore_at
    }

    pub fn postpone(&mut self, until: Instant) {
        self.restore_at = if self.loosened.links.is_empty() { None } else { Some(until) };
    }

    pub async fn loosen(
        &mut self,
        kernel: &mut impl Kernel,
        links: &BTreeSet<String>,
        until: Instant,
        health: &Health,
    ) {
        for link in links {
            let Some(own) = own_setting_if_strict(kernel, link) else { continue };
            self.loosened.links.insert(link.clone(), own);
            let saved = store::save(&self.state_dir, &self.loosened).await;
            let set = kernel.set_rp_filter(link, RpFilter::Loose, WHY);
            health.track(SUBJECT, Severity::Warning, set.and(saved));
        }
        self.postpone(until);
    }

    /// udev may give a new device the host's default after we have set ours. WireGuard's is always loose, as it
    /// checks each packet's source against the peer that sent it.
    pub fn keep_loose(&self, kernel: &mut impl Kernel, health: &Health) {
        let changing = self.loosened.links.keys().map(|link| (link.as_str(), WHY));
        for (link, why) in changing.chain([(Device::Wireguard.name(), "a peer may encrypt before this host does")]) {
            if own_setting_if_strict(kernel, link).is_some() {
                health.track(SUBJECT, Severity::Warning, kernel.set_rp_filter(link, RpFilter::Loose, why));
            }
        }
    }

    pub async fn restore(&mut self, kernel: &mut impl Kernel, health: &Health) {
        self.restore_at = None;
        if health.track(SUBJECT, Severity::Warning, self.loosened.restore(kernel)).is_some() {
            self.loosened = Loosened::default();
            let deleted = store::delete(&self.state_dir.join(Loosened::FILE)).await;
            let deleted = deleted.map_err(|error| format!("cannot remove {}: {error}", Loosened::FILE));
            health.track(SUBJECT, Severity::Warning, deleted);
        }
    }
}

/// The kernel goes by the greater of a link's setting and the one for all.
fn own_setting_if_strict(kernel: &impl Kernel, link: &str) -> Option<RpFilter> {
    let own = kernel.rp_filter(link)?;
    if own.max(kernel.rp_filter("all")?) == RpFilter::Strict { Some(own) } else { None }
}
