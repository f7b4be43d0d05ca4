//! What the agent says of itself: the board of concerns, each task's readiness, and the metrics.

mod board;
mod line;
mod metrics;
mod readiness;

pub use board::{Concern, Health, Severity};
pub use line::{Line, TOLERATED_LAG};
pub use readiness::Readiness;
