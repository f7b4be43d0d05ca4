//! The contents of the CNI file. Our plugin comes first, and those that others have appended stay. Pure.

use std::path::{Path, PathBuf};

use ipnet::IpNet;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

pub const FILE: &str = "10-kube-node-agent.conflist";
pub const PLUGIN: &str = "kube-node-agent";
/// flannel's name, so that running pods keep their leases in a migration.
pub const NETWORK: &str = "cbr0";
/// The file needs nothing that came later, and every chained plugin must know its version.
const VERSION: &str = "0.3.1";
/// Takes the place of `plugins` from a boot until the agent has run. A runtime finds no network in such a file.
const HELD: &str = "pluginsOnceTheAgentRuns";

pub fn path(directory: &Path) -> PathBuf {
    directory.join(FILE)
}

/// Our plugin's entry in the file.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Settings {
    #[serde(rename = "podCIDRs")]
    pub pod_cidrs: Vec<IpNet>,
    pub mtu: u32,
    /// The guard of `--encrypt require` needs this on each pod's link.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub src_valid_mark: bool,
}

/// A file that is missing or damaged counts as empty.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct NetworkList(Value);

impl NetworkList {
    pub fn parse(file: &[u8]) -> NetworkList {
        let text = file.strip_prefix("\u{feff}".as_bytes()).unwrap_or(file);
        NetworkList(serde_json::from_slice(text).unwrap_or_default())
    }

    /// Whether a runtime would read `file` as this list.
    pub fn is_in(&self, file: &[u8]) -> bool {
        serde_json::from_slice::<Value>(file).is_ok_and(|found| found == self.0)
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        format!("{:#}\n", self.0).into_bytes()
    }

    fn plugins(&self) -> &[Value] {
        self.0["plugins"].as_array().or(self.0[HELD].as_array()).map_or(&[], Vec::as_slice)
    }

    pub fn is_held(&self) -> bool {
        self.0["plugins"].is_null()
    }

    pub fn settings(&self) -> Option<Settings> {
        Settings::deserialize(self.plugins().iter().find(|plugin| plugin["type"] == PLUGIN)?).ok()
    }

    /// The list with these settings, and with `bandwidth` if that is installed.
    pub fn updated(&self, settings: &Settings, has_bandwidth: bool) -> NetworkList {
        let mut ours = json!(settings);
        ours["type"] = json!(PLUGIN);
        ours["capabilities"] = json!({"portMappings": true});
        let bandwidth = json!({"type": "bandwidth", "capabilities": {"bandwidth": true}});

        // Release 0.2.0 wrote the first two.
        let replaced = ["bridge", "portmap", PLUGIN];
        let is_appended = |plugin: &&Value| {
            plugin["type"].as_str().is_some_and(|kind| !replaced.contains(&kind))
                && (has_bandwidth || **plugin != bandwidth)
        };
        let mut plugins = vec![ours];
        plugins.extend(self.plugins().iter().filter(is_appended).cloned());
        if has_bandwidth && !plugins.iter().any(|plugin| plugin["type"] == "bandwidth") {
            plugins.insert(1, bandwidth);
        }
        NetworkList(json!({"cniVersion": VERSION, "name": NETWORK, "plugins": plugins}))
    }

    pub fn held(&self) -> NetworkList {
        NetworkList(json!({"cniVersion": VERSION, "name": NETWORK, HELD: self.plugins()}))
    }
}

/// Whether another program's CNI file hands pods on to ours. It then names our plugin or our file, or is one of
/// Multus's that holds no copy of another network.
pub fn delegates_to_us(file: &[u8]) -> bool {
    let NetworkList(contents) = NetworkList::parse(file);
    let first = contents["plugins"].get(0).unwrap_or(&contents);
    let is_multus = first["type"].as_str().is_some_and(|kind| kind.starts_with("multus"));
    let names_a_file = first["clusterNetwork"].as_str().is_some_and(|network| network.starts_with('/'));
    contents.to_string().contains(PLUGIN) || (is_multus && first["delegates"].is_null() && !names_a_file)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn settings() -> Settings {
        Settings { pod_cidrs: vec!["10.244.1.0/24".parse().unwrap()], mtu: 1450, src_valid_mark: false }
    }

    fn kinds(list: &NetworkList) -> String {
        crate::base::text::join(list.plugins().iter().map(|plugin| plugin["type"].as_str().unwrap()), " ")
    }

    #[test]
    fn appended_plugins_stay_through_an_update_and_a_boot() {
        let ours = r#"{"type":"bandwidth","capabilities":{"bandwidth":true}}"#;
        for (plugins, has_bandwidth, expected) in [
            (String::new(), false, "kube-node-agent"),
            (String::new(), true, "kube-node-agent bandwidth"),
            (
                r#"{"type":"bridge"},{"type":"portmap"},{"type":"istio-cni"}"#.into(),
                true,
                "kube-node-agent bandwidth istio-cni",
            ),
            (
                format!(r#"{{"type":"kube-node-agent"}},{{"type":"tuning"}},{ours}"#),
                true,
                "kube-node-agent tuning bandwidth",
            ),
            (format!(r#"{{"type":"kube-node-agent"}},{ours}"#), false, "kube-node-agent"),
            (r#"{"type":"bandwidth","egressRate":1}"#.into(), false, "kube-node-agent bandwidth"),
            (r#"7,{"name":"untyped"}"#.into(), false, "kube-node-agent"),
        ] {
            let file = format!("\u{feff}{{\r\n\"plugins\": [{plugins}]}}");
            let list = NetworkList::parse(file.as_bytes()).updated(&settings(), has_bandwidth);
            assert_eq!((kinds(&list).as_str(), list.settings()), (expected, Some(settings())), "{plugins}");
            let held = NetworkList::parse(&list.held().held().to_bytes());
            assert!(held.is_held() && !list.is_held());
            assert!(held.updated(&settings(), has_bandwidth).is_in(&list.to_bytes()));
        }
    }

    #[test]
    fn a_file_delegates_if_it_leads_to_our_plugin() {
        for (file, expected) in [
            (r#"{"type":"multus","delegates":[{"plugins":[{"type":"kube-node-agent"}]}]}"#, true),
            (r#"{"type":"multus-shim","clusterNetwork":"/host/etc/cni/net.d/10-kube-node-agent.conflist"}"#, true),
            (r#"{"plugins":[{"type":"multus","clusterNetwork":"cbr0"}]}"#, true),
            (r#"{"plugins":[{"type":"kube-node-agent"},{"type":"istio-cni"}]}"#, true),
            (r#"{"type":"multus","delegates":[{"type":"flannel"}]}"#, false),
            (r#"{"type":"multus-shim","clusterNetwork":"/host/etc/cni/net.d/10-flannel.conflist"}"#, false),
            (r#"{"plugins":[{"type":"flannel"}]}"#, false),
            ("", false),
        ] {
            assert_eq!(delegates_to_us(file.as_bytes()), expected, "{file}");
        }
    }
}
