//! Whether the container runtime finds the agent's CNI file, and the plugins that it names.

use std::path::Path;

use crate::base::text::join;
use crate::cni;
use crate::cni::plugins::{PLUGINS, VersionCheck};
use crate::faults::facts::Evidence;
use crate::faults::fault::{HostFault, Topic};
use crate::faults::findings::Findings;

pub fn plugins(Evidence { facts, .. }: Evidence<'_>, findings: &mut Findings) {
    let Some(plugins) = &facts.plugins else { return };
    let mut homes: Vec<&Path> = plugins.answers.keys().filter_map(|file| file.parent()).collect();
    homes.dedup();
    let homes = join(homes.iter().map(|home| home.display()), " and ");
    findings.passed(Topic::CniPlugins, format!("{} are in {homes}", PLUGINS.join(", ")));

    // A runtime whose settings we do not know has shown, with its first pod, that it finds them elsewhere.
    let may_be_elsewhere = plugins.configured.is_empty() && facts.pods.bridge.is_some();
    let list = if may_be_elsewhere { &mut findings.warnings } else { &mut findings.faults };
    let missing = plugins.missing();
    if !missing.is_empty() {
        let installed = |name: &&str| plugins.found.iter().find(|file| file.ends_with(name)).cloned();
        list.push(HostFault::PluginsMissing {
            installed_elsewhere: missing.iter().filter_map(installed).collect(),
            names: missing.into_iter().map(str::to_owned).collect(),
            searched: plugins.searched(),
        });
    }
    let too_old = plugins.too_old();
    if !too_old.is_empty() {
        list.push(HostFault::PluginsTooOld(too_old));
    }
    for (file, answer) in &plugins.answers {
        if let VersionCheck::Unknown(why) = answer {
            findings.warnings.push(HostFault::PluginBroken { file: file.clone(), why: why.clone() });
        }
    }
}

pub fn directory(Evidence { config, facts, .. }: Evidence<'_>, findings: &mut Findings) {
    let (Some(path), Some(directory)) = (&config.cni_conf_dir, &facts.cni_directory) else { return };
    let directory = match directory {
        Ok(directory) => directory,
        Err(why) => return findings.unknown(Topic::CniFile, why),
    };
    let ours = cni::path(path);
    let remark = if directory.is_link { "" } else { "; being no link into /run, it would outlast a reboot" };
    findings.passed(Topic::CniFile, format!("{} comes first{remark}", ours.display()));
    // Only a warning, as another file comes first by intent during a migration, and with Multus.
    for other in &directory.networks {
        if *other < ours {
            findings.warnings.push(HostFault::CniFileShadowed(other.clone()));
        } else if *other > ours && directory.runtime_falls_back {
            findings.warnings.push(HostFault::CniFileFollowed(other.clone()));
        }
    }
    if directory.mtu.is_none() {
        findings.faults.push(HostFault::CniFileMissing(ours));
    }
}
