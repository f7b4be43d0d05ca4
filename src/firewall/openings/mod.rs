//! The accept rules that `--accept-forwarding` keeps in other programs' chains.

mod edit;
mod plan;
mod task;

pub use edit::remove_openings;
pub use task::{FirewallFeed, FirewallTask};
