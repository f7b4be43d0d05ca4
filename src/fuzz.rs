//! The entry point for `make fuzz`; no other build includes it. A panic is a finding.

use prost::Message;

use crate::api::{self, wire};
use crate::base::ip;
use crate::firewall::simulator;
use crate::peers::{self, Announcement, Peer};
use crate::{cni, config, netlink, probe, stand_in};

/// Hands the rest of `bytes` to the parser that the first byte picks.
pub fn fuzz(bytes: &[u8]) {
    let Some((parser, input)) = bytes.split_first() else { return };
    let text = String::from_utf8_lossy(input);
    match parser {
        b'0' => drop(config::parse(input)),
        b'1' => netlink::events(input).for_each(drop),
        b'2' => {
            let peer = wire::Node::decode(input).map(|node| Peer::from_node(&node));
            let stored = peer.iter().map(|peer| serde_json::from_value::<Peer>(serde_json::json!(peer)).ok());
            assert!(stored.eq(peer.iter().cloned().map(Some)), "a peer does not survive being stored");
        }
        b'3' => {
            let Ok(read) = Announcement::parse(&text) else { return };
            assert_eq!(Announcement::parse(&read.to_text()), Ok(read));
        }
        b'4' => {
            let Some(read) = ip::parse_net(&text) else { return };
            assert_eq!(ip::parse_net(&read.to_string()), Some(read));
        }
        b'5' => api::fuzz_kubeconfig(input),
        b'6' => drop(netlink::wireguard::Interface::default().absorb(input, jiff::Timestamp::UNIX_EPOCH)),
        b'7' => drop(wire::ConfigMap::decode(input).map(|map| peers::ParsedRecord::from_config_map(&map))),
        b'8' => probe::fuzz(input),
        b'9' => simulator::fuzz(&text),
        b'a' => api::fuzz_cluster_info(input),
        b'b' => drop(netlink::decode_rule(input).map(|rule| rule.to_string())),
        b'c' => cni::plugin::fuzz(input),
        b'd' => stand_in::fuzz(input),
        b'e' => probe::fuzz_trace(input),
        b'f' => drop((config::ClusterSettings::parse(&text), api::kubeadm_ranges(&text))),
        b'g' => crate::controller::fuzz(&text),
        _ => {}
    }
}
