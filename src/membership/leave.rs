//! `leave`: retires this host, whether `join` or a person set it up.

use std::path::Path;
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Node;
use tokio::time::timeout;

use super::pod_network::remove_file;
use super::{Line, cleanup, config_file, drop_ins, unit};
use crate::agent::lock::{self, Lock};
use crate::api::{self, Credentials};
use crate::base::store::Stored;
use crate::cni::with_leases;
use crate::config::{Config, HostSettings, Mode, Place, StoredSettings};
use crate::doctor::KUBEADM_FILES;
use crate::host::Installed;
use crate::machine::Machine;
use crate::snapshot::survey;
use crate::{address, node, peers};

const API_DEADLINE: Duration = Duration::from_secs(20);

#[derive(Default)]
pub struct LeaveReport {
    pub lines: Vec<Line>,
    /// Steps for the operator, which this host cannot or may not take.
    pub left_to_do: Vec<String>,
}

pub async fn leave(config: &Config, config_file: &Path) -> LeaveReport {
    // These go first, or a kubelet that restarts would start the service again.
    let mut report = LeaveReport { lines: drop_ins::remove(), left_to_do: Vec::new() };
    if !report.lines.is_empty() && unit::is_installed().await == Ok(true) {
        report.lines.extend(unit::reload().await.err().map(Err));
    }
    retire(config, &mut report).await;
    // After a failure the settings are still needed, for the next try.
    if report.lines.iter().any(Result::is_err) {
        return report;
    }
    report.lines.extend(config_file::remove_block(config_file).await);
    if let Ok(Some(rest)) = config_file::read(config_file).await
        && let Err(why) =
            Place::find().and_then(|place| HostSettings::of_file(rest.as_bytes(), place)?.config(&Default::default()))
    {
        let file = config_file.display();
        report.left_to_do.push(format!("unless you join again, correct the settings that remain in {file}: {why}"));
    }
    let credentials = [Some(&config.kubeconfig), config.bootstrap_kubeconfig.as_ref()].into_iter().flatten();
    for file in credentials.filter(|file| file.exists() && !KUBEADM_FILES.iter().any(|theirs| file == theirs)) {
        report.left_to_do.push(format!("delete {} if nothing else needs these credentials", file.display()));
    }
    report
}

/// Stops the service, and takes back all that it did.
pub(super) async fn retire(config: &Config, report: &mut LeaveReport) {
    let lock = match stop(report).await {
        Ok(lock) => lock,
        Err(why) => return report.lines.push(Err(why)),
    };
    if has_had_a_node(config) {
        withdraw(config, report).await;
    }
    report.lines.extend(forget(config, &lock).await);
    if api::is_obtained_by_us(&config.kubeconfig) {
        report.lines.extend(remove_file(&config.kubeconfig));
    }
    if let Some(file) = config.bootstrap_kubeconfig.as_deref().filter(|file| api::is_written_by_join(file)) {
        report.lines.extend(remove_file(file));
    }
}

/// A host that joins again is a new one, and gets every default.
async fn forget(config: &Config, lock: &Lock) -> Vec<Line> {
    let mut lines = cleanup(config, lock).await;
    if lines.iter().all(Result::is_ok) {
        let kept_by_cleanup = [Installed::FILE, StoredSettings::FILE];
        lines.extend(kept_by_cleanup.iter().filter_map(|file| remove_file(&config.state_dir.join(file))));
    }
    lines
}

/// What `leave` does for the DaemonSet's pod, which has no unit, settings or credentials on the host.
pub async fn uninstall(config: &Config, node: &str, lock: &Lock) -> Vec<Line> {
    let withdrawn = match patch_node(config, node).await {
        Ok(Withdrawal::Done) => Ok(format!("withdrew the agent's annotations, labels and conditions from Node {node}")),
        Ok(Withdrawal::NoNode) => Ok(format!("there is no Node {node}")),
        Ok(Withdrawal::NodeOfAnotherMachine) => Err(format!("Node {node} has none of this host's addresses")),
        Err(why) => Err(format!("cannot withdraw from Node {node}: {why}")),
    };
    let mut lines = [vec![withdrawn], forget(config, lock).await].concat();
    lines.push(with_leases(|leases| leases.lock()?.remove_if_unused()).await.map(|is_removed| {
        if is_removed { "removed the pods' lease directory" } else { "left the leases of pods that still run" }
            .to_owned()
    }));
    lines
}

