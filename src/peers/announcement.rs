//! What an agent tells its peers, so that both ends of a pair choose the same path.
//!
//! Readers ignore unknown fields, but cannot read another `version` or `routing`. So the format only gains fields.

use std::net::IpAddr;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use crate::base::ip;
use crate::base::key::PublicKey;
use crate::base::store::version_of;
use crate::base::text::excerpt;
use crate::config::{Encrypt, Routing};
use crate::netlink::Mac;

pub const ANNOTATION: &str = "kube-node-agent/network";
const VERSION: u32 = 1;
const SIZE_LIMIT: usize = 1024;
const MAX_VNI: u32 = (1 << 24) - 1;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Announcement {
    version: u32,
    pub routing: Routing,
    /// Its on-link networks, one per family.
    pub prefixes: Box<[IpNet]>,
    pub vni: u32,
    pub port: u16,
    /// Whether it answers at its [`probe_address`]. Absent means that it does not.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub probe: Option<bool>,
    #[serde(default, skip_serializing_if = "Encrypt::is_off")]
    pub encrypt: Encrypt,
    /// Present while its device listens. With `encrypt` off, that means: still accept my packets, but send in plain.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub wireguard: Option<Box<Offer>>,
    #[serde(rename = "standIn", default, skip_serializing_if = "Option::is_none")]
    pub stand_in: Option<Box<StandInOffer>>,
}

/// Where its stand-in pod answers calls.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StandInOffer {
    /// A reader uses only those in the Node's pod CIDRs.
    pub addresses: Box<[IpAddr]>,
    pub mtu: u16,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Offer {
    pub key: PublicKey,
    pub port: u16,
    /// Where it is reached through NAT, one per family. A reader adds the Node's ExternalIPs.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub external: Vec<IpAddr>,
}

/// Completes "its annotation ...".
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Unreadable {
    #[error("is larger than the limit of {SIZE_LIMIT} bytes")]
    TooLarge,
    #[error("has version {0}, newer than this release reads; upgrade this agent")]
    Newer(u32),
    #[error("is garbled: {0}")]
    Garbled(String),
}

impl Announcement {
    pub fn new(routing: Routing, prefixes: Vec<IpNet>, vni: u32, port: u16) -> Announcement {
        Announcement {
            version: VERSION,
            routing,
            prefixes: prefixes.into(),
            vni,
            port,
            probe: None,
            encrypt: Encrypt::Off,
            wireguard: None,
            stand_in: None,
        }
    }

    pub fn to_text(&self) -> String {
        serde_json::to_string(self).unwrap_or_default()
    }

    pub fn parse(text: &str) -> Result<Announcement, Unreadable> {
        if text.len() > SIZE_LIMIT {
            return Err(Unreadable::TooLarge);
        }
        if let Ok(announcement) = serde_json::from_str::<Announcement>(text)
            && announcement.is_valid()
        {
            return Ok(announcement);
        }
        match version_of(text.as_bytes()) {
            Ok(version) if version > VERSION => Err(Unreadable::Newer(version)),
            _ => Err(Unreadable::Garbled(excerpt(text))),
        }
    }

    fn is_valid(&self) -> bool {
        let has_valid_offer = self.wireguard.as_ref().is_none_or(|offer| offer.port != 0 && offer.external.len() <= 2);
        self.version == VERSION && self.vni <= MAX_VNI && self.port != 0 && self.prefixes.len() <= 2 && has_valid_offer
    }
}

/// Whether the agent that wrote `text` routes to its peers. One that cannot be read is taken to.
pub fn announces_routing(text: &str) -> bool {
    !Announcement::parse(text).is_ok_and(|it| it.routing == Routing::Off)
}

/// The MAC at which the owner of a pod CIDR receives. Version 1 fixes this rule in place of announcing the MAC.
/// Ranges that differ only within 40 adjacent bits get different MACs.
pub fn tunnel_mac(cidr: IpNet) -> Mac {
    let [.., a, b, c, d, e] = ip::fold(ip::bits(cidr.network())).to_be_bytes();
    [0x6a, a, b, c, d, e]
}

/// Where the owner of a pod CIDR answers probes: an address that IPAM gives to no pod. In IPv6 it is the gateway's,
/// since on a host with a bridge the first one is an anycast address, which answers from another.
pub fn probe_address(cidr: IpNet) -> Option<IpAddr> {
    if cidr.prefix_len() == cidr.max_prefix_len() {
        return None;
    }
    Some(match cidr {
        IpNet::V4(v4) => v4.network().into(),
        IpNet::V6(_) => ip::gateway_of(cidr)?.addr(),
    })
}
