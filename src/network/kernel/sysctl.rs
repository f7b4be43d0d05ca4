//! Kernel settings, by their paths below `/proc/sys`.

use std::fs;

use serde::{Deserialize, Serialize};

/// In the order of the kernel's numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum RpFilter {
    Off,
    Strict,
    Loose,
}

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

pub fn write(setting: &str, value: &str, why: &str) -> Result<(), String> {
    fs::write(format!("/proc/sys/{setting}"), value)
        .map(|()| tracing::info!("set {setting} to {value}: {why}"))
        .map_err(|error| format!("cannot set {setting} to {value}: {error}; set it in /etc/sysctl.d"))
}
