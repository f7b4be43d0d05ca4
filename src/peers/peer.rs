//! What is kept of another Node. All of it is untrusted.

use std::net::IpAddr;
use std::rc::Rc;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::announcement::{ANNOTATION, Announcement, Offer, StandInOffer};
use super::degraded::{DEGRADED, FaultLocation, NETWORK_UNAVAILABLE};
use crate::api::wire::{self, Object};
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
    /// Its first valid InternalIP in each family.
    pub addresses: Box<[IpAddr]>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub announcement: Option<Announcement>,
    /// An invalid InternalIP, for messages.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bad_address: Option<Box<str>>,
    /// What is wrong with an announcement that is there and cannot be read, for messages.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bad_announcement: Option<Box<str>>,
}

impl Peer {
    /// A Ready peer with no address and the earliest creation time.
    pub(super) fn new(name: Rc<str>, pod_cidrs: impl Iterator<Item = IpNet>, announcement: Option<&str>) -> Peer {
        let (announcement, bad_announcement) = match announcement.map(Announcement::parse) {
            None => (None, None),
            Some(Ok(announcement)) => (Some(announcement), None),
            Some(Err(unreadable)) => (None, Some(unreadable.to_string().into())),
        };
        Peer {
            name,
            ready: true,
            has_fault: false,
            created: 0,
            pod_cidrs: pod_cidrs.take(2).collect(),
            addresses: Box::default(),
            announcement,
            bad_address: None,
            bad_announcement,
        }
    }

    pub fn from_node(node: &wire::Node) -> Peer {
        let pod_cidrs = node.pod_cidrs().filter_map(|text| ip::parse_net(&text));
        let mut peer = Peer::new(node.name().into(), pod_cidrs, node.annotation(ANNOTATION).as_deref());
        (peer.ready, peer.has_fault, peer.created) = (node.is_ready(), has_fault(node), node.created());
        for text in node.internal_ips() {
            match ip::parse_address(&text) {
                Some(address) if ip::unfit_for_node(address).is_none() => peer.add_internal_ip(address),
                _ => peer.bad_address = Some(excerpt(&text).into()),
            }
        }
        for address in node.external_ips().filter_map(|text| ip::parse_address(&text)) {
            peer.add_external_ip(address);
        }
        peer
    }

    /// Only the first valid one of each family counts.
    pub(super) fn add_internal_ip(&mut self, address: IpAddr) {
        if ip::unfit_for_node(address).is_none() && Family::of(address).address_in(&self.addresses).is_none() {
            self.addresses = [&*self.addresses, &[address]].concat().into();
        }
    }

    pub(super) fn add_external_ip(&mut self, address: IpAddr) {
        if let Some(offer) = self.announcement.as_mut().and_then(|announcement| announcement.wireguard.as_mut())
            && Family::of(address).address_in(&offer.external).is_none()
        {
            offer.external.push(address);
        }
    }

    /// Whether the two agree in every field that a record holds.
    pub fn is_routed_as(&self, other: &Peer) -> bool {
        (&self.pod_cidrs, &self.addresses, &self.announcement)
            == (&other.pod_cidrs, &other.addresses, &other.announcement)
    }

    pub fn answers_probes(&self) -> bool {
        self.announcement.as_ref().is_some_and(|announcement| announcement.probe == Some(true))
    }

    pub fn stand_in(&self) -> Option<&StandInOffer> {
        self.announcement.as_ref()?.stand_in.as_deref()
    }

    pub fn encrypt(&self) -> Encrypt {
        self.announcement.as_ref().map_or(Encrypt::Off, |announcement| announcement.encrypt)
    }

    pub fn offer(&self) -> Option<&Offer> {
        self.announcement.as_ref()?.wireguard.as_deref()
    }

    /// Of two overlapping claims, the lower rank wins. A Node can change neither its age nor its name.
    pub fn rank(&self) -> (i64, &str) {
        (self.created, &self.name)
    }
}

fn has_fault(node: &wire::Node) -> bool {
    let holding = |kind: &str| node.condition(kind).filter(|condition| condition.status() == "True");
    holding(NETWORK_UNAVAILABLE).is_some()
        || holding(DEGRADED).is_some_and(|it| FaultLocation::of(&it.reason()) == FaultLocation::Host)
}
