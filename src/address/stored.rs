//! The addresses chosen before, as the state directory keeps them. Pure.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use super::pick::{Pick, Rule};
use crate::base::ip::Family;
use crate::base::store::Stored;
use crate::netlink::Links;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StoredAddress {
    pub address: IpAddr,
    pub interface: String,
    /// The interface may be absent for a while, and be made anew.
    #[serde(default, rename = "virtual", skip_serializing_if = "std::ops::Not::not")]
    pub is_virtual: bool,
}

/// At most one address of each family.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct StoredChoice {
    pub chosen: Vec<StoredAddress>,
}

impl Stored for StoredChoice {
    const FILE: &'static str = "address.json";
    const VERSION: u32 = 1;
    const IS_CACHE: bool = false;
}

impl StoredChoice {
    pub fn of(&self, family: Family) -> Option<&StoredAddress> {
        self.chosen.iter().find(|stored| Family::of(stored.address) == family)
    }

    pub fn has_address(&self, address: IpAddr) -> bool {
        self.chosen.iter().any(|stored| stored.address == address)
    }

    pub fn has_interface(&self, name: &str) -> bool {
        self.chosen.iter().any(|stored| stored.interface == name)
    }

    /// Stores the picks that are not guesses.
    pub fn remember(&mut self, picks: &[Pick], links: &Links, knows_server: bool) {
        for pick in picks {
            let has_evidence = match pick.rule {
                Rule::Provisional => false,
                // Until the API server's address is known, a default route is no proof of the right interface.
                Rule::DefaultRoute => knows_server,
                Rule::Pinned(_) | Rule::Provider | Rule::Remembered | Rule::TowardServer => true,
            };
            if has_evidence {
                self.chosen.retain(|old| Family::of(old.address) != pick.family());
                let is_virtual = links.values().any(|link| link.name == pick.interface && link.is_virtual());
                self.chosen.push(StoredAddress {
                    address: pick.address,
                    interface: pick.interface.clone(),
                    is_virtual,
                });
            }
        }
        self.chosen.sort_by_key(|stored| stored.address);
    }
}
