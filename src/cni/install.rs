//! Installs this program as a CNI plugin where the container runtime looks for one, and as `loopback` where there is
//! none. Everything here blocks.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::conf::PLUGIN;
use crate::base::{pod, store};

pub const DEFAULT_DIRECTORY: &str = "/opt/cni/bin";
/// Debian's and Fedora's.
const PACKAGED_DIRECTORIES: [&str; 2] = ["/usr/lib/cni", "/usr/libexec/cni"];
const CONTAINERD_DIRECTORY: &str = "/etc/containerd";
const THIS_PROGRAM: &str = "/proc/self/exe";
/// Not a link, since an installer that copies the real `loopback` over one would overwrite our plugin.
const LOOPBACK: &[u8] = b"#!/bin/sh\nexec \"${0%/*}/kube-node-agent\"\n";

#[derive(Clone, Debug, PartialEq)]
pub struct Directories {
    /// Where the runtime looks, as far as we can tell. It takes a plugin from any of them.
    pub searched: Vec<PathBuf>,
    /// Where it may look instead, under settings that we cannot see.
    others: Vec<PathBuf>,
    /// Whether a setting, ours or containerd's, names those in `searched`.
    is_named: bool,
}

impl Directories {
    /// `setting` is `--cni-bin-dir`.
    pub fn find(setting: Option<&Path>) -> Directories {
        if let Some(directory) = setting {
            return Directories { searched: vec![directory.to_owned()], others: Vec::new(), is_named: true };
        }
        let named = containerds_directories(Path::new(CONTAINERD_DIRECTORY));
        let is_named = !named.is_empty();
        let searched = if is_named { named } else { vec![DEFAULT_DIRECTORY.into()] };
        let packaged = PACKAGED_DIRECTORIES.into_iter().filter(|it| is_program(&Path::new(it).join("bridge")));
        let others =
            packaged.chain([DEFAULT_DIRECTORY]).map(PathBuf::from).filter(|it| !searched.contains(it)).collect();
        Directories { searched, others, is_named }
    }

    fn all(&self) -> impl Iterator<Item = &PathBuf> {
        self.searched.iter().chain(&self.others)
    }

    /// The copies of our plugin where the runtime looks.
    pub fn installed(&self) -> Vec<PathBuf> {
        self.searched.iter().map(|directory| directory.join(PLUGIN)).filter(|file| is_program(file)).collect()
    }

    /// A chained plugin that the runtime does not find stops every pod, so in doubt it must be everywhere.
    fn have(&self, plugin: &str) -> bool {
        let has = |directory: &PathBuf| is_program(&directory.join(plugin));
        self.searched.iter().any(has) && (self.is_named || self.others.iter().all(has))
    }

    /// The files that an installation has made.
    pub fn our_files(&self) -> Vec<PathBuf> {
        let loopbacks = self.all().map(|directory| directory.join("loopback")).filter(|it| store::holds(it, LOOPBACK));
        loopbacks.chain(self.all().map(|directory| directory.join(PLUGIN))).collect()
    }
}

/// Compares a copy with this program only when its file has changed.
#[derive(Default)]
pub struct Installer {
    current: BTreeMap<PathBuf, Stamp>,
}

/// A file's inode, and the time of its last change.
type Stamp = (u64, i64, i64);

impl Installer {
    /// Fails unless the plugin is in a directory that the runtime searches. Says whether `bandwidth` is there too.
    pub fn install(&mut self, setting: Option<&Path>) -> Result<bool, String> {
        let directories = Directories::find(setting);
        for directory in &directories.others {
            if let Err(why) = self.install_in(directory) {
                tracing::debug!("{why}");
            }
        }
        let outcomes = Vec::from_iter(directories.searched.iter().map(|directory| self.install_in(directory)));
        outcomes.into_iter().reduce(Result::or).transpose()?;
        Ok(directories.have("bandwidth"))
    }

    fn install_in(&mut self, directory: &Path) -> Result<(), String> {
        let (plugin, loopback) = (directory.join(PLUGIN), directory.join("loopback"));
        let shown = directory.display();
        let failure = |error: io::Error| {
            let remedy = if pod::is_in_pod() {
                format!("apply the DaemonSet again, made with `--cni-bin-dir {shown}`")
            } else {
                "restart kube-node-agent.service, which does that outside its sandbox, or name the runtime's directory \
                 in cniBinDir"
                    .to_owned()
            };
            format!("cannot install the CNI plugin in {shown}: {error}; {remedy}")
        };
        let found = stamp(&plugin);
        if found.is_none() || self.current.get(&plugin) != found.as_ref() {
            if found.is_none() || !is_copy_of(Path::new(THIS_PROGRAM), &plugin).map_err(failure)? {
                store::install(&plugin, File::open(THIS_PROGRAM).map_err(failure)?).map_err(failure)?;
                tracing::info!("installed the CNI plugin {}", plugin.display());
            }
            self.current.extend(stamp(&plugin).map(|stamp| (plugin, stamp)));
        }
        if !loopback.exists() {
            store::install(&loopback, LOOPBACK).map_err(failure)?;
        }
        Ok(())
    }
}

