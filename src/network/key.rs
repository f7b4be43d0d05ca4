//! This host's WireGuard key, which outlasts a reboot.

use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::base::key::PrivateKey;
use crate::base::store::{self, Stored};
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
}

/// A key that cannot be saved serves until the next start.
pub async fn load_or_make(state_dir: &Path, node: &str, health: &Health) -> Option<PrivateKey> {
    if let Some(stored) = store::load::<StoredKey>(state_dir).await.filter(|stored| stored.node == node) {
        return Some(stored.private_key.clamped());
    }
    let made = PrivateKey::generate().map_err(|_| "cannot make a WireGuard key: the kernel gives no random numbers");
    let private_key = health.track(SUBJECT, Severity::Fault, made)?;
    tracing::info!("made a new WireGuard key");
    let saved = store::save(state_dir, &StoredKey { node: node.to_owned(), private_key }).await;
    health.track(SUBJECT, Severity::Warning, saved.map_err(|why| format!("each start makes another key: {why}")));
    Some(private_key)
}
