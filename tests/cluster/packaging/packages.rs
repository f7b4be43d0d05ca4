//! The packages: what they hold, and their whole life under real systemd, following the manual.

mod container;
mod joining;
mod upgrade;

use std::collections::BTreeSet;

use container::Container;
use lab::*;

use crate::support::*;

const SOURCE: &str = env!("CARGO_MANIFEST_DIR");
const CONFIG: &str = "/etc/kube-node-agent/config.yaml";
const PATH_UNIT: &str = "kube-node-agent-kubelet.path";
/// The manual gives this status line word for word.
const IN_ORDER: &str = "running, and all is in order";
const NEAR_PODS: &str = "10.244.200.0/24";

#[test]
fn all_packages_hold_the_same_files_and_lintian_finds_no_fault() {
    sealed(|| {
        let packages = package("deb rpm tar", "1.0");
        sh(&format!("lintian --fail-on error {packages}/*.deb"));
        let files = |command: String| -> BTreeSet<String> {
            let listing = sh(&format!("{command} | awk '/^-/ {{print $NF}}' | sed 's/^[.]//'"));
            listing.lines().map(|path| path.replace("vendor-completions", "site-functions")).collect()
        };
        let rpm = format!("rpm --dbpath {DIR}/rpm --query --package {packages}/*.rpm");
        let (in_deb, in_rpm) =
            (files(format!("dpkg-deb -c {packages}/*.deb | grep -v lintian")), files(format!("{rpm} -lv")));
        let differing: Vec<_> =
            in_deb.symmetric_difference(&in_rpm).filter_map(|path| path.rsplit('/').next()).collect();
        assert_eq!(differing, ["config.yaml", "changelog.gz", "copyright", "LICENSE"]);
        let in_tarball = files(format!("tar -tvzf {packages}/*.tar.gz | sed 's/ kube-node-agent-1.0-linux-[^/]*/ /'"));
        assert_eq!(Vec::from_iter(in_tarball.difference(&in_deb)), [CONFIG, "/usr/share/doc/kube-node-agent/LICENSE"]);
        assert_eq!(in_tarball.len(), in_rpm.len());
        assert_eq!(sh(&format!("cd {packages}; sha256sum --check SHA256SUMS")).lines().count(), 3);
        assert!(in_deb.contains("/usr/share/kube-node-agent/kubernetes/rbac.yaml"), "{in_deb:?}");
        assert!(in_deb.contains("/usr/share/doc/kube-node-agent/CHANGELOG.md"), "{in_deb:?}");
        assert_eq!(sh(&format!("{rpm} --configfiles")).trim(), CONFIG);
        for needs in [format!("{rpm} --requires"), format!("dpkg-deb --field {packages}/*.deb Depends")] {
            assert!(sh(&needs).contains("nftables"), "{needs}");
        }
    });
}

struct Installation<'a> {
    cluster: &'a Cluster,
    host: &'a Host,
    system: Container,
    /// Behind a router, so that it is reached through the tunnel.
    far_pod: Pod,
}

#[test]
#[ignore = "needs root"]
fn the_service_from_install_to_purge() {
    sealed_as_root(|| {
        let Rig { network, cluster, hosts: [host, far], .. } = &Rig::bare([Near(1), Far(3)]);
        cluster.init_with_kubeadm();
        cluster.add_peer("near", &["192.0.2.12"], &[NEAR_PODS]);
        cluster.add_peer("n3", &[&far.ip], &["10.244.203.0/24"]);
        cluster.enroll(far);
        let _far_agent = far.start_agent("run --mode kubelet --cluster-cidr 10.244.0.0/16");
        let far_pod = far.add_pod("p3", &["10.244.203.2"]);
        let installation = Installation { cluster, system: Container::boot(host), host, far_pod };

        let printed = installation.cluster.administer(&example("docs/setup.md", "print-join-command"));
        let words = printed.split_once("kubeadm join ").unwrap().1.trim();
        let commands = example("docs/setup.md", "join WORDS").replace("WORDS", words);
        let [install, join] = commands.lines().collect::<Vec<_>>()[..] else { panic!("{commands}") };
        installation.installing_starts_nothing(install);
        installation.bad_configuration_is_not_retried();
        installation.joins_and_routes(join);
        installation.the_sandbox_is_tight();
        installation.a_filter_that_does_not_know_clone3_lets_it_run();
        installation.the_sandbox_does_not_hide_the_lock();
        installation.an_upgrade_disturbs_nothing();
        installation.a_frozen_or_killed_agent_is_restarted();
        installation.networkd_leaves_routes_and_devices_alone();
        installation.serves_a_kubelet_from_inside_the_sandbox(&network.router);
        installation.opens_the_firewall_from_inside_the_sandbox(&network.router);
        installation.the_guard_comes_before_the_network_and_needs_no_service();
        installation.purging_cleans_up();
        installation.the_rpm_installs_and_cleans_up();
    });
}

