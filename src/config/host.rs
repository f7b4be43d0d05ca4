//! This host's own settings, and how they combine with the cluster's: a flag wins over the file, and the file over the
//! cluster.

use std::collections::BTreeSet;
use std::path::Path;

use clap::ArgMatches;

use super::choices::Mode;
use super::cluster::{Audience, ClusterSettings};
use super::file::{self, Keys};
use super::place::{KUBELET_KUBECONFIG, Place};
use super::pod_setup::PodSetup;
use super::settings::Settings;
use super::types::{Config, DEFAULT_STATE_DIR};
use super::validate::{self, HostFacts};
use super::values::flatten;
use super::{DEFAULT_FILE, controller};
use crate::base::text::join;
use crate::cloud;

/// Each names one host or a file on it, or needs the agent to run before the kubelet.
const NOT_IN_A_POD: [&str; 11] = [
    "mode",
    "kubeconfig",
    "bootstrapKubeconfig",
    "stateDir",
    "nodeName",
    "register",
    "registerWithTaints",
    "nodeIP",
    "externalIP",
    "metadataFile",
    "configDrive",
];

#[derive(Clone, Debug)]
pub struct HostSettings {
    settings: Settings,
    /// The keys that the file or a flag has.
    named: BTreeSet<String>,
    facts: HostFacts,
}

impl HostSettings {
    /// Only a file that was named must exist. Blocks.
    pub fn load(file: Option<&Path>, flags: &ArgMatches) -> Result<HostSettings, String> {
        let (settings, named) = file::load(file, DEFAULT_FILE, flags)?;
        let mut host = HostSettings::new(settings, named, Place::find()?)?;
        // A config with a mode goes only by its `cloudProvider`.
        host.facts.is_on_cloud = host.is_default_worker() && cloud::detect().is_some();
        Ok(host)
    }

    pub fn of_file(bytes: &[u8], place: Place) -> Result<HostSettings, String> {
        let (settings, keys) = file::parse(bytes)?;
        HostSettings::new(settings, keys.into_keys().collect(), place)
    }

    fn new(mut settings: Settings, named: BTreeSet<String>, place: Place) -> Result<HostSettings, String> {
        if let Some(key) = controller::OWN_KEYS.iter().find(|key| named.contains(**key)) {
            return Err(format!("only `controller` takes {key}; put it in {}", controller::DEFAULT_FILE));
        }
        let is_default_worker = settings.mode.is_none() && place != Place::WithoutKubelet;
        let own_kubeconfig = settings.state_dir.as_deref().unwrap_or(Path::new(DEFAULT_STATE_DIR)).join("kubeconfig");
        match place {
            Place::Pod { node_name, kubeconfig } => {
                if let Some(key) = NOT_IN_A_POD.iter().find(|key| named.contains(**key)) {
                    return Err(format!("the DaemonSet's pod cannot have {key}; leave it out, or install the package"));
                }
                (settings.node_name, settings.kubeconfig) = (Some(node_name), Some(kubeconfig));
            }
            Place::BesideKubelet if is_default_worker && !own_kubeconfig.exists() => {
                settings.kubeconfig.get_or_insert(KUBELET_KUBECONFIG.into());
            }
            Place::BesideKubelet | Place::WithoutKubelet => {}
        }
        if is_default_worker {
            settings.mode = Some(Mode::Kubelet);
        }
        let facts = HostFacts { is_default_worker, expects_range: is_default_worker, is_on_cloud: false };
        Ok(HostSettings { settings, named, facts })
    }

    pub fn state_dir(&self) -> &Path {
        self.settings.state_dir.as_deref().unwrap_or(Path::new(DEFAULT_STATE_DIR))
    }

    pub fn is_default_worker(&self) -> bool {
        self.facts.is_default_worker
    }

    pub fn log_level(&self) -> Option<super::LogLevel> {
        self.settings.log_level
    }

    /// A config that names a mode never does: another plugin may own kubeadm's range.
    pub fn takes_kubeadms_ranges(&self, cluster: &Keys) -> bool {
        self.is_default_worker() && !self.named.contains("clusterCIDR") && !cluster.contains_key("clusterCIDR")
    }

