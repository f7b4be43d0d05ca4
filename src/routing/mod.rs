//! Routes to peers: choosing a path for each, planning the difference from what is installed, and applying it.

mod boot;
mod devices;
mod fault;
mod fence;
mod handle;
mod log;
mod neighbours;
mod path;
mod pending;
mod plan;
mod reporter;
mod retry;
mod router;
mod services;
mod status;
mod surroundings;
mod task;
#[cfg(test)]
pub mod tests;
pub mod transport;
mod underlay;

pub use boot::restore_fences;
pub use fence::is_fenced;
pub use handle::{Query, RoutingHandle};
pub use path::{AdoptionBlocker, Reason};
pub use plan::{own_route, plan, responder_route};
pub use reporter::{Reporter, unfit_pod_cidr};
pub use services::find_service_addresses;
pub use status::{RouteVerdict, State, Statuses};
pub use task::{Inputs, RoutingTask};
