//! Linode, also called Akamai Cloud. Follows `cloud/linode` of linode/linode-cloud-controller-manager.
//!
//! The addresses come as Hostname, a VPC's InternalIP, ExternalIP and the private InternalIP. A VPC address is always
//! published, while the controller does so only for the VPCs that it is told of. VLAN and shared addresses are not
//! published. Linode does not document that public addresses come before private ones, or that every VPC interface is
//! in metadata.

use serde::Deserialize;

use super::error::{BadValue, Error};
use super::id;
use super::instance::{INSTANCE_TYPE, Instance, REGION, require_label_value};
use super::service::{Client, Service, TokenExchange};
use super::settings::Settings;
use crate::base::node_address::AddressType::{self, *};

pub const SERVICE: Service = Service {
    header: Some(("Accept", "application/json")),
    token: Some(TokenExchange {
        path: "/v1/token",
        lifetime: ("Metadata-Token-Expiry-Seconds", "3600"),
        header: "Metadata-Token",
    }),
    ..Service::PLAIN
};

#[derive(Deserialize)]
pub struct Metadata {
    instance: Linode,
    network: Network,
}

#[derive(Deserialize)]
struct Linode {
    #[serde(deserialize_with = "id::as_text")]
    id: String,
    #[serde(default)]
    label: String,
    region: String,
    #[serde(default, rename = "type")]
    plan: String,
}

/// Every address in it may carry a prefix length.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Network {
    interfaces: Vec<Interface>,
    ipv4: Ipv4,
    ipv6: Ipv6,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Ipv4 {
    public: Vec<String>,
    private: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Ipv6 {
    slaac: String,
}

#[derive(Deserialize)]
struct Interface {
    vpc: Option<Vpc>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Vpc {
    subnet: Subnet,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Subnet {
    ipv4: VpcAddress,
    ipv6: VpcIpv6,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct VpcIpv6 {
    is_public: bool,
    slaac: Vec<VpcAddress>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct VpcAddress {
    instance_address: String,
}

pub async fn instance(client: &Client, settings: &Settings) -> Result<Instance, Error> {
    let metadata = Metadata {
        instance: client.get("/v1/instance").await?.json()?,
        network: client.get("/v1/network").await?.json()?,
    };
    Ok(describe(&metadata, settings)?)
}

pub fn describe(Metadata { instance: linode, network }: &Metadata, settings: &Settings) -> Result<Instance, BadValue> {
    let id = id::number(&linode.id, "id")?;
    require_label_value(&linode.region, "region")?;

    let mut instance = Instance::new(format!("linode://{id}"), &linode.label);
    instance.set_topology(REGION, &linode.region);
    instance.set_topology(INSTANCE_TYPE, &linode.plan);
    instance.add_name_as_hostname(&linode.label);
    for (kind, address) in addresses(network, settings.limit_per_kind()) {
        instance.add_address(kind, address.split_once('/').map_or(address.as_str(), |(address, _)| address));
    }
    Ok(instance)
}

/// In the controller's order, with at most `most` of each kind.
fn addresses(network: &Network, most: usize) -> Vec<(AddressType, &String)> {
    let subnets = || network.interfaces.iter().filter_map(|it| it.vpc.as_ref()).map(|vpc| &vpc.subnet).take(most);
    let mut addresses = Vec::new();
    addresses.extend(subnets().map(|subnet| (InternalIP, &subnet.ipv4.instance_address)));
    addresses.extend(network.ipv4.public.iter().take(most).map(|address| (ExternalIP, address)));
    addresses.extend(network.ipv4.private.iter().take(most).map(|address| (InternalIP, address)));
    for Subnet { ipv6, .. } in subnets() {
        let kind = if ipv6.is_public { ExternalIP } else { InternalIP };
        addresses.extend(ipv6.slaac.iter().take(most).map(|slaac| (kind, &slaac.instance_address)));
    }
    addresses.push((ExternalIP, &network.ipv6.slaac));
    addresses
}

#[cfg(test)]
pub mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::cloud::reply::Reply;

    pub const METADATA: &str = r#"{"instance":{"id":1001,"label":"worker-1","region":"nl-ams","type":"g6-standard-2"},
        "network":{"ipv4":{"public":["203.0.113.7/32"]},"ipv6":{"slaac":"2001:db8::a/128"}}}"#;

    #[test]
    fn addresses_of_a_vpc_lead_their_family() {
        let vpc = |ipv6| json!({"vpc": {"subnet": {"ipv4": {"instance_address": "192.0.2.10/32"}, "ipv6": ipv6}}});
        let ipv6 = |is_public| json!({"is_public": is_public, "slaac": [{"instance_address": "2001:db8:1::a"}]});
        let vlan = json!({"purpose": "vlan", "ipam_address": "10.0.0.1/24", "vpc": null});
        let ipv4 = json!({"public": ["203.0.113.7/32", "203.0.113.8/32"], "private": ["192.168.128.5/17"]});
        for (network, secondary_addresses, expected) in [
            (json!({"interfaces": [vlan, vpc(Value::Null)], "ipv6": null}), false, "InternalIP 192.0.2.10"),
            (json!({"interfaces": [vpc(ipv6(true))]}), false, "InternalIP 192.0.2.10, ExternalIP 2001:db8:1::a"),
            (
                json!({"interfaces": [vpc(ipv6(false))], "ipv4": ipv4, "ipv6": {"slaac": "2001:db8::a/128"}}),
                false,
                "InternalIP 192.0.2.10, ExternalIP 203.0.113.7, InternalIP 192.168.128.5, \
                 InternalIP 2001:db8:1::a, ExternalIP 2001:db8::a",
            ),
            (json!({"ipv4": ipv4}), true, "ExternalIP 203.0.113.7, ExternalIP 203.0.113.8, InternalIP 192.168.128.5"),
        ] {
            let mut metadata: Value = METADATA.parse().unwrap();
            metadata["network"] = network;
            let settings = Settings { secondary_addresses, ..Settings::for_families(&[]) };
            let instance = describe(&Reply::of(&metadata.to_string()).json().unwrap(), &settings).unwrap();
            assert_eq!(instance.listed(), format!("Hostname worker-1, {expected}"));
        }
    }
}
