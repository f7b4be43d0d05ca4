//! Keeps the CNI file in place.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use super::boot;
use super::conf::{self, NetworkList, Settings};
use crate::base::store;
use crate::base::text::join;
use crate::config::{Encrypt, NetworkConfig};
use crate::health::{Health, Severity};
use crate::network::Report;

pub(super) const SIZE_LIMIT: u64 = 1 << 20;

/// Handles a change of the CNI file's path from `old` to `new`, and returns the path to store for `cleanup`. If there
/// is a new file, the old one is removed at once. Otherwise it stays until a boot, as running pods need it to stop.
pub async fn migrate(old: Option<PathBuf>, new: Option<PathBuf>, health: &Health) -> Option<PathBuf> {
    let Some(old) = old.filter(|old| old.ends_with(conf::FILE) && new.as_ref() != Some(old)) else { return new };
    if new.is_none() && boot::is_set_up() {
        return Some(old);
    }
    match store::delete(&old).await {
        Ok(true) => tracing::info!("removed {}, as --cni-conf-dir no longer names its directory", old.display()),
        Ok(false) => {}
        Err(error) => {
            let message = format!("cannot remove {}, which an earlier run wrote: {error}; delete it", old.display());
            health.raise("an earlier CNI file", Severity::Warning, message);
        }
    }
    new
}

/// Empty if there is no file. One that cannot be read is an error, as it may hold others' plugins.
async fn read(path: &Path) -> Result<Vec<u8>, String> {
    match store::read(path, SIZE_LIMIT).await {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
        outcome => outcome.map_err(|error| format!("cannot read {}: {error}; mend or delete it", path.display())),
    }
}

pub async fn keep(
    directory: &Path,
    config: &NetworkConfig,
    report: &Report,
    mtu: u32,
    has_bandwidth: bool,
) -> Result<(), String> {
    let path = conf::path(directory);
    let present = read(&path).await?;
    let list = NetworkList::parse(&present);
    let (pod_cidrs, mtu) = match list.settings() {
        // A stored pod CIDR may be older than the file.
        Some(written) if !report.synced.has_own_node() => (written.pod_cidrs, written.mtu),
        _ => (report.pod_cidrs.clone(), mtu),
    };
    let settings = Settings { pod_cidrs, mtu, src_valid_mark: config.encrypt == Encrypt::Require };
    let wanted = list.updated(&settings, has_bandwidth);
    if !wanted.is_in(&present) {
        store::write(path.clone(), wanted.to_bytes(), store::PUBLIC).await?;
        tracing::info!("wrote {} for {} with MTU {mtu}", path.display(), join(&settings.pod_cidrs, " and "));
    }
    Ok(())
}

/// After a boot, makes the file one in which the runtime finds no network, so that the Node is not Ready until the
/// agent has run. Removing it would have the runtime take the next file.
pub async fn hold(path: &Path) -> Result<(), String> {
    let list = NetworkList::parse(&read(path).await?);
    if list.settings().is_some() && !boot::is_set_up() {
        store::write(path.to_owned(), list.held().to_bytes(), store::PUBLIC).await?;
    }
    Ok(())
}
