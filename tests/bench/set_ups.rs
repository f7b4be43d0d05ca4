//! The time from a replaced address to the Node, in each set-up beside a real kubelet under real systemd.

use std::thread::sleep;
use std::time::Duration;

use lab::*;

use crate::measure::replace_address;
use crate::table::time;

const REPEATS: usize = 5;

/// It has a control plane of its own, since kubeadm needs controllers that would disturb the other figures.
pub fn main() -> ! {
    if !is_root() {
        println!("The set-ups beside a kubelet need root, and were left out.");
        std::process::exit(0);
    }
    sealed_main(900, || {
        let network = Network::new();
        let cluster = Cluster::start(&network);
        Worker::prepare(&cluster);
        println!("| Replaced address on the Node | Median | Least | Most |\n| --- | ---: | ---: | ---: |");
        for (n, set_up) in [(1, SetUp::Kubeadm), (2, SetUp::OwnIdentity), (3, SetUp::RegisterFirst)] {
            let host = network.large_subnet_host(n);
            let worker = Worker::boot(&cluster, &host);
            worker.follow(set_up);
            worker.join();
            wait_eq("the kubelet", "True", || cluster.condition(&host.name, "Ready")["status"].take());
            let mut times = Vec::new();
            for _ in 0..REPEATS {
                // Lets a restarted kubelet come to rest.
                sleep(Duration::from_secs(3));
                times.push(replace_address(&cluster, &host));
            }
            times.sort();
            let [median, least, most] = [REPEATS / 2, 0, REPEATS - 1].map(|index| time(times[index]));
            println!("| set-up {n} | {median} | {least} | {most} |");
        }
    })
}
