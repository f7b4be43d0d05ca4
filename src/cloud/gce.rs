//! Google Compute Engine. Follows `providers/gce` and the cloud CIDR allocator of kubernetes/cloud-provider-gcp.
//!
//! The addresses come as InternalIP, ExternalIP and Hostname.

use ipnet::IpNet;
use serde::Deserialize;

use super::error::{BadValue, Error, require};
use super::instance::{self, INSTANCE_TYPE, Instance, REGION, ZONE, require_label_value};
use super::notice::Notice;
use super::service::{Client, Service};
use super::settings::Settings;
use crate::base::ip::{self, Family};
use crate::base::node_address::AddressType::*;

pub const SERVICE: Service = Service { header: Some(("Metadata-Flavor", "Google")), ..Service::PLAIN };

/// An interface owns a /96, whose start the allocator hands to pods.
const IPV6_POD_PREFIX: u8 = 112;

pub struct Metadata {
    pub project: String,
    pub name: String,
    /// Like the machine type, a path that ends in the name.
    pub zone: String,
    pub machine_type: String,
    pub interfaces: Vec<Interface>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Interface {
    ip: String,
    ipv6s: Vec<String>,
    ip_aliases: Vec<String>,
    access_configs: Vec<AccessConfig>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct AccessConfig {
    external_ip: String,
}

fn item(name: &str) -> String {
    format!("/computeMetadata/v1/{name}")
}

pub async fn instance(client: &Client, settings: &Settings) -> Result<Instance, Error> {
    let metadata = Metadata {
        project: client.text(&item("project/project-id")).await?,
        name: client.text(&item("instance/name")).await?,
        zone: client.text(&item("instance/zone")).await?,
        machine_type: client.text(&item("instance/machine-type")).await?,
        interfaces: client.get(&item("instance/network-interfaces/?recursive=true")).await?.json()?,
    };
    Ok(describe(&metadata, settings)?)
}

pub fn describe(metadata: &Metadata, settings: &Settings) -> Result<Instance, BadValue> {
    // A project may be scoped by a domain, as in example.com:demo.
    metadata.project.splitn(2, ':').try_for_each(|part| require_label_value(part, "project/project-id"))?;
    require_label_value(&metadata.name, "instance/name")?;
    let zone = last_segment(&metadata.zone, "instance/zone")?;
    let (region, _) = zone.rsplit_once('-').ok_or_else(|| BadValue::new("instance/zone", "a zone"))?;

    let mut instance = Instance::new(format!("gce://{}/{zone}/{}", metadata.project, metadata.name), &metadata.name);
    instance.set_topology(REGION, region);
    instance.set_topology(ZONE, zone);
    instance.set_topology(INSTANCE_TYPE, last_segment(&metadata.machine_type, "instance/machine-type")?);

    for interface in metadata.interfaces.iter().take(settings.limit_per_kind()) {
        instance.add_address(InternalIP, &interface.ip);
        for access in &interface.access_configs {
            instance.add_address(ExternalIP, &access.external_ip);
        }
        // The controller calls it internal even when it is reachable from outside.
        instance.add_address(InternalIP, interface.ipv6s.first().map_or("", String::as_str));
    }
    let preferred = settings.families.first().copied().unwrap_or(Family::V4);
    instance.addresses.sort_by_key(|entry| entry.ip().map(Family::of) != Some(preferred));

    if let Some(primary) = metadata.interfaces.first() {
        let alias = primary.ip_aliases.first().map(|range| instance::parse_net(range, "an alias range")).transpose()?;
        let ipv6 = primary.ipv6s.first().and_then(|text| IpNet::new(ip::parse_address(text)?, IPV6_POD_PREFIX).ok());
        let offered: Vec<IpNet> = alias.into_iter().chain(ipv6.map(|net| net.trunc())).collect();
        instance.pod_cidrs = instance::pod_cidrs(&offered, &settings.families);
    }
    Ok(instance)
}

fn last_segment<'a>(path: &'a str, field: &str) -> Result<&'a str, BadValue> {
    let segment = path.rsplit('/').next().unwrap_or_default();
    require_label_value(segment, field).map(|()| segment)
}

pub async fn notices(client: &Client, notices: &mut Vec<Notice>) -> Result<(), Error> {
    notices.extend(preemption(&client.text(&item("instance/preempted")).await?)?);
    notices.extend(maintenance(&client.text(&item("instance/maintenance-event")).await?)?);
    Ok(())
}

fn preemption(preempted: &str) -> Result<Option<Notice>, BadValue> {
    require(["TRUE", "FALSE"].contains(&preempted), "instance/preempted", "TRUE or FALSE")?;
    Ok((preempted == "TRUE").then(|| Notice::new("Preemption", true, "GCE is preempting this instance")))
}

fn maintenance(event: &str) -> Result<Option<Notice>, BadValue> {
    match event {
        "NONE" => Ok(None),
        "MIGRATE_ON_HOST_MAINTENANCE" => {
            Ok(Some(Notice::new("LiveMigration", false, "GCE is about to move this instance to another host")))
        }
        "TERMINATE_ON_HOST_MAINTENANCE" => {
            Ok(Some(Notice::new("ScheduledMaintenance", true, "GCE will stop this instance for host maintenance")))
        }
        _ => Err(BadValue::new("instance/maintenance-event", "a known event")),
    }
}

#[cfg(test)]
pub mod tests {
    use super::*;
    use crate::base::ip::Family::{V4, V6};

    pub const INTERFACES: &str = r#"[
        {"ip":"192.0.2.10","ipAliases":["10.4.1.0/24","10.5.0.0/28"],"ipv6s":["2001:db8:0:1:0:2:0:0"],
         "accessConfigs":[{"externalIp":"203.0.113.7"}]},
        {"ip":"198.51.100.10","accessConfigs":[{"externalIp":""}]}]"#;

    pub fn metadata() -> Metadata {
        Metadata {
            project: "example.com:demo".into(),
            name: "worker-1".into(),
            zone: "projects/1234/zones/europe-west1-b".into(),
            machine_type: "projects/1234/machineTypes/e2-medium".into(),
            interfaces: serde_json::from_str(INTERFACES).unwrap(),
        }
    }

    #[test]
    fn the_preferred_family_leads_addresses_and_pod_cidrs() {
        let (ipv4, ipv6) = ("InternalIP 192.0.2.10, ExternalIP 203.0.113.7", "InternalIP 2001:db8:0:1:0:2::");
        for (families, secondary_addresses, addresses, pod_cidrs) in [
            (&[][..], false, format!("{ipv4}, {ipv6}"), "[10.4.1.0/24]"),
            (&[V4], true, format!("{ipv4}, InternalIP 198.51.100.10, {ipv6}"), "[10.4.1.0/24]"),
            (&[V6, V4], false, format!("{ipv6}, {ipv4}"), "[2001:db8:0:1:0:2::/112, 10.4.1.0/24]"),
        ] {
            let settings = Settings { secondary_addresses, ..Settings::for_families(families) };
            let instance = describe(&metadata(), &settings).unwrap();
            assert_eq!(instance.provider_id.as_deref(), Some("gce://example.com:demo/europe-west1-b/worker-1"));
            assert_eq!(format!("{:?}", instance.pod_cidrs), pod_cidrs);
            assert_eq!(instance.listed(), addresses);
        }
    }

    #[test]
    fn an_unknown_answer_is_not_taken_for_no_notice() {
        assert_eq!((preemption("FALSE"), maintenance("NONE")), (Ok(None), Ok(None)));
        assert!(preemption("").is_err() && maintenance("NEW_KIND").is_err());
    }
}