    pub fn config(&self, cluster: &ClusterSettings) -> Result<Config, String> {
        let mut keys = self.offered(cluster);
        keys.retain(|key, _| !self.named.contains(key));
        self.with(&keys).map_err(|why| {
            if keys.is_empty() {
                why
            } else {
                format!("{why}. The cluster's settings give {}", join(keys.keys(), ", "))
            }
        })
    }

    /// For the time until the cluster's settings are known. They may bring the range that this host's own need.
    pub fn waiting_config(&self, cluster: &ClusterSettings) -> Result<Config, String> {
        HostSettings { facts: HostFacts { expects_range: true, ..self.facts }, ..self.clone() }.config(cluster)
    }

    /// The cluster's settings that do not count here, as this host names another value.
    pub fn overridden(&self, cluster: &ClusterSettings) -> Vec<String> {
        let (ours, theirs): (Keys, Keys) = self.offered(cluster).into_iter().partition(|it| self.named.contains(&it.0));
        let differs = |(key, value): &(String, String)| {
            let mut with_it = theirs.clone();
            with_it.insert(key.clone(), value.clone());
            cluster.settings.contains_key(key) && self.with(&with_it) != self.with(&theirs)
        };
        ours.into_iter().filter(differs).map(|(key, _)| key).collect()
    }

    /// What the cluster has for a host like this one.
    fn offered(&self, cluster: &ClusterSettings) -> Keys {
        let mut keys =
            if self.takes_kubeadms_ranges(&cluster.settings) { cluster.kubeadm.clone() } else { Keys::new() };
        let has_range = if self.named.contains("clusterCIDR") {
            !flatten(&self.settings.cluster_cidr).is_empty()
        } else {
            keys.contains_key("clusterCIDR") || cluster.settings.contains_key("clusterCIDR")
        };
        let pod_setup = PodSetup { cni_conf_dir: self.settings.cni_conf_dir.clone(), ..PodSetup::default() };
        let audience = if !has_range {
            Audience::All
        } else if self.settings.mode == Some(Mode::RoutesOnly) {
            Audience::HasRange
        } else if pod_setup.wanted_dir(self.settings.mode).is_none() {
            Audience::HasNode
        } else {
            Audience::AttachesPods
        };
        keys.extend(cluster.keys_for(audience));
        keys
    }

    fn with(&self, keys: &Keys) -> Result<Config, String> {
        let mut settings = self.settings.clone();
        if !keys.is_empty() {
            file::apply(&mut settings, keys)?;
        }
        validate::validate(settings, self.facts, cloud::detect)
    }
}

#[cfg(test)]
mod tests {
    use super::Place::{BesideKubelet, WithoutKubelet};
    use super::*;
    use crate::config::{Encrypt, Routing};

    fn host(file: &str, place: Place) -> HostSettings {
        HostSettings::of_file(format!("stateDir: /nowhere\n{file}").as_bytes(), place).unwrap()
    }

    fn cluster(text: &str) -> ClusterSettings {
        let kubeadm = ClusterSettings::parse("clusterCIDR: 10.1.0.0/16").unwrap();
        ClusterSettings { settings: ClusterSettings::parse(text).unwrap(), kubeadm }
    }

    #[test]
    fn the_range_is_the_files_else_the_clusters_else_with_no_mode_kubeadms() {
        let shared = "clusterCIDR: 10.2.0.0/16";
        for (file, place, text, expected) in [
            ("", BesideKubelet, "", "10.1.0.0/16"),
            ("masquerade: true\nencrypt: prefer", BesideKubelet, "", "10.1.0.0/16"),
            ("", BesideKubelet, shared, "10.2.0.0/16"),
            ("clusterCIDR: 10.3.0.0/16", BesideKubelet, shared, "10.3.0.0/16"),
            ("mode: kubelet", BesideKubelet, "", ""),
            ("mode: kubelet", BesideKubelet, "encrypt: prefer", ""),
            ("mode: kubelet", BesideKubelet, shared, "10.2.0.0/16"),
            ("mode: kubelet\nclusterCIDR:", BesideKubelet, shared, ""),
            ("mode: standalone", WithoutKubelet, shared, "10.2.0.0/16"),
            ("", WithoutKubelet, "", ""),
        ] {
            let config = host(file, place).config(&cluster(text)).unwrap();
            assert_eq!(join(&config.addresses.cluster_cidrs, ","), expected, "{file} / {text}");
        }
    }

