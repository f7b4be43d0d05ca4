//! Which host the API server is, and the addresses that it last had.

use std::net::IpAddr;
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::api::auth::kubeconfig::{current_cluster, read};
use crate::api::auth::{proxy, server_url};
use crate::base::disk;
use crate::base::store::Stored;

pub struct ServerHost {
    /// A name, or an address as a URL spells it.
    pub name: String,
    pub port: u16,
    /// A proxy may know a name that this host cannot resolve.
    pub is_behind_proxy: bool,
}

/// The server's last addresses, so that the agent can start while DNS is slow or down.
#[derive(Default, PartialEq, Serialize, Deserialize)]
pub struct StoredServer {
    pub name: String,
    pub addresses: Vec<IpAddr>,
}

impl Stored for StoredServer {
    const FILE: &'static str = "server.json";
    const VERSION: u32 = 1;
}

/// The server in the first of these kubeconfigs that can be read.
pub async fn server_host(kubeconfig: &Path, bootstrap: Option<&Path>) -> Result<ServerHost, String> {
    let named_in = async |path: &Path| {
        let file = path.to_owned();
        let found = disk::run(path, move || read_host(&file)).await;
        found.map_err(|error| format!("cannot read the kubeconfig {}: {error}", path.display()))?
    };
    match (named_in(kubeconfig).await, bootstrap) {
        (Err(_), Some(bootstrap)) => named_in(bootstrap).await,
        (own, _) => own,
    }
}

fn read_host(path: &Path) -> Result<ServerHost, String> {
    let found = read(path).map_err(|error| error.to_string())?;
    let cluster = current_cluster(&found).ok_or("the kubeconfig's current context names no server")?;
    let url = server_url::parse(cluster.server.as_deref().unwrap_or_default(), false)
        .map_err(|why| format!("the kubeconfig cannot be used: {why}"))?;
    let proxy = proxy::choose(&url, cluster.proxy_url.as_deref(), &proxy::Variables::of_this_process());
    Ok(ServerHost {
        name: url.host().unwrap_or_default().to_owned(),
        port: url.port_u16().unwrap_or(if url.scheme_str() == Some("http") { 80 } else { 443 }),
        is_behind_proxy: matches!(proxy, Ok(Some(_))),
    })
}
