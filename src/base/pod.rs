//! Whether this process runs in the pod of `manifests daemonset`.

use std::sync::LazyLock;

/// The pod's service account, as the API server names it.
pub const USER: &str = "system:serviceaccount:kube-system:kube-node-agent";
pub const LIMITS: &str = "a pod cannot choose the kubelet's address, lift a taint, guard the host from boot, start \
                          while the API server is down, or keep a network manager off its routes; the package can";

/// The Node that the pod runs on. The manifest puts it in the environment.
pub fn node_name() -> Option<&'static str> {
    static NAME: LazyLock<Option<String>> = LazyLock::new(|| std::env::var("KUBE_NODE_AGENT_POD_NODE").ok());
    NAME.as_deref()
}

pub fn is_in_pod() -> bool {
    node_name().is_some()
}
