//! The outcome of choosing: the Node's address list, and what is wrong with it.

use std::net::IpAddr;

use serde::Serialize;

use super::pick::{Pick, Rule};
use crate::base::ip::Family;
use crate::base::node_address::NodeAddress;
use crate::base::text::join;

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Candidate {
    pub address: IpAddr,
    pub interface: String,
    pub chosen: bool,
    pub reason: String,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Selection {
    /// The host's main address in each family, in order.
    pub picks: Vec<Pick>,
    /// Without the Hostname that stands in when the provider gives none.
    pub addresses: Vec<NodeAddress>,
    pub candidates: Vec<Candidate>,
    pub from_provider: bool,
    /// Families that were asked for and have no address.
    pub missing: Vec<Family>,
    /// Why there is nothing fit to publish.
    pub failure: Option<String>,
    pub warning: Option<String>,
}

impl Selection {
    pub(super) fn failed(why: impl Into<String>) -> Selection {
        Selection { failure: Some(why.into()), ..Selection::default() }
    }

    pub fn ips(&self) -> Vec<IpAddr> {
        self.picks.iter().map(|pick| pick.address).collect()
    }

    /// The main addresses, if none is missing and none is a guess that routing evidence would overturn.
    pub fn definite_ips(&self) -> Option<Vec<IpAddr>> {
        let has_guess = self.picks.iter().any(|pick| pick.rule == Rule::Provisional);
        if has_guess || self.picks.is_empty() || self.shortfall().is_some() {
            return None;
        }
        Some(self.ips())
    }

    pub(super) fn pick_of(&self, family: Family) -> Option<&Pick> {
        self.picks.iter().find(|pick| pick.family() == family)
    }

    pub(super) fn publishes(&self, address: IpAddr) -> bool {
        self.addresses.iter().any(|entry| entry.ip() == Some(address))
    }

    /// What is wrong, if the selection is not all that was asked for.
    pub fn shortfall(&self) -> Option<String> {
        if self.failure.is_some() {
            return self.failure.clone();
        }
        if self.missing.is_empty() {
            return None;
        }
        let missing = join(&self.missing, " or ");
        if self.from_provider {
            return Some(format!(
                "the cloud provider gives no {missing} InternalIP; attach the machine to a private network (on \
                 Hetzner, also set --cloud-network), or narrow --ip-family"
            ));
        }
        Some(format!("no usable {missing} address; add one, or narrow --ip-family"))
    }
}
