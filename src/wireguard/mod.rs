//! Encryption: this host's key, the WireGuard device and its peers, and the guard that enforces `--encrypt require`.
//!
//! Two hosts change between plain and encrypted routes without acting at the same moment, and without acknowledgements
//! through the API server:
//!
//! - To turn encryption on, a host creates the device, adds the peers that have keys and announces its own. A peer with
//!   `prefer` adds that key and starts a handshake. Each end, when it sees the handshake, makes `rp_filter` loose on
//!   the plain link and moves its route.
//! - To turn it off, a host creates the plain devices, makes their `rp_filter` loose, and announces `off` together with
//!   its key. Peers move their routes to plain and still accept the key. Ten seconds after the host sees that
//!   announcement on its Node, it moves its routes, withdraws the key and deletes the device. Peers then remove the
//!   key.

mod device;
mod drain;
mod endpoints;
mod exposure;
pub mod guard;
pub mod key;
pub mod peers;
mod reverse_path;

pub use device::{
    device_writes, identity_change, leads_to, may_delete_device, next_hop, offer, overhead, ready, remedy,
};
pub use drain::{Drain, report_health};
pub use endpoints::{candidates, entry_of};
pub use exposure::{PlaintextCause, exposure, has_plain_route};
pub use reverse_path::{ReversePath, SavedRpFilters};