async fn stop(report: &mut LeaveReport) -> Result<Lock, String> {
    if unit::is_installed().await? {
        unit::stop_and_disable().await.map_err(|why| format!("{why}; run leave as root"))?;
        report.lines.push(Ok("stopped and disabled kube-node-agent.service".to_owned()));
    }
    lock::take("its routes and credentials stay. Stop it first").await.map_err(|failure| failure.to_string())
}

/// `kubeadm reset` removes the credentials, but not the agent's registration file.
fn has_had_a_node(config: &Config) -> bool {
    let was_registered = config.state_dir.join(node::Registered::FILE).exists();
    !config.is(Mode::RoutesOnly) && (was_registered || config.kubeconfig.exists())
}

enum Withdrawal {
    Done,
    NoNode,
    NodeOfAnotherMachine,
}

async fn withdraw(config: &Config, report: &mut LeaveReport) {
    let name = match node_name(config).await {
        Ok(name) => name,
        Err(why) => return report.left_to_do.push(format!("delete this host's Node, whose name is unknown: {why}")),
    };
    let unanswered = format!("no answer in {} s", API_DEADLINE.as_secs());
    let deletion = format!("kubectl delete node {name}");
    match timeout(API_DEADLINE, patch_node(config, &name)).await.unwrap_or(Err(unanswered)) {
        Ok(Withdrawal::NoNode) => {}
        Ok(Withdrawal::Done) => {
            report.lines.push(Ok(format!("withdrew the agent's annotations, labels and conditions from Node {name}")));
            let task = if config.is(Mode::Kubelet) { "if the kubelet goes too, delete" } else { "delete" };
            report.left_to_do.push(format!("{task} the Node, which a host may not: {deletion}"));
        }
        Ok(Withdrawal::NodeOfAnotherMachine) => {
            report.lines.push(Ok(format!("left Node {name} alone, since it describes another machine or address")));
            report.left_to_do.push(format!("only if that Node is this host's all the same, delete it: {deletion}"));
        }
        Err(why) => {
            tracing::warn!("cannot withdraw from Node {name}: {why}");
            report.left_to_do.push(format!("delete the Node, which may still advertise this host: {deletion}"));
            if config.is(Mode::Kubelet) {
                let annotations = format!("{}- {}-", peers::ANNOTATION, node::AGENT_ANNOTATION);
                let unlabel = format!("kubectl label node {name} {}-", api::RECORD_LABEL);
                let commands = format!("kubectl annotate node {name} {annotations} && {unlabel}");
                report.left_to_do.push(format!("or, if the kubelet stays: {commands}"));
            }
        }
    }
}

/// The name in the certificate is tried before the cloud's, which needs a request.
async fn node_name(config: &Config) -> Result<String, String> {
    let certificate = Credentials::read(&config.kubeconfig).ok().and_then(|credentials| credentials.certificate);
    let certified = certificate.and_then(|certificate| node::certified_name(&certificate.user));
    if let Some(name) = config.node.name.clone().or(certified) {
        return Ok(name);
    }
    let instance = survey::instance(config).await.map_err(|failure| failure.to_string())?;
    survey::name(config, &Machine::read(), instance.as_ref())
}

async fn patch_node(config: &Config, name: &str) -> Result<Withdrawal, String> {
    let api = survey::quiet_api(config);
    let Some(node) = api.get::<Node>(name).await.map_err(|error| error.to_string())? else {
        return Ok(Withdrawal::NoNode);
    };
    let host = address::Host::read_addresses().await.map_err(|error| survey::kernel_failure(error).to_string())?;
    let local = Vec::from_iter(host.addresses.iter().filter(|held| !held.duplicate).map(|held| held.ip()));
    if !node::describes_this_host(&node, config, &Machine::read(), &local) {
        return Ok(Withdrawal::NodeOfAnotherMachine);
    }
    let patch = node::withdrawal(&node, config, Timestamp::now());
    api.patch_status::<Node>(name, &patch).await.map_err(|error| error.to_string())?;
    api.delete_record(name).await.map_err(|error| error.to_string())?;
    Ok(Withdrawal::Done)
}
