//! What is kept of another Node. All of it is untrusted.

use std::net::IpAddr;
use std::rc::Rc;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use crate::api::wire;
use crate::base::ip::{self, Family};
use crate::base::store::version_of;
use crate::base::text::excerpt;
use crate::config::Routing;

pub const ANNOTATION: &str = "kube-node-agent/network";
const VERSION: u32 = 1;
const SIZE_LIMIT: usize = 1024;

/// What an agent tells its peers, so that both ends of a pair choose the same path.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Announcement {
    version: u32,
    pub routing: Routing,
    /// The networks that it reaches with no router between, one per family.
    pub prefixes: Vec<IpNet>,
    pub vni: u32,
    pub port: u16,
}

impl Announcement {
    pub fn new(routing: Routing, prefixes: Vec<IpNet>, vni: u32, port: u16) -> Announcement {
        Announcement { version: VERSION, routing, prefixes, vni, port }
    }

    pub fn to_text(&self) -> String {
        serde_json::to_string(self).unwrap_or_default()
    }

    pub fn parse(text: &str) -> Result<Announcement, String> {
        if text.len() > SIZE_LIMIT {
            return Err(format!("is larger than the limit of {SIZE_LIMIT} bytes"));
        }
        let sound =
            |it: &Announcement| it.version == VERSION && it.vni < 1 << 24 && it.port != 0 && it.prefixes.len() <= 2;
        serde_json::from_str(text).ok().filter(sound).ok_or_else(|| match version_of(text.as_bytes()) {
            Ok(version) if version > VERSION => {
                format!("has version {version}, newer than this release reads; upgrade this agent")
            }
            _ => format!("is garbled: {}", excerpt(text)),
        })
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Peer {
    pub name: Rc<str>,
    pub ready: bool,
    /// Unix time.
    pub created: i64,
    #[serde(rename = "podCIDRs")]
    pub pod_cidrs: Box<[IpNet]>,
    /// Its first sound InternalIP in each family.
    pub addresses: Box<[IpAddr]>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub announcement: Option<Announcement>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bad_address: Option<Box<str>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bad_announcement: Option<Box<str>>,
}

impl Peer {
    pub fn from_node(node: &wire::Node) -> Peer {
        let (mut addresses, mut bad_address) = (Vec::new(), None);
        for text in node.internal_ips() {
            match ip::parse_address(&text).filter(|address| ip::unfit_for_node(*address).is_none()) {
                Some(address) if Family::of(address).address_in(&addresses).is_none() => addresses.push(address),
                Some(_) => {}
                None => bad_address = Some(excerpt(&text).into()),
            }
        }
        let announced = node.annotation(ANNOTATION).map(|text| Announcement::parse(&text)).transpose();
        Peer {
            name: node.name().into(),
            ready: node.is_ready(),
            created: node.created(),
            pod_cidrs: node.pod_cidrs().filter_map(|text| ip::parse_net(&text)).take(2).collect(),
            addresses: addresses.into(),
            bad_address,
            bad_announcement: announced.as_ref().err().map(|why| why.as_str().into()),
            announcement: announced.ok().flatten(),
        }
    }

    /// Of two overlapping claims, the lower rank wins.
    pub fn rank(&self) -> (bool, i64, &str) {
        (!self.ready, self.created, &self.name)
    }
}
