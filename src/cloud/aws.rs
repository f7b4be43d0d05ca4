//! Amazon EC2, through IMDSv2 only. Follows `pkg/providers/v1` of kubernetes/cloud-provider-aws.
//!
//! The addresses come as InternalIP, ExternalIP, InternalDNS, Hostname and ExternalDNS. IPv6 is published when a
//! setting asks for it, or there is no IPv4. The label `topology.k8s.aws/zone-id` is set; the controller's
//! `network-node-layer` labels are not in metadata.

use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::ec2_tree::{interface_item, item};
use super::error::{BadValue, Error, require};
use super::instance::{self, INSTANCE_TYPE, Instance, REGION, ZONE, require_label_value};
use super::notice::Notice;
use super::service::{Client, Service, TokenExchange};
use super::settings::Settings;
use crate::base::ip::Family;
use crate::base::node_address::AddressType::*;

pub const SERVICE: Service = Service {
    token: Some(TokenExchange {
        path: "/latest/api/token",
        lifetime: ("X-aws-ec2-metadata-token-ttl-seconds", "21600"),
        header: "X-aws-ec2-metadata-token",
    }),
    ..Service::PLAIN
};

/// Far more than any instance type takes; it bounds the requests that one reply can cause.
const MAX_INTERFACES: usize = 256;

#[derive(Clone, Debug, Default)]
pub struct Metadata {
    pub id: String,
    pub instance_type: String,
    pub region: String,
    pub zone: String,
    pub zone_id: String,
    pub local_hostname: String,
    pub public_ipv4: String,
    pub public_hostname: String,
    /// The primary comes first.
    pub interfaces: Vec<Interface>,
    /// Those delegated to the primary interface.
    pub prefixes: String,
}

/// Lists, as metadata gives them: one item a line.
#[derive(Clone, Debug, Default)]
pub struct Interface {
    pub ipv4s: String,
    pub ipv6s: String,
}

pub async fn instance(client: &Client, settings: &Settings, previous: &Instance) -> Result<Instance, Error> {
    let primary = client.text(&item("mac")).await?;
    let further = if settings.secondary_addresses { secondary_macs(client, &primary).await? } else { Vec::new() };
    let mut interfaces = Vec::new();
    for mac in [&primary].into_iter().chain(&further) {
        let ipv4s = client.optional_text(&interface_item(mac, "local-ipv4s")?).await?;
        let ipv6s = client.optional_text(&interface_item(mac, "ipv6s")?).await?;
        interfaces.push(Interface { ipv4s, ipv6s });
    }
    let ipv4_prefixes = client.optional_text(&interface_item(&primary, "ipv4-prefix")?).await?;
    let ipv6_prefixes = client.optional_text(&interface_item(&primary, "ipv6-prefix")?).await?;
    let metadata = Metadata {
        interfaces,
        prefixes: format!("{ipv4_prefixes}\n{ipv6_prefixes}"),
        public_ipv4: client.optional_text(&item("public-ipv4")).await?,
        public_hostname: client.optional_text(&item("public-hostname")).await?,
        zone_id: client.optional_text(&item("placement/availability-zone-id")).await?,
        local_hostname: client.text(&item("local-hostname")).await?,
        region: client.text(&item("placement/region")).await?,
        zone: client.text(&item("placement/availability-zone")).await?,
        instance_type: client.text(&item("instance-type")).await?,
        id: client.text(&item("instance-id")).await?,
    };
    Ok(describe(&metadata, settings, previous)?)
}

/// In device order, which the listing does not follow.
async fn secondary_macs(client: &Client, primary: &str) -> Result<Vec<String>, Error> {
    let listing = client.text(&item("network/interfaces/macs/")).await?;
    require(listing.lines().count() <= MAX_INTERFACES, "the list of interfaces", "of a plausible length")?;
    let mut numbered = Vec::new();
    for mac in listing.split_whitespace().map(|line| line.trim_end_matches('/')).filter(|mac| *mac != primary) {
        let number = client.text(&interface_item(mac, "device-number")?).await?;
        let number: u32 = number.parse().map_err(|_| BadValue::new("device-number", "a number"))?;
        numbered.push((number, mac.to_owned()));
    }
    numbered.sort();
    Ok(numbered.into_iter().map(|(_, mac)| mac).collect())
}

