//! Hetzner Cloud. Follows `hcloud/instances.go` of hetznercloud/hcloud-cloud-controller-manager.
//!
//! The addresses come as Hostname, ExternalIP and, with `--cloud-network`, InternalIP. IPv6 is published when a setting
//! asks for it, or there is no IPv4.

use std::net::Ipv6Addr;

use ipnet::IpNet;
use serde::Deserialize;

use super::error::{BadValue, Error, require};
use super::id;
use super::instance::{self, Instance, REGION, ZONE, require_label_value};
use super::service::Client;
use super::settings::Settings;
use crate::base::ip::Family;
use crate::base::node_address::AddressType::*;
use crate::base::text;

const METADATA: &str = "/hetzner/v1/metadata";
/// The controller's fixed table. A location that it lacks is its own zone.
const ZONES: [&str; 6] = ["nbg1-dc3", "hel1-dc2", "fsn1-dc14", "ash-dc1", "hil-dc1", "sin-dc1"];

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Document {
    #[serde(deserialize_with = "id::as_text")]
    instance_id: String,
    hostname: String,
    availability_zone: String,
    public_ipv4: Option<String>,
    #[serde(default)]
    network_config: NetworkConfig,
}

#[derive(Default, Deserialize)]
struct NetworkConfig {
    config: Vec<Interface>,
}

#[derive(Deserialize)]
struct Interface {
    #[serde(default)]
    subnets: Vec<Subnet>,
}

#[derive(Deserialize)]
struct Subnet {
    address: Option<String>,
}

#[derive(Deserialize)]
struct PrivateNetwork {
    ip: String,
    #[serde(deserialize_with = "id::as_text")]
    network_id: String,
    network_name: String,
}

pub async fn instance(client: &Client, settings: &Settings) -> Result<Instance, Error> {
    let mut instance = describe(&client.get(METADATA).await?.yaml()?, settings)?;
    if let Some(wanted) = &settings.network {
        let networks: Option<Vec<PrivateNetwork>> =
            client.get(&format!("{METADATA}/private-networks")).await?.yaml()?;
        let is_wanted = |net: &PrivateNetwork| net.network_name == *wanted || net.network_id == *wanted;
        // A network is often attached just after boot. Until then the answer is incomplete.
        let network = networks.into_iter().flatten().find(is_wanted).ok_or_else(|| {
            let name = text::excerpt(wanted);
            Error::Setting(format!("this server is not in the network {name}; attach it, or correct --cloud-network"))
        })?;
        require(!network.ip.is_empty(), "the private network's ip", "present")?;
        instance.add_address(InternalIP, &network.ip);
    } else if instance.ips(ExternalIP).next().is_none() {
        let remedy = "this server has no public address; name its private network with --cloud-network";
        return Err(Error::Setting(remedy.into()));
    }
    Ok(instance)
}

pub fn describe(document: &Document, settings: &Settings) -> Result<Instance, BadValue> {
    let id = id::number(&document.instance_id, "instance-id")?;
    require_label_value(&document.availability_zone, "availability-zone")?;
    // The metadata's own "region" is the network zone, which is not the label.
    let location = document.availability_zone.split('-').next().unwrap_or_default();
    let zone = ZONES.into_iter().find(|zone| zone.split('-').next() == Some(location)).unwrap_or(location);

    let mut instance = Instance::new(format!("hcloud://{id}"), &document.hostname);
    instance.set_topology(REGION, location);
    instance.set_topology(ZONE, zone);
    instance.set_extra_label("instance.hetzner.cloud/provided-by", "cloud");
    instance.add_address(Hostname, &document.hostname);
    if settings.families != [Family::V6] {
        instance.add_address(ExternalIP, document.public_ipv4.as_deref().unwrap_or_default());
    }
    let has_ipv4 = instance.ips(ExternalIP).next().is_some() || settings.network.is_some();
    if settings.wants_ipv6(has_ipv4) {
        let subnets = document.network_config.config.iter().flat_map(|interface| &interface.subnets);
        if let Some(text) = subnets.filter_map(|subnet| subnet.address.as_deref()).find(|text| text.contains(':'))
            && let IpNet::V6(net) = instance::parse_net(text, "the IPv6 subnet")?
        {
            instance.add_address(ExternalIP, &Ipv6Addr::from_bits(net.network().to_bits() | 1).to_string());
        }
    }
    Ok(instance)
}

#[cfg(test)]
pub mod tests {
    use super::*;
    use crate::base::ip::Family::{V4, V6};
    use crate::base::yaml;

    pub const DOCUMENT: &str = r#"{"instance-id":42,"hostname":"worker-1","availability-zone":"fsn1-dc8",
        "public-ipv4":"203.0.113.7",
        "network-config":{"config":[{"subnets":[{"type":"dhcp"},{"address":"2001:db8:0:1::1/64"}]}]}}"#;

    fn described(document: &str, families: &[Family]) -> Instance {
        describe(&yaml::parse(document.as_bytes()).unwrap(), &Settings::for_families(families)).unwrap()
    }

    #[test]
    fn the_zone_comes_from_the_controllers_table() {
        for (given, region, zone) in [("fsn1-dc8", "fsn1", "fsn1-dc14"), ("new1-dc1", "new1", "new1")] {
            let labels = described(&DOCUMENT.replace("fsn1-dc8", given), &[]).labels;
            assert_eq!((labels[REGION.key].as_str(), labels[ZONE.key].as_str()), (region, zone));
        }
    }

    #[test]
    fn ipv6_is_published_on_request_or_when_there_is_nothing_else() {
        for (ipv4, families, expected) in [
            ("203.0.113.7", &[][..], "ExternalIP 203.0.113.7"),
            ("203.0.113.7", &[V6, V4], "ExternalIP 203.0.113.7, ExternalIP 2001:db8:0:1::1"),
            ("203.0.113.7", &[V6], "ExternalIP 2001:db8:0:1::1"),
            ("", &[], "ExternalIP 2001:db8:0:1::1"),
        ] {
            let listed = described(&DOCUMENT.replace("203.0.113.7", ipv4), families).listed();
            assert_eq!(listed, format!("Hostname worker-1, {expected}"));
        }
    }
}
