//! `install-plugin`: what the unit runs before the service, outside the sandbox that forbids it.

use crate::base::failure::Failure;
use crate::cni::install::Installer;
use crate::config::Config;
use crate::host::Installed;

/// If the file has no mode, the service is configured by flags and may run pods, so the plugin is installed.
pub async fn run(mut config: Config) -> Result<(), Failure> {
    Installed::hold_off_defaults(&mut config).await.map_err(Failure::Other)?;
    let network = config.network.as_ref();
    if config.mode.is_none() || network.is_some_and(|network| network.cni_conf_dir.is_some()) {
        let directory = network.and_then(|network| network.cni_bin_dir.as_deref());
        Installer::default().install(directory).map_err(Failure::Other)?;
    }
    Ok(())
}
