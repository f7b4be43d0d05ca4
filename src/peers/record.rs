//! A record: the ConfigMap in which an agent publishes what peers need of its Node. It says nothing of health.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::rc::Rc;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::peer::Peer;
use crate::api::wire;

const VERSION: u32 = 1;
const NODE_KEY: &str = "node";
/// The Node's network annotation, as it stands.
const NETWORK_KEY: &str = "network";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Record {
    version: u32,
    #[serde(rename = "podCIDRs")]
    pod_cidrs: Vec<IpNet>,
    #[serde(rename = "internalIPs")]
    internal_ips: Vec<IpAddr>,
    #[serde(rename = "externalIPs", default, skip_serializing_if = "Vec::is_empty")]
    external_ips: Vec<IpAddr>,
}

impl Record {
    pub fn new(pod_cidrs: Vec<IpNet>, internal_ips: Vec<IpAddr>, external_ips: Vec<IpAddr>) -> Record {
        Record { version: VERSION, pod_cidrs, internal_ips, external_ips }
    }

    /// The ConfigMap's data.
    pub fn data(&self, announcement: &str) -> BTreeMap<String, String> {
        let node = serde_json::to_string(self).unwrap_or_default();
        [(NODE_KEY.to_owned(), node), (NETWORK_KEY.to_owned(), announcement.to_owned())].into()
    }
}

/// What one ConfigMap of the records' namespace says.
pub struct ParsedRecord {
    pub name: Rc<str>,
    /// Absent if it is not a record, or cannot be read. `created` is the ConfigMap's, so it shows when one was
    /// recreated.
    pub peer: Option<Rc<Peer>>,
}

impl ParsedRecord {
    pub fn from_config_map(map: &wire::ConfigMap) -> ParsedRecord {
        let name: Rc<str> = wire::Object::name(map).into();
        let peer =
            map.data(NODE_KEY).zip(map.data(NETWORK_KEY)).and_then(|(node, network)| read(&name, &node, &network));
        ParsedRecord { name, peer: peer.map(|peer| Rc::new(Peer { created: map.created(), ..peer })) }
    }
}

fn read(name: &Rc<str>, node: &str, announcement: &str) -> Option<Peer> {
    let record = serde_json::from_str::<Record>(node).ok().filter(|record| record.version == VERSION)?;
    let mut peer = Peer::new(name.clone(), record.pod_cidrs.iter().map(IpNet::trunc), Some(announcement));
    record.internal_ips.into_iter().for_each(|address| peer.add_internal_ip(address.to_canonical()));
    record.external_ips.into_iter().for_each(|address| peer.add_external_ip(address.to_canonical()));
    if peer.announcement.is_some() { Some(peer) } else { None }
}
