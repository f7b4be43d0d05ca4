//! `make soak`: the arguments are the number of faults and the seed.

#[path = "mod.rs"]
mod soak;

fn main() {
    let numbers: Result<Vec<u64>, _> = std::env::args().skip(1).map(|argument| argument.parse()).collect();
    let Ok(&[faults, seed]) = numbers.as_deref() else {
        eprintln!("usage: soak FAULTS SEED");
        std::process::exit(2);
    };
    lab::sealed_main(300 + 3 * faults, || {
        let growth = soak::run(faults as usize, seed);
        assert!(growth < 1.0, "an agent's heap grew by {growth:.2} MiB");
    })
}