pub fn describe(metadata: &Metadata, settings: &Settings, previous: &Instance) -> Result<Instance, BadValue> {
    let digits = metadata.id.strip_prefix("i-").unwrap_or_default();
    let is_id = !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_alphanumeric());
    require(is_id, "instance-id", "an EC2 instance ID")?;
    require_label_value(&metadata.zone, "placement/availability-zone")?;
    require_label_value(&metadata.region, "placement/region")?;
    require_label_value(&metadata.instance_type, "instance-type")?;
    let name = private_dns_name(&metadata.local_hostname, &metadata.region)?;

    let mut instance = Instance::new(format!("aws:///{}/{}", metadata.zone, metadata.id), &name);
    instance.set_topology(REGION, &metadata.region);
    instance.set_topology(ZONE, &metadata.zone);
    instance.set_topology(INSTANCE_TYPE, &metadata.instance_type);
    instance.set_extra_label("topology.k8s.aws/zone-id", &metadata.zone_id);

    // The primary interface keeps its IPv4 address for life, so losing it means that a reply was wrong.
    let has_ipv4 = metadata.interfaces.first().is_some_and(|primary| !primary.ipv4s.is_empty());
    let had_ipv4 = previous.provider_id == instance.provider_id && previous.ips(InternalIP).any(|ip| ip.is_ipv4());
    require(has_ipv4 || !had_ipv4, "local-ipv4s", "present")?;
    let default_family = [if has_ipv4 { Family::V4 } else { Family::V6 }];
    let families = if settings.families.is_empty() { &default_family[..] } else { &settings.families };

    let per_interface = settings.limit_per_kind();
    for family in families {
        if *family == Family::V4 {
            for address in metadata.interfaces.iter().flat_map(|nic| nic.ipv4s.split_whitespace().take(per_interface)) {
                instance.add_address(InternalIP, address);
            }
            instance.add_address(ExternalIP, &metadata.public_ipv4);
            instance.add_address(InternalDNS, &name);
            instance.add_address(Hostname, &name);
            instance.add_address(ExternalDNS, &metadata.public_hostname);
        } else {
            for address in metadata.interfaces.iter().filter_map(|nic| nic.ipv6s.split_whitespace().next()) {
                instance.add_address(InternalIP, address);
            }
        }
    }

    let prefixes = metadata.prefixes.split_whitespace().map(|prefix| instance::parse_net(prefix, "a delegated prefix"));
    let mut prefixes = prefixes.collect::<Result<Vec<_>, _>>()?;
    prefixes.sort_by_key(|prefix| (!previous.pod_cidrs.contains(prefix), *prefix));
    instance.pod_cidrs = instance::pod_cidrs(&prefixes, families);
    Ok(instance)
}

/// The name in the EC2 API. `local-hostname` has its first label, but the domains of the VPC's DHCP options.
fn private_dns_name(local_hostname: &str, region: &str) -> Result<String, BadValue> {
    let host = local_hostname.split(['.', ' ']).next().unwrap_or_default();
    require_label_value(host, "local-hostname")?;
    Ok(if region == "us-east-1" { format!("{host}.ec2.internal") } else { format!("{host}.{region}.compute.internal") })
}

/// What the controller reads of the instance that it runs on.
pub struct Role(Client);

impl Role {
    pub fn new(metadata_url: Option<http::Uri>) -> Role {
        Role(Client::new(SERVICE, metadata_url))
    }

    pub async fn region(&self) -> Result<String, Error> {
        self.0.text(&item("placement/region")).await
    }

    /// The document with the role's temporary credentials, or `None` if the instance has no role.
    pub async fn credentials<T: DeserializeOwned>(&self) -> Result<Option<T>, Error> {
        let name = self.0.optional_text(&item("iam/security-credentials/")).await?;
        if name.is_empty() {
            return Ok(None);
        }
        let is_name = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"+=,.@_-".contains(&byte));
        require(is_name, "iam/security-credentials/", "a role's name")?;
        self.0.get(&item(&format!("iam/security-credentials/{name}"))).await?.json()
    }
}

#[derive(Deserialize)]
struct SpotAction {
    action: String,
    time: String,
}

