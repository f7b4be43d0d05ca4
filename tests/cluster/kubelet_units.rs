//! The manual's three set-ups as an operator meets them: its commands, real systemd, the shipped unit and
//! drop-ins, and a real `kubeadm join`.

use std::thread;

use lab::*;

use crate::kubelet_identity::{apply_manifests, has_taint, own_kubeconfig};

const REPOSITORY: &str = env!("CARGO_MANIFEST_DIR");
const TOKEN: &str = "abcdef.0123456789abcdef";

/// What the kubelet and kubeadm packages install, and a flag of the operator's.
const FILES: [(&str, &str); 4] = [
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
];

/// Lays the programs and examples over /usr, where the packages would put them.
fn prepare_usr() {
    sh(&format!(
        "mkdir -p {DIR}/usr/bin {DIR}/usr/share/kube-node-agent; cd {DIR}/usr
         cp '{}' bin; ln -s /opt/kubernetes/kubelet /opt/kubernetes/kubeadm bin
         cp -r '{REPOSITORY}/systemd/kubelet' share/kube-node-agent",
        agent_binary()
    ));
}

/// Gives the lab's control plane what `kubeadm init` leaves for joining nodes.
fn prepare_for_joins(cluster: &Cluster) {
    let config = format!(
        "apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
bootstrapTokens: [{{token: {TOKEN}}}]
localAPIEndpoint: {{advertiseAddress: {API_IP}}}
nodeRegistration: {{criSocket: 'unix:///run/containerd/containerd.sock'}}
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: {}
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
    );
    let flags = format!("--config {} --kubeconfig {}", write("kubeadm.yaml", config), cluster.admin_kubeconfig);
    for phase in ["upload-config all", "bootstrap-token"] {
        sh(&format!("'{}' init phase {phase} {flags}", program("kubeadm")));
    }
}

/// A host that has booted systemd. Its containerd runs outside, and shares the CNI directory.
struct Machine<'a> {
    systemd: Systemd,
    _runtime: Kubelet<'a>,
}

