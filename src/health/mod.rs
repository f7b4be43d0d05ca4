//! The agent's own health: the board of concerns, each task's readiness, and the metrics.

mod board;
mod controller_metrics;
mod metrics;
mod readiness;
mod scoped;

pub use board::{Concern, Health, Severity};
pub use readiness::Readiness;
pub use scoped::{ScopedConcern, TOLERATED_LAG};
