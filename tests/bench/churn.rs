//! Whether the agent's heap grows as Nodes come and go.

use lab::*;

use crate::measure::{Bench, cost};
use crate::table::{Table, mib};

const STEPS: usize = 5;
const REPLACED_PER_STEP: usize = 6000;
/// Pod CIDRs and addresses are given again after this many further Nodes, as an allocator's are.
const SPARE: usize = 500;

fn add(cluster: &Cluster, number: usize, nodes: usize) {
    let (_, ip, cidr) = crowd_member(number % (nodes + SPARE));
    let mut node = peer(&format!("peer-{number}"), &[&ip], &[&cidr]);
    node["metadata"]["annotations"] = json!({"kube-node-agent/network": crowd_announcement().to_string()});
    cluster.write_record(&cluster.create("/api/v1/nodes", &node));
}

pub fn main(nodes: usize) -> ! {
    sealed_main(3600, || {
        let network = Network::new();
        let (cluster, host) = (Cluster::start(&network), network.large_subnet_host(1));
        cluster.let_nodes_watch_nodes();
        cluster.apply_records();
        cluster.enroll(&host);
        (0..nodes).for_each(|number| add(&cluster, number, nodes));
        let mut table = Table::default();
        table.begin_column(&format!("{nodes} Nodes"));
        let (agent, _) = Bench { cluster: &cluster, host: &host, peers: nodes, table: &mut table }.cold_start("");
        let mut gone = 0;
        for step in 0..=STEPS {
            cost(&agent, || {
                while gone < step * REPLACED_PER_STEP {
                    ["/api/v1/nodes", RECORDS].iter().for_each(|path| cluster.delete(&format!("{path}/peer-{gone}")));
                    add(&cluster, nodes + gone, nodes);
                    gone += 1;
                }
            });
            table.add(&format!("Heap after {gone} Nodes were replaced"), "flat", mib(agent.usage().anonymous_mib));
        }
        println!("\n{table}");
    })
}
