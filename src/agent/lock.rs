//! One writer to a network namespace, since two would delete each other's routes.

use std::fs::{self, File, OpenOptions, TryLockError};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::PathBuf;

use crate::base::failure::Failure;
use crate::base::runtime_dir::{self, RuntimeFile};
use crate::snapshot;

/// Held until it is dropped, or its process ends.
pub struct Lock {
    /// Absent where the runtime directory cannot be written, as for any user but root.
    held: Option<(PathBuf, File)>,
}

impl Lock {
    pub fn is_held(&self) -> bool {
        self.held.is_some()
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        if let Some((path, _)) = &self.held {
            fs::remove_file(path).ok();
        }
    }
}

/// `remedy` says what to do if another process holds it.
pub async fn take(remedy: &str) -> Result<Lock, Failure> {
    match try_take() {
        Ok(Some(held)) => Ok(Lock { held: Some(held) }),
        Ok(None) => {
            let process = snapshot::service_pid().await.map(|pid| format!(" (process {pid})")).unwrap_or_default();
            Err(Failure::Other(format!(
                "another kube-node-agent{process} is already running in this network namespace, as a service or in a \
                 pod, and two would undo each other's work; {remedy}"
            )))
        }
        Err(why) => {
            tracing::warn!("a second agent on this host would go unnoticed: {why}");
            Ok(Lock { held: None })
        }
    }
}

/// `None` if another process holds it.
fn try_take() -> Result<Option<(PathBuf, File)>, String> {
    runtime_dir::create()?;
    let path = RuntimeFile::Lock.path()?;
    let failure = |error: std::io::Error| format!("cannot lock {}: {error}", path.display());
    loop {
        // Whoever can open the file can lock it, so only its owner may.
        let file = OpenOptions::new().append(true).create(true).mode(0o600).open(&path).map_err(failure)?;
        match file.try_lock() {
            // The last holder has removed this file in the meantime.
            Ok(()) if file.metadata().map_err(failure)?.nlink() == 0 => {}
            Ok(()) => return Ok(Some((path, file))),
            Err(TryLockError::WouldBlock) => return Ok(None),
            Err(TryLockError::Error(error)) => return Err(failure(error)),
        }
    }
}
