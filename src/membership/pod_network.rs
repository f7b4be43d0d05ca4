//! Removes all that the agent made for the pod network, and nothing else.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::Line;
use crate::base::device::Device;
use crate::base::runtime_dir::RuntimeFile;
use crate::base::store::{self, Stored};
use crate::cni::install::Directories;
use crate::config::Config;
use crate::firewall::{nat, openings, peer_filter, pod_filter};
use crate::host::Installed;
use crate::netlink::{Netlink, Route, Write};
use crate::network::Linux;
use crate::nftables::nft;
use crate::peers::StoredPeers;
use crate::wireguard::SavedRpFilters;
use crate::wireguard::guard::{self, Guard, rules};
use crate::wireguard::key::StoredKey;
use crate::{cni, netlink, probe};

/// A step that fails does not stop the others.
pub async fn cleanup(config: &Config) -> Vec<Line> {
    let mut lines = match remove_from_kernel().await {
        Ok(lines) => lines,
        Err(error) => vec![Err(format!("cannot read the routing table: {error}"))],
    };
    match rules::remove().await {
        Ok(false) => {}
        outcome => lines.push(outcome.map(|_| "removed the guard's ip rules".to_owned())),
    }
    let installed: Installed = store::load(&config.state_dir).await.unwrap_or_default();
    match cni::stand_in::remove().await {
        Ok(false) => {}
        outcome => lines.push(outcome.map(|_| "removed the stand-in pod".to_owned())),
    }
    // A kernel without nftables has none.
    if probe::remove_trace_tables().await == Ok(true) {
        lines.push(Ok("removed the nftables tables of a trace".to_owned()));
    }
    lines.extend(cni::close_loopback_to_pods().err().map(Err));
    for name in [nat::TABLE, peer_filter::TABLE, pod_filter::TABLE, guard::TABLE] {
        let table = format!("the nftables table inet {name}");
        match nft::remove_table(name).await {
            Ok(true) => lines.push(Ok(format!("removed {table}"))),
            Ok(false) => {}
            Err(error) => lines.push(Err(format!("cannot remove {table}: {error}"))),
        }
    }
    if let Some(loosened) = store::load::<SavedRpFilters>(&config.state_dir).await {
        let kernel = Linux::open(&[]).map_err(|error| format!("cannot restore rp_filter: {error}"));
        lines.extend(kernel.and_then(|mut kernel| loosened.restore(&mut kernel)).err().map(Err));
    }
    let has_rules =
        installed.accept_forwarding || config.network.as_ref().is_some_and(|it| it.accept_forwarding.is_on());
    lines.extend(openings::remove_openings(has_rules).await);

    let mut cni_files: BTreeSet<PathBuf> = BTreeSet::new();
    cni_files.extend(config.network.as_ref().and_then(|network| network.cni_conf_dir.as_deref()).map(cni::path));
    cni_files.extend(installed.cni_file.clone().filter(|file| file.ends_with(cni::FILE)));
    lines.extend(cni_files.iter().filter_map(|file| remove_file(file)));
    let plugins = Directories::find(config.cni_bin_dir.as_deref()).our_files();
    lines.extend(plugins.iter().filter_map(|file| remove_file(file)));
    for file in RuntimeFile::LEFT_BY_SERVICE {
        match file.path() {
            Ok(path) => lines.extend(remove_file(&path)),
            Err(why) => lines.push(Err(why)),
        }
    }

    let remove_state = |file: &str| remove_file(&config.state_dir.join(file));
    lines.extend([StoredPeers::FILE, StoredKey::FILE].into_iter().filter_map(remove_state));
    lines.extend(Guard::files(&config.state_dir).iter().filter_map(|file| remove_file(file)));
    // After a failure these files are still needed, for the next try.
    if lines.iter().all(Result::is_ok) {
        lines.extend(remove_state(SavedRpFilters::FILE));
        match installed.after_cleanup() {
            Some(rest) => lines.extend(store::save(&config.state_dir, &rest).await.err().map(Err)),
            None => lines.extend(remove_state(Installed::FILE)),
        }
    }
    lines
}

/// `None` if there was no such file.
pub fn remove_file(path: &Path) -> Option<Line> {
    match store::remove(path) {
        Ok(true) => Some(Ok(format!("removed {}", path.display()))),
        Ok(false) => None,
        Err(error) => Some(Err(format!("cannot remove {}: {error}", path.display()))),
    }
}

async fn remove_from_kernel() -> Result<Vec<Line>, netlink::Error> {
    let mut netlink = Netlink::open()?;
    let mut removals: Vec<(String, Write)> = Vec::new();
    let mut routes = netlink.routes(Route::is_ours).await?;
    routes.append(&mut netlink.our_local_routes().await?);
    for route in routes {
        removals.push((format!("the route to {}", route.destination), Write::DeleteRoute(route)));
    }
    for link in netlink.links().await?.into_values() {
        if Device::named(&link.name).is_some_and(|device| device.kind() == link.kind) {
            removals.push((format!("the device {}", link.name), Write::DeleteLink(link.index)));
        }
    }
    let outcomes = netlink.apply(removals.iter().map(|(_, write)| write)).await?;
    let lines = removals.iter().zip(outcomes).map(|((thing, _), outcome)| match outcome {
        Ok(()) => Ok(format!("removed {thing}")),
        Err(error) => Err(format!("cannot remove {thing}: {error}")),
    });
    Ok(lines.collect())
}
