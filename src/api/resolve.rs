//! The API server's addresses.

use std::io;
use std::net::IpAddr;
use std::path::Path;
use std::time::Duration;

use tokio::net::lookup_host;
use tokio::time::timeout;

use super::kubeconfig::{current_cluster, read};
use crate::base::text::root_cause;

const LOOKUP_DEADLINE: Duration = Duration::from_secs(2);

/// The addresses of the server in the first of these kubeconfigs that can be read. It is sent nothing.
pub async fn server_addresses(kubeconfig: &Path, bootstrap: Option<&Path>) -> Result<Vec<IpAddr>, String> {
    let found = match (read(kubeconfig), bootstrap) {
        (Err(_), Some(bootstrap)) => read(bootstrap),
        (own, _) => own,
    };
    let found = found.map_err(|error| error.to_string())?;
    let url = current_cluster(&found).and_then(|cluster| cluster.server.as_ref()?.parse::<http::Uri>().ok());
    let host = url.as_ref().and_then(http::Uri::host).ok_or("the kubeconfig's current context names no server")?;
    look_up(host).await.map_err(|error| format!("cannot resolve the API server's name {host}: {}", root_cause(&error)))
}

async fn look_up(host: &str) -> io::Result<Vec<IpAddr>> {
    let sockets = timeout(LOOKUP_DEADLINE, lookup_host((host.trim_matches(['[', ']']), 0))).await??;
    let mut addresses: Vec<IpAddr> = sockets.map(|socket| socket.ip().to_canonical()).collect();
    // Round-robin DNS must not look like a change.
    addresses.sort();
    addresses.dedup();
    Ok(addresses)
}
