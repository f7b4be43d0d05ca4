//! The route table: the difference between wanted and installed, applying it, and trying again.

mod bridge;
mod devices;
mod fault;
mod fence;
mod journal;
mod neighbours;
mod pending;
mod plan;
mod retry;
mod reverse_path;
mod router;
mod status;
mod wireguard;

pub use fault::Fault;
pub use fence::is_fenced;
pub use pending::Cause;
pub use plan::{own_route, plan, responder_route};
pub use reverse_path::Loosened;
pub use router::Router;
pub use status::{State, Statuses, Verdict};
