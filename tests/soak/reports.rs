//! What the agents say of the pod network: nothing while it works, and the truth soon after it breaks.

use std::time::Duration;

use lab::*;

use super::fleet::{Fleet, SIZE};

/// Longer than a failure must last to be reported.
const QUIET_SECONDS: u64 = 20;

/// Each Node whose agent does not report that its probes pass, with what it says.
fn complaints(fleet: &Fleet) -> Vec<(Value, String)> {
    let nodes = fleet.cluster.list("/api/v1/nodes");
    let complaint = |host: &Host| {
        let node = nodes.iter().find(|node| node["metadata"]["name"] == host.name).unwrap();
        let conditions = node["status"]["conditions"].as_array().unwrap();
        let found = conditions.iter().find(|it| it["type"] == "PodNetworkDegraded").cloned().unwrap_or_default();
        (found["reason"] != "ProbesPass")
            .then(|| (found["status"].clone(), format!("{}: {}", host.name, found["message"])))
    };
    fleet.hosts.iter().filter_map(complaint).collect()
}

pub fn a_converged_cluster_reports_nothing(fleet: &Fleet) {
    wait_eq("no complaint", Vec::new(), || complaints(fleet));
    stays(QUIET_SECONDS, "no complaint", || {
        assert_eq!(complaints(fleet), []);
        true
    });
}

/// Breaks one member's paths where its own host cannot see why, and returns how long that went unreported.
pub fn a_broken_path_is_reported(fleet: &Fleet, choice: usize) -> Duration {
    let member = choice % SIZE;
    let [v4, v6] = fleet.addresses(member);
    let [range4, range6] = fleet.pod_cidrs(member);
    let rule = [
        format!("ip daddr {v4} udp dport 8473"),
        format!("ip6 daddr {v6} udp dport 8473"),
        format!("ip daddr {range4}"),
        format!("ip6 daddr {range6} meta length > 1300"),
    ];
    let rule = &rule[choice / SIZE % rule.len()];
    println!("  breaking the path to n{}: {rule}", member + 1);
    sh(&format!("nft 'table bridge block {{ chain c {{ type filter hook forward priority 0; {rule} drop; }}; }}'"));
    let (own, named) = (format!("n{}: ", member + 1), format!("Node n{},", member + 1));
    let took = wait_within(60, &format!("a report of: {rule}"), || {
        complaints(fleet)
            .iter()
            .any(|(status, text)| status == "True" && (text.starts_with(&own) || text.contains(&named)))
    });
    sh("nft delete table bridge block");
    wait_eq("the end of the reports", Vec::new(), || complaints(fleet));
    took
}