#[derive(Deserialize)]
struct Rebalance {
    #[serde(rename = "noticeTime")]
    time: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Maintenance {
    code: String,
    state: String,
    not_before: String,
}

pub async fn notices(client: &Client, notices: &mut Vec<Notice>) -> Result<(), Error> {
    if let Some(reply) = client.get_optional(&item("spot/instance-action")).await? {
        let SpotAction { action, time } = reply.json()?;
        notices.push(Notice::new("SpotInterruption", true, &format!("EC2 will {action} this Spot Instance at {time}")));
    }
    if client.optional_text(&item("autoscaling/target-lifecycle-state")).await? == "Terminated" {
        notices.push(Notice::new("Termination", true, "the Auto Scaling group is terminating this instance"));
    }
    if let Some(reply) = client.get_optional(&item("events/maintenance/scheduled")).await? {
        for Maintenance { code, state, not_before } in reply.json::<Vec<_>>()? {
            if !["completed", "canceled"].contains(&state.as_str()) {
                let message = format!("EC2 has scheduled {code}, not before {not_before}");
                notices.push(Notice::new("ScheduledMaintenance", true, &message));
            }
        }
    }
    if let Some(reply) = client.get_optional(&item("events/recommendations/rebalance")).await? {
        let Rebalance { time } = reply.json()?;
        let message = format!("this Spot Instance has been at raised risk of interruption since {time}");
        notices.push(Notice::new("RebalanceRecommendation", false, &message));
    }
    // A 404 above means "no notice" only from a service that still knows the instance.
    client.get(&item("instance-id")).await.map(drop)
}

#[cfg(test)]
pub mod tests {
    use super::*;
    use crate::base::ip::Family::{V4, V6};

    pub fn metadata() -> Metadata {
        Metadata {
            id: "i-0aaaabbbbccccdddd".into(),
            instance_type: "m6i.large".into(),
            region: "us-east-1".into(),
            zone: "us-east-1-bos-1a".into(),
            local_hostname: "ip-192-0-2-10.corp.example other.example".into(),
            interfaces: vec![Interface {
                ipv4s: "192.0.2.10\n192.0.2.5".into(),
                ipv6s: "2001:db8::a\n2001:db8::5".into(),
            }],
            prefixes: "192.0.2.48/28\n192.0.2.32/28\n2001:db8:0:1:2::/80".into(),
            ..Metadata::default()
        }
    }

    #[test]
    fn addresses_come_in_one_block_per_family() {
        let names = "InternalDNS ip-192-0-2-10.ec2.internal, Hostname ip-192-0-2-10.ec2.internal";
        for (families, secondary_addresses, expected) in [
            (&[][..], false, format!("InternalIP 192.0.2.10, {names}")),
            (&[V6], false, "InternalIP 2001:db8::a".to_owned()),
            (&[V6, V4], true, format!("InternalIP 2001:db8::a, InternalIP 192.0.2.10, InternalIP 192.0.2.5, {names}")),
        ] {
            let settings = Settings { secondary_addresses, ..Settings::for_families(families) };
            assert_eq!(describe(&metadata(), &settings, &Instance::default()).unwrap().listed(), expected);
        }
    }

    #[test]
    fn only_an_instance_that_never_had_ipv4_falls_back_to_ipv6() {
        let (settings, mut metadata) = (Settings::for_families(&[]), metadata());
        let with_ipv4 = describe(&metadata, &settings, &Instance::default()).unwrap();
        metadata.interfaces[0].ipv4s.clear();
        assert_eq!(describe(&metadata, &settings, &Instance::default()).unwrap().listed(), "InternalIP 2001:db8::a");
        assert!(describe(&metadata, &settings, &with_ipv4).is_err());
    }

    #[test]
    fn the_pod_cidr_is_the_lowest_prefix_unless_another_is_in_use() {
        let settings = Settings::for_families(&[V6, V4]);
        let chosen = |previous| format!("{:?}", describe(&metadata(), &settings, &previous).unwrap().pod_cidrs);
        assert_eq!(chosen(Instance::default()), "[2001:db8:0:1:2::/80, 192.0.2.32/28]");
        let previous = Instance { pod_cidrs: vec!["192.0.2.48/28".parse().unwrap()], ..Instance::default() };
        assert_eq!(chosen(previous), "[2001:db8:0:1:2::/80, 192.0.2.48/28]");
    }
}
