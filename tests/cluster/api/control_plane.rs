//! Control planes as they really fail. Wherever kubectl gets through, the agent does, and keeps its Lease.

mod names;
mod plugins;
mod replies;
mod servers;
mod stalls;

use std::time::{Duration, Instant};

use lab::*;

use crate::support::*;

/// Waits for a renewal that was sent after this call. With the one before it, that is within a Lease's 40 s.
#[track_caller]
fn wait_renewal(cluster: &Cluster, node: &str) {
    let renewed = || cluster.lease(node)["spec"]["renewTime"].take();
    let (before, began) = (renewed(), Instant::now());
    wait(&format!("{node} to renew its Lease"), || renewed() != before);
    assert!(began.elapsed() < Duration::from_secs(40), "the Lease of {node} lapsed");
}

/// Shows that the host still hears of peers, and routes to them.
#[track_caller]
fn follows_a_new_peer(cluster: &Cluster, host: &Host, number: u8) {
    let (address, cidr) = (format!("192.0.2.{number}"), format!("10.244.{number}.0/24"));
    cluster.add_peer(&format!("peer-{number}"), &[&address], &[&cidr]);
    wait_route(host, &cidr, "gateway", &address);
}

#[track_caller]
fn assert_kubectl_gets_through(host: &Host, kubeconfig: &str) {
    host.sh(&format!("'{}' --kubeconfig {kubeconfig} get --raw /version", program("kubectl")));
}
