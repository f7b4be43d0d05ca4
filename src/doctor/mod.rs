//! `doctor`: observes this host and its cluster into plain facts, and judges them. Leaves nothing changed.

mod checks;
mod cluster;
mod facts;
mod finding;
mod host;
mod remedy;
mod rights;

use std::path::Path;

use facts::Facts;
pub use finding::{Check, Status};
pub use host::{KUBEADM_FILES, running_kubelet};
use serde::Serialize;

use crate::config::Config;

#[derive(Serialize)]
pub struct Report {
    pub checks: Vec<Check>,
    /// Why the service would refuse these settings.
    #[serde(skip)]
    pub bad_config: Option<String>,
}

/// `file` is where the settings came from, for remedies to name.
pub async fn examine(config: Result<Config, String>, file: &Path) -> Report {
    match config {
        Ok(config) => {
            let facts = Facts::observe(config, file).await;
            Report { checks: checks::all(&facts), bad_config: facts.bad_config }
        }
        Err(why) => Report { checks: vec![checks::bad_config(&why, file).named("config")], bad_config: Some(why) },
    }
}
