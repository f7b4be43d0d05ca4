//! Whether kube-controller-manager's allocator is on, or would come back. It would hand out the same blocks as ours, and
//! it exits at its next start if a Node lies outside its range. Pure.

use serde_json::Value;

use crate::base::text::excerpt;
use crate::base::yaml;

const FLAG: &str = "allocate-node-cidrs";

/// As Go reads a boolean flag.
fn is_true(value: &str) -> bool {
    ["1", "t", "true"].iter().any(|word| value.eq_ignore_ascii_case(word))
}

/// `kubeadm_config` is its ClusterConfiguration.
pub fn obstacles(pods: &[Value], kubeadm_config: Option<&str>) -> Vec<String> {
    let mut found = Vec::new();
    if let Some(pod) = pods.iter().find(|pod| allocates(pod)) {
        found.push(format!(
            "kube-controller-manager allocates pod CIDRs in the pod {}; give it --{FLAG}=false, in \
             /etc/kubernetes/manifests on each control-plane host",
            excerpt(pod["metadata"]["name"].as_str().unwrap_or_default())
        ));
    }
    if kubeadm_config.is_some_and(returns_with_upgrade) {
        found.push(format!(
            "`kubeadm upgrade` would switch kube-controller-manager's allocator on; take podSubnet, and any {FLAG}, \
             out of the ConfigMap kube-system/kubeadm-config"
        ));
    }
    found
}

fn allocates(pod: &Value) -> bool {
    pod["spec"]["containers"].as_array().into_iter().flatten().any(|container| {
        let items = ["command", "args"].into_iter().filter_map(|part| container[part].as_array()).flatten();
        // A shell may run the program, with all its flags in one item.
        let words = items.filter_map(Value::as_str).flat_map(str::split_whitespace);
        let mut values = words.filter_map(|word| {
            let (name, value) = word.split_once('=').unwrap_or((word, "true"));
            (name.strip_prefix("--")?.replace('_', "-") == FLAG).then_some(value.trim_matches(['"', '\'']))
        });
        values.next_back().is_some_and(is_true)
    })
}

/// kubeadm sets the flag if there is a `podSubnet`, and `extraArgs` override that.
pub fn returns_with_upgrade(kubeadm_config: &str) -> bool {
    let Ok(config) = yaml::parse::<Value>(kubeadm_config.as_bytes()) else { return false };
    let stated = match &config["controllerManager"]["extraArgs"] {
        Value::Array(arguments) => arguments.iter().rfind(|it| it["name"] == FLAG).map(|it| &it["value"]),
        // They are a mapping in kubeadm.k8s.io/v1beta3.
        arguments => arguments.get(FLAG),
    };
    match stated {
        Some(value) => value == true || value.as_str().is_some_and(is_true),
        None => config["networking"]["podSubnet"].as_str().is_some_and(|range| !range.is_empty()),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_last_flag_in_a_pod_counts() {
        for (command, args, expected) in [
            (json!(["kube-controller-manager", "--allocate-node-cidrs=true"]), json!(null), true),
            (json!(null), json!(["--allocate_node_cidrs"]), true),
            (json!(["sh", "-c", "exec kube-controller-manager --allocate-node-cidrs='True' -v=2"]), json!([]), true),
            (json!(["--allocate-node-cidrs=true"]), json!(["--allocate-node-cidrs=false"]), false),
            (json!(["kube-controller-manager", "--cluster-cidr=10.244.0.0/16"]), json!(null), false),
        ] {
            let pod = json!({"spec": {"containers": [{"command": command, "args": args}]}});
            assert_eq!(allocates(&pod), expected, "{pod}");
        }
    }

    #[test]
    fn kubeadm_brings_it_back_with_a_pod_subnet_unless_told_not_to() {
        let subnet = "networking: {podSubnet: 10.244.0.0/16}\n";
        for (networking, arguments, expected) in [
            (subnet, "[]", true),
            (subnet, "[{name: allocate-node-cidrs, value: 'false'}]", false),
            (subnet, "{allocate-node-cidrs: 'false'}", false),
            ("networking: {podSubnet: ''}\n", "[]", false),
            ("", "[{name: allocate-node-cidrs, value: 'false'}, {name: allocate-node-cidrs, value: true}]", true),
        ] {
            let config = format!("{networking}controllerManager: {{extraArgs: {arguments}}}");
            assert_eq!(returns_with_upgrade(&config), expected, "{config}");
        }
    }
}
