//! VXLAN: one device per family, and for each peer a neighbour and an FDB entry on it.

mod device;
mod entries;

pub use device::{device_writes, is_allowed, is_always_needed, is_listening, overhead, ready, remedy};
pub use entries::{Entries, Path, installed_remote};
