//! `make bench`: the agent, the kubelet and plain tools against a real API server. The arguments are cluster sizes,
//! or the name of a further part.

mod allocator;
mod churn;
mod encryption;
mod fleet;
mod foreign;
mod growth;
mod measure;
mod pods;
mod probes;
mod route_events;
mod set_ups;
mod table;
mod worker;

use std::thread;

use lab::*;
use measure::{Bench, OWN_CIDR};
use table::Table;

const NODE_KILOBYTES: usize = 15;

fn main() {
    let nodes = std::env::args().nth(2).and_then(|count| count.parse().ok()).unwrap_or(5000);
    match std::env::args().nth(1).as_deref() {
        Some("allocator") => allocator::main(nodes),
        Some("churn") => churn::main(nodes),
        Some("set-ups") => set_ups::main(),
        Some("encryption") => encryption::main(nodes),
        Some("fleet") => fleet::main(nodes, false),
        Some("edit") => fleet::main(nodes, true),
        Some("pods") => pods::main(),
        Some("growth") => growth::main(),
        Some("worker") => worker::main(),
        _ => {}
    }
    let sizes: Vec<usize> = std::env::args().skip(1).map_while(|argument| argument.parse().ok()).collect();
    if sizes.is_empty() || !sizes.is_sorted() {
        eprintln!(
            "usage: bench NODES...    (in rising order)\n       bench set-ups|growth|pods|worker\n       bench allocator|churn|encryption|fleet|edit [NODES]"
        );
        std::process::exit(2);
    }
    sealed_main(1800, || {
        let network = Network::new();
        let cluster = Cluster::start(&network);
        cluster.let_nodes_watch_nodes();
        cluster.apply_records();
        let [host, plain, worker, crowd, tunnelled] = [1, 2, 3, 4, 5].map(|n| network.large_subnet_host(n));
        let node = is_root().then(|| Kubelet::install(&cluster, &worker));
        let kubelet = node.as_ref().map(|node| start_kubelet(&cluster, node));
        let mut table = Table::default();
        let mut present = 0;
        for &peers in &sizes {
            eprintln!("Creating Nodes, up to {peers}");
            cluster.add_probed_crowd(present..peers, NODE_KILOBYTES);
            cluster.write_crowd_records(present..peers);
            answer_for_crowd(&crowd, peers, OWN_CIDR);
            present = peers;
            table.begin_column(&format!("{peers} Nodes"));
            let mut bench = Bench { cluster: &cluster, host: &host, peers, table: &mut table };
            bench.other_starts(&plain);
            let agent = bench.start_against_plain_tools(&plain);
            bench.idle(&agent, kubelet.as_ref());
            thread::scope(|scope| {
                // The kubelet spends this time waiting on a dead connection, which disturbs nothing.
                let slow = kubelet.as_ref().map(|_| scope.spawn(|| measure::replace_address(&cluster, &worker)));
                bench.peers_change(&agent);
                bench.deleted_route("Deleted route back");
                bench.foreign_churn(&agent);
                bench.replaced_address(|| slow.map(|thread| thread.join().unwrap()));
            });
            bench.blocked_port(&tunnelled);
            drop(agent);
            bench.probe_all();
            bench.traffic();
        }
        println!("\n{table}\n{}", machine());
        if kubelet.is_none() {
            println!("The kubelet needs root, and was left out.");
        }
    })
}

/// A Ready kubelet with no pods.
fn start_kubelet(cluster: &Cluster, node: &Kubelet) -> Process {
    let bridge = json!({"type": "bridge", "ipam": {"type": "host-local", "subnet": "10.128.3.0/24"}});
    let config = json!({"cniVersion": "1.0.0", "name": "bench", "plugins": [bridge]});
    write(&format!("{}/10-bench.conflist", node.cni_dir), config.to_string());
    let kubelet = node.start("");
    wait_eq("the kubelet", "True", || cluster.condition("n3", "Ready")["status"].clone());
    kubelet
}

fn machine() -> String {
    let processor = sh("sed -n 's/^model name[^:]*: //p' /proc/cpuinfo | head -n 1");
    format!("{} cores of {}, Linux {}.", sh("nproc").trim(), processor.trim(), sh("uname -r | cut -d- -f1").trim())
}
