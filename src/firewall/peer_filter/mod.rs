//! The peer filter: the nftables table whose sets hold the peers' addresses. It admits only peers to the tunnel, gives
//! packets that enter a tunnel a source that is routed back through it, and marks the packets that `--accept-forwarding
//! auto` makes the host's firewall accept.
//!
//! `nft` writes the rules. A peer's address goes into a set in one netlink message with nothing read back, so a change
//! to one peer costs the same in a cluster of any size.

mod inputs;
mod marks;
mod members;
mod rules;
mod task;
#[cfg(test)]
mod tests;

pub use marks::ACCEPT_MARK;
pub use rules::{TABLE, is_wanted};
pub use task::{PeerFilterTask, is_tracking_connections};
