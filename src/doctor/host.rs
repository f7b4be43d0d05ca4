//! Files and processes on this host that bear on pods.

use std::fs;
use std::path::Path;

use super::finding::Observed;
use crate::config::KUBELET_KUBECONFIG;
use crate::kubelet::NodeIp;

/// The kubeconfigs that kubeadm leaves for the kubelet.
pub const KUBEADM_FILES: [&str; 2] = [KUBELET_KUBECONFIG, "/etc/kubernetes/bootstrap-kubelet.conf"];

/// Once a host has joined, kubeadm deletes the bootstrap kubeconfig, so both must be missing.
pub fn awaits_kubeadm(kubeconfig: &Path) -> bool {
    let files = KUBEADM_FILES.map(Path::new);
    files.contains(&kubeconfig) && files.iter().all(|file| matches!(file.try_exists(), Ok(false)))
}

pub fn kubelets_node_ip() -> Observed<NodeIp> {
    NodeIp::of_process(running_kubelet()?.ok_or("no kubelet runs here")?)
}

/// The process ID of a kubelet. One in another network namespace, as under kind, is another host's.
pub fn running_kubelet() -> Observed<Option<u32>> {
    // With `hidepid`, other users' processes are hidden. Process 1 shows whether that is so.
    fs::read("/proc/1/comm").map_err(|error| format!("cannot see other processes: {error}; run doctor as root"))?;
    let namespace = |process: &str| fs::read_link(format!("/proc/{process}/ns/net")).ok();
    let is_kubelet = |pid: &u32| {
        fs::read(format!("/proc/{pid}/comm")).is_ok_and(|name| name == b"kubelet\n")
            && namespace(&pid.to_string()).is_none_or(|theirs| Some(theirs) == namespace("self"))
    };
    let processes = fs::read_dir("/proc").map_err(|error| format!("cannot read /proc: {error}"))?;
    Ok(processes.flatten().filter_map(|entry| entry.file_name().to_str()?.parse().ok()).find(is_kubelet))
}
