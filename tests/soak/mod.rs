//! Seeded random faults against 20 agents. Faults overlap in rounds, and the cluster must converge after each round.

mod checks;
mod dealer;
mod faults;
mod fleet;
mod pods;
mod reports;
mod traffic;
mod watches;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

pub use checks::Budgets;
use dealer::Dealer;
use fleet::{Fleet, NEVER_KILLED};
use lab::Usage;
use traffic::Traffic;
use watches::{LeaseWatch, RouteWatch};

/// A broken path takes a minute to check, so that is done only now and then.
const ROUNDS_BETWEEN_BROKEN_PATHS: usize = 25;

/// Panics at the first broken invariant. Returns the most MiB by which the heap of a long-lived agent grew.
pub fn run(faults: usize, seed: u64, budgets: Budgets) -> f64 {
    let began = Instant::now();
    let mut fleet = Fleet::start();
    checks::converge(&mut fleet, budgets, Instant::now());
    checks::settle(&mut fleet, budgets);
    checks::all_read_records(&fleet);
    let hosts = fleet.hosts.clone();
    let (mut routes, leases, traffic) = (RouteWatch::start(&hosts), LeaseWatch::start(&fleet), Traffic::start(&fleet));
    let churn = pods::churn(&fleet.pods, seed);
    let (mut dealer, mut random) = (Dealer::new(seed), fastrand::Rng::with_seed(seed));
    let (mut dealt, mut recoveries, mut usage) = (Vec::new(), Vec::new(), Vec::new());
    let [mut longest_settling, mut longest_unreported] = [Duration::ZERO; 2];
    let mut is_last = false;
    while !is_last {
        let round = dealer.deal();
        println!("seed {seed}, round {}: {round}", recoveries.len() + 1);
        let damage = round.play(&mut fleet);
        let lifted = Instant::now();
        fleet.replace_canaries();
        let recovery = checks::converge(&mut fleet, budgets, lifted);
        fleet.mend();
        let settling = checks::settle(&mut fleet, budgets);
        longest_settling = longest_settling.max(settling);
        checks::foreign_labels(&mut fleet);
        routes.check(&fleet, &damage);
        traffic.check(&fleet, &damage);
        leases.check();
        assert!(!churn.is_finished(), "pods no longer come and go");

        recoveries.push(recovery);
        usage.push(NEVER_KILLED.map(|member| fleet.usage(member)));
        dealt.extend(round.kinds());
        println!("  converged in {recovery:.1?}, settled in {settling:.1?}; {} faults so far", dealt.len());
        is_last = dealt.len() >= faults && dealer.has_dealt_every_kind();
        if is_last || recoveries.len() % ROUNDS_BETWEEN_BROKEN_PATHS == 0 {
            longest_unreported = longest_unreported.max(reports::status_follows_a_filter(&fleet, random.usize(..)));
        }
    }
    checks::nothing_stale_or_missing(&fleet);
    let (rounds, seconds) = (recoveries.len(), began.elapsed().as_secs());
    println!("\n{} faults in {rounds} rounds and {seconds} s, seed {seed}", dealt.len());
    report(&dealt, recoveries);
    println!("Pods added: {}", fleet.pods.added());
    println!("Longest until status and the stored state were right: {longest_settling:.1?}");
    println!("Longest that a Lease went unrenewed with the server in reach: {:.1?}", leases.check());
    println!("Longest that a broken path went unreported: {longest_unreported:.1?}");
    flatness(&usage)
}

fn report(dealt: &[String], mut recoveries: Vec<Duration>) {
    let mut counts = BTreeMap::new();
    for kind in dealt {
        *counts.entry(kind).or_insert(0) += 1;
    }
    for (kind, count) in counts {
        println!("{count:6} {kind}");
    }
    recoveries.sort();
    let (median, longest) = (recoveries[recoveries.len() / 2], recoveries[recoveries.len() - 1]);
    println!("Convergence after a round: median {median:.1?}, longest {longest:.1?}");
}

/// Compares the lowest readings of the second quarter of the run and of the last, which leaves out the warm-up
/// and whatever was open for a moment.
fn flatness(usage: &[[Usage; NEVER_KILLED.len()]]) -> f64 {
    let quarter = (usage.len() / 4).max(2);
    let periods = [&usage[quarter..2 * quarter], &usage[usage.len() - quarter..]];
    let growth = NEVER_KILLED.iter().enumerate().map(|(column, member)| {
        let heap = periods.map(|rows| rows.iter().map(|row| row[column].anonymous_mib).fold(f64::MAX, f64::min));
        let open = periods.map(|rows| rows.iter().map(|row| row[column].descriptors).min().unwrap());
        println!("n{}, never killed: heap {heap:.2?} MiB and {open:?} descriptors, early and late", member + 1);
        assert!(open[1] <= open[0] + 2, "descriptors leak");
        heap[1] - heap[0]
    });
    growth.fold(0.0, f64::max)
}