impl<'a> Machine<'a> {
    fn boot(cluster: &'a Cluster, host: &'a Host) -> Self {
        let runtime = Kubelet::install(cluster, host);
        let Host { name, dir, .. } = host;
        let root = format!("{dir}/root");
        for (path, content) in FILES {
            write(&format!("{root}/etc/{path}"), content);
        }
        write(&format!("{root}/etc/systemd/system/idle.target"), "[Unit]\nWants=basic.target\n");
        host.sh(&format!(
            "cd {root}; cp -L /etc/passwd /etc/group /etc/os-release /etc/machine-id etc; mkdir etc/kube-node-agent
             cp '{REPOSITORY}/systemd/kube-node-agent.service' etc/systemd/system
             for folder in bin lib lib64 sbin; do ln -s usr/$folder $folder; done
             mkdir usr; mount -t overlay -o ro,lowerdir={DIR}/usr:/usr overlay usr"
        ));
        let script = format!(
            "exec systemd-nspawn --directory={root} --machine={name} --network-namespace-path=/run/netns/{name} \
             --bind-ro=$(dirname '{}'):/opt/kubernetes --bind-ro={DIR}/cluster --bind={}:/etc/cni/net.d \
             --bind={dir}/node/containerd.sock:/run/containerd/containerd.sock {} -- systemd.unit=idle.target",
            program("kubelet"),
            runtime.cni_dir,
            Systemd::FLAGS
        );
        let systemd = Systemd::boot(&script, |command| host.start("systemd", command));
        let machine = Machine { systemd, _runtime: runtime };
        // The kubelet gets copies of the machine-wide settings that it writes, and an empty kernel log.
        machine.sh("cd /run; ln -s /dev/null /dev/kmsg
            for name in vm/overcommit_memory vm/panic_on_oom kernel/panic kernel/panic_on_oops kernel/keys/root_maxkeys \
                        kernel/keys/root_maxbytes; do
                cat /proc/sys/$name > ${name##*/}; mount --bind ${name##*/} /proc/sys/$name
            done");
        machine
    }

    fn run(&self, script: &str) -> Output {
        self.systemd.run(script)
    }

    #[track_caller]
    fn sh(&self, script: &str) -> String {
        self.run(script).success()
    }

    /// Runs the commands with which a page of the manual sets a machine up.
    fn follow(&self, page: &str) {
        let text = read(&format!("{REPOSITORY}/docs/{page}.md"));
        let mut blocks = text.split("```").filter_map(|block| block.strip_prefix("sh\n"));
        let commands = blocks.find(|block| block.contains("config.yaml")).expect("commands that write the config");
        // There is no cloud here, so the providerID comes from a template.
        self.sh(&commands.replace("cloudProvider: auto", "providerID: metal://{nodeName}"));
    }

    fn join(&self) {
        self.sh(&format!(
            "timeout 150 kubeadm join {API_IP}:6443 --token {TOKEN} --discovery-token-unsafe-skip-ca-verification \
             --cri-socket unix:///run/containerd/containerd.sock --skip-phases preflight"
        ));
    }

    fn kubelet_arguments(&self) -> String {
        self.run("tr '\\0' ' ' < /proc/$(systemctl show -P MainPID kubelet)/cmdline").stdout
    }
}

impl Drop for Machine<'_> {
    fn drop(&mut self) {
        if thread::panicking() {
            eprintln!("{}", self.run("journalctl -o cat -n 40 -u kubelet -u kube-node-agent").stdout);
        }
    }
}

#[test]
#[ignore = "needs root"]
fn kubeadm_joins_machines_set_up_by_the_manual() {
    sealed_as_root(|| {
        let network = Network::new();
        let cluster = &Cluster::start(&network);
        cluster.start_controllers("10.244.0.0/16", "--controllers=bootstrapsigner");
        prepare_for_joins(cluster);
        apply_manifests(cluster, &["rbac", "peers", "peers-for-all-nodes"]);
        prepare_usr();

        let join = |n, page, added_flag: &str| {
            let host = network.host(n);
            // As on many virtual machines, the default route leaves by an address that the cluster cannot reach.
            host.add_nic("nat", &["10.0.2.15/24"]);
            host.sh("ip route replace default via 10.0.2.2");
            let (name, machine) = (&host.name, Machine::boot(cluster, &host));
            if page == "setup-own-identity" {
                machine
                    .sh(&format!("install -m 600 {} /etc/kube-node-agent/kubeconfig", own_kubeconfig(cluster, name)));
            }
            machine.follow(page);
            machine.join();
            wait_eq(&format!("{page}: Ready"), "True", || cluster.condition(name, "Ready")["status"].take());
            wait(&format!("{page}: the taint to go"), || !has_taint(&cluster.node(name)));
            let node = cluster.node(name);
            assert_eq!(node["spec"]["providerID"], format!("metal://{name}"));
            assert_eq!(node["status"]["capacity"]["pods"], "17", "KUBELET_EXTRA_ARGS still counts");
            assert_eq!(cluster.addresses(name, "InternalIP"), [&*host.ip]);
            assert!(machine.kubelet_arguments().contains(added_flag));

            // Once a machine has joined, its kubelet starts even though the agent cannot.
            machine.sh("echo 'mistyped: true' > /etc/kube-node-agent/config.yaml; systemctl stop kube-node-agent");
            machine.sh("systemctl restart kubelet");
            wait("the kubelet to start again", || machine.kubelet_arguments().contains(added_flag));
            node
        };
        thread::scope(|scope| {
            scope.spawn(|| join(1, "setup-kubeadm", "--node-ip=192.0.2.11"));
            scope.spawn(|| join(2, "setup-own-identity", "--cloud-provider=external"));
            let node = join(3, "setup-register-first", "--cloud-provider=external");
            assert_eq!(node["metadata"]["labels"]["example.com/pool"], "spot");
        });
    });
}
