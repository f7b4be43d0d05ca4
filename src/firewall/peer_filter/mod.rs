//! Our nftables table that knows the peers. It lets only them into the tunnel, gives what enters a tunnel a source
//! that is routed back through it, and marks what `--accept-forwarding auto` has the host's firewall accept.

mod marks;
mod members;
mod rules;
mod scene;
mod task;
#[cfg(test)]
mod tests;

pub use marks::ACCEPT_MARK;
pub use rules::{TABLE, is_wanted};
pub use task::{PeerFilterTask, is_tracking_connections};
