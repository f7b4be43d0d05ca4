//! The CNI plugins and the CNI file.

use std::path::Path;

use crate::base::text::join;
use crate::doctor::finding::{Finding, fail, failures, pass};
use crate::doctor::host::{CniDirectory, PLUGINS, Plugins};
use crate::doctor::remedy::{self, RESTART};
use crate::network::cni;

pub fn plugins(plugins: &Plugins) -> Finding {
    let Plugins { searched, found } = plugins;
    let home = |name: &str| searched.iter().find(|directory| found.contains(&directory.join(name)));
    let missing: Vec<&str> = PLUGINS.into_iter().filter(|name| home(name).is_none()).collect();
    if missing.is_empty() {
        let mut homes: Vec<_> = PLUGINS.into_iter().filter_map(home).map(|path| path.display().to_string()).collect();
        homes.dedup();
        return pass(format!("{} are in {}", PLUGINS.join(", "), homes.join(" and ")));
    }
    let elsewhere: Option<Vec<String>> =
        missing.iter().map(|name| found.iter().find(|file| file.ends_with(name)).map(|it| remedy::path(it))).collect();
    let remedy = match elsewhere.zip(searched.first().map(|directory| remedy::path(directory))) {
        Some((files, directory)) => format!("mkdir -p {directory} && ln -sf {} {directory}", files.join(" ")),
        None => remedy::install("containernetworking-plugins"),
    };
    let searched = join(searched.iter().map(|directory| directory.display()), " or ");
    fail(format!("missing from {searched}: {}", missing.join(", ")), remedy)
}

/// Runtimes use the file whose name sorts first.
pub fn file(directory: &Path, seen: &CniDirectory) -> Finding {
    let is_network = |name: &&std::ffi::OsString| {
        [".conf", ".conflist", ".json"].iter().any(|ending| name.as_encoded_bytes().ends_with(ending.as_bytes()))
    };
    let mut earlier: Vec<_> =
        seen.files.iter().filter(is_network).filter(|name| name.as_os_str() < cni::FILE).collect();
    earlier.sort();
    let shadows = earlier.into_iter().map(|name| {
        let path = remedy::path(&directory.join(name));
        (format!("{} sorts before {} and shadows it", name.display(), cni::FILE), format!("mv {path} {path}.disabled"))
    });
    let ours = cni::path(directory);
    let absent = seen.mtu.is_none().then(|| {
        let when = "the service writes it once the Node has a pod CIDR";
        (format!("{} is missing or damaged; {when}", ours.display()), RESTART.to_owned())
    });
    failures(shadows.chain(absent)).unwrap_or_else(|| pass(format!("{} comes first", ours.display())))
}
