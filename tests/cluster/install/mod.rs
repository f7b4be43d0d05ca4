//! The two ways to install, on machines that the real kubeadm joins.

mod daemon_set;
mod image;
mod systemd;

use lab::*;

use crate::support::*;

/// Starts a pod on each worker. Each [tells callers](tell_callers) their address.
fn start_pods(workers: &[Worker; 2], prefix: &str) -> [Pod; 2] {
    let name = |worker: &Worker| format!("{prefix}-{}", worker.host.name);
    workers.iter().for_each(|it| it.runtime.create_pod(&it.runtime.manifest(&name(it), &json!([]))));
    let pods = workers.each_ref().map(|worker| worker.runtime.enter_pod(&name(worker)));
    pods.iter().for_each(tell_callers);
    pods
}

fn addresses(pod: &Pod) -> Vec<&str> {
    both(pod).into_iter().filter(|address| !address.is_empty()).collect()
}

fn wait_until_pods_talk([a, b]: [&Pod; 2]) {
    for (from, to) in [(a, b), (b, a)] {
        addresses(to).iter().zip(addresses(from)).for_each(|(target, source)| wait_seen_as(from, target, source));
    }
}

fn start_kube_proxies(cluster: &Cluster, workers: &[Worker; 2], ranges: &str) -> [Process; 2] {
    workers.each_ref().map(|worker| worker.host.start("kube-proxy", &cluster.kube_proxy("nftables", ranges)))
}

fn wait_for_a_service(cluster: &Cluster, client: &Pod, backend: &Pod) {
    for (n, (address, source)) in addresses(backend).iter().zip(addresses(client)).enumerate() {
        wait_seen_as(client, &cluster.add_service(&format!("{}-{n}", backend.name), address, PORT).0, source);
    }
}
