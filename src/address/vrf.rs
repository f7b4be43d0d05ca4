//! Names the VRF that holds the Node's address while the agent, outside it, has no way to the API server. Pure.

use super::host::Host;
use super::pick::Pick;
use crate::netlink;

/// Replies arrive in the VRF, and reach a socket outside it only with `tcp_l3mdev_accept`, in either family.
pub fn unreachable_server_warning(host: &Host, pick: &Pick) -> Option<String> {
    if host.vrf.is_some() || !host.lacks_route_to_server() {
        return None;
    }
    let server = host.server.first()?;
    let link = host.link(host.find(pick.address)?)?;
    let vrf = &netlink::vrf_of(&host.links, link)?.name;
    Some(format!(
        "{} is in the VRF {vrf}, and no route leads to the API server from outside it, where the agent runs; if the \
         server is in that VRF, run `ip route add {server} dev {vrf}; sysctl net.ipv4.tcp_l3mdev_accept=1`",
        pick.address
    ))
}
