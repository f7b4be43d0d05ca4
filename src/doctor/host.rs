//! Files and processes on this host that bear on pods.

use std::ffi::OsString;
use std::path::Path;
use std::{fs, io};

use super::finding::Seen;
use crate::cni;
use crate::kubelet::NodeIp;

const CRIO_SOCKET: &str = "/run/crio/crio.sock";
/// The kubeconfigs that kubeadm leaves for the kubelet.
pub const KUBEADM_FILES: [&str; 2] = ["/etc/kubernetes/kubelet.conf", "/etc/kubernetes/bootstrap-kubelet.conf"];

#[derive(Default)]
pub struct CniDirectory {
    pub files: Vec<OsString>,
    /// The MTU in our file, if that is there and sound.
    pub mtu: Option<u32>,
    pub form: CniForm,
    /// CRI-O takes the next file while ours leads nowhere. containerd takes none.
    pub runtime_falls_back: bool,
}

/// What stands at our file's path.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum CniForm {
    #[default]
    Absent,
    Link,
    /// As a boot leaves it.
    DanglingLink,
    PlainFile,
}

impl CniForm {
    fn of(path: &Path) -> CniForm {
        match (path.is_symlink(), path.exists()) {
            (true, true) => CniForm::Link,
            (true, false) => CniForm::DanglingLink,
            (false, true) => CniForm::PlainFile,
            (false, false) => CniForm::Absent,
        }
    }
}

impl CniDirectory {
    pub fn read(directory: &Path) -> Seen<CniDirectory> {
        let unreadable = |path: &Path, error| format!("cannot read {}: {error}", path.display());
        let entries = match fs::read_dir(directory) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(CniDirectory::default()),
            entries => entries.map_err(|error| unreadable(directory, error))?,
        };
        let files = entries.flatten().filter(|entry| !entry.path().is_dir()).map(|entry| entry.file_name()).collect();
        let ours = match fs::read(cni::path(directory)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
            read => read.map_err(|error| unreadable(&cni::path(directory), error))?,
        };
        let ours: serde_json::Value = serde_json::from_slice(&ours).unwrap_or_default();
        Ok(CniDirectory {
            files,
            mtu: ours["plugins"][0]["mtu"].as_u64().and_then(|mtu| mtu.try_into().ok()),
            form: CniForm::of(&cni::path(directory)),
            runtime_falls_back: Path::new(CRIO_SOCKET).exists(),
        })
    }
}

/// Once a host has joined, kubeadm deletes the bootstrap kubeconfig, so both must be missing.
pub fn awaits_kubeadm(kubeconfig: &Path) -> bool {
    let files = KUBEADM_FILES.map(Path::new);
    files.contains(&kubeconfig) && files.iter().all(|file| matches!(file.try_exists(), Ok(false)))
}

pub fn kubelets_node_ip() -> Seen<NodeIp> {
    NodeIp::of_process(running_kubelet()?.ok_or("no kubelet runs here")?)
}

/// The process ID of a kubelet. One in another network namespace, as under kind, is another host's.
pub fn running_kubelet() -> Seen<Option<u32>> {
    // With hidepid, others' processes are out of sight, the first among them.
    fs::read("/proc/1/comm").map_err(|error| format!("cannot see other processes: {error}; run doctor as root"))?;
    let namespace = |process: &str| fs::read_link(format!("/proc/{process}/ns/net")).ok();
    let is_kubelet = |pid: &u32| {
        fs::read(format!("/proc/{pid}/comm")).is_ok_and(|name| name == b"kubelet\n")
            && namespace(&pid.to_string()).is_none_or(|theirs| Some(theirs) == namespace("self"))
    };
    let processes = fs::read_dir("/proc").map_err(|error| format!("cannot read /proc: {error}"))?;
    Ok(processes.flatten().filter_map(|entry| entry.file_name().to_str()?.parse().ok()).find(is_kubelet))
}