    #[test]
    fn only_a_host_with_a_kubelet_and_no_mode_takes_the_kubelets_credentials() {
        for (file, place, mode, kubeconfig) in [
            ("", BesideKubelet, Some(Mode::Kubelet), KUBELET_KUBECONFIG),
            ("kubeconfig: /a\nmasqueradeExcept: 10.0.0.0/8", BesideKubelet, Some(Mode::Kubelet), "/a"),
            ("mode: kubelet", BesideKubelet, Some(Mode::Kubelet), "/nowhere/kubeconfig"),
            ("", WithoutKubelet, None, "/nowhere/kubeconfig"),
        ] {
            let config = host(file, place).config(&ClusterSettings::default()).unwrap();
            assert_eq!((config.mode, config.kubeconfig.to_str().unwrap()), (mode, kubeconfig), "{file}");
        }
    }

    #[test]
    fn settings_that_need_a_range_are_refused_without_one_unless_the_host_is_waiting_for_the_clusters() {
        for file in ["mode: routes-only", "mode: kubelet\nmasquerade: true", "mode: standalone\nencrypt: require"] {
            let (host, none) = (host(file, WithoutKubelet), ClusterSettings::default());
            assert!(host.config(&none).unwrap_err().contains("clusterCIDR"), "{file}");
            assert_eq!(host.waiting_config(&none).map(|config| config.network), Ok(None), "{file}");
        }
    }

    #[test]
    fn a_host_takes_only_the_keys_that_fit_its_mode() {
        let cluster = cluster("clusterCIDR: 10.2.0.0/16\nrouting: vxlan\nencrypt: prefer\nmasquerade: true");
        for (mode, expected) in [
            ("routes-only", (Routing::Direct, Encrypt::Off, false)),
            ("standalone", (Routing::Vxlan, Encrypt::Prefer, false)),
            ("kubelet", (Routing::Vxlan, Encrypt::Prefer, true)),
        ] {
            let network = host(&format!("mode: {mode}"), WithoutKubelet).config(&cluster).unwrap().network.unwrap();
            assert_eq!((network.routing, network.encrypt, network.hosts_pods), expected, "{mode}");
        }
    }

    #[test]
    fn a_host_differs_only_where_it_names_another_value() {
        let cluster = cluster("clusterCIDR: 10.2.0.0/16,fd00::/56\nmtu: 1400\nrouting: vxlan");
        for (file, expected) in [
            ("", &[][..]),
            ("clusterCIDR: [10.2.0.0/16, 'FD00:0::/56']\nmtu: 1400\nencrypt: prefer", &[]),
            ("mtu: 1300\nrouting: Auto", &["mtu", "routing"]),
        ] {
            assert_eq!(host(file, BesideKubelet).overridden(&cluster), expected, "{file}");
        }
    }

    #[test]
    fn a_pod_refuses_what_it_cannot_do() {
        let pod = Place::Pod { node_name: "n1".into(), kubeconfig: "/k".into() };
        for file in ["mode: standalone", "register: true", "hostnameOverride: a", "bootstrapKubeconfig: /a"] {
            assert!(HostSettings::of_file(file.as_bytes(), pod.clone()).unwrap_err().contains("package"), "{file}");
        }
        let config = HostSettings::of_file(b"mtu: 1400", pod).unwrap().config(&cluster("")).unwrap();
        assert_eq!((config.node.name.as_deref(), config.kubeconfig.to_str()), (Some("n1"), Some("/k")));
    }
}
