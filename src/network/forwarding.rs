//! IP forwarding, which pods on this host need.

use std::collections::BTreeSet;

use crate::base::ip::Family;
use crate::base::sysctl;

/// The setting's path below `/proc/sys`.
pub fn setting(family: Family) -> &'static str {
    match family {
        Family::V4 => "net/ipv4/ip_forward",
        Family::V6 => "net/ipv6/conf/all/forwarding",
    }
}

/// The IPv4 setting of one link, which overrides the one for all.
pub fn link_setting(link: &str) -> String {
    format!("net/ipv4/conf/{link}/forwarding")
}

pub fn is_on(family: Family) -> bool {
    sysctl::is_set(setting(family))
}

pub fn is_off_on(link: &str) -> bool {
    sysctl::read(&link_setting(link)).is_some_and(|value| value == "0")
}

/// A forwarding host drops the default routes that it learnt from router advertisements, unless their interface
/// has `accept_ra` 2. So IPv6 waits until those interfaces are known. No other gets it, or a pod could advertise.
pub fn switch_on(family: Family, advertised_links: &BTreeSet<String>) -> Result<(), String> {
    if is_on(family) {
        return Ok(());
    }
    if family == Family::V6 {
        if advertised_links.is_empty() {
            return Ok(());
        }
        for accept_ra in advertised_links.iter().filter_map(|link| endangered_accept_ra(link)) {
            sysctl::write(&accept_ra, "2", "forwarding would otherwise cost the host its default route")?;
        }
    }
    sysctl::write(setting(family), "1", "pods on this host need forwarding")
}

/// The link's `accept_ra` setting, if it is one under which forwarding ends router advertisements.
pub fn endangered_accept_ra(link: &str) -> Option<String> {
    let accept_ra = format!("net/ipv6/conf/{link}/accept_ra");
    if sysctl::read(&accept_ra)? == "1" { Some(accept_ra) } else { None }
}

/// The settings that kubeadm's preflight reads. IPv6's changes no link that exists, but one that is made later would
/// ignore router advertisements, so it is taken back on drop.
pub struct ForPreflight {
    has_set_ipv6: bool,
}

const IPV6_DEFAULT: &str = "net/ipv6/conf/default/forwarding";

impl ForPreflight {
    pub fn switch_on() -> Result<ForPreflight, String> {
        const WHY: &str = "kubeadm checks it";
        let has_set_ipv6 = sysctl::read(IPV6_DEFAULT).is_some_and(|value| value == "0");
        sysctl::raise(setting(Family::V4), 1, WHY)?;
        sysctl::raise(IPV6_DEFAULT, 1, WHY)?;
        Ok(ForPreflight { has_set_ipv6 })
    }
}

impl Drop for ForPreflight {
    fn drop(&mut self) {
        if self.has_set_ipv6 && !is_on(Family::V6) {
            sysctl::write(IPV6_DEFAULT, "0", "the agent no longer waits for kubeadm").ok();
        }
    }
}
