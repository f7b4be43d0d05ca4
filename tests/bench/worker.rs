//! What the agent costs at rest on a worker that has pods and a firewall, beside that worker's kubelet.

use std::thread::sleep;
use std::time::Duration;

use lab::*;

use crate::table::{Table, mib, ratio, time};

const SIZES: [usize; 2] = [50, 5000];
const PODS: usize = 10;
const OWN_CIDR: &str = "10.128.1.0/24";
/// Counts what leaves the host, but for the connections to the API server, which are mostly the kubelet's.
const COUNT: &str = "nft 'table ip bench { counter sent {}; chain out { type filter hook postrouting priority 500
    tcp dport 6443 return; oifname eth0 counter name sent; }; }'";

pub fn main() -> ! {
    sealed_main(1200, || {
        let network = Network::new();
        let cluster = Cluster::start(&network);
        cluster.let_nodes_watch_nodes();
        cluster.apply_records();
        let [host, peer, crowd] = [1, 2, 3].map(|n| network.large_subnet_host(n));
        Firewall::Ufw.install(&host);
        Firewall::Ufw.start(&host);
        host.sh(COUNT);
        cluster.add_peer("n1", &[&host.ip], &[OWN_CIDR]);
        cluster.enroll(&host);
        cluster.enroll(&peer);
        let range = format!("--cluster-cidr {CROWD_CIDR}");
        let as_peer = "--mode standalone --pod-cidr 10.128.2.0/24 --cni-conf-dir /etc/cni/net.d --masquerade";
        let _peer = peer.start_agent(&format!("run {as_peer} {range}"));
        let node = Kubelet::install(&cluster, &host);
        let agent = host.start_agent(&format!("run --mode kubelet {range}"));
        let kubelet = node.start(&format!("--node-ip={}", host.ip));
        let _proxy = host.start("kube-proxy", &cluster.kube_proxy("nftables", CROWD_CIDR));
        wait_eq("the kubelet", "True", || cluster.condition("n1", "Ready")["status"].clone());
        let pods = Vec::from_iter((0..PODS).map(|number| format!("pod-{number}")));
        pods.iter().for_each(|pod| node.create_pod(&node.manifest(pod, &json!([]))));
        pods.iter().for_each(|pod| drop(node.wait_for_pod(pod)));

        let sent = || {
            let listing = host.run("nft --json list counter ip bench sent").json();
            listing["nftables"][1]["counter"]["packets"].as_u64().unwrap()
        };
        let cpu = |process: &Process| process.usage().cpu + process.usage().children_cpu;
        let (mut table, mut present) = (Table::default(), 0);
        for peers in SIZES {
            answer_for_crowd(&crowd, peers, OWN_CIDR);
            crowd.sh(&format!("ip route replace {OWN_CIDR} via {}", host.ip));
            cluster.add_probed_crowd(present..peers, 1);
            cluster.write_crowd_records(present..peers);
            present = peers;
            table.begin_column(&format!("{peers} Nodes"));
            wait("the routes", || host.agent_routes().len() == peers + 2);
            sleep(Duration::from_secs(30));
            let before = (cpu(&agent), cpu(&kubelet), sent());
            sleep(Duration::from_secs(60));
            let (ours, theirs) = (cpu(&agent) - before.0, cpu(&kubelet) - before.1);
            assert_eq!(cluster.condition("n1", "PodNetworkDegraded")["reason"], "ProbesPass");
            table.add("Idle CPU a minute, with its children's", "", time(ours));
            table.add("… the kubelet's", "", time(theirs));
            table.add("… ratio to that", "≤ 1/20", ratio(ours, theirs));
            table.add("Idle packets sent to peers a minute", "flat", (sent() - before.2).to_string());
            table.add("Peak memory", "", mib(agent.usage().peak_mib));
        }
        println!("\n{table}");
    })
}
