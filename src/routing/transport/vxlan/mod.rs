//! VXLAN: one device per family, and for each peer a neighbour and an FDB entry on it.

mod device;
mod entries;
mod narrow;

pub use device::{
    device_writes, is_allowed, is_allowed as may_tunnel, is_always_needed, is_listening, overhead, ready, remedy,
};
pub use entries::{Entries, Path, installed_remote};
pub use narrow::NarrowUplink;
