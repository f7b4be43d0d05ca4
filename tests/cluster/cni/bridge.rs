//! Pods that release 0.2.0 or flannel started on the bridge. The hosts are laid out as those leave them; `make upgrade`
//! runs the release itself.

use lab::*;

use crate::support::*;

const RELEASED_FILE: &str = include_str!("../../fixtures/0.2.0/10-kube-node-agent.conflist");

/// Forwarding, NAT, and routes to n2's pods with this protocol.
fn lay_out(host: &Host, protocol: &str) {
    host.sh(&format!(
        "cd /proc/sys/net; echo 1 | tee ipv4/ip_forward ipv6/conf/all/forwarding bridge/bridge-nf-call-ip*tables
         iptables -t nat -A POSTROUTING -s 10.244.0.0/16 ! -d 10.244.0.0/16 -j MASQUERADE
         ip route add 10.244.2.0/24 via 192.0.2.12 proto {protocol}
         ip route add fd00:244:0:2::/64 via 2001:db8::12 proto {protocol}"
    ));
}

#[test]
#[ignore = "needs root"]
fn pods_on_the_bridge_outlast_an_upgrade() {
    let release = |host: &Host| {
        lay_out(host, "107");
        let target = write("released.conflist", RELEASED_FILE);
        host.sh(&format!("ln -s {target} {CNI_FILE}.tmp; mv {CNI_FILE}.tmp {CNI_FILE}"));
    };
    sealed_as_root(|| move_with_pods_on_the_bridge(release, drop, ""))
}

#[test]
#[ignore = "needs root"]
fn pods_on_the_bridge_outlast_the_move_off_flannel() {
    // flannel's own plugin only hands on to `bridge`, with these settings.
    let flannel = |host: &Host| {
        lay_out(host, "boot");
        let file = write("flannel.conflist", RELEASED_FILE.replace("\"forceAddress\": true,", ""));
        host.sh(&format!("cp {file} /etc/cni/net.d/10-flannel.conflist"));
    };
    sealed_as_root(|| move_with_pods_on_the_bridge(flannel, drop, "--adopt-routes"))
}
