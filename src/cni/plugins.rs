//! The CNI plugins that our file needs: where they are, and whether they understand it.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::Deserialize;
use tokio::process::Command;

use super::conf;
use crate::base::{child, disk};

/// Those that our CNI file names, and the one that a runtime calls by itself.
pub const PLUGINS: [&str; 4] = ["bridge", "host-local", "portmap", "loopback"];
/// Upstream's place, Debian's and Fedora's.
const PLUGIN_DIRECTORIES: [&str; 3] = ["/opt/cni/bin", "/usr/lib/cni", "/usr/libexec/cni"];
const CONTAINERD_CONFIG: &str = "/etc/containerd/config.toml";
const DEADLINE: Duration = Duration::from_secs(5);
const REPLY_LIMIT: u64 = 64 << 10;

#[derive(Clone, Debug, PartialEq)]
pub enum VersionCheck {
    Supported,
    /// It does not support the `cniVersion` of our file.
    TooOld,
    /// It does not run, or says nothing that we understand.
    Unknown(String),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Plugins {
    /// The plugin directories in containerd's configuration, if it names any.
    pub configured: Vec<PathBuf>,
    /// Each plugin that is installed in those or the usual places.
    pub found: Vec<PathBuf>,
    /// The outcome of the VERSION command for each file that the runtime would use.
    pub answers: BTreeMap<PathBuf, VersionCheck>,
}

impl Plugins {
    pub fn searched(&self) -> Vec<PathBuf> {
        if self.configured.is_empty() { PLUGIN_DIRECTORIES.map(PathBuf::from).into() } else { self.configured.clone() }
    }

    /// The file that the runtime would take.
    pub fn file(&self, name: &str) -> Option<PathBuf> {
        self.searched().iter().map(|directory| directory.join(name)).find(|file| self.found.contains(file))
    }

    pub fn missing(&self) -> Vec<&'static str> {
        PLUGINS.into_iter().filter(|name| self.file(name).is_none()).collect()
    }

    pub fn too_old(&self) -> Vec<PathBuf> {
        self.answers
            .iter()
            .filter(|(_, answer)| **answer == VersionCheck::TooOld)
            .map(|(file, _)| file.clone())
            .collect()
    }
}

/// Runs a plugin again only when its file has changed, or its failure is forgotten.
#[derive(Default)]
pub struct PluginReader {
    checked: BTreeMap<PathBuf, (Stamp, VersionCheck)>,
}

/// A file's inode, and the time of its last change.
type Stamp = (u64, i64, i64);

impl PluginReader {
    /// A plugin may have timed out only because the host was busy.
    pub fn forget_failures(&mut self) {
        self.checked.retain(|_, (_, answer)| !matches!(answer, VersionCheck::Unknown(_)));
    }

    /// `None` while the file system hangs.
    pub async fn read(&mut self) -> Option<Plugins> {
        let (configured, stamps) = disk::run(Path::new(CONTAINERD_CONFIG), search).await.ok()?;
        let found = stamps.iter().map(|(file, _)| file.clone()).collect();
        let mut plugins = Plugins { configured, found, answers: BTreeMap::new() };
        for name in PLUGINS {
            let Some(file) = plugins.file(name) else { continue };
            let Some(&(_, stamp)) = stamps.iter().find(|(found, _)| *found == file) else { continue };
            let answer = match self.checked.get(&file) {
                Some((known, answer)) if *known == stamp => answer.clone(),
                _ => check_version(&file).await.unwrap_or_else(|error| VersionCheck::Unknown(error.to_string())),
            };
            self.checked.insert(file.clone(), (stamp, answer.clone()));
            plugins.answers.insert(file, answer);
        }
        Some(plugins)
    }
}

/// The directories that containerd names, and each plugin in those or the usual ones. Blocks.
fn search() -> (Vec<PathBuf>, Vec<(PathBuf, Stamp)>) {
    let configured = plugin_directories(&fs::read_to_string(CONTAINERD_CONFIG).unwrap_or_default());
    let usual = PLUGIN_DIRECTORIES.map(PathBuf::from);
    let candidates = configured.iter().chain(&usual).flat_map(|directory| PLUGINS.map(|name| directory.join(name)));
    let found = candidates.filter_map(|file| stamp(&file).map(|stamp| (file, stamp))).collect();
    (configured, found)
}

/// Absent unless the file is a program.
fn stamp(file: &Path) -> Option<Stamp> {
    let found = file.metadata().ok().filter(|found| found.is_file() && found.mode() & 0o111 != 0)?;
    Some((found.ino(), found.ctime(), found.ctime_nsec()))
}

async fn check_version(plugin: &Path) -> std::io::Result<VersionCheck> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Reply {
        supported_versions: Vec<String>,
    }
    let mut command = Command::new(plugin);
    command.env("CNI_COMMAND", "VERSION");
    let reply: Reply = serde_json::from_slice(&child::output(command, DEADLINE, REPLY_LIMIT).await?.stdout)?;
    Ok(if reply.supported_versions.iter().any(|it| it == conf::VERSION) {
        VersionCheck::Supported
    } else {
        VersionCheck::TooOld
    })
}

/// The strings of `bin_dir` and `bin_dirs`, which only the CNI section has.
fn plugin_directories(settings: &str) -> Vec<PathBuf> {
    let mut directories = Vec::new();
    let mut in_list = false;
    for line in settings.lines().filter_map(|line| line.split('#').next()) {
        let key = line.split('=').next().unwrap_or_default().trim();
        if in_list || ["bin_dir", "bin_dirs"].contains(&key) {
            let strings = line.split(['"', '\'']).skip(1).step_by(2);
            directories.extend(strings.filter(|text| !text.is_empty()).map(PathBuf::from));
            in_list = (in_list || key == "bin_dirs") && !line.contains(']');
        }
    }
    directories
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn containerds_plugin_directories_are_read_in_each_spelling() {
        for (settings, expected) in [
            ("version = 2\n  # bin_dir = \"/a\"\n", &[][..]),
            ("[plugins.\"io.containerd.grpc.v1.cri\".cni]\n  bin_dir = \"/a\" # here\n  conf_dir = \"/b\"", &["/a"]),
            ("bin_dir = ''\nbin_dirs = ['/a', '/b']\nconf_dir = '/c'", &["/a", "/b"]),
            ("bin_dirs = [\n  '/a',\n  '/b',\n]\nconf_dir = '/c'", &["/a", "/b"]),
        ] {
            assert_eq!(plugin_directories(settings), expected.iter().map(PathBuf::from).collect::<Vec<_>>());
        }
    }
}
