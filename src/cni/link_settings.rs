//! The kernel's settings for the ends of a pod's veth. They are made while it is down, so that it never runs duplicate
//! address detection.

use std::io;
use std::path::Path;

use crate::base::sysctl;

pub fn set(family: &str, link: &str, name: &str, value: &str) -> io::Result<()> {
    std::fs::write(sysctl::writable_path(&format!("net/{family}/conf/{link}/{name}")), value)
}

pub fn enable_ipv6(link: &str) -> io::Result<()> {
    set("ipv6", link, "accept_dad", "0")?;
    set("ipv6", link, "disable_ipv6", "0")
}

/// For the host's end.
pub fn set_up_near_end(link: &str, has_ipv6: bool, src_valid_mark: bool) -> io::Result<()> {
    if has_ipv6 {
        // A pod must not advertise itself as the host's router.
        set("ipv6", link, "accept_ra", "0")?;
        enable_ipv6(link)?;
    } else if Path::new("/proc/sys/net/ipv6/conf").join(link).exists() {
        set("ipv6", link, "disable_ipv6", "1")?;
    }
    if src_valid_mark {
        set("ipv4", link, "src_valid_mark", "1")?;
    }
    Ok(())
}
