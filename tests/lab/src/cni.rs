//! Pods that the real CNI plugins attach, from the agent's file, as a container runtime would have them do.

use serde_json::{Value, json};

use crate::host::{Host, Pod};
use crate::process::{Output, write};
use crate::vm::Vm;

pub const CNI_FILE: &str = "/etc/cni/net.d/10-kube-node-agent.conflist";
/// Where Debian's package puts them.
pub const CNI_PLUGINS: &str = "/usr/lib/cni";

impl Host {
    /// Waits for the CNI file, and starts a pod.
    #[track_caller]
    pub fn cni_pod(&self, name: &str) -> Pod {
        self.try_cni_pod(name).unwrap_or_else(|refusal| panic!("{name} did not start: {refusal}"))
    }

    /// The error is the plugin's.
    pub fn try_cni_pod(&self, name: &str) -> Result<Pod, String> {
        let mut pod = Host::isolated(name);
        (pod.ip, pod.ip6) = attach(|script| self.run(script), name, &json!([]))?;
        Ok(pod)
    }

    /// As [`Host::cni_pod`], with a TCP hostPort.
    #[track_caller]
    pub fn cni_pod_with_host_port(&self, name: &str, host_port: u16, port: u16) -> Pod {
        let mut pod = Host::isolated(name);
        let ports = json!([{"hostPort": host_port, "containerPort": port, "protocol": "tcp"}]);
        (pod.ip, pod.ip6) = attach(|script| self.run(script), name, &ports).unwrap();
        pod
    }
}

impl Vm {
    /// Starts a pod in a namespace that `ip netns exec` knows, and returns its IPv4 and IPv6 addresses.
    #[track_caller]
    pub fn cni_pod(&self, name: &str) -> (String, String) {
        self.sh(&format!("ip netns add {name}"));
        attach(|script| self.run(script), name, &json!([])).unwrap()
    }
}

fn attach(run: impl Fn(&str) -> Output, pod: &str, ports: &Value) -> Result<(String, String), String> {
    let list: Value = crate::wait_for("the CNI file", || run(&format!("cat {CNI_FILE}")).stdout.parse().ok());
    let mut result = Value::Null;
    for plugin in list["plugins"].as_array().unwrap() {
        let mut config = plugin.clone();
        (config["name"], config["cniVersion"]) = (list["name"].clone(), list["cniVersion"].clone());
        config["prevResult"] = result;
        config["runtimeConfig"] = json!({"portMappings": ports});
        let input = write(&format!("cni/{:016x}.json", fastrand::u64(..)), config.to_string());
        let output = run(&format!(
            "CNI_COMMAND=ADD CNI_CONTAINERID={pod} CNI_NETNS=/run/netns/{pod} CNI_IFNAME=eth0 CNI_PATH={CNI_PLUGINS} \
             {CNI_PLUGINS}/{} < {input}",
            plugin["type"].as_str().unwrap()
        ));
        if !output.ok() {
            return Err(output.stdout + &output.stderr);
        }
        result = output.json();
    }
    let addresses = result["ips"].as_array().unwrap().iter().filter_map(|ip| ip["address"].as_str()?.split('/').next());
    let first = |is_ipv6| addresses.clone().find(|it| it.contains(':') == is_ipv6).unwrap_or_default().to_owned();
    Ok((first(false), first(true)))
}
