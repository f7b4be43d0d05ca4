//! Scaleway Instances. Follows `scaleway/instances.go` of scaleway/scaleway-cloud-controller-manager.
//!
//! The addresses come as Hostname, ExternalIP, ExternalDNS and InternalIP. With no private network, the InternalIP is
//! the older `private_ip`, with an InternalDNS. Short zone names other than `par1` and `ams1` are not documented.

use std::net::IpAddr;

use serde::Deserialize;

use super::error::{BadValue, Error, require};
use super::id;
use super::instance::{INSTANCE_TYPE, Instance, REGION, ZONE, node_name, require_label_value};
use super::local::{self, LocalAddress};
use super::service::{Client, Service};
use super::settings::Settings;
use crate::base::ip::Family;
use crate::base::node_address::AddressType::*;
use crate::base::text;

pub const SERVICE: Service = Service { host: "169.254.42.42", ..Service::PLAIN };

/// Metadata may call a zone by its city and number, as in `par1` for `fr-par-1`.
const REGIONS_BY_CITY: [(&str, &str); 3] = [("par", "fr-par"), ("ams", "nl-ams"), ("waw", "pl-waw")];

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Server {
    #[serde(deserialize_with = "id::as_text")]
    id: String,
    name: String,
    hostname: String,
    commercial_type: String,
    zone: String,
    location: Location,
    public_ips_v4: Vec<PublicIp>,
    public_ips_v6: Vec<PublicIp>,
    /// Of either family. Older replies have only this and `ipv6`.
    public_ip: PublicIp,
    ipv6: PublicIp,
    /// From before private networks.
    private_ip: String,
    private_nics: Vec<PrivateNic>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Location {
    zone_id: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct PublicIp {
    address: String,
    provisioning_mode: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct PrivateNic {
    #[serde(deserialize_with = "id::as_text")]
    private_network_id: String,
    mac_address: String,
}

pub async fn instance(
    client: &Client,
    settings: &Settings,
    local: &[LocalAddress],
    previous: &Instance,
) -> Result<Instance, Error> {
    describe(&client.get("/conf?format=json").await?.json()?, settings, local, previous)
}

pub fn describe(
    server: &Server,
    settings: &Settings,
    local: &[LocalAddress],
    previous: &Instance,
) -> Result<Instance, Error> {
    let Server { id, .. } = server;
    require_label_value(id, "id")?;
    let (region, zone) = region_and_zone(if server.zone.is_empty() { &server.location.zone_id } else { &server.zone })?;

    let mut instance = Instance::new(format!("scaleway://instance/{zone}/{id}"), &server.name);
    instance.node_name = instance.node_name.or_else(|| node_name(&server.hostname));
    instance.set_topology(REGION, &region);
    instance.set_topology(ZONE, &zone);
    instance.set_topology(INSTANCE_TYPE, &server.commercial_type);
    instance.add_name_as_hostname(&server.hostname);
    if let Some(address) = public_address(server, Family::V4) {
        instance.add_address(ExternalIP, address);
        instance.add_address(ExternalDNS, &format!("{id}.pub.instances.scw.cloud"));
    }
    let private = private_addresses(server, settings, local, previous)?;
    for address in &private {
        instance.add_address(InternalIP, &address.to_string());
    }
    if private.is_empty() && !server.private_ip.is_empty() {
        instance.add_address(InternalIP, &server.private_ip);
        instance.add_address(InternalDNS, &format!("{id}.priv.instances.scw.cloud"));
    }
    // The controller lists no IPv6 address, which would leave such a Node with none at all.
    if instance.ips(ExternalIP).chain(instance.ips(InternalIP)).next().is_none() {
        instance.add_address(ExternalIP, public_address(server, Family::V6).unwrap_or_default());
    }
    Ok(instance)
}

fn region_and_zone(given: &str) -> Result<(String, String), BadValue> {
    require_label_value(given, "the zone")?;
    let by_city = REGIONS_BY_CITY.into_iter().find_map(|(city, region)| Some((region, given.strip_prefix(city)?)));
    let (region, number) = given.rsplit_once('-').or(by_city).unwrap_or_default();
    require(region.contains('-') && number.parse::<u8>().is_ok(), "the zone", "a zone such as fr-par-1")?;
    Ok((region.to_owned(), format!("{region}-{number}")))
}

/// The first that is provisioned automatically. One that was attached by hand may be moving to another server.
fn public_address(server: &Server, family: Family) -> Option<&str> {
    let listed = if family == Family::V4 { &server.public_ips_v4 } else { &server.public_ips_v6 };
    let older = [&server.public_ip, &server.ipv6].into_iter().filter(|_| listed.is_empty());
    let automatic = listed.iter().chain(older).filter(|ip| ip.provisioning_mode != "manual");
    let is_of_family = |address: &&str| !address.is_empty() && address.contains(':') == (family == Family::V6);
    automatic.map(|ip| ip.address.as_str()).find(is_of_family)
}

/// The controller asks the IPAM API for these. Metadata names only the ports, so the host's leases stand in.
fn private_addresses(
    server: &Server,
    settings: &Settings,
    local: &[LocalAddress],
    previous: &Instance,
) -> Result<Vec<IpAddr>, Error> {
    let lease = |nic: &PrivateNic| local::on_port(local, &nic.mac_address, Family::V4, previous).first().copied();
    let Some(wanted) = &settings.network else {
        // A later network does not stand in for the first, or the InternalIP would depend on which lease came sooner.
        return Ok(server.private_nics.iter().take(settings.limit_per_kind()).filter_map(lease).collect());
    };
    let name = text::excerpt(wanted);
    let nic = server.private_nics.iter().find(|nic| nic.private_network_id.eq_ignore_ascii_case(wanted));
    let nic = nic.ok_or_else(|| {
        Error::Setting(format!("this server is not in the network {name}; attach it, or give --cloud-network its ID"))
    })?;
    let address = lease(nic).ok_or_else(|| {
        Error::Setting(format!("this host has no IPv4 address in the network {name}; run DHCP on its interface"))
    })?;
    Ok(vec![address])
}

#[cfg(test)]
pub mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::cloud::reply::Reply;

    pub const SERVER: &str = r#"{"id":"s1","name":"worker-1","hostname":"worker-1","commercial_type":"DEV1-M",
        "location":{"zone_id":"par1"},"public_ip":null,"ipv6":null,"private_ip":null,
        "private_nics":[{"private_network_id":"a","mac_address":"02:00:00:00:00:0a"},
                        {"private_network_id":"b","mac_address":"02:00:00:00:00:0b"}]}"#;

    fn listed(more: Value, settings: &Settings, local: &[LocalAddress]) -> String {
        let mut server: Value = SERVER.parse().unwrap();
        server.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        let outcome = describe(&Reply::of(&server.to_string()).json().unwrap(), settings, local, &Instance::default());
        outcome.map_or_else(|error| error.to_string(), |instance| instance.listed().replace("Hostname worker-1, ", ""))
    }

    #[test]
    fn short_zone_names_are_spelt_out() {
        for (given, expected) in [
            ("fr-par-2", Some(("fr-par", "fr-par-2"))),
            ("it-mil-1", Some(("it-mil", "it-mil-1"))),
            ("par1", Some(("fr-par", "fr-par-1"))),
            ("ams1", Some(("nl-ams", "nl-ams-1"))),
            ("new1", None),
            ("paris", None),
            ("fr-par", None),
            ("a/b-c-1", None),
            ("", None),
        ] {
            let found = region_and_zone(given).ok();
            assert_eq!(found.as_ref().map(|(region, zone)| (region.as_str(), zone.as_str())), expected, "{given}");
        }
    }

    #[test]
    fn public_addresses_are_read_from_older_and_newer_replies() {
        let ip = |address, mode: Option<&str>| json!({"address": address, "provisioning_mode": mode});
        let (manual, ipv6) = (ip("203.0.113.5", Some("manual")), ip("2001:db8::a", Some("slaac")));
        let public = "ExternalIP 203.0.113.7, ExternalDNS s1.pub.instances.scw.cloud";
        for (more, expected) in [
            (json!({"public_ip": manual, "public_ips_v4": [manual, ip("203.0.113.7", Some("dhcp"))]}), public),
            (json!({"public_ip": ip("203.0.113.7", None), "ipv6": ipv6}), public),
            (json!({"public_ip": ipv6, "public_ips_v4": [], "public_ips_v6": [ipv6]}), "ExternalIP 2001:db8::a"),
            (
                json!({"public_ips_v4": [manual], "private_ip": "10.0.0.2"}),
                "InternalIP 10.0.0.2, InternalDNS s1.priv.instances.scw.cloud",
            ),
        ] {
            assert_eq!(listed(more, &Settings::for_families(&[]), &[]), expected);
        }
    }

    #[test]
    fn private_networks_are_filled_in_from_the_host() {
        let local = [(10, "fd00::a"), (10, "192.0.2.10"), (11, "192.0.2.3")].map(|(n, ip)| LocalAddress::on(n, ip));
        for (network, secondary_addresses, held, expected) in [
            (None, false, 3, "InternalIP 192.0.2.10"),
            (None, true, 3, "InternalIP 192.0.2.10, InternalIP 192.0.2.3"),
            (Some("b"), true, 3, "InternalIP 192.0.2.3"),
            (Some("b"), false, 2, "this host has no IPv4 address in the network \"b\"; run DHCP on its interface"),
            (Some("c"), false, 3, "this server is not in the network \"c\"; attach it, or give --cloud-network its ID"),
        ] {
            let network = network.map(String::from);
            let settings = Settings { network, secondary_addresses, ..Settings::for_families(&[]) };
            assert_eq!(listed(json!({"private_ip": "10.0.0.2"}), &settings, &local[..held]), expected);
        }
    }
}
