//! Under `--adopt-routes`, retires what flannel has left on this host once nothing uses it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::base::disk;
use crate::cni::{self, CniDirectory};
use crate::netlink::{self, Link, Netlink, Route, Write};

const FILES: [&str; 2] = ["10-flannel.conflist", "10-flannel.conf"];
const RECHECK: Duration = Duration::from_secs(5);
/// A peer moves its route a moment after this host does.
const UNUSED_FOR: Duration = Duration::from_secs(10);

/// For when our own file is in place. A file before flannel's, as Multus's is, may hand pods on to it, so it then stays.
pub async fn retire_file(directory: &Path) -> Result<(), String> {
    let rivals = CniDirectory::read(directory).await?.rivals;
    let is_flannels = |file: &&std::path::PathBuf| FILES.iter().any(|name| file.ends_with(name));
    let Some(file) = rivals.first().filter(is_flannels).filter(|file| **file < cni::path(directory)) else {
        return Ok(());
    };
    let (from, aside) = (file.clone(), file.with_added_extension("off"));
    let shown = format!("{} to {}", file.display(), aside.display());
    let renamed = disk::run(file, move || std::fs::rename(from, aside)).await.flatten();
    renamed.map_err(|error| format!("cannot rename {shown}: {error}; until then new pods are flannel's"))?;
    tracing::info!("renamed {shown}, so that new pods are the agent's");
    Ok(())
}

/// Ends when flannel has no VXLAN device left.
pub async fn retire_devices() {
    let mut unused_since: BTreeMap<u32, Instant> = BTreeMap::new();
    loop {
        match pass(&mut unused_since).await {
            Ok(0) => return,
            Ok(_) => {}
            Err(error) => tracing::debug!("cannot retire flannel's devices: {error}"),
        }
        sleep(RECHECK).await;
    }
}

/// Returns how many devices there were.
async fn pass(unused_since: &mut BTreeMap<u32, Instant>) -> Result<usize, netlink::Error> {
    let mut kernel = Netlink::open()?;
    let mut devices = kernel.links().await?;
    devices.retain(|_, link| is_flannels_device(link));
    if devices.is_empty() {
        return Ok(0);
    }
    let uses_one = |route: &Route| !route.is_automatic() && route.link.is_some_and(|it| devices.contains_key(&it));
    let used: BTreeSet<u32> = kernel.routes(uses_one).await?.iter().filter_map(|route| route.link).collect();
    unused_since.retain(|index, _| !used.contains(index));
    for link in devices.values().filter(|link| !used.contains(&link.index)) {
        if unused_since.entry(link.index).or_insert(Instant::now()).elapsed() >= UNUSED_FOR {
            kernel.apply([&Write::DeleteLink(link.index)]).await?.into_iter().collect::<Result<(), _>>()?;
            tracing::info!("deleted flannel's device {}: no route leads through it", link.name);
        }
    }
    Ok(devices.len())
}

fn is_flannels_device(link: &Link) -> bool {
    link.kind == "vxlan" && ["flannel.", "flannel-v6."].iter().any(|prefix| link.name.starts_with(prefix))
}
