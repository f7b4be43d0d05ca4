//! The settings that a whole cluster shares, and how a host stores them. Pure.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::file::{self, Keys};
use super::pod_ranges::{self, PodRange};
use super::validate;
use crate::base::store::Stored;
use crate::base::text::join;
use crate::base::{ip, yaml};

/// Holds the longest `masqueradeExcept`.
const SIZE_LIMIT: usize = 16 << 10;

/// Which hosts take a key. Each class includes those after it.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Audience {
    All,
    HasRange,
    /// It has a range, and is not in routes-only mode.
    HasNode,
    /// It also writes the CNI file.
    AttachesPods,
}

/// None names a path, a URL, a program or one host's identity.
const KEYS: [(&str, Audience); 14] = [
    ("clusterCIDR", Audience::All),
    ("serviceCIDR", Audience::All),
    ("adoptRoutes", Audience::HasRange),
    ("probeInterval", Audience::HasRange),
    ("routing", Audience::HasNode),
    ("vxlanPort", Audience::HasNode),
    ("vxlanVNI", Audience::HasNode),
    ("vxlanChecksumOffload", Audience::HasNode),
    ("encrypt", Audience::HasNode),
    ("wireguardPort", Audience::HasNode),
    ("mtu", Audience::HasNode),
    ("masquerade", Audience::AttachesPods),
    ("masqueradeExcept", Audience::AttachesPods),
    ("acceptForwarding", Audience::AttachesPods),
];

/// The ConfigMap's `config.yaml`.
#[derive(Debug, Default)]
pub struct SharedSettings {
    /// A key with no value counts as absent. `clusterCIDR` defaults to the pod ranges.
    pub keys: Keys,
    pub pod_ranges: Vec<PodRange>,
}

