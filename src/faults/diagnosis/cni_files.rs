//! Whether the container runtime finds the agent's CNI file, and its plugin.

use crate::base::text::join;
use crate::cni::{self, Pod};
use crate::faults::facts::Evidence;
use crate::faults::fault::{HostFault, Topic};
use crate::faults::findings::Findings;

/// Only a pod shows that the runtime looks where the plugin is.
pub fn plugin(Evidence { facts, .. }: Evidence<'_>, findings: &mut Findings) {
    let Some(plugin) = &facts.plugin else { return };
    let files = join(plugin.installed.iter().map(|file| file.display()), " and ");
    if plugin.installed.is_empty() {
        findings.faults.push(HostFault::PluginMissing(plugin.searched.clone()));
    } else if facts.pods.iter().any(Pod::is_routed) {
        findings.passed(Topic::CniPlugins, format!("{files} is installed, and the runtime has started pods with it"));
    } else {
        let advice = "if the runtime does not find it, name its directory in cniBinDir";
        findings.unknown(Topic::CniPlugins, format!("{files} is installed, but no pod has used it yet; {advice}"));
    }
}

pub fn directory(Evidence { config, facts, .. }: Evidence<'_>, findings: &mut Findings) {
    let (Some(path), Some(directory)) = (&config.cni_conf_dir, &facts.cni_directory) else { return };
    let directory = match directory {
        Ok(directory) => directory,
        Err(why) => return findings.unknown(Topic::CniFile, why),
    };
    let ours = cni::path(path);
    findings
        .passed(Topic::CniFile, format!("{} is in place, and no file before it names another network", ours.display()));
    // Only a warning, as another file comes first by intent during a migration.
    for other in &directory.rivals {
        if *other < ours {
            findings.warnings.push(HostFault::CniFileShadowed(other.clone()));
        } else if directory.runtime_falls_back {
            findings.warnings.push(HostFault::CniFileFollowed(other.clone()));
        }
    }
    if directory.mtu.is_none() {
        findings.faults.push(HostFault::CniFileMissing(ours));
    }
}
