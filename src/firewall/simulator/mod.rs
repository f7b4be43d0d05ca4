//! The host's packet filters, read into one form through which a simulated packet can be walked. That tells where our own
//! rules must stand, and whether echoes are worth sending. It finds no fault: probes do that.

pub mod iptables;
mod listing;
mod nft;
mod packet;
mod reader;
mod rules;
mod ruleset;
#[cfg(test)]
mod tests;
mod tracking;
mod traffic;
mod walk;

pub use packet::{Packet, Payload};
pub use reader::FirewallReader;
pub use rules::{
    Action, COMMENT, Chain, Field, Hook, Rule, Table, Tool, UNLOCK_FIREWALLD, Verdict, filters_in_general, is_ours,
    mark_test,
};
pub use ruleset::Firewall;
pub use tracking::untracked_addresses;
pub use traffic::{ANY_POD_LINK, PodTraffic, tunnel_packets};
pub use walk::{ChainResult, blocks};

/// Reads `listing` as either tool's, and walks a packet through it.
#[cfg(fuzzing)]
pub fn fuzz(listing: &str) {
    let tables = nft::parse(listing, nft::Detail::Full)
        .unwrap_or_else(|| iptables::parse(listing, "", crate::base::ip::Family::V4));
    let firewall = Firewall { tables: tables.into_iter().map(Into::into).collect(), ..Firewall::default() };
    let pods = ipnet::Ipv4Net::new_assert([10, 244, 0, 0].into(), 16).into();
    let (from_link, to_link, payload) = (Some(ANY_POD_LINK), Some("eth0"), Payload::ANY_TCP);
    let packet =
        Packet { hook: Hook::Forward, source: pods, destination: pods, from_link, to_link, payload, is_marked: true };
    std::hint::black_box(firewall.could_drop(&packet));
}
