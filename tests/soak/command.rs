//! `make soak`: the arguments are the number of faults, the seed and, for the soak in guests, `encrypted`.

mod encrypted;
#[path = "mod.rs"]
mod soak;

use std::time::Duration;

const BUDGETS: soak::Budgets =
    soak::Budgets { convergence: Duration::from_secs(60), wrong_route: Duration::from_secs(45) };

fn main() {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    let number = |index: usize| arguments.get(index).and_then(|text| text.parse::<u64>().ok());
    match (number(0), number(1), arguments.get(2).map(String::as_str)) {
        (Some(faults), Some(seed), None) if lab::is_root() => lab::sealed_main(900 + 3 * faults, || {
            let growth = soak::run(faults as usize, seed, BUDGETS);
            assert!(growth < 1.0, "an agent's heap grew by {growth:.2} MiB");
        }),
        (Some(faults), Some(seed), Some("encrypted")) => {
            lab::sealed_main(900 + 30 * faults, || encrypted::run(faults as usize, seed, BUDGETS.convergence))
        }
        _ => {
            eprintln!("usage: soak FAULTS SEED    (as root)\n       soak FAULTS SEED encrypted");
            std::process::exit(2);
        }
    }
}
