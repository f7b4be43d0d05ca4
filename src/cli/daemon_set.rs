//! Fills in the DaemonSet's manifest. Pure.

use serde_json::{Value, json};

use super::template;
use crate::cni::install::DEFAULT_DIRECTORY;
use crate::config::{DEFAULT_CNI_CONF_DIR, HostSettings, Keys, Place};

const RIGHTS: &str = include_str!("../../packaging/daemonset/rights.yaml");
const TEMPLATE: &str = include_str!("../../packaging/daemonset/daemonset.yaml");
const METRICS_ADDRESS: &str = "127.0.0.1:9107";

#[derive(Clone, Copy, PartialEq)]
pub enum Job {
    Run,
    Uninstall,
}

pub fn image(text: &str) -> Result<String, String> {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"._-/:@[]".contains(&byte);
    if text.is_empty() || !text.bytes().all(is_allowed) {
        return Err("give an image such as registry.example.com/kube-node-agent:1.2.3".to_owned());
    }
    Ok(text.to_owned())
}

pub fn manifest(job: Job, image: &str, flags: &Keys) -> Result<String, String> {
    let mut keys = flags.clone();
    keys.entry("metricsAddress".to_owned()).or_insert_with(|| METRICS_ADDRESS.to_owned());
    let settings = serde_saphyr::to_string(&keys).map_err(|error| error.to_string())?;
    let pod = Place::Pod { node_name: "node".to_owned(), kubeconfig: "kubeconfig".into() };
    let config = HostSettings::of_file(settings.as_bytes(), pod)?.config(&Default::default())?;
    let probed = template::probe_address(config.metrics_address)?;
    let value = |name: &str| match name {
        "IMAGE" => json!(image),
        "COMMAND" => json!(if job == Job::Run { "run" } else { "uninstall" }),
        "MAX_UNAVAILABLE" => json!(if job == Job::Run { "10%" } else { "100%" }),
        "SETTINGS" => json!(settings),
        "PROBE_HOST" => json!(probed.ip()),
        "PROBE_PORT" => json!(probed.port()),
        "CNI_CONF_DIR" => json!(config.pod_setup.wanted_dir(config.mode).unwrap_or(DEFAULT_CNI_CONF_DIR.as_ref())),
        "CNI_BIN_DIR" => json!(keys.get("cniBinDir").map_or(DEFAULT_DIRECTORY, String::as_str)),
        _ => Value::Null,
    };
    Ok(format!("{RIGHTS}---\n{}", template::fill(TEMPLATE, value)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pod_template(flags: &[(&str, &str)]) -> Result<Value, String> {
        let flags = flags.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect();
        let text = manifest(Job::Run, "a/b@sha256:1", &flags)?;
        assert!(!text.contains("null"));
        let daemon_set: Value = crate::base::yaml::parse(text.rsplit("\n---\n").next().unwrap().as_bytes()).unwrap();
        Ok(daemon_set["spec"]["template"].clone())
    }

    #[test]
    fn flags_reach_the_pod_as_text_and_move_its_mounts_and_probes() {
        let directory = "/a \"b\"\n---\n@IMAGE@ $(HOME): #";
        let pod = pod_template(&[("cniBinDir", directory), ("metricsAddress", "[::]:9200")]).unwrap();
        let settings = pod["metadata"]["annotations"]["kube-node-agent/config"].as_str().unwrap();
        assert_eq!(crate::config::keys_in(settings.as_bytes()).unwrap()["cniBinDir"], directory);
        let volumes = pod["spec"]["volumes"].as_array().unwrap();
        assert!(volumes.iter().any(|volume| volume["hostPath"]["path"] == directory));
        let container = &pod["spec"]["containers"][0];
        assert_eq!(
            container["readinessProbe"]["httpGet"],
            json!({"host": "127.0.0.1", "port": 9200, "path": "/readyz"})
        );
        assert_eq!(container["image"], "a/b@sha256:1");
    }

    #[test]
    fn what_a_pod_cannot_have_is_refused() {
        for (key, value) in [("register", "true"), ("stateDir", "/a"), ("metricsAddress", "192.0.2.1:9107")] {
            assert!(pod_template(&[(key, value)]).is_err(), "{key}");
        }
        assert!(image("a\nb: c").is_err() && image("").is_err());
    }
}
