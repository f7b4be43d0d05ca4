//! OpenStack, from the metadata service or a mounted config drive. Follows `pkg/openstack` of
//! kubernetes/cloud-provider-openstack.
//!
//! The addresses come as InternalIP, ExternalIP and Hostname. The region is not in metadata, so it is a setting.

use std::io::ErrorKind;
use std::net::IpAddr;
use std::path::Path;
use std::time::Duration;

use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::ec2_tree::item;
use super::error::{BadValue, Error, require};
use super::instance::{INSTANCE_TYPE, Instance, REGION, ZONE};
use super::local::{self, LocalAddress};
use super::reply::parse_fault;
use super::service::{Client, Service};
use super::settings::Settings;
use super::{file, id};
use crate::base::ip::{self, Family};
use crate::base::node_address::AddressType::*;
use crate::base::{names, text};

/// Requests pass through Neutron to Nova, which is slow when its cache is cold.
pub const SERVICE: Service =
    Service { gap: Duration::from_millis(100), deadline: Duration::from_secs(10), ..Service::PLAIN };

const META_DATA: &str = "openstack/latest/meta_data.json";
const NETWORK_DATA: &str = "openstack/latest/network_data.json";

#[derive(Deserialize)]
pub struct Metadata {
    server: Server,
    ec2: Ec2Tree,
    network: NetworkData,
}

#[derive(Deserialize)]
struct Server {
    uuid: String,
    name: String,
    availability_zone: Option<String>,
    meta: Option<Properties>,
}

#[derive(Deserialize)]
struct Properties {
    hostname: Option<String>,
}

/// The EC2-compatible tree, which a cloud may leave out.
#[derive(Default, Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Ec2Tree {
    instance_type: Option<String>,
    local_ipv4: Option<String>,
    public_ipv4: Option<String>,
}

#[derive(Deserialize)]
struct NetworkData {
    links: Vec<Link>,
    networks: Vec<Network>,
}

#[derive(Deserialize)]
struct Link {
    #[serde(deserialize_with = "id::as_text")]
    id: String,
    ethernet_mac_address: Option<String>,
}

#[derive(Deserialize)]
struct Network {
    #[serde(deserialize_with = "id::as_text")]
    link: String,
    #[serde(rename = "type")]
    kind: String,
    ip_address: Option<String>,
}

pub async fn instance(
    client: &Client,
    settings: &Settings,
    local: &[LocalAddress],
    previous: &Instance,
) -> Result<Instance, Error> {
    let metadata = match &settings.config_drive {
        Some(drive) => read_drive(drive).await?,
        None => Metadata {
            server: client.get(&format!("/{META_DATA}")).await?.json()?,
            ec2: Ec2Tree {
                instance_type: Some(client.optional_text(&item("instance-type")).await?),
                local_ipv4: Some(client.optional_text(&item("local-ipv4")).await?),
                public_ipv4: Some(client.optional_text(&item("public-ipv4")).await?),
            },
            network: client.get(&format!("/{NETWORK_DATA}")).await?.json()?,
        },
    };
    Ok(describe(&metadata, settings, local, previous)?)
}

async fn read_drive(drive: &Path) -> Result<Metadata, Error> {
    Ok(Metadata {
        server: read_json(&drive.join(META_DATA), None).await?,
        ec2: read_json(&drive.join("ec2/latest/meta-data.json"), Some(Ec2Tree::default())).await?,
        network: read_json(&drive.join(NETWORK_DATA), None).await?,
    })
}

async fn read_json<T: DeserializeOwned>(path: &Path, if_absent: Option<T>) -> Result<T, Error> {
    let parsed = match file::read(path).await {
        Ok(bytes) => {
            serde_json::from_slice(&bytes).map_err(|error| format!("it {}", parse_fault("JSON", &error.to_string())))
        }
        Err(error) if error.kind() == ErrorKind::NotFound => if_absent.ok_or_else(|| error.to_string()),
        Err(error) => Err(error.to_string()),
    };
    parsed.map_err(|fault| Error::File { path: path.to_owned(), fault, flag: "--config-drive" })
}

pub fn describe(
    metadata: &Metadata,
    settings: &Settings,
    local: &[LocalAddress],
    previous: &Instance,
) -> Result<Instance, BadValue> {
    let Metadata { server, ec2, .. } = metadata;
    let is_uuid = server.uuid.split('-').map(str::len).eq([8, 4, 4, 4, 12])
        && server.uuid.bytes().all(|byte| byte.is_ascii_hexdigit() || byte == b'-');
    require(is_uuid, "uuid", "a UUID")?;

    let mut instance = Instance::new(format!("openstack:///{}", server.uuid), &server.name);
    instance.set_topology(REGION, settings.region.as_deref().unwrap_or_default());
    instance.set_topology(ZONE, &zone_label(server.availability_zone.as_deref().unwrap_or_default()));
    // Any text may name a flavor. The controller then uses the flavor's ID, which metadata lacks.
    let flavor = ec2.instance_type.as_ref().filter(|name| !name.is_empty() && names::is_label_value(name));
    let is_same_server = previous.provider_id == instance.provider_id;
    let known = if is_same_server { previous.labels.get(INSTANCE_TYPE.key) } else { None };
    instance.set_topology(INSTANCE_TYPE, flavor.or(known).map_or("", String::as_str));

    let ports = ports(metadata, local, previous)?;
    for address in ports.iter().take(settings.limit_per_kind()).flatten() {
        instance.add_address(InternalIP, &address.to_string());
    }
    instance.add_address(Hostname, server.meta.as_ref().and_then(|meta| meta.hostname.as_deref()).unwrap_or_default());
    instance.add_address(ExternalIP, ec2.public_ipv4.as_deref().unwrap_or_default());
    Ok(instance)
}

