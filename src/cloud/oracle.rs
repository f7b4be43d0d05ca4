//! Oracle Cloud Infrastructure. Follows `pkg/cloudprovider/providers/oci` of oracle/oci-cloud-controller-manager.
//!
//! Only version 2 of the service is asked. The addresses come as InternalIP and Hostname. The controller also gives the
//! public IPv4 address and the annotation `oci.oraclecloud.com/compartment-id`, and we do not. Oracle does not document
//! that the primary VNIC is listed first.

use std::net::{IpAddr, Ipv6Addr};

use serde::Deserialize;

use super::error::{BadValue, Error, require};
use super::id;
use super::instance::{INSTANCE_TYPE, Instance, REGION, ZONE, node_name};
use super::service::{Client, Service};
use super::settings::Settings;
use crate::base::node_address::AddressType::*;

/// The header is the same for every instance, and no secret.
pub const SERVICE: Service = Service { header: Some(("Authorization", "Bearer Oracle")), ..Service::PLAIN };

#[derive(Deserialize)]
pub struct Metadata {
    instance: Document,
    /// The primary comes first.
    vnics: Vec<Vnic>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Document {
    #[serde(deserialize_with = "id::as_text")]
    id: String,
    display_name: String,
    hostname: String,
    /// As in the API, which has `phx` and `iad` for the two oldest regions.
    region: String,
    availability_domain: String,
    fault_domain: String,
    shape: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Vnic {
    private_ip: String,
    ipv6_addresses: Vec<String>,
}

pub async fn instance(client: &Client, settings: &Settings) -> Result<Instance, Error> {
    let metadata = Metadata {
        instance: client.get("/opc/v2/instance/").await?.json()?,
        vnics: client.get("/opc/v2/vnics/").await?.json()?,
    };
    Ok(describe(&metadata, settings)?)
}

pub fn describe(Metadata { instance: document, vnics }: &Metadata, settings: &Settings) -> Result<Instance, BadValue> {
    let is_plain = document.id.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_".contains(&byte));
    require(is_plain && !document.id.is_empty(), "id", "an OCID")?;
    // The prefix differs between tenancies, and no label may hold its colon.
    let domain = &document.availability_domain;
    let zone = domain.split_once(':').map_or(domain.as_str(), |(_, zone)| zone);

    let mut instance = Instance::new(format!("oci://{}", document.id), &document.display_name);
    // A display name is free text. The controller's next try is the host name.
    instance.node_name = instance.node_name.or_else(|| node_name(&document.hostname));
    instance.set_topology(REGION, &document.region);
    instance.set_topology(ZONE, zone);
    instance.set_topology(INSTANCE_TYPE, &document.shape);
    instance.set_extra_label("oci.oraclecloud.com/fault-domain", &document.fault_domain);

    let Some(primary) = vnics.first() else { return Ok(instance) };
    instance.add_address(InternalIP, &primary.private_ip);
    let has_ipv4 = !primary.private_ip.is_empty();
    if settings.wants_ipv6(has_ipv4) {
        for address in &primary.ipv6_addresses {
            let is_private = address.parse().is_ok_and(|address: Ipv6Addr| address.is_unique_local());
            let kind = if is_private { InternalIP } else { ExternalIP };
            if instance.ips(kind).filter(IpAddr::is_ipv6).count() < settings.limit_per_kind() {
                instance.add_address(kind, address);
            }
        }
    }
    Ok(instance)
}

#[cfg(test)]
pub mod tests {
    use super::*;
    use crate::base::ip::Family::{V4, V6};
    use crate::cloud::reply::Reply;

    pub const METADATA: &str = r#"{
        "instance":{"id":"ocid1.instance.oc1.phx.aaaa","displayName":"Worker-1","hostname":"host-1","region":"phx",
          "availabilityDomain":"AbCd:PHX-AD-1","faultDomain":"FAULT-DOMAIN-2","shape":"VM.Standard.E4.Flex"},
        "vnics":[{"privateIp":"192.0.2.10","ipv6Addresses":["2001:db8::a","fd00::a","fd00::b"]},{"privateIp":"192.0.2.3"}]}"#;

    fn described(metadata: &str, settings: &Settings) -> Result<Instance, BadValue> {
        describe(&Reply::of(metadata).json().unwrap(), settings)
    }

    #[test]
    fn ipv6_is_published_on_request_or_when_there_is_nothing_else() {
        for (ipv4, families, secondary_addresses, expected) in [
            (r#""192.0.2.10""#, &[][..], true, "InternalIP 192.0.2.10"),
            (r#""192.0.2.10""#, &[V4, V6], false, "InternalIP 192.0.2.10, ExternalIP 2001:db8::a, InternalIP fd00::a"),
            ("null", &[], true, "ExternalIP 2001:db8::a, InternalIP fd00::a, InternalIP fd00::b"),
        ] {
            let settings = Settings { secondary_addresses, ..Settings::for_families(families) };
            assert_eq!(described(&METADATA.replace(r#""192.0.2.10""#, ipv4), &settings).unwrap().listed(), expected);
        }
    }

    #[test]
    fn the_host_name_stands_in_for_a_display_name_that_no_node_can_have() {
        for (display_name, expected) in [("Worker-1", "worker-1"), ("My worker", "host-1"), ("", "host-1")] {
            let instance = described(&METADATA.replace("Worker-1", display_name), &Settings::for_families(&[]));
            assert_eq!(instance.unwrap().node_name.as_deref(), Some(expected));
        }
    }

    #[test]
    fn an_odd_id_makes_no_provider_id() {
        for id in ["", "a/b"] {
            let metadata = METADATA.replace("ocid1.instance.oc1.phx.aaaa", id);
            assert!(described(&metadata, &Settings::for_families(&[])).is_err(), "{id}");
        }
    }
}
