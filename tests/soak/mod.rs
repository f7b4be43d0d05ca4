//! Seeded random faults against 20 agents. Faults overlap in rounds, and the cluster must converge after each round.

mod checks;
mod faults;
mod fleet;
mod reports;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use checks::{LeaseWatch, RouteWatch};
use faults::{Dealer, Excuses};
use fleet::{Fleet, NEVER_KILLED};
use lab::Usage;

/// The reports take a minute to check, so that is done only now and then.
const ROUNDS_BETWEEN_REPORTS: usize = 25;

/// Panics at the first broken invariant. Returns the most MiB by which the heap of a long-lived agent grew.
pub fn run(faults: usize, seed: u64) -> f64 {
    let began = Instant::now();
    let mut fleet = Fleet::start();
    checks::converge(&mut fleet, Duration::from_secs(5), &Excuses::default());
    let mut longest_false_word = Duration::ZERO;
    let hosts = fleet.hosts.clone();
    let mut routes = RouteWatch::start(&hosts);
    let leases = LeaseWatch::start(&fleet);
    let (mut random, mut longest_unreported) = (fastrand::Rng::with_seed(seed), Duration::ZERO);
    let mut dealer = Dealer::new(seed);
    let (mut dealt, mut recoveries, mut usage) = (Vec::new(), Vec::new(), Vec::new());
    // A watch that had nothing to bring in one round may still be dead, or in TCP's backoff, in the next.
    // The excuses of such rounds, and until when each holds.
    let mut late_news: Vec<(Excuses, Instant)> = Vec::new();
    while dealt.len() < faults || !dealer.has_dealt_every_kind() {
        let round = dealer.deal();
        println!("seed {seed}, round {}: {round}", recoveries.len() + 1);
        let excuses = round.play(&mut fleet);
        let lifted = Instant::now();
        fleet.move_canaries();
        let aftermaths = late_news.iter().map(|(_, until)| until.saturating_duration_since(lifted));
        let notice = aftermaths.fold(round.notice(), Duration::max);
        longest_false_word = longest_false_word.max(checks::converge(&mut fleet, notice, &excuses));
        recoveries.push(lifted.elapsed());
        routes.check(&Vec::from_iter(late_news.iter().map(|(earlier, _)| earlier).chain([&excuses])));
        late_news.retain(|(_, until)| Instant::now() < *until);
        leases.check();
        checks::foreign_labels(&mut fleet);
        fleet.mend();
        if round.delays_watches() {
            late_news.push((excuses.for_late_news(), Instant::now() + round.notice()));
        }
        checks::stored_lists(&mut fleet);
        usage.push(NEVER_KILLED.map(|member| fleet.usage(member)));
        dealt.extend(round.kinds());
        println!("  converged in {:.1} s; {} faults so far", recoveries.last().unwrap().as_secs_f64(), dealt.len());
        let is_last = dealt.len() >= faults && dealer.has_dealt_every_kind();
        if is_last || recoveries.len() % ROUNDS_BETWEEN_REPORTS == 0 {
            reports::a_converged_cluster_reports_nothing(&fleet);
            longest_unreported = longest_unreported.max(reports::a_broken_path_is_reported(&fleet, random.usize(..)));
        }
    }
    checks::nothing_stale_or_missing(&fleet);
    println!(
        "\n{} faults in {} rounds and {} s, seed {seed}",
        dealt.len(),
        recoveries.len(),
        began.elapsed().as_secs()
    );
    report(&dealt, recoveries, leases.check());
    println!("Longest that an agent was ready with a wrong route: {longest_false_word:.1?}");
    println!("Longest that a broken path went unreported: {longest_unreported:.1?}");
    flatness(&usage)
}

fn report(dealt: &[String], mut recoveries: Vec<Duration>, longest_silence: Duration) {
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
    println!("Longest that a Lease went unrenewed with the server in reach: {longest_silence:.1?}");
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
