//! The pod network as plain data: what is desired, a mirror of the kernel's tables, and the report that other tasks read.

mod deleted_cidrs;
mod desired;
pub mod forwarding;
mod kernel;
mod mirror;
mod report;
mod surroundings;
#[cfg(test)]
pub mod testing;
mod transport;
mod view;

pub use desired::{Desired, Moves, Synced};
pub use kernel::{Kernel, Linux, Outcomes, snapshot};
#[cfg(test)]
pub use mirror::Scope;
pub use mirror::{Impact, Mirror, WireguardMirror, taken_by};
pub use report::{Availability, Awaited, Report, Underlay, UnfitPodCidr};
pub use surroundings::{NarrowUplink, Surroundings, UplinkMtu};
pub use transport::{NameTaken, NextHop, adjustments, describe, inner_mtu, is_disruptive, least_mtu};
pub use view::{UnusableCidr, Uplink, View};
