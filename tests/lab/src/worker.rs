//! A host as an operator meets it: real systemd, the shipped units and drop-ins, the manual's commands and a real
//! `kubeadm join`. Needs root.

use std::thread;

use crate::cluster::Cluster;
use crate::host::{HIDE_FIRMWARE, Host};
use crate::kubeadm::{TOKEN, kubeadm_config};
use crate::kubelet::{Kubelet, TUNABLES};
use crate::network::API_IP;
use crate::process::{Output, agent_binary, program, read, sh, write};
use crate::seal::DIR;
use crate::systemd::Systemd;

const REPOSITORY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");
/// What a container cannot meet: the kernel's build settings and control groups, and the machine's swap and size.
const BEYOND_THE_LAB: &str = "SystemVerification,Swap,NumCPU,Mem";

/// What the kubelet and kubeadm packages install, and a flag of the operator's.
const FILES: [(&str, &str); 5] = [
    ("systemd/system/kubelet.service", "[Service]\nExecStart=/usr/bin/kubelet\nRestart=always\nRestartSec=10\n"),
    (
        "systemd/system/kubelet.service.d/10-kubeadm.conf",
        r#"[Service]
Environment="KUBELET_KUBECONFIG_ARGS=--bootstrap-kubeconfig=/etc/kubernetes/bootstrap-kubelet.conf --kubeconfig=/etc/kubernetes/kubelet.conf"
Environment="KUBELET_CONFIG_ARGS=--config=/var/lib/kubelet/config.yaml"
EnvironmentFile=-/var/lib/kubelet/kubeadm-flags.env
EnvironmentFile=-/etc/default/kubelet
ExecStart=
ExecStart=/usr/bin/kubelet $KUBELET_KUBECONFIG_ARGS $KUBELET_CONFIG_ARGS $KUBELET_KUBEADM_ARGS $KUBELET_EXTRA_ARGS
"#,
    ),
    ("default/kubelet", "KUBELET_EXTRA_ARGS=--max-pods=17\n"),
    ("hosts", "127.0.0.1 localhost\n"),
    ("systemd/system/idle.target", "[Unit]\nWants=basic.target\n"),
];

/// containerd could not see a volume that the kubelet mounts inside the machine, so volumes stay plain directories.
const MOUNT: &str = "#!/bin/sh\ncase $* in */var/lib/kubelet/pods/*) ;; *) exec /usr/bin/mount \"$@\" ;; esac\n";

/// The manual's ways to set a worker up.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SetUp {
    Kubeadm,
    OwnIdentity,
    RegisterFirst,
}

/// The first block of code that holds `text`, in a file of the repository.
pub fn example(file: &str, text: &str) -> String {
    let page = read(&format!("{REPOSITORY}/{file}"));
    let mut examples = page.split("```").skip(1).step_by(2).filter_map(|block| Some(block.split_once('\n')?.1));
    examples.find(|example| example.contains(text)).unwrap_or_else(|| panic!("no {text} in {file}")).to_owned()
}

/// Its containerd runs outside the container, and shares the directories that it and the kubelet both need.
pub struct Worker<'a> {
    pub host: &'a Host,
    /// Absent only during a reboot.
    systemd: Option<Systemd>,
    pub runtime: Kubelet<'a>,
    cluster: &'a Cluster,
}

impl<'a> Worker<'a> {
    /// Once for the cluster: its controllers, what `kubeadm init` leaves for joining nodes, and the manifests.
    pub fn prepare(cluster: &Cluster) {
        cluster.init_with_kubeadm();
        for manifest in ["rbac", "peers", "peers-for-all-nodes", "settings"] {
            cluster.kubectl(&format!("apply -f '{REPOSITORY}/packaging/kubernetes/{manifest}.yaml'"));
        }
        Worker::unpack_programs();
    }

    /// The part of [`Self::prepare`] that leaves the cluster alone. The files lie over /usr, as the packages' would.
    pub fn unpack_programs() {
        write("usr/local/sbin/mount", MOUNT);
        sh(&format!(
            "cd {DIR}/usr; chmod +x local/sbin/mount; mkdir -p bin share/kube-node-agent lib/systemd/system
             cp '{}' bin/kube-node-agent; ln -s /opt/kubernetes/kubelet /opt/kubernetes/kubeadm bin
             cp -r '{REPOSITORY}/systemd/kubelet' share/kube-node-agent
             cp '{REPOSITORY}'/systemd/kube-node-agent* lib/systemd/system",
            agent_binary()
        ));
    }

    /// A fresh machine, with the packages installed and nothing set up.
    pub fn boot(cluster: &'a Cluster, host: &'a Host) -> Self {
        host.sh(
            "mkdir -p /run/kube-node-agent /var/lib/kubelet /var/lib/cni; mount -t tmpfs tmpfs /run/kube-node-agent
             touch /run/xtables.lock",
        );
        let runtime = Kubelet::install(cluster, host);
        let root = format!("{}/root", host.dir);
        for (path, content) in FILES {
            write(&format!("{root}/etc/{path}"), content);
        }
        host.sh(&format!(
            "cd {root}; cp -L /etc/passwd /etc/group /etc/os-release /etc/machine-id etc
             mkdir -p etc/kube-node-agent etc/kubernetes/manifests etc/sysctl.d /var/log/pods
             for folder in bin lib lib64 sbin; do ln -s usr/$folder $folder; done
             mkdir usr; mount -t overlay -o ro,lowerdir={DIR}/usr:/usr overlay usr"
        ));
        let mut worker = Worker { host, systemd: None, runtime, cluster };
        worker.start_systemd();
        worker
    }

