//! Finds the service in this network namespace, however it was started.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;

use tokio::io::AsyncReadExt;
use tokio::net::UnixStream;

use super::finding::Seen;
use crate::agent::presence::{Answer, SOCKET_PREFIX, running_agents};
use crate::machine::process::Process;

const PATIENCE: Duration = Duration::from_secs(3);
const ANSWER_BYTES: u64 = 1 << 20;

/// A process ID is absent if the service is in a PID namespace that we cannot see into.
#[derive(Debug, PartialEq)]
pub enum Service {
    Absent,
    /// By a signal or a debugger.
    Stopped {
        pid: u32,
    },
    Silent {
        pid: Option<u32>,
    },
    Answering {
        pid: Option<u32>,
        obstacles: Vec<String>,
        /// Why it leaves its Node to another machine.
        yields: Option<String>,
    },
    /// It runs, but cannot be asked, as with release 0.1.0.
    Running {
        pid: u32,
    },
}

/// Only a process of root's counts, or of the user who owns the state directory.
pub async fn find(state_dir: &Path) -> Seen<Service> {
    let users = [0, state_dir.metadata().map_or(0, |directory| directory.uid())];
    let sockets = fs::read("/proc/net/unix").map_err(|error| format!("cannot read /proc/net/unix: {error}"))?;
    for name in socket_names(&String::from_utf8_lossy(&sockets)) {
        let Ok(stream) = UnixStream::connect(format!("\0{name}")).await else { continue };
        let Ok(owner) = stream.peer_cred() else { continue };
        if users.contains(&owner.uid()) {
            let pid = owner.pid().and_then(|pid| u32::try_from(pid).ok()).filter(|pid| *pid != 0);
            return Ok(ask(stream, pid).await);
        }
    }
    Ok(match find_process(&users)? {
        Some(process) if process.is_stopped() => Service::Stopped { pid: process.pid },
        Some(process) => Service::Running { pid: process.pid },
        None => Service::Absent,
    })
}

/// The last column of `/proc/net/unix` is a socket's name, with `@` before an abstract one.
fn socket_names(listing: &str) -> BTreeSet<&str> {
    let names = listing.lines().filter_map(|line| line.split_whitespace().nth(7)?.strip_prefix('@'));
    names.filter(|name| name.starts_with(SOCKET_PREFIX)).collect()
}

async fn ask(stream: UnixStream, pid: Option<u32>) -> Service {
    if let Some(pid) = pid
        && (Process { pid }).is_stopped()
    {
        return Service::Stopped { pid };
    }
    let mut text = Vec::new();
    tokio::time::timeout(PATIENCE, stream.take(ANSWER_BYTES).read_to_end(&mut text)).await.ok();
    match serde_json::from_slice(&text) {
        Ok(Answer { obstacles, yields }) => Service::Answering { pid, obstacles, yields },
        Err(_) => Service::Silent { pid },
    }
}

fn find_process(users: &[u32]) -> Seen<Option<Process>> {
    // With hidepid, others' processes are out of sight, the first among them.
    fs::read("/proc/1/comm").map_err(|error| format!("cannot see other processes: {error}; run doctor as root"))?;
    let agents = running_agents(users).map_err(|error| format!("cannot read /proc: {error}"))?;
    Ok(agents.into_iter().find(|agent| !agent.arguments().iter().any(|argument| argument == "--once")))
}
