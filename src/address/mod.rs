//! Which addresses the Node gets, and why.

mod eligibility;
mod evidence;
mod explain;
mod fallback;
mod hold_down;
mod host;
mod kernel;
mod pick;
mod pins;
mod provider;
mod ranking;
mod select;
mod selection;
mod stored;
mod task;
#[cfg(test)]
mod tests;
mod tracker;
mod usable;
mod vrf;

pub use evidence::Evidence;
pub use host::{Host, local_addresses};
pub use select::{depends_on_server_route, select};
pub use selection::{Candidate, Selection};
pub use stored::StoredChoice;
pub use task::{Inputs, run};
pub use tracker::Published;
pub use usable::{usable_addresses, usable_on};
