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

/// The `src_valid_mark` setting of a link that pods' packets arrive on. `rp_filter` looks up the reverse route of
/// each IPv4 packet. For a pod's packet to the outside that is a route from the outside to a pod, which the guard's
/// routing rules refuse unless the look-up carries the guard's mark. This setting makes it carry the mark.
pub fn mark_setting(link: &str) -> String {
    format!("net/ipv4/conf/{link}/src_valid_mark")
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

/// Raises a numeric setting to `least`. One that does not exist, as for a link that is not there yet, is skipped.
pub fn raise(setting: &str, least: u32, why: &str) -> Result<(), String> {
    match read(setting).and_then(|value| value.parse::<u32>().ok()) {
        Some(value) if value < least => write(setting, &least.to_string(), why),
        _ => Ok(()),
    }
}

/// A container's `/proc/sys` is read-only, and the runtime allows no mount over it.
pub fn writable_path(setting: &str) -> String {
    format!("{}/proc/sys/{setting}", if super::pod::is_in_pod() { "/host" } else { "" })
}

pub fn write(setting: &str, value: &str, why: &str) -> Result<(), String> {
    fs::write(writable_path(setting), value)
        .map(|()| tracing::info!("set {setting} to {value}: {why}"))
        .map_err(|error| format!("cannot set {setting} to {value}: {error}; set it in /etc/sysctl.d"))
}
