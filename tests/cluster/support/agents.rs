//! The usual settings of an agent, and what it serves with [`METRICS`].

use std::collections::{BTreeMap, BTreeSet};

use lab::*;

pub const V4: &str = "--cluster-cidr 10.244.0.0/16";
pub const V6: &str = "--cluster-cidr fd00:244::/48";
pub const DUAL: &str = "--cluster-cidr 10.244.0.0/16,fd00:244::/48";
pub const TWO_RANGES: &str = "--cluster-cidr 10.244.0.0/16,fd00:244::/48,10.99.0.0/16,fd00:99::/48";
pub const RANGES: &str = "10.244.0.0/16,fd00:244::/48";
pub const FOR_PODS: &str = "--cni-conf-dir /etc/cni/net.d --masquerade";
pub const METRICS: &str = "--metrics-address 127.0.0.1:9107";
pub const METRICS_ADDRESS: &str = "127.0.0.1:9107";
pub const METRICS_PREFIX: &str = "kube_node_agent_";

/// The flags with which host nN owns 10.244.N.0/24 and, in a dual-stack cluster, fd00:244:0:N::/64.
pub fn standalone(host: &Host, ranges: &str) -> String {
    let n = &host.name[1..];
    let v4 = ranges.contains("10.244").then(|| format!("10.244.{n}.0/24"));
    let v6 = ranges.contains("fd00").then(|| format!("fd00:244:0:{n}::/64"));
    format!("--mode standalone {ranges} --pod-cidr {}", Vec::from_iter(v4.into_iter().chain(v6)).join(","))
}

pub fn join(host: &Host, ranges: &str, flags: &str) -> Process {
    host.start_agent(&format!("run {} {flags}", standalone(host, ranges)))
}

/// The settings of a dual-stack host that runs pods.
pub fn pod_settings(host: &Host, flags: &str) -> String {
    format!("{} {FOR_PODS} {flags}", standalone(host, DUAL))
}

pub fn join_for_pods(host: &Host, flags: &str) -> Process {
    host.start_agent(&format!("run {}", pod_settings(host, flags)))
}

/// The status, 0 without an answer, and the body.
pub fn fetch(host: &Host, options: &str, path: &str) -> (u16, String) {
    let reply = host.run(&format!("curl -s -m 30 -w '%{{http_code}}' {options} http://{METRICS_ADDRESS}{path}")).stdout;
    let (body, status) = reply.split_at(reply.len() - 3);
    (status.parse().unwrap(), body.to_owned())
}

/// Each series, without the common prefix.
pub fn scrape(host: &Host) -> BTreeMap<String, f64> {
    let (_, text) = fetch(host, "", "/metrics");
    let samples = text.lines().filter(|line| !line.starts_with('#')).map(|line| line.rsplit_once(' ').unwrap());
    samples
        .map(|(name, value)| (name.strip_prefix(METRICS_PREFIX).unwrap().to_owned(), value.parse().unwrap()))
        .collect()
}

/// The value of one series, if the agent serves it yet.
pub fn metric(host: &Host, series: &str) -> Option<f64> {
    scrape(host).get(series).copied()
}

pub fn is_ready(host: &Host) -> bool {
    fetch(host, "-m 5", "/readyz").0 == 200
}

#[track_caller]
pub fn wait_ready(host: &Host) {
    wait(&format!("{} to be ready", host.name), || is_ready(host));
}

/// The names of the metrics in a text, without their common prefix.
pub fn metrics_named_in(text: &str) -> BTreeSet<String> {
    let words = text.split(|letter: char| !letter.is_ascii_lowercase() && letter != '_');
    words.filter_map(|word| word.strip_prefix(METRICS_PREFIX)).map(String::from).collect()
}
