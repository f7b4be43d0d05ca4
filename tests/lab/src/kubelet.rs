//! A real kubelet with its own containerd, able to run pods. Needs root.
//!
//! Its pods' image is made on the spot from busybox, so nothing is pulled.

use std::path::Path;

use serde_json::{Value, json};

use crate::cluster::Cluster;
use crate::host::{Host, Pod};
use crate::process::{Output, Process, program, sh, write};
use crate::seal::is_root;
use crate::wait::wait;

/// Holds one file, /busybox.
pub const IMAGE: &str = "lab.example/busybox:1";

/// Machine-wide settings that the kubelet writes at start. It is given copies.
pub(crate) const TUNABLES: &str = "vm/overcommit_memory vm/panic_on_oom kernel/panic kernel/panic_on_oops \
                        kernel/keys/root_maxkeys kernel/keys/root_maxbytes";

pub struct Kubelet<'a> {
    /// Where containerd looks for CNI files. The host also sees it as /etc/cni/net.d.
    pub cni_dir: String,
    /// The path of the kubelet's kubeconfig.
    pub kubeconfig: String,
    cluster: &'a Cluster,
    host: &'a Host,
    dir: String,
    containerd: Process,
}

impl<'a> Kubelet<'a> {
    /// Starts containerd on `host`. The kubelet waits for [`Self::start`].
    pub fn install(cluster: &'a Cluster, host: &'a Host) -> Self {
        assert!(is_root(), "a kubelet needs root");
        let (dir, cni_dir) = (format!("{}/node", host.dir), format!("{}/etc/cni/net.d", host.dir));
        host.sh(&format!(
            "mkdir -p {dir}/tunables {cni_dir}; mount -t tmpfs tmpfs /var/log; cd {dir}/tunables
             for name in {TUNABLES}; do
                 cat /proc/sys/$name > ${{name##*/}}; mount --bind ${{name##*/}} /proc/sys/$name
             done"
        ));
        let config = format!(
            r#"version = 2
               root = "{dir}/root"
               state = "{dir}/state"
               grpc.address = "{dir}/containerd.sock"
               disabled_plugins = ["io.containerd.internal.v1.opt"]
               [plugins."io.containerd.grpc.v1.cri"]
               sandbox_image = "{IMAGE}"
               restrict_oom_score_adj = true
               disable_apparmor = true
               containerd.snapshotter = "native"
               cni.conf_dir = "{cni_dir}""#
        );
        write(&format!("{dir}/containerd.toml"), config);
        let containerd = start_containerd(host, &dir);
        let image = build_image(&format!("{dir}/image"));
        let kubeconfig = cluster.node_kubeconfig(&host.name);
        let kubelet = Self { cni_dir, kubeconfig, cluster, host, dir, containerd };
        kubelet.import_image(&image);
        kubelet
    }

    pub fn import_image(&self, archive: &str) {
        self.host.sh(&format!("{} images import --snapshotter native {archive}", ctr(&self.dir)));
    }

    /// What a reboot does to the runtime: every container ends, and containerd starts afresh.
    pub(crate) fn reboot(&mut self) {
        self.end_containers();
        self.containerd.stop();
        self.host.sh(&format!("rm -f {}/containerd.sock", self.dir));
        self.containerd = start_containerd(self.host, &self.dir);
    }

    fn end_containers(&self) {
        let ctr = ctr(&self.dir);
        self.host.run(&format!("{ctr} tasks list --quiet | xargs -r -n 30 -P 4 timeout 60 {ctr} tasks delete --force"));
    }

    /// Starts the kubelet, with further `flags`.
    pub fn start(&self, flags: &str) -> Process {
        let Self { dir, kubeconfig, .. } = self;
        let config = json!({
            "apiVersion": "kubelet.config.k8s.io/v1beta1",
            "kind": "KubeletConfiguration",
            "containerRuntimeEndpoint": format!("unix://{dir}/containerd.sock"),
            "cgroupsPerQOS": false,
            "enforceNodeAllocatable": [],
            "failSwapOn": false,
            "resolvConf": "",
            "localStorageCapacityIsolation": false,
            "volumePluginDir": format!("{dir}/volumes"),
        });
        let config = write(&format!("{dir}/kubelet.json"), config.to_string());
        let command = format!("'{}' --config={config} --kubeconfig={kubeconfig} {flags}", program("kubelet"));
        self.host.start("kubelet", &command)
    }

    /// Creates a pod on this Node that runs a busybox shell script, with the label `app=NAME`.
    pub fn run_pod(&self, name: &str, script: &str) {
        let mut pod = self.manifest(name, &json!([]));
        pod["spec"]["containers"][0]["command"] = json!(["/busybox", "sh", "-c", script]);
        self.create_pod(&pod);
    }

    /// An idle pod for this Node, with the label `app=NAME` and these `ports` on its container.
    pub fn manifest(&self, name: &str, ports: &Value) -> Value {
        let container = json!({"name": "main", "image": IMAGE, "imagePullPolicy": "Never", "ports": ports});
        let spec = json!({
            "nodeName": self.host.name,
            "terminationGracePeriodSeconds": 1,
            "automountServiceAccountToken": false,
            "containers": [container],
        });
        json!({"metadata": {"name": name, "labels": {"app": name}}, "spec": spec})
    }

    pub fn create_pod(&self, manifest: &Value) {
        self.cluster.create("/api/v1/namespaces/default/pods", manifest);
    }

    /// Returns once the kubelet has torn the pod down.
    pub fn delete_pod(&self, name: &str) {
        self.cluster.delete(&format!("/api/v1/namespaces/default/pods/{name}"));
        wait(&format!("pod {name} to be gone"), || self.pod_status(name).is_null());
    }

    /// Waits until the pod runs, and lets the test work in its network namespace.
    #[track_caller]
    pub fn enter_pod(&self, name: &str) -> Pod {
        self.wait_for_pod(name);
        let status = self.pod_status(name);
        let id = status["containerStatuses"][0]["containerID"].as_str().unwrap().trim_start_matches("containerd://");
        let pid = self.host.sh(&format!("{} tasks list | awk '$1 == \"{id}\" {{ print $2 }}'", ctr(&self.dir)));
        sh(&format!("ip netns attach {name} {pid}"));
        let mut pod = Host::in_namespace(name);
        for address in status["podIPs"].as_array().unwrap().iter().map(|it| it["ip"].as_str().unwrap()) {
            *(if address.contains(':') { &mut pod.ip6 } else { &mut pod.ip }) = address.into();
        }
        pod
    }

    pub fn pod_status(&self, name: &str) -> Value {
        self.cluster.get(&format!("/api/v1/namespaces/default/pods/{name}"))["status"].clone()
    }

    /// Waits until the pod's container runs, and returns the pod's first address.
    #[track_caller]
    pub fn wait_for_pod(&self, name: &str) -> String {
        // The phase is also Running while a container waits for another try, as when the kubelet restarted during its start.
        crate::wait_eq(&format!("the state of pod {name}"), "running", || {
            let state = self.pod_status(name)["containerStatuses"][0]["state"].clone();
            if state["running"].is_object() { "running".to_owned() } else { state.to_string() }
        });
        self.pod_status(name)["podIP"].as_str().unwrap().into()
    }

    /// Runs a busybox command, such as "ping -c 1 10.244.2.2", in a running pod.
    #[track_caller]
    pub fn exec(&self, pod: &str, command: &str) -> Output {
        self.exec_program(&self.pod_status(pod), &format!("/busybox {command}"))
    }

    /// Runs any program in the running pod that has this status.
    #[track_caller]
    pub fn exec_program(&self, status: &Value, command: &str) -> Output {
        let id = status["containerStatuses"][0]["containerID"].as_str().expect("a running pod");
        let (id, exec_id) = (id.trim_start_matches("containerd://"), fastrand::u32(..));
        self.host.run(&format!("{} tasks exec --exec-id {exec_id} {id} {command}", ctr(&self.dir)))
    }
}

impl Drop for Kubelet<'_> {
    /// Containers end with the seal, but their control groups would stay on the machine.
    fn drop(&mut self) {
        self.end_containers();
        self.host.run("rmdir /sys/fs/cgroup/k8s.io /sys/fs/cgroup/*/k8s.io");
    }
}

fn start_containerd(host: &Host, dir: &str) -> Process {
    let containerd = host.start("containerd", &format!("containerd --config {dir}/containerd.toml"));
    wait("containerd's socket", || Path::new(&format!("{dir}/containerd.sock")).exists());
    containerd
}

fn ctr(dir: &str) -> String {
    format!("ctr --address {dir}/containerd.sock --namespace k8s.io")
}

/// Returns the path of the image's archive.
fn build_image(dir: &str) -> String {
    let digest = sh(&format!("mkdir {dir}; cd {dir}; tar -cf layer.tar -C /bin busybox; sha256sum layer.tar"));
    let config = json!({
        "architecture": if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" },
        "os": "linux",
        "config": {"Cmd": ["/busybox", "sleep", "3600"]},
        "rootfs": {"type": "layers", "diff_ids": [format!("sha256:{}", &digest[..64])]},
    });
    write(&format!("{dir}/config.json"), config.to_string());
    let manifest = json!([{"Config": "config.json", "RepoTags": [IMAGE], "Layers": ["layer.tar"]}]);
    write(&format!("{dir}/manifest.json"), manifest.to_string());
    sh(&format!("tar -cf {dir}.tar -C {dir} layer.tar config.json manifest.json"));
    format!("{dir}.tar")
}
