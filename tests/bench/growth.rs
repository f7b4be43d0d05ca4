//! Whether a start takes more time and memory for each Node as their number nears the limit.

use std::thread::sleep;
use std::time::Duration;

use lab::*;

use crate::measure::{Bench, median};
use crate::table::{Table, mib, time};

/// The last leaves room for the agent's own Node below the limit.
const SIZES: [usize; 3] = [5000, 10_000, 19_999];

pub fn main() -> ! {
    sealed_main(1800, || {
        let network = Network::new();
        let cluster = Cluster::start(&network);
        cluster.let_nodes_watch_nodes();
        cluster.apply_records();
        let host = network.large_subnet_host(1);
        cluster.enroll(&host);
        let (mut table, mut present) = (Table::default(), 0);
        for peers in SIZES {
            cluster.add_crowd(present..peers, 1);
            cluster.write_crowd_records(present..peers);
            present = peers;
            table.begin_column(&format!("{peers} Nodes"));
            let bench = Bench { cluster: &cluster, host: &host, peers, table: &mut table };
            for (kind, flags) in [("direct", ""), ("tunnelled", "--routing vxlan")] {
                let (mut times, mut peak) = (Vec::new(), 0.0);
                for _ in 0..3 {
                    let (agent, took) = bench.cold_start(flags);
                    times.push(took);
                    wait("the stored list", || {
                        std::path::Path::new(&format!("{}/peers.json", host.state_dir)).exists()
                    });
                    sleep(Duration::from_millis(200));
                    peak = agent.usage().peak_mib;
                }
                let took = median(times);
                bench.table.add(&format!("Start to all routes, {kind}"), "", time(took));
                bench.table.add(&format!("… for 1,000 {kind} peers"), "flat", time(took * 1000 / peers as u32));
                bench.table.add(&format!("… peak memory, {kind}"), "linear", mib(peak));
            }
        }
        println!("\n{table}");
    })
}
