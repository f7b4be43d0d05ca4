//! The service as a process: its lock, its socket, its metrics, and how it bears random faults.

mod lock;
mod metrics;
#[path = "../../soak/mod.rs"]
mod soak;

use std::time::Duration;

/// Tests start in the order of their names, and this one is the longest. It shares the cores with them, so it has
/// twice the budgets of `make soak`.
#[test]
#[ignore = "needs root"]
fn a_short_soak_breaks_no_invariant() {
    let budgets = soak::Budgets { convergence: Duration::from_secs(120), wrong_route: Duration::from_secs(90) };
    lab::sealed_for(1200, || _ = soak::run(40, 7, budgets));
}
