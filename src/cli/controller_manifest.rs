//! The controller's manifest, with only the rights that its flags need. Pure.

use serde_json::{Value, json};

use super::template;
use crate::config::{ControllerConfig, Keys};

const RIGHTS: &str = include_str!("../../packaging/controller/rights.yaml");
const DAEMON_SET: &str = include_str!("../../packaging/controller/daemonset.yaml");
const METRICS_ADDRESS: &str = "127.0.0.1:9108";

/// With an image, it also runs the controller.
pub fn manifest(image: Option<&str>, flags: &Keys) -> Result<String, String> {
    if flags.contains_key("kubeconfig") {
        return Err("--kubeconfig has no place in a manifest; give it to kubectl".to_owned());
    }
    let mut keys = flags.clone();
    keys.entry("metricsAddress".to_owned()).or_insert_with(|| METRICS_ADDRESS.to_owned());
    let config = ControllerConfig::of_keys(&keys)?;
    let settings = serde_saphyr::to_string(&keys).map_err(|error| error.to_string())?;
    let probed = template::probe_address(config.metrics_address)?;

    let rule = |group: &str, resource: &str, verb: &str| json!({"apiGroups": [group], "resources": [resource], "verbs": [verb]});
    let (mut rules, mut lease_rules) = (Vec::new(), Vec::new());
    if let Some(cloud) = &config.cloud {
        rules.push(rule("", "nodes", "get"));
        rules.extend((!cloud.route_tables.is_empty()).then(|| rule("", "nodes/status", "patch")));
        rules.extend(cloud.deletes_gone_nodes.then(|| rule("", "nodes", "delete")));
        lease_rules.extend(cloud.deletes_gone_nodes.then(|| rule("coordination.k8s.io", "leases", "get")));
    }
    let value = |name: &str| match name {
        "CLOUD_RULES" => json!(rules),
        "LEASE_RULES" => json!(lease_rules),
        "IMAGE" => json!(image),
        "SETTINGS" => json!(settings),
        "PROBE_HOST" => json!(probed.ip()),
        "PROBE_PORT" => json!(probed.port()),
        _ => Value::Null,
    };
    let parts = [RIGHTS].into_iter().chain(image.map(|_| DAEMON_SET));
    Ok(Vec::from_iter(parts.map(|part| template::fill(part, value))).join("---\n"))
}
