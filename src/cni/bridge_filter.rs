//! br_netfilter, which shows traffic between pods on one bridge to netfilter. Without it a Service's backend answers a
//! pod on its own Node directly, from an address that the pod never called.

use crate::base::device::POD_BRIDGE;
use crate::base::ip::Family;
use crate::base::sysctl;
use crate::config::NetworkConfig;

pub const MODULE: &str = "br_netfilter";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum BridgeFilter {
    On,
    Off,
    NoModule,
}

/// The setting's path below `/proc/sys`. It exists only while the module is loaded.
pub fn setting(family: Family) -> &'static str {
    match family {
        Family::V4 => "net/bridge/bridge-nf-call-iptables",
        Family::V6 => "net/bridge/bridge-nf-call-ip6tables",
    }
}

pub fn read(family: Family) -> BridgeFilter {
    match sysctl::read(setting(family)).as_deref() {
        None => BridgeFilter::NoModule,
        Some("0") => BridgeFilter::Off,
        Some(_) => BridgeFilter::On,
    }
}

/// Someone else's CNI file may attach pods with no bridge.
pub fn is_needed(config: &NetworkConfig) -> bool {
    let has_bridge = || nix::net::if_::if_nametoindex(POD_BRIDGE).is_ok();
    config.hosts_pods && (config.cni_conf_dir.is_some() || has_bridge())
}

/// The service may not load modules, so a missing one is left to be reported as a fault.
pub fn switch_on(family: Family) -> Result<(), String> {
    if read(family) == BridgeFilter::Off {
        sysctl::write(setting(family), "1", "pods need it to reach a Service on their own Node")?;
    }
    Ok(())
}
