//! The note that the agent has set this host up since the boot. Without it the plugin starts no pod, as the pod would
//! have no NAT, no filter and perhaps another Node's address.

use std::fs;

use nix::sys::statfs::{TMPFS_MAGIC, statfs};

use crate::base::runtime_dir::RuntimeFile;
use crate::base::store;

const BOOT_ID: &str = "/proc/sys/kernel/random/boot_id";

pub async fn note_set_up() -> Result<(), String> {
    let boot = fs::read(BOOT_ID).map_err(|error| format!("cannot read {BOOT_ID}: {error}"))?;
    store::write(RuntimeFile::Boot.path()?, boot, store::PUBLIC).await.map(drop)
}

/// A note in memory is from this boot whatever it holds. That matters on a host that is itself a container, where the
/// service's sandbox may show another boot ID than the runtime sees.
pub fn is_set_up() -> bool {
    RuntimeFile::Boot.path().is_ok_and(|note| {
        statfs(&note).is_ok_and(|found| found.filesystem_type() == TMPFS_MAGIC)
            || fs::read(BOOT_ID).is_ok_and(|boot| store::holds(&note, &boot))
    })
}