impl Installation<'_> {
    fn property(&self, name: &str) -> String {
        self.system.sh(&format!("systemctl show --value --property {name} kube-node-agent"))
    }

    fn wait_until_in_order(&self) {
        wait_eq("the status line", IN_ORDER, || self.property("StatusText"));
    }

    fn wait_for_journal(&self, priority: &str, text: &str) {
        let query = format!("journalctl --identifier kube-node-agent --output cat --priority {priority}..{priority}");
        wait(&format!("{text:?} at priority {priority}"), || self.system.sh(&query).contains(text));
    }

    fn installing_starts_nothing(&self, install: &str) {
        sh(&format!("cp {}/* {}/root", package("deb rpm", "1.0"), self.system.root));
        self.system.sh(install);
        assert_eq!([self.property("ActiveState"), self.property("UnitFileState")], ["inactive", "disabled"]);
        assert_eq!(self.system.sh("systemd-analyze verify --man=no /usr/lib/systemd/system/kube-node-agent* 2>&1"), "");
    }

    fn bad_configuration_is_not_retried(&self) {
        assert!(!self.system.run("systemctl start kube-node-agent").ok());
        // A unit that waits for its restart is "activating".
        let state = ["ActiveState", "ExecMainStatus", "NRestarts"].map(|name| self.property(name));
        assert_eq!(state, ["failed", "78", "0"]);
        self.wait_for_journal("err", "--mode");
    }

    fn joins_and_routes(&self, commands: &str) {
        self.system.sh(commands);
        assert_eq!(self.cluster.condition("n1", "Ready")["status"], "True");
        assert_eq!(self.host.route(NEAR_PODS)["gateway"], "192.0.2.12");
        assert_eq!(self.property("UnitFileState"), "enabled");
        wait("a pod behind the tunnel", || self.host.ping(&self.far_pod.ip));
        let ready = json!({"status": {"conditions": [{"type": "Ready", "status": "True"}]}});
        self.cluster.patch("/api/v1/nodes/n3/status", &ready);
        wait_reason(self.cluster, "n1", "ProbesPass");
        self.wait_until_in_order();
        self.wait_for_journal("info", "/var/lib/kube-node-agent/kubeconfig");
        assert_ne!(self.cluster.node("n1")["status"]["capacity"]["memory"], Value::Null);
        assert_eq!(
            self.system.sh("cd /var/lib/kube-node-agent; stat -c %a . address.json kubeconfig"),
            "755\n644\n600"
        );
        let unprivileged = "setpriv --reuid 65534 --regid 65534 --clear-groups kube-node-agent addresses -o node-ip";
        assert_eq!(self.system.sh(unprivileged), self.host.ip);

        self.cluster.add_peer("stray", &["203.0.113.9"], &["10.244.209.0/24"]);
        self.wait_for_journal("warning", "stray");
        self.cluster.delete("/api/v1/nodes/stray");
        self.wait_until_in_order();
        assert!(!self.system.has("/etc/kube-node-agent/bootstrap.conf"));
        self.system.sh("kube-node-agent doctor");
    }

    fn the_sandbox_is_tight(&self) {
        self.system.sh("systemd-analyze security --offline=true --threshold=21 kube-node-agent.service");
        let pid = self.property("MainPID");
        let status = self.system.sh(&format!("cat /proc/{pid}/status"));
        for line in ["CapEff:\t0000000000003000", "NoNewPrivs:\t1", "Seccomp:\t2"] {
            assert!(status.contains(line), "{line} is not in {status}");
        }
        let writable = |path| self.system.run(&format!("nsenter --mount --target {pid} test -w {path}")).ok();
        assert_eq!(["/etc", "/usr", "/opt", "/var/lib", "/etc/cni"].map(writable), [false, false, false, false, true]);
    }

    /// As that of systemd 239 to 243.
    fn a_filter_that_does_not_know_clone3_lets_it_run(&self) {
        let folder = "/etc/systemd/system/kube-node-agent.service.d";
        // Today's RestrictNamespaces answers clone3 by itself.
        self.system
            .write(&format!("{folder}/test.conf"), "[Service]\nSystemCallFilter=~clone3\nRestrictNamespaces=no\n");
        for last_step in [&format!("rm -r {folder}"), "true"] {
            self.system.sh(&format!("systemctl daemon-reload; systemctl restart kube-node-agent; {last_step}"));
            self.wait_until_in_order();
        }
    }

    fn the_sandbox_does_not_hide_the_lock(&self) {
        let refusal = |pid: &str| format!("process {pid}");
        let (service, routes) = (self.property("MainPID"), self.host.agent_routes());
        for command in ["run", "run --once --state-dir /var/lib/other", "cleanup"] {
            let output = self.system.run(&format!("timeout 60 kube-node-agent {command}"));
            assert!(output.code == 1 && output.stderr.contains(&refusal(&service)), "{output:?}");
        }
        assert_eq!((self.property("MainPID"), self.host.agent_routes()), (service, routes));

        // The other way round: the service yields to an agent that was started by hand, until that one ends.
        self.system.sh("systemctl stop kube-node-agent
                        systemd-run --unit by-hand --service-type notify kube-node-agent run");
        let by_hand = self.system.sh("systemctl show --value --property MainPID by-hand");
        assert!(!self.system.run("systemctl start kube-node-agent").ok());
        self.wait_for_journal("err", &refusal(&by_hand));
        self.system.sh("systemctl stop by-hand");
        self.wait_until_in_order();
    }

    fn an_upgrade_disturbs_nothing(&self) {
        sh(&format!("cp {}/*.deb {}/root/newer.deb", package("deb", "1.1"), self.system.root));
        let kept = || self.system.sh(&format!("sha256sum {CONFIG} /var/lib/kube-node-agent/kubeconfig"));
        let (before, old_process, monitor) = (kept(), self.property("MainPID"), self.host.monitor("route"));
        // A release that has no path unit leaves none running.
        self.system
            .sh(&format!("systemctl stop {PATH_UNIT}; apt install -y ./newer.deb; systemctl is-active {PATH_UNIT}"));
        assert_ne!(self.property("MainPID"), old_process);
        self.wait_until_in_order();
        assert_eq!(kept(), before);
        assert_eq!(monitor.events(), [""; 0]);
        assert!(self.host.ping(&self.far_pod.ip));
    }

    fn a_frozen_or_killed_agent_is_restarted(&self) {
        const WATCHDOG: u64 = 10;
        assert_eq!(self.property("WatchdogUSec"), "30s");
        self.system.write(
            "/etc/systemd/system/kube-node-agent.service.d/test.conf",
            format!("[Service]\nWatchdogSec={WATCHDOG}\n"),
        );
        self.system.sh("systemctl daemon-reload; systemctl restart kube-node-agent");
        let process = self.property("MainPID");
        outlasts(WATCHDOG, "an agent that feeds the watchdog", || self.property("MainPID") == process);
        for (signal, restarts) in [("STOP", "1"), ("KILL", "2")] {
            self.system.sh(&format!("kill -{signal} {}", self.property("MainPID")));
            wait_eq("a restart", [restarts, "active"], || ["NRestarts", "ActiveState"].map(|name| self.property(name)));
            self.wait_until_in_order();
        }
        assert!(self.system.sh("journalctl --unit kube-node-agent").contains("Failed with result 'watchdog'"));
        self.system.sh("rm -r /etc/systemd/system/kube-node-agent.service.d; systemctl daemon-reload");
    }

    /// The agent is stopped, so that it cannot hide a loss by repairing it.
    fn networkd_leaves_routes_and_devices_alone(&self) {
        // networkd 252 fails to take over an address whose broadcast address differs.
        let uplink = "[Match]\nName=eth0\n[Network]\nGateway=192.0.2.1\nIPv6AcceptRA=no\n\
                      [Address]\nAddress=192.0.2.11/24\nBroadcast=no\n";
        self.system.write("/etc/systemd/network/10-uplink.network", uplink);
        self.system.write("/etc/systemd/network/99-all.network", "[Match]\nName=kube*\n");
        let state = |link| {
            let file =
                format!("/run/systemd/netif/links/{}", self.host.ip_json(&format!("link show {link}"))[0]["ifindex"]);
            self.system.run(&format!("sed -n 's/^ADMIN_STATE=//p' {file}")).stdout.trim().to_owned()
        };
        let settle = || wait_eq("networkd's links", ["configured", "unmanaged"], || ["eth0", "kube-vxlan4"].map(state));
        let sweep = || {
            self.system.sh("systemctl restart systemd-networkd");
            settle();
            self.host.sh("ip address add 203.0.113.1/32 dev eth0");
            self.system.sh("touch /etc/systemd/network/10-uplink.network; networkctl reload");
            wait("networkd to remove a foreign address", || !self.host.sh("ip address").contains("203.0.113.1"));
            settle();
        };
        let routes = self.host.agent_routes();
        self.system.sh("systemctl stop kube-node-agent; systemd-sysusers");
        sweep();
        assert_eq!(self.host.agent_routes(), routes);

        self.system.write("/etc/systemd/networkd.conf.d/kube-node-agent.conf", "");
        sweep();
        wait("networkd to delete the route, without the drop-in", || self.host.route(NEAR_PODS).is_null());
        self.system.sh("systemctl stop systemd-networkd.socket systemd-networkd");
    }

    fn serves_a_kubelet_from_inside_the_sandbox(&self, outside: &Host) {
        self.cluster.delete("/api/v1/nodes/n1");
        self.cluster.add_peer("n1", &[&self.host.ip], &["10.244.201.0/24"]);
        let settings = "mode: kubelet\nkubeconfig: /etc/kubernetes/kubelet.conf\nclusterCIDR: 10.244.0.0/16\n\
                        acceptForwarding: false\n";
        self.system.write(CONFIG, settings);
        // Returns although there is no way to the API server yet.
        self.system.sh("rmdir /etc/cni; systemctl start kube-node-agent");
        wait("the status line", || self.property("StatusText").contains("/etc/kubernetes/kubelet.conf"));

        let pair = self.cluster.certificate("system:node:n1", &["system:nodes"], std::time::Duration::from_secs(3600));
        let pem = "/var/lib/kubelet/pki/kubelet-client-current.pem";
        let kubeconfig = read(&self.cluster.kubeconfig_with(json!({"client-certificate": pem, "client-key": pem})));
        self.system.sh(&format!(
            "umask 077; mkdir -p /etc/kubernetes /var/lib/kubelet/pki
             echo '{}' > /etc/kubernetes/ca.crt; echo '{}{}' > {pem}; echo '{}' > /etc/kubernetes/kubelet.conf",
            read(&self.cluster.ca_file),
            pair.certificate,
            pair.key,
            kubeconfig.replace(&self.cluster.ca_file, "/etc/kubernetes/ca.crt"),
        ));
        wait("the CNI file", || self.system.run(&format!("grep 10.244.201.0/24 {CNI_FILE}")).ok());
        self.wait_until_in_order();
        assert_eq!(self.system.sh("stat -c %a /etc/cni"), "755");
        // The router has no route to pods, so a reply takes both forwarding and NAT.
        let pod = self.host.add_pod("p1", &["10.244.201.2"]);
        self.host.sh("ip link set knap1 mtu 1450");
        wait("a reply from outside", || pod.ping(&outside.ip));
        self.system.sh("rm -r /etc/cni/net.d");
        wait("the CNI file to return", || self.system.has(CNI_FILE));
        // The second is where Debian's containerd looks.
        for directory in [CNI_BIN, "/usr/lib/cni"] {
            self.system.sh(&format!("cmp /usr/bin/kube-node-agent {directory}/kube-node-agent"));
        }
        self.finds_faults_from_inside_the_sandbox();
    }

    fn finds_faults_from_inside_the_sandbox(&self) {
        // This comes first, as probing pauses while a pod is stranded.
        self.host.sh("iptables-nft -P FORWARD DROP");
        self.wait_for_journal("warning", "FORWARD");
        let stranded = self.host.add_pod("p2", &["10.244.9.2"]);
        self.wait_for_journal("warning", "10.244.9.2");
        stranded.sh("ip link del eth0");
        self.host.sh("nft delete table ip filter");
        self.wait_until_in_order();
    }

    fn opens_the_firewall_from_inside_the_sandbox(&self, outside: &Host) {
        let pod = self.host.add_pod("p4", &["10.244.201.4"]);
        self.system.sh(&format!("sed -i /acceptForwarding/d {CONFIG}"));
        self.host.sh("iptables-legacy -P FORWARD DROP");
        assert!(!pod.ping(&outside.ip));
        self.system.sh("systemctl restart kube-node-agent");
        let zones = "nft 'table inet zones { chain transit { type filter hook forward priority 10; reject; }; }'";
        for (change, list) in [
            ("true", "iptables-legacy -S"),
            ("iptables-nft -P FORWARD DROP", "iptables-nft -S"),
            (zones, "nft list table inet zones"),
        ] {
            self.host.sh(change);
            wait(&format!("our rules in {list}"), || self.host.sh(list).contains("kube-node-agent"));
            wait(&format!("a reply through {list}"), || pod.ping(&outside.ip));
        }
        self.wait_until_in_order();
    }

    /// Takes away the firewalls, which must hold none of our rules by now.
    fn remove_firewalls(&self) {
        let rules = self.host.sh("iptables-legacy -S; nft list ruleset");
        assert!(!rules.contains("kube-node-agent"), "{rules}");
        self.host.sh("iptables-legacy -P FORWARD ACCEPT; nft delete table ip filter; nft delete table inet zones");
    }

    fn assert_host_is_clean(&self) {
        assert_eq!(self.property("ActiveState"), "inactive");
        assert_eq!(self.host.agent_routes(), [""; 0]);
        assert_eq!(self.host.sh("ip link show type vxlan; nft list tables"), "");
        assert!(!self.system.run(&format!("systemctl is-active {PATH_UNIT}")).ok());
        assert_eq!(self.system.run("ls /run/kube-node-agent").stdout, "");
        assert_eq!(
            self.system.run("find /opt /usr/lib/cni -name kube-node-agent -o -name loopback -size 1").stdout,
            ""
        );
        let enabled = "/etc/systemd/system/multi-user.target.wants/kube-node-agent.service";
        for path in [CNI_FILE, enabled, "/etc/kube-node-agent/config.yaml", "/usr/bin/kube-node-agent"] {
            assert!(!self.system.has(path), "{path} is left");
        }
    }

    /// Whether or not this kernel has WireGuard.
    fn the_guard_comes_before_the_network_and_needs_no_service(&self) {
        let is_guarded = || self.host.sh("nft list tables").contains("kube-node-agent-guard");
        let settings = self.system.sh(&format!("cat {CONFIG}"));
        self.system.write(CONFIG, format!("{settings}\nencrypt: require\n"));
        self.system.sh("systemctl restart kube-node-agent");
        wait("the guard", || is_guarded() && self.system.has("/var/lib/kube-node-agent/guard.json"));

        // As at a boot, with settings that the service cannot start with.
        self.system.sh("systemctl stop kube-node-agent kube-node-agent-guard network-pre.target");
        self.host.sh("nft delete table inet kube-node-agent-guard");
        self.system.write(CONFIG, "mode: mistaken");
        assert!(!self.system.run("systemctl start kube-node-agent").ok());
        assert!(is_guarded());
        let [guard, network] = ["kube-node-agent-guard", "network-pre.target"]
            .map(|unit| self.system.sh(&format!("systemctl show -P ActiveEnterTimestampMonotonic {unit}")))
            .map(|time| time.parse::<u64>().unwrap());
        assert!(0 < guard && guard <= network, "{guard} {network}");

        self.system.write(CONFIG, settings);
        self.system.sh("systemctl restart kube-node-agent");
        wait("the guard to go", || !is_guarded() && !self.system.has("/var/lib/kube-node-agent/guard.json"));
    }

    fn purging_cleans_up(&self) {
        self.system
            .sh(&format!("cp {CONFIG} saved.yaml; echo 'broken: true' >> {CONFIG}; apt remove -y kube-node-agent"));
        assert!(self.system.has(CONFIG) && self.system.has("/var/lib/kube-node-agent/kubeconfig"));
        self.system.sh("apt purge -y kube-node-agent");
        self.a_forgotten_drop_in_lets_the_kubelet_start();
        self.remove_firewalls();
        self.assert_host_is_clean();
        assert!(!self.system.has("/var/lib/kube-node-agent") && !self.system.has("/etc/kube-node-agent"));
    }

    /// The drop-in's wait, before a command that stands in for the kubelet's.
    fn a_forgotten_drop_in_lets_the_kubelet_start(&self) {
        let drop_in = read(&format!("{SOURCE}/systemd/kubelet/20-register-first.conf"));
        self.system.write("/etc/systemd/system/kubelet.service", drop_in + "ExecStart=\nExecStart=/bin/true\n");
        self.system.sh("systemctl daemon-reload; systemctl start kubelet");
    }

    /// This system's libraries are not in rpm's database.
    fn the_rpm_installs_and_cleans_up(&self) {
        self.system.sh("rpm --install --nodeps kube-node-agent-*.rpm");
        assert_eq!([self.property("ActiveState"), self.property("UnitFileState")], ["inactive", "disabled"]);
        self.system.sh(&format!("cp saved.yaml {CONFIG}; systemctl enable --now kube-node-agent"));
        wait("the CNI file", || self.system.has(CNI_FILE));
        self.system.sh("rpm --erase kube-node-agent");
        self.assert_host_is_clean();
    }
}
