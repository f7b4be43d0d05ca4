//! What `kubeadm init` leaves in a cluster for those who join it, made by the real kubeadm.

use serde_json::json;

use crate::cluster::Cluster;
use crate::network::API_IP;
use crate::process::{agent_binary, program, sh, write};
use crate::seal::DIR;

pub(crate) const TOKEN: &str = "abcdef.0123456789abcdef";

impl Cluster {
    /// Starts the controllers too, with the pod range 10.244.0.0/16.
    pub fn init_with_kubeadm(&self) {
        self.init_with_kubeadm_for("10.244.0.0/16", "");
    }

    /// `flags` are for the controller manager.
    pub fn init_with_kubeadm_for(&self, pod_ranges: &str, flags: &str) {
        self.start_controllers(pod_ranges, &format!("--controllers=bootstrapsigner {flags}"));
        let of_family = |range: &str| if range.contains(':') { "fd00:96::/112" } else { "10.96.0.0/16" };
        let config = kubeadm_config(&Vec::from_iter(pod_ranges.split(',').map(of_family)).join(","));
        let networking = format!("networking: {{podSubnet: '{pod_ranges}', ");
        write("cluster/kubeadm.yaml", config.replace("networking: {", &networking));
        self.kubeadm_phase("upload-config all");
        self.kubeadm_phase("bootstrap-token");
    }

    /// Runs a further phase of `kubeadm init`.
    pub fn kubeadm_phase(&self, phase: &str) {
        self.administer(&format!("kubeadm init phase {phase} --config cluster/kubeadm.yaml --kubeconfig $KUBECONFIG"));
    }

    /// Creates or replaces the cluster's settings.
    pub fn share_settings(&self, text: &str) {
        let path = "/api/v1/namespaces/kube-system/configmaps";
        let object = json!({"metadata": {"name": "kube-node-agent"}, "data": {"config.yaml": text}});
        if self.api("PUT", &format!("{path}/kube-node-agent"), &object).0 != 200 {
            self.create(path, &object);
        }
    }

    /// Runs a script as the administrator, with kubectl, kubeadm and the agent at hand.
    #[track_caller]
    pub fn administer(&self, script: &str) -> String {
        let folder = |file: String| file.rsplit_once('/').expect("a path").0.to_owned();
        let path = format!("'{}':'{}':$PATH", folder(program("kubectl")), folder(agent_binary()));
        sh(&format!("export HOME={DIR} PATH={path} KUBECONFIG={}; cd {DIR}\n{script}", self.admin_kubeconfig))
    }

    /// What follows `kubeadm join`, for a new token that is made with these flags.
    pub fn join_words(&self, flags: &str) -> String {
        let command = self.administer(&format!("kubeadm token create --print-join-command {flags}"));
        command.trim().strip_prefix("kubeadm join ").expect("a join command").to_owned()
    }
}

/// It names the version and pulls no image, so kubeadm looks for nothing outside the lab.
pub(crate) fn kubeadm_config(service_cidrs: &str) -> String {
    format!(
        "apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
bootstrapTokens: [{{token: {TOKEN}}}]
localAPIEndpoint: {{advertiseAddress: {API_IP}}}
nodeRegistration: {{criSocket: 'unix:///run/containerd/containerd.sock', imagePullPolicy: Never}}
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: {}
networking: {{serviceSubnet: '{service_cidrs}'}}
---
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
cgroupDriver: cgroupfs
cgroupsPerQOS: false
enforceNodeAllocatable: [none]
failSwapOn: false
localStorageCapacityIsolation: false
resolvConf: ''
volumePluginDir: /var/lib/kubelet/volumes
",
        sh(&format!("'{}' version -o short", program("kubeadm"))).trim()
    )
}
