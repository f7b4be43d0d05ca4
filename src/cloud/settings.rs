//! What the operator said about the cloud.

use std::path::PathBuf;

use super::provider::Provider;
use crate::base::ip::Family;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Settings {
    pub provider: Provider,
    pub metadata_url: Option<http::Uri>,
    pub metadata_file: Option<PathBuf>,
    pub config_drive: Option<PathBuf>,
    pub region: Option<String>,
    pub network: Option<String>,
    /// In order; empty when the operator stated none.
    pub families: Vec<Family>,
    pub secondary_addresses: bool,
}

impl Settings {
    /// How many to publish where a machine may have several addresses or interfaces of one kind.
    pub(super) fn limit_per_kind(&self) -> usize {
        if self.secondary_addresses { usize::MAX } else { 1 }
    }

    /// IPv6 is published on request or, with no family named, when the machine has nothing else.
    pub(super) fn wants_ipv6(&self, has_ipv4: bool) -> bool {
        self.families.contains(&Family::V6) || (self.families.is_empty() && !has_ipv4)
    }
}

#[cfg(test)]
impl Settings {
    pub(super) fn for_families(families: &[Family]) -> Settings {
        Settings { families: families.to_vec(), ..Settings::default() }
    }
}
