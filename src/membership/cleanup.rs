//! Takes back what the service made on this host.

use super::{Line, pod_network};
use crate::address::StoredChoice;
use crate::agent::lock::Lock;
use crate::agent::metadata::LastAnswer;
use crate::api::StoredServer;
use crate::base::store::Stored;
use crate::config::Config;
use crate::node::{LastRenewals, Registered};

/// Credentials stay, since a bootstrap token may no longer be had; so does forwarding, which others may need, and so do
/// the cluster's settings, without which this host's own may be incomplete.
pub async fn cleanup(config: &Config, _: &Lock) -> Vec<Line> {
    let mut lines = pod_network::cleanup(config).await;
    let state = [StoredChoice::FILE, LastAnswer::FILE, Registered::FILE, LastRenewals::FILE, StoredServer::FILE];
    lines.extend(state.iter().filter_map(|file| pod_network::remove_file(&config.state_dir.join(file))));
    lines
}
