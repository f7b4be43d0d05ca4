//! The status that a standalone Node reports in place of a kubelet.

mod heartbeat;
mod host_status;
mod inventory;

pub use heartbeat::Heartbeat;
pub use host_status::{HostStatus, READ_INTERVAL, ServerVersion};
#[cfg(test)]
pub use inventory::bytes;
pub use inventory::{Inventory, VERSION_SUFFIX};
