//! Which addresses the Node gets, and why.

mod choice;
mod host;
mod memory;
mod selection;
mod task;
#[cfg(test)]
mod tests;

pub use choice::Candidate;
pub use host::{Host, local_addresses};
pub use memory::Memory;
pub use selection::{Question, Selection, select};
pub use task::{Inputs, Published, run};
