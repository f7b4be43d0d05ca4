//! Tokens, identities and the manifests that give them their rights.

use lab::*;

pub const TOKEN_SECRET: &str = "0123456789abcdef";

/// Makes the bootstrap token whose ID is abcdef.
pub fn create_token(cluster: &Cluster) {
    let token = json!({"token-id": "abcdef", "token-secret": TOKEN_SECRET, "usage-bootstrap-authentication": "true"});
    let name = json!({"name": "bootstrap-token-abcdef"});
    let secret = json!({"metadata": name, "type": "bootstrap.kubernetes.io/token", "stringData": token});
    cluster.create("/api/v1/namespaces/kube-system/secrets", &secret);
}

pub fn token_kubeconfig(cluster: &Cluster) -> String {
    cluster.kubeconfig_with(json!({"token": format!("abcdef.{TOKEN_SECRET}")}))
}

pub fn let_tokens_join(cluster: &Cluster) {
    apply_manifests(cluster, &["bootstrap"]);
}

pub fn apply_manifests(cluster: &Cluster, names: &[&str]) {
    let file = |name| format!("-f '{}/packaging/kubernetes/{name}.yaml' ", env!("CARGO_MANIFEST_DIR"));
    cluster.kubectl(&format!("apply {}", names.iter().map(file).collect::<String>()));
}

pub fn own_kubeconfig(cluster: &Cluster, node: &str) -> String {
    cluster.kubeconfig(&format!("kube-node-agent:{node}"), &["kube-node-agents"])
}
