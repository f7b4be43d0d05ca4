//! The CNI plugins and the CNI file.

use std::path::Path;

use crate::base::text::join;
use crate::doctor::finding::{Finding, fail, failures, pass};
use crate::doctor::host::{CniDirectory, PLUGINS, Plugins};
use crate::doctor::remedy::{self, RESTART};
use crate::network::host::cni;

pub fn plugins(plugins: &Plugins) -> Finding {
    let Plugins { searched, found } = plugins;
    let home = |name: &str| searched.iter().find(|directory| found.contains(&directory.join(name)));
    let missing: Vec<&str> = PLUGINS.into_iter().filter(|name| home(name).is_none()).collect();
    if missing.is_empty() {
        let mut homes: Vec<_> = PLUGINS.into_iter().filter_map(home).map(|path| path.display().to_string()).collect();
        homes.dedup();
        return pass(format!("{} are in {}", PLUGINS.join(", "), homes.join(" and ")));
    }
    let places = join(searched.iter().map(|directory| directory.display()), " or ");
    let remedy =
        link_from_elsewhere(plugins, &missing).unwrap_or_else(|| remedy::install("containernetworking-plugins"));
    fail(format!("missing from {places}: {}", missing.join(", ")), remedy)
}

/// The remedy when every missing plugin is installed, only not where the runtime looks.
fn link_from_elsewhere(plugins: &Plugins, missing: &[&str]) -> Option<String> {
    let directory = remedy::path(plugins.searched.first()?);
    let mut files = Vec::new();
    for name in missing {
        let file = plugins.found.iter().find(|file| file.ends_with(name))?;
        files.push(remedy::path(file));
    }
    Some(format!("mkdir -p {directory} && ln -sf {} {directory}", files.join(" ")))
}

/// Runtimes use the file whose name sorts first.
pub fn file(directory: &Path, seen: &CniDirectory) -> Finding {
    let is_network = |name: &&std::ffi::OsString| {
        [".conf", ".conflist", ".json"].iter().any(|ending| name.as_encoded_bytes().ends_with(ending.as_bytes()))
    };
    let mut earlier: Vec<_> =
        seen.files.iter().filter(is_network).filter(|name| name.as_os_str() < cni::FILE).collect();
    earlier.sort();
    let mut found = Vec::new();
    for name in earlier {
        let path = remedy::path(&directory.join(name));
        let detail = format!("{} sorts before {} and shadows it", name.display(), cni::FILE);
        found.push((detail, format!("mv {path} {path}.disabled")));
    }
    let ours = cni::path(directory);
    if seen.mtu.is_none() {
        let when = "the service writes it once the Node has a pod CIDR";
        found.push((format!("{} is missing or damaged; {when}", ours.display()), RESTART.to_owned()));
    }
    failures(found).unwrap_or_else(|| pass(format!("{} comes first", ours.display())))
}
