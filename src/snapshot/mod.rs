//! The agent's state as one value, for the commands that explain.

mod inspect;
mod surroundings;
pub mod survey;

pub use inspect::{Remark, Row, RowState, Snapshot};
pub use surroundings::{Exit, Surroundings, WireguardDevice};
