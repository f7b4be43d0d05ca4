//! The device and the routes that flannel's `vxlan` backend leaves on a host.

use lab::*;

/// `pod_cidr` is a /24.
pub fn add_flannel_device(host: &Host, pod_cidr: &str) {
    host.sh(&format!(
        "ip link add flannel.1 address {} type vxlan id 1 local {} dev eth0 dstport 8472 nolearning
         ip addr add {} dev flannel.1; ip link set flannel.1 up",
        mac(host),
        host.ip,
        pod_cidr.replace("/24", "/32")
    ));
}

pub fn add_flannel_route(host: &Host, peer: &Host, pod_cidr: &str) {
    let (mac, gateway) = (mac(peer), pod_cidr.trim_end_matches("/24"));
    host.sh(&format!(
        "ip neigh replace {gateway} lladdr {mac} dev flannel.1
         bridge fdb replace {mac} dev flannel.1 dst {}
         ip route replace {pod_cidr} via {gateway} dev flannel.1 onlink",
        peer.ip
    ));
}

fn mac(host: &Host) -> String {
    format!("02:f1:00:00:00:0{}", &host.name[1..])
}
