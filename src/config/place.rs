//! Where the agent runs, which decides what it is with no `mode`, and whose credentials it takes.

use std::env;
use std::net::IpAddr;
use std::path::{Path, PathBuf};

use serde_json::json;

use crate::base::pod;

pub const KUBELET_KUBECONFIG: &str = "/etc/kubernetes/kubelet.conf";
/// The service's sandbox hides other processes, and before `kubeadm` has run there is only the program.
const SIGNS_OF_A_KUBELET: [&str; 4] =
    [KUBELET_KUBECONFIG, "/usr/bin/kubelet", "/usr/local/bin/kubelet", "/opt/bin/kubelet"];
/// From kubeadm's ConfigMap `kube-proxy`. It has the pod's own token, and an address that needs no kube-proxy.
const KUBE_PROXY_KUBECONFIG: &str = "/var/lib/kube-proxy/kubeconfig.conf";
const SERVICE_KUBECONFIG: &str = "/tmp/kubeconfig";
const SERVICE_ACCOUNT: &str = "/var/run/secrets/kubernetes.io/serviceaccount";

#[derive(Clone, Debug, PartialEq)]
pub enum Place {
    WithoutKubelet,
    BesideKubelet,
    Pod { node_name: String, kubeconfig: PathBuf },
}

impl Place {
    /// Blocks.
    pub fn find() -> Result<Place, String> {
        if let Some(name) = pod::node_name() {
            return Ok(Place::Pod { node_name: super::node_name(name)?, kubeconfig: pod_kubeconfig()? });
        }
        let has_kubelet = SIGNS_OF_A_KUBELET.iter().any(|file| Path::new(file).exists());
        Ok(if has_kubelet { Place::BesideKubelet } else { Place::WithoutKubelet })
    }
}

/// Without kube-proxy's, writes one for the Service `kubernetes`. Neither holds a secret.
pub(super) fn pod_kubeconfig() -> Result<PathBuf, String> {
    if Path::new(KUBE_PROXY_KUBECONFIG).exists() {
        return Ok(KUBE_PROXY_KUBECONFIG.into());
    }
    let variable = |name: &str| env::var(name).map_err(|error| format!("cannot find the API server: {name}: {error}"));
    let (host, port) = (variable("KUBERNETES_SERVICE_HOST")?, variable("KUBERNETES_SERVICE_PORT")?);
    let host = if matches!(host.parse(), Ok(IpAddr::V6(_))) { format!("[{host}]") } else { host };
    let cluster = json!({"server": format!("https://{host}:{port}"), "certificate-authority": format!("{SERVICE_ACCOUNT}/ca.crt")});
    let kubeconfig = json!({
        "current-context": "pod",
        "clusters": [{"name": "pod", "cluster": cluster}],
        "contexts": [{"name": "pod", "context": {"cluster": "pod", "user": "pod"}}],
        "users": [{"name": "pod", "user": {"tokenFile": format!("{SERVICE_ACCOUNT}/token")}}],
    });
    if !Path::new(SERVICE_KUBECONFIG).exists() {
        std::fs::write(SERVICE_KUBECONFIG, kubeconfig.to_string())
            .map_err(|error| format!("cannot write {SERVICE_KUBECONFIG}: {error}; mount an emptyDir there"))?;
    }
    Ok(SERVICE_KUBECONFIG.into())
}
