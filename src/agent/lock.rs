//! One writer to a network namespace, since two would delete each other's routes.

use std::fs::{self, File, OpenOptions, TryLockError};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::PathBuf;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::base::failure::Failure;
use crate::base::runtime_dir::{self, RuntimeFile};
use crate::snapshot;

/// A program that a killed agent was just starting holds that agent's lock, sockets and shields until it runs.
const PATIENCE: Duration = Duration::from_secs(2);
const RETRY: Duration = Duration::from_millis(50);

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
    match retry_while_held(try_take).await {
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

async fn retry_while_held<T>(attempt: impl Fn() -> Result<Option<T>, String>) -> Result<Option<T>, String> {
    let deadline = Instant::now() + PATIENCE;
    loop {
        match attempt() {
            Ok(None) if Instant::now() < deadline => sleep(RETRY).await,
            outcome => return outcome,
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::testing::with_paused_time;

    #[test]
    fn a_holder_that_goes_within_a_moment_is_waited_for() {
        for (held_for, is_taken) in [(0, true), (1500, true), (2500, false)] {
            with_paused_time(async {
                let free_at = Instant::now() + Duration::from_millis(held_for);
                let outcome = retry_while_held(|| Ok((Instant::now() >= free_at).then_some(()))).await;
                assert_eq!(outcome, Ok(is_taken.then_some(())), "{held_for}");
            })
        }
    }
}
