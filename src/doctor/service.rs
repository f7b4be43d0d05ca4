//! Finds the service in this network namespace, however it was started.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use tokio::io::AsyncReadExt;
use tokio::net::UnixStream;

use super::finding::Seen;
use crate::agent::presence::{Answer, SOCKET_PREFIX};

const PATIENCE: Duration = Duration::from_secs(3);
const ANSWER_BYTES: u64 = 1 << 20;
/// The groups of links, neighbours, addresses and routes, to which every release subscribes on one socket.
const NETLINK_GROUPS: &str = "00000555";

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
        Some(pid) if is_stopped(pid) => Service::Stopped { pid },
        Some(pid) => Service::Running { pid },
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
        && is_stopped(pid)
    {
        return Service::Stopped { pid };
    }
    let mut text = Vec::new();
    tokio::time::timeout(PATIENCE, stream.take(ANSWER_BYTES).read_to_end(&mut text)).await.ok();
    match serde_json::from_slice(&text) {
        Ok(Answer { obstacles }) => Service::Answering { pid, obstacles },
        Err(_) => Service::Silent { pid },
    }
}

/// The first word after `key` in the process's status.
fn status_field(pid: u32, key: &str) -> Option<String> {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    Some(status.lines().find_map(|line| line.strip_prefix(key))?.split_whitespace().next()?.to_owned())
}

fn is_stopped(pid: u32) -> bool {
    status_field(pid, "State:").is_some_and(|state| state == "T")
}

fn find_process(users: &[u32]) -> Seen<Option<u32>> {
    // With hidepid, others' processes are out of sight, the first among them.
    fs::read("/proc/1/comm").map_err(|error| format!("cannot see other processes: {error}; run doctor as root"))?;
    let processes = fs::read_dir("/proc").map_err(|error| format!("cannot read /proc: {error}"))?;
    let mut pids = processes.flatten().filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    let is_trusted =
        |pid| status_field(pid, "Uid:").and_then(|uid| uid.parse().ok()).is_some_and(|uid| users.contains(&uid));
    Ok(pids.find(|pid| was_told_to_run(*pid) && is_trusted(*pid) && shares_our_network(*pid) && is_the_agent(*pid)))
}

fn was_told_to_run(pid: u32) -> bool {
    let command_line = fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default();
    let has = |word: &[u8]| command_line.split(|byte| *byte == 0).any(|argument| argument == word);
    has(b"run") && !has(b"--once")
}

/// Each network namespace has files of its own under `net`, which unlike `ns/net` anyone may look at.
fn shares_our_network(pid: u32) -> bool {
    let identity = |process: &str| fs::metadata(format!("/proc/{process}/net/netlink")).map(|file| file.ino()).ok();
    identity(&pid.to_string()).is_some_and(|theirs| Some(theirs) == identity("self"))
}

/// Goes by the process's sockets, since its file may have any name; by the name only if we may not see those.
fn is_the_agent(pid: u32) -> bool {
    let descriptors = fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten();
    let open: Vec<PathBuf> = descriptors.filter_map(|entry| fs::read_link(entry.path()).ok()).collect();
    if open.is_empty() {
        return status_field(pid, "Name:").is_some_and(|name| name == "kube-node-agent");
    }
    let sockets = fs::read_to_string("/proc/net/netlink").unwrap_or_default();
    sockets.lines().any(|line| match line.split_whitespace().collect::<Vec<_>>()[..] {
        [_, "0", _, NETLINK_GROUPS, .., inode] => open.contains(&format!("socket:[{inode}]").into()),
        _ => false,
    })
}
