//! Which settings `join` writes, given the flags, the file and the cluster. Pure.

use std::collections::BTreeSet;
use std::path::Path;

use crate::api::Ranges;
use crate::config::joined::{self, Keys};
use crate::config::{self, Config};

/// A file with one of these keys is already set up, and a join would mix two set-ups.
const SET_UP: [&str; 3] = ["mode", "kubeconfig", "bootstrapKubeconfig"];

pub struct Plan<'a> {
    path: &'a Path,
    /// What the file holds now, and the keys in that.
    text: &'a str,
    present: BTreeSet<String>,
    added: Keys,
}

impl<'a> Plan<'a> {
    /// `path` is absolute. Makes every check that does not need the cluster.
    pub fn new(path: &'a Path, text: &'a str, mut flags: Keys) -> Result<Plan<'a>, String> {
        let shown = path.display();
        if joined::without_block(text).is_some() {
            return Err(format!("this host has joined already, as {shown} says; run `kube-node-agent leave` first"));
        }
        let present = config::keys_in(text.as_bytes()).map_err(|why| format!("{shown}: {why}"))?;
        if let Some(key) = present.iter().find(|key| SET_UP.contains(&key.as_str()) || flags.contains_key(*key)) {
            return Err(format!("{shown} already sets {key}, and join overwrites no settings; remove that line first"));
        }
        let mode = flags.entry("mode".to_owned()).or_insert_with(|| "standalone".to_owned());
        mode.make_ascii_lowercase();
        if mode == "routes-only" {
            return Err("join makes a Node, and a routes-only host has none; give that host a kubeconfig".to_owned());
        }
        let token_file = path.with_file_name("bootstrap.conf").to_string_lossy().into_owned();
        flags.entry("bootstrapKubeconfig".to_owned()).or_insert(token_file);
        if config::keys_in(joined::with_block(text, &flags)?.as_bytes()).is_err() {
            return Err(format!("join cannot add lines to {shown}; write it as unindented lines of `key: value`"));
        }
        Ok(Plan { path, text, present, added: flags })
    }

    pub fn is_standalone(&self) -> bool {
        self.added.get("mode").is_some_and(|mode| mode == "standalone")
    }

    /// The file's new text, and what the service will make of it.
    pub fn complete(mut self, ranges: Ranges) -> Result<(String, Config), String> {
        for (key, range) in [("clusterCIDR", ranges.pod_subnet), ("serviceCIDR", ranges.service_subnet)] {
            if !range.is_empty() && !self.present.contains(key) {
                self.added.entry(key.to_owned()).or_insert(range);
            }
        }
        let text = joined::with_block(self.text, &self.added)?;
        let invalid =
            |why| format!("with the settings from join at its end, {} is not valid: {why}", self.path.display());
        let config = Config::of_file(text.as_bytes()).map_err(invalid)?;
        Ok((text, config))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::text::join;

    fn plan(text: &str, flags: &[(&str, &str)], pod_subnet: &str) -> Result<(String, Config), String> {
        let flags = flags.iter().map(|(key, value)| ((*key).to_owned(), (*value).to_owned())).collect();
        let ranges = Ranges { pod_subnet: pod_subnet.to_owned(), service_subnet: "10.96.0.0/12".to_owned() };
        Plan::new(Path::new("/etc/a/config.yaml"), text, flags)?.complete(ranges)
    }

    #[test]
    fn the_clusters_range_counts_unless_the_file_or_a_flag_gives_one() {
        let both = "10.244.0.0/16,fd00::/56";
        for (text, flags, pod_subnet, expected) in [
            ("", &[][..], both, both),
            ("", &[], "", ""),
            ("", &[("clusterCIDR", "10.1.0.0/16")], both, "10.1.0.0/16"),
            ("\u{feff}clusterCIDR: 10.2.0.0/16\r\n", &[], both, "10.2.0.0/16"),
            ("masquerade: true", &[("mode", "Kubelet")], both, both),
        ] {
            let (written, config) = plan(text, flags, pod_subnet).unwrap();
            assert!(written.starts_with(text));
            assert_eq!(join(&config.addresses.cluster_cidrs, ","), expected);
            assert_eq!(config.bootstrap_kubeconfig.unwrap(), Path::new("/etc/a/bootstrap.conf"));
        }
    }

    #[test]
    fn what_would_overwrite_or_not_run_is_refused() {
        let joined = plan("", &[], "").unwrap().0;
        for (text, flags, pod_subnet, expected) in [
            (joined.as_str(), &[][..], "", "has joined already"),
            ("mode: kubelet", &[], "", "already sets mode"),
            ("kubeconfig: /a", &[], "", "already sets kubeconfig"),
            ("hostnameOverride: a", &[("nodeName", "b")], "", "already sets nodeName"),
            ("nodename: a", &[], "", "write it as nodeName"),
            ("{nodeName: a}", &[], "", "cannot add lines"),
            ("  nodeName: a\n", &[], "", "cannot add lines"),
            ("nodeName: a\n...\n", &[], "", "cannot add lines"),
            ("", &[("mode", "routes-only")], "10.244.0.0/16", "routes-only"),
            ("", &[("masquerade", "true")], "", "needs --cluster-cidr"),
            ("", &[], "10.244.0.0/16\nstateDir: /", "clusterCIDR"),
        ] {
            let message = plan(text, flags, pod_subnet).unwrap_err();
            assert!(message.contains(expected), "{message}");
        }
    }
}
