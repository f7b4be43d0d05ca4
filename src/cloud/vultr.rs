//! Vultr. Follows `vultr/instancesv2.go` of vultr/vultr-cloud-controller-manager.
//!
//! The addresses come as Hostname, InternalIP and ExternalIP. Metadata lacks the instance type. Vultr does not document
//! that the API's region is `regioncode` in lower case.

use serde::Deserialize;

use super::error::Error;
use super::id;
use super::instance::{Instance, REGION, require_label_value};
use super::service::{Client, Service};
use crate::base::node_address::AddressType::*;

/// The header is the fixed one that cloud-init sends, and no secret.
pub const SERVICE: Service = Service { header: Some(("Metadata-Token", "cloudinit")), ..Service::PLAIN };

#[derive(Deserialize)]
pub struct Document {
    /// `instanceid` belongs to an older API, and the controller finds no server by it.
    #[serde(default, rename = "instance-v2-id", deserialize_with = "id::as_text")]
    id: String,
    #[serde(default)]
    hostname: String,
    region: Region,
    interfaces: Vec<Interface>,
}

#[derive(Deserialize)]
struct Region {
    regioncode: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct Interface {
    network_type: String,
    ipv4: Address,
    ipv6: Address,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Address {
    address: String,
}

pub async fn instance(client: &Client) -> Result<Instance, Error> {
    describe(&client.get("/v1.json").await?.json()?)
}

pub fn describe(document: &Document) -> Result<Instance, Error> {
    if document.id.is_empty() {
        let why = "the metadata lacks instance-v2-id, and the older instanceid makes no providerID; describe this \
                   server with --cloud-provider file";
        return Err(Error::Setting(why.into()));
    }
    require_label_value(&document.id, "instance-v2-id")?;
    require_label_value(&document.region.regioncode, "region.regioncode")?;
    let of_type = |wanted: &'static str| document.interfaces.iter().filter(move |it| it.network_type == wanted);
    let first_ipv4 = |wanted| of_type(wanted).map(|it| it.ipv4.address.as_str()).find(|address| !address.is_empty());
    let (private, public) = (first_ipv4("private"), first_ipv4("public"));

    // The controller goes by the server's label, which metadata lacks.
    let mut instance = Instance::new(format!("vultr://{}", document.id), &document.hostname);
    instance.set_topology(REGION, &document.region.regioncode.to_ascii_lowercase());
    instance.add_name_as_hostname(&document.hostname);
    // As upstream, a lone IPv4 address is listed under both types.
    instance.add_address(InternalIP, private.or(public).unwrap_or_default());
    instance.add_address(ExternalIP, public.or(private).unwrap_or_default());
    instance.add_address(ExternalIP, of_type("public").next().map_or("", |interface| &interface.ipv6.address));
    Ok(instance)
}

#[cfg(test)]
pub mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::cloud::reply::Reply;

    pub const DOCUMENT: &str = r#"{"instance-v2-id":"00000000-0000-4000-8000-000000000001","hostname":"worker-1",
        "region":{"regioncode":"AMS"},"interfaces":[{"network-type":"public","ipv4":{"address":"203.0.113.7"}}]}"#;

    #[test]
    fn a_lone_ipv4_address_has_both_types() {
        let interface = |kind, ipv4, ipv6| json!({"network-type": kind, "ipv4": {"address": ipv4}, "ipv6": ipv6});
        let public = interface("public", "203.0.113.7", json!([]));
        let private = interface("private", "192.0.2.10", json!({"network": "", "prefix": ""}));
        for (interfaces, expected) in [
            (json!([public]), "InternalIP 203.0.113.7, ExternalIP 203.0.113.7"),
            (json!([private]), "InternalIP 192.0.2.10, ExternalIP 192.0.2.10"),
            (
                json!([public, interface("private", "", Value::Null), private]),
                "InternalIP 192.0.2.10, ExternalIP 203.0.113.7",
            ),
            (json!([interface("public", "", json!({"address": "2001:db8::0a"}))]), "ExternalIP 2001:db8::a"),
        ] {
            let mut document: Value = DOCUMENT.parse().unwrap();
            document["interfaces"] = interfaces;
            let instance = describe(&Reply::of(&document.to_string()).json().unwrap()).unwrap();
            assert_eq!(instance.listed(), format!("Hostname worker-1, {expected}"));
        }
    }

    #[test]
    fn an_odd_host_name_costs_only_the_names() {
        for (hostname, expected) in [("WORKER_1", "Hostname WORKER_1, InternalIP"), ("my worker", "InternalIP")] {
            let instance = describe(&Reply::of(&DOCUMENT.replace("worker-1", hostname)).json().unwrap()).unwrap();
            assert_eq!(instance.node_name, None);
            assert!(instance.listed().starts_with(expected), "{hostname}");
        }
    }
}
