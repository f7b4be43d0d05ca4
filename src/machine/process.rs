//! Other processes, as `/proc` shows them.

use std::os::unix::fs::MetadataExt;
use std::{fs, io};

use super::files::field;

/// It may end at any moment, and then has none of what is asked for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Process {
    pub pid: u32,
}

impl Process {
    /// Those that this process may see.
    pub fn others() -> io::Result<impl Iterator<Item = Process>> {
        let pids = fs::read_dir("/proc")?.flatten().filter_map(|entry| entry.file_name().to_str()?.parse().ok());
        Ok(pids.filter(|pid| *pid != std::process::id()).map(|pid| Process { pid }))
    }

    fn read(self, file: &str) -> String {
        String::from_utf8_lossy(&fs::read(format!("/proc/{}/{file}", self.pid)).unwrap_or_default()).into_owned()
    }

    /// The first word after `key` in its status.
    fn status(self, key: &str) -> Option<String> {
        Some(field(&self.read("status"), key)?.split_whitespace().next()?.to_owned())
    }

    pub fn is_named(self, name: &str) -> bool {
        self.read("comm").trim_end() == name
    }

    /// The real user, who started it.
    pub fn user(self) -> Option<u32> {
        self.status("Uid:")?.parse().ok()
    }

    /// By a signal or a debugger.
    pub fn is_stopped(self) -> bool {
        self.status("State:").is_some_and(|state| state == "T")
    }

    pub fn arguments(self) -> Vec<String> {
        self.read("cmdline").split_terminator('\0').map(str::to_owned).collect()
    }

    /// Each network namespace has files of its own under `net`, which unlike `ns/net` anyone may look at.
    pub fn shares_our_network(self) -> bool {
        let identity = |process: &str| fs::metadata(format!("/proc/{process}/net/netlink")).map(|file| file.ino()).ok();
        identity(&self.pid.to_string()).is_some_and(|theirs| Some(theirs) == identity("self"))
    }

    /// The inodes of its sockets. `None` if we may not see its open files.
    pub fn sockets(self) -> Option<Vec<u64>> {
        let descriptors = fs::read_dir(format!("/proc/{}/fd", self.pid)).ok()?.flatten();
        let open: Vec<_> = descriptors.filter_map(|entry| fs::read_link(entry.path()).ok()).collect();
        if open.is_empty() {
            return None;
        }
        let sockets = open.iter().filter_map(|path| path.to_str()?.strip_prefix("socket:[")?.strip_suffix(']'));
        Some(sockets.filter_map(|inode| inode.parse().ok()).collect())
    }
}
