//! `load-guard`: what `kube-node-agent-guard.service` runs at boot, before the network is up.

use std::collections::BTreeMap;
use std::path::Path;

use serde_json::Value;

use crate::base::failure::Failure;
use crate::base::{ip, store, yaml};
use crate::config::{self, Config, DEFAULT_STATE_DIR, Encrypt};
use crate::host::Installed;
use crate::wireguard::guard::{self, BootSettings};
use crate::{cni, routing};

/// A mistake in the settings must not lift the guard.
pub async fn run(config: Result<Config, Failure>, file: &Path) -> Result<(), Failure> {
    let settings = match &config {
        Ok(config) => BootSettings {
            state_dir: Some(config.state_dir.clone()),
            requires: config.network.as_ref().is_some_and(|network| network.encrypt == Encrypt::Require),
            cluster_cidrs: config.addresses.cluster_cidrs.clone(),
        },
        Err(_) => read_leniently(&yaml::read_limited(file, config::SIZE_LIMIT).unwrap_or_default()),
    };
    let state_dir = settings.state_dir.clone().unwrap_or(DEFAULT_STATE_DIR.into());
    let guarded = guard::restore(settings).await;
    hold_cni_file(&state_dir).await;
    let is_guarded =
        guarded.map_err(|why| Failure::Other(format!("cannot drop plain pod traffic for --encrypt require: {why}")))?;
    match config {
        Ok(config) => routing::restore_fences(&config)
            .await
            .map_err(|error| Failure::Other(format!("cannot keep pod traffic from the default route: {error}"))),
        Err(_) if is_guarded => Ok(()),
        // These settings may have been meant to require encryption.
        Err(mistake) => Err(mistake),
    }
}

async fn hold_cni_file(state_dir: &Path) {
    if let Some(file) = store::load::<Installed>(state_dir).await.and_then(|installed| installed.cni_file)
        && let Err(why) = cni::file::hold(&file).await
    {
        tracing::warn!("the Node may be Ready before it can start pods: {why}");
    }
}

/// Reads the guard's settings from an invalid config file: as a whole if it is YAML, and otherwise line by line.
fn read_leniently(file: &[u8]) -> BootSettings {
    let entries = |text: &[u8]| yaml::parse::<BTreeMap<String, Value>>(text).ok();
    let lines = || file.split(|byte| *byte == b'\n').filter_map(entries).flatten().collect();
    let mut settings = BootSettings::default();
    for (key, value) in entries(file).unwrap_or_else(lines) {
        let items = value.as_array().map_or(std::slice::from_ref(&value), Vec::as_slice);
        let words = items.iter().filter_map(Value::as_str).flat_map(|text| text.split(',')).map(str::trim);
        match key.replace(['-', '_'], "").to_lowercase().as_str() {
            "statedir" => settings.state_dir = value.as_str().map(Into::into),
            "encrypt" => settings.requires = value == Encrypt::Require.name(),
            "clustercidr" => settings.cluster_cidrs = words.filter_map(ip::parse_net).collect(),
            _ => {}
        }
    }
    settings
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_broken_file_still_tells_of_the_guard() {
        let cluster_cidrs = ["10.244.0.0/16", "fd00:244::/48"].map(|range| range.parse().unwrap()).into();
        let expected = BootSettings { state_dir: Some("/srv/agent".into()), requires: true, cluster_cidrs };
        for rest in [
            "stateDir: /srv/agent\nclusterCIDR: 10.244.0.0/16,fd00:244::/48\nmasqerade: true",
            "state_dir: /srv/agent\nclusterCidr:\n- 10.244.0.0/16\n- fd00:244::/48",
            "stateDir: /srv/agent\nnodeName: \"n1\nclusterCIDR: [10.244.0.0/16, \"fd00:244::/48\"]",
        ] {
            assert_eq!(read_leniently(format!("encrypt: require\n{rest}").as_bytes()), expected, "{rest}");
        }
        assert_eq!(read_leniently(b"\xff\0"), BootSettings::default());
    }
}
