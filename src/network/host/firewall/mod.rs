//! The host's packet filters, read into one form through which an imagined packet can be walked.

mod follower;
mod iptables;
mod nft;
mod packet;
mod program;
mod rules;
mod ruleset;
#[cfg(test)]
mod tests;
mod traffic;
mod walk;

pub use follower::Follower;
#[cfg(test)]
pub use iptables::parse as parse_iptables;
pub use packet::Packet;
pub use rules::{Fate, Hook, Tool, nft_keyword};
pub use ruleset::Firewall;
pub use traffic::{PodTraffic, tunnel_packets};
pub use walk::Passage;
