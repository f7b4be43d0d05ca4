//! The CNI plugins and the CNI file.

use std::path::Path;

use crate::base::text::join;
use crate::cni;
use crate::cni::plugins::{Answer, PLUGINS, Plugins};
use crate::doctor::finding::{Finding, fail, failures, pass, skip};
use crate::doctor::host::{CniDirectory, CniForm};
use crate::doctor::remedy::{self, RESTART};

pub fn plugins(plugins: &Plugins) -> Finding {
    let install = remedy::install("containernetworking-plugins");
    let missing = plugins.missing();
    if !missing.is_empty() {
        let places = join(plugins.searched().iter().map(|directory| directory.display()), " or ");
        let remedy = link_from_elsewhere(plugins, &missing).unwrap_or(install);
        return fail(format!("missing from {places}: {}", missing.join(", ")), remedy);
    }
    let unfit = plugins.answers.iter().filter_map(|(file, answer)| {
        let flaw = match answer {
            Answer::Serves => return None,
            Answer::TooOld => format!("does not know cniVersion {}", cni::VERSION),
            Answer::Unknown(why) => format!("does not answer as a CNI plugin: {why}"),
        };
        let note = remedy::note("Replace it with the same plugin of release 0.8 or later, built for this machine:");
        Some((format!("{} {flaw}", file.display()), format!("{note}\n{install}")))
    });
    failures(unfit).unwrap_or_else(|| {
        let mut homes: Vec<&Path> = plugins.answers.keys().filter_map(|file| file.parent()).collect();
        homes.dedup();
        pass(format!("{} are in {}", PLUGINS.join(", "), join(homes.iter().map(|home| home.display()), " and ")))
    })
}

/// The remedy when every missing plugin is installed, only not where the runtime looks.
fn link_from_elsewhere(plugins: &Plugins, missing: &[&str]) -> Option<String> {
    let directory = remedy::path(plugins.searched().first()?);
    let mut files = Vec::new();
    for name in missing {
        let file = plugins.found.iter().find(|file| file.ends_with(name))?;
        files.push(remedy::path(file));
    }
    Some(format!("mkdir -p {directory} && ln -sf {} {directory}", files.join(" ")))
}

pub fn file(directory: &Path, seen: &CniDirectory) -> Finding {
    let path = cni::path(directory);
    let ours = path.display();
    let mut found = rivals(directory, seen);
    if seen.form == CniForm::DanglingLink {
        let why = "the service has not written it since the boot, so the Node takes no pods";
        found.push((format!("{ours} leads nowhere: {why}"), RESTART.to_owned()));
    } else if seen.mtu.is_none() {
        let when = "the service writes it once the Node has a pod CIDR";
        found.push((format!("{ours} is missing or damaged; {when}"), RESTART.to_owned()));
    }
    if let Some(failure) = failures(found) {
        return failure;
    }
    if seen.form == CniForm::PlainFile {
        return pass(format!("{ours} comes first; being no link into /run, it would outlast a reboot"));
    }
    pass(format!("{ours} comes first"))
}

/// While our file is not due, for this `reason`, only others can be at fault.
pub fn file_to_come(directory: &Path, seen: &CniDirectory, reason: &str) -> Finding {
    failures(rivals(directory, seen)).unwrap_or_else(|| skip(reason))
}

/// The files that a runtime would take in place of ours, each with its remedy. It takes the first by name.
fn rivals(directory: &Path, seen: &CniDirectory) -> Vec<(String, String)> {
    let is_network = |name: &&std::ffi::OsString| {
        [".conf", ".conflist", ".json"].iter().any(|ending| name.as_encoded_bytes().ends_with(ending.as_bytes()))
    };
    let mut networks: Vec<_> = seen.files.iter().filter(is_network).collect();
    networks.sort();
    let mut found = Vec::new();
    for name in networks {
        let detail = if name.as_os_str() < cni::FILE {
            format!("{} sorts before {} and shadows it", name.display(), cni::FILE)
        } else if name != cni::FILE && seen.runtime_falls_back {
            format!("after a boot, CRI-O would put pods on {} until the service has run", name.display())
        } else {
            continue;
        };
        let path = remedy::path(&directory.join(name));
        found.push((detail, format!("mv {path} {path}.disabled")));
    }
    found
}
