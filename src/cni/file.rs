//! Keeps the CNI file in place, as a link to a file that a boot removes. Until the agent has run again the container
//! runtime then has no network, and the kubelet takes no pods.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use super::conf;
use crate::base::runtime_dir::{self, RuntimeFile};
use crate::base::store;
use crate::base::text::join;
use crate::health::{Health, Severity};
use crate::network::Report;

const LINK_SUBJECT: &str = "the CNI file's link";
const SIZE_LIMIT: u64 = 64 << 10;

/// The link's target in `/run`. Fails unless a boot is sure to remove it.
pub fn volatile_target() -> Result<PathBuf, String> {
    runtime_dir::ensure_volatile()?;
    RuntimeFile::Cni.path()
}

/// Handles a change of the CNI file's path from `old` to `new`, and returns the path to store for `cleanup`. If there
/// is a new file, the old one is removed at once. Otherwise it stays until a boot removes its target, since the
/// dangling link would then hide every later file.
pub async fn migrate(old: Option<PathBuf>, new: Option<PathBuf>, health: &Health) -> Option<PathBuf> {
    let Some(old) = old.filter(|old| old.ends_with(conf::FILE) && new.as_ref() != Some(old)) else { return new };
    let is_gone = async || store::read(&old, SIZE_LIMIT).await.is_err_and(|error| error.kind() == ErrorKind::NotFound);
    if new.is_none() && !is_gone().await {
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

/// Writes the file and its link. If the link cannot be made, it writes a plain file and warns that this outlasts a
/// reboot.
pub async fn keep(
    directory: &Path,
    target: Result<PathBuf, String>,
    report: &Report,
    mtu: u32,
    health: &Health,
) -> Result<(), String> {
    let path = conf::path(directory);
    let present = match store::read(&path, SIZE_LIMIT).await {
        Err(error) if error.kind() == ErrorKind::TimedOut => {
            return Err(format!("cannot read {}: {error}", path.display()));
        }
        outcome => outcome.ok(),
    };
    let contents = match &present {
        // A stored pod CIDR may be older than the file.
        Some(present) if !report.synced.has_own_node() => present.clone(),
        _ => conf::contents(&report.pod_cidrs, mtu),
    };
    let is_new = present.as_ref() != Some(&contents);

    let linked = match target {
        Ok(target) => store::write_behind_link(path.clone(), target, contents.clone()).await,
        Err(why) => Err(why),
    };
    match linked {
        Ok(()) => health.clear(LINK_SUBJECT),
        Err(why) => {
            if is_new {
                store::write(path.clone(), contents, store::PUBLIC).await?;
            }
            let risk = "would outlast a reboot, and let pods start before the agent has";
            health.raise(LINK_SUBJECT, Severity::Warning, format!("{} {risk}: {why}", path.display()));
        }
    }
    if is_new {
        tracing::info!("wrote {} for {} with MTU {mtu}", path.display(), join(&report.pod_cidrs, " and "));
    }
    Ok(())
}
