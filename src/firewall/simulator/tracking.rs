//! Whether the tunnel's own packets can do without connection tracking. Each connection between pods otherwise costs
//! two further entries. Pure.

use std::net::IpAddr;

use ipnet::IpNet;

use super::packet::Payload;
use super::ruleset::Firewall;
use super::traffic::{seen_in_vrf, tunnel_packets};
use crate::base::ip::Family;
use crate::base::prefix_map::{ALL_IPV4, ALL_IPV6};
use crate::config::NetworkConfig;
use crate::network::Underlay;
use crate::routing::transport::vxlan;

/// This host's addresses at which the firewall is sure to accept the tunnel's packets untracked. Many firewalls accept
/// a port only in the state NEW, which an untracked packet never has. Legacy iptables rules this out, since it sends no
/// event when such a rule is added.
pub fn untracked_addresses(config: &NetworkConfig, underlays: &[Underlay], firewall: &Firewall) -> Vec<IpAddr> {
    if !vxlan::is_allowed(config) || !firewall.gaps.is_empty() || firewall.has_legacy_tables() {
        return Vec::new();
    }
    let is_admitted = |underlay: &&Underlay| {
        let anyone = if Family::of(underlay.address) == Family::V4 { ALL_IPV4 } else { ALL_IPV6 };
        let payload = Payload::UntrackedUdp(config.port);
        let peers = [anyone].into_iter().chain(underlay.tunnel_peer.map(IpNet::from));
        let both_ways = peers.map(|peers| tunnel_packets(underlay.address, peers, &underlay.uplink, payload));
        let mut packets = both_ways.flat_map(|packets| seen_in_vrf(packets, underlay.vrf.as_deref()));
        !packets.any(|packet| firewall.could_drop(&packet))
    };
    underlays.iter().filter(is_admitted).map(|underlay| underlay.address).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::firewall::testing::firewall;
    use crate::network::testing::{config, report};

    #[test]
    fn the_tunnel_goes_untracked_only_where_no_rule_needs_its_state() {
        for (rules, is_untracked) in [
            ("", true),
            ("-P INPUT DROP; -A INPUT -p udp --dport 8473 -j ACCEPT", true),
            ("-P INPUT ACCEPT; -A INPUT -m conntrack --ctstate INVALID -j DROP", true),
            ("-P INPUT DROP; -A INPUT -p udp --dport 8473 -m conntrack --ctstate NEW,UNTRACKED -j ACCEPT", true),
            ("-P INPUT DROP; -A INPUT -p udp --dport 8473 -m state --state NEW -j ACCEPT", false),
            ("-P OUTPUT DROP; -A OUTPUT -m conntrack --ctstate NEW,ESTABLISHED -j ACCEPT", false),
            ("-P INPUT ACCEPT; -A INPUT -m conntrack --ctstate UNTRACKED -j DROP", false),
            ("-P INPUT ACCEPT; -A INPUT -s 198.51.100.0/24 -m conntrack ! --ctstate NEW -j DROP", false),
            // Another peer may have a rule of another kind.
            ("-P INPUT DROP; -A INPUT -s 198.51.100.12 -j ACCEPT", false),
        ] {
            let found = untracked_addresses(&config(), &report().underlays[..1], &firewall(Family::V4, rules));
            assert_eq!(found.len(), usize::from(is_untracked), "{rules}");
        }
        let unread = Firewall { gaps: vec!["cannot list a table".to_owned()], ..Firewall::default() };
        assert!(untracked_addresses(&config(), &report().underlays, &unread).is_empty());
    }

    #[test]
    fn in_a_vrf_a_rule_for_its_device_may_need_the_state() {
        let rules = firewall(Family::V4, "-P INPUT ACCEPT; -A INPUT -i red -m conntrack ! --ctstate NEW -j DROP");
        for (vrf, expected) in [(None, 1), (Some("red".to_owned()), 0)] {
            let underlay = Underlay { vrf, ..report().underlays[0].clone() };
            assert_eq!(untracked_addresses(&config(), &[underlay], &rules).len(), expected);
        }
    }
}
