//! The addresses that the host-local plugin has given to pods: a file for each, which outlasts a boot. A runtime that
//! has forgotten its pods never gives those back.
//!
//! The leases stay in the plugin's default directory. Elsewhere flannel would not see them after a switch back, and
//! could give a running pod's address to a new one.

use std::fs::{self, File, TryLockError};
use std::io;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use ipnet::IpNet;

use super::conf;
use super::pods::{Pod, PodReader};
use crate::base::{disk, store};

const LOCK_TRIES: u32 = 40;
const LOCK_PAUSE: Duration = Duration::from_millis(50);

fn directory() -> PathBuf {
    Path::new("/var/lib/cni/networks").join(conf::NETWORK)
}

/// The leases that no pod holds. While any pod is on the bridge there are none, since that pod may be about to get its
/// address, or be a sandbox that hides it. Leases outside our ranges may belong to another network namespace.
fn stale(leased: &[IpAddr], pod_cidrs: &[IpNet], pods: &[Pod]) -> Vec<IpAddr> {
    if pods.iter().any(|pod| pod.is_on_bridge) {
        return Vec::new();
    }
    let is_ours = |address: &IpAddr| pod_cidrs.iter().any(|cidr| cidr.contains(address));
    let is_held = |address: &IpAddr| pods.iter().any(|pod| pod.addresses.contains(address));
    leased.iter().copied().filter(|address| is_ours(address) && !is_held(address)).collect()
}

pub async fn release_stale(pod_cidrs: &[IpNet]) -> Result<(), String> {
    let directory = directory();
    let shown = directory.display();
    let count = release_in(&directory, pod_cidrs).await.map_err(|error| {
        let remedy = "delete those files, or the pod CIDR may run out";
        format!("cannot release the addresses of pods that are gone from {shown}: {error}; {remedy}")
    })?;
    if count > 0 {
        tracing::info!("released {count} addresses in {shown}: their pods are gone");
    }
    Ok(())
}

async fn release_in(directory: &Path, pod_cidrs: &[IpNet]) -> io::Result<usize> {
    if stale(&leased(directory).await?, pod_cidrs, &[]).is_empty() {
        return Ok(0);
    }
    // The plugin attaches a pod before it takes this lock, so a lease that we see belongs to a pod that we see.
    let _lock = lock(directory).await?;
    let pods = PodReader::open().read(pod_cidrs).await.attached;
    let pods = pods.ok_or_else(|| io::Error::other("the running pods cannot be read"))?;
    let stale = stale(&leased(directory).await?, pod_cidrs, &pods);
    for address in &stale {
        store::delete(&directory.join(address.to_string())).await?;
    }
    Ok(stale.len())
}

async fn leased(directory: &Path) -> io::Result<Vec<IpAddr>> {
    let listed = directory.to_owned();
    let list = move || match fs::read_dir(listed) {
        Ok(entries) => Ok(entries.flatten().filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
        Err(error) => Err(error),
    };
    disk::run(directory, list).await?
}

async fn lock(directory: &Path) -> io::Result<File> {
    let path = directory.join("lock");
    let file = disk::run(directory, move || File::options().append(true).create(true).open(path)).await??;
    for _ in 0..LOCK_TRIES {
        match file.try_lock() {
            Ok(()) => return Ok(file),
            Err(TryLockError::WouldBlock) => tokio::time::sleep(LOCK_PAUSE).await,
            Err(TryLockError::Error(error)) => return Err(error),
        }
    }
    Err(io::Error::other("a CNI plugin keeps it locked"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lease_is_stale_only_when_no_pod_can_hold_it() {
        let addresses = |text: &str| -> Vec<IpAddr> { text.split_whitespace().map(|it| it.parse().unwrap()).collect() };
        let pod =
            |is_on_bridge, own: &str| Pod { is_on_bridge, addresses: addresses(own), mtu: 1450, unrouted: vec![] };
        let leased = addresses("10.244.1.2 10.244.1.3 10.244.2.2 fd00:244:0:1::2");
        let pod_cidrs = ["10.244.1.0/24".parse().unwrap(), "fd00:244:0:1::/64".parse().unwrap()];
        for (pods, expected) in [
            (vec![], "10.244.1.2 10.244.1.3 fd00:244:0:1::2"),
            (vec![pod(false, "10.244.1.2 fd00:244:0:1::2")], "10.244.1.3"),
            (vec![pod(true, "10.244.1.2")], ""),
            (vec![pod(true, "")], ""),
        ] {
            assert_eq!(stale(&leased, &pod_cidrs, &pods), addresses(expected), "{pods:?}");
        }
    }
}
