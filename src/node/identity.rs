//! The Node's name, providerID, labels and pod CIDRs, from the settings and the cloud. Pure.

use std::collections::BTreeMap;

use ipnet::IpNet;

use crate::api::node_of_user;
use crate::base::ip::Family;
use crate::cloud::Instance;
use crate::config::{self, Config, Mode, PodCidrs, ProviderId, check_pod_cidrs};
use crate::machine::{Machine, architecture};

/// Until a cloud has answered, this holds only what does not depend on it.
#[derive(Clone, Debug, PartialEq)]
pub struct Identity {
    pub awaits_cloud: bool,
    pub provider_id: Option<String>,
    pub labels: BTreeMap<String, String>,
    /// These never overwrite a label that another writer has set.
    pub extra_labels: BTreeMap<String, String>,
    pub pod_cidrs: Result<Vec<IpNet>, String>,
}

/// Beside a kubelet the name is the kubelet's choice, and a certificate made for one Node can write no other.
pub fn is_named_by_certificate(config: &Config) -> bool {
    config.is(Mode::Kubelet) && config.node.name.is_none() && config.bootstrap_kubeconfig.is_none()
}

/// `user` is the subject of the client certificate, if there is one.
pub fn node_name(
    config: &Config,
    machine: &Machine,
    instance: Option<&Instance>,
    user: Option<&str>,
) -> Result<String, String> {
    if let Some(name) = &config.node.name {
        return Ok(name.clone());
    }
    if is_named_by_certificate(config)
        && let Some(name) = user.and_then(certified_name)
    {
        return Ok(name);
    }
    if let Some(name) = instance.and_then(|instance| instance.node_name.clone()) {
        return Ok(name);
    }
    config::node_name(&machine.hostname).map_err(|why| format!("the hostname {why}; set --node-name"))
}

pub fn certified_name(user: &str) -> Option<String> {
    config::node_name(node_of_user(user)?).ok()
}

impl Identity {
    /// Fails if the providerID's template needs something that this machine lacks.
    pub fn new(
        config: &Config,
        machine: &Machine,
        name: &str,
        instance: Option<&Instance>,
    ) -> Result<Identity, String> {
        let standalone = config.is(Mode::Standalone);
        let provider_id = match &config.node.provider_id {
            Some(ProviderId::None) => None,
            Some(ProviderId::Template(template)) => Some(expand(template, machine, name)?),
            None if config.cloud.is_some() => instance.and_then(|instance| instance.provider_id.clone()),
            // `auto` may have missed a cloud, and a providerID cannot be corrected, so none is made up.
            None if config.stated_provider == Some(crate::cloud::Provider::Auto) => None,
            // Some cloud controllers do not delete a Node whose providerID has another scheme than theirs.
            None if standalone => Some(format!("kube-node-agent://{name}")),
            None => None,
        };
        let mut labels = if standalone { standalone_labels(name) } else { BTreeMap::new() };
        labels.extend(instance.iter().flat_map(|instance| instance.labels.clone()));
        labels.extend(config.node.labels.clone());
        Ok(Identity {
            awaits_cloud: config.cloud.is_some() && instance.is_none(),
            provider_id,
            labels,
            extra_labels: instance.map(|instance| instance.extra_labels.clone()).unwrap_or_default(),
            pod_cidrs: pod_cidrs(config, instance),
        })
    }
}

/// There is no `kubernetes.io/os`, so that most DaemonSets do not select the Node.
pub fn standalone_labels(name: &str) -> BTreeMap<String, String> {
    let labels = [
        ("kubernetes.io/hostname", name),
        ("kubernetes.io/arch", architecture()),
        ("node.kubernetes.io/exclude-from-external-load-balancers", "true"),
        ("node.kubernetes.io/exclude-disruption", "true"),
    ];
    // A name may be longer than a label's value.
    let fitting = labels.into_iter().filter(|(_, value)| crate::base::names::is_label_value(value));
    fitting.map(|(key, value)| (key.to_owned(), value.to_owned())).collect()
}

fn expand(template: &str, machine: &Machine, name: &str) -> Result<String, String> {
    let values = [
        ("{machineID}", machine.machine_id.as_str(), "/etc/machine-id"),
        ("{systemUUID}", &machine.system_uuid, "/sys/class/dmi/id/product_uuid (only root may read it)"),
        ("{nodeName}", name, "the Node's name"),
    ];
    let mut text = template.to_owned();
    for (placeholder, value, source) in values {
        let is_valid = !value.is_empty() && value != "uninitialized" && !value.contains(char::is_whitespace);
        if text.contains(placeholder) && !is_valid {
            return Err(format!("--provider-id (providerID) uses {placeholder}, but {source} gives no value"));
        }
        text = text.replace(placeholder, value);
    }
    Ok(text)
}

fn pod_cidrs(config: &Config, instance: Option<&Instance>) -> Result<Vec<IpNet>, String> {
    let cluster = &config.addresses.cluster_cidrs;
    match (&config.node.pod_cidrs, instance) {
        (PodCidrs::Fixed(ranges), _) => Ok(ranges.clone()),
        (PodCidrs::FromCloud, Some(instance)) => {
            let offered: Vec<IpNet> =
                Family::all_in(cluster).iter().filter_map(|family| family.net_in(&instance.pod_cidrs)).collect();
            check_pod_cidrs(&offered, cluster, &config.node.service_cidrs).map_err(|why| {
                format!("--pod-cidr cloud assigns nothing: {why}; give this machine a fitting alias range or prefix")
            })
        }
        _ => Ok(Vec::new()),
    }
}
