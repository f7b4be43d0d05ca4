//! The pod network: routes and tunnels to peers, and what pods on this host need.

mod cleanup;
pub mod cni;
pub mod forwarding;
mod inspect;
mod kernel;
mod ledger;
pub mod masquerade;
mod net_map;
mod path;
mod peer;
mod plan;
pub mod pods;
mod report;
mod roster;
mod router;
mod stored;
mod surroundings;
mod task;
#[cfg(test)]
mod tests;
mod tunnel;
mod view;

pub use cleanup::{cleanup, remove_file};
pub use inspect::{Inspection, Row, first_report, inspect};
#[cfg(fuzzing)]
pub use peer::Announcement;
pub use peer::{ANNOTATION, Peer};
pub use report::{Availability, Report};
pub use surroundings::{Exit, Surroundings};
pub use task::{Inputs, OwnNode, SUBJECT, run};
