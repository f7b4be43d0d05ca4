//! Alibaba Cloud ECS, always with a token. Follows `pkg/controller/node` and `pkg/provider/alibaba/ecs` of
//! kubernetes/cloud-provider-alibaba-cloud.
//!
//! The addresses come as ExternalIP, InternalIP and Hostname, and IPv6 only when a setting asks for it. The controller
//! keeps only the node IP where there is one, while we follow the other controllers' rule. Its `node.alibabacloud.com/`
//! labels are not in metadata. The spelling of the IPv6 list and the status for an expired token are not documented, so
//! each known form is accepted.

use super::ec2_tree::{interface_item, item};
use super::error::{BadValue, Error, require};
use super::instance::{INSTANCE_TYPE, Instance, REGION, ZONE, require_label_value};
use super::service::{Client, Service, TokenExchange};
use super::settings::Settings;
use crate::base::ip::Family;
use crate::base::node_address::AddressType::*;

pub const SERVICE: Service = Service {
    host: "100.100.100.200",
    token: Some(TokenExchange {
        path: "/latest/api/token",
        lifetime: ("X-aliyun-ecs-metadata-token-ttl-seconds", "21600"),
        header: "X-aliyun-ecs-metadata-token",
    }),
    ..Service::PLAIN
};

#[derive(Clone, Debug, Default)]
pub struct Metadata {
    pub id: String,
    pub instance_type: String,
    pub region: String,
    pub zone: String,
    pub private_ipv4: String,
    pub public_ipv4: String,
    pub elastic_ipv4: String,
    /// Those of the primary interface: a list in brackets, whose items may be quoted.
    pub ipv6s: String,
}

pub async fn instance(client: &Client, settings: &Settings) -> Result<Instance, Error> {
    let metadata = Metadata {
        ipv6s: if settings.families.contains(&Family::V6) { primary_ipv6s(client).await? } else { String::new() },
        private_ipv4: client.optional_text(&item("private-ipv4")).await?,
        public_ipv4: client.optional_text(&item("public-ipv4")).await?,
        elastic_ipv4: client.optional_text(&item("eipv4")).await?,
        instance_type: client.text(&item("instance/instance-type")).await?,
        region: client.text(&item("region-id")).await?,
        zone: client.text(&item("zone-id")).await?,
        id: client.text(&item("instance-id")).await?,
    };
    Ok(describe(&metadata, settings)?)
}

async fn primary_ipv6s(client: &Client) -> Result<String, Error> {
    let mac = client.text(&item("mac")).await?;
    client.optional_text(&interface_item(&mac, "ipv6s")?).await
}

pub fn describe(metadata: &Metadata, settings: &Settings) -> Result<Instance, BadValue> {
    for (part, field) in [(&metadata.region, "region-id"), (&metadata.id, "instance-id")] {
        require_label_value(part, field)?;
        // The controller splits the providerID at its dots.
        require(!part.contains('.'), field, "free of dots")?;
    }
    require_label_value(&metadata.zone, "zone-id")?;
    require_label_value(&metadata.instance_type, "instance/instance-type")?;
    require(!metadata.private_ipv4.is_empty() || settings.families == [Family::V6], "private-ipv4", "present")?;

    // The controller writes no scheme, and its guide names the Node by the same text.
    let id = format!("{}.{}", metadata.region, metadata.id);
    let mut instance = Instance::new(id.clone(), &id);
    instance.set_topology(REGION, &metadata.region);
    instance.set_topology(ZONE, &metadata.zone);
    instance.set_topology(INSTANCE_TYPE, &metadata.instance_type);
    instance.add_address(ExternalIP, &metadata.public_ipv4);
    instance.add_address(ExternalIP, &metadata.elastic_ipv4);
    instance.add_address(InternalIP, &metadata.private_ipv4);
    let ipv6s = metadata.ipv6s.split(|c: char| c.is_whitespace() || "[],\"".contains(c));
    for address in ipv6s.filter(|address| !address.is_empty()).take(settings.limit_per_kind()) {
        instance.add_address(InternalIP, address);
    }
    Ok(instance)
}

#[cfg(test)]
pub mod tests {
    use super::*;
    use crate::base::ip::Family::{V4, V6};

    pub fn metadata() -> Metadata {
        Metadata {
            id: "i-bp1aaaabbbbccccdddd".into(),
            instance_type: "ecs.g7.large".into(),
            region: "cn-hangzhou".into(),
            zone: "cn-hangzhou-i".into(),
            private_ipv4: "192.0.2.10".into(),
            ..Metadata::default()
        }
    }

    #[test]
    fn the_list_of_ipv6_addresses_is_read_however_it_is_spelt() {
        for (ipv6s, secondary_addresses, expected) in [
            ("[]", true, ""),
            ("[2001:db8::a,2001:db8::b]", false, ", InternalIP 2001:db8::a"),
            (r#"["2001:db8::a", "2001:db8::b"]"#, true, ", InternalIP 2001:db8::a, InternalIP 2001:db8::b"),
            ("2001:db8::a\n2001:db8::b", false, ", InternalIP 2001:db8::a"),
        ] {
            let settings = Settings { secondary_addresses, ..Settings::for_families(&[V4, V6]) };
            let instance = describe(&Metadata { ipv6s: ipv6s.into(), ..metadata() }, &settings).unwrap();
            assert_eq!(instance.listed(), format!("InternalIP 192.0.2.10{expected}"));
        }
    }

    #[test]
    fn an_incomplete_or_ambiguous_answer_is_refused() {
        let without_ipv4 = Metadata { private_ipv4: String::new(), ..metadata() };
        for (metadata, families, is_fit) in [
            (Metadata { id: "i-a.b".into(), ..metadata() }, &[][..], false),
            (Metadata { region: String::new(), ..metadata() }, &[], false),
            (without_ipv4.clone(), &[], false),
            (without_ipv4, &[V6], true),
        ] {
            assert_eq!(describe(&metadata, &Settings::for_families(families)).is_ok(), is_fit, "{metadata:?}");
        }
    }
}
