//! `load-modules`: what the unit runs before the service, outside the sandbox that forbids it.

use std::process::Command;

use crate::base::failure::Failure;
use crate::base::ip::Family;
use crate::cni::bridge_filter::{self, BridgeFilter, MODULE};
use crate::config::Config;

/// The module puts every bridge's traffic through the firewall, which could cut off the guests of a host that runs no
/// pods. If the file has no mode, the service is configured by flags and may run pods, so the module is loaded.
pub fn run(config: &Config) -> Result<(), Failure> {
    let has_no_pods = config.mode.is_some() && !config.network.as_ref().is_some_and(|network| network.hosts_pods);
    if has_no_pods || bridge_filter::read(Family::V4) != BridgeFilter::NoModule {
        return Ok(());
    }
    match Command::new("modprobe").args(["--use-blacklist", MODULE]).status() {
        Ok(status) if status.success() => Ok(()),
        Ok(_) => Err(Failure::Other(format!("cannot load {MODULE}; install the kernel's modules"))),
        Err(error) => Err(Failure::Other(format!("cannot run modprobe to load {MODULE}: {error}; install kmod"))),
    }
}
