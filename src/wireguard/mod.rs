//! Encryption: this host's key, the WireGuard device and its peers, and the guard that enforces `--encrypt require`.

mod device;
mod endpoints;
mod exposure;
pub mod guard;
pub mod key;
pub mod peers;
mod reverse_path;

pub use device::{device_writes, identity_change, is_spent, leads_to, next_hop, offer, overhead, ready, remedy};
pub use endpoints::{candidates, entry_of};
pub use exposure::{Exposure, exposure, has_plain_route};
pub use reverse_path::{Loosened, ReversePath};
