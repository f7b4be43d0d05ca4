//! Gives each Node a block from `podRanges`, in the place of kube-controller-manager's allocator.

mod blocks;
mod controller_manager;
mod ledger;
mod node;
mod pool;
mod rules;
mod task;
#[cfg(test)]
mod tests;

pub use blocks::{RangeUse, usage};
pub use ledger::Ledger;
pub use task::{preview, run};

#[cfg(fuzzing)]
pub fn fuzz(text: &str) {
    drop((controller_manager::returns_with_upgrade(text), super::cluster::decode::<Ledger>(Some(text))));
}
