//! `load-guard`: what `kube-node-agent-guard.service` runs at boot, before the network is up.

use std::path::PathBuf;

use crate::agent::Failure;
use crate::config::{Config, DEFAULT_STATE_DIR};
use crate::network::host::guard;

/// A mistake in the settings must not lift the guard.
pub async fn run(config: Result<Config, Failure>) -> Result<(), Failure> {
    let state_dir: PathBuf = config.map_or_else(|_| DEFAULT_STATE_DIR.into(), |config| config.state_dir);
    let restored = guard::restore(&state_dir).await;
    restored.map_err(|error| Failure::Other(format!("cannot drop plain pod traffic for --encrypt require: {error}")))
}
