//! This host's WireGuard key, which outlasts a reboot.

use std::path::Path;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::base::key::PrivateKey;
use crate::base::retry::Backoff;
use crate::base::store::{self, Stored, Unusable};
use crate::health::{Health, Severity};

const SUBJECT: &str = "the WireGuard key";

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct StoredKey {
    /// So that a copy of this disk, joined under another name, cannot pass for this host.
    node: String,
    private_key: PrivateKey,
}

impl Stored for StoredKey {
    const FILE: &'static str = "wireguard.json";
    const VERSION: u32 = 1;
    const MODE: u32 = store::SECRET;
    const IS_CACHE: bool = false;
}

/// A key that cannot be saved serves until the next start.
pub async fn load_or_make(state_dir: &Path, node: &str, health: &Health) -> Option<PrivateKey> {
    if let Some(stored) = load(state_dir, health).await.filter(|stored| stored.node == node) {
        return Some(stored.private_key.clamped());
    }
    let made = PrivateKey::generate().map_err(|_| "cannot make a WireGuard key: the kernel gives no random numbers");
    let private_key = health.track(SUBJECT, Severity::Fault, made)?;
    tracing::info!("made a new WireGuard key");
    let saved = store::save(state_dir, &StoredKey { node: node.to_owned(), private_key }).await;
    health.track(SUBJECT, Severity::Warning, saved.map_err(|why| format!("each start makes another key: {why}")));
    Some(private_key)
}

/// Waits while the file exists and cannot be used. Routing waits too, so the device keeps its key, and no route goes
/// back to plain.
async fn load(state_dir: &Path, health: &Health) -> Option<StoredKey> {
    let mut backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(10));
    loop {
        let why = match store::try_load(state_dir).await {
            Ok(stored) => {
                health.clear(SUBJECT);
                return stored;
            }
            // The parser's error could quote the key.
            Err(Unusable::Damaged(_)) => "is damaged, or of a later release".to_owned(),
            Err(unreadable) => unreadable.to_string(),
        };
        let path = state_dir.join(StoredKey::FILE);
        let message = format!(
            "routes stay as they are, because the WireGuard key in {} {why}; restore the file, or delete it to get a \
             new key",
            path.display()
        );
        health.raise(SUBJECT, Severity::Fault, message);
        tokio::time::sleep(backoff.delay()).await;
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;
    use crate::base::testing::{Scratch, pass, with_paused_time};

    #[test]
    fn only_a_missing_file_makes_a_key() {
        let spoilers: [fn(&Path) -> std::io::Result<()>; 4] = [
            |path| std::os::unix::fs::symlink(path, path),
            |path| std::os::unix::fs::symlink("unmounted", path),
            |path| fs::write(path, ""),
            |path| fs::write(path, r#"{"version":2}"#),
        ];
        for spoil in spoilers {
            with_paused_time(async {
                let (state, health) = (Scratch::new(), Health::default());
                let (path, away) = (state.path().join(StoredKey::FILE), state.path().join("away"));
                let first = load_or_make(state.path(), "n1", &health).await;
                fs::rename(&path, &away).unwrap();
                spoil(&path).unwrap();
                let restore = async {
                    pass(Duration::from_secs(60)).await;
                    assert!(health.concerns()[0].message.contains("delete it to get a new key"));
                    fs::rename(&away, &path).unwrap();
                };
                let (second, ()) = tokio::join!(load_or_make(state.path(), "n1", &health), restore);
                assert!(first.is_some() && second == first && health.concerns().is_empty());
            })
        }
    }
}