/// The fixed addresses of each port that has any. The port with the server's first fixed address leads.
fn ports(metadata: &Metadata, local: &[LocalAddress], previous: &Instance) -> Result<Vec<Vec<IpAddr>>, BadValue> {
    // A server with no IPv4 is told the address that it asked from, which is link-local.
    let is_link_local = |address: &IpAddr| matches!(address, IpAddr::V6(v6) if v6.is_unicast_link_local());
    let first_fixed = given_address(&metadata.ec2.local_ipv4, "local-ipv4")?.filter(|address| !is_link_local(address));
    let mut ports = Vec::new();
    for link in &metadata.network.links {
        let mut port = Vec::new();
        for network in metadata.network.networks.iter().filter(|network| network.link == link.id) {
            // For DHCP and SLAAC, metadata names only the port.
            let family = if network.kind.starts_with("ipv6") { Family::V6 } else { Family::V4 };
            let held =
                local::on_port(local, link.ethernet_mac_address.as_deref().unwrap_or_default(), family, previous);
            let leased = first_fixed.filter(|address| held.contains(address)).or(held.first().copied());
            port.extend(given_address(&network.ip_address, "ip_address")?.or(leased));
        }
        ports.push(port);
    }
    if let Some(address) = first_fixed {
        // If no interface holds it yet, it belongs to the first port that still lacks an IPv4 address.
        let holder = ports.iter().position(|port| port.contains(&address));
        let place = holder.or_else(|| ports.iter().position(|port| !port.iter().any(IpAddr::is_ipv4)));
        let mut primary = place.map(|index| ports.remove(index)).unwrap_or_default();
        if holder.is_none() {
            primary.insert(0, address);
        }
        ports.insert(0, primary);
    }
    ports.retain(|port| !port.is_empty());
    Ok(ports)
}

/// The text may carry a prefix length or a zone.
fn given_address(text: &Option<String>, field: &str) -> Result<Option<IpAddr>, BadValue> {
    let text = text.as_deref().and_then(|text| text.split(['/', '%']).next()).filter(|text| !text.is_empty());
    text.map(|text| ip::parse_address(text).ok_or_else(|| BadValue::new(field, "an IP address"))).transpose()
}

/// Upstream's `SanitizeLabel`.
fn zone_label(zone: &str) -> String {
    let runs = zone.split(|c: char| !c.is_ascii_alphanumeric() && !"-_.".contains(c)).filter(|run| !run.is_empty());
    let start: String = text::join(runs, "-").trim_matches(['-', '_', '.']).chars().take(63).collect();
    start.trim_end_matches(['-', '_', '.']).to_owned()
}

#[cfg(test)]
pub mod tests {
    use super::*;

    pub const METADATA: &str = r#"{
        "server":{"uuid":"00000000-0000-4000-8000-000000000001","name":"My server","availability_zone":null},
        "ec2":{"instance-type":"2 cores","local-ipv4":"192.0.2.10","public-ipv4":""},
        "network":{
          "links":[{"id":"b","ethernet_mac_address":"02:00:00:00:00:0b"},
                   {"id":"a","ethernet_mac_address":"02:00:00:00:00:0A"}],
          "networks":[{"link":"b","type":"ipv4","ip_address":"198.51.100.10/24"},
                      {"link":"a","type":"ipv4_dhcp"},{"link":"a","type":"ipv6_slaac"}]}}"#;

    #[test]
    fn dhcp_ports_are_filled_in_from_the_host() {
        let metadata = serde_json::from_str(METADATA).unwrap();
        for (on_port, secondary_addresses, expected) in [
            (&[][..], false, "InternalIP 192.0.2.10"),
            (&["192.0.2.5", "192.0.2.10", "2001:db8::a"], false, "InternalIP 192.0.2.10, InternalIP 2001:db8::a"),
            (&["192.0.2.10"], true, "InternalIP 192.0.2.10, InternalIP 198.51.100.10"),
        ] {
            let local: Vec<_> = on_port.iter().map(|address| LocalAddress::on(10, address)).collect();
            let settings = Settings { secondary_addresses, ..Settings::for_families(&[]) };
            assert_eq!(describe(&metadata, &settings, &local, &Instance::default()).unwrap().listed(), expected);
        }
    }

    #[test]
    fn a_link_local_caller_is_no_fixed_address() {
        let (local, settings) = ([LocalAddress::on(10, "2001:db8::a")], Settings::for_families(&[]));
        for caller in ["fe80::1", "fe80::1%tap0", "2001:db8::a"] {
            let mut metadata: Metadata = serde_json::from_str(&METADATA.replace("192.0.2.10", caller)).unwrap();
            metadata.network.networks.retain(|network| network.kind == "ipv6_slaac");
            let instance = describe(&metadata, &settings, &local, &Instance::default()).unwrap();
            assert_eq!(instance.listed(), "InternalIP 2001:db8::a", "{caller}");
        }
    }

    #[test]
    fn free_text_names_give_no_node_name_and_no_label() {
        let (metadata, settings) = (serde_json::from_str(METADATA).unwrap(), Settings::for_families(&[]));
        let instance = describe(&metadata, &settings, &[], &Instance::default()).unwrap();
        assert_eq!((instance.node_name, instance.labels.len()), (None, 0));
    }

    #[test]
    fn zones_become_label_values() {
        for (zone, label) in [("nova", "nova"), (" Zone A / rack:1_", "Zone-A-rack-1"), ("a- b", "a--b"), ("é", "")] {
            assert_eq!(zone_label(zone), label);
        }
        assert_eq!(zone_label(&"a".repeat(70)), "a".repeat(63));
    }
}
