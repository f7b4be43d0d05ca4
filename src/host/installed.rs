//! What the agent has put on the host that carries no mark of its own, so that it can be found after the settings
//! have changed; and the defaults that this host does without, as it ran before they existed.

use std::collections::BTreeSet;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::base::disk;
use crate::base::store::{self, Stored};
use crate::cni;
use crate::config::{Config, PodSetting, PodSetup};

/// Before 0.3.0 a host with nothing installed had no `installed.json`. Any of these shows that the service ran there.
const OTHER_STATE: [&str; 5] = ["address.json", "peers.json", "server.json", "instance.json", "registered"];

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Installed {
    pub cni_file: Option<PathBuf>,
    pub masquerade: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub accept_forwarding: bool,
    /// Absent in a file from before 0.3.0.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub held_off: Option<BTreeSet<PodSetting>>,
}

impl Stored for Installed {
    const FILE: &'static str = "installed.json";
    const VERSION: u32 = 1;
    const IS_CACHE: bool = false;
}

/// What the host shows of earlier runs, apart from `installed.json`.
#[derive(Clone, Copy, Debug)]
struct Traces {
    has_other_state: bool,
    has_cni_file: bool,
}

impl Installed {
    /// Holds off what an earlier release ran without, until a setting names it.
    fn migrated(stored: Option<Installed>, traces: Traces, settings: &PodSetup) -> Installed {
        // Every release lists its CNI file in `installed.json`, so a CNI file without that shows that it was lost.
        let ran_before = stored.is_some() || (traces.has_other_state && !traces.has_cni_file);
        let mut installed = stored.unwrap_or_default();
        let was_on = [
            (PodSetting::CniConfDir, installed.cni_file.is_some()),
            (PodSetting::Masquerade, installed.masquerade),
            (PodSetting::AcceptForwarding, installed.accept_forwarding),
        ];
        let was_off = was_on.into_iter().filter(|(_, was_on)| ran_before && !was_on).map(|(setting, _)| setting);
        let held_off = installed.held_off.get_or_insert_with(|| was_off.collect());
        held_off.retain(|setting| !settings.names(*setting));
        installed
    }

    /// What is left of `installed.json` once all that it names is removed. `cleanup` is a step of ordinary tasks, after
    /// which the agent must not take the host over.
    pub fn after_cleanup(&self) -> Option<Installed> {
        let held_off = self.held_off.clone().filter(|held_off| !held_off.is_empty())?;
        Some(Installed { held_off: Some(held_off), ..Installed::default() })
    }

    /// Reads `installed.json`, and takes from `config` the defaults that it holds off. Writes nothing.
    ///
    /// Fails if the file matters and cannot be read, as a guess would take the host over or cut its pods off.
    pub async fn hold_off_defaults(config: &mut Config) -> Result<Installed, String> {
        let (state_dir, path) = (config.state_dir.clone(), config.state_dir.join(Installed::FILE));
        let other_state = disk::run(&path, move || OTHER_STATE.iter().any(|name| state_dir.join(name).exists()));
        let has_other_state = other_state.await.unwrap_or(true);
        // The range may come later, from the cluster, and what is decided here is stored.
        let cni_file = config.pod_setup.wanted_dir(config.mode).map(cni::path);
        let stored = store::load(&config.state_dir).await;
        let relies_on_defaults = config.network.is_some() && cni_file.is_some() && !config.pod_setup.names_all();
        if relies_on_defaults && store::is_unread::<Installed>(&config.state_dir) {
            return Err(format!(
                "cannot read {}, which says whether this host is to have a CNI file, NAT and firewall rules; make it \
                 readable, or name cniConfDir, masquerade and acceptForwarding in the settings",
                path.display()
            ));
        }
        let has_cni_file = match cni_file.filter(|_| stored.is_none()) {
            Some(file) => disk::run(&file.clone(), move || file.symlink_metadata().is_ok()).await.unwrap_or(false),
            None => false,
        };
        let installed = Installed::migrated(stored, Traces { has_other_state, has_cni_file }, &config.pod_setup);
        config.hold_off(installed.held_off.as_ref().unwrap_or(&BTreeSet::new()));
        Ok(installed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::PodSetting::{AcceptForwarding as Rules, CniConfDir as File, Masquerade as Nat};
    use crate::config::tests::parse;

    #[test]
    fn what_an_earlier_release_ran_without_is_held_off_until_a_setting_names_it() {
        let worker = r#"{"cniFile":"/etc/cni/net.d/10-kube-node-agent.conflist","masquerade":true}"#;
        let held = r#"{"cniFile":null,"masquerade":false,"heldOff":["masquerade","acceptForwarding"]}"#;
        for (stored, has_other_state, has_cni_file, yaml, expected) in [
            (None, false, false, "", &[][..]),
            (None, true, false, "", &[File, Nat, Rules]),
            (None, true, false, "cniConfDir: none", &[Nat, Rules]),
            (None, true, true, "", &[]),
            (Some(worker), true, true, "", &[Rules]),
            (Some(worker), false, true, "acceptForwarding: auto", &[]),
            (Some(r#"{"cniFile":null,"masquerade":false,"acceptForwarding":true}"#), true, false, "", &[File, Nat]),
            (Some(r#"{"cniFile":null,"masquerade":false,"heldOff":[]}"#), true, false, "", &[]),
            (Some(held), true, false, "", &[Nat, Rules]),
            (Some(held), true, false, "masquerade: false", &[Rules]),
        ] {
            let settings = parse(&format!("mode: kubelet\nclusterCIDR: 10.244.0.0/16\n{yaml}")).unwrap().pod_setup;
            let stored: Option<Installed> = stored.map(|text| serde_json::from_str(text).unwrap());
            let migrated = Installed::migrated(stored.clone(), Traces { has_other_state, has_cni_file }, &settings);
            assert_eq!(Vec::from_iter(migrated.held_off.clone().unwrap()), expected, "{stored:?} {yaml}");
            assert_eq!(
                Installed { held_off: None, ..migrated },
                Installed { held_off: None, ..stored.unwrap_or_default() }
            );
        }
    }
}