    fn start_systemd(&mut self) {
        let Host { name, dir, .. } = self.host;
        // Of /proc/sys, only the settings of the host's own network namespace are writable.
        let script = format!(
            "export SYSTEMD_NSPAWN_API_VFS_WRITABLE=network
             exec systemd-nspawn --directory={dir}/root --machine={name} --network-namespace-path=/run/netns/{name} \
             --bind-ro=$(dirname '{}'):/opt/kubernetes --bind-ro={DIR}/cluster --bind={}:/etc/cni/net.d \
             --capability=CAP_NET_ADMIN --bind=/run/kube-node-agent --bind=/var/lib/kubelet --bind=/var/log/pods \
             --bind=/var/lib/cni --bind=/opt/cni --bind=/var/lib/kube-node-agent \
             --bind={dir}/node/containerd.sock:/run/containerd/containerd.sock {} -- systemd.unit=idle.target",
            program("kubelet"),
            self.runtime.cni_dir,
            Systemd::FLAGS
        );
        self.systemd = Some(Systemd::boot(&script, |command| self.host.start("systemd", command)));
        // The kubelet gets copies of the machine-wide settings that it writes, and an empty kernel log.
        self.sh(&format!(
            "cd /run; ln -s /dev/null /dev/kmsg; {HIDE_FIRMWARE}
             for name in {TUNABLES}; do
                 cat /proc/sys/$name > ${{name##*/}}; mount --bind ${{name##*/}} /proc/sys/$name
             done"
        ));
    }

    /// Cuts the power, and boots to a running kubelet. Only the disk and the host's addresses are as before.
    pub fn reboot(&mut self) {
        self.systemd = None;
        self.host.sh("rm -f /run/kube-node-agent/*; nft flush ruleset; echo 0 > /proc/sys/net/ipv4/ip_forward
                      ip route flush proto 107; for link in kube-vxlan4 $(ls /sys/class/net | grep kna); do ip link del $link || true; done");
        self.runtime.reboot();
        self.start_systemd();
        self.sh("systemctl start kubelet");
    }

    /// Runs a script on the machine, as root.
    pub fn run(&self, script: &str) -> Output {
        self.systemd.as_ref().expect("a booted machine").run(script)
    }

    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        self.run(script).success()
    }

    /// Runs the commands with which a page of the manual sets a machine up.
    pub fn follow(&self, set_up: SetUp) {
        // There is no cloud here, so the providerID comes from a template.
        let other_set_up = |drop_in| {
            example("docs/setup.md", drop_in).replace("cloudProvider: auto", "providerID: metal://{nodeName}")
        };
        match set_up {
            SetUp::Kubeadm => self.sh(example("README.md", "apt install").lines().last().unwrap()),
            SetUp::OwnIdentity => {
                let user = format!("kube-node-agent:{}", self.host.name);
                let issued = self.cluster.kubeconfig(&user, &["kube-node-agents"]);
                self.sh(&format!("install -m 600 {issued} /etc/kube-node-agent/kubeconfig"));
                self.sh(&other_set_up("20-external.conf"))
            }
            SetUp::RegisterFirst => self.sh(&other_set_up("20-register-first.conf")),
        };
    }

    /// The checks with which `kubeadm init` begins, for a cluster with this Service range.
    pub fn init_preflight(&self, service_cidrs: &str) -> Output {
        let config = write(&format!("cluster/init-{}.yaml", self.host.name), kubeadm_config(service_cidrs));
        self.run(&format!("kubeadm init phase preflight --config {config} --ignore-preflight-errors {BEYOND_THE_LAB}"))
    }

    pub fn join(&self) {
        self.sh(&format!(
            "timeout 150 kubeadm join {API_IP}:6443 --token {TOKEN} --discovery-token-unsafe-skip-ca-verification \
             --cri-socket unix:///run/containerd/containerd.sock --ignore-preflight-errors {BEYOND_THE_LAB}"
        ));
    }

    pub fn reset(&self) {
        self.sh("kubeadm reset --force --cri-socket unix:///run/containerd/containerd.sock");
    }

    pub fn kubelet_pid(&self) -> String {
        self.sh("systemctl show -P MainPID kubelet").trim().to_owned()
    }

    pub fn kubelet_arguments(&self) -> String {
        self.run(&format!("tr '\\0' ' ' < /proc/{}/cmdline", self.kubelet_pid())).stdout
    }
}

impl Drop for Worker<'_> {
    fn drop(&mut self) {
        if let Some(systemd) = &self.systemd
            && thread::panicking()
        {
            eprintln!("{}", systemd.run("journalctl -o cat -n 30 -u kubelet").stdout);
            eprintln!("{}", systemd.run("journalctl -o cat -n 40 -u 'kube-node-agent*'").stdout);
        }
    }
}
