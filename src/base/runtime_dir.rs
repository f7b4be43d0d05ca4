//! The agent's directory in `/run`, which a boot empties.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use nix::sys::statfs::{TMPFS_MAGIC, statfs};

const DIRECTORY: &str = "/run/kube-node-agent";

/// The files that the agent keeps there.
#[derive(Clone, Copy)]
pub enum RuntimeFile {
    /// The target of the link in the CNI directory.
    Cni,
    /// Makes `kube-node-agent-kubelet.path` look at the kubelet.
    KubeletRequest,
    /// Held by the one process that may change this host's network.
    Lock,
    /// Where the service answers commands.
    Socket,
}

impl RuntimeFile {
    /// All but the lock, which its holder removes.
    pub const LEFT_BY_SERVICE: [RuntimeFile; 3] = [RuntimeFile::Cni, RuntimeFile::KubeletRequest, RuntimeFile::Socket];

    /// Agents in several network namespaces may share one `/run`, so the name holds the namespace's number.
    pub fn path(self) -> Result<PathBuf, String> {
        let namespace = fs::metadata("/proc/self/ns/net")
            .map_err(|error| format!("cannot identify the network namespace: {error}"))?
            .ino();
        let name = match self {
            RuntimeFile::Cni => format!("cni-{namespace}.conflist"),
            RuntimeFile::KubeletRequest => format!("kubelet-{namespace}.request"),
            RuntimeFile::Lock => format!("agent-{namespace}.lock"),
            RuntimeFile::Socket => format!("agent-{namespace}.socket"),
        };
        Ok(Path::new(DIRECTORY).join(name))
    }
}

pub fn create() -> Result<(), String> {
    super::store::create_directory(Path::new(DIRECTORY)).map_err(|error| {
        format!("cannot make {DIRECTORY}: {error}; install this release's kube-node-agent.service, which provides it")
    })
}

/// Makes the directory if need be. Fails unless it is in memory, and so is sure to be empty after a boot.
pub fn ensure_volatile() -> Result<(), String> {
    create()?;
    let file_system = statfs(DIRECTORY).map_err(|error| format!("cannot examine {DIRECTORY}: {error}"))?;
    if file_system.filesystem_type() != TMPFS_MAGIC {
        return Err(format!("{DIRECTORY} is not on a tmpfs; mount one there that the container runtime sees too"));
    }
    Ok(())
}
