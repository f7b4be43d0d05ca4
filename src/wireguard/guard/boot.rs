//! The guard at a boot, when the service does not run yet and its settings may be broken.

use std::path::{Path, PathBuf};

use ipnet::IpNet;

use super::rules;
use super::table::{Guard, TABLE};
use crate::address::StoredChoice;
use crate::base::store::{self, Stored};
use crate::config::DEFAULT_STATE_DIR;
use crate::nftables::nft;

/// What can be learnt from the settings.
#[derive(Debug, Default, PartialEq)]
pub struct BootSettings {
    pub state_dir: Option<PathBuf>,
    pub requires: bool,
    pub cluster_cidrs: Vec<IpNet>,
}

/// Installs the guard that the service last stored, or else one for the settings' ranges if one is needed. Says whether
/// it installed one.
pub async fn restore(settings: BootSettings) -> Result<bool, String> {
    let mut is_needed = settings.requires;
    for directory in settings.state_dir.as_deref().into_iter().chain([Path::new(DEFAULT_STATE_DIR)]) {
        match store::try_load::<Guard>(directory).await {
            Ok(Some(guard)) if !guard.is_empty() => return load(&guard).await,
            Ok(None) => continue,
            Ok(Some(_)) => tracing::warn!("{} names no range", directory.join(Guard::FILE).display()),
            Err(why) => tracing::warn!("{} {why}", directory.join(Guard::FILE).display()),
        }
        is_needed = true;
    }
    if !is_needed {
        return Ok(false);
    }
    if settings.cluster_cidrs.is_empty() {
        return Err(format!("neither {} nor the settings give the cluster range; set clusterCIDR", Guard::FILE));
    }
    // Guarding a range that holds this host would shut its administrator out too.
    let state_dir = settings.state_dir.unwrap_or(DEFAULT_STATE_DIR.into());
    let own = store::load::<StoredChoice>(&state_dir).await.unwrap_or_default().chosen;
    let holds_host = |range: &IpNet| own.iter().any(|stored| range.contains(&stored.address));
    let (shared_cidrs, cluster_cidrs) = settings.cluster_cidrs.into_iter().partition(holds_host);
    let guard = Guard { cluster_cidrs, shared_cidrs, ..Guard::default() };
    load(&guard).await?;
    match guard.shared_cidrs.first() {
        Some(range) => Err(format!("{range} holds this host, and no {} says where its pods are", Guard::FILE)),
        None => Ok(true),
    }
}

/// Tries both the table and the `ip rule`s, since each protects without the other.
async fn load(guard: &Guard) -> Result<bool, String> {
    let table = nft::replace_table(TABLE, &guard.table()).await.map_err(|error| error.to_string());
    table.and(rules::keep(guard).await).map(|()| true)
}
