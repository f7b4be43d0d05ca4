//! The agent's packet rules: NAT, the peer filter, and its accept rules in the host's firewall.

pub mod nat;
pub mod openings;
pub mod peer_filter;
pub mod pod_filter;
pub mod simulator;
#[cfg(test)]
pub mod testing;
