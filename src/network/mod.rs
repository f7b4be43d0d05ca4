//! The pod network: routes and tunnels to peers, and what pods on this host need.
//!
//! From the bottom up: `local` and `peers` say who is there, `kernel` what is installed, `transport` how a peer can
//! be reached, `path` which way it is, and `routes` makes it so. `host` serves this host's own pods, and `probe`
//! finds out whether it all works.

mod boot;
mod cleanup;
mod departed;
mod desired;
pub mod host;
mod inspect;
mod kernel;
mod key;
mod local;
mod path;
mod peers;
mod prefix_map;
pub mod probe;
mod report;
mod routes;
mod services;
mod surroundings;
mod task;
#[cfg(test)]
mod tests;
mod transport;
mod underlay;
mod view;

pub use boot::restore_fences;
pub use cleanup::{cleanup, remove_file};
pub use inspect::{Remark, Row, RowState, Snapshot};
pub use kernel::Linux;
pub use local::{AddressOwner, LocalNode, OwnNode};
pub use path::{Exposure, Obstacle, Reason};
#[cfg(fuzzing)]
pub use peers::Recorded;
pub use peers::{ANNOTATION, Announcement, Blame, DEGRADED, PROBES_PASS, Peer, PeerSource, Record, Records};
pub use report::{Availability, Report};
pub use routes::{State, is_fenced};
pub use services::find_service_addresses;
pub use surroundings::{Exit, Surroundings, WireguardDevice};
pub use task::{Inputs, RoutingTask};
pub use transport::vxlan::is_allowed as may_tunnel;
pub use underlay::Underlay;
pub use view::Misplaced;
