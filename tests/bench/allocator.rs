//! The controller's allocator beside kube-controller-manager's, each with its default limits, on the same Nodes.

use std::thread::sleep;
use std::time::{Duration, Instant};

use lab::*;

use crate::table::{Table, fraction, mib, ratio, time};

const RANGE: &str = "10.128.0.0/9";
const NODES: &str = "/api/v1/nodes";
/// Single Nodes that are added, each after the last has its block.
const SAMPLES: usize = 200;

fn has_block(cluster: &Cluster, name: &str) -> bool {
    cluster.node(name)["spec"]["podCIDR"].is_string()
}

fn add_node(cluster: &Cluster, name: &str) {
    let labels = json!({"kubernetes.io/hostname": name, "kubernetes.io/os": "linux"});
    cluster.create(NODES, &json!({"metadata": {"name": name, "labels": labels}}));
}

/// How long it takes from the start until all `count` Nodes have a block.
fn allocate_all(cluster: &Cluster, count: usize, start: impl FnOnce() -> Process) -> (Process, Duration) {
    cluster.delete(NODES);
    let names = Vec::from_iter((0..count).map(|number| format!("node-{number:05}")));
    names.iter().for_each(|name| add_node(cluster, name));
    let (began, process) = (Instant::now(), start());
    let mut took = Duration::ZERO;
    // The list that proves it is slow, so it is read only when the last Node that was seen to wait is done.
    let mut waiting = names.last().cloned();
    while let Some(name) = waiting {
        wait_within(900, "a block", || has_block(cluster, &name));
        took = began.elapsed();
        let without = cluster.list(NODES).into_iter().rfind(|node| !node["spec"]["podCIDR"].is_string());
        waiting = without.map(|node| node["metadata"]["name"].as_str().unwrap().to_owned());
    }
    (process, took)
}

/// The process's CPU for one more Node.
fn one_more(cluster: &Cluster, process: &Process) -> Duration {
    sleep(Duration::from_secs(2));
    let before = process.usage().cpu;
    for name in (0..SAMPLES).map(|number| format!("single-{number}")) {
        add_node(cluster, &name);
        wait("its block", || has_block(cluster, &name));
        cluster.delete(&format!("{NODES}/{name}"));
    }
    (process.usage().cpu - before) / SAMPLES as u32
}

pub fn main(nodes: usize) -> ! {
    sealed_main(1800, || {
        let cluster = Cluster::start(&Network::new());
        cluster.administer("kube-node-agent manifests controller | kubectl apply -f -");
        cluster.share_settings(&format!("podRanges: [{{cidr: {RANGE}}}]"));
        let kubeconfig = cluster.kubeconfig("kube-node-agent-controller", &[]);
        let ours = || start("controller", &format!("'{}' controller --kubeconfig {kubeconfig}", agent_binary()));
        let theirs = |flags: &str| {
            let common = format!("--kubeconfig={} --leader-elect=false --secure-port=0", cluster.admin_kubeconfig);
            let allocator = format!("--controllers=nodeipam --allocate-node-cidrs --cluster-cidr={RANGE}");
            start(
                "kube-controller-manager",
                &format!("'{}' {common} {allocator} {flags}", program("kube-controller-manager")),
            )
        };
        let mut table = Table::default();
        table.begin_column(&format!("{nodes} Nodes"));

        let (controller, _) = allocate_all(&cluster, 50, ours);
        let among_few = one_more(&cluster, &controller);
        controller.stop();
        let (controller, took) = allocate_all(&cluster, nodes, ours);
        let (peak, among_many) = (controller.usage().peak_mib, one_more(&cluster, &controller));
        controller.stop();
        table.add("Start to a block for each new Node", "", time(took));
        table.add("Peak memory", "", mib(peak));
        table.add("CPU for one more Node's block", "", time(among_many));
        table.add("… ratio to that among 50", "1", ratio(among_many, among_few));

        let (manager, their_time) = allocate_all(&cluster, nodes, || theirs(""));
        let their_peak = manager.usage().peak_mib;
        drop(manager);
        table.add("kube-controller-manager's time", "", time(their_time));
        table.add("… ours to that", "≤ 1/3", ratio(took, their_time));
        table.add("kube-controller-manager's peak memory", "", mib(their_peak));
        table.add("… ours to that memory", "≤ 1/5", fraction(peak / their_peak));
        let (_manager, unlimited) =
            allocate_all(&cluster, nodes, || theirs("--kube-api-qps=5000 --kube-api-burst=5000"));
        table.add("Its time with no rate limit", "", time(unlimited));
        table.add("… ours to that time", "", ratio(took, unlimited));
        println!("\n{table}");
    })
}
