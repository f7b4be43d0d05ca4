//! DigitalOcean. Follows `cloud-controller-manager/do` of digitalocean/digitalocean-cloud-controller-manager.
//!
//! The addresses come as Hostname, InternalIP and ExternalIP. Reserved addresses are not published.

use serde::Deserialize;

use super::error::{BadValue, Error, require};
use super::id;
use super::instance::{Instance, REGION, require_label_value};
use super::service::Client;
use crate::base::node_address::AddressType::*;

#[derive(Deserialize)]
pub struct Droplet {
    #[serde(deserialize_with = "id::as_text")]
    droplet_id: String,
    hostname: String,
    region: String,
    interfaces: Interfaces,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Interfaces {
    private: Vec<Interface>,
    public: Vec<Interface>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Interface {
    ipv4: Address,
    ipv6: Address,
}

#[derive(Default, Deserialize)]
struct Address {
    ip_address: String,
}

pub async fn instance(client: &Client) -> Result<Instance, Error> {
    Ok(describe(&client.get("/metadata/v1.json").await?.json()?)?)
}

pub fn describe(droplet: &Droplet) -> Result<Instance, BadValue> {
    let id = id::number(&droplet.droplet_id, "droplet_id")?;
    require_label_value(&droplet.region, "region")?;
    // The controller, too, refuses a droplet outside a VPC.
    let private = droplet.interfaces.private.first().map_or("", |interface| &interface.ipv4.ip_address);
    require(!private.is_empty(), "the droplet's private address", "present")?;

    let mut instance = Instance::new(format!("digitalocean://{id}"), &droplet.hostname);
    instance.set_topology(REGION, &droplet.region);
    instance.add_address(Hostname, &droplet.hostname);
    instance.add_address(InternalIP, private);
    if let Some(public) = droplet.interfaces.public.first() {
        instance.add_address(ExternalIP, &public.ipv4.ip_address);
        instance.add_address(ExternalIP, &public.ipv6.ip_address);
    }
    Ok(instance)
}

#[cfg(test)]
pub mod tests {
    use super::*;

    pub const DROPLET: &str = r#"{"droplet_id":1001,"hostname":"Worker-1","region":"ams3",
        "interfaces":{"private":[{"ipv4":{"ip_address":"192.0.2.10"}}]}}"#;

    #[test]
    fn a_droplet_needs_a_private_address_but_no_public_one() {
        let instance = describe(&serde_json::from_str(DROPLET).unwrap()).unwrap();
        assert_eq!(instance.node_name.as_deref(), Some("worker-1"));
        assert_eq!(instance.listed(), "Hostname Worker-1, InternalIP 192.0.2.10");
        assert!(describe(&serde_json::from_str(&DROPLET.replace("private", "public")).unwrap()).is_err());
    }
}
