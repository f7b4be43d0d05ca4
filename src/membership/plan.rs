//! Which settings `join` writes, given the flags, the file and the cluster. Pure.

use std::path::Path;

use crate::config::{self, ClusterSettings, Config, HostSettings, Keys, Place, joined};

/// A file with one of these keys is already set up, and a join would mix two set-ups.
const SET_UP: [&str; 3] = ["mode", "kubeconfig", "bootstrapKubeconfig"];

pub struct Plan<'a> {
    path: &'a Path,
    /// What the file holds now, and the keys in that.
    text: &'a str,
    present: Keys,
    added: Keys,
}

/// The file's new text, for a worker that takes the kubelet's credentials.
pub fn for_worker(path: &Path, text: &str, flags: &Keys) -> Result<String, String> {
    let present = present_keys(path, text)?;
    if let Some(key) =
        ["mode", "bootstrapKubeconfig"].iter().find(|it| present.contains_key(**it) || flags.contains_key(**it))
    {
        return Err(format!(
            "join with no words sets up a worker that has no {key}; remove it from the flags and from {}, or keep it and \
             run `systemctl enable --now kube-node-agent`",
            path.display()
        ));
    }
    let has_all = flags.iter().all(|(key, value)| present.get(key) == Some(value));
    if has_all { Ok(text.to_owned()) } else { with_keys(path, text, flags, &[]) }
}

fn present_keys(path: &Path, text: &str) -> Result<Keys, String> {
    config::keys_in(text.as_bytes()).map_err(|why| format!("{}: {why}", path.display()))
}

/// Refuses a file that has one of `added` or `forbidden`.
fn with_keys(path: &Path, text: &str, added: &Keys, forbidden: &[&str]) -> Result<String, String> {
    let shown = path.display();
    if joined::without_block(text).is_some() {
        return Err(format!(
            "this host has joined already, as {shown} says; edit that, or run `kube-node-agent leave` first"
        ));
    }
    if let Some(key) =
        present_keys(path, text)?.keys().find(|key| forbidden.contains(&key.as_str()) || added.contains_key(*key))
    {
        return Err(format!("{shown} already sets {key}, and join overwrites no settings; remove that line first"));
    }
    let text = joined::with_block(text, added)?;
    if config::keys_in(text.as_bytes()).is_err() {
        return Err(format!("join cannot add lines to {shown}; write it as unindented lines of `key: value`"));
    }
    Ok(text)
}

impl<'a> Plan<'a> {
    /// `path` is absolute, and `kubelet` is what shows that this host has one. Makes every check that does not need the
    /// cluster.
    pub fn new(path: &'a Path, text: &'a str, mut flags: Keys, kubelet: Option<&str>) -> Result<Plan<'a>, String> {
        let fitting = if kubelet.is_some() { "kubelet" } else { "standalone" };
        let mode = flags.entry("mode".to_owned()).or_insert_with(|| fitting.to_owned());
        mode.make_ascii_lowercase();
        if mode == "routes-only" {
            return Err("join makes a Node, and a routes-only host has none; give that host a kubeconfig".to_owned());
        }
        if let Some(sign) = kubelet.filter(|_| mode == "standalone") {
            return Err(format!("{sign}, and a standalone agent would fight it for the Node; leave --mode out"));
        }
        let token_file = path.with_file_name("bootstrap.conf").to_string_lossy().into_owned();
        flags.entry("bootstrapKubeconfig".to_owned()).or_insert(token_file);
        with_keys(path, text, &flags, &SET_UP)?;
        Ok(Plan { path, text, present: present_keys(path, text)?, added: flags })
    }

    /// The file's new text, and what the service will make of it. A config with a mode takes no range from kubeadm, so
    /// those `ranges` are written that the cluster's settings lack.
    pub fn complete(mut self, ranges: Keys, cluster: &ClusterSettings) -> Result<(String, Config), String> {
        for (key, range) in ranges {
            if !self.present.contains_key(&key) && !cluster.settings.contains_key(&key) {
                self.added.entry(key).or_insert(range);
            }
        }
        let text = joined::with_block(self.text, &self.added)?;
        let invalid =
            |why| format!("with the settings from join at its end, {} is not valid: {why}", self.path.display());
        let host = HostSettings::of_file(text.as_bytes(), Place::WithoutKubelet);
        let config = host.and_then(|host| host.config(cluster)).map_err(invalid)?;
        Ok((text, config))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::text::join;

    fn plan(text: &str, flags: &[(&str, &str)], pod_subnet: &str) -> Result<(String, Config), String> {
        let flags = flags.iter().map(|(key, value)| ((*key).to_owned(), (*value).to_owned())).collect();
        let ranges = [("clusterCIDR", pod_subnet), ("serviceCIDR", "10.96.0.0/12")];
        let ranges =
            ranges.iter().filter(|it| !it.1.is_empty()).map(|(key, range)| (key.to_string(), range.to_string()));
        Plan::new(Path::new("/etc/a/config.yaml"), text, flags, None)?.complete(ranges.collect(), &Default::default())
    }

    #[test]
    fn the_mode_follows_the_kubelet_and_what_the_cluster_supplies_is_not_written() {
        let range = |text: &str| ClusterSettings::parse(&format!("clusterCIDR: {text}")).unwrap();
        let cluster = ClusterSettings { settings: range("10.2.0.0/16"), kubeadm: Keys::new() };
        for (kubelet, mode) in [(None, "mode: standalone"), (Some("it runs"), "mode: kubelet")] {
            let plan = Plan::new(Path::new("/a"), "", Keys::new(), kubelet).unwrap();
            let (text, config) = plan.complete(range("10.1.0.0/16"), &cluster).unwrap();
            assert!(text.contains(mode) && !text.contains("CIDR"), "{text}");
            assert_eq!(join(&config.addresses.cluster_cidrs, ","), "10.2.0.0/16");
        }
    }

    #[test]
    fn a_worker_gets_only_its_flags_and_may_be_set_up_again() {
        let (path, flags) = (Path::new("/a"), Keys::from([("interface".to_owned(), "eth1".to_owned())]));
        let written = for_worker(path, "# mine\n", &flags).unwrap();
        assert_eq!(config::keys_in(written.as_bytes()), Ok(flags.clone()));
        assert_eq!(for_worker(path, &written, &Keys::new()), Ok(written.clone()));
        assert_eq!(for_worker(path, &written, &flags), Ok(written.clone()));
        assert!(for_worker(path, &written, &Keys::from([("interface".to_owned(), "eth2".to_owned())])).is_err());
        assert!(for_worker(path, "mode: kubelet", &Keys::new()).is_err());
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
