//! The service as a process: its lock, its socket, its metrics, and how it bears random faults.

mod lock;
mod metrics;
#[path = "../../soak/mod.rs"]
mod soak;

/// Tests start in the order of their names, and this one is the longest.
#[test]
fn a_short_soak_breaks_no_invariant() {
    lab::sealed_for(900, || _ = soak::run(40, 7));
}
