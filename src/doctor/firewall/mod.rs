//! The host's packet filters, read into one form through which an imagined packet can be walked.

mod iptables;
mod nft;
mod packet;
mod rules;
mod ruleset;
#[cfg(test)]
mod tests;
mod walk;

pub use packet::Packet;
pub use rules::{Fate, Hook, Tool, nft_keyword};
pub use ruleset::Firewall;
pub use walk::Passage;
