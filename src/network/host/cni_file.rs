//! Keeps the CNI file in place.

use std::path::Path;

use super::cni;
use crate::base::store;
use crate::base::text::join;
use crate::network::report::Report;

pub async fn keep(directory: &Path, report: &Report, mtu: u32) -> Result<(), String> {
    let path = cni::path(directory);
    let contents = cni::contents(&report.pod_cidrs, mtu);
    // A stored pod CIDR may be older than the file.
    let may_be_newer = !report.synced.has_own_node() && path.exists();
    if may_be_newer || store::holds(&path, &contents) {
        return Ok(());
    }
    if store::write(path.clone(), contents, store::PUBLIC).await? {
        tracing::info!("wrote {} for {} with MTU {mtu}", path.display(), join(&report.pod_cidrs, " and "));
    }
    Ok(())
}
