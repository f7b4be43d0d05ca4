//! Microsoft Azure. Follows the cloud-node-manager of kubernetes-sigs/cloud-provider-azure.
//!
//! The addresses come as Hostname, InternalIP and ExternalIP. A VM with no public address of its own gets its load
//! balancer's. Outside an availability zone, the zone is the fault domain.

use std::cell::RefCell;
use std::net::IpAddr;
use std::time::Duration;

use serde::Deserialize;

use super::error::{BadValue, Error, require};
use super::instance::{INSTANCE_TYPE, Instance, REGION, ZONE, require_label_value};
use super::notice::Notice;
use super::service::{Client, Service};
use crate::base::ip::{self, Family};
use crate::base::node_address::AddressType::*;

/// The limit is five requests a second for the whole VM, so we leave most of it to others.
pub const SERVICE: Service =
    Service { header: Some(("Metadata", "true")), gap: Duration::from_millis(500), ..Service::PLAIN };

const INSTANCE: &str = "/metadata/instance?api-version=2021-10-01&format=json";
const LOAD_BALANCER: &str = "/metadata/loadbalancer?api-version=2020-10-01&format=json";
const SCHEDULED_EVENTS: &str = "/metadata/scheduledevents?api-version=2020-07-01";
/// The first request for events switches them on, which may take two minutes.
const FIRST_EVENTS_DEADLINE: Duration = Duration::from_secs(130);

