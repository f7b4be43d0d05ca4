//! The three settings that make the agent a host's pod network, and their defaults. Pure.

use std::collections::BTreeSet;
use std::path::Path;

use super::choices::{AcceptForwarding, CniConfDir, Mode, PodSetting};
use super::network::NetworkConfig;
use crate::base::text::join;

pub const DEFAULT_CNI_CONF_DIR: &str = "/etc/cni/net.d";

impl PodSetting {
    /// The line of the config file that gives its default.
    fn default_line(self) -> String {
        match self {
            PodSetting::CniConfDir => format!("cniConfDir: {DEFAULT_CNI_CONF_DIR}"),
            PodSetting::Masquerade => "masquerade: true".to_owned(),
            PodSetting::AcceptForwarding => "acceptForwarding: auto".to_owned(),
        }
    }
}

/// What the flags and the file say.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct PodSetup {
    pub cni_conf_dir: Option<CniConfDir>,
    pub masquerade: Option<bool>,
    pub accept_forwarding: Option<AcceptForwarding>,
}

impl PodSetup {
    pub fn names(&self, setting: PodSetting) -> bool {
        match setting {
            PodSetting::CniConfDir => self.cni_conf_dir.is_some(),
            PodSetting::Masquerade => self.masquerade.is_some(),
            PodSetting::AcceptForwarding => self.accept_forwarding.is_some(),
        }
    }

    pub fn names_all(&self) -> bool {
        self.cni_conf_dir.is_some() && self.masquerade.is_some() && self.accept_forwarding.is_some()
    }

    /// Where the CNI file goes, once there is a range and unless an upgrade holds it off.
    pub fn wanted_dir(&self, mode: Option<Mode>) -> Option<&Path> {
        match &self.cni_conf_dir {
            Some(CniConfDir::At(directory)) => Some(directory),
            Some(CniConfDir::None) => None,
            None => (mode == Some(Mode::Kubelet)).then(|| Path::new(DEFAULT_CNI_CONF_DIR)),
        }
    }

    /// Fills in `network`. A setting that is not named takes its default, unless it is `held_off`.
    pub fn apply(&self, mode: Option<Mode>, held_off: &BTreeSet<PodSetting>, network: &mut NetworkConfig) {
        let is_worker = mode == Some(Mode::Kubelet);
        let wanted_dir = self.wanted_dir(mode);
        let is_held = |setting: &PodSetting| held_off.contains(setting) && !self.names(*setting);
        network.held_off = held_off.iter().copied().filter(|it| wanted_dir.is_some() && is_held(it)).collect();

        network.cni_conf_dir = wanted_dir.filter(|_| !is_held(&PodSetting::CniConfDir)).map(Path::to_owned);
        let writes_cni_file = network.cni_conf_dir.is_some();
        network.masquerade = self.masquerade.unwrap_or(writes_cni_file && !is_held(&PodSetting::Masquerade));
        network.accept_forwarding = match self.accept_forwarding {
            Some(AcceptForwarding::All) => AcceptForwarding::All,
            Some(AcceptForwarding::Off) => AcceptForwarding::Off,
            _ if writes_cni_file && !is_held(&PodSetting::AcceptForwarding) => AcceptForwarding::Marked,
            _ => AcceptForwarding::Off,
        };
        network.hosts_pods = is_worker || writes_cni_file || network.masquerade || network.accept_forwarding.is_on();
    }
}

impl NetworkConfig {
    pub fn describe_held_off(&self) -> Option<String> {
        let lines = join(self.held_off.iter().map(|setting| format!("`{}`", setting.default_line())), ", ");
        (!self.held_off.is_empty()).then(|| {
            format!("this host ran an earlier release without {lines}, and goes on so until the settings name them")
        })
    }
}

#[cfg(test)]
mod tests {
    use super::AcceptForwarding::{All, Marked, Off};
    use super::PodSetting::{AcceptForwarding as Rules, CniConfDir as File, Masquerade as Nat};
    use super::*;
    use crate::config::tests::parse;

    #[test]
    fn a_worker_gets_all_three_unless_a_setting_or_an_upgrade_holds_one_off() {
        let default = Some(DEFAULT_CNI_CONF_DIR);
        for (yaml, held_off, expected, shown) in [
            ("mode: kubelet", &[][..], (default, true, Marked), &[][..]),
            ("mode: kubelet\nmasqueradeExcept: 10.0.0.0/8", &[], (default, true, Marked), &[]),
            ("mode: kubelet\ncniConfDir: none", &[], (None, false, Off), &[]),
            ("mode: kubelet\ncniConfDir: None\nacceptForwarding: auto", &[], (None, false, Off), &[]),
            ("mode: kubelet\ncniConfDir: none\nmasquerade: on\nacceptForwarding: yes", &[], (None, true, All), &[]),
            ("mode: kubelet\nmasquerade: false\nacceptForwarding: false", &[], (default, false, Off), &[]),
            ("mode: standalone", &[], (None, false, Off), &[]),
            ("mode: standalone\ncniConfDir: /a", &[], (Some("/a"), true, Marked), &[]),
            ("mode: routes-only\ncniConfDir: none\nacceptForwarding: auto", &[], (None, false, Off), &[]),
            ("mode: kubelet", &[File, Nat, Rules], (None, false, Off), &[File, Nat, Rules]),
            ("mode: kubelet\ncniConfDir: /a", &[File, Nat, Rules], (Some("/a"), false, Off), &[Nat, Rules]),
            ("mode: kubelet\ncniConfDir: none", &[File, Nat, Rules], (None, false, Off), &[]),
            ("mode: kubelet", &[Rules], (default, true, Off), &[Rules]),
            ("mode: kubelet\nacceptForwarding: AUTO", &[Rules], (default, true, Marked), &[]),
            ("mode: standalone", &[File, Nat, Rules], (None, false, Off), &[]),
        ] {
            let mut config = parse(&format!("clusterCIDR: 10.244.0.0/16\n{yaml}")).unwrap();
            config.hold_off(&held_off.iter().copied().collect());
            let network = config.network.unwrap();
            let directory = network.cni_conf_dir.as_deref().and_then(Path::to_str);
            assert_eq!((directory, network.masquerade, network.accept_forwarding), expected, "{yaml} {held_off:?}");
            assert_eq!(network.held_off, shown, "{yaml} {held_off:?}");
        }
    }
}
