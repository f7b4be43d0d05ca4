//! The guard: an nftables table and `ip rule`s that drop plain pod traffic under `--encrypt require`.

mod boot;
pub mod rules;
mod table;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::Duration;

pub use boot::{BootSettings, restore};
pub use table::{Guard, TABLE};

use crate::base::device::Device;
use crate::base::retry::Backoff;
use crate::base::store::{self, Stored};
use crate::base::sysctl::{WHY_MARKS, mark_setting};
use crate::config::{DEFAULT_STATE_DIR, Encrypt, NetworkConfig};
use crate::health::{Health, Readiness, Severity};
use crate::network::Kernel;
use crate::nftables::nft;

/// Removes what an earlier run with `require` has left, and tries until it has gone.
pub async fn lift(state_dir: PathBuf, readiness: Readiness) {
    let mut backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(30));
    while let Err(why) = remove(&Guard::files(&state_dir)).await {
        readiness
            .raise(Severity::Fault, format!("plain pod traffic is still dropped, as for --encrypt require: {why}"));
        tokio::time::sleep(backoff.delay()).await;
    }
    readiness.clear();
}

async fn remove(files: &BTreeSet<PathBuf>) -> Result<(), String> {
    let mut stored = Vec::new();
    for file in files {
        if store::read(file, u64::from(u16::MAX)).await.is_ok() {
            stored.push(file);
        }
    }
    // The rules go first, since without the table they would drop the pods' replies from outside.
    if rules::remove().await? {
        tracing::info!("removed the guard's ip rules, as --encrypt is not require");
    }
    match nft::remove_table(TABLE).await {
        Ok(true) => tracing::info!("removed the nftables table inet {TABLE}, as --encrypt is not require"),
        Ok(false) => {}
        // An agent with no privilege cannot look, and has stored no guard.
        Err(nft::Error::Unread(error)) if error.is(nix::errno::Errno::EPERM) && stored.is_empty() => {}
        Err(error) => return Err(error.to_string()),
    }
    for file in stored {
        if let Err(error) = store::delete(file).await {
            tracing::warn!("a boot will drop plain pod traffic for a moment, as {} stays: {error}", file.display());
        }
    }
    Ok(())
}

/// Under `require`, has `rp_filter` take the packet mark into account, as the guard's `ip rule`s match on it.
pub fn keep_src_valid_mark(kernel: &mut impl Kernel, config: &NetworkConfig, health: &Health) {
    if config.encrypt == Encrypt::Require {
        let raised = kernel.raise_sysctl(&mark_setting(Device::Wireguard.name()), 1, WHY_MARKS);
        health.track("src_valid_mark", Severity::Unmet, raised);
    }
}

impl Guard {
    /// Keeps what outlasts the table: the `ip rule`s, and a copy of the guard at a path that no setting moves.
    pub async fn back_up(&self, health: &Health) {
        health.track("the guard's ip rules", Severity::Unmet, rules::keep(self).await);
        let saved = store::save(Path::new(DEFAULT_STATE_DIR), self).await;
        health.track("the guard's copy for a boot with broken settings", Severity::Warning, saved);
    }

    /// Where it is stored, for a service with this state directory.
    pub fn files(state_dir: &Path) -> BTreeSet<PathBuf> {
        [state_dir, Path::new(DEFAULT_STATE_DIR)].map(|directory| directory.join(Guard::FILE)).into()
    }
}
