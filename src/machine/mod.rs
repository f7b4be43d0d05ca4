//! Facts about the machine, from `/proc`, `/sys` and `/etc`.

mod files;
pub mod resources;

use files::{field, first_of};
use nix::sys::utsname::uname;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Machine {
    pub hostname: String,
    pub machine_id: String,
    /// Empty when unreadable, as it is for anyone but root.
    pub system_uuid: String,
    pub boot_id: String,
    pub kernel: String,
    pub os_image: String,
}

impl Machine {
    pub fn read() -> Machine {
        let names = uname().ok();
        let os_release = first_of(&["/etc/os-release", "/usr/lib/os-release"]);
        Machine {
            hostname: names.map(|names| names.nodename().to_string_lossy().trim().to_lowercase()).unwrap_or_default(),
            machine_id: first_of(&["/etc/machine-id", "/var/lib/dbus/machine-id"]),
            system_uuid: first_of(&["/sys/class/dmi/id/product_uuid"]),
            boot_id: first_of(&["/proc/sys/kernel/random/boot_id"]),
            kernel: names.map(|names| names.release().to_string_lossy().into_owned()).unwrap_or_default(),
            os_image: field(&os_release, "PRETTY_NAME=").unwrap_or("Linux").trim_matches(['"', '\'']).to_owned(),
        }
    }
}

/// The architecture as Go, and so Kubernetes, names it.
pub fn architecture() -> &'static str {
    match std::env::consts::ARCH {
        "x86_64" => "amd64",
        "x86" => "386",
        "aarch64" => "arm64",
        "powerpc64" => "ppc64le",
        "loongarch64" => "loong64",
        same => same,
    }
}

pub fn has_net_admin() -> bool {
    const CAP_NET_ADMIN: u64 = 1 << 12;
    let status = first_of(&["/proc/self/status"]);
    let effective = field(&status, "CapEff:").and_then(|mask| u64::from_str_radix(mask, 16).ok());
    effective.is_some_and(|mask| mask & CAP_NET_ADMIN != 0)
}
