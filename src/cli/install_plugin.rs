//! `install-plugin`: what the unit runs before the service, outside the sandbox that forbids it.

use crate::base::failure::Failure;
use crate::cni::install::Installer;
use crate::config::{Config, PodSetting};
use crate::host::Installed;

/// The range may come later, from the cluster. With no mode, the service may have one as a flag.
pub async fn run(mut config: Config) -> Result<(), Failure> {
    let installed = Installed::hold_off_defaults(&mut config).await.map_err(Failure::Other)?;
    let is_held_off = installed.held_off.is_some_and(|held_off| held_off.contains(&PodSetting::CniConfDir));
    let may_be_named = config.mode.is_none() || config.is_default_worker;
    if may_be_named || (config.pod_setup.wanted_dir(config.mode).is_some() && !is_held_off) {
        Installer::default().install(config.cni_bin_dir.as_deref()).map_err(Failure::Other)?;
    }
    Ok(())
}
