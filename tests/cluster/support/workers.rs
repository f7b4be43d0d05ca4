//! Workers that have default settings, and no kubelet.

use std::thread;

use lab::*;

pub const WORKER: &str = "--mode kubelet --cluster-cidr 10.244.0.0/16,fd00:244::/48";

/// A script that leaves of the kernel's network what a boot would.
pub fn as_after_a_boot() -> String {
    format!(
        "nft flush ruleset; conntrack --flush; rm {BOOT_NOTE}
         for link in $(ls /sys/class/net); do case $link in lo | eth0) ;; *) ip link del $link || true ;; esac; done
         ip route flush proto 107; ip -6 route flush proto 107
         echo 0 | tee /proc/sys/net/ipv4/ip_forward /proc/sys/net/ipv6/conf/all/forwarding"
    )
}

/// The Node of nN, as its kubelet and the controller manager would make it.
pub fn register(cluster: &Cluster, name: &str, ips: [&str; 2]) {
    let n = &name[1..];
    cluster.add_peer(name, &ips, &[&format!("10.244.{n}.0/24"), &format!("fd00:244:0:{n}::/64")]);
    let ready = json!({"status": {"conditions": [{"type": "Ready", "status": "True"}]}});
    cluster.patch(&format!("/api/v1/nodes/{name}/status"), &ready);
}

pub fn both(host: &Host) -> [&str; 2] {
    [&host.ip, &host.ip6]
}

/// Runs `step` for all at once, since most of its time is spent waiting.
pub fn for_each<'a, T: Sync, R: Send>(items: &'a [T], step: impl Fn(&'a T) -> R + Sync) -> Vec<R> {
    thread::scope(|scope| {
        let threads = Vec::from_iter(items.iter().map(|item| scope.spawn(|| step(item))));
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}
