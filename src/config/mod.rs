//! Flags and the config file, merged into one validated [`Config`].

mod choices;
mod file;
pub mod joined;
mod network;
mod pod_setup;
mod settings;
#[cfg(test)]
pub mod tests;
mod types;
mod validate;
mod values;

use std::io;
use std::path::Path;

pub use choices::{AcceptForwarding, Encrypt, LogLevel, Mode, Notices, PodSetting, Routing};
use clap::{ArgMatches, FromArgMatches};
pub use file::keys_in;
pub use network::NetworkConfig;
pub use pod_setup::PodSetup;
pub use settings::add_settings;
#[cfg(test)]
pub use settings::config_key;
pub use types::{AddressConfig, Config, DEFAULT_STATE_DIR, NodeConfig, PodCidrs};
pub use validate::check_pod_cidrs;
pub use values::{Filter, ProviderId, node_name};

use crate::base::yaml;
use crate::cloud;

pub const DEFAULT_FILE: &str = "/etc/kube-node-agent/config.yaml";
pub const MODE_REQUIRED: &str = "--mode (mode) is required: kubelet beside a kubelet, standalone for a Node with no \
                                 kubelet, or routes-only for a host that only reaches pods";
pub const SIZE_LIMIT: u64 = 256 << 10;

impl Config {
    /// Flags win over the file. Only a file that was named must exist.
    pub fn load(file: Option<&Path>, flags: &ArgMatches) -> Result<Config, String> {
        let path = file.unwrap_or(Path::new(DEFAULT_FILE));
        let bytes = match yaml::read_limited(path, SIZE_LIMIT) {
            Err(error) if file.is_none() && error.kind() == io::ErrorKind::NotFound => Vec::new(),
            read => read.map_err(|error| format!("cannot read {}: {error}; check --config", path.display()))?,
        };
        let mut settings = file::parse(&bytes).map_err(|error| format!("{}: {error}", path.display()))?;
        settings.update_from_arg_matches(flags).map_err(|error| error.to_string())?;
        validate::validate(settings, cloud::detect)
    }

    /// What the service would make of a config file.
    pub fn of_file(bytes: &[u8]) -> Result<Config, String> {
        validate::validate(file::parse(bytes)?, cloud::detect)
    }
}

/// A config file alone, on a machine that is in no cloud.
#[cfg(any(test, fuzzing))]
pub fn parse(bytes: &[u8]) -> Result<Config, String> {
    validate::validate(file::parse(bytes)?, || None)
}
