//! What is kept of another Node. All of it is untrusted.

use std::net::IpAddr;
use std::rc::Rc;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::announcement::{ANNOTATION, Announcement, Offer};
use super::degraded::{Blame, DEGRADED};
use crate::api::wire;
use crate::base::ip::{self, Family};
use crate::base::text::excerpt;
use crate::config::Encrypt;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Peer {
    pub name: Rc<str>,
    pub ready: bool,
    /// Whether it says that its own host breaks pod traffic.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_fault: bool,
    /// Unix time.
    pub created: i64,
    #[serde(rename = "podCIDRs")]
    pub pod_cidrs: Box<[IpNet]>,
    /// Its first sound InternalIP in each family.
    pub addresses: Box<[IpAddr]>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub announcement: Option<Announcement>,
    /// An InternalIP that is not sound, for messages.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bad_address: Option<Box<str>>,
    /// What is wrong with an announcement that is there and cannot be read, for messages.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bad_announcement: Option<Box<str>>,
}

/// Of two overlapping claims, the lower rank wins. The fields are compared in this order.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank<'a> {
    not_ready: bool,
    created: i64,
    name: &'a str,
}

impl Peer {
    pub fn from_node(node: &wire::Node) -> Peer {
        let mut addresses: Vec<IpAddr> = Vec::new();
        let mut bad_address = None;
        for text in node.internal_ips() {
            match ip::parse_address(&text) {
                Some(address) if ip::unfit_for_node(address).is_none() => {
                    if Family::of(address).address_in(&addresses).is_none() {
                        addresses.push(address);
                    }
                }
                _ => bad_address = Some(excerpt(&text).into()),
            }
        }
        let (mut announcement, bad_announcement) = match node.annotation(ANNOTATION).map(|it| Announcement::parse(&it))
        {
            None => (None, None),
            Some(Ok(announcement)) => (Some(announcement), None),
            Some(Err(unreadable)) => (None, Some(unreadable.to_string().into())),
        };
        if let Some(offer) = announcement.as_mut().and_then(|announcement| announcement.wireguard.as_mut()) {
            for address in node.external_ips().filter_map(|text| ip::parse_address(&text)) {
                if Family::of(address).address_in(&offer.external).is_none() {
                    offer.external.push(address);
                }
            }
        }
        Peer {
            name: node.name().into(),
            ready: node.is_ready(),
            has_fault: has_fault(node),
            created: node.created(),
            pod_cidrs: node.pod_cidrs().filter_map(|text| ip::parse_net(&text)).take(2).collect(),
            addresses: addresses.into(),
            announcement,
            bad_address,
            bad_announcement,
        }
    }

    pub fn answers_probes(&self) -> bool {
        self.announcement.as_ref().is_some_and(|announcement| announcement.probe == Some(true))
    }

    pub fn encrypt(&self) -> Encrypt {
        self.announcement.as_ref().map_or(Encrypt::Off, |announcement| announcement.encrypt)
    }

    pub fn offer(&self) -> Option<&Offer> {
        self.announcement.as_ref()?.wireguard.as_deref()
    }

    pub fn rank(&self) -> Rank<'_> {
        Rank { not_ready: !self.ready, created: self.created, name: &self.name }
    }
}

fn has_fault(node: &wire::Node) -> bool {
    let holding = |kind: &str| node.condition(kind).filter(|condition| condition.status() == "True");
    holding("NetworkUnavailable").is_some()
        || holding(DEGRADED).is_some_and(|it| Blame::of(&it.reason()) == Blame::Host)
}
