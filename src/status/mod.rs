//! Whether the whole cluster's pod network works, judged from its Nodes alone. Pure.
//!
//! `observed` takes what a Node says, `verdict` judges it, and `report` puts the Nodes in the order to read them in.

mod observed;
mod report;
#[cfg(test)]
mod tests;
mod verdict;

pub use observed::{Observed, SILENT_AFTER};
pub use report::{Group, Line, Report};
pub use verdict::State;
