//! Pods that CNI plugins attach from the agent's file, called as a container runtime would call them.

use serde_json::{Value, json};

use crate::host::{Host, Pod};
use crate::process::{Output, write};
use crate::vm::Vm;

pub const CNI_FILE: &str = "/etc/cni/net.d/10-kube-node-agent.conflist";
/// The agent's note that it has set the host up for pods in this boot. The host's shell expands the path.
pub const BOOT_NOTE: &str = "/run/kube-node-agent/pods-$(stat -L -c %i /proc/self/ns/net).boot";
/// Where the runtime looks for plugins. It is empty until an agent has run.
pub const CNI_BIN: &str = "/opt/cni/bin";
/// The standard plugins, where neither the agent nor the runtime looks.
pub const CNI_PLUGINS: &str = "/run/lab/standard-plugins";

impl Host {
    /// Waits until the host is set up for pods, and starts one.
    #[track_caller]
    pub fn cni_pod(&self, name: &str) -> Pod {
        self.try_cni_pod(name, &json!([])).unwrap_or_else(|refusal| panic!("{name} did not start: {refusal}"))
    }

    /// `ports` are the runtime's `portMappings`. The error is the plugin's.
    pub fn try_cni_pod(&self, name: &str, ports: &Value) -> Result<Pod, Value> {
        let mut pod = Host::isolated(name);
        (pod.ip, pod.ip6) = attach(|script| self.run(script), name, ports)?;
        Ok(pod)
    }

    /// As [`Host::cni_pod`], with a TCP hostPort.
    #[track_caller]
    pub fn cni_pod_with_host_port(&self, name: &str, host_port: u16, port: u16) -> Pod {
        self.try_cni_pod(name, &json!([{"hostPort": host_port, "containerPort": port, "protocol": "tcp"}])).unwrap()
    }

    /// Waits until the host is set up for pods, and returns what a runtime would pass to the file's first plugin.
    pub fn cni_config(&self) -> Value {
        configs(|script| self.run(script)).remove(0)
    }

    /// One call of the plugin that `config` names, for the network namespace `pod`.
    pub fn cni(&self, command: &str, pod: &str, config: &Value) -> Output {
        self.run(&cni_command(command, pod, config))
    }

    /// Copies these standard plugins to where the runtime looks.
    pub fn install_cni_plugins(&self, names: &str) {
        self.sh(&format!("cd {CNI_PLUGINS}; install -D -t {CNI_BIN} {names}"));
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

/// The shell's command for one call.
pub fn cni_command(command: &str, pod: &str, config: &Value) -> String {
    let input = write(&format!("cni/{:016x}.json", fastrand::u64(..)), config.to_string());
    format!(
        "CNI_COMMAND={command} CNI_CONTAINERID={pod} CNI_NETNS=/run/netns/{pod} CNI_IFNAME=eth0 CNI_PATH={CNI_BIN} \
         {CNI_BIN}/{} < {input}",
        config["type"].as_str().unwrap()
    )
}

fn configs(run: impl Fn(&str) -> Output) -> Vec<Value> {
    // The agent writes the file and then the note, so the note is looked at first.
    let read = format!("noted=true; test -e {BOOT_NOTE} || noted=false; cat {CNI_FILE}; $noted");
    let list: Value = crate::wait_for("the host to be set up for pods", || {
        let output = run(&read);
        let list: Value = output.stdout.parse().ok()?;
        (output.ok() || list["plugins"][0]["type"] == "bridge").then_some(list)
    });
    let mut plugins = list["plugins"].as_array().unwrap().clone();
    for config in &mut plugins {
        (config["name"], config["cniVersion"]) = (list["name"].clone(), list["cniVersion"].clone());
    }
    plugins
}

fn attach(run: impl Fn(&str) -> Output, pod: &str, ports: &Value) -> Result<(String, String), Value> {
    let mut result = Value::Null;
    for mut config in configs(&run) {
        config["prevResult"] = result;
        config["runtimeConfig"] = json!({"portMappings": ports});
        let output = run(&cni_command("ADD", pod, &config));
        result = output.json();
        if !output.ok() {
            return Err(result);
        }
    }
    let addresses = result["ips"].as_array().unwrap().iter().filter_map(|ip| ip["address"].as_str()?.split('/').next());
    let first = |is_ipv6| addresses.clone().find(|it| it.contains(':') == is_ipv6).unwrap_or_default().to_owned();
    Ok((first(false), first(true)))
}
