//! NAT, the peer filter, and the agent's rules in the host's firewall.

mod accept_forwarding;
mod nat;
mod peer_filter;
mod products;