#[derive(Deserialize)]
pub struct Document {
    compute: Compute,
    network: Network,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Compute {
    name: String,
    location: String,
    zone: String,
    platform_fault_domain: String,
    platform_sub_fault_domain: String,
    vm_size: String,
    subscription_id: String,
    resource_group_name: String,
    resource_id: String,
    os_profile: OsProfile,
    tags_list: Vec<Tag>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct OsProfile {
    computer_name: String,
}

#[derive(Deserialize)]
struct Tag {
    name: String,
    value: String,
}

#[derive(Deserialize)]
struct Network {
    interface: Vec<Interface>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Interface {
    ipv4: Addresses,
    ipv6: Addresses,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Addresses {
    ip_address: Vec<Mapping>,
}

/// A private address, and the public one that leads to it.
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct Mapping {
    #[serde(rename = "privateIpAddress")]
    private: String,
    #[serde(rename = "publicIpAddress", alias = "frontendIpAddress")]
    public: String,
}

#[derive(Deserialize)]
struct LoadBalancerDocument {
    loadbalancer: LoadBalancer,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct LoadBalancer {
    public_ip_addresses: Vec<Mapping>,
}

pub async fn instance(client: &Client, previous: &Instance) -> Result<Instance, Error> {
    let document: Document = client.get(INSTANCE).await?.json()?;
    let mut instance = describe(&document)?;
    let mut mappings = primary_mappings(&document, client.source_address(), previous);
    if mappings.iter().all(|mapping| mapping.public.is_empty()) {
        // The manager drops the ExternalIP whenever this query fails. We keep the last one.
        let frontends = frontends(client, previous).await.unwrap_or_else(|_| known_frontends(previous));
        for mapping in &mut mappings {
            let frontend = frontends.iter().find(|frontend| address(&frontend.private) == address(&mapping.private));
            mapping.public = frontend.map_or("", |frontend| unbracketed(&frontend.public)).to_owned();
        }
    }
    for mapping in &mappings {
        instance.add_address(InternalIP, &mapping.private);
        instance.add_address(ExternalIP, &mapping.public);
    }
    Ok(instance)
}

/// All but the IP addresses.
pub fn describe(Document { compute, .. }: &Document) -> Result<Instance, BadValue> {
    let lower_id = compute.resource_id.to_lowercase();
    let is_vm = lower_id.starts_with("/subscriptions/") && lower_id.rsplit('/').nth(1) == Some("virtualmachines");
    require(is_vm && !lower_id.ends_with('/'), "compute.resourceId", "the ID of a virtual machine")?;
    require_label_value(&compute.location, "compute.location")?;
    require_label_value(&compute.vm_size, "compute.vmSize")?;
    // As upstream: every occurrence is lower-cased, even one inside the VM's name.
    let id = [&compute.subscription_id, &compute.resource_group_name]
        .into_iter()
        .fold(compute.resource_id.clone(), |id, part| id.replace(part, &part.to_lowercase()));

    let mut instance = Instance::new(format!("azure://{id}"), &compute.os_profile.computer_name);
    let region = compute.location.to_lowercase();
    let zone = match compute.zone.as_str() {
        "" => compute.platform_fault_domain.clone(),
        number => format!("{region}-{number}"),
    };
    // Unlike other controllers, the manager sets no beta labels.
    for (label, value) in [(REGION, region), (ZONE, zone), (INSTANCE_TYPE, compute.vm_size.clone())] {
        if !value.is_empty() {
            instance.labels.insert(label.key.to_owned(), value);
        }
    }
    instance.set_extra_label("topology.kubernetes.azure.com/sub-fault-domain", &compute.platform_sub_fault_domain);
    if let Some(tag) = compute.tags_list.iter().find(|tag| tag.name == "Platform_Interconnect_Group") {
        instance.set_extra_label("topology.kubernetes.azure.com/interconnect-group", &tag.value);
    }
    instance.add_address(Hostname, &instance.node_name.clone().unwrap_or_default());
    Ok(instance)
}

/// The first address of each family on the primary interface. Azure lists interfaces in any order, but answers only
/// requests from the primary's address. Through a relay our source address matches none, so the earlier choice is kept.
fn primary_mappings(document: &Document, source: Option<IpAddr>, previous: &Instance) -> Vec<Mapping> {
    let interfaces = &document.network.interface;
    let holder = |wanted| {
        let holds = |mapping: &Mapping| address(&mapping.private) == Some(wanted);
        interfaces.iter().find(|interface| interface.ipv4.ip_address.iter().any(holds))
    };
    let primary = source.into_iter().chain(previous.ips(InternalIP)).find_map(holder).or(interfaces.first());
    let families = primary.into_iter().flat_map(|interface| [&interface.ipv4, &interface.ipv6]);
    families.filter_map(|family| family.ip_address.first()).filter(|first| !first.private.is_empty()).cloned().collect()
}

async fn frontends(client: &Client, previous: &Instance) -> Result<Vec<Mapping>, Error> {
    if let Some(reply) = client.get_optional(LOAD_BALANCER).await? {
        return Ok(reply.json::<LoadBalancerDocument>()?.loadbalancer.public_ip_addresses);
    }
    // A 404 means "no load balancer" only from a service that still knows the VM.
    if previous.ips(ExternalIP).next().is_some() {
        client.get(INSTANCE).await?;
    }
    Ok(Vec::new())
}

fn known_frontends(previous: &Instance) -> Vec<Mapping> {
    let mapping = |private: IpAddr| {
        let public = previous.ips(ExternalIP).find(|public| Family::of(*public) == Family::of(private))?;
        Some(Mapping { private: private.to_string(), public: public.to_string() })
    };
    previous.ips(InternalIP).filter_map(mapping).collect()
}

fn unbracketed(text: &str) -> &str {
    text.trim_matches(['[', ']'])
}

fn address(text: &str) -> Option<IpAddr> {
    ip::parse_address(unbracketed(text))
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Schedule {
    events: Vec<Event>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Event {
    event_type: String,
    resources: Vec<String>,
    #[serde(default)]
    not_before: String,
}

/// Reads scheduled events. It never approves one, since that would release it for every VM that it names.
#[derive(Default)]
pub struct Events {
    /// Known once events have been read.
    vm_name: RefCell<Option<String>>,
}

impl Events {
    pub async fn notices(&self, client: &Client) -> Result<Vec<Notice>, Error> {
        let known = self.vm_name.borrow().clone();
        let (vm_name, deadline) = match known {
            Some(name) => (name, SERVICE.deadline),
            None => (client.get(INSTANCE).await?.json::<Document>()?.compute.name, FIRST_EVENTS_DEADLINE),
        };
        require(!vm_name.is_empty(), "compute.name", "present")?;
        let notices = read_notices(&client.get_within(SCHEDULED_EVENTS, deadline).await?.json()?, &vm_name);
        self.vm_name.replace(Some(vm_name));
        Ok(notices)
    }
}

/// The schedule also holds the events of other VMs in the same set.
pub fn read_notices(schedule: &Schedule, vm_name: &str) -> Vec<Notice> {
    let is_ours = |event: &&Event| event.resources.iter().any(|name| name.eq_ignore_ascii_case(vm_name));
    let notice = |Event { event_type, not_before, .. }: &Event| {
        let (reason, disruptive) = match event_type.as_str() {
            "Preempt" => ("Preemption", true),
            "Terminate" => ("Termination", true),
            "Freeze" => ("Freeze", false),
            _ => ("ScheduledMaintenance", true),
        };
        let message = match not_before.as_str() {
            "" => format!("Azure has started the event {event_type}"),
            time => format!("Azure has scheduled the event {event_type}, not before {time}"),
        };
        Notice::new(reason, disruptive, &message)
    };
    schedule.events.iter().filter(is_ours).map(notice).collect()
}

#[cfg(test)]
pub mod tests {
    use super::*;

    pub const DOCUMENT: &str = r#"{
        "compute":{"location":"WestEurope","zone":"","platformFaultDomain":"0","vmSize":"Standard_D2s_v5",
          "subscriptionId":"AB","resourceGroupName":"Demo","osProfile":{"computerName":"Demo-1"},
          "resourceId":"/subscriptions/AB/resourceGroups/Demo/providers/Microsoft.Compute/virtualMachines/Demo-1"},
        "network":{"interface":[
          {"ipv4":{"ipAddress":[{"privateIpAddress":"198.51.100.10","publicIpAddress":""}]}},
          {"ipv4":{"ipAddress":[{"privateIpAddress":"192.0.2.10","publicIpAddress":""}]}}]}}"#;

    #[test]
    fn the_provider_id_and_zone_keep_upstreams_quirks() {
        let instance = describe(&serde_json::from_str(DOCUMENT).unwrap()).unwrap();
        let id = "azure:///subscriptions/ab/resourceGroups/demo/providers/Microsoft.Compute/virtualMachines/demo-1";
        assert_eq!(instance.provider_id.as_deref(), Some(id));
        assert_eq!(instance.labels[ZONE.key], "0");
    }

    #[test]
    fn the_primary_interface_is_found_whatever_the_order() {
        let document = serde_json::from_str(DOCUMENT).unwrap();
        for (source, before, expected) in [
            ("127.0.0.1", "", "198.51.100.10"),
            ("127.0.0.1", "192.0.2.10", "192.0.2.10"),
            ("192.0.2.10", "198.51.100.10", "192.0.2.10"),
        ] {
            let mut previous = Instance::default();
            previous.add_address(InternalIP, before);
            assert_eq!(primary_mappings(&document, source.parse().ok(), &previous)[0].private, expected);
        }
    }
}
