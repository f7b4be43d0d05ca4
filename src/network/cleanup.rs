//! Removes all that the agent made for the pod network, and nothing else.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::stored::{Installed, LastKnown};
use super::{cni, masquerade};
use crate::base::store::{self, Stored};
use crate::config::Config;
use crate::netlink::{self, Netlink, Route, Write};

/// One line for each thing that was removed, or could not be. A failure stops nothing else.
pub async fn cleanup(config: &Config) -> Vec<Result<String, String>> {
    let mut lines =
        remove_from_kernel().await.unwrap_or_else(|error| vec![Err(format!("cannot read the routing table: {error}"))]);
    let installed: Installed = store::load(&config.state_dir).unwrap_or_default();
    let network = config.network.as_ref();
    let table = format!("the nftables table inet {}", masquerade::TABLE);
    match masquerade::remove().await {
        Ok(removed) => lines.extend(removed.then(|| Ok(format!("removed {table}")))),
        Err(masquerade::Error::Missing) if !installed.masquerade => {}
        Err(error) => lines.push(Err(format!("cannot remove {table}: {error}"))),
    }
    let configured = network.and_then(|network| network.cni_conf_dir.as_deref()).map(cni::path);
    let recorded = installed.cni_file.filter(|file| file.ends_with(cni::FILE));
    let cni_files: BTreeSet<PathBuf> = configured.into_iter().chain(recorded).collect();
    lines.extend(cni_files.iter().filter_map(|file| remove_file(file)));
    lines.extend(remove_file(&config.state_dir.join(LastKnown::FILE)));
    // After a failure the record is still needed, for the next try.
    if lines.iter().all(Result::is_ok) {
        lines.extend(remove_file(&config.state_dir.join(Installed::FILE)));
    }
    lines
}

pub fn remove_file(path: &Path) -> Option<Result<String, String>> {
    match store::remove(path) {
        Ok(removed) => removed.then(|| Ok(format!("removed {}", path.display()))),
        Err(error) => Some(Err(format!("cannot remove {}: {error}", path.display()))),
    }
}

async fn remove_from_kernel() -> Result<Vec<Result<String, String>>, netlink::Error> {
    let mut netlink = Netlink::open()?;
    let routes = netlink.routes(Route::is_ours).await?.into_iter();
    let tunnels = netlink.links().await?.into_values().filter(|link| link.has_our_name() && link.vxlan.is_some());
    let (things, writes): (Vec<String>, Vec<Write>) = routes
        .map(|route| (format!("the route to {}", route.destination), Write::DeleteRoute(route)))
        .chain(tunnels.map(|link| (format!("the device {}", link.name), Write::DeleteLink(link.index))))
        .unzip();
    let outcomes = things.into_iter().zip(netlink.apply(&writes).await?);
    let line = |(thing, outcome): (String, Result<(), netlink::Error>)| {
        outcome.map(|()| format!("removed {thing}")).map_err(|error| format!("cannot remove {thing}: {error}"))
    };
    Ok(outcomes.map(line).collect())
}
