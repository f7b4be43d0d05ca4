//! Kernel settings, by their paths below `/proc/sys`.

use std::fs;

use serde::{Deserialize, Serialize};

use crate::base::device::{Device, POD_BRIDGE};

/// In the order of the kernel's numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum RpFilter {
    Off,
    Strict,
    Loose,
}

/// `rp_filter` looks up the reverse of each IPv4 packet, and the reverse of a pod's packet to the outside is a
/// stranger's to a pod. With these on the links that pods send by, that look-up bears the mark of the guard.
pub fn mark_settings() -> [String; 2] {
    [POD_BRIDGE, Device::Wireguard.name()].map(|link| format!("net/ipv4/conf/{link}/src_valid_mark"))
}

pub const WHY_MARKS: &str = "rp_filter must pass what the guard of --encrypt require has marked";

impl RpFilter {
    pub fn read(link: &str) -> Option<RpFilter> {
        Some(match read(&format!("net/ipv4/conf/{link}/rp_filter"))?.as_str() {
            "0" => RpFilter::Off,
            "1" => RpFilter::Strict,
            _ => RpFilter::Loose,
        })
    }

    pub fn write(self, link: &str, why: &str) -> Result<(), String> {
        write(&format!("net/ipv4/conf/{link}/rp_filter"), &(self as u8).to_string(), why)
    }
}

pub fn read(setting: &str) -> Option<String> {
    fs::read_to_string(format!("/proc/sys/{setting}")).ok().map(|value| value.trim().to_owned())
}

/// Whether the setting exists and is not 0.
pub fn is_set(setting: &str) -> bool {
    read(setting).is_some_and(|value| value != "0")
}

/// Makes a number at least `least`. One that does not exist, as for a link that is not there yet, is passed over.
pub fn raise(setting: &str, least: u32, why: &str) -> Result<(), String> {
    match read(setting).and_then(|value| value.parse::<u32>().ok()) {
        Some(value) if value < least => write(setting, &least.to_string(), why),
        _ => Ok(()),
    }
}

pub fn write(setting: &str, value: &str, why: &str) -> Result<(), String> {
    fs::write(format!("/proc/sys/{setting}"), value)
        .map(|()| tracing::info!("set {setting} to {value}: {why}"))
        .map_err(|error| format!("cannot set {setting} to {value}: {error}; set it in /etc/sysctl.d"))
}
