//! The controller, with only the rights that its manifest gives.

mod aws;
mod blocks;
mod kubeadm;

use lab::*;

use crate::support::*;

const MANUAL: &str = "docs/controller.md";
const USER: &str = "kube-node-agent-controller";
const LEASE: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/kube-node-agent-controller";

/// Applies the manifest for these flags, and returns a kubeconfig once its rights are in force.
fn grant(cluster: &Cluster, flags: &str) -> String {
    cluster.administer(&example(MANUAL, "manifests controller").replace(" |", &format!(" {flags} |")));
    wait("the rights", || may(cluster, "list", "", "pods", "kube-system"));
    cluster.kubeconfig(USER, &[])
}

fn may(cluster: &Cluster, verb: &str, group: &str, resource: &str, namespace: &str) -> bool {
    let (resource, subresource) = resource.split_once('/').unwrap_or((resource, ""));
    let asked =
        json!({"verb": verb, "group": group, "resource": resource, "subresource": subresource, "namespace": namespace});
    let review = json!({"spec": {"user": USER, "resourceAttributes": asked}});
    cluster.create("/apis/authorization.k8s.io/v1/subjectaccessreviews", &review)["status"]["allowed"] == true
}

/// With no capability. `variables` are for its environment.
fn start_controller(host: &Host, variables: &str, flags: &str) -> Process {
    let unprivileged = "setpriv --inh-caps=-all --bounding-set=-all";
    host.start(
        "controller",
        &format!("env {variables} {unprivileged} '{}' controller {METRICS} {flags}", agent_binary()),
    )
}

fn pod_cidrs(cluster: &Cluster, node: &str) -> Vec<String> {
    serde_json::from_value(cluster.node(node)["spec"]["podCIDRs"].take()).unwrap_or_default()
}

#[track_caller]
fn wait_for_pod_cidrs(cluster: &Cluster, node: &str) -> Vec<String> {
    wait_for(&format!("the pod CIDRs of {node}"), || Some(pod_cidrs(cluster, node)).filter(|cidrs| !cidrs.is_empty()))
}

fn status(cluster: &Cluster, flags: &str) -> Output {
    run(&format!("'{}' status {flags} --kubeconfig {}", agent_binary(), cluster.admin_kubeconfig))
}

/// The controller's warnings, as `status` shows them.
fn controller_warnings(cluster: &Cluster) -> String {
    status(cluster, "-o json").json()["controller"]["warnings"].to_string()
}

#[track_caller]
fn wait_warning(cluster: &Cluster, facts: &[&str]) {
    wait(&format!("a warning with {facts:?}"), || {
        let warnings = controller_warnings(cluster);
        facts.iter().all(|fact| warnings.contains(fact))
    });
}
