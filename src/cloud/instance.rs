//! A provider's answer, and the checks that every answer must pass.

use std::collections::BTreeMap;
use std::net::IpAddr;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::error::{BadValue, require};
use crate::base::ip::{self, Family};
use crate::base::node_address::{AddressType, NodeAddress};
use crate::base::{names, text};

/// A label from `k8s.io/api`'s `well_known_labels.go`, with the older name that most controllers also set.
#[derive(Clone, Copy)]
pub(super) struct Topology {
    pub key: &'static str,
    beta_key: &'static str,
}

pub(super) const REGION: Topology =
    Topology { key: "topology.kubernetes.io/region", beta_key: "failure-domain.beta.kubernetes.io/region" };
pub(super) const ZONE: Topology =
    Topology { key: "topology.kubernetes.io/zone", beta_key: "failure-domain.beta.kubernetes.io/zone" };
pub(super) const INSTANCE_TYPE: Topology =
    Topology { key: "node.kubernetes.io/instance-type", beta_key: "beta.kubernetes.io/instance-type" };

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Instance {
    pub provider_id: Option<String>,
    pub node_name: Option<String>,
    /// Region, zone and instance type. These overwrite what a Node has.
    pub labels: BTreeMap<String, String>,
    /// These never overwrite.
    pub extra_labels: BTreeMap<String, String>,
    /// Ordered, canonical and free of duplicates.
    pub addresses: Vec<NodeAddress>,
    pub pod_cidrs: Vec<IpNet>,
}

/// Metadata often spells "none" as an empty string, so these methods add nothing for one.
impl Instance {
    pub(super) fn new(provider_id: String, name: &str) -> Instance {
        Instance { provider_id: Some(provider_id), node_name: node_name(name), ..Instance::default() }
    }

    pub(super) fn set_topology(&mut self, label: Topology, value: &str) {
        if !value.is_empty() {
            self.labels.extend([label.key, label.beta_key].map(|key| (key.to_owned(), value.to_owned())));
        }
    }

    pub(super) fn set_extra_label(&mut self, key: &str, value: &str) {
        if !value.is_empty() {
            self.extra_labels.insert(key.to_owned(), value.to_owned());
        }
    }

    pub(super) fn add_address(&mut self, kind: AddressType, address: &str) {
        if !address.is_empty() {
            self.addresses.push(NodeAddress::new(kind, address));
        }
    }

    /// For a name that the machine's owner chose freely. One that is no host name is left out.
    pub(super) fn add_name_as_hostname(&mut self, name: &str) {
        if is_host_name(name) {
            self.add_address(AddressType::Hostname, name);
        }
    }

    pub(super) fn has_internal_ip(&self, address: IpAddr) -> bool {
        self.ips(AddressType::InternalIP).any(|known| known == address)
    }

    pub(super) fn ips(&self, kind: AddressType) -> impl Iterator<Item = IpAddr> {
        self.addresses.iter().filter(move |entry| entry.kind == kind).filter_map(NodeAddress::ip)
    }

    /// Refuses values that the API server would reject, and wrong ones that it would accept.
    pub(super) fn checked(mut self) -> Result<Instance, BadValue> {
        if let Some(id) = &self.provider_id {
            let is_word = (1..=1024).contains(&id.len()) && !id.contains(|c: char| c.is_whitespace() || c.is_control());
            require(is_word, "the providerID", "one word of at most 1024 bytes")?;
        }
        for (key, value) in self.labels.iter().rev().chain(&self.extra_labels) {
            require(names::is_label_key(key), &text::excerpt(key), "a valid label key")?;
            require(names::is_label_value(value), &format!("the value for {key}"), "a valid label value")?;
        }
        for entry in std::mem::take(&mut self.addresses) {
            let entry = canonical(entry)?;
            if !self.addresses.contains(&entry) {
                self.addresses.push(entry);
            }
        }
        for family in Family::BOTH {
            let count = self.pod_cidrs.iter().filter(|net| Family::of_net(**net) == family).count();
            require(count <= 1, "podCIDRs", "at most one range per family")?;
        }
        Ok(self)
    }
}

fn canonical(entry: NodeAddress) -> Result<NodeAddress, BadValue> {
    let field = format!("the {:?} address", entry.kind);
    if matches!(entry.kind, AddressType::InternalIP | AddressType::ExternalIP) {
        let usable = entry.ip().filter(|address| ip::unfit_for_node(*address).is_none());
        let address = usable.ok_or_else(|| BadValue::new(field, "an IP address that a Node can have"))?;
        return Ok(NodeAddress::new(entry.kind, address));
    }
    require(is_host_name(&entry.address), &field, "a host name")?;
    Ok(entry)
}

/// Server names may hold capitals and underscores, and controllers publish them as they are.
fn is_host_name(name: &str) -> bool {
    names::is_dns_subdomain(&name.to_ascii_lowercase().replace('_', "-"))
}

/// A name that no Node can have is not suggested.
pub(super) fn node_name(name: &str) -> Option<String> {
    Some(name.to_ascii_lowercase()).filter(|name| names::is_dns_subdomain(name))
}

/// For the parts of a providerID, where an empty or odd value would make a wrong one for ever.
pub(super) fn require_label_value(value: &str, field: &str) -> Result<(), BadValue> {
    require(!value.is_empty() && names::is_label_value(value), field, "a valid label value")
}

pub(super) fn parse_net(text: &str, field: &str) -> Result<IpNet, BadValue> {
    ip::parse_net(text).ok_or_else(|| BadValue::new(field, "a CIDR"))
}

/// One range for each family that has any, in the operator's order. IPv4 alone is the default.
pub(super) fn pod_cidrs(offered: &[IpNet], families: &[Family]) -> Vec<IpNet> {
    let families = if families.is_empty() { &[Family::V4] } else { families };
    families.iter().filter_map(|family| family.net_in(offered)).collect()
}

#[cfg(test)]
impl Instance {
    /// The addresses as they would be published.
    pub(super) fn listed(self) -> String {
        text::join(self.checked().unwrap().addresses, ", ")
    }
}

#[cfg(test)]
mod tests {
    use super::AddressType::*;
    use super::*;

    #[test]
    fn addresses_become_canonical_and_unique() {
        let mut instance = Instance::default();
        for (kind, address) in [
            (ExternalIP, "2001:0DB8:0000::0002"),
            (ExternalIP, ""),
            (ExternalIP, "2001:db8::2"),
            (InternalIP, "2001:db8::2"),
            (Hostname, "Worker_1"),
        ] {
            instance.add_address(kind, address);
        }
        assert_eq!(instance.listed(), "ExternalIP 2001:db8::2, InternalIP 2001:db8::2, Hostname Worker_1");
    }

    #[test]
    fn one_bad_value_fails_the_answer() {
        let spoilers: [fn(&mut Instance); 7] = [
            |instance| instance.provider_id = Some("a b".into()),
            |instance| instance.set_topology(ZONE, "no label!"),
            |instance| instance.set_extra_label("a/b/c", "d"),
            |instance| instance.add_address(InternalIP, "127.0.0.1"),
            |instance| instance.add_address(ExternalIP, "example.com"),
            |instance| instance.add_address(Hostname, "a\nb"),
            |instance| instance.pod_cidrs = vec!["10.0.0.0/24".parse().unwrap(), "10.0.1.0/24".parse().unwrap()],
        ];
        for spoil in spoilers {
            let mut instance = Instance::new("test://1".into(), "a").checked().unwrap();
            spoil(&mut instance);
            assert!(instance.clone().checked().is_err(), "{instance:?}");
        }
    }
}
