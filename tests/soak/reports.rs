//! What `status` says of the pod network: nothing while pods reach each other, and the truth soon after they do not.

use std::time::Duration;

use lab::*;

use super::checks::packets;
use super::fleet::{Fleet, SIZE};

/// Longer than a failure must last to be reported.
const QUIET_SECONDS: u64 = 20;

/// Each member that `status` does not show as ok, with its entry.
pub fn complaints(fleet: &Fleet) -> Vec<(usize, Value)> {
    let kubeconfig = &fleet.cluster.admin_kubeconfig;
    let printed = run(&format!("'{}' status -o json --kubeconfig {kubeconfig}", agent_binary())).json();
    let entry = |host: &Host| printed["nodes"].as_array().unwrap().iter().find(|it| it["node"] == host.name).cloned();
    let entries = fleet.hosts.iter().map(|host| entry(host).unwrap_or_default()).enumerate();
    entries.filter(|(_, entry)| entry["state"] != "ok").collect()
}

/// Drops some of one member's packets where its own host cannot see why. Under some settings no pod's packet is among
/// them. Returns how long a failure went unreported.
pub fn status_follows_a_filter(fleet: &Fleet, choice: usize) -> Duration {
    let member = choice % SIZE;
    let ([v4, v6], blocks) = (fleet.addresses(member), &fleet.members[member].blocks);
    let rule = [
        format!("ip daddr {v4} udp dport 8473"),
        format!("ip6 daddr {v6} udp dport 8473"),
        format!("ip daddr {}", blocks[0]),
        format!("ip6 daddr {} meta length > 1300", blocks[1]),
    ];
    let rule = &rule[choice / SIZE % rule.len()];
    println!("  dropping on the way to n{}: {rule}", member + 1);
    sh(&format!("nft 'table bridge block {{ chain c {{ type filter hook forward priority 0; {rule} drop; }}; }}'"));
    let mut took = Duration::ZERO;
    if (0..3).all(|_| packets(fleet).is_err()) {
        let named = format!("Node n{},", member + 1);
        took = wait_within(60, &format!("a report of: {rule}"), || {
            complaints(fleet).iter().any(|(reporter, entry)| {
                entry["state"] == "problem" && (*reporter == member || entry["problem"].to_string().contains(&named))
            })
        });
        sh("nft flush table bridge block");
        wait_eq("the end of the reports", Vec::new(), || complaints(fleet));
    }
    stays(QUIET_SECONDS, "no complaint", || {
        assert_eq!(complaints(fleet), []);
        true
    });
    sh("nft delete table bridge block");
    took
}