impl SharedSettings {
    pub fn parse(text: &str) -> Result<SharedSettings, String> {
        #[derive(Deserialize)]
        struct WithRanges {
            #[serde(rename = "podRanges")]
            pod_ranges: Option<Vec<PodRange>>,
        }
        if text.len() > SIZE_LIMIT {
            return Err(format!("it is larger than the limit of {} KiB", SIZE_LIMIT >> 10));
        }
        let (settings, mut keys) = file::parse_except(text.as_bytes(), Some(pod_ranges::KEY))?;
        if let Some(key) = keys.keys().find(|key| !KEYS.iter().any(|(shared, _)| shared == key)) {
            let shared = join(KEYS.map(|(key, _)| key), ", ");
            return Err(format!("{key} belongs in a host's own settings; a cluster shares only podRanges, {shared}"));
        }
        keys.retain(|_, value| !value.is_empty());

        let pod_ranges = yaml::parse::<Option<WithRanges>>(text.as_bytes())?;
        let pod_ranges = pod_ranges.and_then(|found| found.pod_ranges).unwrap_or_default();
        let (stated, needed) = (validate::cluster_ranges(&settings)?, pod_ranges::cluster_cidrs(&pod_ranges)?);
        if stated.is_empty() && !needed.is_empty() {
            keys.insert("clusterCIDR".to_owned(), join(&needed, ","));
        } else if let Some(cidr) = needed.iter().find(|cidr| ip::range_around(&stated, **cidr).is_none()) {
            return Err(format!("podRanges: {cidr} is outside clusterCIDR; add it there, or leave clusterCIDR out"));
        }
        Ok(SharedSettings { keys, pod_ranges })
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ClusterSettings {
    /// From the ConfigMap `kube-node-agent`.
    pub settings: Keys,
    /// The ranges from `kubeadm-config`, which only a default worker takes.
    pub kubeadm: Keys,
}

impl ClusterSettings {
    /// Reads the ConfigMap's `config.yaml` for an agent.
    pub fn parse(text: &str) -> Result<Keys, String> {
        Ok(SharedSettings::parse(text)?.keys)
    }

    /// The ConfigMap's keys that a host of this class takes.
    pub(super) fn keys_for(&self, host: Audience) -> Keys {
        let is_taken = |key: &str| KEYS.iter().any(|(shared, audience)| *shared == key && *audience <= host);
        self.settings.clone().into_iter().filter(|(key, _)| is_taken(key)).collect()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct StoredSettings {
    /// During an edit that is taken in steps, this is the present step.
    pub in_force: ClusterSettings,
    /// What to go back to, until the API server has answered under those in force.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub previous: Option<ClusterSettings>,
    /// Of the cluster that they are from, as `kubeadm reset` leaves them on a host that may then join another.
    #[serde(default)]
    pub authorities: BTreeSet<String>,
    /// Under these the host lost the API server. They are not stored, so that a restart tries them again.
    #[serde(skip)]
    pub undone: Option<ClusterSettings>,
}

impl Stored for StoredSettings {
    const FILE: &'static str = "cluster.json";
    const VERSION: u32 = 1;
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_reads_alike_however_it_was_saved() {
        let expected = Keys::from([("clusterCIDR", "10.244.0.0/16,fd00::/56"), ("mtu", "1400")].map(owned));
        for text in [
            "clusterCIDR: 10.244.0.0/16,fd00::/56\nmtu: 1400",
            "\u{feff}# ours\r\nmtu: 1400\r\nrouting:\r\nclusterCIDR:\r\n  - 10.244.0.0/16\r\n  - fd00::/56\r\n",
        ] {
            assert_eq!(ClusterSettings::parse(text), Ok(expected.clone()), "{text}");
        }
        assert_eq!(ClusterSettings::parse("# nothing\n"), Ok(Keys::new()));
    }

    #[test]
    fn pod_ranges_read_alike_however_they_are_written_and_give_the_cluster_range() {
        let clean = SharedSettings::parse(
            "podRanges:
  - {cidr: 10.250.0.0/16, nodeMaskSize: 26, nodeSelector: example.com/pool=edge}
  - {cidr: 'fd00:244::/48,10.244.0.0/16', nodeMaskSize: '64,24'}",
        );
        let SharedSettings { keys, pod_ranges } = clean.unwrap();
        assert_eq!(keys, Keys::from([owned(("clusterCIDR", "fd00:244::/48,10.244.0.0/16,10.250.0.0/16"))]));
        let saved = "\u{feff}podRanges:\r\n- cidr: 10.250.0.1/16\r\n  nodeMaskSize: [26]\r\n  nodeSelector:\r\n    \
                     example.com/pool: edge\r\n- cidr: FD00:0244::/48, 10.244.0.0/16\r\n  nodeSelector:\r\n";
        assert_eq!(SharedSettings::parse(saved).unwrap().pod_ranges, pod_ranges);
        let stored = serde_json::to_string(&pod_ranges).unwrap();
        assert_eq!(serde_json::from_str::<Vec<PodRange>>(&stored).unwrap(), pod_ranges);

        let wider = ClusterSettings::parse("clusterCIDR: 10.0.0.0/8\npodRanges: [{cidr: 10.1.0.0/16}]").unwrap();
        assert_eq!(wider["clusterCIDR"], "10.0.0.0/8");
        assert!(ClusterSettings::parse("podRanges: [{cidr: 'fd00:10:244::/56'}, {cidr: 'fd00:10:245::/56'}]").is_ok());
        assert_eq!(ClusterSettings::parse("podRanges:"), Ok(Keys::new()));
    }

    #[test]
    fn a_bad_pod_range_is_refused_by_name() {
        let many = join((0..17).map(|n| format!("{{cidr: 10.{n}.0.0/16}}")), ",");
        for (ranges, facts) in [
            ("{cidr: 10.0.0.0/15}, {cidr: 10.1.0.0/16}]", ["10.0.0.0/15", "overlaps 10.1.0.0/16"]),
            ("{cidr: 'fd00:100::/56'}, {cidr: 'fd00:200::/56'}]", ["fd00:200::/56", "tunnel MACs"]),
            ("{cidr: 10.1.0.0/25}]", ["10.1.0.0/25", "no block of /24"]),
            ("{cidr: 10.1.0.0/16, nodeMaskSize: 31}]", ["10.1.0.0/16", "at most 30"]),
            ("{cidr: 10.1.0.0/16, nodeMaskSize: 999}]", ["10.1.0.0/16", "999"]),
            ("{cidr: '10.1.0.0/16,fd00::/48', nodeMaskSize: 24}]", ["fd00::/48", "one number for each"]),
            ("{cidr: '10.1.0.0/16,10.2.0.0/16'}]", ["10.2.0.0/16", "entry of its own"]),
            ("{cidr: 10.1.0.0/16, nodeSelector: 'pool is edge'}]", ["10.1.0.0/16", "nodeSelector"]),
            ("{cidr: 10.1.0.0/16, selector: a}]", ["selector", "nodeSelector"]),
            ("{cidr: 10.1.0.0/16}]\nclusterCIDR: 10.2.0.0/16", ["10.1.0.0/16", "outside clusterCIDR"]),
            (&format!("{many}]"), ["17", "limit of 16"]),
        ] {
            let why = ClusterSettings::parse(&format!("podRanges: [{ranges}")).unwrap_err();
            assert!(facts.iter().all(|fact| why.contains(fact)), "{why}");
        }
    }

    fn owned((key, value): (&str, &str)) -> (String, String) {
        (key.to_owned(), value.to_owned())
    }

    #[test]
    fn a_mistake_is_named() {
        for (text, expected) in [
            ("mtu: 1400\nclusterCidr: 10.0.0.0/8".to_owned(), "line 2: unknown key \"clusterCidr\""),
            ("cniBinDir: /tmp".to_owned(), "cniBinDir belongs in a host's own settings"),
            ("hostnameOverride: a".to_owned(), "nodeName belongs"),
            ("mtu: 99999999999999999999".to_owned(), "line 1: mtu"),
            ("clusterCIDR: 0.0.0.0/0".to_owned(), "holds every address"),
            (format!("masqueradeExcept: {}", "10.0.0.0/8,".repeat(9000)), "limit of 16 KiB"),
        ] {
            let why = ClusterSettings::parse(&text).unwrap_err();
            assert!(why.contains(expected), "{why}");
        }
    }

    #[test]
    fn no_shared_key_takes_a_path_or_a_url_and_the_manual_lists_each() {
        let command = crate::config::add_settings(clap::Command::new("settings"));
        let manual = include_str!("../../docs/configuration.md").split("begin generated").next().unwrap();
        for (key, _) in KEYS {
            let mut arguments = command.get_arguments();
            let flag = arguments.find(|it| crate::config::config_key(it.get_long().unwrap()) == key).unwrap();
            assert!(!["FILE", "DIR", "URL", "NAME"].contains(&flag.get_value_names().unwrap()[0].as_str()), "{key}");
            assert!(manual.contains(&format!("`{key}`")), "{key}");
        }
    }
}