/// Absent unless the file is a program.
fn stamp(file: &Path) -> Option<Stamp> {
    let found = file.metadata().ok().filter(|found| found.is_file() && found.mode() & 0o111 != 0)?;
    Some((found.ino(), found.ctime(), found.ctime_nsec()))
}

fn is_program(file: &Path) -> bool {
    stamp(file).is_some()
}

/// In pieces, as the program is about as large as all else that the agent holds in memory.
fn is_copy_of(original: &Path, copy: &Path) -> io::Result<bool> {
    const PIECE: usize = 64 << 10;
    if original.metadata()?.len() != copy.metadata()?.len() {
        return Ok(false);
    }
    let (mut original, mut copy) = (BufReader::with_capacity(PIECE, File::open(original)?), File::open(copy)?);
    let mut found = vec![0; PIECE];
    loop {
        let wanted = original.fill_buf()?;
        let length = wanted.len();
        copy.read_exact(&mut found[..length])?;
        if length == 0 || found[..length] != *wanted {
            return Ok(length == 0);
        }
        original.consume(length);
    }
}

/// `bin_dir` and `bin_dirs`, which only the CNI section has, from the last of containerd's files that names any.
fn containerds_directories(home: &Path) -> Vec<PathBuf> {
    let main = fs::read_to_string(home.join("config.toml")).unwrap_or_default();
    let patterns = strings_of(&main, &["imports"]).into_iter().map(|pattern| home.join(pattern));
    let imports = patterns.filter_map(|pattern| glob::glob(pattern.to_str()?).ok()).flatten().flatten();
    let files = [main].into_iter().chain(imports.filter_map(|file| fs::read_to_string(file).ok()));
    let named = files.map(|settings| strings_of(&settings, &["bin_dir", "bin_dirs"]));
    named.filter(|directories| !directories.is_empty()).last().unwrap_or_default()
}

/// The paths that these keys have in a TOML file, alone or in a list.
fn strings_of(settings: &str, keys: &[&str]) -> Vec<PathBuf> {
    let mut found = Vec::new();
    let mut in_list = false;
    for line in settings.lines().filter_map(|line| line.split('#').next()) {
        let value = match line.split_once('=') {
            _ if in_list => line,
            Some((key, value)) if key.rsplit('.').next().is_some_and(|key| keys.contains(&key.trim())) => value,
            _ => continue,
        };
        found.extend(value.split(['"', '\'']).skip(1).step_by(2).filter(|text| !text.is_empty()).map(PathBuf::from));
        in_list = (in_list || value.trim_start().starts_with('[')) && !value.trim_end().ends_with(']');
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::testing::Scratch;

    #[test]
    fn containerds_plugin_directories_are_read_in_each_spelling() {
        for (settings, expected) in [
            ("version = 2\n  # bin_dir = \"/a\"\n", &[][..]),
            ("[plugins.\"io.containerd.grpc.v1.cri\".cni]\n  bin_dir = \"/a\" # here\n  conf_dir = \"/b\"", &["/a"]),
            ("plugins.\"io.containerd.grpc.v1.cri\".cni.bin_dir = \"/a\"\r\n", &["/a"]),
            ("bin_dir = ''\nbin_dirs = ['/a', '/b']\nconf_dir = '/c'", &["/a", "/b"]),
            ("bin_dirs = [\n  '/a',\n  '/b',\n]\nconf_dir = '/c'", &["/a", "/b"]),
            ("imports = ['*.cni', '/nowhere/*']\nbin_dir = '/a'", &["/imported"]),
        ] {
            let home = Scratch::new();
            fs::write(home.path().join("config.toml"), settings).unwrap();
            fs::write(home.path().join("a.cni"), "bin_dir = '/imported'").unwrap();
            assert_eq!(containerds_directories(home.path()), Vec::from_iter(expected.iter().map(PathBuf::from)));
        }
    }

    #[test]
    fn a_copy_must_agree_to_the_last_byte() {
        let scratch = Scratch::new();
        let [original, copy] = ["original", "copy"].map(|name| scratch.path().join(name));
        let bytes = Vec::from_iter((0..200_000_u32).map(|n| (n % 251) as u8));
        fs::write(&original, &bytes).unwrap();
        for (contents, expected) in
            [(bytes.clone(), true), ([&bytes[..199_999], &[255]].concat(), false), (Vec::new(), false)]
        {
            fs::write(&copy, contents).unwrap();
            assert_eq!(is_copy_of(&original, &copy).unwrap(), expected);
        }
    }
}
