//! NAT, the peer filter, and the agent's rules in the host's firewall.

pub mod accept_forwarding;
pub mod nat;
pub mod peer_filter;
pub mod products;
