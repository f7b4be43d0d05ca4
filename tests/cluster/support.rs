//! What several areas' tests share.

use lab::*;

pub const V4: &str = "--cluster-cidr 10.244.0.0/16";
pub const DUAL: &str = "--cluster-cidr 10.244.0.0/16,fd00:244::/48";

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

/// A control plane that these hosts have credentials for, and whose Nodes they may list.
pub fn cluster_for(network: &Network, hosts: &[&Host]) -> Cluster {
    let cluster = Cluster::start(network);
    cluster.let_nodes_watch_nodes();
    hosts.iter().for_each(|host| drop(cluster.enroll(host)));
    cluster
}

#[track_caller]
pub fn wait_condition(cluster: &Cluster, node: &str, kind: &str, status: &str) {
    wait_eq(&format!("{kind} of {node}"), status, || cluster.condition(node, kind)["status"].clone());
}

#[track_caller]
pub fn wait_route(host: &Host, cidr: &str, field: &str, value: &str) {
    wait_eq(&format!("{field} of {}'s route to {cidr}", host.name), value, || host.route(cidr)[field].clone());
}

#[track_caller]
pub fn wait_no_route(host: &Host, cidr: &str) {
    wait_eq(&format!("{}'s route to {cidr}", host.name), Value::Null, || host.route(cidr));
}

#[track_caller]
pub fn wait_ping(from: &Host, target: &str) {
    wait(&format!("{} to reach {target}", from.name), || from.ping(target));
}

#[track_caller]
pub fn assert_mentions(text: &str, parts: &[&str]) {
    parts.iter().for_each(|part| assert!(text.contains(part), "{part:?} is not in:\n{text}"));
}

/// Host nN's stand-in pod, in both families.
pub fn pod_on(host: &Host) -> Pod {
    let n = &host.name[1..];
    host.add_pod(&format!("p{n}"), &[&format!("10.244.{n}.2/24"), &format!("fd00:244:0:{n}::2/64")])
}

/// Pings twenty times a second for as long as `disturbance` takes, and requires an answer to every one.
pub fn without_loss(from: &Host, targets: &[&str], disturbance: impl FnOnce()) {
    targets.iter().for_each(|target| wait_ping(from, target));
    let pings: Vec<Process> =
        targets.iter().map(|to| from.start(&format!("ping-{to}"), &format!("ping -n -i 0.05 {to}"))).collect();
    all_answered(&Vec::from_iter(pings.iter().map(|ping| || ping.log())), disturbance);
}

/// `logs` give what running `ping` commands have printed.
pub fn all_answered(logs: &[impl Fn() -> String], disturbance: impl FnOnce()) {
    let answered = |log: String| -> Vec<u32> {
        // The last line may be half written.
        let lines = log.split_inclusive('\n').filter(|line| line.contains("bytes from") && line.ends_with('\n'));
        lines.filter_map(|line| line.split_once("icmp_seq=")?.1.split(' ').next()?.parse().ok()).collect()
    };
    let more_answers = || {
        for log in logs {
            let before = answered(log()).len();
            wait("more answers", || answered(log()).len() > before + 3);
        }
    };
    more_answers();
    disturbance();
    more_answers();
    for log in logs {
        let mut numbers = answered(log());
        numbers.sort_unstable();
        let lost = Vec::from_iter((1..numbers[numbers.len() - 1]).filter(|it| numbers.binary_search(it).is_err()));
        assert_eq!(lost, [0; 0], "pings were lost: {}", log().lines().take(2).collect::<String>());
        assert!(numbers.is_sorted_by(|a, b| a < b), "pings were answered twice");
    }
}

/// What `doctor` says in one of its checks.
pub fn doctor_check(host: &Host, flags: &str, name: &str) -> Value {
    let output = host.run_agent(&format!("doctor -o json {flags}"));
    let report: Value = output.stdout.parse().unwrap_or_else(|_| panic!("{output:?}"));
    let found = report["checks"].as_array().unwrap().iter().find(|check| check["name"] == name);
    found.unwrap_or_else(|| panic!("no check {name} in {report:#}")).clone()
}
