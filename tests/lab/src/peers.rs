//! Nodes with no host behind them.

use std::ops::Range;
use std::thread;

use serde_json::{Value, json};

use crate::cluster::Cluster;
use crate::host::Host;

/// The cluster range that holds the pod CIDRs of a crowd.
pub const CROWD_CIDR: &str = "10.128.0.0/9";

/// A Node object with these InternalIPs and pod CIDRs, and no annotation of the agent's.
pub fn peer(name: &str, ips: &[&str], pod_cidrs: &[&str]) -> Value {
    let addresses: Vec<_> = ips.iter().map(|ip| json!({"type": "InternalIP", "address": ip})).collect();
    json!({
        "metadata": {"name": name},
        "spec": {"podCIDR": pod_cidrs.first(), "podCIDRs": pod_cidrs},
        "status": {"addresses": addresses},
    })
}

/// The name, address and pod CIDR of one member of a crowd on the large subnet.
pub fn crowd_member(number: usize) -> (String, String, String) {
    let (high, low) = (number / 250, number % 250);
    (format!("peer-{number}"), format!("198.18.{}.{}", high + 1, low + 1), format!("10.{}.{low}.0/24", high + 129))
}

pub fn crowd_announcement() -> Value {
    json!({"version": 1, "routing": "auto", "prefixes": ["198.18.0.0/16"], "vni": 107, "port": 8473})
}

/// Makes a host on the large subnet answer at every address of a crowd of this size, to probes from `prober_cidr`.
pub fn answer_for_crowd(host: &Host, size: usize, prober_cidr: &str) {
    let mut commands = format!("route replace {prober_cidr} dev eth0\n");
    for high in 0..=size / 250 {
        commands += &format!("route replace local 198.18.{}.0/24 dev lo\n", high + 1);
        commands += &format!("route replace local 10.{}.0.0/16 dev lo\n", high + 129);
    }
    host.sh(&format!("ip -batch {}", crate::write("crowd.batch", commands)));
}

impl Cluster {
    /// Creates Ready Nodes that run the agent on the large subnet, each padded with images to about `kilobytes`.
    pub fn add_crowd(&self, numbers: Range<usize>, kilobytes: usize) {
        self.add_crowd_announcing(numbers, kilobytes, &|_| crowd_announcement());
    }

    /// As [`Self::add_crowd`], of Nodes that ask to be probed. Some host must [`answer_for_crowd`].
    pub fn add_probed_crowd(&self, numbers: Range<usize>, kilobytes: usize) {
        let mut announcement = crowd_announcement();
        announcement["probe"] = json!(true);
        self.add_crowd_announcing(numbers, kilobytes, &|_| announcement.clone());
    }

    pub fn add_crowd_announcing(
        &self,
        numbers: Range<usize>,
        kilobytes: usize,
        announcement: &(dyn Fn(usize) -> Value + Sync),
    ) {
        let image = |number: usize| {
            let name = format!("registry.example/platform/team-{number}/application");
            let digest: String = std::iter::repeat_with(|| fastrand::digit(16)).take(64).collect();
            json!({"names": [format!("{name}@sha256:{digest}"), format!("{name}:v1.{number}")], "sizeBytes": 100_000_000})
        };
        let count = kilobytes.saturating_sub(1) * 1000 / image(10).to_string().len();
        let images: Value = (0..count).map(image).collect();
        let add = |number| {
            let (name, ip, cidr) = crowd_member(number);
            let mut node = peer(&name, &[&ip], &[&cidr]);
            node["metadata"]["labels"] = json!({"kubernetes.io/hostname": name, "kubernetes.io/os": "linux"});
            node["metadata"]["annotations"] = json!({"kube-node-agent/network": announcement(number).to_string()});
            node["status"]["conditions"] = json!([{"type": "Ready", "status": "True", "reason": "KubeletReady"}]);
            node["status"]["images"] = images.clone();
            self.create("/api/v1/nodes", &node);
        };
        in_parallel(numbers, add);
    }

    /// Updates the status of a member of the crowd in a way that concerns no route.
    pub fn update_crowd_status(&self, number: usize) {
        let status = json!({"allocatable": {"memory": format!("{}Ki", fastrand::u32(..))}});
        self.patch(&format!("/api/v1/nodes/peer-{number}/status"), &json!({"status": status}));
    }
}

pub(crate) fn in_parallel(numbers: Range<usize>, write: impl Fn(usize) + Sync) {
    const WRITERS: usize = 4;
    thread::scope(|scope| {
        for writer in 0..WRITERS {
            let share = numbers.clone().skip(writer).step_by(WRITERS);
            scope.spawn(|| share.for_each(&write));
        }
    });
}
