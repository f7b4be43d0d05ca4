//! The agent's directory in `/run`, which a boot empties.

use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::{fs, io};

use tokio::net::UnixListener;

const DIRECTORY: &str = "/run/kube-node-agent";

/// The files that the agent keeps there.
#[derive(Clone, Copy)]
pub enum RuntimeFile {
    /// Holds the ID of the boot, once the host is set up for pods.
    Boot,
    /// Where the service answers the CNI plugin.
    PluginSocket,
    /// Makes `kube-node-agent-kubelet.path` look at the kubelet.
    KubeletRequest,
    /// Held by the one process that may change this host's network.
    Lock,
    /// Where the service answers commands.
    Socket,
}

impl RuntimeFile {
    /// All but the lock, which its holder removes.
    pub const LEFT_BY_SERVICE: [RuntimeFile; 4] =
        [RuntimeFile::Boot, RuntimeFile::PluginSocket, RuntimeFile::KubeletRequest, RuntimeFile::Socket];

    /// Agents in several network namespaces may share one `/run`, so the name holds the namespace's number.
    pub fn path(self) -> Result<PathBuf, String> {
        let namespace = fs::metadata("/proc/self/ns/net")
            .map_err(|error| format!("cannot identify the network namespace: {error}"))?
            .ino();
        let name = match self {
            RuntimeFile::Boot => format!("pods-{namespace}.boot"),
            RuntimeFile::PluginSocket => format!("pods-{namespace}.socket"),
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

/// Only for the holder of the lock, as it replaces the socket of an earlier run. Only root may connect.
pub fn listen(socket: RuntimeFile) -> Result<UnixListener, String> {
    let path = socket.path()?;
    let bind = || {
        super::store::remove(&path)?;
        let listener = UnixListener::bind(&path)?;
        fs::set_permissions(&path, fs::Permissions::from_mode(0o600))?;
        io::Result::Ok(listener)
    };
    bind().map_err(|error| format!("cannot listen on {}: {error}", path.display()))
}
