//! Whatever breaks real pods' connections shows in `status`, on the right Node, and nothing else does.
//!
//! `BREAK_SEED` and `BREAK_COUNT` choose other faults, and more of them.

mod random_fault;

use std::time::Instant;

use lab::*;
use random_fault::{Fault, Place};

use super::site::{DEADLINE, Site, with_site};
use crate::support::*;

/// In seconds. No wait of the agent's for a verdict is longer, where hosts and agents live.
const QUIET: u64 = 45;

fn status_agrees_with_pods(seed: u64) {
    let number = |name: &str| std::env::var(name).ok().map(|text| text.parse::<u64>().unwrap());
    let (seed, count) = (number("BREAK_SEED").unwrap_or(seed), number("BREAK_COUNT").unwrap_or(4));
    assert!(is_root(), "this test needs root");
    sealed_for(200 + count * 3 * DEADLINE, || {
        let mut random = fastrand::Rng::with_seed(seed);
        // By default an agent opens others' forward chains, and so mends some of the faults.
        with_site(["--accept-forwarding=false", "", "--accept-forwarding=false"], |site| {
            for _ in 0..count {
                try_fault(site, &Fault::any(&mut random));
            }
        })
    })
}

fn try_fault(site: &Site, fault: &Fault) {
    let run = |script: &str| match fault.place {
        Place::Host(index) => site.workers[index].host.sh(script),
        Place::Router => site.router.sh(script),
        Place::Switch => sh(script),
    };
    println!("on {:?}: {}", fault.place, fault.script);
    let started = Instant::now();
    run(&fault.script);
    // A neighbour that is still known would hide a fault for a while.
    for worker in &site.workers {
        worker.host.sh("ip neighbour flush all");
        worker.pod.sh("ip neighbour flush all");
    }
    let mut failures = site.failures();
    while !failures.is_empty() && started.elapsed().as_secs() < HOST_RECHECK + 5 {
        failures = site.failures();
    }
    if failures.is_empty() && !fault.is_loss {
        wait_eq("the problems", [""; 0], || site.problems());
        let is_sound = |name: &str| site.cluster.condition(name, DEGRADED)["status"] == "False";
        let rest = QUIET.saturating_sub(started.elapsed().as_secs());
        stays(rest, "no problem", || site.workers.iter().all(|worker| is_sound(&worker.host.name)));
        assert_eq!(site.problems(), [""; 0]);
        println!("  outcome: pods work, and no problem shows");
    } else {
        println!("  these fail: {failures:?}");
        let facts = Vec::from_iter(fault.facts.iter().map(String::as_str));
        let problem = site.wait_problem(started, &fault.nodes, &facts);
        println!("  outcome: {} on {} after {} s", problem["reason"], problem["node"], started.elapsed().as_secs());
    }
    run(&fault.undo);
    site.wait_all_well();
}

#[test]
#[ignore = "needs root"]
fn status_agrees_with_pods_under_random_faults() {
    status_agrees_with_pods(1);
}
