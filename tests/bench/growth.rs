//! Whether a start takes more time and memory for each Node as their number nears the limit.

use std::collections::BTreeMap;
use std::thread::sleep;
use std::time::{Duration, Instant};

use lab::*;

use crate::measure::{Bench, median};
use crate::table::{Table, mib, ratio, time};

/// The last leaves room for the agent's own Node below the limit.
const SIZES: [usize; 3] = [5000, 10_000, 19_999];

pub fn main() -> ! {
    sealed_main(1800, || {
        let network = Network::new();
        let cluster = Cluster::start(&network);
        cluster.let_nodes_watch_nodes();
        cluster.apply_records();
        let [host, plain] = [1, 2].map(|n| network.large_subnet_host(n));
        cluster.enroll(&host);
        let (mut table, mut present) = (Table::default(), 0);
        let mut first_cpu = BTreeMap::new();
        for peers in SIZES {
            cluster.add_crowd(present..peers, 1);
            cluster.write_crowd_records(present..peers);
            present = peers;
            table.begin_column(&format!("{peers} Nodes"));
            let bench = Bench { cluster: &cluster, host: &host, peers, table: &mut table };
            for (kind, flags) in [("direct", ""), ("tunnelled", "--routing vxlan")] {
                let (mut ours, mut cpu, mut flaps, mut peak) = (Vec::new(), Vec::new(), Vec::new(), 0.0);
                let (batch, start) = (bench.prepare_batch(&plain, !flags.is_empty()), Instant::now());
                plain.sh(&batch);
                let theirs = start.elapsed();
                for _ in 0..3 {
                    let (agent, took) = bench.cold_start(flags);
                    ours.push(took);
                    wait("the stored list", || {
                        std::path::Path::new(&format!("{}/peers.json", host.state_dir)).exists()
                    });
                    sleep(Duration::from_millis(200));
                    cpu.push(agent.usage().cpu);
                    peak = agent.usage().peak_mib;
                    flaps.extend(flags.is_empty().then(|| bench.flap_uplink()));
                }
                let ours = median(ours);
                bench.table.add(&format!("Start to all routes, {kind}"), "", time(ours));
                bench.table.add(&format!("… `ip -batch` alone, {kind}"), "", time(theirs));
                bench.table.add(&format!("… ratio to that, {kind}"), "", ratio(ours, theirs));
                let cpu = median(cpu);
                let growth = ratio(cpu, *first_cpu.entry(kind).or_insert(cpu));
                bench.table.add(&format!("… the agent's CPU, {kind}"), "", time(cpu));
                bench.table.add(&format!("… ratio to that with 5,000, {kind}"), "≤ 5", growth);
                bench.table.add(&format!("… peak memory, {kind}"), "linear", mib(peak));
                if !flaps.is_empty() {
                    bench.table.add("… all routes back after the uplink was down", "", time(median(flaps)));
                }
            }
        }
        println!("\n{table}");
    })
}
