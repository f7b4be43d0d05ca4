//! WireGuard: one device for both families, and one entry on it for each key that peers announce.

mod device;
mod endpoints;

pub use device::{device_writes, identity_change, is_spent, leads_to, next_hop, offer, overhead, ready, remedy};
pub use endpoints::{candidates, entry_of};
